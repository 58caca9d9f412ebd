"""Scalars as z3 terms. An integer is a bit vector, even an i1, and an index has 64 bits."""

import math
import threading
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import z3
from xdsl.dialects.builtin import IndexType, IntegerType, f64
from xdsl.ir import Attribute

from tilesat.ir.constants import FRACTION_BITS, float_attr

LOCK = threading.RLock()
"""Hold this while using z3, whose one context is not safe in threads."""

Formula = Any
"""A z3 term. A condition may also be a plain bool, which saves z3 most of its work."""


class OutOfReach(Exception):
    """The code has no formula here. The message says why."""


@dataclass(frozen=True, eq=False)
class Scalar:
    term: Formula
    poison: Formula = False
    bits: Formula | None = None  # of a float, where even those of a NaN are known

    @property
    def is_known(self) -> bool:
        return is_value(self.term) and isinstance(self.poison, bool)

    def integer(self, what: str) -> int:
        """As a signed number, for a size or a bound, which must be known."""
        if not z3.is_bv_value(self.term):
            raise OutOfReach(f"{what} depends on the arguments")
        return int(self.term.as_signed_long())

    def real(self) -> float:
        """A known float."""
        if self.term.isNaN():
            return math.nan
        wide = z3.simplify(z3.fpToIEEEBV(z3.fpFPToFP(z3.RNE(), self.term, z3.Float64())))
        return float(float_attr(wide.as_long(), f64).value.data)

    def simplified(self) -> "Scalar":
        bits = None if self.bits is None else z3.simplify(self.bits)
        return Scalar(z3.simplify(self.term), settled(self.poison), bits)

    def __str__(self) -> str:
        if self.poison is True:
            return "poison"
        if z3.is_fp(self.term):
            return _shortest(self.real(), self.term.sort())
        if self.term.size() == 1:
            return "true" if self.term.as_long() else "false"
        return str(self.term.as_signed_long())


def sort_of(type: Attribute, reals: bool = False) -> Formula:
    if isinstance(type, IndexType | IntegerType):
        return z3.BitVecSort(64 if isinstance(type, IndexType) else type.bitwidth)
    if type.name not in FRACTION_BITS:
        raise OutOfReach(f"z3 is not told what a value of type {type} is")
    fraction = FRACTION_BITS[type.name]
    return z3.RealSort() if reals else z3.FPSort(type.bitwidth - 1 - fraction, fraction + 1)  # type: ignore[attr-defined]


def from_bits(bits: int | Formula, type: Attribute, reals: bool = False) -> Scalar:
    """The value that has these bits, which may be a number or a bit vector."""
    sort = sort_of(type)
    if z3.is_bv_sort(sort):
        return Scalar(z3.BitVecVal(bits, sort) if isinstance(bits, int) else bits)
    width = sort.ebits() + sort.sbits()
    if not isinstance(bits, int):
        return Scalar(z3.fpBVToFP(bits, sort), bits=bits)
    if not reals:
        return from_bits(z3.BitVecVal(bits, width), type).simplified()
    number = float_attr(bits % (1 << width), type).value.data  # type: ignore[arg-type]
    if not math.isfinite(number):
        raise OutOfReach(f"{number} is no real number")
    return Scalar(z3.RealVal(Fraction(number)))


def from_float(number: float, sort: Formula) -> Scalar:
    wide = z3.fpBVToFP(
        z3.BitVecVal(int.from_bytes(f64.pack((number,)), "little"), 64), z3.Float64()
    )
    return Scalar(z3.simplify(z3.fpFPToFP(z3.RNE(), wide, sort)))


def variable(name: str, type: Attribute, reals: bool = False) -> Scalar:
    sort = sort_of(type, reals)
    if z3.is_fp_sort(sort):
        return from_bits(z3.BitVec(name, sort.ebits() + sort.sbits()), type)
    return Scalar(z3.Const(name, sort))


def is_value(term: Formula) -> bool:
    return bool(z3.is_bv_value(term) or z3.is_fp_value(term))


def settled(condition: Formula) -> Formula:
    """As a bool, if it is one."""
    if isinstance(condition, bool):
        return condition
    condition = z3.simplify(condition)
    return True if z3.is_true(condition) else False if z3.is_false(condition) else condition


def any_of(*conditions: Formula) -> Formula:
    open = [condition for condition in conditions if condition is not False]
    if any(condition is True for condition in open):
        return True
    return z3.Or(open) if len(open) > 1 else open[0] if open else False


def negation(condition: Formula) -> Formula:
    return not condition if isinstance(condition, bool) else z3.Not(condition)


def all_of(*conditions: Formula) -> Formula:
    return negation(any_of(*map(negation, conditions)))


def choice(condition: Formula, a: Scalar, b: Scalar) -> Scalar:
    if isinstance(condition, bool):
        return a if condition else b
    poison = any_of(all_of(condition, a.poison), all_of(negation(condition), b.poison))
    bits = None if a.bits is None or b.bits is None else z3.If(condition, a.bits, b.bits)
    return Scalar(z3.If(condition, a.term, b.term), poison, bits)


def _shortest(number: float, sort: Formula) -> str:
    """The fewest digits that read back as this float."""
    for digits in range(1, 18) if math.isfinite(number) else ():
        short = float(f"{number:.{digits}g}")
        if from_float(short, sort).real() == number:
            return repr(short)
    return repr(number)
