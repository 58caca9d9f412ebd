"""A forced tiling: loops around the same op, on slices of its operands."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from xdsl.dialects import arith, scf
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, Region, SSAValue

from tilesat.analysis.structured import Structured, rebuild, slope, structured
from tilesat.egraph.tensors.checks import stage_checks
from tilesat.egraph.tensors.forced import Request
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.stages import Operand, is_tensor, strides_of
from tilesat.ir.build import extract_slice, insert_slice, subview
from tilesat.ir.builder import INDEX, Builder
from tilesat.ir.forall import ForallOp, InParallelOp, ParallelInsertSliceOp
from tilesat.ir.mixed import Mixed
from tilesat.lowering.nests import overlap
from tilesat.lowering.tensors.indices import Indices


class Span(NamedTuple):
    """The part of one loop that a tile is."""

    start: Size
    size: Size


class Loops(NamedTuple):
    """The dimensions that get a loop, outermost first."""

    parallel: Sequence[int]  # these share one `scf.forall`
    serial: Sequence[int]


def tile_op(
    op: Operation, request: Request, loops: Loops, values: dict[Any, SSAValue], noalias: bool
) -> None:
    """Replace `op`, the copy of the request's op, by loops around it."""
    code, view = Builder(op.location), cast(Structured, structured(op))
    tiler = _Tiler(Indices(code, values), op, request)
    tiler.indices.require(stage_checks(request.op, request.stage))
    pairs = overlap.may_overlap(view, noalias)
    # Tiles would change what a call with overlapping operands gives.
    apart = overlap.are_disjoint(code, pairs) if overlap.can_check(view) else []
    results = code.versioned(apart, lambda: tiler.nest(loops, view.outputs), [op], op.results)
    for original, old, new in zip(request.op.results, op.results, results, strict=True):
        new.name_hint, values[original] = old.name_hint, new
        old.replace_all_uses_with(new)
    code.replace(op)


