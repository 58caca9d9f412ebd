"""The cheapest way from each layout of an array to each other, on one grid."""

from collections.abc import Mapping, Sequence
from functools import cache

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
    """`cycles` and `bytes` are at `[index[source], index[target]]`.

    They are by each collective's best method.
    """

    def __init__(
        self,
        array: Array,
        layouts: Sequence[Layout],
        changes: Sequence[Change],
        methods: Mapping[Collective, Sequence[str]],
        cost: WaferCost,
    ) -> None:
        self._array, self._methods, self._cost = array, methods, cost
        self.index = {layout: number for number, layout in enumerate(layouts)}
        self.sizes = [storage_of(array, layout, cost.grid).size for layout in layouts]
        self._changes = {(self.index[c.source], self.index[c.target]): c for c in changes}
        count, price = len(layouts), cache(self._price)
        tables = np.zeros((2, count, count))
        self.cycles, self.bytes = tables
        weights = np.where(np.eye(count, dtype=bool), 0.0, np.inf)
        for pair, (kind, _, target, side) in self._changes.items():
            sizes = self.sizes[pair[0]], self.sizes[pair[1]]
            self.cycles[pair] = cycles = price(kind, side, PARTIAL in target.shares, *sizes)
            self.bytes[pair] = size = sizes[1] * array.element_bytes * (kind == COPY)
            excess = max(size - cost.machine.memory_bytes // 2, 0)
            weights[pair] = cycles + _CYCLES_PER_BYTE * (size + 1) + _TOO_LARGE * excess
        self._next = np.tile(np.arange(count), (count, 1))
        for via in range(count):  # Floyd and Warshall's algorithm
            rows, columns = np.nonzero(weights[:, via, None] + weights[via] < weights)
            weights[rows, columns] = weights[rows, via] + weights[via, columns]
            tables[:, rows, columns] = tables[:, rows, via] + tables[:, via, columns]
            self._next[rows, columns] = self._next[rows, via]

    def path(self, source: Layout, target: Layout) -> list[Change]:
        at, end, found = self.index[source], self.index[target], []
        while at != end:
            found.append(self._changes[at, (at := int(self._next[at, end]))])
        return found

    def _price(self, kind: str, side: int, is_partial: bool, source: int, target: int) -> float:
        """A copy is estimated here. A plan prices its loops."""
        cost = self._cost
        if kind == COPY:
            filling = cost.move(self._array, target) * is_partial
            return filling + 2 * cost.machine.dsd_setup_cycles + min(source, target)
        if kind == KEEP or cost.grid[side] == 1:
            return 0.0
        if kind == BROADCAST:
            methods = self._methods[Collective(side, "broadcast")]
            return min(cost.broadcast(broadcast_link(side, method), source) for method in methods)
        return min(
            sum(cost.reduce(link, source, group) for link, group in levels)
            for method in self._methods[Collective(side, "reduce")]
            for levels in [reductions(side, cost.grid[side], method)]
        )
