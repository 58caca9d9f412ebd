"""`@import_module`, and the table of the libraries that are modelled."""

from importlib.resources import files

from tilesat.csl.simulator.builtins.placing import known_fields
from tilesat.csl.simulator.datatypes import MODULE, STRING, struct_of
from tilesat.csl.simulator.language.coercion import constant
from tilesat.csl.simulator.language.context import Context, Scope, Table
from tilesat.csl.simulator.language.modules import load_module, resolve
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import Known, Value
from tilesat.csl.simulator.libraries import routing, standard, tracing
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()
_IN_PYTHON = standard.LIBRARIES | routing.LIBRARIES | tracing.LIBRARIES
_IN_CSL = {"<collectives_2d/pe>": "collectives.csl", "<directions>": "directions.csl"}
_NO_PARAMS = Known(struct_of({}), ())


@BUILTINS("import_module")
def _import_module(cx: Context, path: Node, params: Node | None = None) -> Value:
    cx = cx.at_compile_time()
    name, text = constant(cx, path, STRING), None
    if name in _IN_PYTHON:
        members = _IN_PYTHON[name](cx, cx.value(params) if params else _NO_PARAMS)
        return Known(MODULE, Scope(cx.scope.file, names=dict(members)))
    if name in _IN_CSL:
        text = files(__package__).joinpath(_IN_CSL[name]).read_text("utf-8")
    elif name.startswith("<"):
        modelled = ", ".join([*_IN_PYTHON, *_IN_CSL])
        raise Problem(f"library {name} is not modelled; those that are: {modelled}")
    else:
        name = resolve(cx, name)
    return Known(MODULE, load_module(cx.build, name, known_fields(cx, params), cx.where, text))
