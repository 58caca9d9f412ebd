"""Choosing the cheapest way to compute one stage from the `stencils` graph.

The same value costs more or less by where it is computed, so each class gets a best node for each
*place*: a level of the enclosing loops, and either during the exchange or after it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import SSAValue

from tilesat.egraph.stencils.expressions import READ
from tilesat.egraph.stencils.ops import COPY, MULTIPLY_ADD
from tilesat.errors import Infeasible
from tilesat.extract.stencils.cost import WseCost
from tilesat.extract.stencils.graph import Node, StageGraph
from tilesat.extract.stencils.terms import HOISTED, SCALAR, Term, Terms

ALL, NEIGHBOURS, NOTHING = REDUCTIONS = ("all", "neighbours", "nothing")
"""What is computed as chunks arrive: the whole stage, as little as frees the chunks, or nothing."""


@dataclass(frozen=True)
class Choices:
    """The values of one stage's knobs."""

    chunk: int
    reduce: str
    hoist: bool
    radius: int = 0
    """Of the multicast, or 0 for hops. All stages have the same."""


class _Place(NamedTuple):
    level: int
    on_arrival: bool


class _Cost(NamedTuple):
    columns: float
    """Whole columns that hold what has arrived. Chunks are there to save memory, so these count
    before cycles do."""
    cycles: float


_Best = tuple[_Cost, Term]


def select(
    stage: StageGraph, choices: Choices, ready: Mapping[SSAValue, int], cost: WseCost
) -> list[Term]:
    """The cheapest term for each result. `ready` has the level at which each temp exists."""
    selection = _Selection(stage, choices, ready, cost)
    for component in stage.components:
        selection.settle(component)
    return [selection.result(root) for root in stage.roots]


class _Selection:
    def __init__(
        self, stage: StageGraph, choices: Choices, ready: Mapping[SSAValue, int], cost: WseCost
    ) -> None:
        self._stage, self._choices, self._ready, self._cost = stage, choices, ready, cost
        self._depth = stage.kernel.depth
        self._reduce = choices.reduce if choices.chunk < self._depth else NOTHING
        phases = (False,) if self._reduce == NOTHING else (True, False)
        self._places = [_Place(level, phase) for level in stage.levels for phase in phases]
        self._terms = Terms()
        self._best: dict[int, dict[_Place, _Best]] = {}
        self._prices: dict[tuple[str, bool], float] = {}

    def settle(self, component: list[int]) -> None:
        """Choose for each class. On a cycle the cheapest goes first, and the rest may use it."""
        pending = set(component)
        while pending:
            found = {value: self._choose(value) for value in pending}
            ranks = {v: min(map(_rank, best.values())) for v, best in found.items() if best}
            first = min(ranks, key=ranks.__getitem__) if ranks else min(pending)
            self._best[first] = found[first]
            pending.remove(first)

    def result(self, value: int) -> Term:
        best = self._result(self._best[value], value, self._stage.levels[-1])
        if best is None:
            raise Infeasible("the rules that are switched on leave no way to compute a stencil")
        return best[1]

    def _result(self, best: dict[_Place, _Best], value: int, level: int) -> _Best | None:
        """The value as the whole of what a sweep at that level computes."""
        place = _Place(level, self._reduce == ALL and value in self._stage.graph.on_arrival)
        return best.get(place) or best.get(_Place(level, True))

    def _choose(self, value: int) -> dict[_Place, _Best]:
        best: dict[_Place, _Best] = {}
        for place in self._places:
            options = [self._computed(node, place) for node in self._stage.graph.nodes[value]]
            options += self._moved(value, best, place)
            if usable := [option for option in options if option is not None]:
                best[place] = min(usable, key=_rank)
        return best

    def _computed(self, node: Node, place: _Place) -> _Best | None:
        frequency = self._stage.frequencies[place.level]
        table = self._stage.table
        if node.op == SCALAR:
            if table[abs(node.number)].level > place.level:
                return None
            cycles = frequency * self._cost.coefficient(table, node.number)
            return _Cost(0, cycles), self._terms.make(
                SCALAR, number=node.number, level=place.level, source=node.source
            )
        if node.op == READ:
            entry = table[node.number]
            if self._ready.get(entry.leaf.buffer, entry.level) > place.level:
                return None
            if entry.is_remote and place.on_arrival != (self._reduce != NOTHING):
                return None
            move = self._cost.move(self._depth, self._choices.chunk) if entry.is_remote else 0
            return _Cost(0, frequency * move), self._terms.make(READ, number=node.number)

        columns, cycles = 0.0, frequency * self._price(node.op, place.on_arrival)
        operands: list[Term] = []
        for position, operand in enumerate(node.operands):
            if (best := self._best.get(operand, {}).get(place)) is None:
                return None
            operands.append(best[1])
            if operand not in node.operands[:position]:
                users = self._stage.shares.get(operand, 1)
                share = min(1.0, node.operands.count(operand) / users)
                columns, cycles = columns + best[0].columns * share, cycles + best[0].cycles * share
        scalars = [operand.op == SCALAR for operand in operands]
        if all(scalars) or (node.op == MULTIPLY_ADD and scalars != [False, False, True]):
            return None  # no DSD operation takes these
        term = self._terms.make(
            node.op, *operands, level=place.level, on_arrival=place.on_arrival, source=node.source
        )
        return _Cost(columns, cycles), term

    def _moved(self, value: int, best: dict[_Place, _Best], place: _Place) -> Iterator[_Best]:
        """The value as computed at an earlier place, and kept until this one."""
        graph = self._stage.graph
        arrived = best.get(_Place(place.level, True))
        if arrived and not place.on_arrival and value in graph.on_arrival:
            cycles, term = self._in_a_column(arrived, place.level, True)
            yield _Cost(1, cycles), term
        for level in graph.levels.get(value, ()):
            if level >= place.level or (early := self._result(best, value, level)) is None:
                continue
            if early[1].op == SCALAR:
                yield early
            elif self._choices.hoist and early[1].op != HOISTED:
                cycles, term = self._in_a_column(early, level, self._reduce != NOTHING)
                source = "Before", (level, value, value)
                yield _Cost(0, cycles), self._terms.make(HOISTED, term, level=level, source=source)

    def _in_a_column(self, best: _Best, level: int, on_arrival: bool) -> tuple[float, Term]:
        """An op can write its result anywhere. What has just arrived must be copied."""
        cost, term = best
        if term.op not in (READ, HOISTED):
            return cost.cycles, term
        copying = self._stage.frequencies[level] * self._price(COPY, on_arrival)
        copy = self._terms.make(COPY, term, level=level, on_arrival=on_arrival)
        return cost.cycles + copying, copy

    def _price(self, op: str, on_arrival: bool) -> float:
        if (op, on_arrival) not in self._prices:
            chunk = self._choices.chunk if on_arrival else self._depth
            self._prices[op, on_arrival] = self._cost.column_op(op, self._depth, chunk)
        return self._prices[op, on_arrival]


def _rank(best: _Best) -> tuple[float, float, bool, int]:
    cost, term = best
    return round(cost.columns, 6), float(f"{cost.cycles:.10g}"), term.op == HOISTED, term.digest
