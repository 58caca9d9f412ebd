"""Constant folding at the exact width and rounding. Constants are their bits, as signed numbers.

Nothing is folded where the op is undefined, where a NaN goes in or comes out (its payload is the
machine's business), or where the result depends on a math library.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Attribute

from tilesat.analysis.indices import signed, width_of
from tilesat.ir.shapes import element_type

FLOAT_NAMES = {"0": 0.0, "-0": -0.0, "1": 1.0}  # the numbers that rules can ask `Float` for
_FLOATS: dict[str, Any] = {"f16": np.float16, "f32": np.float32, "f64": np.float64}
_ORDER: dict[str, Callable[[Any, Any], Any]] = {
    name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")
}
_Integer = Callable[[int, int], int]


def _toward_zero(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


_SIGNED: dict[str, _Integer] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.andi": operator.and_,
    "arith.ori": operator.or_,
    "arith.xori": operator.xor,
    "arith.shli": operator.lshift,
    "arith.shrsi": operator.rshift,
    "arith.minsi": min,
    "arith.maxsi": max,
    "arith.divsi": _toward_zero,
    "arith.remsi": lambda a, b: a - b * _toward_zero(a, b),
    "arith.floordivsi": operator.floordiv,
    "arith.ceildivsi": lambda a, b: -(-a // b),
    "arith.cmpi eq": operator.eq,
    "arith.cmpi ne": operator.ne,
    **{f"arith.cmpi s{name}": _ORDER[name] for name in ("lt", "le", "gt", "ge")},
    **dict.fromkeys(("arith.extsi", "arith.trunci", "arith.index_cast"), lambda a, _: a),
    "math.absi": lambda a, _: abs(a),
}
_UNSIGNED: dict[str, _Integer] = {
    "arith.shrui": operator.rshift,
    "arith.minui": min,
    "arith.maxui": max,
    "arith.divui": operator.floordiv,
    "arith.remui": operator.mod,
    "arith.ceildivui": lambda a, b: -(-a // b),
    **{f"arith.cmpi u{name}": _ORDER[name] for name in ("lt", "le", "gt", "ge")},
    **dict.fromkeys(("arith.extui", "arith.index_castui"), lambda a, _: a),
    "math.ctpop": lambda a, _: a.bit_count(),
}
_REAL: dict[str, Callable[[Any, Any], Any]] = {
    "arith.addf": operator.add,
    "arith.subf": operator.sub,
    "arith.mulf": operator.mul,
    "arith.divf": operator.truediv,
    "arith.remf": np.fmod,
    # Of two zeros either may come out: MLIR's own lowerings disagree.
    **dict.fromkeys(
        ("arith.minimumf", "arith.minnumf"), lambda a, b: min(a, b) if a or b else math.nan
    ),
    **dict.fromkeys(
        ("arith.maximumf", "arith.maxnumf"), lambda a, b: max(a, b) if a or b else math.nan
    ),
    "math.copysign": np.copysign,
    "arith.negf": lambda a, _: -a,
    "math.absf": lambda a, _: abs(a),
    "math.sqrt": lambda a, _: np.sqrt(a),
    "math.floor": lambda a, _: np.floor(a),
    "math.ceil": lambda a, _: np.ceil(a),
    "math.trunc": lambda a, _: np.trunc(a),
    "math.roundeven": lambda a, _: np.rint(a),
    **dict.fromkeys(("arith.extf", "arith.truncf"), lambda a, _: a),
}


def fold(name: str, result: Attribute, operand: Attribute, a: int, b: int = 0) -> int | None:
    """The bits of `name(a, b)`, or None if it is left to run."""
    result, operand = element_type(result), element_type(operand)
    if name == "arith.bitcast":
        return a
    if not isinstance(operand, AnyFloat):
        return _of_integers(name, result, width_of(operand), a, b)
    if operand.name not in _FLOATS:
        return None
    x, y = _real(a, operand), _real(b, operand)
    if name.startswith("arith.cmpf"):
        return -_compare(name.split()[1], x, y)
    if np.isnan(x) or np.isnan(y):
        return None
    with np.errstate(all="ignore"):
        if name.endswith("reciprocal"):
            is_exact = abs(math.frexp(x)[0]) == 0.5 or name == "reciprocal"
            is_normal = np.finfo(x.dtype).tiny <= abs(1 / x) < math.inf
            return bits_of(1 / x, result) if is_exact and is_normal else None
        if name in ("arith.fptosi", "arith.fptoui"):
            width = width_of(result)
            least = 0 if name == "arith.fptoui" else -(1 << (width - 1))
            is_defined = np.isfinite(x) and least <= int(x) < least + (1 << width)
            return signed(int(x), width) if is_defined else None
        return bits_of(_REAL[name](x, y), result) if name in _REAL else None


def bits_of(value: Any, type: Attribute) -> int | None:
    """The bits of a number, rounded to a float type that NumPy has; None for a NaN."""
    if type.name not in _FLOATS or np.isnan(value):
        return None
    rounded = np.array(value).astype(_FLOATS[type.name])
    return int(rounded.view(f"i{rounded.itemsize}"))


def _real(bits: int, type: Attribute) -> Any:
    kind = np.dtype(_FLOATS[type.name])
    return np.array(bits, f"i{kind.itemsize}").view(kind)[()]


def _compare(predicate: str, x: Any, y: Any) -> bool:
    is_unordered = bool(np.isnan(x) or np.isnan(y))
    fixed = {"true": True, "false": False, "ord": not is_unordered, "uno": is_unordered}
    if predicate in fixed:
        return fixed[predicate]
    return predicate[0] == "u" if is_unordered else bool(_ORDER[predicate[1:]](x, y))


def _of_integers(name: str, result: Attribute, width: int, a: int, b: int) -> int | None:
    if name in ("arith.sitofp", "arith.uitofp"):
        number = np.int64(a) if name == "arith.sitofp" else np.uint64(a % (1 << width))
        with np.errstate(all="ignore"):
            return bits_of(number, result)
    if name.startswith("arith.sh") and not 0 <= b < width:
        return None
    if "div" in name or "rem" in name:
        overflows = name in _SIGNED and b == -1 and a == -(1 << (width - 1))
        if b == 0 or overflows:
            return None
    if name == "math.ctlz":
        return signed(width - (a % (1 << width)).bit_length(), width)
    if name == "math.cttz":
        return signed((a & -a).bit_length() - 1 if a else width, width)
    if name in _SIGNED:
        return signed(_SIGNED[name](a, b), width_of(result))
    if name in _UNSIGNED:
        return signed(_UNSIGNED[name](a % (1 << width), b % (1 << width)), width_of(result))
    return None
