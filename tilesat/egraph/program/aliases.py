"""Alias analysis: which buffer a memref is a window on, and which accesses may touch."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import combinations
from typing import cast

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr, MemRefType, NoneAttr
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect
from tilesat.egraph.program.indices import Indices
from tilesat.egraph.program.linear import ZERO, Linear
from tilesat.egraph.program.places import Part
from tilesat.egraph.program.symbols import Symbols
from tilesat.ir.mixed import slice_of
from tilesat.ir.shapes import strides_and_offset

_OPENED_LINALG = ("linalg.generic", "linalg.map", "linalg.reduce")


def is_transparent(op: Operation) -> bool:
    """Whether we know when the regions of `op` run, so that code may move across its border."""
    return (
        (effects.info(op.name).effect is Effect.REGIONS or op.name in _OPENED_LINALG)
        and op.name != "scf.reduce"
        and all(len(region.blocks) <= 1 for region in op.regions)
    )


class Kind(Enum):
    PRIVATE = auto()  # an allocation that never escapes
    ESCAPED = auto()  # any other allocation
    GLOBAL = auto()
    CONSTANT = auto()  # a global that nothing may write
    ARGUMENT = auto()
    APART = auto()  # an argument under the `noalias` option: apart from the other arguments
    RESTRICT = auto()  # an argument with `llvm.noalias`: apart from globals too
    UNKNOWN = auto()  # carried by a loop, selected, returned by a call...


@dataclass(eq=False, frozen=True)
class Buffer:
    kind: Kind
    value: SSAValue | None = None

    def may_overlap(self, other: "Buffer") -> bool:
        if self is other:
            return True
        kinds = {self.kind, other.kind}
        if Kind.UNKNOWN in kinds:
            return kinds.isdisjoint((Kind.PRIVATE, Kind.CONSTANT))
        return kinds in ({Kind.ARGUMENT}, {Kind.ARGUMENT, Kind.GLOBAL}, {Kind.APART, Kind.GLOBAL})


ANYTHING = Buffer(Kind.UNKNOWN)
"""What a barrier touches."""


@dataclass(frozen=True)
class Cell:
    """A scalar or a vector in a buffer. Equal cells are the same bytes, while their atoms last."""

    buffer: Buffer
    key: Hashable
    family: Hashable = field(compare=False)  # different cells of one family never overlap
    base: Linear = field(compare=False)  # the memref that `offsets` index
    offsets: tuple[Linear, ...] | None = field(
        compare=False
    )  # None if they cannot tell cells apart
    extents: tuple[int, ...] = field(compare=False)
    depth: int = field(compare=False)  # of the innermost block on which the address depends


@dataclass(eq=False, frozen=True)
class Access:
    op: Operation
    buffer: Buffer
    is_write: bool
    cell: Cell | None = None  # None for any part of the buffer


class Aliases:
    """The alias facts of one module, while it does not change."""

    def __init__(self, indices: Indices, noalias: bool) -> None:
        self._indices, self._noalias = indices, noalias
        self._buffers: dict[Hashable, Buffer] = {}
        self._symbols: Symbols | None = None
        self._apart: dict[Operation, bool] = {}
        self._escapes: dict[SSAValue, int] = {}  # from which op of its block on
        self._order: dict[Operation, int] = {}

    def symbols(self, op: Operation) -> Symbols:
        self._symbols = self._symbols or Symbols(op)
        return self._symbols

    def is_out_of_reach(self, buffer: Buffer, op: Operation) -> bool:
        """Whether `op` is over before an allocation first escapes, and so cannot get hold of it."""
        if buffer.kind is not Kind.ESCAPED:
            return False
        allocation = cast(OpResult, buffer.value)
        position = self._position(op, allocation.op)
        return position is not None and position < self._escapes[allocation]

    def _position(self, op: Operation, beside: Operation) -> int | None:
        """Which op of the block of `beside` holds `op`."""
        block = cast(Block, beside.parent)
        if beside not in self._order:
            self._order.update((each, i) for i, each in enumerate(block.ops))
        holder = block.find_ancestor_op_in_block(op)
        return None if holder is None else self._order.get(holder)

    def _has_distinct_arguments(self, function: Operation) -> bool:
        """`noalias` vouches for callers outside the module. Those in it have to show as much."""
        if function not in self._apart:
            self._apart[function] = False
            self._apart[function] = all(
                map(self._passes_distinct, self.symbols(function).users(function))
            )
        return self._apart[function]

    def _passes_distinct(self, call: Operation) -> bool:
        buffers = [self.buffer(value) for value in call.operands if effects.is_memref(value.type)]
        return call.name == "func.call" and not any(
            a.may_overlap(b) for a, b in combinations(buffers, 2)
        )

    def buffer(self, memref: SSAValue) -> Buffer:
        views = []
        while memref not in self._buffers and _is_view(memref):
            views.append(memref)
            memref = cast(OpResult, memref).op.operands[0]
        if memref not in self._buffers:
            key: Hashable = memref
            if isinstance(memref, OpResult) and memref.op.name == "memref.get_global":
                key = memref.op.properties["name"]
            self._buffers[memref] = self._buffers.setdefault(
                key, Buffer(self._kind(memref), memref)
            )
        self._buffers.update(dict.fromkeys(views, self._buffers[memref]))
        return self._buffers[memref]

    def cell(self, part: Part) -> Cell:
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
        buffer, base = self.buffer(memref), indices.form(memref)
        depth = indices.depth([base, *offsets])
        tells = _is_injective(memref) and self._stays_in_row(memref, offsets, extents)
        key: Hashable = (base, offsets, part.place.type)
        family: Hashable = key
        if flat is not None:
            key, family = (flat, part.place.type), flat.terms
        elif is_scalar and tells:
            family = (base, tuple(offset.terms for offset in offsets))
        family = (family, part.place.type)
        return Cell(buffer, key, family, base, offsets if tells else None, extents, depth)

    def may_touch(self, a: Cell, b: Cell) -> bool:
        """Whether two different cells of one buffer may overlap."""
        if a.family == b.family:
            return False
        if a.base != b.base or a.offsets is None or b.offsets is None:
            return True
        return not self.are_disjoint(a.offsets, a.extents, b.offsets, b.extents)

    def are_disjoint(
        self,
        a: Sequence[Linear],
        a_extents: Sequence[int | None],
        b: Sequence[Linear],
        b_extents: Sequence[int | None],
    ) -> bool:
        """Whether two boxes, given by their offsets, lie apart in some dimension."""
        at_most, fits = self._indices.at_most, self._indices.fits
        for x, x_extent, y, y_extent in zip(a, a_extents, b, b_extents, strict=True):
            if x_extent is None or y_extent is None:
                continue
            is_apart = at_most(x, y, x_extent) or at_most(y, x, y_extent)
            if is_apart and (fits(x.minus(y)) or (fits(x) and fits(y))):
                return True
        return False

    def _kind(self, memref: SSAValue) -> Kind:
        if isinstance(memref, OpResult):
            if effects.effect(memref.op) is Effect.ALLOCATE:
                positions = [self._position(op, memref.op) or 0 for op in _escapes(memref)]
                self._escapes[memref] = min(positions, default=0)
                return Kind.ESCAPED if positions else Kind.PRIVATE
            if memref.op.name != "memref.get_global":
                return Kind.UNKNOWN
            return Kind.CONSTANT if self.symbols(memref.op).is_constant(memref.op) else Kind.GLOBAL
        argument = cast(BlockArgument, memref)
        function = argument.block.parent_op()
        if function is None or function.name != "func.func":
            return Kind.UNKNOWN
        if argument.block is not function.regions[0].first_block:
            return Kind.UNKNOWN
        attributes = cast("ArrayAttr[DictionaryAttr] | None", function.properties.get("arg_attrs"))
        mark = attributes.data[argument.index].data.get("llvm.noalias") if attributes else None
        if mark is not None and not (isinstance(mark, IntegerAttr) and not mark.value.data):
            return Kind.RESTRICT
        is_apart = self._noalias and self._has_distinct_arguments(function)
        return Kind.APART if is_apart else Kind.ARGUMENT

    def _flat(self, memref: SSAValue, offsets: Sequence[Linear]) -> Linear | None:
        """The element's distance from the start of the buffer, where the layout is static."""
        type = cast(MemRefType, memref.type)
        root = self.buffer(memref).value
        if root is None or not isinstance(root.type, MemRefType):
            return None
        if root.type.element_type != type.element_type or _is_past_byte_view(memref):
            return None
        strides, start = strides_and_offset(type) or (None, None)
        if strides is None or start is None:
            return None
        flat = Linear((), start)
        for offset, stride in zip(offsets, strides, strict=True):
            if stride is None:
                return None
            flat = flat.plus(offset, stride)
        return flat

    def _through_view(
        self, memref: SSAValue, offsets: tuple[Linear, ...], is_scalar: bool
    ) -> tuple[SSAValue, tuple[Linear, ...]] | None:
        """The same place in the source of a cast or a subview."""
        if not isinstance(memref, OpResult) or not _is_view(memref):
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
        self, memref: SSAValue, offsets: Sequence[Linear], extents: Sequence[int]
    ) -> bool:
        """A vector may run on from one row into the next, unless it provably does not."""
        shape = cast(MemRefType, memref.type).get_shape()
        return all(
            extent == 1 or self._indices.is_within(offset, offset.shifted(extent - 1), size)
            for offset, extent, size in list(zip(offsets, extents, shape, strict=True))[1:]
        )


