"""The legal ways to take a part of a nest apart. Rules make nodes of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby

from tilesat.egraph.affine.boxes import crossings
from tilesat.egraph.affine.constraints import Bounds, Form, bounds, dims_of, eliminated
from tilesat.egraph.affine.dependences import Dependences
from tilesat.egraph.affine.pieces import Piece, cut_at_edges
from tilesat.egraph.affine.rows import Row, RowFinder
from tilesat.egraph.affine.solver import Solver
from tilesat.egraph.tensors.terms import Table

Pieces = tuple[Piece, ...]


@dataclass(frozen=True, eq=False)
class Step:
    """What one node does to a part."""

    before: Pieces
    parts: tuple[Pieces, ...]  # a loop has one
    parents: Mapping[Piece, Piece] = field(default_factory=dict)  # of each piece that is new
    row: Row | None = None
    name: str = ""  # of the loop's variable
    valued: Mapping[Piece, Piece] = field(default_factory=dict)  # each of `before`, at one value
    is_parallel: bool = False
    across: Step | None = None  # for a wavefront: the same row over all of the outer tiles

    @cached_property
    def spans(self) -> dict[Piece, Bounds]:
        """The bounds of the loop's variable, for each piece before it."""
        systems = {p: eliminated(v.constraints, v.free) for p, v in self.valued.items()}
        return {piece: bounds(system, self.name) for piece, system in systems.items()}


class Stepper:
    def __init__(self, solver: Solver, dependences: Dependences) -> None:
        self._solver, self._dependences = solver, dependences
        self._rows = Table[object]()

    def components(self, pieces: Pieces) -> list[Pieces]:
        """The smallest groups that can run one after another. Those with fewer loops go first."""
        if len(pieces) == 1:
            return [pieces]
        import networkx as nx  # slow to import

        graph: nx.DiGraph[int] = nx.DiGraph()
        graph.add_nodes_from(range(len(pieces)))
        graph.add_edges_from(tuple(map(pieces.index, e)) for e in self._dependences.edges(pieces))  # type: ignore[misc]
        groups = nx.condensation(graph)
        members = {n: sorted(groups.nodes[n]["members"]) for n in groups}
        order = nx.lexicographical_topological_sort(
            groups, key=lambda n: (max(len(pieces[m].free) for m in members[n]), members[n])
        )
        return [tuple(pieces[m] for m in members[n]) for n in order]

    def groupings(self, pieces: Pieces, components: Sequence[Pieces]) -> Iterator[Step]:
        """Neighbours that shared a body in the input; and neighbours that can share any loop."""

        def body(group: Pieces) -> object:
            return {(p.statement.place.loops, p.position, p.constraints) for p in group}

        by_body = [sum(run, ()) for _, run in groupby(components, body)]
        by_loop: list[Pieces] = []
        for group in by_body:
            if by_loop and self._can_share_a_loop(by_loop[-1], group):
                group = by_loop.pop() + group
            by_loop.append(group)
        for groups in (by_body, by_loop):
            if 1 < len(groups) < len(components):
                yield Step(pieces, tuple(_sorted(group, pieces) for group in groups))
                components = groups

    def _can_share_a_loop(self, one: Pieces, other: Pieces) -> bool:
        ranks = {max(len(p.free) for p in group) for group in (one, other)}
        arrays = [{cell.array for p in group for cell in p.cells} for group in (one, other)]
        if len(ranks) > 1 or min(ranks) < 2 or arrays[0].isdisjoint(arrays[1]):
            return False
        if any(piece.is_edge for piece in one + other):
            return False
        finder = RowFinder(one + other, self._dependences)
        return any(map(finder.plain, finder.lead.free))

    def crossed(self, piece: Piece) -> Step | None:
        parts = [piece]
        for gap in crossings(piece, self._dependences):
            sides = (
                side
                for p in parts
                for side in (
                    p.restricted(-p.at(gap) - 1),
                    p.where_zero(p.at(gap)),
                    p.restricted(p.at(gap) - 1),
                )
            )
            if None in (found := list(sides)):
                return None
            parts = [p for p in found if p and not self._solver.is_empty(p.constraints)]
        groups = self.components(tuple(parts))
        return (
            Step((piece,), tuple(groups), dict.fromkeys(parts, piece)) if len(groups) > 1 else None
        )

    def loop(self, pieces: Pieces, row: Row, is_parallel: bool) -> Step | None:
        name, valued = f"r{self._rows.number(row.forms)}", {}
        for piece in pieces:
            if (
                inner := piece.where_zero(piece.at(row.of(piece.statement)) - Form.atom(name))
            ) is None:
                return None
            valued[piece] = inner
        parents = {inner: piece for piece, inner in valued.items()}
        return Step(pieces, (tuple(parents),), parents, row, name, valued, is_parallel)

    def tile(self, loop: Step, row: Row) -> Step:
        parents = {}
        for piece in loop.before:
            form = piece.at(row.of(piece.statement))
            inner, dims = piece.in_tile(form, loop.name), dims_of(form)
            is_plain = len(dims) == 1 and form == Form.atom(dims[0])
            for part in (
                cut_at_edges(inner, dims[0], loop.name, self._solver) if is_plain else [inner]
            ):
                parents[part] = piece
        return Step(
            loop.before, (tuple(parents),), parents, row, loop.name, loop.valued, loop.is_parallel
        )


def _sorted(group: Iterable[Piece], like: Pieces) -> Pieces:
    return tuple(sorted(group, key=like.index))
