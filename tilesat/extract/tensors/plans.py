"""The kernels of one region under some pins: selection, jobs, layouts, fusion and tile loops."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tilesat.egraph.tensors.access import axes
from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.egraph.tensors.stages import Stage, is_tensor
from tilesat.egraph.tensors.translation import Origin, Root, Translation
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.copies import without_copies
from tilesat.extract.tensors.ends import with_ends
from tilesat.extract.tensors.jobs import Buffer, Job, Order, Use
from tilesat.extract.tensors.joining import with_joins
from tilesat.extract.tensors.kernels import JobWriter
from tilesat.extract.tensors.orders import PLAIN, OrderChooser, laid_out, order_named
from tilesat.extract.tensors.prices import Searches
from tilesat.extract.tensors.roofline import Roofline
from tilesat.extract.tensors.selection import FOLDED, REDUCTIONS, Selection, Selector
from tilesat.extract.tensors.steps import (
    INLINE,
    JOINED,
    NONE,
    REGISTERS,
    TILE_LOOP,
    Step,
    StepMaker,
)
from tilesat.options import Options
from tilesat.targets import cpu_target

_MOST_ROUNDS, _MOST_ROUNDS_FOR_A_USER = 3, 24  # of selecting, and pricing what was selected
_DOUBT = 0.95  # a reduction that has had no search is taken to run nearly as well as the others


@dataclass(frozen=True)
class Layout:
    """All of a region's program but the schedule of each kernel."""

    selection: Selection
    steps: tuple[Step, ...]
    results: tuple[Buffer, ...]  # for each root
    fused: Mapping[str, str]  # the value of each name's `fuse` knob
    offers: Mapping[str, Sequence[str]]  # the joins and tile loops priced for each name
    orders: Mapping[str, Sequence[str]]  # the values of each name's `layout` knob, its own first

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
        weights = classes.terms.weights
        self._constant_bytes = max(
            (c.size + 1 for c in target.caches if c.size < weights), default=0
        )
        self.origins: dict[str, Origin] = {}
        self._names: dict[int, str] = {}
        self._written: dict[str, Node | None] = {}
        self._by_operand = defaultdict[tuple[int, int], list[str]](list)
        for origin in translation.origins:
            if (name := names.get(origin.stage)) is not None and name not in self.origins:
                self._register(name, origin)

    def _register(self, name: str, origin: Origin) -> None:
        self.origins[name], self._written[name] = origin, self.classes.node_of(origin.term)
        if origin.term in self.classes.of_term:
            self._names.setdefault(self.classes.of_term[origin.term], name)
        kind, arguments = self.classes.terms.nodes[origin.term]
        for side, operand in enumerate(arguments[2:] if kind == "Contract" else ()):
            while operand in self.classes.of_term:  # and what it is a view of
                self._by_operand[side, self.classes.of_term[operand]].append(name)
                kind, arguments = self.classes.terms.nodes[operand]
                operand = arguments[0] if kind == "View" else None

    def class_of(self, name: str) -> int | None:
        return self.classes.of_term.get(self.origins[name].term) if name in self.origins else None

    def is_as_written(self, job: Job) -> bool:
        """Whether the job is one op of the input, and does the work of no other."""
        others = {self._names.get(number) for number in job.inlined} - {None, job.name}
        is_same = job.name in self.origins and job.node in (self._written[job.name], None)
        return is_same and not (others or job.joined or job.ends or job.writes[0].buffer.order)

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
            layouts.append(self._layout(selection, {}, {}))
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
            is_worse = len(layouts) > 1 and layouts[-1].cost >= layouts[-2].cost
            if not ideal or (is_worse and not is_users):
                break
            prices.doubt = 0.0 if is_users else max(1.0, _DOUBT * actual / ideal)
        best = min(layouts, key=lambda layout: layout.cost)
        if stored := self._better_in_tiles(best):
            other = self._layout(self.selector.select(self._starts, stored), {}, {})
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

    def layout(self, pins: Mapping[str, str], orders: Mapping[str, str]) -> Layout:
        """`pins` has the `fuse` value of some names, and `orders` their `layout`."""
        usual = self.cheapest
        is_usual = all(usual.fused.get(name, value) == value for name, value in pins.items())
        if is_usual and all(
            usual.orders.get(n, [value])[0] == value for n, value in orders.items()
        ):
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
            usual.selection if is_kept else self.selector.select(self._starts, inlined),
            pins,
            orders,
        )

    def _layout(
        self, selection: Selection, pins: Mapping[str, str], orders: Mapping[str, str]
    ) -> Layout:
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
        jobs, listed = self._with_orders(
            self._named(without_copies(writer.jobs), selection), orders
        )
        offers: defaultdict[str, list[str]] = defaultdict(list)
        options = replace(self._options, threads=1) if self._is_folding else self._options
        maker = StepMaker(jobs, self._searches, options, self._constant_bytes, self._is_folding)
        # The last job of a tile loop that is asked for has to stay a job.
        kept = {found[1] for value in pins.values() if (found := TILE_LOOP.fullmatch(value))}

        def wants_end(job: Job, other: Job, is_cheaper: bool) -> bool:
            if "InRegisters" not in self.classes[job.value].marks or maker.is_small(job):
                return False
            offers[other.name].append(REGISTERS)
            if other.name in pins or other.name in kept:
                return pins.get(other.name) == REGISTERS
            return is_cheaper and pins.get(job.name) not in (INLINE, JOINED)

        def wants_join(first: Job, second: Job, shared: Buffer, both: Callable[[], Job]) -> bool:
            if first.name in pins:
                return pins[first.name] in (INLINE, JOINED)
            if not self._has(shared, "ReadOnce"):
                return False
            offers[first.name].append(JOINED)
            return maker.alone(both()).cost < maker.alone(first).cost + maker.alone(second).cost

        if not self._is_folding:
            jobs = with_ends(with_joins(jobs, wants_join), wants_end)
        jobs = [job.without_quotients() for job in jobs]
        steps = maker.grouped(jobs, pins, lambda buffer: self._has(buffer, "InTileLoop"), offers)
        fused = {self._names[c]: INLINE for job in jobs for c in job.inlined if c in self._names}
        fused |= {other.name: JOINED for job in jobs for other in job.joined}
        fused |= {other.name: REGISTERS for job in jobs for other in job.ends}
        for step in steps:
            fused |= {k.job.name: step.loop.label if step.loop else NONE for k in step.kernels}
        return Layout(selection, tuple(steps), tuple(results), fused, offers, listed)

    def _with_orders(
        self, jobs: list[Job], pins: Mapping[str, str]
    ) -> tuple[list[Job], dict[str, list[str]]]:
        """The jobs with a layout for each buffer, and the choices of the last that writes it."""
        tables = {table for job in jobs for table in job.tables}
        offers = {
            buffer: [Order(*pair) for pair in blocks if pair[0] == blocks[0][0]]
            for buffer in (write.buffer for job in jobs for write in job.writes)
            if buffer.is_temporary and buffer not in tables and not self._is_folding
            if (blocks := self.classes[buffer.value].blocks)
            and len(buffer.shape) > blocks[0][0] + 1
            if buffer.shape == self.classes[buffer.value].shape
        }
        writers = {write.buffer: job.name for job in jobs for write in job.writes}
        pinned = {
            buffer: order_named(name, pins[name], buffer.shape)
            for buffer, name in writers.items()
            if name in pins and buffer.is_temporary and buffer not in tables
        }
        if not offers and not pinned:
            return jobs, {}
        chosen, listed = OrderChooser(jobs, self._target).best(offers, pinned), {}
        for buffer, order in chosen.items():
            choices = dict.fromkeys([order, None, *offers.get(buffer, ())])
            listed[writers[buffer]] = [each.label if each else PLAIN for each in choices]
        return laid_out(jobs, chosen), listed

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
            for side in (1, 0):  # with a bias or a scale in it
                for name in self._by_operand.get((side, job.node.children[1 + side]), ()):
                    if self.class_of(name) not in selection.stored - {job.value}:
                        return name
        if job.node is not None and (behind := self._name_behind(job.value)):
            return behind
        return next((self._names[c] for c in reversed(job.inlined) if c in self._names), None)

    def _name_behind(self, number: int) -> str | None:
        """The name of a class, or of what it is a view of."""
        views = (node.children[0] for node in self.classes[number].nodes if node.kind == "View")
        return next((self._names[c] for c in (number, *views) if c in self._names), None)

    def _has(self, buffer: Buffer, mark: str) -> bool:
        return buffer.value >= 0 and mark in self.classes[buffer.value].marks
