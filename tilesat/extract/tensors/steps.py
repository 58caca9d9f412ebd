"""From jobs to steps: each job's schedule search, and the tile loops that jobs share."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tilesat.egraph.tensors.regions import FEWEST_POINTS, LONG_LOOP
from tilesat.egraph.tensors.sizes import Shape, estimated, volume
from tilesat.errors import Infeasible
from tilesat.extract.nests.nest import Loop
from tilesat.extract.nests.search import Schedule, Schedules
from tilesat.extract.tensors.forms import Call, call_of
from tilesat.extract.tensors.jobs import Buffer, Job
from tilesat.extract.tensors.prices import Searches
from tilesat.extract.tensors.tiles import TileLoop, loops_ending
from tilesat.options import Options
from tilesat.targets import cpu_target

NONE, INLINE, JOINED, REGISTERS = "none", "inline", "joined", "registers"
TILE_LOOP = re.compile(r"([\w.]+)@((?:d\d+:1,)*)d(\d+):([1-9]\d{0,17})")

_OUTWEIGHED = 512  # times the points of a short job, for a neighbour to make it negligible
_LONG_FOLD = 2**27  # points; with fewer, searching for a constant's schedule takes longer
_FEW_ROWS, _MOST_VERSIONS = 2, 2
_DEEPEST = 3  # tile loops
_WORTH_A_SEARCH = 0.01  # of the cycles of a region's distinct jobs, for a tile loop to promise

Users = Mapping[Buffer, Sequence[int]]
"""The positions of the jobs that use each buffer."""


class Version(NamedTuple):
    """Another schedule of a kernel, for the calls in which the product of some sizes is small."""

    sizes: Shape
    most: int
    schedule: Schedule


@dataclass(frozen=True)
class Kernel:
    job: Job
    call: Call
    search: Schedules
    runs: float = 1.0  # in one run of the region, on one thread
    find_versions: Callable[[], Sequence[Version]] = tuple

    @cached_property
    def versions(self) -> Sequence[Version]:
        """Smallest first. Only a kernel that is chosen has them searched."""
        return self.find_versions()


@dataclass(frozen=True)
class Step:
    """A job by itself, or a tile loop with the kernels of its whole tiles and of its last."""

    kernels: tuple[Kernel, ...]
    loop: TileLoop | None = None
    last_tile: tuple[Kernel, ...] = ()
    threads: int = 1
    overhead: float = 0.0

    @property
    def every_kernel(self) -> tuple[Kernel, ...]:
        return self.kernels + self.last_tile

    @cached_property
    def cost(self) -> float:
        return self.overhead + sum(k.runs * k.search.cheapest.cost for k in self.every_kernel)


class StepMaker:
    def __init__(
        self,
        jobs: Sequence[Job],
        searches: Searches,
        options: Options,
        constant_bytes: int,
        is_folding: bool,
    ) -> None:
        self._searches, self._options, self._constant_bytes = searches, options, constant_bytes
        self._target, self._is_folding = cpu_target(options), is_folding
        self._unknown = self._target.costs.unknown_extent
        points = [volume(job.extents, self._unknown) for job in jobs]
        self._is_awake = options.threads > 1 and sum(n >= LONG_LOOP for n in points) > 2
        distinct = {(job.extents, len(job.steps)): n for job, n in zip(jobs, points, strict=True)}
        peak = self._target.fma_ports * self._target.vector_bytes / 4
        self._negligible = _WORTH_A_SEARCH * sum(distinct.values()) / peak
        self._small = {
            job.name
            for n, (job, own) in enumerate(zip(jobs, points, strict=True))
            if (own < LONG_LOOP and own * _OUTWEIGHED <= max(points[max(0, n - 4) : n + 5]))
            or (is_folding and (job.is_parallel or own < _LONG_FOLD))
            or job.gate is not None
        }

    def is_small(self, job: Job) -> bool:
        """Whether no schedule of it could matter, so that it gets no search."""
        return job.name in self._small or volume(job.extents, self._unknown) < FEWEST_POINTS

    def alone(self, job: Job) -> Step:
        runs = 1.0 if job.gate is None else 0.0
        return Step((self._kernel(job.without_quotients(), self._options.threads, runs),))

    def _kernel(self, job: Job, threads: int, runs: float) -> Kernel:
        call, options = call_of(job), self._options

        def search(guesses: Sequence[int]) -> Schedules:
            return self._searches.of_form(
                call.form,
                options.fast_math,
                threads,
                self._constant_bytes,
                self.is_small(job),
                tuple(max(2, guess) for guess in guesses),  # a loop of 1 would be no loop
                frozenset(),
                self._is_awake and threads > 1,
            )

        dynamic = tuple(size for size in job.extents if size.terms)
        calls = [
            [estimated(size, self._unknown, n) for size in job.extents]
            for n in range(len(options.expect) if dynamic else 0)
        ]
        usual = search(calls[-1] if calls else ())

        def versions() -> Iterator[Version]:
            if calls:
                for small, large in pairwise(calls):
                    pairs = zip(job.extents, small, large, strict=True)
                    between = math.isqrt(math.prod(a * b for n, a, b in pairs if n.terms))
                    yield Version(dynamic, between, search(small).cheapest)
            elif _pays_up_front(usual.cheapest):
                extents, reduced = usual.cheapest.kernel.extents, job.reduced(job.writes[0])
                rows = [n for n in job.loops if job.extents[n].terms and n not in reduced]
                for loop in rows[:_MOST_VERSIONS]:
                    few = (*extents[:loop], _FEW_ROWS, *extents[loop + 1 :])
                    yield Version((job.extents[loop],), 2 * _FEW_ROWS, search(few).cheapest)

        def distinct() -> list[Version]:
            found = list(versions())
            while found and found[-1].schedule.nest == usual.cheapest.nest:
                found.pop()
            return found

        return Kernel(job, call, usual, runs, distinct if dynamic else tuple)

    def grouped(
        self,
        jobs: list[Job],
        pins: Mapping[str, str],
        may_be_tiled: Callable[[Buffer], bool],
        offers: defaultdict[str, list[str]],
    ) -> list[Step]:
        """From the last job back, each takes the best tile loop that ends with it, if that pays."""
        users: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, job in enumerate(jobs):
            for use in job.uses:
                users[use.buffer].append(position)
        asked = {f[1]: f for value in pins.values() if (f := TILE_LOOP.fullmatch(value))}
        steps, end = list[Step](), len(jobs) - 1
        while end >= 0:
            step, job = None, jobs[end]
            is_offered = not self._is_folding and any(may_be_tiled(use.buffer) for use in job.uses)
            if (label := asked.get(job.name)) and pins.get(job.name, label[0]) == label[0]:
                step = self._pinned_loop(jobs, end, users, pins, label)
            elif (
                is_offered
                and job.name not in pins
                and (loop := self._best_loop(jobs, end, users, pins))
            ):
                loops = [loop, *loop.taller()]
                for each in loop.jobs:
                    offers[each.name] += [other.label for other in loops]
                step = self._if_cheaper(loops)
            steps.append(step or self.alone(job))
            end -= len(steps[-1].kernels)
        return steps[::-1]

    def _if_cheaper(self, loops: Sequence[TileLoop]) -> Step | None:
        """The best of some loops of the same jobs, if it beats the jobs by themselves."""
        first, target = loops[0], self._target
        if self._options.cost is None and first.promise(target) < self._negligible:
            return None
        step = min(map(self._tiled, loops), key=lambda step: step.cost)
        apart = sum(self.alone(job).cost for job in first.jobs) + first.spared(target)
        return step if step.cost < apart else None

    def _pinned_loop(
        self, jobs: list[Job], end: int, users: Users, pins: Mapping[str, str], label: re.Match[str]
    ) -> Step | None:
        dims = [*map(int, re.findall(r"d(\d+)", label[2])), int(label[3])]
        size, extents = int(label[4]), jobs[end].extents
        if max(dims) >= len(extents):
            raise Infeasible(
                f"no loop can be {label[0]}: {label[1]} has only {len(extents)} dimensions"
            )
        found = None
        for levels in zip(*(loops_ending(jobs, end, dim, users) for dim in dims), strict=False):
            loop: TileLoop | None = levels[0]
            for inner in levels[1:]:
                loop = loop and loop.around(inner)
            if loop is None or (pin := pins.get(loop.jobs[0].name)) not in (None, label[0], INLINE):
                break
            found = loop if pin or len(loop.jobs) <= 2 else found
        is_one_tile = len(dims) == 1 and size >= (extents[dims[0]].static or math.inf)
        return None if found is None or is_one_tile else self._tiled(replace(found, size=size))

    def _best_loop(
        self, jobs: list[Job], end: int, users: Users, pins: Mapping[str, str]
    ) -> TileLoop | None:
        by_length = defaultdict[int, list[TileLoop]](list)
        for dim in range(len(jobs[end].extents)):
            for loop in loops_ending(jobs, end, dim, users):
                if loop.jobs[0].name in pins:
                    break
                by_length[len(loop.jobs)] += [loop] * (len(loop.jobs) > 1)
        best, most = None, 0.0
        for length, plain in by_length.items():
            for loop in (loops := list(plain)):
                if len(loop.outer) + 1 < _DEEPEST and loop.overflows(self._target):
                    later = (inner for inner in plain if inner.dims[-1] > loop.dims[-1])
                    loops += filter(None, map(loop.around, later))
                # A job that only starts a small buffer off gains nothing, but belongs inside.
                sized = loop.sized(self._target)
                if sized and (promise := sized.promise(self._target) + length) > most:
                    best, most = sized, promise
        return best

    def _tiled(self, loop: TileLoop) -> Step:
        target, costs = self._target, self._target.costs
        rounds, trips = loop.rounds(target), loop.trips(target)
        tiles = rounds * int(trips)
        threads = min(self._options.threads if loop.is_parallel else 1, max(1, tiles))
        speedup = tiles / math.ceil(tiles / threads) if tiles else 1.0
        inner = 1 if threads > 1 else self._options.threads
        whole = tuple(self._kernel(job, inner, tiles / speedup) for job in loop.whole_tiles)
        share = loop.size / 2 / self._unknown if loop.extent.terms else 1.0
        last = tuple(self._kernel(job, inner, rounds * share) for job in loop.last_tile)
        fork = (costs.handover if self._is_awake else costs.fork) * (threads > 1)
        details = {
            "trips": rounds * math.ceil(trips),
            "size": loop.size,
            "stages": len(loop.jobs),
            "threads": threads,
        }
        cycles = self._options.price("Loop", details, loop.overhead(target) / speedup + fork)
        return Step(whole, loop, last, threads, cycles)


def _pays_up_front(schedule: Schedule) -> bool:
    """Whether it packs an operand or starts threads, which few rows cannot earn back."""
    steps = schedule.nest.steps if schedule.nest else ()
    return any(not isinstance(step, Loop) or step.is_parallel for step in steps)
