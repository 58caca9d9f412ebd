"""A stage as a `linalg.generic` on memrefs."""

from collections.abc import Container, Mapping, Sequence
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StridedLayoutAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from tilesat.analysis.structured import make_generic
from tilesat.egraph.sites.linear import Linear
from tilesat.egraph.sites.stages import Operand, Stage, Window, strides_of
from tilesat.ir.build import make, subview
from tilesat.ir.mixed import Mixed, split
from tilesat.ir.ops.slices import SLICE_PROPERTIES
from tilesat.ir.shapes import slice_type
from tilesat.lowering.sites.slices import Slice, Span, Tile, shift_indices, slice_for
from tilesat.lowering.sites.writer import Writer


def write_generic(
    writer: Writer,
    stage: Stage,
    buffers: Sequence[SSAValue],
    tile: Tile,
    tile_sized: Container[SSAValue] = (),
) -> Operation:
    """Write `stage` on one tile, with a memref or scalar for each operand.

    A buffer in `tile_sized` holds just the current tile of its array.
    """
    for lower, upper in dict.fromkeys(stage.guards):
        writer = writer.when_below(lower, upper)
    at_origin = {dim: Span(Linear(), span.size) for dim, span in tile.items()}
    views: dict[tuple[object, ...], SSAValue] = {}
    operands = []
    for operand, buffer in zip(stage.operands, buffers, strict=True):
        key = (buffer, operand.window, operand.map)
        if key not in views:
            part = at_origin if buffer in tile_sized else tile
            views[key] = _sliced(writer, stage, operand, _windowed(writer, operand, buffer), part)
        operands.append(views[key])
    region = _copy_body(stage, writer.copies)
    shift_indices(writer, region.block, tile)
    inputs, outputs = operands[: len(stage.inputs)], operands[len(stage.inputs) :]
    maps = [operand.map for operand in stage.operands]
    return writer.add(make_generic(inputs, outputs, maps, stage.is_reduction, region))


def _copy_body(stage: Stage, copies: Mapping[SSAValue, SSAValue]) -> Region:
    block = Block(arg_types=stage.body.arg_types)
    values = {value: copies.get(value, value) for value in stage.captures()}
    values.update(zip(stage.body.args, block.args, strict=True))
    block.add_ops(op.clone(values) for op in stage.body.ops)
    return Region(block)


def _sliced(writer: Writer, stage: Stage, operand: Operand, view: SSAValue, tile: Tile) -> SSAValue:
    if operand.map.used_dims().isdisjoint(tile) or not isinstance(view.type, MemRefType):
        return view
    offsets, sizes, strides = slice_for(writer, stage, operand, tile)
    if not any(offsets) and tuple(sizes) == view.type.get_shape():
        return view
    return writer.add(subview(view, offsets, sizes, strides)).results[0]


def _windowed(writer: Writer, operand: Operand, buffer: SSAValue) -> SSAValue:
    window, kind = operand.window, buffer.type
    if not isinstance(kind, MemRefType) or window == Window.whole(operand.array):
        return buffer
    steps = strides_of(buffer) or ()
    sizes = [writer.mixed(along.size) for along in window.ranges]
    strides = [None if (s := steps[r.axis]) is None else s * r.stride for r in window.ranges]
    if window.splits_an_axis:  # raising does this only to dense memrefs with static strides
        terms = (offset * (step or 0) for offset, step in zip(window.offsets, steps, strict=True))
        start = writer.mixed(sum(terms, Linear()))
        result = _strided(kind, sizes, strides, start if isinstance(start, int) else None)
        known = [stride or 0 for stride in strides]
        return _view(writer, "memref.reinterpret_cast", buffer, ([start], sizes, known), result)
    offsets = [writer.mixed(offset) for offset in window.offsets]
    all_sizes: list[Mixed] = [1] * len(offsets)
    all_strides = [1] * len(offsets)
    for along, size in zip(window.ranges, sizes, strict=True):
        all_sizes[along.axis], all_strides[along.axis] = size, along.stride
    place = (offsets, all_sizes, all_strides)
    full = cast(MemRefType, slice_type(kind, *place))
    result = _strided(kind, sizes, strides, full.get_offset())
    return _view(writer, "memref.subview", buffer, place, result)


def _view(writer: Writer, name: str, source: SSAValue, place: Slice, kind: MemRefType) -> SSAValue:
    static, dynamic = zip(*map(split, place), strict=True)
    properties = dict(zip(SLICE_PROPERTIES, static, strict=True))
    return writer.add(make(name, [source, *dynamic], [kind], properties)).results[0]


def _strided(
    source: MemRefType, sizes: Sequence[Mixed], strides: Sequence[int | None], offset: int | None
) -> MemRefType:
    shape = [size if isinstance(size, int) else DYNAMIC_INDEX for size in sizes]
    layout = StridedLayoutAttr(strides, offset)
    return MemRefType(source.element_type, shape, layout, source.memory_space)
