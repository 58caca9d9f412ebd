"""The ops of the `vector` dialect that combine lanes."""

import numpy as np
from numpy.typing import ArrayLike
from xdsl.ir import Operation

from tilesat.ir.dots import read_dot
from tilesat.native import dots
from tilesat.native.code import Value, lane_type, lanes, shaped_like
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.ops.elementwise import apply, fast_math_flags, result_type
from tilesat.native.ops.vector import lane_numbers, shuffle
from tilesat.native.types import attribute, integers, is_float

# For each kind of reduction: its name in LLVM, and the op that adds an accumulator.
INTEGER_KINDS = {
    "add": ("add", "arith.addi"),
    "mul": ("mul", "arith.muli"),
    "and": ("and", "arith.andi"),
    "or": ("or", "arith.ori"),
    "xor": ("xor", "arith.xori"),
    "minsi": ("smin", "arith.minsi"),
    "maxsi": ("smax", "arith.maxsi"),
    "minui": ("umin", "arith.minui"),
    "maxui": ("umax", "arith.maxui"),
}
FLOAT_KINDS = {
    "add": ("fadd", "arith.addf"),
    "mul": ("fmul", "arith.mulf"),
    "minimumf": ("fminimum", "arith.minimumf"),
    "maximumf": ("fmaximum", "arith.maximumf"),
    "minnumf": ("fmin", "arith.minnumf"),
    "maxnumf": ("fmax", "arith.maxnumf"),
}


def _kind(e: Emitter) -> tuple[str, str]:
    kind = attribute(e.op, "kind")
    return (FLOAT_KINDS if is_float(result_type(e)) else INTEGER_KINDS)[
        kind.data.value if kind else "add"
    ]


@lowers("vector.reduction")
def _reduction(e: Emitter, op: Operation) -> Value:
    vector, *accumulator = e.scalars(op.operands)
    (name, combiner), type = _kind(e), lane_type(vector.type)
    operands, flags = [vector], fast_math_flags(e) if is_float(type) else ""
    if name in ("fadd", "fmul"):  # these go lane by lane from a start, unless they may reassociate
        start = (
            accumulator.pop() if accumulator else Value(type, "0.0" if name == "fadd" else "1.0")
        )
        operands.insert(0, start)
    total = e.code.intrinsic(
        f"vector.reduce.{name}", *operands, result=type, on=[vector.type], flags=flags
    )
    return apply(e, combiner, *accumulator, total) if accumulator else total


def _picked(e: Emitter, picks: ArrayLike, source: Value) -> Value:
    """Lanes of `source`, widened to the type of the op's result."""
    type, picked = result_type(e), shuffle(e.code, picks, source)
    picked = e.code.cast(
        "fpext" if is_float(type) else "sext", picked, shaped_like(picked.type, lane_type(type))
    )
    return picked if lanes(type) else e.code.cast("bitcast", picked, type)


def _accumulate(e: Emitter, left: Value, right: Value, total: Value | None = None) -> Value:
    name, combiner = _kind(e)
    if total and name == "fadd":
        return apply(e, "vector.fma", left, right, total)
    product = apply(e, "arith.mulf" if is_float(left.type) else "arith.muli", left, right)
    return apply(e, combiner, total, product) if total else product


@lowers("vector.multi_reduction")
def _multi_reduction(e: Emitter, op: Operation) -> Value:
    (source, total), dims = e.scalars(op.operands), sorted(integers(op, "reduction_dims"))
    numbers = np.moveaxis(lane_numbers(op.operands[0].type), dims, range(len(dims)))
    for step in np.ndindex(numbers.shape[: len(dims)]):
        total = apply(e, _kind(e)[1], total, _picked(e, numbers[step], source))
    return total


@lowers("vector.outerproduct")
def _outer_product(e: Emitter, op: Operation) -> Value:
    left, right, *total = e.scalars(op.operands)
    rows, columns = np.indices((lanes(left.type) or 1, lanes(right.type) or 1))
    return _accumulate(e, _picked(e, rows, left), _picked(e, columns, right), *total)


@lowers("vector.contract")
def _contract(e: Emitter, op: Operation) -> Value:
    """One multiply-add of the whole result for each step of the reduction."""
    *factors, total = e.scalars(op.operands)
    # The instruction for bf16 adds in another order, and flushes subnormal numbers to zero.
    if (dot := read_dot(op)) and (e.program.options.fast_math or not is_float(total.type)):
        return dots.call(e.code, dot[0], *e.scalars(dot[1]), total)  # type: ignore[call-arg]
    *loops, kept = (
        [at.position for at in map.data.results] for map in attribute(op, "indexing_maps")
    )
    numbers = [lane_numbers(operand.type) for operand in op.operands[:2]]
    sizes = dict(zip(loops[0] + loops[1], numbers[0].shape + numbers[1].shape, strict=True))
    reduced = sorted(sizes.keys() - kept)
    grid = dict(
        zip(reduced + kept, np.indices([sizes[loop] for loop in reduced + kept]), strict=True)
    )
    picks = [
        each[tuple(grid[loop] for loop in own)] for each, own in zip(numbers, loops, strict=True)
    ]
    for step in np.ndindex(*(sizes[loop] for loop in reduced)):
        left, right = (
            _picked(e, each[step], factor) for each, factor in zip(picks, factors, strict=True)
        )
        total = _accumulate(e, left, right, total)
    return total
