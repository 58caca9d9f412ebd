"""Exact extraction: the nests of a graph in order of cost, as shortest paths.

A state is a box together with what has been packed on the way to it.
"""

import heapq
from collections.abc import Iterator
from itertools import count, pairwise

import numpy as np

from tilesat.egraph.nests.facts import Menu
from tilesat.extract.nests.footprint import Floats
from tilesat.extract.nests.network import Network

Route = tuple[tuple[int, int], ...]
"""From the root to a leaf: each edge, with the packing before it."""


class Paths:
    """Holds what does not depend on the prices. It is only read, so threads may share it."""

    def __init__(self, network: Network, menu: Menu, scale: Floats) -> None:
        self._network, self._scale = network, scale
        self._first = np.searchsorted(network.source, np.arange(len(network.level) + 1))
        self._leaves = np.flatnonzero(network.target < 0)
        self._bit = np.zeros(len(network.kind), np.int64)
        for bit, number in enumerate(menu.packable):
            self._bit[network.packs(number)] = 1 << bit
        # The boxes of one level and one number of loops lead only to later ones: a layer.
        depth = network.level * 64 + np.bitwise_count(network.looped)
        starts = self._first[np.flatnonzero(np.diff(depth, prepend=-1, append=-1))]
        self._layers = []
        for start, end in reversed(list(pairwise(starts))):
            if start < end:
                boxes, groups = np.unique(network.source[start:end], return_index=True)
                rounds = 1 + len(menu.packable) * bool(self._bit[start:end].any())
                self._layers += [(slice(start, end), boxes, groups)] * rounds

    def onward(self, prices: Floats) -> Floats:
        """For each [packing, edge], the cost of the cheapest way to a leaf that starts with it."""
        network, packings = self._network, np.arange(len(prices))[:, None]
        best = np.full((len(prices), len(network.level) + 1), np.inf)
        best[:, -1] = 0.0  # beyond a leaf
        onward = np.full(prices.shape, np.inf)
        for edges, boxes, groups in self._layers:
            inside = best[packings | self._bit[edges], network.target[edges]]
            onward[:, edges] = prices[:, edges] + self._scale[edges] * inside
            best[:, boxes] = np.minimum.reduceat(onward[:, edges], groups, axis=1)
        return onward

    def cheapest_first(self, prices: Floats) -> Iterator[Route]:
        """Every route of finite cost. The next is a known prefix, a detour, then the best way."""
        if np.isinf(prices[:, self._leaves]).all():
            return
        network, onward, ties = self._network, self.onward(prices), count()
        queue: list[tuple[float, int, Route]] = [(0.0, next(ties), ())]
        while queue:
            regret, _, route = heapq.heappop(queue)
            while not route or network.target[route[-1][0]] >= 0:
                box, packing, scale = 0, 0, 1.0
                if route:
                    edge, packing = route[-1]
                    box, packing = network.target[edge], packing | int(self._bit[edge])
                    scale = min(self._scale[edge] for edge, _ in route)
                first = int(self._first[box])
                costs = onward[packing, first : self._first[box + 1]].tolist()
                if (lowest := min(costs)) == np.inf:
                    return
                chosen = costs.index(lowest)
                for other, cost in enumerate(costs):
                    if other != chosen and cost < np.inf:
                        detour = (*route, (first + other, packing))
                        heapq.heappush(
                            queue, (regret + scale * (cost - lowest), next(ties), detour)
                        )
                route = (*route, (first + chosen, packing))
            yield route
