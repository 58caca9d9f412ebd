"""Index values as sums, which can be compared before any op computes them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType
from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)


@dataclass(frozen=True)
class SizeOf:
    """The length of one dynamic axis of a tensor or memref."""

    value: SSAValue
    axis: int


Atom = SSAValue | SizeOf


@dataclass(frozen=True)
class Linear:
    """`constant + Σ coefficient × atom`. No coefficient is zero."""

    constant: int = 0
    terms: Mapping[Atom, int] = field(default_factory=dict)

    @staticmethod
    def of(item: int | Atom) -> Linear:
        return Linear(item) if isinstance(item, int) else Linear(0, {item: 1})

    @property
    def static(self) -> int | None:
        return None if self.terms else self.constant

    def __hash__(self) -> int:
        return hash((self.constant, frozenset(self.terms.items())))

    def __add__(self, other: Linear | int) -> Linear:
        if isinstance(other, int):
            return Linear(self.constant + other, self.terms)
        terms = dict(self.terms)
        for atom, coefficient in other.terms.items():
            terms[atom] = terms.get(atom, 0) + coefficient
        return Linear(self.constant + other.constant, {a: c for a, c in terms.items() if c})

    def __mul__(self, factor: int) -> Linear:
        terms = {atom: c * factor for atom, c in self.terms.items() if factor}
        return Linear(self.constant * factor, terms)

    def __sub__(self, other: Linear | int) -> Linear:
        return self + other * -1

    def times(self, other: Linear) -> Linear | None:
        """The product, if it is linear."""
        if not other.terms:
            return self * other.constant
        return None if self.terms else other * self.constant


def shape_of(value: SSAValue) -> tuple[Linear, ...]:
    """The length of each axis of `value`, which has none if it is a scalar or a vector."""
    shape = value.type.get_shape() if isinstance(value.type, TensorType | MemRefType) else ()
    return tuple(
        Linear.of(SizeOf(value, axis) if size == DYNAMIC_INDEX else size)
        for axis, size in enumerate(shape)
    )


def evaluate(expr: AffineExpr, operands: Sequence[Linear], dims: int) -> Linear | None:
    """`expr` of `operands`, whose first `dims` are its dimensions. None for mod and division."""
    match expr:
        case AffineConstantExpr(value):
            return Linear(value)
        case AffineDimExpr(position):
            return operands[position]
        case AffineSymExpr(position):
            return operands[dims + position]
        case AffineBinaryOpExpr(kind, lhs, rhs) if kind in _LINEAR_KINDS:
            left, right = evaluate(lhs, operands, dims), evaluate(rhs, operands, dims)
            return None if left is None or right is None else _LINEAR_KINDS[kind](left, right)
    return None


_LINEAR_KINDS: dict[AffineBinaryOpKind, Callable[[Linear, Linear], Linear | None]] = {
    AffineBinaryOpKind.Add: Linear.__add__,
    AffineBinaryOpKind.Mul: Linear.times,
}
