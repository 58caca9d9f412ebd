"""The search of the wse targets for programs whose arrays are cut into blocks."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from xdsl.dialects import func

from tilesat.egraph.wafer.facts import SIDES, shape_id, wafer_graph
from tilesat.egraph.wafer.reading import read_program
from tilesat.extract.search import Plan
from tilesat.extract.wafer.assignment import Allowed, Assignment
from tilesat.extract.wafer.decisions import decisions, too_large
from tilesat.extract.wafer.graph import POINTS, Nest, Tile, WaferGraph
from tilesat.extract.wafer.layouts import EVERY, PARTIAL, Grid
from tilesat.extract.wafer.plan import Choice, Model, WaferPlan
from tilesat.ir.location import error_at
from tilesat.options import Choice as Value
from tilesat.options import Config, Options
from tilesat.spelling import listed_choice
from tilesat.targets.wse import machine_named

_FIRST_SIDES = (2, 8, 32, 128)
"""Square grids that the search starts from, beside the largest and those with one row or column."""
_GROWTH = (0.5, 0.75, 0.9, 1.1, 1.33, 2)
_CLIMBED = 3
"""From how many of the best starts the grid is improved."""


class _Knob(NamedTuple):
    part: int
    index_: int
    """With `part`, where its value is in a `Choice`."""
    values: dict[Value, Any]


class WaferSearch:
    def __init__(self, function: func.FuncOp, options: Options) -> None:
        machine = machine_named(options.target)
        if options.tile is not None:
            raise error_at(function, f"tile is for the cpu targets; on {machine.name}, set grid")
        program = read_program(function, options.fast_math)
        self._is_bounded = options.grid is not None
        width, height = map(min, machine.largest_program, options.grid or machine.largest_program)
        graph = WaferGraph(wafer_graph(program, (width, height), options))
        self.graphs = (graph.for_export([kernel.name for kernel in program.kernels]),)
        self._model = model = Model(program, graph, machine, options)
        self._frames = sorted({frame for kernel in program.kernels for frame in kernel.frames})
        numbers = range(len(program.kernels))
        self._every = Allowed(
            graph.sizes,
            list(graph.methods.values()),
            [
                [home for home in graph.layouts[shape_id(array)] if PARTIAL not in home.shares]
                for array in model.arrays
            ],
            [graph.nests[number] for number in numbers],
            [graph.tiles[number] for number in numbers],
        )
        self._knobs = {name: knob for name, knob in self._name_knobs() if len(knob.values) > 1}
        self.knobs = {name: tuple(knob.values) for name, knob in self._knobs.items()}

    def _name_knobs(self) -> Iterator[tuple[str, _Knob]]:
        model = self._model
        kernels, arrays = model.program.kernels, model.arrays
        names: list[tuple[Sequence[str], Callable[[int, Any], Value]]] = [
            ([f"grid.{side}" for side in SIDES], lambda n, size: size),
            (list(map(str, model.graph.methods)), lambda n, method: method),
            ([f"{array.name}.layout" for array in arrays], lambda n, home: home.name(arrays[n])),
            ([f"{kernel.name}.pes" for kernel in kernels], lambda n, nest: str(nest)),
            ([f"{kernel.name}.tile" for kernel in kernels], lambda n, tile: str(tile)),
        ]
        for part, (knobs, spell) in enumerate(names):
            for n, name in enumerate(knobs):
                yield name, _Knob(part, n, {spell(n, each): each for each in self._every[part][n]})

    @cached_property
    def untouched_cost(self) -> float:
        """The input's loops as they are written, on one PE, were its memory large enough."""
        every, kernels = self._every, len(self._model.program.kernels)
        methods = tuple(each[0] for each in every.methods)
        homes = tuple(each[0] for each in every.homes)
        nests, tiles = (Nest((EVERY, EVERY)),) * kernels, (Tile(POINTS),) * kernels
        return WaferPlan(self._model, Choice((1, 1), methods, homes, nests, tiles)).cycles

    def check(self, knob: str, value: object) -> Value:
        return listed_choice(self.knobs, knob, value)

    def best(self, pins: Config) -> Plan:
        return self._reported(self._found(pins)[0])

    def top(self, count: int, pins: Config) -> list[Plan]:
        """Outwards from the best of each start and of each nest, a knob at a time."""
        allowed, starts = self._allowed(pins), self._found(pins)
        assignment = Assignment(self._model, allowed, *starts[0].choice[:2])
        hottest = sorted(range(len(allowed.nests)), key=lambda k: -self._cycles(starts[0], k))
        others = [assignment.best((k, nest)) for k in hottest[:2] for nest in allowed.nests[k]]
        queued = set[Choice]()
        frontier: list[tuple[object, int, WaferPlan]] = []

        def offer(plans: Iterable[WaferPlan]) -> None:
            for plan in plans:
                if plan.choice not in queued and plan.rank >= starts[0].rank and not plan.excess:
                    queued.add(plan.choice)
                    heapq.heappush(frontier, (plan.rank, len(queued), plan))

        offer([*starts, *others])
        found: dict[object, WaferPlan] = {}
        while frontier and len(found) < count:
            plan = heapq.heappop(frontier)[2]
            if found.setdefault(plan.digest, plan) is plan:
                near = (
                    c for c in self._neighbours(plan.choice, allowed, range(5)) if c not in queued
                )
                offer(WaferPlan(self._model, choice) for choice in near)
        return [self._reported(plan) for plan in sorted(found.values(), key=lambda p: p.rank)]

    def wafer_plan(self, plan: Plan) -> WaferPlan:
        """What each PE does under `plan`, as the lowering takes it."""
        return self._found(plan.config)[0]

    def _cycles(self, plan: WaferPlan, kernel: int) -> float:
        return self._model.frequencies[kernel] * sum(plan.parts[kernel].cycles.values())

    def _allowed(self, pins: Config) -> Allowed:
        parts: list[list[Any]] = [list(part) for part in self._every]
        for name, value in pins.items():
            part, index, values = self._knobs[name]
            parts[part][index] = [values[value]]
        return Allowed(*parts)

    def _found(self, pins: Config) -> list[WaferPlan]:
        """Plans that no small change improves, the best first."""
        allowed = self._allowed(pins)
        if all(len(each) == 1 for part in allowed for each in part):
            only: list[Any] = [tuple(each[0] for each in part) for part in allowed]
            plans = [WaferPlan(self._model, Choice(*only))]
        else:
            methods = tuple("multicast" if "multicast" in m else m[0] for m in allowed.methods)
            starts = [self._assigned(allowed, grid, methods) for grid in self._first_grids(allowed)]
            starts.sort(key=lambda plan: plan.rank)
            plans = [self._climbed(plan, allowed) for plan in starts[:_CLIMBED]]
            plans.sort(key=lambda plan: plan.rank)
        if plans[0].excess:
            raise too_large(plans[0], bool(pins), self._is_bounded)
        return plans

    def _assigned(self, allowed: Allowed, grid: Grid, methods: tuple[str, ...]) -> WaferPlan:
        plan = Assignment(self._model, allowed, grid, methods).best()
        return self._improved(plan, allowed, [1])

    def _climbed(self, plan: WaferPlan, allowed: Allowed) -> WaferPlan:
        """Improve the grid for the layouts, and the layouts for the grid, by turns."""
        while (better := self._improved(plan, allowed, [0, 1])).choice[:2] != plan.choice[:2]:
            plan = min(better, self._assigned(allowed, *better.choice[:2]), key=lambda p: p.rank)
        return self._improved(plan, allowed, range(5))

    def _improved(self, plan: WaferPlan, allowed: Allowed, parts: Iterable[int]) -> WaferPlan:
        """Change one knob of those parts of the choice at a time, for as long as that helps."""
        knobs = [(part, index) for part in parts for index in range(len(allowed[part]))]
        while True:
            before = plan
            for part, index in knobs:
                near = self._changed(plan.choice, allowed, part, index)
                for other in (WaferPlan(self._model, choice) for choice in near):
                    is_worth_sizing = plan.excess or other.cycles < plan.cycles + 1e-3
                    if is_worth_sizing and other.rank < plan.rank:
                        plan = other
            if plan is before:
                return plan

    def _neighbours(
        self, choice: Choice, allowed: Allowed, parts: Iterable[int]
    ) -> Iterator[Choice]:
        for part in parts:
            for index in range(len(allowed[part])):
                yield from self._changed(choice, allowed, part, index)

    def _changed(self, choice: Choice, allowed: Allowed, part: int, index: int) -> Iterator[Choice]:
        values: Iterable[Any] = allowed[part][index]
        old: Sequence[Any] = choice[part]
        if part == 0:
            values = self._near(old[index], old[1 - index], allowed.sizes[index])
        for value in values:
            if value != old[index]:
                yield choice._replace(
                    **{choice._fields[part]: (*old[:index], value, *old[index + 1 :])}
                )

    def _near(self, size: int, across: int, sizes: Sequence[int]) -> list[int]:
        """Other sizes for a side, and for each the fewest PEs that give blocks as small."""
        near = {1, size - 1, size, size + 1, *(round(size * factor) for factor in _GROWTH)}
        near = {min(max(n, sizes[0]), sizes[-1]) for n in near}
        for frame in (n for whole in self._frames for n in (whole, -(-whole // across))):
            near |= {-(-frame // -(-frame // n)) for n in near if n != size}
            near.add(-(-frame // max(-(-frame // size) - 1, 1)))
        return sorted(near.intersection(sizes))

    def _first_grids(self, allowed: Allowed) -> list[Grid]:
        useful = max(self._frames, default=1)

        def nearest(wanted: int, sizes: Sequence[int]) -> int:
            return min(sizes, key=lambda size: abs(size - min(wanted, useful)))

        wanted = [(side, side) for side in (useful, *_FIRST_SIDES)] + [
            (useful, 1),
            (1, useful),
            (1, 1),
        ]
        columns, rows = allowed.sizes
        return list(dict.fromkeys((nearest(x, columns), nearest(y, rows)) for x, y in wanted))

    def _reported(self, plan: WaferPlan) -> Plan:
        config = {
            name: next(
                spelled for spelled, each in values.items() if each == plan.choice[part][index]
            )
            for name, (part, index, values) in self._knobs.items()
        }
        return Plan(config, plan.cycles, decisions(plan, config), plan.causes)
