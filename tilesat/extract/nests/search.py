"""The schedules of one structured op on memrefs: saturated once, then only read."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import islice
from typing import Any

import numpy as np

from tilesat.analysis.structured import Structured
from tilesat.egraph.engine.graph import Graph, Provenance
from tilesat.egraph.nests.describe import read_kernel
from tilesat.egraph.nests.facts import Menu, grow
from tilesat.egraph.nests.kernel import Kernel
from tilesat.errors import Infeasible
from tilesat.extract.nests.account import Accountant, blocked
from tilesat.extract.nests.knobs import UNTOUCHED, Knobs
from tilesat.extract.nests.menu import menu_for
from tilesat.extract.nests.nest import LoopNest, nest_of
from tilesat.extract.nests.network import read_network
from tilesat.extract.nests.paths import Paths, Route
from tilesat.extract.nests.pins import changes_nothing, widened
from tilesat.extract.nests.prices import price
from tilesat.options import Choice, Config, Options
from tilesat.targets import cpu_target


@dataclass(frozen=True)
class Schedule:
    """One way to run a kernel."""

    kernel: Kernel
    nest: LoopNest | None  # None leaves the op alone
    config: Config
    cost: float
    summary: str
    rules: tuple[str, ...]  # that made its nodes, if the search was traced
    table: tuple[Mapping[str, Any], ...]  # a row for each loop, with its cycles by cache level
    causes: Mapping[str, float]  # as `Plan.causes`

    @property
    def is_untouched(self) -> bool:
        return self.nest is None

    @property
    def prepacked(self) -> tuple[int, ...]:
        """The constant operands that the nest reads in a packed layout."""
        return self.nest.prepacked if self.nest else ()


def describe(
    op: Structured,
    options: Options,
    constants: frozenset[int] = frozenset(),
    constant_bytes: int = 0,
    is_generated: bool = False,
) -> Kernel:
    """The key of the op's search. `constants` are the inputs that are known when compiling.

    `constant_bytes` is the size of all the constants that one call of the program reads.
    """
    target = cpu_target(options)
    kernel = read_kernel(op, options, target, constants, is_generated)
    overflowed = sum(cache.size < constant_bytes for cache in target.caches) if constants else 0
    return replace(kernel, overflowed_caches=overflowed)


class Schedules:
    def __init__(self, kernel: Kernel, options: Options, menu: Menu | None = None) -> None:
        self._kernel, self._options, self._target = kernel, options, (target := cpu_target(options))
        self._menu = menu or (
            Menu(({},) * 4, (), (), None) if kernel.refusal else menu_for(kernel, target)
        )
        self._wider = lru_cache(maxsize=16)(self._search_wider)
        self._is_widened = menu is not None
        graph = None if kernel.refusal else grow(kernel, self._menu, options)
        self._network = read_network(kernel, graph)
        self._prices = price(kernel, target, self._menu, self._network, options)
        self._paths = Paths(self._network, self._menu, self._prices.scale)
        alive = np.isfinite(self._paths.onward(self._prices.total).min(axis=0))
        self._knobs = Knobs(kernel, self._menu, self._network, alive)
        self._accountant = Accountant(kernel, self._menu, self._network, self._prices)
        root = self._network.rows[0][-1]
        self.graph: Graph | None = graph and replace(
            graph, roots=(root,), describe=self._accountant.describe
        )
        self.knobs: Mapping[str, tuple[Choice, ...]] = self._knobs.choices
        self.untouched_cost = float(self._prices.total[0, 0])
        self.blocked = blocked(kernel)

    def best(self, pins: Config) -> Schedule:
        """The cheapest schedule under pins that `check_pin` has passed, or `Infeasible`."""
        return self.top(1, pins)[0]

    @cached_property
    def cheapest(self) -> Schedule:
        return self.best({})

    def nearest(self, pins: Config) -> Config:
        """As many of the pins as can hold, for pins that were meant for a similar kernel."""
        kept: dict[str, Choice] = {}
        if self._can_hold(pins):
            return pins
        for knob in sorted(pins, key=lambda knob: (knob != "registers", knob)):
            if self._can_hold({**kept, knob: pins[knob]}):
                kept[knob] = pins[knob]
        return kept

    def _can_hold(self, pins: Config) -> bool:
        try:
            return bool(self.top(1, pins))
        except Infeasible:
            return False

    def _search_wider(self, pins: frozenset[tuple[str, Choice]]) -> "Schedules":
        return Schedules(
            self._kernel, self._options, widened(self._menu, self._kernel, self._target, dict(pins))
        )

    def top(self, count: int, pins: Config | None = None) -> list[Schedule]:
        """The cheapest schedules that are distinct programs, cheapest first."""
        pins, every = pins or {}, self._knobs.every
        unlisted = {
            k: v for k, v in pins.items() if v not in every.get(k, ()) and not k.endswith("order")
        }
        beyond = {k: v for k, v in unlisted.items() if not changes_nothing(self._kernel, k, v)}
        if beyond and self._kernel.refusal and beyond != {"registers": UNTOUCHED}:
            raise Infeasible(f"it has no schedules, because {self._kernel.refusal}")
        if beyond and not self._is_widened:
            return self._wider(frozenset(beyond.items())).top(count, pins)
        # A size that is not under the extent leaves the loop whole.
        pins = {
            k: 0 if k in unlisted and k not in beyond and type(v) is int else v
            for k, v in pins.items()
        }
        pins = {k: v for k, v in pins.items() if k in self.knobs or k in beyond}
        for exact in (True, False):
            if found := list(islice(self._distinct(pins, exact), max(count, 1))):
                return sorted(found, key=lambda schedule: schedule.cost)[:count]
        raise Infeasible(self._conflict(pins))

    def _within(self, pins: Config, exact: bool) -> Iterator[Route]:
        removed = self._knobs.removed(pins, exact)
        return self._paths.cheapest_first(np.where(removed, np.inf, self._prices.total))

    def _distinct(self, pins: Config, exact: bool) -> Iterator[Schedule]:
        """Several routes are one program when a loop could stand at either of two levels."""
        seen, accountant = set(), self._accountant
        provenance = self.graph.provenance if self.graph else Provenance()
        for route in self._within(pins, exact):
            nest = nest_of(self._kernel, self._menu, self._network, route)
            if nest not in seen:
                seen.add(nest)
                yield Schedule(
                    self._kernel,
                    nest,
                    {**self._knobs.config(route), **pins},
                    accountant.cost(route),
                    accountant.summary(nest),
                    tuple(provenance.rules_behind(accountant.nodes(route))),
                    accountant.table(route, nest),
                    accountant.causes(route),
                )

    def _conflict(self, pins: Config) -> str:
        """A smallest set of the pins that cannot hold together, and why."""
        removed = {name: self._knobs.removed({name: pins[name]}, exact=False) for name in pins}
        needed, objections = dict(pins), np.sum(list(removed.values()), axis=0, dtype=np.int8)
        for name in sorted(pins):
            prices = np.where(objections > removed[name], np.inf, self._prices.total)
            if next(self._paths.cheapest_first(prices), None) is None:
                del needed[name]
                objections -= removed[name]
        if needed.get("registers") == "untouched":
            why = "an op that is left alone has no tiles, packs or threads"
        elif any(name.startswith("pack.") for name in needed):
            why = "a packed operand needs a tile size along each of its dynamic dims"
        else:
            why = "no nest of the graph has them; a limit or the cost model may have cut it short"
        listed = " and ".join(f"{name}={needed[name]}" for name in sorted(needed))
        return f"no schedule has {listed or 'a finite cost'}: {why}"
