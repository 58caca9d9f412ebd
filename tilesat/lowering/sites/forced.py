"""A forced tiling: loops around the same op, on slices of its operands."""

from collections.abc import Mapping, Sequence

from xdsl.dialects import arith
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.structured import rebuild, structured
from tilesat.egraph.sites.forced import Request
from tilesat.egraph.sites.linear import Linear
from tilesat.egraph.sites.stages import Operand, is_tensor, strides_of
from tilesat.ir.build import extract_slice, insert_slice, subview
from tilesat.lowering.sites.slices import Slice, Span, replace_results, shift_indices, slice_for
from tilesat.lowering.sites.writer import Index, Writer, as_linear


def tile_op(
    op: Operation, request: Request, dims: Sequence[int], copies: dict[SSAValue, SSAValue]
) -> None:
    """Replace `op`, the copy of the request's op, by a loop for each of `dims` around it."""
    stage, writer = request.stage, Writer(op, copies)
    steps = {dim: _step(writer, request, dim) for dim in dims}
    for extent in stage.extents:
        if extent.static is None:
            writer.value(extent)  # once, outside the loops
    outputs = list(op.operands[len(stage.inputs) :])
    results: Sequence[SSAValue] = ()
    tile: dict[int, Span] = {}
    for dim in dims:
        loop, inner = writer.loop(stage.extents[dim], steps[dim], outputs if op.results else ())
        if writer.anchor is op:
            results = loop.results
        else:
            writer.anchor.operands = loop.results
        writer, (start, *carried) = inner, loop.body.block.args
        outputs = list(carried) or outputs
        if not request.covers(dim):
            tile[dim] = Span(Linear.of(start), _size(writer, stage.extents[dim], steps[dim], start))
    _write_tile(writer, op, request, outputs, tile)
    replace_results(op, results)
    copies.update(zip(request.op.results, results, strict=True))
    op.detach()
    op.erase()


def _step(writer: Writer, request: Request, dim: int) -> Index:
    """A size that only the running program knows acts as 0 does, unless it is positive."""
    size, extent = request.sizes[dim], request.stage.extents[dim]
    if isinstance(size, int):
        return min(size, 2**62)  # a loop's counter must not wrap around
    whole = max(extent.constant, 1) if extent.static is not None else None
    longest = writer.value(whole or writer.emit("arith.maxsi", extent, 1))
    is_positive = writer.add(arith.CmpiOp(writer.value(size), writer.value(0), "sgt"))
    bounded = writer.emit("arith.minsi", size, longest)
    return writer.add(arith.SelectOp(is_positive, bounded, longest)).result


def _size(writer: Writer, extent: Linear, step: Index, start: SSAValue) -> Linear:
    """The length of the tile at `start`, which is a constant if no tile is left over."""
    if isinstance(step, int) and (step == 1 or (extent.static or 1) % step == 0):
        return Linear(step)
    return as_linear(writer.emit("arith.minsi", step, extent - Linear.of(start)))


def _write_tile(
    writer: Writer,
    op: Operation,
    request: Request,
    outputs: Sequence[SSAValue],
    tile: Mapping[int, Span],
) -> None:
    stage, count = request.stage, len(request.stage.inputs)
    wholes = [*op.operands[:count], *outputs]
    slices = [slice_for(writer, stage, operand, tile) for operand in stage.operands]
    parts = [_part(writer, *each) for each in zip(stage.operands, wholes, slices, strict=True)]
    tiled = writer.add(rebuild(op, parts[:count], parts[count:]))
    if view := structured(tiled):
        shift_indices(writer, view.body, tile)
    updates = zip(tiled.results, outputs, slices[count:], strict=False)
    writer.anchor.operands = [
        writer.add(insert_slice(part, whole, *place)).results[0] if place[0] else part
        for part, whole, place in updates
    ]


def _part(writer: Writer, operand: Operand, whole: SSAValue, place: Slice) -> SSAValue:
    """A scalar has no slices, and neither has a memref whose layout has no strides."""
    if not operand.map.results or (not is_tensor(whole) and strides_of(whole) is None):
        return whole
    cut = extract_slice if is_tensor(whole) else subview
    return writer.add(cut(whole, *place)).results[0]