def kept_dimensions(subview: Operation) -> list[bool]:
    """Which of its source's dimensions a subview keeps. Among those of size 1 it makes no odds."""
    shape, kept = list(cast(MemRefType, subview.results[0].type).get_shape()), []
    for size in slice_of(subview)[1]:
        kept.append(size != 1 or shape[:1] == [1])
        del shape[: kept[-1]]
    return kept


def _is_view(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and effects.info(value.op.name).is_view


def _is_past_byte_view(memref: SSAValue) -> bool:
    """`memref.view` moves the base pointer, from which strides and offsets count."""
    while isinstance(memref, OpResult) and _is_view(memref):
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


def _escapes(allocation: OpResult) -> Iterator[Operation]:
    """The ops that get hold of it, but for the loads and stores of its own stretch of code."""
    home, pending = _stretch(allocation.op), [cast(SSAValue, allocation)]
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            if _stretch(op) is not home:
                yield op
            elif effects.info(op.name).is_view and use.index == 0:
                pending.append(op.results[0])
            elif op.name != "memref.dim" and not _only_accesses(op, use.index):
                yield op


def _only_accesses(op: Operation, operand: int) -> bool:
    is_stored = operand == 0 and op.name in ("memref.store", "affine.store")
    return effects.effect(op) is Effect.ACCESS and not is_stored


def _stretch(op: Operation) -> Block | None:
    """The outermost block that `op` could be moved to."""
    while (parent := op.parent_op()) is not None and is_transparent(parent):
        op = parent
    return op.parent
