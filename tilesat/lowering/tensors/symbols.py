"""What lowering adds to a module: a function for each distinct kernel, and constant globals."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from itertools import count
from typing import Any, cast

from numpy.typing import NDArray
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilesat.analysis.structured import Structured, structured
from tilesat.extract.nests.search import Schedule
from tilesat.extract.tensors.forms import Form, generic_of
from tilesat.ir.build import make
from tilesat.ir.builder import Builder
from tilesat.ir.constants import from_array
from tilesat.ir.marks import KERNEL
from tilesat.ir.storage import ALIGNMENT
from tilesat.lowering.nests.nest import lower_nest


def write_kernel(code: Builder, form: Form, schedule: Schedule, values: Sequence[SSAValue]) -> None:
    """`values` are as for `generic_of`, but a constant that the schedule packs comes packed."""
    packed = {number: values[number] for number in schedule.prepacked}
    stand_ins = Block(arg_types=form.parameter_types()).args if packed else ()
    op = code.add(
        generic_of(form, [stand_ins[n] if n in packed else v for n, v in enumerate(values)])
    )
    if schedule.nest is not None:
        lower_nest(
            cast(Structured, structured(op)), schedule.kernel, schedule.nest, packed, are_apart=True
        )


class Symbols:
    def __init__(self, module: ModuleOp) -> None:
        self._module = module
        names = (op.properties.get("sym_name", op.attributes.get("sym_name")) for op in module.ops)
        self._taken = {name.data for name in names if isinstance(name, StringAttr)}
        self._counters: dict[str, Any] = {}
        self._made: dict[Hashable, tuple[str, Any]] = {}

    def _fresh(self, stem: str) -> str:
        numbers = self._counters.setdefault(stem, count())
        name = next(n for at in numbers if (n := f"{stem}_{at}" if at else stem) not in self._taken)
        self._taken.add(name)
        return name

    def constant(
        self, code: Builder, key: Hashable, element: Attribute, array: Callable[[], NDArray[Any]]
    ) -> SSAValue:
        if key not in self._made:
            values, name = array(), self._fresh("constant")
            type_ = MemRefType(element, values.shape)
            properties: Mapping[str, Attribute] = {
                "sym_name": StringAttr(name),
                "sym_visibility": StringAttr("private"),
                "type": type_,
                "initial_value": from_array(values, TensorType(element, values.shape)),
                "constant": UnitAttr(),
                "alignment": IntegerAttr(ALIGNMENT, i64),
            }
            self._module.body.block.add_op(make("memref.global", [], [], properties))
            self._made[key] = name, type_
        name, type_ = self._made[key]
        return code.once(
            key, lambda: code.value("memref.get_global", [], type_, name=SymbolRefAttr(name))
        )

    def call(
        self, code: Builder, stem: str, form: Form, schedule: Schedule, values: Sequence[SSAValue]
    ) -> None:
        """Call the function of this kernel, which is written when it is first needed."""
        key = form, schedule.nest, schedule.kernel
        if key not in self._made:
            types = [
                values[n].type if n in schedule.prepacked else t
                for n, t in enumerate(form.parameter_types())
            ]
            self._made[key] = (
                self._function(self._fresh(f"{stem}_kernel"), form, schedule, types),
                types,
            )
        name, types = self._made[key]
        pairs = zip(values, types, strict=True)
        arguments = [v if v.type == t else code.value("memref.cast", [v], t) for v, t in pairs]
        code.add(make("func.call", [arguments], [], {"callee": SymbolRefAttr(name)}))

    def _function(self, name: str, form: Form, schedule: Schedule, types: list[Attribute]) -> str:
        body = Block(arg_types=types)
        code = Builder(block=body)
        write_kernel(code, form, schedule, body.args)
        code.add(ReturnOp())
        function: Operation = FuncOp(name, (types, []), Region(body), "private")
        apart = DictionaryAttr({"llvm.noalias": UnitAttr()})
        marks = [apart if isinstance(type_, MemRefType) else DictionaryAttr({}) for type_ in types]
        function.properties |= {"arg_attrs": ArrayAttr(marks), "no_inline": UnitAttr()}
        function.attributes[KERNEL] = UnitAttr()
        self._module.body.block.add_op(function)
        return name
