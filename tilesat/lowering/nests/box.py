"""One register tile at one place: its points, and loading and storing their values."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple, cast

from xdsl.dialects.builtin import IntegerAttr, MemRefType, i1, i32, i64
from xdsl.ir import Attribute, SSAValue

from tilesat.egraph.nests.kernel import SPACED
from tilesat.ir.builder import INDEX, Builder, Index
from tilesat.ir.shapes import element_type, strides_and_offset
from tilesat.lowering.nests import vectors
from tilesat.lowering.nests.views import View

Offsets = Mapping[int, int]
_LESS_THAN = IntegerAttr(2, i64)  # arith.cmpi slt


class Span(NamedTuple):
    """The part of one dim that a tile covers."""

    start: Index
    size: int
    end: Index | None = None  # if given, the lanes from here on are masked off


@dataclass(frozen=True)
class Lanes:
    dim: int | None
    count: int
    is_masked: bool = False


class Box:
    """A point is the offsets of a scalar, or of a vector's first lane, from the box's start."""

    def __init__(self, code: Builder, spans: Mapping[int, Span], lanes: Lanes) -> None:
        self.code, self.spans, self.lanes = code, spans, lanes
        self._start = {dim: span.start for dim, span in spans.items()}
        self._loaded: dict[tuple[object, ...], SSAValue] = {}
        self._columns: dict[tuple[object, ...], dict[int, SSAValue]] = {}  # not yet stored

    def offsets(self, dim: int) -> range:
        return range(0, self.spans[dim].size, self.lanes.count if dim == self.lanes.dim else 1)

    def points(self, order: Sequence[int]) -> Iterator[Offsets]:
        for offsets in product(*map(self.offsets, order)):
            yield dict(zip(order, offsets, strict=True))

    def width(self, point: Offsets) -> int | None:
        """The number of lanes at `point`, or None for a scalar."""
        dim = self.lanes.dim
        if dim is None or dim not in point:
            return None
        width = min(self.lanes.count, self.spans[dim].size - point[dim])
        return width if width > 1 else None

    def position(self, dim: int, point: Offsets) -> SSAValue:
        """The loop index at `point`: a vector of them, along the lanes."""
        if dim not in self.spans:
            return self.code.number(0)
        first = self.code.index(self.spans[dim].start.plus(point[dim]))
        if dim != self.lanes.dim or (width := self.width(point)) is None:
            return first
        steps = self.code.vector_constant(first.type, range(width))
        return self.code.value(
            "arith.addi", [vectors.widen(self.code, first, width), steps], steps.type
        )

    def load(self, view: View, point: Offsets) -> SSAValue:
        """A vector, or a scalar if all the lanes would be the same."""
        key = (id(view), *(place for place in point.items() if view.step(place[0]) != 0))
        if key not in self._loaded:
            self._loaded[key] = self._load(view, point)
        return self._loaded[key]

    def _load(self, view: View, point: Offsets) -> SSAValue:
        width, dim = self.width(point), self.lanes.dim
        if width is None or dim is None or (step := view.step(dim)) == 0:
            return self._scalar(view, point)
        if step == 1:
            return self._row(view, point, width)
        if step in SPACED:
            return self._spaced(view, point, width, dim, step)
        if (column := self._transposed(view, point, width, dim)) is not None:
            return column
        lanes = [self._scalar(view, _moved(point, dim, lane)) for lane in range(width)]
        if (key := ("gather", *lanes)) not in self._loaded:
            vector = vectors.widen(self.code, lanes[0], width)
            for lane in range(1, width):
                vector = vectors.insert(self.code, lanes[lane], vector, lane)
            self._loaded[key] = vector
        return self._loaded[key]

    def gather(self, memref: SSAValue, indices: Sequence[SSAValue], is_row: bool) -> SSAValue:
        """The elements at some indices, of which any may be vectors. A row's lie side by side."""
        code, element = self.code, element_type(memref.type)
        width = max((vectors.width_of(index) or 0 for index in indices), default=0)
        if not width:
            return code.value("memref.load", [memref, indices], element)
        kind = vectors.vector_type(element, width)

        def lane(number: int) -> list[SSAValue]:
            return [vectors.extract(code, i, number) if vectors.width_of(i) else i for i in indices]

        strides = (strides_and_offset(cast(MemRefType, memref.type)) or ((None,),))[0]
        if getattr(element, "bitwidth", 64) % 8 or None in strides or (strides[-1] != 1):
            result = code.vector_constant(element, [0] * width)
            for number in range(width):
                scalar = self.gather(memref, lane(number), False)
                result = vectors.insert(code, scalar, result, number)
            return result
        if is_row:
            return code.value("vector.load", [memref, lane(0)], kind)
        offsets = code.vector_constant(INDEX, [0] * width)
        for index, stride in zip(indices, strides, strict=True):
            if vectors.width_of(index):
                factor = code.vector_constant(INDEX, [stride or 0] * width)
                term = code.value("arith.muli", [index, factor], index.type)
                offsets = code.value("arith.addi", [offsets, term], index.type)
        first = [code.number(0) if vectors.width_of(index) else index for index in indices]
        every, zeros = (
            code.vector_constant(*pair) for pair in ((i1, [1] * width), (element, [0] * width))
        )
        return code.value("vector.gather", [memref, first, offsets, every, zeros], kind)

    def store(self, view: View, point: Offsets, value: SSAValue) -> None:
        code, width, dim = self.code, self.width(point), self.lanes.dim
        if width is None or dim is None or view.step(dim) == 0:
            code.effect("memref.store", value, view.memref, self.indices(view, point))
            return
        value = vectors.widen(code, value, width)
        if view.step(dim) is None and (square := self._square(view, point, width, dim)):
            self._store_column(view, value, dim, *square)
        elif view.step(dim) != 1:
            for lane in range(width):
                indices = self.indices(view, _moved(point, dim, lane))
                code.effect(
                    "memref.store", vectors.extract(code, value, lane), view.memref, indices
                )
        elif (mask := self._mask(width)) is not None:
            whole = vectors.resize(code, value, self.lanes.count)
            code.effect("vector.maskedstore", view.memref, self.indices(view, point), mask, whole)
        else:
            code.effect("vector.store", value, view.memref, self.indices(view, point))

    def indices(self, view: View, point: Offsets) -> list[SSAValue]:
        return view.indices(self.code, self._start, point)

    def _scalar(self, view: View, point: Offsets) -> SSAValue:
        indices = self.indices(view, point)
        if (key := (id(view), None, *indices)) not in self._loaded:
            self._loaded[key] = self.code.value(
                "memref.load", [view.memref, indices], _element(view)
            )
        return self._loaded[key]

    def _row(self, view: View, point: Offsets, width: int) -> SSAValue:
        code, indices = self.code, self.indices(view, point)
        if (key := (id(view), width, *indices)) in self._loaded:
            return self._loaded[key]
        if (mask := self._mask(width)) is None:
            kind = vectors.vector_type(_element(view), width)
            row = code.value("vector.load", [view.memref, indices], kind)
        else:
            zeros = code.vector_constant(_element(view), [0] * self.lanes.count)
            whole = code.value("vector.maskedload", [view.memref, indices, mask, zeros], zeros.type)
            row = vectors.resize(code, whole, width)
        self._loaded[key] = row
        return row

    def _mask(self, width: int) -> SSAValue | None:
        code, count = self.code, self.lanes.count
        if self.lanes.dim is None or not self.lanes.is_masked:
            return None
        span = self.spans[self.lanes.dim]
        if span.end is None and (width.bit_count() == 1 or width > count):
            return None

        def build() -> SSAValue:
            left = Index(None, width) if span.end is None else code.difference(span.end, span.start)
            most = code.index(code.minimum(left, Index(None, count)))
            limit = vectors.widen(code, code.value("arith.index_cast", [most], i32), count)
            lanes = code.vector_constant(i32, range(count))
            return code.value(
                "arith.cmpi", [lanes, limit], vectors.vector_type(i1, count), predicate=_LESS_THAN
            )

        return (
            code.invariant(("mask", width), build)
            if span.end is None
            else code.once(("mask", span), build)
        )

    def _spaced(self, view: View, point: Offsets, width: int, dim: int, step: int) -> SSAValue:
        """Lanes that run backward or skip elements: load around them, and shuffle."""
        lowest = _moved(point, dim, 0 if step > 0 else width - 1)
        reach = abs(step) * (width - 1)
        span = width * max(1, abs(step) // 2)  # two loads of this many reach all the lanes
        first = second = self._row(view, lowest, span)
        if reach >= span:  # a second load, which ends on the highest element
            indices = self.indices(view, lowest)
            indices[-1] = self.code.index(Index(indices[-1], reach + 1 - span))
            second = self.code.value("vector.load", [view.memref, indices], first.type)
        places = [abs(step) * lane for lane in range(width)][:: 1 if step > 0 else -1]
        lanes = (place if place < span else place + 2 * span - reach - 1 for place in places)
        return vectors.shuffle(self.code, first, second, lanes)

    def _square(
        self, view: View, point: Offsets, width: int, dim: int
    ) -> tuple[Offsets, int] | None:
        """If the lanes are a column of a square of rows in the box: its first cell, and which."""
        across, side = view.row_dim, self.lanes.count
        if across is None or across == dim or across not in point or 2 * width <= side:
            return None
        ahead = point[across] % side
        if point[across] - ahead + side > self.spans[across].size:
            return None
        if view.step(across) == 1:
            return _moved(point, across, -ahead), ahead
        return _moved(point, across, side - 1 - ahead), side - 1 - ahead

    def _store_column(
        self, view: View, value: SSAValue, dim: int, corner: Offsets, column: int
    ) -> None:
        """The square is stored once it has all its columns."""
        code, side, width = self.code, self.lanes.count, vectors.width_of(value) or 1
        columns = self._columns.setdefault((id(view), *self.indices(view, corner)), {})
        columns[column] = vectors.resize(code, value, side)
        if len(columns) == side:
            rows = vectors.transpose(code, [columns.pop(number) for number in range(side)])
            for lane, row in enumerate(rows[:width]):
                indices = self.indices(view, _moved(corner, dim, lane))
                code.effect("vector.store", row, view.memref, indices)

    def _transposed(self, view: View, point: Offsets, width: int, dim: int) -> SSAValue | None:
        if (square := self._square(view, point, width, dim)) is None:
            return None
        (corner, column), side = square, self.lanes.count
        key = (id(view), "square", width, *self.indices(view, corner))
        if (*key, column) not in self._loaded:
            kind = vectors.vector_type(_element(view), side)
            rows = [
                self.code.value(
                    "vector.load",
                    [view.memref, self.indices(view, _moved(corner, dim, row))],
                    kind,
                )
                for row in range(width)
            ]
            columns = vectors.transpose(self.code, rows + rows[-1:] * (side - width))
            for number, value in enumerate(columns):
                self._loaded[*key, number] = vectors.resize(self.code, value, width)
        return self._loaded[*key, column]


def _moved(point: Offsets, dim: int, distance: int) -> Offsets:
    return {**point, dim: point[dim] + distance}


def _element(view: View) -> Attribute:
    return element_type(view.memref.type)
