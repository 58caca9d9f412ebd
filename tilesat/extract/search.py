"""What a back end offers to `Space`: knobs, plans, and the program of a plan."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from xdsl.dialects.builtin import ModuleOp

from tilesat.egraph.engine.graph import Graph
from tilesat.options import Choice, Config
from tilesat.spelling import listed_choice

Decision = Mapping[str, Any]
"""One JSON-able entry of a report: `round`, `at` (which op) and `what` (a sentence).

It may also have `rules` (those that made the chosen nodes), `blocked` (true if `what` says why
something was not done), `table` (rows with the same keys) and `knobs` (this op's).
"""


@dataclass(frozen=True)
class Plan:
    """One program of a search, before any MLIR is built."""

    config: Config  # a value for every knob; `best(config)` is this plan again
    cost: float  # predicted cycles of the whole module
    decisions: tuple[Decision, ...] = ()
    # The part of `cost` that each term of the model adds. Tuning learns how far to trust each.
    causes: Mapping[str, float] = field(default_factory=dict)


def added(causes: Iterable[tuple[float, Mapping[str, float]]]) -> dict[str, float]:
    """The sum of some `Plan.causes`, each times a weight."""
    total: dict[str, float] = {}
    for weight, each in causes:
        for cause, cycles in each.items():
            total[cause] = total.get(cause, 0.0) + weight * cycles
    return total


@dataclass(frozen=True)
class Output:
    module: ModuleOp
    files: Mapping[str, str] = field(default_factory=dict)  # CSL, for the wse targets


class Search(Protocol):
    """Saturated once, then only read, so that several threads may use it."""

    @property
    def knobs(self) -> Mapping[str, tuple[Choice, ...]]: ...

    @property
    def graphs(self) -> Sequence[Graph]: ...

    @property
    def untouched_cost(self) -> float:
        """Predicted cycles of the module as it was given to this search."""

    def check(self, knob: str, value: object) -> Choice:
        """The value as a config has it, or an error if no program could have it."""

    def best(self, pins: Config) -> Plan:
        """The cheapest plan under pins that `check` has passed, or `Infeasible`."""

    def top(self, count: int, pins: Config) -> list[Plan]:
        """The cheapest plans under `pins` that give distinct programs, cheapest first."""


class NoChoice:
    """The search of a program that has one form only."""

    def __init__(self, cost: float = 0.0, decisions: tuple[Decision, ...] = ()) -> None:
        self.knobs: Mapping[str, tuple[Choice, ...]] = {}
        self.graphs: Sequence[Graph] = ()
        self.untouched_cost = cost
        self._plan = Plan({}, cost, decisions)

    def check(self, knob: str, value: object) -> Choice:
        return listed_choice(self.knobs, knob, value)

    def best(self, pins: Config) -> Plan:
        return self._plan

    def top(self, count: int, pins: Config) -> list[Plan]:
        return [self._plan][:count]
