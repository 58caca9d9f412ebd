"""Builtins that place code on PEs, and export symbols to the host."""

import numpy as np

from tilesat.csl.simulator.builtins.resources import require_stage
from tilesat.csl.simulator.datatypes import (
    BOOL,
    COMPTIME_INT,
    FUNCTION,
    MEMCPY_PARAMS,
    STRING,
    VOID,
    FunctionType,
    Number,
    PointerType,
    Type,
)
from tilesat.csl.simulator.language.coercion import (
    constant,
    fields_of,
    integer,
    known,
    type_of,
)
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.lanes import OneAtATime
from tilesat.csl.simulator.language.layout import ExportedName, TileCode
from tilesat.csl.simulator.language.modules import resolve
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import NOTHING, Known, Stored, Value
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()
_MAX_LAUNCH_ARGUMENTS = 15


def _declaring(cx: Context) -> None:
    """For builtins whose effect cannot be taken back when a loop's lanes split."""
    require_stage(cx, "layout")
    if cx.lanes:
        raise OneAtATime(0)


@BUILTINS("set_rectangle")
def _set_rectangle(cx: Context, width: Node, height: Node) -> Value:
    _declaring(cx)
    layout, machine = cx.build.layout, cx.machine
    if layout.width:
        raise Problem("@set_rectangle is called twice")
    size = constant(cx, width, COMPTIME_INT), constant(cx, height, COMPTIME_INT)
    most = machine.largest_program if layout.memcpy else machine.fabric
    if not (0 < size[0] <= most[0] and 0 < size[1] <= most[1]):
        raise Problem(
            f"a rectangle of {size[0]} by {size[1]} does not fit: "
            f"{machine.name} has room for {most[0]} by {most[1]}"
        )
    if layout.memcpy and (layout.memcpy.width, layout.memcpy.height) != size:
        raise Problem("this rectangle is not the one that <memcpy/get_params> was given")
    layout.width, layout.height = size
    return NOTHING


def coordinate(cx: Context, node: Node) -> Known:
    return known(integer(cx.value(node)))


def known_fields(cx: Context, node: Node | None) -> dict[str, Known]:
    """The params that an import or a tile is given."""
    fields = fields_of(cx.value(node)) if node else {}
    return {name: known(value, f"param {name!r}") for name, value in fields.items()}


@BUILTINS("set_tile_code")
def _set_tile_code(
    cx: Context, x: Node, y: Node, file: Node | None = None, params: Node | None = None
) -> Value:
    require_stage(cx, "layout")
    layout, column = cx.build.layout, coordinate(cx, x)
    code = TileCode(layout.file, layout.params)
    if file:
        name = resolve(cx, constant(cx, file, STRING))
        code = TileCode(name, tuple(known_fields(cx, params).items()))
    for _, param in code.params:
        if param.type == MEMCPY_PARAMS and np.any(param.value.column != column.lanes):
            raise Problem("this PE is given the memcpy parameters of another column")
    layout.place(column, coordinate(cx, y), code, cx.where)
    return NOTHING


def _crosses_to_host(type: Type) -> bool:
    return type == BOOL or (isinstance(type, Number) and type.size in (2, 4))


@BUILTINS("export_name")
def _export_name(cx: Context, name_node: Node, spelled: Node, mutable: Node | None = None) -> Value:
    _declaring(cx)
    name, type = constant(cx, name_node, STRING), type_of(cx, spelled)
    if name in cx.build.layout.names:
        raise Problem(f"{name!r} is exported twice")
    if isinstance(type, FunctionType):
        if len(type.parameters) > _MAX_LAUNCH_ARGUMENTS:
            raise Problem(f"an exported function takes at most {_MAX_LAUNCH_ARGUMENTS} arguments")
        valid = all(map(_crosses_to_host, type.parameters))
        valid &= type.result == VOID or _crosses_to_host(type.result)
    elif mutable is None:
        raise Problem("say with a third argument whether the symbol is mutable")
    else:
        valid = isinstance(type, PointerType) or _crosses_to_host(type)
    if not valid:
        raise Problem(f"a {type} cannot be exported")
    writable = bool(mutable and constant(cx, mutable, BOOL))
    cx.build.layout.names[name] = ExportedName(type, writable, cx.where)
    return NOTHING


@BUILTINS("export_symbol")
def _export_symbol(cx: Context, node: Node, name_node: Node | None = None) -> Value:
    require_stage(cx, "comptime")
    symbol, exports = cx.meaning(node), cx.build.program.exports
    function = known(cx.read(symbol)).value if symbol.type == FUNCTION else None
    if not isinstance(symbol, Stored) and not hasattr(function, "entry"):
        raise Problem("only a global variable or a function can be exported")
    name = symbol.name if isinstance(symbol, Stored) else getattr(function, "name", "")
    name = constant(cx, name_node, STRING) if name_node else name
    declared = cx.build.layout.names.get(name)
    if declared is None:
        raise Problem(f"the layout has no @export_name for {name!r}")
    if name in exports:
        raise Problem(f"{name!r} is exported twice")
    type = function.type() if function else symbol.type
    if type != declared.type:
        raise Problem(f"{name!r} has type {type}, but {declared.where} exports a {declared.type}")
    if function:
        exports[name] = function.entry()
    elif isinstance(symbol, Stored):
        if symbol.const == declared.mutable:
            word = "var" if declared.mutable else "const"
            raise Problem(
                f"{name!r} has to be a {word}, to match its mutability at {declared.where}"
            )
        exports[name] = known(cx.in_memory(symbol).pointer).value.variable
    return NOTHING
