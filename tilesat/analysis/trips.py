"""A guess at how often a loop runs whose bounds depend on the loops around it."""

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.ir import BlockArgument, Operation

from tilesat.analysis import loops
from tilesat.analysis.linear import Linear, from_affine
from tilesat.analysis.loops import Applied, Bound, Range

_DEEPEST = 8  # ops and loops that a guess looks through
_OPS: dict[str, Callable[[list[int]], int]] = {
    "arith.addi": sum,
    "arith.subi": lambda pair: pair[0] - pair[1],
    "arith.minsi": min,
    "arith.maxsi": max,
}


def typical_trip_count(loop: Range) -> float | None:
    """Exact if the bounds are constants, and else in the middle of the loops around it."""
    if (count := loops.trip_count(loop)) is not None:
        return count
    step, span = loops.constant(loop.step), _span(loop, _DEEPEST)
    if step is None or step <= 0 or span is None:
        return None
    return max(2, (span[1] - span[0]) / step)  # it may well run more often elsewhere


def _span(loop: Range, depth: int) -> tuple[int, int] | None:
    lower = _values(loop.lower, depth)
    upper = lower and _values(loop.upper, depth)
    return (max(lower), min(upper)) if lower and upper else None


def _values(bounds: Sequence[Bound], depth: int) -> list[int] | None:
    values = [value for bound in bounds if (value := _value(bound, depth - 1)) is not None]
    return values if len(values) == len(bounds) else None


def _value(bound: Bound, depth: int) -> int | None:
    if (known := loops.constant(bound)) is not None or isinstance(bound, int) or depth < 0:
        return known
    if isinstance(bound, Applied):
        if (values := _values(bound.operands, depth)) is None:
            return None
        operands = [Linear[str](value) for value in values]
        found = from_affine(bound.expression, operands, bound.dimensions)
        return None if found is None else found.constant
    if isinstance(bound, BlockArgument):
        ranges = loops.ranges(owner) if (owner := bound.block.parent_op()) else []
        span = _span(ranges[bound.index], depth) if bound.index < len(ranges) else None
        return span and sum(span) // 2
    op = cast(Operation, bound.owner)
    if op.name == "affine.apply":
        return _value(loops.applied(loops.affine_map(op), tuple(op.operands))[0], depth)
    values = _values(op.operands, depth) if op.name in _OPS else None
    return _OPS[op.name](values) if values else None
