"""A whole program under one choice: its steps, its cycles and its bytes."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from xdsl.ir import SSAValue

from tilesat.egraph.wafer.facts import shape_id
from tilesat.egraph.wafer.kernels import Access, Array, Kernel, Program
from tilesat.extract.search import added
from tilesat.extract.wafer import memory
from tilesat.extract.wafer.conversions import Conversions
from tilesat.extract.wafer.cost import WaferCost, frequency
from tilesat.extract.wafer.graph import Nest, Tile, WaferGraph
from tilesat.extract.wafer.layouts import EVERY, FIRST, Grid, Layout, storage_of
from tilesat.extract.wafer.planning import Bodies, Planner
from tilesat.extract.wafer.steps import (
    Broadcast,
    Buffer,
    Compute,
    Link,
    Reduce,
    Relay,
    Shift,
    Step,
    flattened,
    queues_for_links,
)
from tilesat.options import Options
from tilesat.targets.wse import Machine

LONGEST_LOOP = 2**15 - 1
"""A PE counts its points in 16 bits."""


class Choice(NamedTuple):
    grid: Grid
    methods: tuple[str, ...]
    """In the order of `WaferGraph.methods`."""
    homes: tuple[Layout, ...]
    """In the order of `Model.arrays`."""
    nests: tuple[Nest, ...]
    tiles: tuple[Tile, ...]


@dataclass(frozen=True)
class Part:
    """The steps of one kernel, or those that spread what the host has sent."""

    steps: tuple[Step, ...]
    scratch: tuple[Buffer, ...]
    cycles: Mapping[str, float]
    """Of one run, by what they are spent on."""
    links: frozenset[Link]
    code_bytes: int
    overflow: int
    """By how many points its loops are too long to count."""


class Model:
    """A program and its alternatives, with what has been worked out about them so far."""

    def __init__(self, program: Program, graph: WaferGraph, machine: Machine, options: Options):
        self.program, self.graph, self.machine, self._options = program, graph, machine, options
        used = {access.array for kernel in program.kernels for access in kernel.accesses}
        kept = (a for a in program.arrays.values() if a in used or a.is_returned or a.is_swapped)
        self.arrays = list(dict.fromkeys(kept))
        self.frequencies = [frequency(kernel.op) for kernel in program.kernels]
        self.lifetimes = memory.lifetimes(program)
        self.control_bytes = memory.control_code_bytes(program, machine)
        self.control_cycles = self.cost((1, 1)).control(program.function)
        self._bodies = Bodies(program)
        self._alike = {_form(array): array for array in self.arrays}
        self._conversions = lru_cache(1 << 10)(self._new_conversions)
        self.part = lru_cache(1 << 13)(self._part)
        self.spreading = lru_cache(1 << 13)(self._spreading)

    def cost(self, grid: Grid) -> WaferCost:
        return WaferCost(self.machine, self._options, grid)

    def conversions(self, array: Array, grid: Grid) -> Conversions:
        return self._conversions(self._alike[_form(array)], grid)

    def _new_conversions(self, array: Array, grid: Grid) -> Conversions:
        graph, shape = self.graph, shape_id(array)
        layouts, changes = graph.layouts[shape], graph.changes[shape]
        return Conversions(array, layouts, changes, graph.methods, self.cost(grid))

    def planner(self, kernel: Kernel, grid: Grid, methods: tuple[str, ...]) -> Planner:
        chosen = dict(zip(self.graph.methods, methods, strict=True))
        return Planner(kernel, grid, chosen, self._bodies, lambda a: self.conversions(a, grid))

    def _part(
        self,
        kernel: Kernel,
        grid: Grid,
        methods: tuple[str, ...],
        nest: Nest,
        tile: Tile,
        homes: tuple[Layout, ...],
    ) -> Part:
        """`homes` are those of the kernel's operands."""
        planner = self.planner(kernel, grid, methods)
        planner.plan(nest, tile, {a.array: h for a, h in zip(kernel.accesses, homes, strict=True)})
        return self.priced(planner, grid)

    def _spreading(self, array: Array, grid: Grid, methods: tuple[str, ...], home: Layout) -> Part:
        """The host sends each element once. The PEs hand it to the others that hold it."""
        planner = self.planner(self.program.kernels[0], grid, methods)
        for root in given_roots(self.program, array):
            planner.spread(planner.home(Access(array, root, ()), home), home)
        return self.priced(planner, grid)

    def priced(self, planner: Planner, grid: Grid) -> Part:
        steps, cost = tuple(planner.steps), self.cost(grid)
        every = flattened(steps)
        loops = [loop for step in every if isinstance(step, Compute) for loop in step.loops]
        counted = [loop.cuts[0].block if loop.cuts else len(loop.points) for loop in loops]
        return Part(
            steps,
            tuple(planner.scratch),
            added((1.0, cost.step(step)) for step in steps),
            frozenset(s.link for s in every if isinstance(s, Shift | Broadcast | Reduce | Relay)),
            sum(memory.step_code_bytes(step, self.machine) for step in every),
            max([0, *(points - LONGEST_LOOP for points in counted)]),
        )


