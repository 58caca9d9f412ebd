"""A way to run stages is a path: each step takes the next few stages in one of the graph's ways.

`Then` nodes only join classes end to end, so the other nodes are the edges of a DAG whose vertices
are the places between stages, and extraction is a shortest path.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from tilesat.egraph.engine.graph import Graph

TABLES = ("Stages", "Keep", "Schedule", "Loop", "Then", "Stage", "Inline")
_MOST_FORMS = 12
_FORMS_OF_A_LOOP = 2
_LONG_SEGMENT = 8


@dataclass(frozen=True)
class Piece:
    """One body, whole (cut 0) or on a tile. `stages` says which body."""

    cut: int
    stages: range


@dataclass(frozen=True)
class Step:
    """A kept site, which has no pieces; one whole body; or bodies that share a tile loop."""

    stages: range
    pieces: tuple[Piece, ...] = ()
    overhead: float = 0.0  # cycles, apart from those of the pieces
    threads: float = 1.0  # how many share the work of the pieces

    @property
    def cut(self) -> int:
        return self.pieces[0].cut if self.pieces else 0


Form = tuple[Step, ...]


class Prices(Protocol):
    def piece(self, piece: Piece) -> float:
        """The cycles of the piece's best schedule, over all its tiles."""

    def kept(self, stages: range) -> Step | None:
        """None if keeping the site is already one of its schedules."""

    def loop(self, pieces: tuple[Piece, ...]) -> Step: ...


def spans(graph: Graph) -> dict[int, range]:
    """The stages that each class of runs stands for."""
    return {named: range(first, last + 1) for _, first, last, named in graph["Stages"]}


class Paths:
    def __init__(self, graph: Graph, prices: Prices) -> None:
        self._prices = prices
        names = spans(graph)

        def classes(table: str) -> list[tuple[int, int, range]]:
            found = {(row[0], names[row[-1]]) for row in graph[table]}
            return sorted(
                ((s.start, key, s) for key, s in found), key=lambda x: (*x[:2], x[2].stop)
            )

        self._steps: defaultdict[tuple[int, int], list[Step]] = defaultdict(list)
        for start, _, stages in classes("Keep"):
            self._steps[0, start] += filter(None, [prices.kept(stages)])
        for start, cut, stages in classes("Schedule"):
            self._steps[cut, start].append(Step(stages, (Piece(cut, stages),)))
        loops = [
            prices.loop(tuple(piece for step in form for piece in step.pieces))
            for _, cut, stages in classes("Loop")
            for form in self._cheapest(cut, stages, _FORMS_OF_A_LOOP)
            if len(form) > 1
        ]
        for step in loops:
            self._steps[0, step.stages.start].append(step)

    def segments(self, run: range, sites: Iterable[range]) -> Iterator[list[Form]]:
        """Split a run into parts that are chosen apart, and give the forms of each, best first.

        A part ends where no step crosses, or, once it is long, where the best path has a gap. So
        the best path is always among the choices, and no knob has to name a whole network.
        """
        ends, start, reach = {site.stop for site in sites}, run.start, run.start
        for step in self._cheapest(0, run, 1)[0]:
            stop = step.stages.stop
            reach = max([reach, *(s.stages.stop for n in step.stages for s in self._steps[0, n])])
            if stop in ends and (reach <= stop or stop - start >= _LONG_SEGMENT):
                stages, start, reach = range(start, stop), stop, stop
                forms = self._cheapest(0, stages, _MOST_FORMS)
                yield list(dict.fromkeys([*forms, *self._extremes(stages)]))

    def cost(self, step: Step) -> float:
        return step.overhead + sum(map(self._prices.piece, step.pieces)) / step.threads

    def _extremes(self, stages: range) -> Iterator[Form]:
        """The most fused form and the input's own, which a tuner should have whatever they cost."""

        def longest(steps: list[Step]) -> Step:
            fitting = (step for step in steps if step.stages.stop <= stages.stop)
            return min(fitting, key=lambda s: (not s.pieces, -len(s.stages), self.cost(s)))

        for choose in (longest, lambda steps: steps[0]):
            form = [choose(self._steps[0, stages.start])]
            while form[-1].stages.stop < stages.stop:
                form.append(choose(self._steps[0, form[-1].stages.stop]))
            yield tuple(form)

    def _cheapest(self, cut: int, stages: range, count: int) -> Sequence[Form]:
        """Of equal forms, the one whose steps are listed first wins, and so the plainer one."""
        ahead: dict[int, list[tuple[float, Step | None, int]]] = {stages.stop: [(0.0, None, 0)]}
        for start in reversed(stages):
            ways: list[tuple[float, Step | None, int]] = []
            for step in self._steps.get((cut, start), ()):
                if rests := ahead.get(step.stages.stop):
                    cost = self.cost(step)
                    ways += [(cost + rest[0], step, rank) for rank, rest in enumerate(rests)]
            ahead[start] = sorted(ways, key=lambda way: way[0])[:count]
        forms = []
        for _, next_step, rank in ahead[stages.start]:
            form = []
            while next_step is not None:
                form.append(next_step)
                _, next_step, rank = ahead[next_step.stages.stop][rank]
            forms.append(tuple(form))
        return forms
