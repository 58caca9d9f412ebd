"""From a loop nest to its saturated graph. Python says what the dependences of each part allow."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import cast

from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.dependences import Dependences
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.rows import Row, RowFinder
from tilesat.egraph.affine.solver import Solver
from tilesat.egraph.affine.statements import Statement
from tilesat.egraph.affine.steps import Pieces, Step, Stepper
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.engine.run import Facts, Lookup, saturate
from tilesat.egraph.tensors.terms import Table
from tilesat.options import Options

_MOST_PARTS = 400  # beyond these, a part gets only the first way that is legal
_MOST_TILES = 3  # around one piece
_FILLED = """Member IsPoint IsBox IsScan Divides HasFactors IsParallel Separates Groups Outermost
    Crosses Strips CutsTriangle Skews SkewsStrips Permutable"""

Answer = Iterator[tuple[str, tuple[int, ...]]]


class Answers:
    """`parts` and `steps` are the tables behind the graph's ids. Part 0 is the whole nest."""

    fills = tuple(_FILLED.split())

    def __init__(
        self,
        pieces: Pieces,
        is_heavy: Callable[[Statement], bool],
        solver: Solver,
        options: Options,
    ) -> None:
        """Only a heavy statement is worth tiles."""
        self._is_heavy, self._options = is_heavy, options
        self.dependences = Dependences(solver)
        self.stepper = Stepper(solver, self.dependences)
        self.parts, self.steps = Table[Pieces](), Table[Step]()
        self._tiles: dict[int, tuple[Step, ...]] = {self.parts.number(pieces): ()}  # around each
        self._answered: set[int] = set()

    def grow(self) -> Graph:
        return saturate("affine", {"Root": [(0,)]}, self._options, self, also=())

    def __call__(self, read: Lookup) -> Facts:
        facts = defaultdict[str, list[tuple[int, ...]]](list)
        for (part,) in sorted(read("Wanted")):
            if part not in self._answered:
                self._answered.add(part)
                for relation, row in self._about(part, self.parts[part]):
                    facts[relation].append(row)
        return facts

    def _part(self, pieces: Pieces, tiles: tuple[Step, ...]) -> int:
        number = self.parts.number(pieces)
        self._tiles.setdefault(number, tiles)
        return number

    def _about(self, part: int, pieces: Pieces) -> Answer:
        is_point = len(pieces) == 1 and not pieces[0].free
        is_box = boxes.is_box(pieces, self.dependences)
        is_heavy = any(self._is_heavy(p.statement) for p in pieces)
        if is_point or is_box:
            yield "IsPoint" if is_point else "IsBox", (part,)
            yield from self._bodies(part, pieces)
        elif is_heavy and (dim := boxes.scan_dim(pieces, self.dependences)) is not None:
            yield "IsScan", (part, dim)
            yield from self._bodies(part, pieces)
        if is_point or (is_box and is_heavy and len(pieces[0].free) > 1):
            return  # `nests` has every order of such a box's loops
        components = self.stepper.components(pieces)
        is_open = is_heavy and len(self._answered) < _MOST_PARTS
        if len(components) > 1:
            yield from self._sequence("Separates", part, Step(pieces, tuple(components)))
            if is_open and not is_box:
                for step in self.stepper.groupings(pieces, components):
                    yield from self._sequence("Groups", part, step)
            if not is_open or not _may_gain_from_fusion(pieces, bool(self._tiles[part])):
                return
        may_cross = len(pieces) == 1 and is_heavy and not is_box and pieces[0].is_rectangular
        if may_cross and (crossed := self.stepper.crossed(pieces[0])):
            yield from self._sequence("Crosses", part, crossed)
        yield from self._loops(part, pieces, is_open and not is_box)

    def _bodies(self, part: int, pieces: Pieces) -> Answer:
        if self._options.fast_math and any(map(boxes.invariant_divisions, pieces)):
            yield "Divides", (part,)
        steps, written = boxes.merged(pieces, False)
        if boxes.factors(steps, list(written), pieces[0].free):
            yield "HasFactors", (part,)

    def _sequence(self, relation: str, part: int, step: Step) -> Answer:
        yield relation, (part, number := self.steps.number(step))
        for pieces in step.parts:
            yield "Member", (number, self._part(pieces, self._tiles[part]))

    def _loops(self, part: int, pieces: Pieces, is_open: bool) -> Answer:
        """With `is_open` every legal loop and tile, and else only the first loop."""
        finder, tiles = RowFinder(pieces, self.dependences), self._tiles[part]
        lead, is_rectangular = finder.lead, all(map(finder.is_uniform, finder.lead.free))
        may_tile = is_open and len(lead.free) > 1 and len(tiles) < _MOST_TILES
        may_tile &= any(self._is_heavy(p.statement) and not p.is_edge for p in pieces)
        # Straight inside its own tile loop, a loop would only be that loop again.
        is_strip = tiles and tiles[-1].parts[0] == pieces and len(tiles[-1].before) == len(pieces)
        again = lead.tiled - tiles[-1].parents[lead].tiled if is_strip else ()
        outermost = _outermost_in_memory(lead)
        for dim in (dim for dim in lead.free if dim not in again):
            for row in self._rows(finder, dim, tiles if is_open and dim == outermost else ()):
                matters = self._options.threads > 1 or len(lead.free) == 1
                is_parallel = matters and finder.is_parallel(row)
                if (loop := self.stepper.loop(pieces, row, is_parallel)) is None:
                    continue
                yield from self._loop("Skews" if row.skew else "Outermost", part, loop, tiles)
                if not is_open:
                    return
                if may_tile and dim not in lead.tiled and not row.is_wavefront:
                    tile = replace(self.stepper.tile(loop, row), across=self._across(tiles, loop))
                    is_cut = len(tile.parts[0]) > len(pieces)
                    if not is_cut and not is_rectangular and not loop.is_parallel:
                        continue
                    kind = "SkewsStrips" if row.skew else "CutsTriangle" if is_cut else "Strips"
                    yield from self._loop(kind, part, tile, (*tiles, tile))
                    if tile.across:
                        yield "Permutable", (self.steps.number(tiles[-1]), self.steps.number(tile))

    def _rows(self, finder: RowFinder, dim: int, tiles: Sequence[Step]) -> list[Row]:
        """The plain row along a dim. If dependences cross it, also its skews against a tile."""
        plain = finder.plain(dim)
        outer = next((t.row for t in tiles if t.row and _is_moving(t.row, finder.lead)), None)
        if outer is None or not finder.is_uniform(dim):
            return [plain] if plain else []
        is_one = len(tiles) == 1 and len(self.stepper.components(finder.pieces)) == 1
        if plain is None:
            return list(finder.skewed(dim, outer))[: 1 + (len(finder.lead.free) == 2 and is_one)]
        if not is_one or finder.is_parallel(plain) or finder.is_parallel(outer):
            return [plain]
        return [
            plain,
            *(replace(row, is_wavefront=True) for row in islice(finder.skewed(dim, outer), 1)),
        ]

    def _loop(self, relation: str, part: int, step: Step, tiles: tuple[Step, ...]) -> Answer:
        number = self.steps.number(step)
        yield relation, (part, number, self._part(step.parts[0], tiles))
        if step.is_parallel and self._options.threads > 1:
            yield "IsParallel", (number,)

    def _across(self, tiles: Sequence[Step], loop: Step) -> Step | None:
        """The same loop around the tile loop that it is directly in, if it is legal there too."""
        if self._options.threads == 1 or not tiles or tiles[-1].parts[0] != loop.before:
            return None
        pieces, row = tiles[-1].before, cast(Row, loop.row)
        is_legal = RowFinder(pieces, self.dependences).is_legal(row)
        return self.stepper.loop(pieces, row, False) if is_legal else None


def _is_moving(row: Row, piece: Piece) -> bool:
    return any(isinstance(atom, int) for atom in piece.at(row.of(piece.statement)).terms)


def _outermost_in_memory(piece: Piece) -> int | None:
    """Of the dims that are not tiled yet. Skews go in that order, so that rows stay long."""
    walked = (dim for index in piece.statement.write.indices for dim in index.terms)
    return next((dim for dim in walked if dim in piece.free and dim not in piece.tiled), None)


def _may_gain_from_fusion(pieces: Pieces, is_in_tile: bool) -> bool:
    """Not if some have fewer loops. Within a tile, only statements of one body share anything."""
    if is_in_tile:
        return len({(p.statement.place.loops, p.constraints) for p in pieces}) == 1
    return len({len(p.free) for p in pieces}) == 1
