"""Integer ops, which wrap around. Each gives its value, when it is poison, and when it traps."""

import operator
from collections.abc import Callable, Collection
from functools import reduce
from typing import NamedTuple

import z3

from tilesat.smt.values import Formula, any_of

Binary = Callable[[Formula, Formula], Formula]


class Outcome(NamedTuple):
    term: Formula
    poison: Formula = False
    trap: Formula = False


def boolean(condition: Formula) -> Formula:
    return z3.If(condition, z3.BitVecVal(1, 1), z3.BitVecVal(0, 1))


def resized(x: Formula, width: int, is_signed: bool) -> Formula:
    if width <= x.size():
        return z3.Extract(width - 1, 0, x)
    return (z3.SignExt if is_signed else z3.ZeroExt)(width - x.size(), x)


def _rounded(a: Formula, b: Formula, up: bool) -> Formula:
    """The signed quotient, moved by one where it was rounded the other way, toward zero."""
    is_positive = (a < 0) == (b < 0)
    moves = z3.And(z3.SRem(a, b) != 0, is_positive if up else z3.Not(is_positive))
    return z3.If(moves, a / b + (1 if up else -1), a / b)


_COMPARISONS: dict[str, Binary] = {
    "eq": operator.eq, "ne": operator.ne,
    "slt": operator.lt, "sle": operator.le, "sgt": operator.gt, "sge": operator.ge,
    "ult": z3.ULT, "ule": z3.ULE, "ugt": z3.UGT, "uge": z3.UGE,
}  # fmt: skip
_WRAPPING: dict[str, Binary] = {"addi": operator.add, "subi": operator.sub, "muli": operator.mul}
_TOTAL: dict[str, Binary] = {
    "andi": operator.and_,
    "ori": operator.or_,
    "xori": operator.xor,
    "minsi": lambda a, b: z3.If(a < b, a, b),
    "maxsi": lambda a, b: z3.If(a > b, a, b),
    "minui": lambda a, b: z3.If(z3.ULT(a, b), a, b),
    "maxui": lambda a, b: z3.If(z3.UGT(a, b), a, b),
}
_SHIFTS: dict[str, Binary] = {"shli": operator.lshift, "shrsi": operator.rshift, "shrui": z3.LShR}
_DIVISIONS: dict[str, Binary] = {
    "divsi": operator.truediv,
    "remsi": z3.SRem,
    "floordivsi": lambda a, b: _rounded(a, b, up=False),
    "ceildivsi": lambda a, b: _rounded(a, b, up=True),
    "divui": z3.UDiv,
    "remui": z3.URem,
    "ceildivui": lambda a, b: z3.If(a == 0, a, z3.UDiv(a - 1, b) + 1),
}
_SIGNED_CASTS, _UNSIGNED_CASTS = ("extsi", "index_cast", "trunci"), ("extui", "index_castui")


def apply(name: str, flags: Collection[str], xs: list[Formula], width: int) -> Outcome | None:
    """`name` is without its dialect, and `width` is that of the result. None for another op."""
    a, b = xs[0], xs[-1]
    if name.startswith("cmpi "):
        return Outcome(boolean(_COMPARISONS[name.split()[1]](a, b)))
    if name in _TOTAL:
        return Outcome(_TOTAL[name](a, b))
    if name in _WRAPPING:
        op, wide = _WRAPPING[name], 2 * width if name == "muli" else width + 1
        overflows = [
            op(resized(a, wide, signed), resized(b, wide, signed))
            != resized(op(a, b), wide, signed)
            for flag, signed in (("nsw", True), ("nuw", False))
            if flag in flags
        ]
        return Outcome(op(a, b), any_of(*overflows))
    if name in _SHIFTS:
        x = _SHIFTS[name](a, b)
        undone = {"nsw": operator.rshift, "nuw": z3.LShR, "isExact": operator.lshift}
        lost = [undo(x, b) != a for flag, undo in undone.items() if flag in flags]
        return Outcome(x, any_of(z3.UGE(b, width), *lost))
    if name in _DIVISIONS:
        is_signed = name.endswith("si")
        overflows = [z3.And(a == 1 << width - 1, b == -1)] * is_signed
        inexact = "isExact" in flags and (z3.SRem if is_signed else z3.URem)(a, b) != 0
        return Outcome(_DIVISIONS[name](a, b), inexact, any_of(b == 0, *overflows))
    if name in (*_SIGNED_CASTS, *_UNSIGNED_CASTS):
        x = resized(a, width, name in _SIGNED_CASTS)
        lost = [
            resized(x, a.size(), flag == "nsw") != a for flag in ("nsw", "nuw") if flag in flags
        ]
        return Outcome(x, any_of(*lost))
    if name == "absi":
        return Outcome(z3.If(a < 0, -a, a))
    if name not in ("ctpop", "ctlz", "cttz"):
        return None
    bits = [z3.Extract(i, i, a) for i in range(width)]
    if name == "ctpop":
        narrow = min(width, width.bit_length())
        return Outcome(
            resized(reduce(operator.add, (resized(x, narrow, False) for x in bits)), width, False)
        )
    count = z3.BitVecVal(width, width)
    for zeros, bit in reversed(list(enumerate(bits if name == "cttz" else bits[::-1]))):
        count = z3.If(bit == 1, z3.BitVecVal(zeros, width), count)
    return Outcome(count)


def extended(name: str, a: Formula, b: Formula) -> list[Formula]:
    """The two results of `addui_extended`, `mulsi_extended` or `mului_extended`."""
    width, is_sum = a.size(), name.startswith("add")
    x, y = (resized(v, width + (1 if is_sum else width), "si_" in name) for v in (a, b))
    whole = x + y if is_sum else x * y
    return [z3.Extract(width - 1, 0, whole), z3.Extract(whole.size() - 1, width, whole)]
