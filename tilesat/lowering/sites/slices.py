"""The operands and the body of a stage, on one tile of its loops."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects import arith
from xdsl.dialects.linalg.ops import IndexOp
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.structured import slope, structured
from tilesat.egraph.sites.linear import Linear
from tilesat.egraph.sites.stages import Operand, Stage
from tilesat.ir.mixed import Mixed
from tilesat.lowering.sites.writer import Writer


@dataclass(frozen=True)
class Span:
    """The part of one loop that a tile is."""

    start: Linear
    size: Linear


Tile = Mapping[int, Span]
"""A span for some of a stage's dimensions. The others stay whole."""

Slice = tuple[Sequence[Mixed], Sequence[Mixed], Sequence[Mixed]]
"""Offsets, sizes and strides."""


def slice_for(writer: Writer, stage: Stage, operand: Operand, tile: Tile) -> Slice:
    """The slice of `operand` on which its own map reads what the whole stage reads in `tile`.

    An axis loses as many elements as the steps that the tile leaves out would have moved along it.
    That holds whatever the map does with the other dimensions.
    """
    offsets, sizes = [], []
    for position, expr in enumerate(operand.map.results):
        offset, size = Linear(), operand.window.ranges[position].size
        for dim, span in tile.items():
            moved = slope(expr, dim) or 0
            offset += span.start * moved
            size -= (stage.extents[dim] - span.size) * moved
            if moved == 1 and str(expr) == f"d{dim}":
                size = span.size
        offsets.append(writer.mixed(offset))
        sizes.append(writer.mixed(size))
    return offsets, sizes, [1] * len(sizes)


def shift_indices(writer: Writer, body: Block, tile: Tile) -> None:
    """Make `linalg.index` count from the start of the loop again, not of the tile."""
    for op in list(_own_indices(body)):
        span = tile.get(op.dim.value.data)
        if span is not None and span.start.static != 0 and op.parent is not None:
            shifted = arith.AddiOp(op.result, writer.value(span.start))
            op.result.replace_uses_with_if(
                shifted.result, lambda use: use.operation.parent is not None
            )
            op.parent.insert_op_after(shifted, op)


def _own_indices(block: Block) -> Iterator[IndexOp]:
    for op in block.ops:
        if isinstance(op, IndexOp):
            yield op
        elif op.regions and structured(op) is None:
            for inner in (inner for region in op.regions for inner in region.blocks):
                yield from _own_indices(inner)


def replace_results(op: Operation, values: Sequence[SSAValue]) -> None:
    for old, new in zip(op.results, values, strict=True):
        new.name_hint = old.name_hint
        old.replace_all_uses_with(new)
