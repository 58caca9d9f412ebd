"""The kernels of one region under some `fuse` pins: selection, jobs, joins and tile loops."""

from __future__ import annotations

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilesat.egraph.tensors.access import axes
from tilesat.egraph.tensors.regions import FEWEST_POINTS, LONG_LOOP
from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.egraph.tensors.sizes import volume
from tilesat.egraph.tensors.stages import Stage, is_tensor
from tilesat.egraph.tensors.translation import Origin, Root, Translation
from tilesat.errors import Infeasible
from tilesat.extract.nests.search import Schedules
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.copies import without_copies
from tilesat.extract.tensors.forms import Call, call_of
from tilesat.extract.tensors.jobs import Buffer, Job, Use
from tilesat.extract.tensors.joining import with_joins
from tilesat.extract.tensors.kernels import JobWriter
from tilesat.extract.tensors.prices import Searches
from tilesat.extract.tensors.roofline import Roofline
from tilesat.extract.tensors.selection import FOLDED, REDUCTIONS, Selection, Selector
from tilesat.extract.tensors.tiles import TileLoop, loops_ending
from tilesat.options import Options
from tilesat.targets import cpu_target

NONE, INLINE, JOINED = "none", "inline", "joined"
TILE_LOOP = re.compile(r"([\w.]+)@d(\d+):([1-9]\d{0,17})")
_OUTWEIGHED = 512  # times the points of a short job, for a neighbour to make it negligible
_MOST_ROUNDS, _MOST_ROUNDS_FOR_A_USER = 3, 24  # of selecting, and pricing what was selected
_DOUBT = 0.95  # a reduction that has had no search is taken to run nearly as well as the others


@dataclass(frozen=True)
class Kernel:
    job: Job
    call: Call
    search: Schedules
    runs: float = 1.0  # in one run of the region, on one thread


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


@dataclass(frozen=True)
class Layout:
    """All of a region's program but the schedule of each kernel."""

    selection: Selection
    steps: tuple[Step, ...]
    results: tuple[Buffer, ...]  # for each root
    fused: Mapping[str, str]  # the value of each name's `fuse` knob
    offers: Mapping[str, Sequence[str]]  # the joins and tile loops priced for each name

    @cached_property
    def cost(self) -> float:
        return math.fsum(step.cost for step in self.steps)


