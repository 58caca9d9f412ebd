"""Asking for data before it is needed, while a reduction keeps the arithmetic units busy."""

from collections.abc import Sequence
from itertools import product
from math import prod

from xdsl.dialects.builtin import ArrayAttr, BoolAttr, IntegerAttr, MemRefType, i32, i64
from xdsl.ir import SSAValue

from tilesat.egraph.nests.kernel import Operand
from tilesat.ir import shapes
from tilesat.ir.build import make
from tilesat.ir.builder import Builder, Index
from tilesat.lowering.nests.box import Box
from tilesat.lowering.nests.views import LINE_BYTES, Packed, View

_NEAREST, _SECOND = 3, 2  # caches, as locality hints
_MOST_A_ROUND = 4


def output(box: Box, view: View, operand: Operand) -> None:
    """The lines of the tile's output, which is read when the reduction is over."""
    if any(span.end is not None for span in box.spans.values()):
        return  # a masked tile reaches beyond the operand
    offsets = {dim: list(range(span.size)) for dim, span in box.spans.items()}
    if (row := view.row_dim) in offsets:
        offsets[row] = sorted({*offsets[row][:: LINE_BYTES // operand.bytes], offsets[row][-1]})
    for point in product(*offsets.values()):
        indices = box.indices(view, dict(zip(offsets, point, strict=True)))
        _prefetch(box.code, view.memref, indices, _NEAREST)


def next_panel(box: Box, view: Packed, operand: Operand, inner: int, size: int, trips: int) -> None:
    """This round's part of the panel after the one in use.

    The innermost loop, over `inner` in steps of `size`, uses one panel for `trips` tiles. They
    take turns at the lines of the next, so that it arrives slowly, and is whole when they end.
    """
    code, shape = box.code, view.layout.shape
    line = LINE_BYTES // operand.bytes
    sizes = (view.layout.cut.get(dim) or box.spans[dim].size for dim in view.layout.dims)
    lines = -(-prod(sizes) // line)
    each = min(_MOST_A_ROUND, -(-lines // trips))
    turns = -(-lines // each)
    turn = code.function_of(box.spans[inner].start, lambda d: d // size % turns)
    here = (Index(index) for index in box.indices(view, {}))
    strides = (prod(shape[axis + 1 :]) for axis in range(len(shape)))
    start = code.sum([*zip(here, strides, strict=True), (turn, each * line)], view.layout.panel)
    flat = code.once(("flat", view.memref), lambda: _flatten(code, view.memref))
    for number in range(each):
        _prefetch(code, flat, [code.index(start.plus(number * line))], _SECOND)


def _flatten(code: Builder, buffer: SSAValue) -> SSAValue:
    shape = [size or 0 for size in shapes.shape(buffer.type)]
    axes = ArrayAttr([ArrayAttr(IntegerAttr(axis, i64) for axis in range(len(shape)))])
    kind = MemRefType(shapes.element_type(buffer.type), [prod(shape)])
    return code.value("memref.collapse_shape", [buffer], kind, reassociation=axes)


def _prefetch(code: Builder, memref: SSAValue, indices: Sequence[SSAValue], locality: int) -> None:
    hints = {
        "isWrite": BoolAttr.from_bool(False),
        "localityHint": IntegerAttr(locality, i32),
        "isDataCache": BoolAttr.from_bool(True),
    }
    code.add(make("memref.prefetch", [memref, indices], [], hints))
