"""The loops of a nest, from the threads down to the register tiles and their leftovers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from xdsl.dialects.builtin import IntegerAttr, MemRefType, i64
from xdsl.ir import SSAValue

from tilesat.analysis.structured import Structured
from tilesat.egraph.nests.describe import bounding_axes
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.nest import Loop, LoopNest, Pack
from tilesat.ir.builder import INDEX, ZERO, Builder, Index
from tilesat.lowering.nests import leftovers, overlap, prefetch
from tilesat.lowering.nests.body import BodyWriter, Partials
from tilesat.lowering.nests.box import Box, Lanes, Span
from tilesat.lowering.nests.constants import constant_layout
from tilesat.lowering.nests.leftovers import Piece, Range
from tilesat.lowering.nests.views import Layout, Packed, View, original

_ALIGNMENT = IntegerAttr(64, i64)
_TALL = 6  # rows of a register tile
_COPY_VECTORS = 4  # in one iteration, when packing along a reduction dim

Spans = Mapping[int, Span]
Inner = Callable[[Spans, Partials], Partials]


@dataclass(frozen=True)
class _Place:
    """What the loops further out have settled."""

    ranges: Mapping[int, Range]
    views: Mapping[int, View]
    buffers: Mapping[int, tuple[SSAValue, Layout]]


def lower_nest(
    op: Structured,
    kernel: Kernel,
    nest: LoopNest,
    packed: Mapping[int, SSAValue] | None = None,
    are_apart: bool = False,
) -> None:
    """Replace `op` by its loops. `packed` has a memref for each operand of `nest.prepacked`.

    Unless its operands `are_apart`, the op itself stays too, for the calls in which they overlap.
    """
    code, packed = Builder(op.op.location), packed or {}
    suspects = [] if are_apart else overlap.suspects(op, kernel)
    if suspects and not overlap.can_check(op):
        return

    def write() -> list[SSAValue]:
        _NestWriter(code, op, kernel, nest).write(packed)
        return []

    code.versioned(overlap.are_apart(code, op, kernel, suspects), write, [op.op])
    code.replace(op.op)


class _NestWriter:
    def __init__(self, code: Builder, op: Structured, kernel: Kernel, nest: LoopNest) -> None:
        self._code, self._op, self._kernel, self._nest = code, op, kernel, nest
        self._tile = nest.tile
        self._lanes = Lanes(nest.tile.vector, nest.tile.lanes, nest.is_masked)
        self._body = BodyWriter(code, op, kernel, nest.tile.vector)

    def write(self, packed: Mapping[int, SSAValue]) -> None:
        kernel, values = self._kernel, (*self._op.inputs, *self._op.outputs)
        ranges = {dim: Range(ZERO, self._extent(dim)) for dim in kernel.dims}
        views: dict[int, View] = {}
        for number, operand in enumerate(kernel.operands):
            if number in self._nest.prepacked:
                layout = constant_layout(kernel, self._nest, number)
                origin = dict.fromkeys(layout.dims, ZERO)
                views[number] = Packed(packed[number], layout, origin, kernel.dynamic)
            else:
                views[number] = original(self._code, values[number], operand)
        steps = self._nest.steps
        if shared := [step for step in steps if isinstance(step, Loop) and step.is_parallel]:
            self._threads(shared, steps[len(shared) :], _Place(ranges, views, {}))
        else:
            self._with_buffers(steps, _Place(ranges, views, {}))

    def _extent(self, dim: int) -> Index:
        if dim not in self._kernel.dynamic:
            return Index(None, self._kernel.extents[dim])
        memref, axis = bounding_axes(self._op, dim)[0]
        return Index(self._code.value("memref.dim", [memref, self._code.number(axis)], INDEX))

    def _threads(self, loops: list[Loop], steps: Sequence[Loop | Pack], place: _Place) -> None:
        """Only one loop is shared if its extent is dynamic."""
        code, ranges = self._code, dict(place.ranges)
        counts = [-(-self._kernel.extents[loop.dim] // loop.size) for loop in loops]
        if (end := ranges[dim := loops[0].dim].high).base is not None:
            counts, unit = [self._kernel.threads], self._tile.sizes[dim]
            share = code.function_of(end, lambda d: d.ceil_div(counts[0] * unit) * unit)
        with code.forall(prod(counts)) as thread:
            if end.base is not None:
                first = code.value("arith.muli", [code.index(thread), code.index(share)], INDEX)
                low = code.minimum(Index(first), end)
                ranges[dim] = Range(low, code.minimum(code.sum([(low, 1), (share, 1)]), end))
            else:
                numbers = [thread]
                if len(loops) > 1:
                    row = code.function_of(thread, lambda d: d // counts[1])
                    numbers = [row, code.remainder(thread, counts[1])]
                for loop, number in zip(loops, numbers, strict=True):
                    start = code.sum([(number, loop.size)])
                    ranges[loop.dim] = self._part(loop, start, ranges[loop.dim])
            self._with_buffers(steps, replace(place, ranges=ranges))

    def _with_buffers(self, steps: Sequence[Loop | Pack], place: _Place) -> None:
        """The buffers are on the heap, as they can be larger than a thread's stack."""
        code, box, buffers = self._code, dict(enumerate(self._kernel.extents)), {}
        for step in self._nest.steps:
            if isinstance(step, Loop):
                box[step.dim] = step.size
                continue
            for number in step.operands:
                layout = Layout(
                    self._kernel, self._tile, number, box, number in self._nest.prefetched
                )
                kind = MemRefType(self._op.body.args[number].type, layout.shape)
                buffer = code.value("memref.alloc", [[], []], kind, alignment=_ALIGNMENT)
                buffer.name_hint = "packed"
                buffers[number] = (buffer, layout)
        self._steps(steps, replace(place, buffers=buffers))
        for buffer, _ in buffers.values():
            code.effect("memref.dealloc", buffer)

    def _steps(self, steps: Sequence[Loop | Pack], place: _Place) -> None:
        whole_tiles = [
            step.dim
            for step in steps
            if isinstance(step, Loop) and step.dim in self._kernel.free
            if step.size == self._tile.sizes[step.dim]
        ]
        if len(whole_tiles) == len(steps):
            self._register_tiles(whole_tiles, place)
            return
        step, rest = steps[0], steps[1:]
        if isinstance(step, Pack):
            packed = {number: self._pack(number, place) for number in step.operands}
            self._steps(rest, replace(place, views={**place.views, **packed}))
            return

        def body(start: Index, carried: Partials) -> Partials:
            part = self._part(step, start, whole)
            self._steps(rest, replace(place, ranges={**place.ranges, step.dim: part}))
            return carried

        whole = place.ranges[step.dim]
        self._code.loop(f"tile_d{step.dim}", (*whole, step.size), {}, body)

    def _part(self, loop: Loop, start: Index, whole: Range) -> Range:
        """The tile of `whole` at `start`. Only the last one can be short."""
        end, length = start.plus(loop.size), whole.length
        if length is not None and length % loop.size == 0:
            return Range(start, end)
        return Range(start, self._code.minimum(end, whole.high))

    def _register_tiles(self, looped: list[int], place: _Place) -> None:
        kernel, code = self._kernel, self._code
        sizes = dict(enumerate(self._tile.sizes))
        is_first, is_last = [], []
        for dim in kernel.held if kernel.body.finishes else ():  # such a reduction is static
            low, high = place.ranges[dim]
            if (low, high) != (ZERO, end := Index(None, kernel.extents[dim])):
                is_first.append(code.compare("eq", code.index(low), code.number(0)))
                is_last.append(code.compare("eq", code.index(high), code.index(end)))

        def one_round(spans: Spans, partials: Partials) -> Partials:
            box = Box(code, spans, self._lanes)
            for number in self._nest.prefetched:
                if isinstance(view := place.views[number], Packed):
                    inner = looped[-1]
                    trips = -(-self._box_size(inner) // sizes[inner])
                    prefetch.next_panel(
                        box, view, kernel.operands[number], inner, sizes[inner], trips
                    )
            return self._body.run(box, place.views, partials)

        def one_tile(spans: Spans, _: Partials) -> Partials:
            box = Box(code, spans, self._lanes)
            for number in self._nest.prefetched:
                if number in kernel.outputs:
                    prefetch.output(box, place.views[number], kernel.operands[number])
            depth = {**spans, **{dim: Span(ZERO, sizes[dim]) for dim in kernel.held}}
            partials = self._body.begin(Box(code, depth, self._lanes), place.views, is_first)
            partials = self._cover(
                kernel.held, sizes, self._lanes, place, spans, partials, one_round
            )
            self._body.end(box, place.views, partials, is_first, is_last)
            return {}

        order = [dim for dim in kernel.free if dim not in looped] + looped
        self._cover(order, sizes, self._lanes, place, {}, {}, one_tile)

    def _box_size(self, dim: int) -> int:
        """The extent along `dim` of the box that the register loops cover."""
        sizes = [
            step.size for step in self._nest.steps if isinstance(step, Loop) and step.dim == dim
        ]
        return min(
            size for size in (*sizes, self._kernel.extents[dim] + 1) if size > self._tile.sizes[dim]
        )

    def _pack(self, number: int, place: _Place) -> Packed:
        """Copy the operand's part of the box, walking it in its own order."""
        source, (buffer, layout) = place.views[number], place.buffers[number]
        origin = {dim: place.ranges[dim].low for dim in layout.dims}
        packed = Packed(buffer, layout, origin, self._kernel.dynamic)
        count = self._tile.lanes if self._tile.vector is not None else 1
        lanes = Lanes(layout.last, count)
        sizes = dict.fromkeys(layout.dims, 1)
        if source.row_dim == layout.last:
            sizes[layout.last] = count * _COPY_VECTORS
        elif source.row_dim in sizes:  # a square at a time, to transpose it
            sizes[source.row_dim] = sizes[layout.last] = count
        sizes.update(layout.cut)

        def copy(spans: Spans, _: Partials) -> Partials:
            box = Box(self._code, spans, lanes)
            for point in box.points(sorted(layout.dims, key=lambda dim: dim == source.row_dim)):
                box.store(packed, point, box.load(source, point))
            return {}

        self._cover(layout.dims, sizes, lanes, place, {}, {}, copy)
        return packed

    def _cover(
        self,
        dims: Sequence[int],
        sizes: Mapping[int, int],
        lanes: Lanes,
        place: _Place,
        spans: Spans,
        partials: Partials,
        inner: Inner,
    ) -> Partials:
        """Loops over `dims` that call `inner` for each shape of tile: the whole, and leftovers."""
        if not dims:
            return inner(spans, partials)
        dim = dims[0]
        for piece in self._pieces(dim, sizes[dim], lanes, place.ranges[dim]):

            def body(start: Index, carried: Partials, span: Span = piece.span) -> Partials:
                inside = {**spans, dim: span._replace(start=start)}
                return self._cover(dims[1:], sizes, lanes, place, inside, carried, inner)

            partials = self._code.loop(f"d{dim}", (*piece.range, piece.step), partials, body)
        return partials

    def _pieces(self, dim: int, size: int, lanes: Lanes, whole: Range) -> Iterator[Piece]:
        if whole.length is not None:
            return leftovers.of_known_length(whole, whole.length, size)
        is_dynamic = dim in self._kernel.dynamic
        loops = (step for step in self._nest.steps if isinstance(step, Loop) and step.dim == dim)
        if not is_dynamic and all(loop.size % size == 0 for loop in loops):
            return leftovers.of_known_extent(self._code, whole, self._kernel.extents[dim], size)
        if dim != lanes.dim:  # half a tile still shares its loads, where single rows do not
            is_tall = size >= _TALL and dim in self._kernel.unbounded and self._kernel.is_deep
            half = size // 2 if is_tall and dim in self._kernel.free else 1
            return leftovers.of_any_length(self._code, whole, size, half, masked=False)
        return leftovers.of_any_length(self._code, whole, size, lanes.count, lanes.is_masked)
