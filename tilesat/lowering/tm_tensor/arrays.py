"""The operands of a `tm_tensor` op: their sizes, their elements, and copies to work in."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.ir.build import make
from tilesat.ir.builder import INDEX, Builder, Index
from tilesat.ir.shapes import element_type, shape


def sizes_of(code: Builder, array: SSAValue) -> list[Index]:
    name = "tensor.dim" if isinstance(array.type, TensorType) else "memref.dim"
    return [
        Index(code.value(name, [array, code.number(axis)], INDEX)) if n is None else Index(None, n)
        for axis, n in enumerate(shape(array.type))
    ]


def check(code: Builder, holds: SSAValue, message: str) -> None:
    code.add(make("cf.assert", [holds], [], {"msg": StringAttr(message)}))


def check_sizes(code: Builder, op: Operation, *lists: Sequence[Index]) -> None:
    """Test, when it runs, that the lists are equal."""
    for first, *others in zip(*lists, strict=True):
        for other in (other for other in others if other != first):
            is_equal = code.compare("eq", code.index(first), code.index(other))
            check(code, is_equal, f"the operands of {op.name} differ in size")


def new_array(code: Builder, kind: type, element: Attribute, sizes: Sequence[Index]) -> SSAValue:
    """`kind` is `TensorType` or `MemRefType`."""
    type_ = kind(element, [n.offset if n.base is None else DYNAMIC_INDEX for n in sizes])
    dynamic = [code.index(n) for n in sizes if n.base is not None]
    return code.value("tensor.empty" if kind is TensorType else "memref.alloc", [dynamic], type_)


def readable(code: Builder, array: SSAValue) -> SSAValue:
    if not isinstance(array.type, TensorType):
        return array
    type_ = MemRefType(element_type(array.type), array.type.get_shape())
    return code.value("bufferization.to_buffer", [array], type_, read_only=UnitAttr())


def writable(code: Builder, array: SSAValue) -> SSAValue:
    """A memref itself, or a copy of a tensor."""
    if not isinstance(array.type, TensorType):
        return array
    copy = new_array(code, MemRefType, element_type(array.type), sizes_of(code, array))
    code.effect("memref.copy", readable(code, array), copy)
    return copy


def as_results(
    code: Builder, outputs: Sequence[SSAValue], own: Sequence[SSAValue]
) -> list[SSAValue]:
    """The tensors among `outputs`, with the contents of what `writable` gave for them."""
    flags = {"restrict": UnitAttr(), "writable": UnitAttr()}
    return [
        code.value("bufferization.to_tensor", [memref], output.type, **flags)
        for output, memref in zip(outputs, own, strict=True)
        if memref is not output
    ]


def load(code: Builder, memref: SSAValue, at: Sequence[Index]) -> SSAValue:
    return code.value("memref.load", [memref, [*map(code.index, at)]], element_type(memref.type))


def store(code: Builder, value: SSAValue, memref: SSAValue, at: Sequence[Index]) -> None:
    code.effect("memref.store", value, memref, [*map(code.index, at)])
