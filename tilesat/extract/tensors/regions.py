"""The search of one region: its knobs, and under any pins its layout and each kernel's schedule."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import islice
from typing import TypeVar, cast

from xdsl.ir import Operation

from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.tensors.loops import LoopOp
from tilesat.egraph.tensors.regions import Region, Survey, is_in_parallel_loop
from tilesat.egraph.tensors.saturation import grow
from tilesat.egraph.tensors.stages import Stage
from tilesat.egraph.tensors.translation import translate
from tilesat.errors import Infeasible
from tilesat.extract.estimate import frequency, terms
from tilesat.extract.nests.search import Schedule, Schedules, describe
from tilesat.extract.tensors.classes import Classes
from tilesat.extract.tensors.plans import Layout, Planner
from tilesat.extract.tensors.prices import Searches
from tilesat.extract.tensors.ranking import cheapest_combinations
from tilesat.extract.tensors.steps import INLINE, NONE, Kernel
from tilesat.options import Choice, Config, Options
from tilesat.targets import cpu_target

Pins = Mapping[str, Config]
"""For each name, its own knobs: {"matmul": {"fuse": "none", "l1.d0": 32}}."""

T = TypeVar("T")

FUSE, RAISE, LAYOUT = "fuse", "raise", "layout"
_MOST_VARIANTS = 12  # other layouts that `top` tries for a region


@dataclass(frozen=True)
class Context:
    survey: Survey
    names: Mapping[Stage, str]
    searches: Searches
    options: Options

    def options_at(self, op: Operation) -> Options:
        """Inside a parallel loop, no thread is free."""
        return replace(self.options, threads=1) if is_in_parallel_loop(op) else self.options


@dataclass(frozen=True)
class Pick:
    """One way to run a region. With no schedules, its ops stay as they are written."""

    search: Part
    cost: float  # for a call of its function
    config: Config = field(default_factory=dict)
    layout: Layout | None = None
    schedules: Sequence[Schedule] = ()  # for each kernel of the layout


class Part:
    """What the searches of regions have in common. By itself, it leaves its ops alone."""

    def __init__(self, ops: Sequence[Operation], context: Context) -> None:
        self.ops, self.context = ops, context
        self.options = context.options_at(ops[0])
        self.runs = frequency(ops[0], cpu_target(self.options).costs)
        self.written_cost = self.runs * math.fsum(terms(list(ops), self.options))
        stages = (stage for op in ops for stage in context.survey.stages.get(op, ()))
        self.names = [context.names[stage] for stage in stages if stage in context.names]
        self.knobs: dict[str, tuple[Choice, ...]] = {}
        self.graph: Graph | None = None

    def best(self, pins: Pins) -> list[Pick]:
        """One pick, or several if the pins take the region apart."""
        return self.top(1, pins)[0]

    def top(self, count: int, pins: Pins) -> list[list[Pick]]:
        return [[Pick(self, self.written_cost)]]


def part_of(region: Region, context: Context) -> Part:
    return (OpaqueSearch if region.is_opaque else RegionSearch)(region.ops, context)


def prefixed(name: str, knobs: Mapping[str, T]) -> dict[str, T]:
    return {f"{name}.{knob}": value for knob, value in knobs.items()}


class OpaqueSearch(Part):
    """One op on memrefs that the graph cannot hold, as when its operands may overlap."""

    def __init__(self, ops: Sequence[Operation], context: Context) -> None:
        super().__init__(ops, context)
        self.schedules = context.searches.of_kernel(
            describe(cast(Structured, structured(ops[0])), self.options)
        )
        self.knobs = prefixed(self.names[0], self.schedules.knobs)

    def top(self, count: int, pins: Pins) -> list[list[Pick]]:
        (name,), found = self.names, []
        for schedule in _top(name, self.schedules, count, _of_schedule(pins, name), is_exact=True):
            config = prefixed(name, schedule.config)
            found.append([Pick(self, self.runs * schedule.cost, config, None, [schedule])])
        return found


def _of_schedule(pins: Pins, name: str) -> Config:
    return {k: v for k, v in pins.get(name, {}).items() if k not in (FUSE, RAISE, LAYOUT)}


def _top(name: str, search: Schedules, count: int, pins: Config, is_exact: bool) -> list[Schedule]:
    try:
        return search.top(count, pins if is_exact else search.nearest(pins))
    except Infeasible as error:
        raise Infeasible(f"{name}: {error}") from None


class RegionSearch(Part):
    def __init__(self, ops: Sequence[Operation], context: Context) -> None:
        super().__init__(ops, context)
        survey, options = context.survey, self.options
        self.translation = translation = translate(Region(tuple(ops)), survey, options.fast_math)
        self.graph = grow(translation.terms, options, cpu_target(options))
        classes = Classes(self.graph, translation.terms, [root.term for root in translation.roots])
        self._raisable = {
            op: [context.names.get(s, "") for s in survey.stages[op]]
            for op in ops
            if _is_raisable(op)
        }
        self._apart = lru_cache(maxsize=64)(self._split)
        self._layout = lru_cache(maxsize=256)(
            lambda pins, orders: self.planner.layout(dict(pins), dict(orders))
        )
        # Without a rule of the `raising` family, what it would have raised cuts the region up.
        rules = {
            op: "raise-loop-nest" if isinstance(op, LoopOp) else "decompose-softmax"
            for op in self._raisable
        }
        self._kept = frozenset(
            op for op, rule in rules.items() if not self.graph.saturation.matches.get(rule)
        )
        self.is_whole = classes.is_complete and not self._kept
        if not self.is_whole:
            self.knobs = {k: v for part in self._apart(self._kept) for k, v in part.knobs.items()}
            return
        self.planner = Planner(translation, classes, context.names, context.searches, options)
        self.knobs = dict(self._list_knobs(self.planner.cheapest))
        self._searches = {
            k.job.name: k.search for step in self.planner.cheapest.steps for k in step.kernels
        }

    def _list_knobs(self, layout: Layout) -> Iterator[tuple[str, tuple[Choice, ...]]]:
        planner, roots = (
            self.planner,
            {self.planner.classes.of_term[r.term] for r in self.translation.roots},
        )
        yield from (
            (f"{names[0]}.{RAISE}", (True, False)) for names in self._raisable.values() if names[0]
        )
        for name, value in layout.fused.items():
            number = planner.class_of(name)
            may_inline = (
                number is not None
                and number not in roots
                and "Inline" in planner.classes[number].marks
            )
            choices = dict.fromkeys(
                [NONE, *[INLINE] * may_inline, value, *layout.offers.get(name, ())]
            )
            if len(choices) > 1:
                yield f"{name}.{FUSE}", tuple(choices)
        yield from ((f"{name}.{LAYOUT}", tuple(own)) for name, own in layout.orders.items())
        for kernel in (kernel for step in layout.steps for kernel in step.kernels):
            yield from prefixed(kernel.job.name, kernel.search.knobs).items()

    def _split(self, kept: frozenset[Operation]) -> list[Part]:
        if not kept:  # a limit has stopped the graph before it held the region
            return [Part(self.ops, self.context)]
        parts = [
            part_of(region, self.context) for region in self.context.survey.split(self.ops, kept)
        ]
        left = [op for op in self.ops if not any(op in part.ops for part in parts)]
        return [*parts, *(Part([op], self.context) for op in left)]

    def top(self, count: int, pins: Pins) -> list[list[Pick]]:
        kept = self._kept | {
            op
            for op, names in self._raisable.items()
            if any(pins.get(n, {}).get(RAISE) is False for n in names)
        }
        if kept or not self.is_whole:
            return self._top_apart(kept, count, pins)
        fused = {name: str(own[FUSE]) for name, own in pins.items() if FUSE in own}
        orders = frozenset((name, str(own[LAYOUT])) for name, own in pins.items() if LAYOUT in own)
        layouts = [self._layout(frozenset(fused.items()), orders)]
        found = [[pick] for pick in self._pick(layouts[0], pins, count)]
        if not pins and self.written_cost < found[0][0].cost:
            return (
                self._top_apart(frozenset(self._raisable), count, pins) if self._raisable else found
            )
        for name, value in islice(
            self._variants(layouts[0], fused) if count > 1 else (), _MOST_VARIANTS
        ):
            layout = self._layout(frozenset({**fused, name: value}.items()), orders)
            if all(layout.fused != other.fused for other in layouts):
                layouts.append(layout)
                found += [[pick] for pick in self._pick(layout, pins, count)]
        return sorted(found, key=lambda picks: picks[0].cost)[:count]

    def _top_apart(self, kept: frozenset[Operation], count: int, pins: Pins) -> list[list[Pick]]:
        config = {knob: choices[0] for knob, choices in self.knobs.items()}
        config |= {f"{self._raisable[op][0]}.{RAISE}": False for op in kept if self.is_whole}
        ranked = [
            [(sum(p.cost for p in picks), picks) for picks in part.top(count, pins)]
            for part in self._apart(kept)
        ]
        unused = Pick(self, 0.0, config)  # it only says what the knobs of the whole are
        return [
            [unused, *(p for picks in chosen for p in picks)]
            for _, chosen in cheapest_combinations(ranked, count)
        ]

    def _variants(self, layout: Layout, pinned: Mapping[str, str]) -> Iterator[tuple[str, str]]:
        for knob, choices in self.knobs.items():
            name, _, kind = knob.rpartition(".")
            if kind == FUSE and name not in pinned:
                yield from (
                    (name, str(value)) for value in choices if value != layout.fused.get(name)
                )

    def _pick(self, layout: Layout, pins: Pins, count: int) -> list[Pick]:
        """The cheapest schedules for one layout. That of a last tile has no knobs."""
        main = [(step, kernel) for step in layout.steps for kernel in step.kernels]
        ranked = [
            [
                (kernel.runs * s.cost, s)
                for s in self._schedules(kernel, pins, count, step.loop is None)
            ]
            for step, kernel in main
        ]
        picks = []
        for _, chosen in cheapest_combinations(ranked, count):
            of_name = {kernel.job.name: s for (_, kernel), s in zip(main, chosen, strict=True)}
            schedules, cost = [], sum(step.overhead for step in layout.steps)
            for step in layout.steps:
                own = [of_name[kernel.job.name] for kernel in step.kernels]
                own += [kernel.search.cheapest for kernel in step.last_tile]
                cost += sum(k.runs * s.cost for k, s in zip(step.every_kernel, own, strict=True))
                schedules += own
            picks.append(
                Pick(self, self.runs * cost, self._config(layout, of_name), layout, schedules)
            )
        return picks

    def _schedules(self, kernel: Kernel, pins: Pins, count: int, is_whole: bool) -> list[Schedule]:
        name = kernel.job.name
        own = _of_schedule(pins, name)
        if not own and count == 1:
            return [kernel.search.cheapest]
        # A pin that was meant for the op as written may not suit what it has become.
        is_exact = (
            is_whole and self.planner.is_as_written(kernel.job) and kernel.search.graph is not None
        )
        usual = self._searches.get(name)
        return _top(name, kernel.search, count, own, is_exact and usual in (None, kernel.search))

    def _config(self, layout: Layout, schedules: Mapping[str, Schedule]) -> Config:
        """A value for each listed knob, and for any other that it takes to get this pick again."""
        config: dict[str, Choice] = {knob: choices[0] for knob, choices in self.knobs.items()}
        is_usual = layout is self.planner.cheapest
        for name, value in layout.fused.items():
            if f"{name}.{FUSE}" in config or not is_usual:
                config[f"{name}.{FUSE}"] = value
        config |= {f"{name}.{LAYOUT}": own[0] for name, own in layout.orders.items()}
        for name, schedule in schedules.items():
            config |= prefixed(name, schedule.config)
        return config

    def is_as_written(self, pick: Pick) -> bool:
        """Whether the pick would only write the same ops again."""
        if pick.layout is None or self._raisable or any(s.nest for s in pick.schedules):
            return pick.layout is None
        jobs = [kernel.job for step in pick.layout.steps for kernel in step.kernels]
        is_plain = all(map(self.planner.is_as_written, jobs)) and not any(
            s.loop for s in pick.layout.steps
        )
        return is_plain and len(jobs) == len(self.translation.origins)


def _is_raisable(op: Operation) -> bool:
    return isinstance(op, LoopOp) or op.name == "linalg.softmax"
