"""Which element of which buffer a load or a store touches, and whether two of them may overlap."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects.builtin import MemRefType, NoneAttr
from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from tilesat.analysis.aliases import Aliases, Buffer, is_view
from tilesat.analysis.indices import ZERO, Form, Indices
from tilesat.egraph.program.places import Part
from tilesat.ir.mixed import slice_of
from tilesat.ir.shapes import strides_and_offset


@dataclass(frozen=True)
class Cell:
    """A scalar or a vector in a buffer. Equal cells are the same bytes, while their atoms last."""

    buffer: Buffer
    key: Hashable
    family: Hashable = field(compare=False)  # different cells of one family never overlap
    base: Form = field(compare=False)  # the memref that `offsets` index
    offsets: tuple[Form, ...] | None = field(compare=False)  # None if they cannot tell cells apart
    extents: tuple[int, ...] = field(compare=False)
    depth: int = field(compare=False)  # of the innermost block on which the address depends


@dataclass(eq=False, frozen=True)
class Access:
    op: Operation
    buffer: Buffer
    is_write: bool
    cell: Cell | None = None  # None for any part of the buffer


class Cells:
    def __init__(self, indices: Indices, aliases: Aliases) -> None:
        self._indices, self.aliases = indices, aliases

    def of(self, part: Part) -> Cell:
        """The cell of a load or a store, in terms of the memref behind its casts and subviews."""
        indices, memref = self._indices, part.container
        offsets = tuple(map(indices.form, part.offsets))
        extents = cast(tuple[int, ...], part.extents)
        is_scalar = all(extent == 1 for extent in extents)
        flat = self._flat(memref, offsets) if is_scalar else None
        while (outer := self._through_view(memref, offsets, is_scalar)) is not None:
            memref, offsets = outer
        if is_scalar:
            extents = (1,) * len(offsets)
            flat = self._flat(memref, offsets) or flat
        buffer, base = self.aliases.buffer(memref), indices.form(memref)
        depth = indices.depth([base, *offsets])
        tells = _is_injective(memref) and self._stays_in_row(memref, offsets, extents)
        key: Hashable = (base, offsets, part.place.type)
        family: Hashable = key
        if flat is not None:
            key, family = (flat, part.place.type), flat - flat.constant
        elif is_scalar and tells:
            family = (base, tuple(offset - offset.constant for offset in offsets))
        family = (family, part.place.type)
        return Cell(buffer, key, family, base, offsets if tells else None, extents, depth)

    def may_touch(self, a: Cell, b: Cell) -> bool:
        """Whether two different cells of one buffer may overlap."""
        if a.family == b.family:
            return False
        if a.base != b.base or a.offsets is None or b.offsets is None:
            return True
        return not self._indices.are_disjoint(a.offsets, a.extents, b.offsets, b.extents)

    def _flat(self, memref: SSAValue, offsets: Sequence[Form]) -> Form | None:
        """The element's distance from the start of the buffer, where the layout is static."""
        type = cast(MemRefType, memref.type)
        root = self.aliases.buffer(memref).value
        if root is None or not isinstance(root.type, MemRefType):
            return None
        if root.type.element_type != type.element_type or _is_past_byte_view(memref):
            return None
        strides, start = strides_and_offset(type) or (None, None)
        if strides is None or start is None:
            return None
        flat = ZERO + start
        for offset, stride in zip(offsets, strides, strict=True):
            if stride is None:
                return None
            flat = flat.plus(offset, stride)
        return flat

    def _through_view(
        self, memref: SSAValue, offsets: tuple[Form, ...], is_scalar: bool
    ) -> tuple[SSAValue, tuple[Form, ...]] | None:
        """The same place in the source of a cast or a subview."""
        if not isinstance(memref, OpResult) or not is_view(memref):
            return None
        op, source = memref.op, memref.op.operands[0]
        if op.name == "memref.cast" and isinstance(source.type, MemRefType):
            return source, offsets
        if op.name != "memref.subview":
            return None
        starts, _, strides = slice_of(op)
        if not is_scalar and (len(offsets) != len(starts) or any(s != 1 for s in strides)):
            return None
        remaining, moved = iter(offsets), []
        for is_kept, start, stride in zip(kept_dimensions(op), starts, strides, strict=True):
            if not isinstance(stride, int):
                return None
            moved.append(
                self._indices.form(start).plus(next(remaining) if is_kept else ZERO, stride)
            )
        return source, tuple(moved)

    def _stays_in_row(
        self, memref: SSAValue, offsets: Sequence[Form], extents: Sequence[int]
    ) -> bool:
        """A vector may run on from one row into the next, unless it provably does not."""
        shape = cast(MemRefType, memref.type).get_shape()
        return all(
            extent == 1 or self._indices.is_within(offset, offset + (extent - 1), size)
            for offset, extent, size in list(zip(offsets, extents, shape, strict=True))[1:]
        )


def kept_dimensions(subview: Operation) -> list[bool]:
    """Which of its source's dimensions a subview keeps. Among those of size 1 it makes no odds."""
    shape, kept = list(cast(MemRefType, subview.results[0].type).get_shape()), []
    for size in slice_of(subview)[1]:
        kept.append(size != 1 or shape[:1] == [1])
        del shape[: kept[-1]]
    return kept


def _is_past_byte_view(memref: SSAValue) -> bool:
    """`memref.view` moves the base pointer, from which strides and offsets count."""
    while isinstance(memref, OpResult) and is_view(memref):
        if memref.op.name == "memref.view":
            return True
        memref = memref.op.operands[0]
    return False


def _is_injective(memref: SSAValue) -> bool:
    """Whether different indices are different elements, as MLIR asks of a layout."""
    type = cast(MemRefType, memref.type)
    if isinstance(type.layout, NoneAttr):
        return True
    strides, _ = strides_and_offset(type) or (None, None)
    if strides is None:
        return False
    if None in strides:  # a caller vouches for its argument, but a cast may do anything
        return isinstance(memref, BlockArgument) and 0 not in strides
    reach = 0
    for stride, size in sorted(
        zip(map(abs, cast(list[int], strides)), type.get_shape(), strict=True)
    ):
        if size != 1 and (stride <= reach or reach < 0):
            return False
        reach = reach + stride * (size - 1) if size >= 0 else -1
    return True
