"""The search of the wse targets: how each stage of a stencil program exchanges and computes."""

import heapq
import math
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from operator import le

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilesat.egraph.stencils.facts import stencil_graph
from tilesat.egraph.stencils.program import Program
from tilesat.errors import InputError
from tilesat.extract.search import Plan, added
from tilesat.extract.stencils.cost import WseCost
from tilesat.extract.stencils.decisions import decisions, knob, too_large
from tilesat.extract.stencils.graph import StageGraph, StencilGraph, for_export
from tilesat.extract.stencils.plan import WORD, PePlan, StagePlan, plan_stage
from tilesat.extract.stencils.selection import NEIGHBOURS, NOTHING, REDUCTIONS, Choices, select
from tilesat.extract.stencils.terms import as_written
from tilesat.ir.location import error_at
from tilesat.options import Choice, Config, Options
from tilesat.spelling import listed_choice
from tilesat.targets.wse import machine_named

_Choices = tuple[Choices, ...]
_EXCHANGE, _HOPS, _MULTICAST = "exchange", "hops", "multicast"


def column_program(module: ModuleOp, options: Options) -> Program | None:
    """A copy of the program, if the grid has a PE for each of its columns and they can run it."""
    try:
        program = Program(module.clone(), options.fast_math)
    except InputError:
        return None
    machine = machine_named(options.target)
    most = map(min, machine.largest_program, options.grid or machine.largest_program)
    fields = [program.touched[box] for root, box in program.bounds.items() if root in program.used]
    is_short = WORD * sum(box.shape[2] for box in fields) < machine.memory_bytes
    return program if is_short and all(map(le, program.grid.shape, most)) else None


