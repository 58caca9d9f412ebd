"""Ops that read or write one fixed-size part of a memref, tensor or vector, in pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from xdsl.dialects.builtin import (
    ArrayAttr,
    IntegerAttr,
    IntegerType,
    ShapedType,
    Signedness,
    VectorType,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tilesat.analysis import effects, loops
from tilesat.analysis.loops import Bound
from tilesat.ir.mixed import integers, segments, slice_of
from tilesat.ir.shapes import element_type


class Pair(NamedTuple):
    """The reader takes (container, indices...); the writer takes the value before those."""

    reader: str
    writer: str
    properties: tuple[str, ...] = ()  # those that say which part is meant


_SLICES = Pair(
    "tensor.extract_slice",
    "tensor.insert_slice",
    ("static_offsets", "static_sizes", "static_strides"),
)
TRANSFERS = Pair("vector.transfer_read", "vector.transfer_write", ("in_bounds", "permutation_map"))
_LANES = Pair("vector.extract", "vector.insert", ("static_position",))
_PAIRS = (
    Pair("memref.load", "memref.store"),
    Pair("affine.load", "affine.store", ("map",)),
    Pair("affine.vector_load", "affine.vector_store", ("map",)),
    Pair("vector.load", "vector.store"),
    Pair("tensor.extract", "tensor.insert"),
    _SLICES,
    TRANSFERS,
    _LANES,
)
_BY_NAME = {name: pair for pair in _PAIRS for name in pair[:2]}
_BY_NAME["tensor.parallel_insert_slice"] = _SLICES


@dataclass(frozen=True)
class Place:
    """With its index operands, says which part is read or written, and with which ops."""

    pair: Pair
    type: Attribute  # of the part
    properties: tuple[tuple[str, Attribute], ...]
    groups: tuple[int, ...]  # how many index operands are in each operand group

    def op_name(self, writes: bool) -> str:
        return self.pair.writer if writes else self.pair.reader


@dataclass(frozen=True)
class Part:
    """One op's access to a part of `container`."""

    place: Place
    container: SSAValue
    indices: tuple[SSAValue, ...]
    stored: SSAValue | None  # None for a read
    # For each dimension, where the part starts, and its extent if that is static.
    offsets: tuple[Bound, ...]
    extents: tuple[int | None, ...]


def part_of(op: Operation) -> Part | None:
    """The part that `op` reads or writes, if it is one of a pair and takes the whole part."""
    pair = _BY_NAME.get(op.name)
    if pair is None:
        return None
    is_read = op.name == pair.reader
    stored, container = (None, op.operands[0]) if is_read else op.operands[:2]
    type = op.results[0].type if stored is None else stored.type
    if not isinstance(container.type, ShapedType):
        return None
    groups: Sequence[Sequence[SSAValue]] = [op.operands[1 if is_read else 2 :]]
    if pair is _SLICES:
        groups = segments(op)[-3:]
    elif pair is TRANSFERS:
        groups = [segments(op)[1 if is_read else 2]]
    indices = tuple(index for group in groups for index in group)
    box = _box(op, pair, container.type, type, indices)
    if box is None:
        return None
    properties = tuple((key, op.properties[key]) for key in pair.properties if key in op.properties)
    place = Place(pair, type, properties, tuple(map(len, groups)))
    return Part(place, container, indices, stored, *box)


def is_plain(type: Attribute) -> bool:
    """Whether values of this type fit in registers, and have a zero."""
    if type.name == "vector":
        type = element_type(type)
    if isinstance(type, IntegerType):
        return type.signedness.data is Signedness.SIGNLESS and type.bitwidth > 0
    return type.name in ("index", "f16", "bf16", "f32", "f64")


def _box(
    op: Operation, pair: Pair, whole: ShapedType, type: Attribute, indices: tuple[SSAValue, ...]
) -> tuple[tuple[Bound, ...], tuple[int | None, ...]] | None:
    rank = whole.get_num_dims()
    if pair is _SLICES:
        starts, sizes, strides = slice_of(op)
        spans = [
            (size - 1) * stride + 1
            if isinstance(size, int) and isinstance(stride, int) and stride > 0
            else None
            for size, stride in zip(sizes, strides, strict=True)
        ]
        return starts, tuple(spans)
    if not is_plain(type) or (isinstance(type, VectorType) and type.get_num_scalable_dims()):
        return None
    if pair is TRANSFERS and not _is_whole_transfer(op, indices, type, whole):
        return None
    offsets: tuple[Bound, ...] = indices
    if pair is _LANES:
        position = integers(op.properties["static_position"])
        if indices or min(position, default=-1) < 0:
            return None
        offsets = position + (0,) * (rank - len(position))
    elif "map" in pair.properties and "map" in op.properties:
        offsets = loops.applied(loops.affine_map(op), indices)
    is_block = isinstance(type, VectorType) and type != element_type(whole)
    shape = cast(VectorType, type).get_shape() if is_block else ()
    if len(shape) > rank or (is_block and cast(VectorType, type).element_type == IntegerType(1)):
        return None
    return offsets, (1,) * (rank - len(shape)) + shape


def _is_whole_transfer(
    op: Operation, indices: tuple[SSAValue, ...], type: Attribute, whole: ShapedType
) -> bool:
    """Whether no lane is masked, padded, repeated or moved."""
    lanes, rank = cast(VectorType, type).get_shape(), len(indices)
    if segments(op)[-1] or element_type(type) != element_type(whole) or not 0 < len(lanes) <= rank:
        return False
    if loops.affine_map(op, "permutation_map") != AffineMap.minor_identity(rank, len(lanes)):
        return False
    flags = cast(ArrayAttr[IntegerAttr], op.properties["in_bounds"]).data
    ends = zip(flags, lanes, indices[-len(lanes) :], whole.get_shape()[-len(lanes) :], strict=True)
    return all(
        flag.value.data or effects.integer_constant(index) in range(size - count + 1)
        for flag, count, index, size in ends
    )