class _Tiler:
    def __init__(self, indices: Indices, op: Operation, request: Request) -> None:
        self.indices, self._code = indices, indices.code
        self._op, self._request, self._stage = op, request, request.stage
        self._cut: Sequence[int] = ()  # the dimensions along which the outputs are one tile already

    def nest(self, loops: Loops, outputs: Sequence[SSAValue]) -> list[SSAValue]:
        """The results of all the loops. On tensors, each parallel tile has its own slices."""
        if not loops.parallel:
            return self.loops(loops.serial, outputs, {})
        code, dims = self._code, loops.parallel
        shared = list(outputs) if self._op.results else []
        steps = [self._step(dim) for dim in dims]
        ends = self.indices.mixed([self._stage.extents[dim] for dim in dims])
        mixed_steps = self.indices.mixed(steps)
        body = Block(arg_types=[*[INDEX] * len(dims), *(each.type for each in shared)])
        with code.inside(body):
            tile = {
                dim: self._span(dim, start, step)
                for dim, start, step in zip(dims, body.args, steps, strict=False)
            }
            wholes = body.args[len(dims) :]
            places = [self._slice(operand, tile) for operand in self._stage.outputs if shared]
            own = [self._part(*pair) for pair in zip(wholes, places, strict=True)]
            self._cut = dims if shared else ()
            triples = zip(
                self.loops(loops.serial, own or outputs, tile), wholes, places, strict=True
            )
            code.add(InParallelOp([ParallelInsertSliceOp(a, b, *place) for a, b, place in triples]))
        forall = ForallOp([0] * len(dims), ends, mixed_steps, shared, Region(body))
        return list(code.add(forall).results)

    def loops(
        self, dims: Sequence[int], outputs: Sequence[SSAValue], tile: Mapping[int, Span]
    ) -> list[SSAValue]:
        """The results of the loops for `dims`, around the op on one tile."""
        if not dims:
            return self._on_tile(outputs, tile)
        code, dim = self._code, dims[0]
        extent, step = self._stage.extents[dim], self._step(dim)
        inits = list(outputs) if self._op.results else []
        low, high, stride = map(self.indices.value, (Size(), extent, step))
        body = Block(arg_types=[INDEX, *(init.type for init in inits)])
        with code.inside(body):
            span = self._span(dim, body.args[0], step)
            inner = tile if self._request.covers(dim) else {**tile, dim: span}
            code.effect("scf.yield", self.loops(dims[1:], body.args[1:] or outputs, inner))
        return list(code.add(scf.ForOp(low, high, stride, inits, body)).results)

    def _span(self, dim: int, index: SSAValue, step: Size) -> Span:
        start, extent = Size.atom(index), self._stage.extents[dim]
        if step.terms or (step.constant > 1 and (extent.static or 1) % step.constant):
            return Span(start, Size.atom(self._least(step, extent - start)))
        return Span(start, step)

    def _least(self, *sizes: Size) -> SSAValue:
        return self._code.value("arith.minsi", list(map(self.indices.value, sizes)), INDEX)

    def _step(self, dim: int) -> Size:
        """A size that only the running program knows acts as 0 does, unless it is positive."""
        given, extent = self._request.sizes[dim], self._stage.extents[dim]
        if isinstance(given, int):
            return Size(min(given, 2**62))  # a loop's counter must not wrap around
        code, size = self._code, Size.atom(given)
        longest = code.value("arith.maxsi", [self.indices.value(extent), code.number(1)], INDEX)
        choices = [
            self.indices.compare("sgt", size, Size()),
            self._least(size, Size.atom(longest)),
            longest,
        ]
        return Size.atom(code.value("arith.select", choices, INDEX))

    def _on_tile(self, outputs: Sequence[SSAValue], tile: Mapping[int, Span]) -> list[SSAValue]:
        code, count = self._code, len(self._stage.inputs)
        wholes = [*self._op.operands[:count], *outputs]
        within = {d: Span(Size(), s.size) if d in self._cut else s for d, s in tile.items()}
        slices = [self._slice(operand, tile) for operand in self._stage.inputs]
        for operand in self._stage.outputs:
            used = {dim for expr in operand.map.results for dim in expr.used_dims()}
            is_whole = self._cut and used & tile.keys() <= {*self._cut}
            slices.append(([], [], []) if is_whole else self._slice(operand, within))
        parts = [self._part(whole, place) for whole, place in zip(wholes, slices, strict=True)]
        starts: dict[Hashable, SSAValue] = {
            dim: self.indices.value(span.start) for dim, span in tile.items()
        }
        tiled = code.add(rebuild(self._op, parts[:count], parts[count:]))
        # `linalg.index` must count from the start of the loop, and not of the tile.
        for index in list(_own_indices(tiled.regions[0].block)):
            if (start := starts.get(index.dim.value.data)) is not None:
                shifted = arith.AddiOp(index.result, start)
                index.result.replace_uses_with_if(
                    shifted.result, lambda use: use.operation.parent is not None
                )
                cast(Block, index.parent).insert_op_after(shifted, index)
        return [
            code.add(insert_slice(part, whole, *place)).results[0] if place[0] else part
            for part, whole, place in zip(tiled.results, outputs, slices[count:], strict=False)
        ]

    def _slice(
        self, operand: Operand, tile: Mapping[int, Span]
    ) -> tuple[list[Mixed], list[Mixed], list[Mixed]]:
        """The slice of `operand` on which its own map reads what the whole op reads in `tile`.

        An axis loses as many elements as the steps that the tile leaves out would have moved along
        it. That holds whatever the map does with the other dimensions.
        """
        offsets, sizes = [], []
        for expr, along in zip(operand.map.results, operand.window.ranges, strict=True):
            offset, size = Size(), along.size
            for dim, span in tile.items():
                moved = slope(expr, dim) or 0
                offset += span.start * moved
                size -= (self._stage.extents[dim] - span.size) * moved
                if moved == 1 and str(expr) == f"d{dim}":
                    size = span.size
            offsets.append(offset)
            sizes.append(size)
        return self.indices.mixed(offsets), self.indices.mixed(sizes), [1] * len(sizes)

    def _part(
        self, whole: SSAValue, place: tuple[list[Mixed], list[Mixed], list[Mixed]]
    ) -> SSAValue:
        """A scalar has no slices, and neither has a memref whose layout has no strides."""
        if not place[0] or (not is_tensor(whole) and strides_of(whole) is None):
            return whole
        return self._code.add(
            (extract_slice if is_tensor(whole) else subview)(whole, *place)
        ).results[0]


def _own_indices(block: Block) -> Iterator[IndexOp]:
    for op in block.ops:
        if isinstance(op, IndexOp):
            yield op
        elif op.regions and structured(op) is None:
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _own_indices(inner)
