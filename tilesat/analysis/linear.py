"""Linear forms with integer coefficients, such as `2*i + j - 1`, over any hashable atoms."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

A = TypeVar("A", bound=Hashable)
B = TypeVar("B", bound=Hashable)


class Linear(Generic[A]):
    """`constant + Σ coefficient × atom`, immutable and hashable.

    No coefficient is zero. `terms` keeps the order in which atoms first came in, so code built from
    it is deterministic; equality ignores that order.

        i, j = Linear.atom("i"), Linear.atom("j")
        assert (i * 2 + j - 1) - j == Linear(-1, {"i": 2})
    """

    __slots__ = ("_hash", "constant", "terms")

    def __init__(self, constant: int = 0, terms: Mapping[A, int] | None = None) -> None:
        self.constant = constant
        self.terms: Mapping[A, int] = {a: c for a, c in terms.items() if c} if terms else {}
        self._hash: int | None = None

    @staticmethod
    def atom(atom: B) -> Linear[B]:
        return Linear(0, {atom: 1})

    @property
    def static(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if self.terms else self.constant

    def __add__(self, other: Linear[A] | int) -> Linear[A]:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        return self.plus(other, 1)

    def __sub__(self, other: Linear[A] | int) -> Linear[A]:
        return self + -other if isinstance(other, int) else self.plus(other, -1)

    def __mul__(self, factor: int) -> Linear[A]:
        return Linear(self.constant * factor, {a: c * factor for a, c in self.terms.items()})

    def __neg__(self) -> Linear[A]:
        return self * -1

    def plus(self, other: Linear[A], factor: int) -> Linear[A]:
        """`self + other * factor`, in one step."""
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient * factor
        return Linear(self.constant + other.constant * factor, terms)

    def times(self, other: Linear[A]) -> Linear[A] | None:
        """The product, if it is linear."""
        if not other.terms:
            return self * other.constant
        return None if self.terms else other * self.constant

    def divided(self, divisor: int) -> Linear[A] | None:
        """The quotient, if `divisor` divides the constant and every coefficient."""
        if self.constant % divisor or any(c % divisor for c in self.terms.values()):
            return None
        return Linear(self.constant // divisor, {a: c // divisor for a, c in self.terms.items()})

    def substitute(self, replacement: Callable[[A], Linear[B]]) -> Linear[B]:
        """The form with `replacement(atom)` in place of each atom."""
        result = Linear[B](self.constant)
        for atom, coefficient in self.terms.items():
            result = result.plus(replacement(atom), coefficient)
        return result

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Linear)
            and self.constant == other.constant
            and self.terms == other.terms
        )

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, frozenset(self.terms.items())))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return Linear, (self.constant, self.terms)  # another process hashes strings differently

    def __repr__(self) -> str:
        return f"Linear({self.constant}, {self.terms})"


def from_affine(
    expression: AffineExpr, operands: Sequence[Linear[A]], dimensions: int
) -> Linear[A] | None:
    """`expression` of `operands`, which are its dimensions and then its symbols.

    None if it has a remainder, a division, or a product of two atoms.
    """
    match expression:
        case AffineConstantExpr(value):
            return Linear(value)
        case AffineDimExpr(position):
            return operands[position]
        case AffineSymExpr(position):
            return operands[dimensions + position]
        case AffineBinaryOpExpr(AffineBinaryOpKind.Add | AffineBinaryOpKind.Mul as kind, lhs, rhs):
            left, right = (from_affine(side, operands, dimensions) for side in (lhs, rhs))
            if left is not None and right is not None:
                return left + right if kind is AffineBinaryOpKind.Add else left.times(right)
    return None
