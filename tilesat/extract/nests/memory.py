"""The cycles that a nest waits for memory, priced loop by loop, for many boxes at once.

Going from a box to the tiles inside it, the bytes that all the tiles touch grow. The growth is the
data that this loop comes back to, one iteration later. So it is served by the nearest cache that
holds one tile, whatever the loops further out or further in do, and costs add up along a nest.
"""

from collections.abc import Callable

import numpy as np

from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.footprint import Flags, Floats, Footprint, Integers, footprint
from tilesat.targets import CpuTarget


class MemoryModel:
    """`boxes` has the extents of one box a row. The first box is the whole op."""

    def __init__(
        self,
        kernel: Kernel,
        target: CpuTarget,
        boxes: Integers,
        packed: frozenset[int],
        arithmetic: float,
    ) -> None:
        """`arithmetic` is the fewest cycles that the op computes for, which streaming overlaps."""
        self._kernel, self._packed, self._arithmetic = kernel, packed, arithmetic
        self._costs, self._line = target.costs, target.line_bytes
        self._footprints = {
            number: footprint(kernel, target, operand, boxes, number in packed)
            for number, operand in enumerate(kernel.operands)
            if operand.dims and not operand.is_echo and (operand.is_read or operand.is_output)
        }

        def total(part: Callable[[int, Footprint], Floats]) -> Floats:
            return sum((part(*each) for each in self._footprints.items()), np.zeros(len(boxes)))

        self.bytes, rows = total(lambda _, f: f.bytes), total(lambda _, f: f.rows)
        self._traffic = total(lambda number, f: f.bytes * f.visits * self._byte_weight(number))

        # The chances that what one box touched is gone when the next box comes back to it.
        self._room = self._costs.usable_cache * np.array([[cache.size] for cache in target.caches])
        cold = self._step(self.bytes[:1] / self._room)
        # The program's other constants have evicted a constant since the last call.
        evicted = np.maximum(cold, np.arange(len(cold))[:, None] < kernel.overflowed_caches)
        self._cold = {
            n: evicted if kernel.operands[n].is_constant else cold for n in self._footprints
        }
        self._unmapped = self._step(
            total(lambda _, f: f.pages) / (self._costs.usable_cache * target.mapped_pages)
        )
        self._misses, self._unfollowed = {}, {}
        for number, f in self._footprints.items():
            self._misses[number] = self._step((self.bytes - f.bytes + f.crowding) / self._room)
            followed = f.rows + self._costs.other_rows * (rows - f.rows)
            self._unfollowed[number] = self._step(followed / target.streams)

        # What a miss in each cache adds to the price of a byte, and to that of a row's first lines.
        beyond = target.caches[1:]
        bandwidths = [*(cache.bandwidth for cache in beyond), target.memory_bandwidth]
        latencies = [*(cache.latency for cache in beyond), target.memory_latency]
        self._transfer = 1 / np.array(bandwidths)[:, None]
        self._per_byte = np.diff(self._transfer, axis=0, prepend=0).clip(0)
        self._per_head = self._costs.head_latency * np.diff(latencies, prepend=0).clip(0)[:, None]

    def first_touch(self) -> Floats:
        """Cycles, by cache missed, to bring the data from the nearest cache that holds it all."""
        traffic = self._traffic[:1]
        per_byte = self._per_byte * self._exposed(np.zeros(1), traffic)
        cycles = np.zeros(per_byte.shape)
        for number, f in self._footprints.items():
            streaming = f.bytes[0] * self._byte_weight(number) * per_byte
            heads = f.heads[0] * self._head_weight(number) * self._per_head
            cycles += self._cold[number] * (streaming + heads)
        return cycles[:, 0]

    def loops(self, outer: Integers, inner: Integers) -> Floats:
        """Cycles [cache missed, loop] of the loops from each `outer` box to its `inner` one."""
        cycles = np.zeros((len(self._per_byte), len(outer)))
        per_byte = self._per_byte * self._exposed(self._traffic[outer], self._traffic[inner])
        revisited = np.cumprod([1, *[self._costs.revisited_far] * (len(per_byte) - 1)])[:, None]
        for number, f in self._footprints.items():
            all_bytes = f.bytes * f.visits * self._byte_weight(number)
            all_heads = f.heads * f.visits * self._head_weight(number)
            all_pages = f.pages * f.visits
            again = (all_bytes[inner] - all_bytes[outer]).clip(0)
            restarts = all_heads[outer] * (f.repeats[inner] / f.repeats[outer] - 1)
            misses = self._misses[number][:, inner]
            # If the loop only cuts the operand, what comes again is the lines that neighbouring
            # tiles share. They come one by one, so they cost their latency and are no stream.
            only_cuts = f.repeats[inner] == f.repeats[outer]
            shared = again / self._line * self._costs.shared_head * self._per_head
            cycles += misses * np.where(
                only_cuts, shared, again * per_byte + restarts * self._per_head
            )

            # A row that the loop cuts goes on in the next tile, if a prefetcher kept track of it.
            cut = (all_heads[inner] - all_heads[outer] - restarts).clip(0)
            first = 1 / f.repeats[inner]
            absent = self._cold[number] * (first + (1 - first) * revisited)
            cycles += cut * self._unfollowed[number][inner] * absent * self._per_head

            walks = (all_pages[inner] - all_pages[outer]).clip(0) * self._unmapped[inner]
            cycles[-1] += walks * self._costs.page_walk
        return cycles

    def packing(self, number: int, boxes: Integers) -> Floats:
        """Cycles [cache missed, box] that copying an operand waits, with no arithmetic to hide."""
        f = self._footprints[number]
        streaming = (f.bytes * f.visits)[boxes] * self._per_byte
        heads = (f.heads * f.visits)[boxes] * self._per_head
        source = self._costs.pack_source * self._cold[number] * (streaming + heads)
        return np.asarray(
            source
            + self._costs.pack_buffer * self._step(2 * f.bytes[boxes] / self._room) * streaming
        )

    def stores(self, tiles: Integers, prefetching: Flags) -> Floats:
        """Cycles [cache missed, tile] that register tiles wait to write their rows.

        Stores retire in order, so each row of an output that was not read waits for its line in
        turn. A tile that prefetches the rows first gets them all at once, unless they lie a power
        of two apart and push each other out of the first cache.
        """
        cycles = np.zeros((len(self._per_byte), len(tiles)))
        per_line = self._line * self._per_byte * self._exposed(np.zeros(1), self._traffic[:1])
        for number, f in self._footprints.items():
            if not self._kernel.operands[number].is_read:
                lost = self._costs.prefetch_lost * self._misses[number][0, tiles]
                jumps = ((f.rows - 1) * f.visits)[tiles] * np.where(prefetching, lost, 1.0)
                cycles += self._costs.stored_row * jumps * self._cold[number] * per_line
                cycles[0] += self._costs.prefetch_row * (f.rows * f.visits)[tiles] * prefetching
        return cycles

    def prefetched(self) -> Floats:
        """Cycles, by cache missed, that asking early saves at the least: once for each line."""
        early = {*self._kernel.accumulated, *self._packed}
        saved = np.zeros(self._per_byte.shape)
        for number in sorted(early & self._footprints.keys()):
            # No copy was charged for a constant, so there is only the unhidden share to save.
            share = self._costs.exposed_far if number in self._kernel.prepackable else 1.0
            saved += share * self._footprints[number].bytes[0] * self._cold[number]
        cycles: Floats = self._costs.prefetch_saving * saved * self._per_byte
        return cycles[:, 0]

    def _byte_weight(self, number: int) -> float:
        return 1 + self._costs.write_back * self._kernel.operands[number].is_output

    def _head_weight(self, number: int) -> float:
        operand = self._kernel.operands[number]
        if not operand.is_output:
            return 1.0
        return self._costs.updated_head if operand.is_read else self._costs.stored_head

    def _exposed(self, before: Floats, after: Floats) -> Floats:
        """[cache, loop]: the share of the time for the traffic between these totals that shows.

        Streaming overlaps arithmetic until it takes as long, so what shows is the growth of a
        smooth maximum of the two. As a growth, it is the same however a loop is split.
        """
        start = before * self._transfer
        end = np.maximum(after, 1.001 * before + 1) * self._transfer
        norm, arithmetic = self._costs.overlap_norm, self._arithmetic
        low, high = (
            arithmetic * _power(_power(time / arithmetic, norm) + 1, 1 / norm)
            for time in (start, end)
        )
        floor = np.array(
            [[self._costs.exposed_near], *[[self._costs.exposed_far]] * (len(start) - 1)]
        )
        share: Floats = floor + (1 - floor) * (high - low) / (end - start)
        return share

    def _step(self, ratio: Floats) -> Floats:
        """From 0 for a small `ratio`, through a half at 1, to 1."""
        power = _power(np.minimum(ratio, 1e6), self._costs.miss_sharpness)
        return power / (1 + power)


def _power(base: Floats, exponent: float) -> Floats:
    """`base ** exponent`, with the exponent cut to 14 binary places.

    NumPy's own power has other last bits on a host with AVX-512, which would break ties between
    schedules differently. Products and square roots are the same everywhere.
    """
    result, (whole, fraction) = np.ones_like(base), divmod(round(exponent * 2**14), 2**14)
    for _ in range(whole):
        result *= base
    while fraction:
        base = np.sqrt(base)
        digit, fraction = divmod(2 * fraction, 2**14)
        if digit:
            result *= base
    return result
