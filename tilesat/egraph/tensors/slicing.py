"""When a stage may run tile by tile along a dimension."""

from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Operation, OpResult

from tilesat.analysis.structured import slope
from tilesat.egraph.nests.body import COMBINERS
from tilesat.egraph.tensors.stages import Stage, strides_of


def why_not_sliceable(stage: Stage, dim: int) -> str | None:
    """Why the same maps would not serve on a slice of each operand, or None if they would."""
    for number, operand in enumerate(stage.operands):
        kind = operand.array.type
        for expr in operand.map.results:
            moved = slope(expr, dim)
            if moved is None:
                return f"operand {number} is indexed by {expr}, which differs from tile to tile"
            if moved < 0:
                return f"operand {number} is indexed by {expr}, which runs backwards"
            if moved and isinstance(kind, MemRefType) and strides_of(operand.array) is None:
                return f"operand {number} has a layout without strides, so it has no subviews"
    return None


def commutes(stage: Stage, fast_math: bool) -> bool:
    """Whether the points of a stage give the same result in any order."""
    accumulators = stage.body.args[len(stage.inputs) :]
    yielded = stage.body.last_op.operands if stage.body.last_op else ()
    return all(
        isinstance(value, OpResult)
        and value.has_one_use()
        and accumulator.get_user_of_unique_use() is value.op
        and _combines_in_any_order(value.op, fast_math)
        for accumulator, value in zip(accumulators, yielded, strict=True)
    )


def _combines_in_any_order(op: Operation, fast_math: bool) -> bool:
    if op.name not in COMBINERS:
        return False
    if not COMBINERS[op.name].is_exact:
        flags = op.properties.get("fastmath")
        own = isinstance(flags, FastMathFlagsAttr) and FastMathFlag.REASSOC in flags.data
        return fast_math or own
    # Another order has other partial sums, which could overflow where the flags promise none.
    overflow = op.properties.get("overflowFlags")
    return not (isinstance(overflow, IntegerOverflowAttr) and overflow.data)
