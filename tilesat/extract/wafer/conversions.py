"""The cheapest way from each layout of an array to each other, on one grid."""

from collections.abc import Mapping, Sequence

import numpy as np

from tilesat.egraph.wafer.kernels import Array
from tilesat.extract.wafer.cost import WaferCost
from tilesat.extract.wafer.graph import BROADCAST, COPY, KEEP, Change, Collective
from tilesat.extract.wafer.layouts import PARTIAL, Layout, storage_of
from tilesat.extract.wafer.steps import FORWARD, MULTICAST, Link, reductions

_CYCLES_PER_BYTE = 1e-3
"""Of two ways that take about as long, this picks the one with smaller buffers."""
_TOO_LARGE = 1e9


def broadcast_link(side: int, method: str) -> Link:
    return Link(side, MULTICAST if method == "multicast" else FORWARD)


class Conversions:
    """`cycles` and `bytes` are at `[index[source], index[target]]`, by each collective's best method."""

    def __init__(
        self,
        array: Array,
        layouts: Sequence[Layout],
        changes: Sequence[Change],
        methods: Mapping[Collective, Sequence[str]],
        cost: WaferCost,
    ) -> None:
        self._array, self._methods, self._cost = array, methods, cost
        self._layouts = layouts
        self.index = {layout: number for number, layout in enumerate(layouts)}
        self.sizes = [storage_of(array, layout, cost.grid).size for layout in layouts]
        self._changes = {(self.index[c.source], self.index[c.target]): c for c in changes}
        count = len(layouts)
        weights = np.where(np.eye(count, dtype=bool), 0.0, np.inf)
        self.cycles, self.bytes = np.zeros((count, count)), np.zeros((count, count))
        for pair, change in self._changes.items():
            size = self.sizes[pair[1]] * array.element_bytes * (change.kind == COPY)
            self.cycles[pair] = cycles = self._price(change, *(self.sizes[n] for n in pair))
            self.bytes[pair] = size
            excess = max(size - cost.machine.memory_bytes // 2, 0)
            weights[pair] = cycles + _CYCLES_PER_BYTE * (size + 1) + _TOO_LARGE * excess
        self._next = np.tile(np.arange(count), (count, 1))
        for via in range(count):  # Floyd and Warshall's algorithm
            is_better = weights[:, via, None] + weights[via] < weights
            for table in weights, self.cycles, self.bytes:
                np.copyto(table, table[:, via, None] + table[via], where=is_better)
            np.copyto(self._next, self._next[:, via, None], where=is_better)

    def path(self, source: Layout, target: Layout) -> list[Change]:
        at, end, found = self.index[source], self.index[target], []
        while at != end:
            found.append(self._changes[at, (at := int(self._next[at, end]))])
        return found

    def _price(self, change: Change, source: int, target: int) -> float:
        """A copy is estimated here. A plan prices its loops."""
        cost, side = self._cost, change.side
        if change.kind == COPY:
            filling = cost.move(self._array, target) * (PARTIAL in change.target.shares)
            return filling + 2 * cost.machine.dsd_setup_cycles + min(source, target)
        if change.kind == KEEP or cost.grid[side] == 1:
            return 0.0
        if change.kind == BROADCAST:
            methods = self._methods[Collective(side, "broadcast")]
            return min(cost.broadcast(broadcast_link(side, method), source) for method in methods)
        return min(
            sum(cost.reduce(link, source, group) for link, group in levels)
            for method in self._methods[Collective(side, "reduce")]
            for levels in [reductions(side, cost.grid[side], method)]
        )