class StencilSearch:
    def __init__(self, program: Program, options: Options) -> None:
        self._cost = WseCost(machine_named(options.target), options)
        self._program = program
        if options.tile is not None:
            raise error_at(
                program.function,
                f"tile is for the cpu targets; on {options.target}, pin {knob(0, 'chunk')} instead",
            )
        graph = StencilGraph(stencil_graph(program, options))
        self.graphs = (for_export(graph, program, self._cost),)
        self._stages = [StageGraph(graph, program, kernel) for kernel in program.kernels]
        self._plans: dict[object, StagePlan] = {}
        self._plain = tuple(Choices(kernel.depth, NOTHING, False) for kernel in program.kernels)
        """What a stage does where it has no knob."""
        hoisting = tuple(replace(choices, hoist=True) for choices in self._plain)
        self._radius = graph.radius
        self.knobs: dict[str, tuple[Choice, ...]] = {}
        if graph.radius:
            self.knobs[_EXCHANGE] = (_HOPS, _MULTICAST)
        for index, plan in enumerate(self._pe_plan(hoisting).stages):
            if len(sizes := graph.chunks[index]) > 1:
                self.knobs[knob(index, "chunk")] = tuple(sizes)
                if self._stages[index].reduces:
                    self.knobs[knob(index, "reduce")] = REDUCTIONS
            if plan.sweeps[0].level < len(plan.kernel.enclosing):
                self.knobs[knob(index, "hoist")] = (True, False)

    @cached_property
    def untouched_cost(self) -> float:
        """The input's own ops, in the chunks that it takes to fit."""
        pairs = zip(self._stages, self._cheapest({_EXCHANGE: _HOPS}), strict=True)
        return sum(self._as_written(stage, choices).total for stage, choices in pairs)

    def check(self, knob: str, value: object) -> Choice:
        return listed_choice(self.knobs, knob, value)

    def best(self, pins: Config) -> Plan:
        return self._plan(self._feasible(pins))

    def top(self, count: int, pins: Config) -> list[Plan]:
        """Outwards from the best, a knob at a time. Each stage adds its own cycles to the cost."""
        first = self._config(self._feasible(pins))
        frontier = [(0.0, 0, first)]
        queued = {tuple(first.values())}
        found: dict[object, _Choices] = {}
        while frontier and len(found) < count:
            config = heapq.heappop(frontier)[2]
            choices = self._pinned(config)
            digest = tuple(stage.digest for stage in self._pe_plan(choices).stages)
            if found.setdefault(digest, choices) is not choices:
                continue
            for neighbour in self._neighbours(config, pins):
                if (key := tuple(neighbour.values())) not in queued:
                    queued.add(key)
                    pe = self._pe_plan(self._pinned(neighbour))
                    if pe.excess <= 0:
                        heapq.heappush(frontier, (pe.cycles, len(queued), neighbour))
        return sorted(map(self._plan, found.values()), key=lambda plan: plan.cost)

    def pe_plan(self, plan: Plan) -> PePlan:
        """What each PE does under `plan`, as the CSL writer takes it."""
        return self._pe_plan(self._pinned(plan.config))

    def _neighbours(self, config: Config, pins: Config) -> Iterator[dict[str, Choice]]:
        for name, values in self.knobs.items():
            if name in pins:
                continue
            if name.endswith(".chunk"):
                size = int(config[name])
                even = _even_chunks(len(values))
                near = bisect_left(even, size)
                values = (size - 1, size + 1, *even[max(near - 1, 0) : near + 2])
            yield from ({**config, name: v} for v in values if v in self.knobs[name])

    def _cheapest(self, pins: Config) -> _Choices:
        """Hoisting takes memory that chunks could use, so try doing without, stage by stage."""
        if _EXCHANGE in self.knobs and _EXCHANGE not in pins:
            ways = (self._cheapest({**pins, _EXCHANGE: way}) for way in self.knobs[_EXCHANGE])
            return min(ways, key=self._rank)
        free = [name for name in self.knobs if name.endswith(".hoist") and name not in pins]
        tried = [{**pins, **dict.fromkeys(free, hoist)} for hoist in (True, False)]
        best = min(map(self._fitted, tried), key=self._rank)
        for name in free:
            config = self._config(best)
            hoists = {other: config[other] for other in free} | {name: not config[name]}
            best = min(best, self._fitted({**pins, **hoists}), key=self._rank)
        return best

    def _feasible(self, pins: Config) -> _Choices:
        choices = self._cheapest(pins)
        if (pe := self._pe_plan(choices)).excess > 0:
            raise too_large(pe, bool(pins))
        return choices

    def _rank(self, choices: _Choices) -> tuple[int, float]:
        pe = self._pe_plan(choices)
        return max(pe.excess, 0), pe.cycles

    def _fitted(self, pins: Config) -> _Choices:
        """The cheapest that fits, or else the smallest. The stages share one scratch buffer."""
        choices = self._pinned(pins)
        room = self._cost.machine.memory_bytes // WORD
        while True:
            for index in range(len(choices)):
                choices = self._within(choices, index, room, pins)
            pe = self._pe_plan(choices)
            if pe.excess <= 0 or pe.scratch_words > room:
                return choices
            room = pe.scratch_words - math.ceil(pe.excess / WORD)

    def _within(self, choices: _Choices, index: int, room: int, pins: Config) -> _Choices:
        """`choices`, with the cheapest for one stage that needs at most `room` words of scratch."""

        def changed(chunk: Choice, reduce: Choice) -> _Choices:
            stage = replace(choices[index], chunk=int(chunk), reduce=str(reduce))
            return (*choices[:index], stage, *choices[index + 1 :])

        def rank(trial: _Choices) -> tuple[int, float]:
            plan = self._stage_plans(trial[: index + 1])[index]
            return max(plan.scratch_words - room, 0), plan.total

        chunk, reduce = knob(index, "chunk"), knob(index, "reduce")
        is_free = chunk in self.knobs and chunk not in pins
        sizes = _even_chunks(len(self.knobs[chunk]))[::-1] if is_free else [choices[index].chunk]
        reductions = [pins[reduce]] if reduce in pins else self.knobs.get(reduce, (NOTHING,))
        trials = []
        for reduction in reductions:
            row = [changed(size, reduction) for size in sizes]
            if self._cost.options.cost is None:  # then fewer chunks are always cheaper
                fits = rank(row[0])[0] == 0
                largest = 0 if fits else bisect_left(row, True, key=lambda c: rank(c)[0] == 0)
                row = [row[min(largest, len(row) - 1)]]
            trials += row
        return min(trials, key=rank)

    def _pinned(self, pins: Config) -> _Choices:
        return tuple(
            Choices(
                int(pins.get(knob(index, "chunk"), stage.chunk)),
                str(pins.get(knob(index, "reduce"), stage.reduce)),
                bool(pins.get(knob(index, "hoist"), stage.hoist)),
                self._radius * (pins.get(_EXCHANGE) == _MULTICAST),
            )
            for index, stage in enumerate(self._plain)
        )

    def _config(self, choices: _Choices) -> dict[str, Choice]:
        values = {
            knob(index, name): value
            for index, stage in enumerate(choices)
            for name, value in vars(stage).items()
        }
        values[_EXCHANGE] = _MULTICAST if choices[0].radius else _HOPS
        return {name: values[name] for name in self.knobs}

    def _plan(self, choices: _Choices) -> Plan:
        pe, config = self._pe_plan(choices), self._config(choices)
        rules = [
            graph.rules_behind(pe.stages[index].terms, index, choices[index].chunk, pe.radius)
            for index, graph in enumerate(self._stages)
        ]
        causes = added((1.0, stage.cycles) for stage in pe.stages)
        return Plan(config, pe.cycles, decisions(pe, config, rules), causes)

    def _pe_plan(self, choices: _Choices) -> PePlan:
        return PePlan(self._program, self._stage_plans(choices), self._cost.machine)

    def _stage_plans(self, choices: _Choices) -> list[StagePlan]:
        ready: dict[SSAValue, int] = {}
        plans = []
        for graph, choice in zip(self._stages, choices, strict=False):
            kernel = graph.kernel
            if choice.chunk == kernel.depth:
                choice = replace(choice, reduce=NOTHING)
            reads = [read.buffer for each in kernel.stage.assignments for read in each.reads]
            key = (graph, choice, tuple(map(ready.get, reads)))
            if key not in self._plans:
                self._plans[key] = self._stage_plan(graph, choice, ready)
            plans.append(self._plans[key])
            ready |= plans[-1].ready
        return plans

    def _stage_plan(
        self, stage: StageGraph, choices: Choices, ready: Mapping[SSAValue, int]
    ) -> StagePlan:
        """Selection only estimates what shared values cost, so the input gets its chance too."""
        terms = select(stage, choices, ready, self._cost)
        plans = [plan_stage(self._program, stage.kernel, terms, choices, self._cost)]
        if choices.reduce != NEIGHBOURS:
            plans.append(self._as_written(stage, choices))
        return min(plans, key=lambda plan: plan.total)

    def _as_written(self, stage: StageGraph, choices: Choices) -> StagePlan:
        terms = as_written(self._program.expressions, stage.kernel, choices.reduce != NOTHING)
        return plan_stage(self._program, stage.kernel, terms, choices, self._cost)


def _even_chunks(depth: int) -> list[int]:
    """For each number of chunks the smallest size that gives it, in rising order."""
    return sorted({-(-depth // count) for count in range(1, depth + 1)})