def _form(array: Array) -> object:
    return array.shape, array.frames, array.halos, array.element_bytes


def given_roots(program: Program, array: Array) -> list[SSAValue]:
    """The buffers of the array that the host fills."""
    return [r for r in array.roots if r in program.constants or r in program.function.args]


class WaferPlan:
    def __init__(self, model: Model, choice: Choice) -> None:
        self.model, self.choice = model, choice
        self.program, self.machine, self.grid = model.program, model.machine, choice.grid
        self.homes = homes = dict(zip(model.arrays, choice.homes, strict=True))
        grid, methods = choice.grid, choice.methods
        self.spreading = [
            model.spreading(array, grid, methods, home)
            for array, home in homes.items()
            if array.is_given and EVERY in home.shares
        ]
        self.parts = [
            model.part(k, grid, methods, nest, tile, tuple(homes[a.array] for a in k.accesses))
            for k, nest, tile in zip(self.program.kernels, choice.nests, choice.tiles, strict=True)
        ]
        self._weighted = weighted = [(1.0, part) for part in self.spreading]
        weighted += zip(model.frequencies, self.parts, strict=True)
        self.causes = added((runs, part.cycles) for runs, part in weighted)
        self.causes["scalars"] = model.control_cycles
        self.cycles = sum(self.causes.values())
        self.links = sorted({link for _, part in weighted for link in part.links})

    def home(self, root: SSAValue) -> Buffer:
        array = self.program.arrays[root]
        return Buffer(root, array, storage_of(array, self.homes[array], self.grid))

    def host_shares(self, array: Array) -> Layout:
        """Which PEs the host copies the array to and from."""
        return self.homes[array].replaced(EVERY, FIRST)

    @property
    def residents(self) -> list[Buffer]:
        return [self.home(root) for a in self.homes if memory.is_resident(a) for root in a.roots]

    @cached_property
    def arenas(self) -> memory.Arenas:
        buffers = [(self.home(root), *alive) for root, alive in self.model.lifetimes.items()]
        buffers += [(b, time, time) for time, part in enumerate(self.parts) for b in part.scratch]
        return memory.share_memory(buffers)

    @cached_property
    def memory(self) -> dict[str, int]:
        """The bytes of one PE, by what takes them."""
        code = sum(part.code_bytes for part in (*self.spreading, *self.parts))
        return {
            "arguments and results": sum(b.bytes + memory.PER_VARIABLE for b in self.residents),
            "intermediate arrays and receive buffers": sum(self.arenas.sizes.values()),
            "code and variables (estimated)": code + self.model.control_bytes,
            "the SDK's runtime (estimated)": self.machine.runtime_bytes,
        }

    @property
    def missing_queues(self) -> int:
        return max(len(self.links) - len(queues_for_links(self.machine)), 0)

    @cached_property
    def excess(self) -> int:
        """By how much the program is too large. It fits if this is 0."""
        overflow = sum(part.overflow for part in self.parts)
        return (
            max(sum(self.memory.values()) - self.machine.memory_bytes, 0)
            + overflow
            + self.missing_queues
        )

    @property
    def rank(self) -> tuple[int, float, int]:
        """Lower is better. Of two that take as long, the one on fewer PEs is."""
        return self.excess, round(self.cycles, 3), self.grid[0] * self.grid[1]

    @property
    def digest(self) -> object:
        """The same for choices that give the same program."""
        steps = tuple((runs, step) for runs, part in self._weighted for step in part.steps)
        return self.grid, steps, tuple(buffer.storage for buffer in self.residents)
