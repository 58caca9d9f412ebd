"""The bounds of counted loops, whichever op spells them."""

from typing import NamedTuple, cast

from xdsl.dialects.builtin import AffineMapAttr, IntegerAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineExpr, AffineMap

from tilesat.analysis.effects import integer_constant
from tilesat.ir.forall import ForallOp
from tilesat.ir.mixed import Mixed, segments


class Applied(NamedTuple):
    """One result of an affine map, on the map's operands: its dimensions, then its symbols."""

    expression: AffineExpr
    dimensions: int
    operands: tuple[SSAValue, ...]


Bound = Mixed | Applied


class Range(NamedTuple):
    """From the greatest of `lower` up to, but not including, the least of `upper`."""

    lower: tuple[Bound, ...]
    upper: tuple[Bound, ...]
    step: Mixed


def affine_map(op: Operation, name: str = "map") -> AffineMap:
    return cast(AffineMapAttr, op.properties.get(name) or op.attributes[name]).data


def applied(map: AffineMap, operands: tuple[SSAValue, ...]) -> tuple[Applied, ...]:
    return tuple(Applied(result, map.num_dims, operands) for result in map.results)


def is_unsigned(op: Operation) -> bool:
    return "unsignedCmp" in op.properties


def ranges(op: Operation) -> list[Range]:
    """A range for each induction variable, which lead the body's arguments; none if not a loop."""
    if op.name == "scf.for" and not is_unsigned(op):
        lower, upper, step = op.operands[:3]
        return [Range((lower,), (upper,), step)]
    if op.name == "affine.for":
        lowers, uppers, _ = map(tuple, segments(op))
        return [
            Range(
                applied(affine_map(op, "lowerBoundMap"), lowers),
                applied(affine_map(op, "upperBoundMap"), uppers),
                cast(IntegerAttr, op.properties["step"]).value.data,
            )
        ]
    if isinstance(op, ForallOp):
        bounds = zip(op.lower_bounds, op.upper_bounds, op.steps, strict=True)
    elif op.name == "scf.parallel":
        bounds = zip(*segments(op)[:3], strict=True)
    else:
        return []
    return [Range((lower,), (upper,), step) for lower, upper, step in bounds]


def constant(bound: Bound) -> int | None:
    if isinstance(bound, Applied):
        expression = bound.expression
        return expression.value if isinstance(expression, AffineConstantExpr) else None
    return bound if isinstance(bound, int) else integer_constant(bound)


def trip_count(loop: Range) -> int | None:
    """How often the loop runs, if its bounds are constants."""
    if len(loop.lower) != 1 or len(loop.upper) != 1:
        return None
    lower, upper, step = constant(loop.lower[0]), constant(loop.upper[0]), constant(loop.step)
    if lower is None or upper is None or step is None or step <= 0:
        return None
    return max(0, -((lower - upper) // step))