class Planner:
    def __init__(
        self,
        translation: Translation,
        classes: Classes,
        names: Mapping[Stage, str],
        searches: Searches,
        options: Options,
        folding: Sequence[int] | None = None,
    ) -> None:
        """With `folding`, it plans to compute these constants, in place of the region's roots."""
        self.classes, self._searches, self._options = classes, searches, options
        self._target = target = cpu_target(options)
        self._unknown, self._is_folding = target.costs.unknown_extent, folding is not None
        self._roots: Sequence[Root | None] = (
            translation.roots if folding is None else [None] * len(folding)
        )
        self._starts = (
            [classes.of_term[root.term] for root in translation.roots]
            if folding is None
            else list(folding)
        )
        self.prices = Roofline(classes, target, options.fast_math)
        self.selector = Selector(classes, self.prices, may_fold=folding is None)
        # Counted in whole caches, so that regions of one size share their searches.
        weights = sum(array.nbytes for array in classes.terms.arrays.values())
        self._constant_bytes = max(
            (c.size + 1 for c in target.caches if c.size < weights), default=0
        )
        self.origins: dict[str, Origin] = {}
        self._names: dict[int, str] = {}
        self._written: dict[str, Node | None] = {}
        self._by_operand: dict[tuple[object, ...], str] = {}
        for origin in translation.origins:
            if (name := names.get(origin.stage)) is not None and name not in self.origins:
                self._register(name, origin)

    def _register(self, name: str, origin: Origin) -> None:
        self.origins[name], self._written[name] = origin, self.classes.node_of(origin.term)
        if origin.term in self.classes.of_term:
            self._names.setdefault(self.classes.of_term[origin.term], name)
        kind, arguments = self.classes.terms.nodes[origin.term]
        for side, operand in enumerate(arguments[2:] if kind == "Contract" else ()):
            if operand in self.classes.of_term:
                self._by_operand.setdefault(
                    (arguments[0], side, self.classes.of_term[operand]), name
                )

    def class_of(self, name: str) -> int | None:
        return self.classes.of_term.get(self.origins[name].term) if name in self.origins else None

    def is_as_written(self, job: Job) -> bool:
        """Whether the job is one op of the input, and does the work of no other."""
        others = {self._names.get(number) for number in job.inlined} - {None, job.name}
        is_same = job.name in self.origins and job.node in (self._written[job.name], None)
        return is_same and not others and not job.joined

    @cached_property
    def cheapest(self) -> Layout:
        """Select by the roofline, put the searched prices in its place, and select again."""
        prices, is_users = self.prices, self._options.cost is not None
        layouts: list[Layout] = []
        for _ in range(
            1 if self._is_folding else _MOST_ROUNDS_FOR_A_USER if is_users else _MOST_ROUNDS
        ):
            selection = self.selector.select(self._starts, {})
            if any(
                (selection.nodes, selection.stored) == (old.selection.nodes, old.selection.stored)
                for old in layouts
            ):
                break
            layouts.append(self._layout(selection, {}))
            ideal = actual = 0.0
            for kernel in (k for step in layouts[-1].steps for k in step.kernels):
                job = kernel.job
                if job.node is not None and job.node.kind in REDUCTIONS and not job.joined:
                    cost = kernel.runs * kernel.search.cheapest.cost
                    reads = sum(prices.read(c, prices.size[c]) for c in job.node.children[1:])
                    prices.searched.setdefault(
                        prices.key(job.value, job.node), max(0.0, cost - reads)
                    )
                    ideal += prices.ideal(job.value, job.node)
                    actual += prices.searched[prices.key(job.value, job.node)]
            if not ideal:
                break
            prices.doubt = 0.0 if is_users else max(1.0, _DOUBT * actual / ideal)
        best = min(layouts, key=lambda layout: layout.cost)
        if stored := self._better_in_tiles(best):
            other = self._layout(self.selector.select(self._starts, stored), {})
            return other if other.cost < best.cost else best
        return best

    def _better_in_tiles(self, layout: Layout) -> dict[int, bool]:
        """The values that several kernels work out, though a tile of them is cheaper to keep.

        Selection prices a stored value as a whole, since it cannot know which loops will be shared.
        """
        jobs = (kernel.job for step in layout.steps for kernel in step.kernels)
        counts, found = Counter(c for job in jobs for c in job.inlined), {}
        for number, count in counts.items():
            each, node = self.classes[number], layout.selection.nodes[number]
            if count > 1 and "InTileLoop" in each.marks and node.kind.startswith("Map"):
                again = (count - 1) * self.prices.per_point(node.data[0], each.element)
                if again > count * bytes_of(each.element) / self._target.near_cache.bandwidth:
                    found[number] = False
        return found

    def layout(self, pins: Mapping[str, str]) -> Layout:
        """`pins` has the `fuse` value of some names."""
        usual = self.cheapest
        if all(usual.fused.get(name, value) == value for name, value in pins.items()):
            return usual
        inlined = {
            c: value == INLINE
            for name, value in pins.items()
            if (c := self.class_of(name)) is not None
        }
        for name in pins.keys() & usual.fused.keys():  # a job that is named after what it inlines
            if (
                pins[name] != INLINE
                and usual.fused[name] != INLINE
                and self.class_of(name) not in usual.selection.stored
            ):
                inlined.pop(self.class_of(name) or 0, None)
        is_kept = all(
            (c not in usual.selection.stored) == wish
            for c, wish in inlined.items()
            if c in usual.selection.nodes
        )
        return self._layout(
            usual.selection if is_kept else self.selector.select(self._starts, inlined), pins
        )

    def _layout(self, selection: Selection, pins: Mapping[str, str]) -> Layout:
        writer = JobWriter(self.classes, selection, self.prices.size)
        is_constant = [
            selection.nodes[number] == FOLDED and root is not None and is_tensor(root.value)
            for root, number in zip(self._roots, self._starts, strict=True)
        ]
        for number, skip in zip(self._starts, is_constant, strict=True):
            if not skip:
                writer.store(number)
        results = [
            writer.array(number) if skip else self._deliver(writer, root, number)
            for root, number, skip in zip(self._roots, self._starts, is_constant, strict=True)
        ]
        jobs = [
            job.without_quotients() for job in self._named(without_copies(writer.jobs), selection)
        ]
        points = [volume(job.extents, self._unknown) for job in jobs]
        small = {
            job.name
            for n, job in enumerate(jobs)
            if (
                points[n] < LONG_LOOP
                and points[n] * _OUTWEIGHED <= max(points[max(0, n - 2) : n + 3])
            )
            or (self._is_folding and job.is_parallel)
        }

        def alone(job: Job) -> Step:
            return Step((self._kernel(job, job.name in small, self._options.threads),))

        offers: defaultdict[str, list[str]] = defaultdict(list)

        def wants_join(first: Job, second: Job, shared: Buffer, both: Callable[[], Job]) -> bool:
            if first.name in pins:
                return pins[first.name] in (INLINE, JOINED)
            if not self._has(shared, "ReadOnce"):
                return False
            offers[first.name].append(JOINED)
            return alone(both()).cost < alone(first).cost + alone(second).cost

        if not self._is_folding:
            jobs = with_joins(jobs, wants_join)
        steps = self._grouped(jobs, pins, alone, offers)
        fused = {self._names[c]: INLINE for job in jobs for c in job.inlined if c in self._names}
        fused |= {other.name: JOINED for job in jobs for other in job.joined}
        for step in steps:
            fused |= {k.job.name: step.loop.label if step.loop else NONE for k in step.kernels}
        return Layout(selection, tuple(steps), tuple(results), fused, offers)

    def _deliver(self, writer: JobWriter, root: Root | None, number: int) -> Buffer:
        each = self.classes[number]
        if root is None or root.window is None:
            use = Use(Buffer(each.element, each.shape, number, is_result=True), axes(each.shape))
        else:
            use = Use(writer.memref(root.value, root.window.source, number), root.window.indices)
        writer.copy(number, use)
        return use.buffer

    def _named(self, jobs: list[Job], selection: Selection) -> list[Job]:
        """A job has its op's name and order of loops. Its helpers are named after it."""
        names = [self._own_name(job, selection) for job in jobs]
        taken, counts = set[str | None](), Counter[str]()
        for position in sorted(range(len(jobs)), key=lambda n: jobs[n].node is None):
            names[position] = None if names[position] in taken else names[position]
            taken.add(names[position])
        following, owners = next(reversed(self.origins), "op"), []
        for name, job in zip(reversed(names), reversed(jobs), strict=True):
            following = name if name and job.node is not None else following
            owners.append(following)
        named = []
        for job, name, owner in zip(jobs, names, reversed(owners), strict=True):
            if name is None:
                stem = f"{owner}_{'init' if job.node is None else 'part'}"
                counts[stem] += 1
                name = stem if counts[stem] == 1 else f"{stem}{counts[stem]}"
            elif self.class_of(name) == job.value and job.is_parallel:
                loops = self.origins[name].loops
                job = job.permuted(loops) if sorted(loops) == list(range(len(job.extents))) else job
            named.append(replace(job, name=name))
        return named

    def _own_name(self, job: Job, selection: Selection) -> str | None:
        if job.node is not None and job.node.kind == "Contract":
            own = self._names.get(job.value)
            if own is not None and (self._written[own] or FOLDED).kind == "Contract":
                return own
            for side, operand in enumerate(job.node.children[1:]):  # with a bias or a scale in it
                name = self._by_operand.get((job.node.data[0], side, operand))
                if name is not None and self.class_of(name) not in selection.stored - {job.value}:
                    return name
        if job.node is not None and (name := self._name_behind(job.value)):
            return name
        return next((self._names[c] for c in reversed(job.inlined) if c in self._names), None)

    def _name_behind(self, number: int) -> str | None:
        """The name of a class, or of what it is a view of."""
        views = (node.children[0] for node in self.classes[number].nodes if node.kind == "View")
        return next((self._names[c] for c in (number, *views) if c in self._names), None)

    def _kernel(self, job: Job, is_small: bool, threads: int, runs: float = 1.0) -> Kernel:
        call = call_of(job)
        is_small = is_small or volume(job.extents, self._unknown) < FEWEST_POINTS
        search = self._searches.of_form(
            call.form, self._options.fast_math, threads, self._constant_bytes, is_small
        )
        return Kernel(job, call, search, runs)

    def _has(self, buffer: Buffer, mark: str) -> bool:
        return buffer.value >= 0 and mark in self.classes[buffer.value].marks

    def _grouped(
        self,
        jobs: list[Job],
        pins: Mapping[str, str],
        alone: Callable[[Job], Step],
        offers: defaultdict[str, list[str]],
    ) -> list[Step]:
        """From the last job back, each takes the best tile loop that ends with it, if that pays."""
        users: defaultdict[Buffer, list[int]] = defaultdict(list)
        for position, job in enumerate(jobs):
            for use in job.uses:
                users[use.buffer].append(position)
        asked = {
            found[1]: found for value in pins.values() if (found := TILE_LOOP.fullmatch(value))
        }
        steps, end = list[Step](), len(jobs) - 1
        while end >= 0:
            step, job = None, jobs[end]
            if (label := asked.get(job.name)) and pins.get(job.name, label[0]) == label[0]:
                step = self._pinned_loop(jobs, end, users, pins, label)
            elif job.name not in pins and (loop := self._best_loop(jobs, end, users, pins)):
                loops = [loop, *loop.taller()]
                for each in loop.jobs:
                    offers[each.name] += [other.label for other in loops]
                step = min(map(self._tiled, loops), key=lambda step: step.cost)
                step = step if step.cost < sum(alone(each).cost for each in loop.jobs) else None
            steps.append(step or alone(job))
            end -= len(steps[-1].kernels)
        return steps[::-1]

    def _pinned_loop(
        self,
        jobs: list[Job],
        end: int,
        users: Mapping[Buffer, Sequence[int]],
        pins: Mapping[str, str],
        label: re.Match[str],
    ) -> Step | None:
        dim, size, extents = int(label[2]), int(label[3]), jobs[end].extents
        if dim >= len(extents):
            raise Infeasible(
                f"no loop can be {label[0]}: {label[1]} has only {len(extents)} dimensions"
            )
        found = None
        for loop in loops_ending(jobs, end, dim, users):
            if (pin := pins.get(loop.jobs[0].name)) not in (None, label[0], INLINE):
                break
            found = loop if pin or len(loop.jobs) <= 2 else found
        is_one_tile = size >= (extents[dim].static or math.inf)
        return None if found is None or is_one_tile else self._tiled(replace(found, size=size))

    def _best_loop(
        self,
        jobs: list[Job],
        end: int,
        users: Mapping[Buffer, Sequence[int]],
        pins: Mapping[str, str],
    ) -> TileLoop | None:
        best, most = None, 0.0
        if self._is_folding or not any(
            self._has(use.buffer, "InTileLoop") for use in jobs[end].uses
        ):
            return None
        for dim in range(len(jobs[end].extents)):
            for loop in loops_ending(jobs, end, dim, users):
                if loop.jobs[0].name in pins:
                    break
                sized = loop.sized(self._target) if len(loop.jobs) > 1 else None
                # A job that only starts a small buffer off gains nothing, but belongs inside.
                if sized and (promise := sized.promise(self._target) + len(loop.jobs)) > most:
                    best, most = sized, promise
        return best

    def _tiled(self, loop: TileLoop) -> Step:
        target, trips = self._target, loop.trips(self._target)
        threads = min(self._options.threads if loop.is_parallel else 1, max(1, int(trips)))
        speedup = int(trips) / math.ceil(int(trips) / threads) if trips >= 1 else 1.0
        inner = 1 if threads > 1 else self._options.threads
        whole = tuple(
            self._kernel(job, False, inner, int(trips) / speedup) for job in loop.whole_tiles
        )
        share = loop.size / 2 / self._unknown if loop.extent.terms else 1.0
        last = tuple(self._kernel(job, False, inner, share) for job in loop.last_tile)
        cycles = loop.overhead(target) / speedup + target.costs.fork * (threads > 1)
        details = {
            "trips": math.ceil(trips),
            "size": loop.size,
            "stages": len(loop.jobs),
            "threads": threads,
        }
        return Step(whole, loop, last, threads, self._options.price("Loop", details, cycles))
