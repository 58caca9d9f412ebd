"""Making ops by name, as mlir-opt 22 defines them. xDSL's constructors lag behind it."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ArrayAttr, MemRefType, StridedLayoutAttr
from xdsl.ir import Attribute, Operation, Region, SSAValue

from tilesat.ir.mixed import SLICE_ARRAYS, Mixed, split_lists
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.shapes import slice_type

Group = SSAValue | Sequence[SSAValue] | None
Indices = Sequence[Mixed]


def make(
    name: str,
    operands: Sequence[Group] = (),
    result_types: Sequence[Attribute] | None = None,
    properties: Mapping[str, Attribute] | None = None,
    regions: Sequence[Region] = (),
) -> Operation:
    """`make("vector.load", [base, indices], [type])`: one group for each operand of the op.

    Result types that follow from the operands, default flags and implied bodies are filled in.
    """
    groups = [[group] if isinstance(group, SSAValue) else group or () for group in operands]
    return DEFINITIONS[name].create(groups, result_types, properties, regions)


def subview(
    source: SSAValue, offsets: Indices, sizes: Indices, strides: Indices, rank: int | None = None
) -> Operation:
    """With `rank`, only that many axes are kept. The later ones must have one element."""
    return _slice("memref.subview", source, offsets, sizes, strides, rank=rank)


def extract_slice(
    source: SSAValue, offsets: Indices, sizes: Indices, strides: Indices
) -> Operation:
    return _slice("tensor.extract_slice", source, offsets, sizes, strides)


def insert_slice(
    source: SSAValue, dest: SSAValue, offsets: Indices, sizes: Indices, strides: Indices
) -> Operation:
    properties, dynamic = split_lists(SLICE_ARRAYS, offsets, sizes, strides)
    return make("tensor.insert_slice", [source, dest, *dynamic], None, properties)


def _slice(name: str, source: SSAValue, *lists: Indices, rank: int | None = None) -> Operation:
    type = slice_type(source.type, *lists)
    if type is None:
        raise ValueError(f"cannot take a slice of {source.type}")
    if isinstance(type, MemRefType) and isinstance(type.layout, StridedLayoutAttr):
        layout = StridedLayoutAttr(ArrayAttr(type.layout.strides.data[:rank]), type.layout.offset)
        type = MemRefType(type.element_type, type.get_shape()[:rank], layout, type.memory_space)
    properties, dynamic = split_lists(SLICE_ARRAYS, *lists)
    return make(name, [source, *dynamic], [type], properties)
