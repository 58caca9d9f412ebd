"""The ports and the registers that one round of a register tile takes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import log2, prod
from typing import NamedTuple

from tilesat.egraph.nests.body import LOAD, OUTER
from tilesat.egraph.nests.facts import Tile
from tilesat.egraph.nests.kernel import SPACED, Kernel, Operand
from tilesat.extract.nests.instructions import instruction
from tilesat.targets import CpuTarget

Sizes = Sequence[int]
"""Of a whole tile or a leftover, along each dim."""


@dataclass
class Usage:
    """Slots taken on each kind of port."""

    multiplier: float = 0.0
    simple: float = 0.0
    shuffles: float = 0.0
    loads: float = 0.0
    stores: float = 0.0

    @property
    def total(self) -> float:
        return self.multiplier + self.simple + self.shuffles + self.loads + self.stores

    def cycles(self, target: CpuTarget, chain: float = 0.0) -> float:
        """The time of the fullest resource, or of a `chain` of dependent results."""
        bounds = (
            self.multiplier / target.fma_ports,
            (self.multiplier + self.simple + self.shuffles) / target.vector_ports,
            self.shuffles / target.shuffle_ports,
            self.loads / target.load_ports,
            self.stores / target.store_ports,
            (self.total + target.costs.loop_instructions) / target.issue_width,
            chain,
        )
        return float(
            sum([bound**target.costs.port_norm for bound in bounds]) ** (1 / target.costs.port_norm)
        )


class Style(NamedTuple):
    """How a tile reads and writes, whatever its sizes."""

    vector: int | None
    lanes: int
    transposed: frozenset[int]  # operands
    packed: frozenset[int]  # operands that are read from dense, aligned buffers
    is_masked: bool

    @staticmethod
    def of(
        kernel: Kernel, tile: Tile, packed: frozenset[int] = frozenset(), is_masked: bool = False
    ) -> "Style":
        transposed = [n for n in range(len(kernel.operands)) if tile.transposes(kernel, n)]
        return Style(tile.vector, tile.lanes, frozenset(transposed), packed, is_masked)


class Ports:
    """Counts for the tiles of one style."""

    def __init__(
        self, kernel: Kernel, target: CpuTarget, style: Style, in_memory: bool = False
    ) -> None:
        """With `in_memory`, partial results are stored and loaded again at every step."""
        self._kernel, self._target, self._style = kernel, target, style
        self._kept = () if in_memory else kernel.accumulated
        self._vector, self._lanes = -1 if style.vector is None else style.vector, style.lanes
        self._results = {*kernel.free, self._vector} - {-1}  # the dims of the partial results
        self.serial = [dim for dim in kernel.held if dim != self._vector]  # one step after another
        self._windows = [
            [
                axis.terms
                for axis in operand.axes
                if len(axis.terms) > 1 and axis.is_linear and not axis.coefficient(self._vector)
            ]
            for operand in kernel.operands
        ]
        steps = kernel.body.steps
        self._known = known = [instruction(step.name) for step in steps]
        self._inner = [n for n in sorted(kernel.inner) if n >= len(kernel.operands)]
        inner = [(steps[n], known[n]) for n in (n - len(kernel.operands) for n in self._inner)]
        constants = min(2, sum(step.name == OUTER for step, _ in inner))
        temporaries = max((each.registers for _, each in inner), default=0)
        self._spare = 1 + constants + temporaries + (sum(each.latency > 0 for _, each in inner) > 1)
        self._latency = self._longest_chain()

    def _count(self, dims: Iterable[int], sizes: Sizes) -> int:
        """How many registers hold a value that changes along `dims`."""
        count = 1
        for dim in dims:
            count *= -(-sizes[dim] // self._lanes) if dim == self._vector else sizes[dim]
        return count

    def round(self, sizes: Sizes) -> Usage:
        """What one round of the reduction loops takes."""
        kernel, usage = self._kernel, Usage()
        for number, operand in enumerate(kernel.operands):
            if number not in self._kept and operand.axes:
                if number in kernel.inner:
                    self._access(usage, number, sizes, is_store=False)
                if number in kernel.updated:
                    self._access(usage, number, sizes, is_store=True)
        self._compute(usage, self._inner, sizes)
        # LLVM loads the points of a window early, and keeps each until its last use.
        slid = [(self._distinct(n, sizes), o) for n, o in enumerate(kernel.operands)]
        kept = sum(count for count, o in slid if count < self._count(o.dims, sizes))
        early = self._target.costs.window_registers * kept
        spilled = max(0, self.pressure(sizes) + early - self._target.registers)
        usage.loads += 2 * spilled
        usage.stores += 2 * spilled
        return usage

    def _compute(self, usage: Usage, values: Iterable[int], sizes: Sizes) -> None:
        """Add the arithmetic of some steps."""
        kernel, first = self._kernel, len(self._kernel.operands)
        for number in values:
            step, known = kernel.body.steps[number - first], self._known[number - first]
            count = float(self._count(dims := kernel.value_dims[number], sizes))
            if step.name == LOAD:
                is_gather = self._vector in dims and not kernel.reads_rows(step, self._vector)
                usage.loads += count * (self._lanes if is_gather else 1)
            elif self._vector in dims:
                wide = max(1.0, self._lanes * step.bytes / self._target.vector_bytes)
                count *= self._lanes if known.lane_by_lane else wide
            usage.multiplier += count * known.multiplier
            usage.simple += count * known.simple

    def ends(self, sizes: Sizes) -> Usage:
        """What the starts and the finishes of one tile take. Its reduction dims have size 1."""
        kernel, usage, first = self._kernel, Usage(), len(self._kernel.operands)
        for number in kernel.at_ends:
            if number < first and kernel.operands[number].axes:
                self._access(usage, number, sizes, is_store=False)
        self._compute(usage, (number for number in kernel.at_ends if number >= first), sizes)
        return usage

    def visit(self, sizes: Sizes) -> Usage:
        """What loading the partial results takes, and combining and storing them."""
        usage = Usage()
        for number in self._kept:
            self._access(usage, number, sizes, is_store=False)
            self._access(usage, number, sizes, is_store=True)
        if self._vector in self._kernel.held:
            results = len(self._kept) * self._count(self._kernel.free, sizes)
            usage.shuffles += results * log2(self._lanes)
            usage.simple += 2 * (results * log2(self._lanes) + self._accumulators(sizes))
        return usage

    def chain(self, sizes: Sizes) -> float:
        """Cycles from a partial result to the same one a round later."""
        return self._latency * prod([sizes[d] for d in self.serial]) * self._target.fma_latency

    def pressure(self, sizes: Sizes) -> int:
        """The registers that are live at once."""
        one_round = [1 if dim in self.serial else size for dim, size in enumerate(sizes)]
        points = self._count(self._kernel.dims, one_round)
        shared, special = [], 0
        for number, operand in enumerate(self._kernel.operands):
            if number in self._kept or number not in self._kernel.inner | self._style.transposed:
                continue
            live = self._count(operand.dims, one_round)
            if self._windows[number] and (
                self._distinct(number, sizes) < self._count(operand.dims, sizes)
            ):
                special += live
            elif any(
                axis.coefficient(self._vector) and axis.coefficient(dim) and sizes[dim] > 1
                for axis in operand.axes
                for dim in self.serial
            ):
                special += 2 * live  # LLVM loads the next step of a window along the lanes early
            elif number in self._style.transposed and number not in self._style.packed:
                special += self._lanes + 1
            elif live < points:
                shared.append(live)
        streamed = max(shared, default=0)  # the most numerous pass through one register
        return self._accumulators(sizes) + sum(shared) - streamed + special + self._spare

    def _access(self, usage: Usage, number: int, sizes: Sizes, is_store: bool) -> None:
        """Add the loads, or the stores, of one operand."""
        operand, style, lanes = self._kernel.operands[number], self._style, self._lanes
        count = self._distinct(number, sizes)
        width = 1 if style.vector is None else sizes[style.vector]
        step = 0 if width == 1 else operand.step(self._vector)
        vectors, partial = -(-width // lanes), width % lanes
        crossing = (
            1 + self._target.costs.line_crossing * lanes * operand.bytes / self._target.line_bytes
        )
        if step == 0:
            slots, shuffles = 1.0, 0.0
        elif step == 1 or number in style.packed:
            slots = 1.0 if number in style.packed else crossing
            pieces = max(1, partial.bit_count())
            if style.is_masked and pieces > 1:
                extra, shuffles = self._masking(operand, is_store), 0.0
            else:
                extra, shuffles = pieces - 1, (pieces - 1) / vectors
            slots += extra / vectors
        elif step in SPACED and not is_store:
            slots, shuffles = abs(step) * crossing, 2.0 * abs(step) - 1
        elif number in style.transposed and width >= lanes:
            slots, shuffles = crossing, log2(lanes)
        else:
            slots = shuffles = width / vectors
        usage.shuffles += count * shuffles
        if is_store:
            usage.stores += count * slots
        else:
            usage.loads += count * slots

    def _masking(self, operand: Operand, is_store: bool) -> float:
        """The slots that a mask adds to a load or a store."""
        if self._target.masks:
            return 0.5
        if operand.bytes < 4 or self._target.vector_bytes < 32:  # LLVM goes lane by lane
            return float(self._lanes)
        return self._target.costs.masked_store if is_store else 1.0

    def _distinct(self, number: int, sizes: Sizes) -> int:
        """How many accesses differ: the points of a sliding window share theirs."""
        count = self._count(self._kernel.operands[number].dims, sizes)
        for terms in self._windows[number]:
            span, points = 1, 1
            for dim, coefficient in terms:
                span, points = span + abs(coefficient) * (sizes[dim] - 1), points * sizes[dim]
            count = count * min(span, points) // points
        return max(1, count)

    def _accumulators(self, sizes: Sizes) -> int:
        return len(self._kept) * self._count(self._results, sizes)

    def _longest_chain(self) -> float:
        """In units of the FMA latency, for one update of a partial result."""
        body, ready = self._kernel.body, dict.fromkeys(self._kept, 0.0)
        for number, step in enumerate(body.steps, len(self._kernel.operands)):
            if waits := [ready[argument] for argument in step.arguments if argument in ready]:
                ready[number] = max(waits) + instruction(step.name).latency
        return max((ready.get(value, 0.0) for value in body.yields), default=0.0)
