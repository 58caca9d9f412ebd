"""How a view reads its source: for each axis of the source, an index in terms of the view's axes.

    a transpose      shape (n, m)    indices (d1, d0)
    a broadcast      shape (n, m)    indices (d1,)
    the last row     shape (m,)      indices (n - 1, d0)
    a flattening     shape (n * 8,)  indices (d0 // 8, d0 - 8 * (d0 // 8))

A remainder is written with its quotient, as in the last line. So it cancels by itself when the
indices are flattened again.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineExpr

from tilesat.analysis.linear import Linear, from_affine
from tilesat.egraph.tensors.sizes import Shape, Size, product

Indices = tuple[Size, ...]
ZERO: Size = Linear()
ONE: Size = Linear(1)


@dataclass(frozen=True)
class Axis:
    """The position along one axis of a view, or one loop of a kernel."""

    number: int


@dataclass(frozen=True)
class Quotient:
    """`dividend // divisor`, rounded down."""

    dividend: Size
    divisor: int


@cache
def axis(number: int) -> Size:
    return Linear.atom(Axis(number))


def axes(shape: Shape) -> Indices:
    """Each axis's own position, which is 0 if the axis has one element."""
    return tuple(ZERO if size == ONE else axis(number) for number, size in enumerate(shape))


def plain_axis(index: Size) -> int | None:
    """The axis whose position `index` is, if it is nothing more."""
    if len(index.terms) == 1 and not index.constant:
        ((atom, factor),) = index.terms.items()
        return atom.number if isinstance(atom, Axis) and factor == 1 else None
    return None


def atoms(indices: Iterable[Size]) -> Iterator[Any]:
    """Every atom, and those inside quotients."""
    for index in indices:
        for atom in index.terms:
            yield atom
            if isinstance(atom, Quotient):
                yield from atoms([atom.dividend])


def axes_in(indices: Iterable[Size]) -> list[int]:
    return sorted({atom.number for atom in atoms(indices) if isinstance(atom, Axis)})


def bounds(index: Size, shape: Shape) -> tuple[float, float]:
    """The least and the greatest value over the points of `shape`, or wider."""
    low = high = float(index.constant)
    for atom, factor in index.terms.items():
        ends = [-math.inf, math.inf]
        if isinstance(atom, Axis):
            size = shape[atom.number].static
            ends = [0, math.inf if size is None else size - 1]
        elif isinstance(atom, Quotient):
            ends = [
                e // atom.divisor if math.isfinite(e) else e for e in bounds(atom.dividend, shape)
            ]
        low, high = low + min(e * factor for e in ends), high + max(e * factor for e in ends)
    return low, high


