"""The loops that may go around some pieces. A row says when each statement runs in such a loop."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import count

from tilesat.egraph.affine.constraints import Form, dims_of
from tilesat.egraph.affine.dependences import Dependences
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.statements import Statement

_LONGEST_SHIFT, _STEEPEST_SKEW, _MOST_TRIALS = 16, 8, 150


@dataclass(frozen=True)
class Row:
    """For each statement, a form over its dims. No dependence may go from a value to a smaller."""

    forms: tuple[tuple[Statement, Form], ...]
    skew: int = 0  # how many times an outer tile's row is added
    is_wavefront: bool = False  # it is skewed more than is legal, to make inner loops parallel

    def of(self, statement: Statement) -> Form:
        return next(form for owner, form in self.forms if owner is statement)


class RowFinder:
    def __init__(self, pieces: tuple[Piece, ...], dependences: Dependences) -> None:
        self.pieces, self._dependences = pieces, dependences
        self._edges = dependences.edges(pieces)
        self.lead = max(pieces, key=lambda p: (len(p.free), not p.is_edge, p.statement.depth))
        self._order = [self.lead.statement]  # each next to one before it, where that is possible
        left = list(dict.fromkeys(p.statement for p in pieces if p.statement not in self._order))
        pairs = {frozenset((a.statement, b.statement)) for a, b in self._edges}
        while left:
            near = (s for s in left if any(frozenset((s, t)) in pairs for t in self._order))
            self._order.append(next(near, left[0]))
            left.remove(self._order[-1])

    def plain(self, dim: int) -> Row | None:
        """A row that follows this dim of the leading piece, up or else down."""
        rows = (self._completed(Form.atom(dim) * sign, None, 0) for sign in (1, -1))
        return next(filter(None, rows), None)

    def skewed(self, dim: int, outer: Row) -> Iterator[Row]:
        """The same plus the least multiple of `outer` that is legal, and then plus one more."""
        direction = self.lead.statement.place.loops[dim].direction
        for skew in range(1, _STEEPEST_SKEW + 1):
            if row := self._completed(Form.atom(dim) * direction, outer, skew):
                yield row
                steeper = self._completed(Form.atom(dim) * direction, outer, skew + 1)
                yield from [replace(steeper, is_wavefront=True)] if steeper else []
                return

    def is_uniform(self, dim: int) -> bool:
        """Whether the leading statement's bounds along a dim are free of its other loops."""
        limits = self.lead.statement.place.loops[dim].bounds
        return all(len(dims_of(form)) < 2 for form in limits)

    def is_legal(self, row: Row) -> bool:
        return all(
            (least := self._least(row, *edge, 1)) is not None and least >= 0 for edge in self._edges
        )

    def is_parallel(self, row: Row) -> bool:
        return all(self._least(row, *edge, -1) == 0 for edge in self._edges)

    def _least(self, row: Row, first: Piece, second: Piece, sign: int) -> int | None:
        mine, theirs = (row.of(piece.statement) * sign for piece in (first, second))
        least = self._dependences.least(first, second, Form(0, mine.terms), Form(0, theirs.terms))
        return None if least is None else least + theirs.constant - mine.constant

    def _completed(self, seed: Form, outer: Row | None, skew: int) -> Row | None:
        """Backtrack over a dim for each other statement. Shifts then absorb short distances."""
        trials = count()

        def extend(forms: dict[Statement, Form]) -> Row | None:
            if len(forms) == len(self._order):
                shifts = self._shifts(forms)
                pairs = sorted(forms.items(), key=lambda pair: pair[0].number)
                return (
                    shifts and Row(tuple((s, form + shifts[s]) for s, form in pairs), skew)
                ) or None
            statement = self._order[len(forms)]
            for form in self._candidates(statement, forms) if forms else [seed]:
                form = form.plus(Form(0, outer.of(statement).terms), skew) if outer else form
                trial = {**forms, statement: form}
                is_possible = next(trials) < _MOST_TRIALS and self._shifts(trial)
                if is_possible and (row := extend(trial)):
                    return row
            return None

        return extend({})

    def _candidates(self, statement: Statement, chosen: Mapping[Statement, Form]) -> list[Form]:
        """First the dims that walk the same axes of the same arrays as those chosen so far."""

        def axes(owner: Statement, dim: int) -> set[tuple[object, int]]:
            cells = (cell for cell in owner.cells)
            return {(c.array, n) for c in cells for n, i in enumerate(c.indices) if dim in i.terms}

        leading = [
            (s, dim, form.terms[dim]) for s, form in chosen.items() for dim in dims_of(form)[:1]
        ]
        walked = set[object]().union(*(axes(s, dim) for s, dim, _ in leading))
        loops = {s.place.loops[dim] for s, dim, _ in leading}
        free = {dim for p in self.pieces if p.statement is statement for dim in p.free}
        dims = sorted(
            range(statement.depth),
            key=lambda d: (
                d not in free,
                statement.place.loops[d] not in loops,
                -len(axes(statement, d) & walked),
            ),
        )
        sign = leading[0][2]
        return [*(Form.atom(dim) * s for s in (sign, -sign) for dim in dims), Form()]

    def _shifts(self, forms: Mapping[Statement, Form]) -> dict[Statement, int] | None:
        """The least delay of each statement that keeps every dependence, by Bellman and Ford."""
        gaps = []
        for first, second in self._edges:
            if first.statement in forms and second.statement in forms:
                mine, theirs = forms[first.statement], forms[second.statement]
                least = self._dependences.least(first, second, mine, theirs)
                if least is None or least < -_LONGEST_SHIFT:
                    return None
                gaps.append((first.statement, second.statement, least))
        shifts = dict.fromkeys(forms, 0)
        for _ in range(len(forms) + 1):
            late = [(t, shifts[s] - least) for s, t, least in gaps if shifts[t] < shifts[s] - least]
            if not late:
                return shifts
            for statement, shift in late:
                shifts[statement] = max(shifts[statement], shift)
        return None
