"""Which iterations must run before which: those that touch one cell, where one of them writes."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from typing import Any

from tilesat.egraph.affine.constraints import Form
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.affine.solver import Relation, Solver, spelled
from tilesat.egraph.affine.statements import Statement


def conflicts(first: Statement, second: Statement) -> Iterator[tuple[Cell, Cell]]:
    pairs = [*product([first.write], second.cells), *product(first.cells[1:], [second.write])]
    return ((one, other) for one, other in pairs if one.array is other.array)


class Dependences:
    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self._of_statements = cache(self._order)
        self._meeting = cache(self._same_cell)
        self.between = cache(self._between)
        self.least = cache(self._least)

    def edges(self, pieces: Sequence[Piece]) -> list[tuple[Piece, Piece]]:
        return [pair for pair in product(pieces, pieces) if self.between(*pair) is not None]

    def may_meet(self, one: Piece, mine: Cell, other: Piece, theirs: Cell) -> bool:
        """Whether any iterations of the two, even the same, find one element by these cells."""
        relation = self._meeting(one.statement.depth, mine, other.statement.depth, theirs)
        return not self._within(relation, one, other).is_empty()

    def _same_cell(self, depth: int, mine: Cell, other_depth: int, theirs: Cell) -> Relation:
        pairs = zip(mine.indices, theirs.indices, strict=True)
        equal = " and ".join(f"{spelled(a)} = {spelled(b, 'y')}" for a, b in pairs)
        return self._solver.relation((depth, other_depth), mine.indices + theirs.indices, equal)

    def _order(self, first: Statement, second: Statement) -> Relation | None:
        """The pairs of iterations that conflict, with that of `first` before that of `second`."""
        meetings = [
            self._meeting(first.depth, a, second.depth, b) for a, b in conflicts(first, second)
        ]
        if not meetings:
            return None
        cases, same = [], "true"
        for dim, (loop, other) in enumerate(
            zip(first.place.loops, second.place.loops, strict=False)
        ):
            if loop is not other:
                break
            cases.append(f"({same} and x{dim} {'<' if loop.direction > 0 else '>'} y{dim})")
            same += f" and x{dim} = y{dim}"
        cases.append(f"({same})" if first.number < second.number else "false")
        before = self._solver.relation((first.depth, second.depth), (), " or ".join(cases))
        meets = meetings[0]
        for other_meeting in meetings[1:]:
            meets = meets.union(other_meeting)
        found = meets.intersect(before).coalesce()
        return None if found.is_empty() else found

    def _within(self, relation: Relation, first: Piece, second: Piece) -> Relation:
        sources, sinks = (self._solver.points(p.system, p.statement.depth) for p in (first, second))
        return relation.intersect_domain(sources).intersect_range(sinks)

    def _between(self, first: Piece, second: Piece) -> Any | None:
        """The dependences within one iteration of the new loops, or None if there are none."""
        if (relation := self._of_statements(first.statement, second.statement)) is None:
            return None
        relation = self._within(relation, first, second)
        return None if relation.is_empty() else self._solver.pairs(relation)

    def _least(self, first: Piece, second: Piece, mine: Form, theirs: Form) -> int | None:
        """How far `theirs` at a sink is at least beyond `mine` at its source. None is no limit."""
        ranks = first.statement.depth, second.statement.depth
        return self._solver.least(self.between(first, second), ranks, mine, theirs)
