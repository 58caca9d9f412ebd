"""Where an operand's elements are: in its own memref, or in a packed copy of one box."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from math import prod
from typing import Protocol

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    i64,
)
from xdsl.ir import SSAValue

from tilesat.egraph.nests.facts import Tile
from tilesat.egraph.nests.kernel import Kernel, Operand
from tilesat.ir.build import subview
from tilesat.ir.builder import INDEX, ZERO, Builder, Index
from tilesat.ir.mixed import Mixed

Point = Mapping[int, Index]
"""An index for each loop. Within a register tile, the offsets are what varies."""

LINE_BYTES = 64
_CROWDED_BYTES = 512


class View(Protocol):
    @property
    def memref(self) -> SSAValue: ...

    @property
    def row_dim(self) -> int | None:
        """The loop that walks along the rows."""

    def step(self, dim: int) -> int | None:
        """As `Operand.step`."""

    def indices(self, code: Builder, start: Point, offsets: Mapping[int, int]) -> list[SSAValue]:
        """Of the element that lies `offsets` into the register tile at `start`."""


@dataclass(frozen=True)
class Original:
    memref: SSAValue
    operand: Operand
    last: Index | None = (
        None  # if given, `memref` has the operand's rows reversed, up to this index
    )

    @property
    def row_dim(self) -> int | None:
        return self.operand.row_dim

    def step(self, dim: int) -> int | None:
        return self.operand.step(dim)

    def indices(self, code: Builder, start: Point, offsets: Mapping[int, int]) -> list[SSAValue]:
        def at(dim: int) -> Index:
            return start.get(dim, ZERO).plus(offsets.get(dim, 0))

        found = []
        for axis in self.operand.axes:
            if axis.formula is None:
                index = code.sum(((at(dim), c) for dim, c in axis.terms), axis.offset)
                found.append(code.index(index))
            else:
                dims = range(max(self.operand.dims, default=-1) + 1)
                point = [at(dim) if axis.coefficient(dim) else ZERO for dim in dims]
                found.append(code.affine(axis.formula, [code.index(index) for index in point]))
        if self.last is not None:
            found[-1] = code.index(code.difference(self.last, Index(found[-1])))
        return found


def original(code: Builder, value: SSAValue, operand: Operand) -> Original:
    """The view of an operand. Vectors need rows that run forward in memory."""
    value = _collapsed(code, value, operand)
    if not operand.axes or operand.axes[-1].stride != -1:
        return Original(value, operand)
    sizes: list[Mixed] = [
        code.value("memref.dim", [value, code.number(at)], INDEX) if size is None else size
        for at, size in enumerate(axis.size for axis in operand.axes)
    ]
    last = Index(None, sizes[-1] - 1) if isinstance(sizes[-1], int) else Index(sizes[-1], -1)
    others, start = len(sizes) - 1, last.offset if last.base is None else code.index(last)
    forward = code.add(subview(value, [*[0] * others, start], sizes, [*[1] * others, -1]))
    return Original(forward.results[0], operand, last)


def _collapsed(code: Builder, value: SSAValue, operand: Operand) -> SSAValue:
    """With the axes of merged loops as one."""
    kind = value.type
    if not isinstance(kind, MemRefType) or len(operand.axes) == kind.get_num_dims():
        return value
    ends = accumulate((axis.spans for axis in operand.axes), initial=0)
    groups = [[IntegerAttr(axis, i64) for axis in range(*group)] for group in pairwise(ends)]
    layout: StridedLayoutAttr | NoneAttr = NoneAttr()
    if isinstance(kind.layout, StridedLayoutAttr):
        layout = StridedLayoutAttr([axis.stride for axis in operand.axes], kind.layout.offset)
    shape = [DYNAMIC_INDEX if axis.size is None else axis.size for axis in operand.axes]
    merged = MemRefType(kind.element_type, shape, layout, kind.memory_space)
    reassociation = ArrayAttr(map(ArrayAttr, groups))
    return code.value("memref.collapse_shape", [value], merged, reassociation=reassociation)


class Layout:
    """A buffer in which each register tile finds its elements one after the other.

    The axes are: which tile, along each free dim; the reduction dims; and the place in the tile.
    The dim that is read as vectors comes last.
    """

    def __init__(
        self, kernel: Kernel, tile: Tile, number: int, box: Mapping[int, int], spare: bool
    ) -> None:
        """With `spare`, there is room for prefetches to run ahead of the last panel."""
        operand = kernel.operands[number]
        self.dims = [dim for axis in operand.axes for dim, _ in axis.terms if dim in kernel.dims]
        self.last = tile.vector if tile.vector in self.dims else self.dims[-1]
        self.cut = {dim: tile.sizes[dim] for dim in self.dims if dim in kernel.free}
        inner = [dim for dim in self.dims if dim not in self.cut]
        inner += [dim for dim, size in self.cut.items() if size > 1 or dim == self.last]
        self.inner = sorted(inner, key=lambda dim: dim == self.last)
        sizes = [self.cut.get(dim, box[dim]) for dim in self.inner]
        # Panels that lie a large power of two apart would fall in the same cache sets.
        if self.last not in self.cut and sizes[-1] * operand.bytes % _CROWDED_BYTES == 0:
            sizes[-1] += LINE_BYTES // operand.bytes
        elif self.inner[0] not in self.cut and prod(sizes) * operand.bytes % _CROWDED_BYTES == 0:
            sizes[0] += 1
        self.shape = [*(-(-box[dim] // size) for dim, size in self.cut.items()), *sizes]
        self.panel = prod(sizes)  # elements for one tile
        self.shape[0] += 2 * spare


@dataclass(frozen=True)
class Packed:
    memref: SSAValue
    layout: Layout
    origin: Point  # of the box
    dynamic: frozenset[int]  # along these dims, a leftover may start within a tile

    @property
    def row_dim(self) -> int | None:
        return self.layout.last

    def step(self, dim: int) -> int | None:
        return 1 if dim == self.layout.last else None if dim in self.layout.dims else 0

    def indices(self, code: Builder, start: Point, offsets: Mapping[int, int]) -> list[SSAValue]:
        tiles, places = [], {}
        for dim in self.layout.dims:
            place = code.difference(start[dim], self.origin[dim])
            if (size := self.layout.cut.get(dim)) is not None:
                tile, place = _divide(code, place, size, dim in self.dynamic)
                tiles.append(tile)
            places[dim] = place.plus(offsets.get(dim, 0))
        return [
            code.index(index) for index in (*tiles, *map(places.__getitem__, self.layout.inner))
        ]


def _divide(code: Builder, index: Index, size: int, has_rest: bool) -> tuple[Index, Index]:
    if size == 1:
        return index, ZERO
    rest = code.remainder(index, size) if has_rest else ZERO
    return code.function_of(index, lambda d: d // size), rest
