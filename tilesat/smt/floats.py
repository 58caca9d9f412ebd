"""Float ops: as IEEE 754 has them, with signed zeros and NaNs, or on the real numbers.

z3 has one NaN, and so does this model, but for the ops that only move bits.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
import z3

from tilesat.smt.integers import Binary, Outcome, boolean
from tilesat.smt.values import Formula, OutOfReach, Scalar, from_float

_NEAREST = z3.RNE()
_ORDER: dict[str, Binary] = {
    "eq": z3.fpEQ, "ne": z3.fpNEQ, "lt": z3.fpLT, "le": z3.fpLEQ, "gt": z3.fpGT, "ge": z3.fpGEQ,
}  # fmt: skip
_ROUNDED = {"addf": z3.fpAdd, "subf": z3.fpSub, "mulf": z3.fpMul, "divf": z3.fpDiv}
_ROUNDED |= {"sqrt": z3.fpSqrt, "fma": z3.fpFMA}
_TO_INTEGRAL = {"floor": z3.RTN, "ceil": z3.RTP, "trunc": z3.RTZ, "round": z3.RNA}
_TO_INTEGRAL["roundeven"] = z3.RNE
_TESTS: dict[str, Callable[[Formula], Formula]] = {
    "isnan": z3.fpIsNaN,
    "isinf": z3.fpIsInf,
    "isnormal": z3.fpIsNormal,
    "isfinite": lambda x: z3.Not(z3.Or(z3.fpIsNaN(x), z3.fpIsInf(x))),
}
_ON_REALS: dict[str, Callable[..., Formula]] = {
    "addf": operator.add,
    "subf": operator.sub,
    "mulf": operator.mul,
    "divf": operator.truediv,
    "negf": operator.neg,
    "absf": z3.Abs,
    "fma": lambda a, b, c: a * b + c,
    **dict.fromkeys(("extf", "truncf"), lambda a: a),
    **dict.fromkeys(("minimumf", "minnumf"), lambda a, b: z3.If(a < b, a, b)),
    **dict.fromkeys(("maximumf", "maxnumf"), lambda a, b: z3.If(a > b, a, b)),
}
_NUMPY = "cbrt cos cosh exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh"
LIBRARY: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in _NUMPY.split()},
    **{
        f"a{n}": getattr(np, f"arc{n}")
        for n in ("cos", "cosh", "sin", "sinh", "tan", "tanh", "tan2")
    },
    "erf": math.erf,
    "erfc": math.erfc,
    "powf": np.power,
    "fpowi": np.power,
    "remf": np.fmod,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}
"""The functions that z3 knows nothing of, but that equal arguments give equal results."""


def bits_of(x: Scalar) -> Formula:
    """Those of a computed NaN are left open in a proof. In a test it is the usual quiet one."""
    if x.bits is None and x.is_known and x.term.isNaN():
        exponent, significand = x.term.sort().ebits(), x.term.sort().sbits()
        return z3.BitVecVal((2 << exponent) - 1 << significand - 2, exponent + significand)
    return z3.fpToIEEEBV(x.term) if x.bits is None else x.bits


def move_bits(name: str, xs: list[Scalar]) -> Formula | None:
    """The bits of the result of an op that changes only the sign."""
    if name not in ("negf", "absf", "copysign"):
        return None
    bits = bits_of(xs[0])
    sign = 1 << bits.size() - 1
    if name == "negf":
        return bits ^ sign
    return bits & sign - 1 if name == "absf" else bits & sign - 1 | bits_of(xs[1]) & sign


def apply(name: str, xs: list[Formula], result: Formula) -> Outcome | None:
    """`name` is without its dialect, and `result` is a sort. None for another op."""
    a, b = xs[0], xs[-1]
    if name.startswith("cmpf "):
        return Outcome(boolean(_compare(name.split()[1], a, b)))
    if name in _ROUNDED:
        if name in ("addf", "mulf"):  # so that z3 need not find out that they commute
            xs = sorted(xs, key=lambda x: x.get_id())
        return Outcome(_ROUNDED[name](_NEAREST, *xs))
    if name in _TO_INTEGRAL:
        return Outcome(z3.fpRoundToIntegral(_TO_INTEGRAL[name](), a))
    if name in _TESTS:
        return Outcome(boolean(_TESTS[name](a)))
    if name in ("minimumf", "maximumf", "minnumf", "maxnumf"):
        is_less = z3.Or(z3.fpLT(a, b), z3.And(z3.fpEQ(a, b), z3.fpIsNegative(a)))
        x = z3.If(is_less, a, b) if name.startswith("min") else z3.If(is_less, b, a)
        if_a, if_b = (b, a) if name.endswith("numf") else (a, b)
        return Outcome(z3.If(z3.fpIsNaN(a), if_a, z3.If(z3.fpIsNaN(b), if_b, x)))
    if name in ("extf", "truncf"):
        return Outcome(z3.fpFPToFP(_NEAREST, a, result))
    if name in ("sitofp", "uitofp"):
        convert = z3.fpSignedToFP if name == "sitofp" else z3.fpUnsignedToFP
        return Outcome(convert(_NEAREST, a, result))
    return _to_integer(a, result, name == "fptosi") if name in ("fptosi", "fptoui") else None


def on_reals(name: str, xs: list[Formula]) -> Outcome | None:
    """Dividing by zero counts as a trap, since it gives no real number."""
    if name.startswith("cmpf "):
        predicate = name.split()[1]
        if predicate[1:] not in _ORDER:
            return Outcome(boolean(z3.BoolVal(predicate in ("true", "ord"))))
        return Outcome(boolean(getattr(operator, predicate[1:])(*xs)))
    if name in _TESTS or name == "bitcast":
        raise OutOfReach(f"{name} means nothing on the real numbers")
    if name not in _ON_REALS:
        return None
    return Outcome(_ON_REALS[name](*xs), trap=name == "divf" and xs[1] == 0)


def evaluate(name: str, xs: list[Scalar], result: Formula) -> Formula:
    """A function of `LIBRARY` on known arguments, computed in f64 and rounded."""
    numbers = [np.float64(x.real() if z3.is_fp(x.term) else x.integer("")) for x in xs]
    with np.errstate(all="ignore"):
        return from_float(float(LIBRARY[name](*numbers)), result).term


def _compare(predicate: str, a: Formula, b: Formula) -> Formula:
    is_unordered = z3.Or(z3.fpIsNaN(a), z3.fpIsNaN(b))
    if predicate in ("true", "false"):
        return z3.BoolVal(predicate == "true")
    if predicate in ("ord", "uno"):
        return is_unordered if predicate == "uno" else z3.Not(is_unordered)
    holds = _ORDER[predicate[1:]](a, b)
    return (
        z3.Or(is_unordered, holds) if predicate[0] == "u" else z3.And(z3.Not(is_unordered), holds)
    )


def _to_integer(x: Formula, result: Formula, is_signed: bool) -> Outcome:
    """Poison unless the number fits, once it is rounded toward zero."""
    whole = z3.fpFPToFP(_NEAREST, z3.fpRoundToIntegral(z3.RTZ(), x), z3.Float64())
    least = -(2.0 ** (result.size() - 1)) if is_signed else 0.0
    low, high = (from_float(n, z3.Float64()).term for n in (least, least + 2.0 ** result.size()))
    fits = z3.And(z3.fpGEQ(whole, low), z3.fpLT(whole, high))
    converted = (z3.fpToSBV if is_signed else z3.fpToUBV)(z3.RTZ(), x, result)
    return Outcome(z3.If(fits, converted, z3.BitVecVal(0, result)), z3.Not(fits))