def quotient(index: Size, divisor: int, shape: Shape) -> Size:
    """`index // divisor`, with as little as possible left inside a `Quotient`."""
    whole = Linear(0, {a: c // divisor for a, c in index.terms.items() if c % divisor == 0})
    rest = index - whole * divisor
    low, high = bounds(rest, shape)
    if math.isfinite(low + high) and low // divisor == high // divisor:
        return whole + int(low // divisor)
    # (8 i + j) // 32 = i // 4, if j < 8
    for unit in sorted({math.gcd(divisor, c) for c in rest.terms.values()} - {1}, reverse=True):
        coarse = Linear(0, {a: c // unit for a, c in rest.terms.items() if c % unit == 0})
        low, high = bounds(rest - coarse * unit, shape)
        if low >= 0 and high < unit:
            return whole + quotient(coarse, divisor // unit, shape)
    inner = next(iter(rest.terms))
    if isinstance(inner, Quotient) and rest == Linear.atom(inner):
        return whole + Linear.atom(Quotient(inner.dividend, inner.divisor * divisor))
    return whole + Linear.atom(Quotient(rest, divisor))


def substituted(indices: Iterable[Size], positions: Sequence[Size], shape: Shape) -> Indices:
    """`indices` with `positions` for their axes. Those are in terms of the axes of `shape`."""

    def replacement(atom: Any) -> Size:
        if isinstance(atom, Axis):
            return positions[atom.number]
        if isinstance(atom, Quotient):
            return quotient(atom.dividend.substitute(replacement), atom.divisor, shape)
        return Linear.atom(atom)

    return tuple(
        index.substitute(replacement) if (n := plain_axis(index)) is None else positions[n]
        for index in indices
    )


def evaluated(expr: AffineExpr, shape: Shape) -> Size | None:
    """An expression of an indexing map over the loops `shape`. None if a divisor is a symbol."""
    if not isinstance(expr, AffineBinaryOpExpr):
        return from_affine(expr, axes(shape), len(shape))
    left, right = evaluated(expr.lhs, shape), evaluated(expr.rhs, shape)
    if left is None or right is None:
        return None
    if expr.kind in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
        return left + right if expr.kind is AffineBinaryOpKind.Add else left.times(right)
    if right.terms or (divisor := right.constant) < 1:
        return None
    if expr.kind is AffineBinaryOpKind.Mod:
        return left - quotient(left, divisor, shape) * divisor
    return quotient(
        left + (divisor - 1) * (expr.kind is AffineBinaryOpKind.CeilDiv), divisor, shape
    )


@dataclass(frozen=True)
class Access:
    source: Shape
    shape: Shape
    indices: Indices

    @staticmethod
    def whole(shape: Shape) -> Access:
        return Access(shape, shape, axes(shape))

    @staticmethod
    def box(source: Shape, offsets: Sequence[Size], shape: Shape) -> Access:
        return Access(
            source, shape, tuple(o + at for o, at in zip(offsets, axes(shape), strict=True))
        )

    def then(self, outer: Access) -> Access:
        """The view `outer` of this view."""
        return Access(
            self.source, outer.shape, substituted(self.indices, outer.indices, outer.shape)
        )

    def narrowed(self) -> tuple[Access, list[int]]:
        """The same view without the axes that it does not depend on, and the axes that are left."""
        used = axes_in(self.indices)
        shape = tuple(self.shape[number] for number in used)
        positions = [axis(used.index(n)) if n in used else ZERO for n in range(len(self.shape))]
        return Access(self.source, shape, substituted(self.indices, positions, shape)), used

    @cached_property
    def is_identity(self) -> bool:
        return self.source == self.shape and self.indices == axes(self.shape)

    @cached_property
    def followed(self) -> tuple[int | None, ...] | None:
        """For a transpose or a broadcast, the view's axis that each axis of the source is.

        An axis of one element has None.
        """
        found = tuple(map(plain_axis, self.indices))
        for number, index, size in zip(found, self.indices, self.source, strict=True):
            if (size, index) != (ONE, ZERO) and (number is None or self.shape[number] != size):
                return None
        named = [number for number in found if number is not None]
        return found if len(set(named)) == len(named) else None

    @cached_property
    def repeats(self) -> bool:
        """Whether it is a broadcast along some axis."""
        return len(axes_in(self.indices)) < len(axes_in(axes(self.shape)))

    @cached_property
    def slides(self) -> bool:
        """Whether some index adds two axes whose steps overlap, as those of a window do."""
        for index in self.indices:
            steps = [
                (abs(c), self.shape[a.number].static)
                for a, c in index.terms.items()
                if isinstance(a, Axis)
            ]
            if len(steps) > 1 and not steps_are_distinct(steps):
                return True
        return False


def steps_are_distinct(steps: Sequence[tuple[int, int | None]]) -> bool:
    """Whether Σ stride × i, each i below its count, differs for all i, as 64 i + j if j < 64."""
    reach: int | None = 0
    for stride, count in sorted(steps, key=lambda step: step[0]):
        if reach is None or stride <= reach:
            return False
        reach = None if count is None else reach + stride * (count - 1)
    return True


def flattened(indices: Sequence[Size], shape: Shape) -> Size | None:
    """The position in row-major order, if that is linear."""
    total: Size | None = ZERO
    for index, size in zip(indices, shape, strict=True):
        total = total and total.times(size)
        total = total and total + index
    return total


def reshape(source: Shape, shape: Shape) -> Access | None:
    """The same elements in the same order, under another shape. None if that is not linear."""
    indices: list[Size] = [ZERO] * len(source)
    old, new = ([n for n, size in enumerate(each) if size != ONE] for each in (source, shape))
    while old and new:  # take from the end the shortest runs of axes that have equal volumes
        mine, theirs = [old.pop()], [new.pop()]
        while (have := product(source[n] for n in mine)) != (
            want := product(shape[n] for n in theirs)
        ):
            if have is None or want is None:
                return None
            is_short = not have.terms and (bool(want.terms) or have.constant < want.constant)
            if (have.terms and want.terms) or not (old if is_short else new):
                return None
            (mine if is_short else theirs).insert(0, (old if is_short else new).pop())
        flat = flattened([axis(n) for n in theirs], tuple(shape[n] for n in theirs))
        if flat is None or any(source[n].terms for n in mine[1:]):
            return None
        for number in reversed(mine[1:]):
            above = quotient(flat, source[number].constant, shape)
            indices[number], flat = flat - above * source[number].constant, above
        indices[mine[0]] = flat
    return None if old or new else Access(source, shape, tuple(indices))


def offsets_of(window: Access) -> Indices | None:
    """Where a box starts. None for any other view."""
    if len(window.shape) != len(window.source):
        return None
    offsets = tuple(
        index - at for index, at in zip(window.indices, axes(window.shape), strict=True)
    )
    return None if axes_in(offsets) else offsets


def are_disjoint(one: Access, other: Access) -> bool:
    """Whether two views of one source are known to share no element."""
    for mine, theirs in zip(one.indices, other.indices, strict=True):
        shift = Linear(
            0, {a: c for a, c in mine.terms.items() if not isinstance(a, Axis | Quotient)}
        )
        (low, high), (start, end) = (
            bounds(mine - shift, one.shape),
            bounds(theirs - shift, other.shape),
        )
        if high < start or end < low:
            return True
    return False


def within(inner: Access, window: Access) -> Access | None:
    """`inner` as a view of `window`, if that is known to hold all of it. Both read one source."""
    if inner == window:
        return Access.whole(window.shape)
    if window.is_identity:
        return inner
    if (offsets := offsets_of(window)) is None:
        return None
    indices = tuple(index - offset for index, offset in zip(inner.indices, offsets, strict=True))
    for index, size, whole in zip(indices, window.shape, window.source, strict=True):
        low, high = bounds(index, inner.shape)
        if size != whole and (size.terms or low < 0 or high >= size.constant):
            return None
    return Access(window.shape, inner.shape, indices)
