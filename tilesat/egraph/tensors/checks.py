"""What must hold of dynamic sizes for an op to make sense. Generated code tests it first."""

from collections.abc import Iterator
from dataclasses import dataclass

from xdsl.ir import Operation
from xdsl.ir.affine import AffineDimExpr

from tilesat.egraph.tensors.access import Axis, Quotient, evaluated
from tilesat.egraph.tensors.sizes import Shape, Size
from tilesat.egraph.tensors.stages import Stage


@dataclass(frozen=True)
class Check:
    """`left == right`, or `left <= right`. It need not hold if any of `unless_empty` is 0."""

    op: Operation
    what: str  # is wrong otherwise
    left: Size
    right: Size
    is_equality: bool = True
    unless_empty: Shape = ()

    @property
    def is_known(self) -> bool:
        gap = (self.right - self.left).static
        return gap is not None and (gap == 0 if self.is_equality else gap >= 0)


def in_bounds(op: Operation, what: str, index: Size, loops: Shape, size: Size) -> Iterator[Check]:
    """That `index` stays within `size` at all points of `loops`."""
    if not any(isinstance(atom, Quotient) for atom in index.terms):
        low = high = index
        for atom, factor in index.terms.items():
            if isinstance(atom, Axis):
                start, end = Size(0, {atom: -factor}), (loops[atom.number] - 1) * factor
                low, high = (
                    low + start + (end if factor < 0 else 0),
                    high + start + (end if factor > 0 else 0),
                )
        dynamic = tuple(extent for extent in loops if extent.terms)
        yield Check(op, what, Size(), low, False, dynamic)
        yield Check(op, what, high + 1, size, False, dynamic)


def stage_checks(op: Operation, stage: Stage) -> Iterator[Check]:
    for number, operand in enumerate(stage.operands):
        pairs = zip(operand.map.results, operand.window.ranges, strict=True)
        for dim, (expr, along) in enumerate(pairs):
            what = f"dimension {dim} of operand {number} does not fit the other operands"
            if isinstance(expr, AffineDimExpr):
                yield Check(op, what, along.size, stage.extents[expr.position])
            elif not operand.map.num_symbols and (index := evaluated(expr, stage.extents)):
                yield from in_bounds(op, what, index, stage.extents, along.size)
