"""A piece is some of a statement's iterations. New loops and tiles cut pieces into smaller ones."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

from tilesat.egraph.affine.constraints import (
    Bounds,
    Form,
    System,
    bounds,
    dims_of,
    eliminated,
    negated,
    replaced,
    tidy,
)
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.affine.solver import Solver
from tilesat.egraph.affine.statements import Statement


def start_of(tile: str) -> str:
    """A tile of the row "r3" has the values from "r3_start" up to, but without, "r3_end".

    Nothing more is assumed of these two, so what is legal is legal for tiles of any size.
    """
    return f"{tile}_start"


def end_of(tile: str) -> str:
    return f"{tile}_end"


@dataclass(frozen=True)
class Piece:
    statement: Statement
    position: tuple[Form, ...]  # of each of its loops; a dim that is still free stands for itself
    constraints: System  # on the free dims
    tiled: frozenset[int] = frozenset()  # the dims that stay within one tile
    is_edge: bool = field(default=False, compare=False)  # what is left beside a full tile

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.statement, self.position, self.constraints))

    @cached_property
    def free(self) -> tuple[int, ...]:
        return tuple(dim for dim, form in enumerate(self.position) if dim in form.terms)

    @cached_property
    def _values(self) -> dict[int, Form]:
        return {dim: form for dim, form in enumerate(self.position) if dim not in self.free}

    @cached_property
    def system(self) -> System:
        """The constraints on all of the statement's dims."""
        gaps = [Form.atom(dim) - form for dim, form in self._values.items()]
        return (*self.constraints, *gaps, *(-gap for gap in gaps))

    def at(self, form: Form) -> Form:
        """A form over the statement's dims, in terms of the free ones."""
        return replaced(form, self._values)

    def cell(self, cell: Cell) -> Cell:
        """One of the statement's cells, in terms of the free dims."""
        return self._cells[cell]

    @cached_property
    def _cells(self) -> dict[Cell, Cell]:
        return {c: Cell(c.array, tuple(map(self.at, c.indices))) for c in self.statement.cells}

    @cached_property
    def cells(self) -> tuple[Cell, ...]:
        """The one that it writes comes first."""
        return tuple(dict.fromkeys(self._cells.values()))

    @cached_property
    def hull(self) -> dict[int, Bounds]:
        """The bounds of each free dim, whatever the others are."""
        return {
            dim: bounds(eliminated(self.constraints, (d for d in self.free if d != dim)), dim)
            for dim in self.free
        }

    @cached_property
    def nested(self) -> dict[int, Bounds]:
        """The bounds of each free dim, given the earlier ones."""
        system, found = self.constraints, {}
        for dim in reversed(self.free):
            found[dim], system = bounds(system, dim), eliminated(system, [dim])
        return dict(reversed(found.items()))

    @cached_property
    def is_rectangular(self) -> bool:
        return all(len(dims_of(form)) < 2 for form in self.constraints)

    def restricted(self, *forms: Form) -> Piece:
        return replace(self, constraints=tidy([*self.constraints, *forms]))

    def where_zero(self, form: Form) -> Piece | None:
        """The iterations at which `form` is 0. None if that solves for no free dim."""
        if not (dims := dims_of(form)):
            return self.restricted(form, -form)
        if (dim := next((d for d in dims if abs(form.terms[d]) == 1), None)) is None:
            return None
        value = {dim: Form.atom(dim) - form * form.terms[dim]}
        position = tuple(replaced(each, value) for each in self.position)
        constraints = tidy(replaced(each, value) for each in self.constraints)
        return replace(self, position=position, constraints=constraints, tiled=self.tiled - {dim})

    def in_tile(self, row: Form, tile: str) -> Piece:
        start, end = Form.atom(start_of(tile)), Form.atom(end_of(tile))
        inside = self.restricted(row - start, end - row - 1)
        return replace(inside, tiled=self.tiled | {*dims_of(row)[:1]})


def cut_at_edges(piece: Piece, dim: int, tile: str, solver: Solver) -> Iterator[Piece]:
    """Split off the part whose bounds are the same throughout a tile along `dim`.

    With i in a tile, j < i becomes the rectangle j < start and the small triangle start <= j < i.
    There j is within the tile too, so a k < j is cut in turn.
    """
    yield from _cut(piece, frozenset([dim]), start_of(tile), end_of(tile), solver)


def _cut(
    piece: Piece, inside: frozenset[int], start: str, end: str, solver: Solver
) -> Iterator[Piece]:
    for form in piece.constraints:
        dims = sorted(dims_of(form), key=inside.__contains__)
        if [dim in inside for dim in dims] != [False, True] or dims[0] in piece.tiled:
            continue
        other, dim = dims
        worst = Form.atom(start) if form.terms[dim] > 0 else Form.atom(end) - 1
        always = replaced(form, {dim: worst})
        always = always - (form.constant == 0 and len(form.terms) == 2)  # j <= i is cut as j < i
        others = tuple(each for each in piece.constraints if each is not form)
        is_diagonal = form.terms[dim] == -form.terms[other] and len(form.terms) == 2
        if not solver.implies([*others, always], form):
            continue
        full = replace(piece, constraints=others).restricted(always)
        edge = replace(piece.restricted(negated(always)), tiled=piece.tiled | {other}, is_edge=True)
        for part, within in ((full, inside), (edge, inside | {other} if is_diagonal else inside)):
            if not solver.is_empty(part.constraints):
                yield from _cut(part, within, start, end, solver)
        return
    yield piece
