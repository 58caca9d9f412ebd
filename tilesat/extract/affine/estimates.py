"""How large a piece is: its iterations, and its extents in the middle of the loops around it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tilesat.egraph.affine.constraints import Atom, interval
from tilesat.egraph.affine.pieces import Piece, end_of, start_of
from tilesat.egraph.affine.steps import Step

Point = Mapping[Atom, float]


@dataclass(frozen=True)
class Estimate:
    piece: Piece
    point: Point  # a typical value of each parameter
    iterations: float  # in one run of the nest

    @cached_property
    def extents(self) -> dict[int, float]:
        """Of the box around the piece."""
        return {d: _length(*interval(b, d, self.point)) for d, b in self.piece.hull.items()}

    @property
    def runs(self) -> float:
        """How often the loops around the piece come to it."""
        return self.iterations / math.prod(self.extents.values())


def volume(piece: Piece, point: Point) -> float:
    """About the iterations of one run: each loop's length in the middle of those around it."""
    at, total = dict(point), 1.0
    for dim, limits in piece.nested.items():
        first, last = interval(limits, dim, at)
        at[dim], total = (first + last) / 2, total * _length(first, last)
    return total


def span(step: Step, outer: Estimate) -> tuple[float, float]:
    """The first and the last value that a piece gives the row of a loop."""
    return interval(step.spans[outer.piece], step.name, outer.point)


def length(step: Step, outer: Estimate) -> float:
    return _length(*span(step, outer))


def inside(step: Step, before: Sequence[Estimate], size: int | None) -> dict[Piece, Estimate]:
    """The estimate of each piece that a step leaves. `size` is that of a tile."""
    outer, points = {each.piece: each for each in before}, dict[Piece, Point]()
    for piece, each in outer.items():
        points[piece] = each.point
        if step.row is not None:
            first, last = span(step, each)
            middle = (first + last) / 2
            start = max(first, middle - (size or 0) / 2)
            tile = {start_of(step.name): start, end_of(step.name): start + (size or 0)}
            points[piece] = {**each.point, step.name: middle, **tile}  # type: ignore[dict-item]
    families = defaultdict[Piece, list[Piece]](list)
    for piece in (piece for part in step.parts for piece in part):
        families[step.parents.get(piece, piece)].append(piece)
    found = {}
    for parent, pieces in families.items():
        shares = [volume(p, points[parent]) for p in pieces] if len(pieces) > 1 else [1.0]
        for piece, share in zip(pieces, shares, strict=True):
            iterations = outer[parent].iterations * share / sum(shares)
            is_same = piece is parent
            found[piece] = outer[piece] if is_same else Estimate(piece, points[parent], iterations)
    return found


def _length(first: float, last: float) -> float:
    return max(1.0, last - first + 1)
