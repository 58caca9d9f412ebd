"""The k cheapest ways to make several independent choices."""

import heapq
import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


def cheapest_combinations(
    choices: Sequence[Sequence[tuple[float, T]]], count: int
) -> list[tuple[float, list[T]]]:
    """The `count` cheapest ways to take one item of each list, each list being cheapest first.

    A combination is held as its few departures from the cheapest one, so that thousands of lists
    cost little. Each has one parent: itself with its last departure one place earlier.
    """
    if not all(choices):
        return []
    varied = [n for n, items in enumerate(choices) if len(items) > 1]
    varied.sort(key=lambda n: choices[n][1][0] - choices[n][0][0])
    varied = varied[:count]  # departing from a later list costs more than `count` others do
    found: list[tuple[float, list[T]]] = []
    frontier: list[tuple[float, tuple[tuple[int, int], ...]]] = [(0.0, ())]
    while frontier and len(found) < count:
        _, departures = heapq.heappop(frontier)
        ranks = {varied[place]: rank for place, rank in departures}
        chosen = [items[ranks.get(n, 0)] for n, items in enumerate(choices)]
        found.append((math.fsum(cost for cost, _ in chosen), [item for _, item in chosen]))
        for child in _children(departures, len(varied)):
            if child[-1][1] < len(choices[varied[child[-1][0]]]):
                lists = ((choices[varied[place]], rank) for place, rank in child)
                dearer = sum(items[rank][0] - items[0][0] for items, rank in lists)
                heapq.heappush(frontier, (dearer, child))
    return found


def _children(
    departures: tuple[tuple[int, int], ...], places: int
) -> Iterable[tuple[tuple[int, int], ...]]:
    last = -1
    if departures:
        last, rank = departures[-1]
        yield (*departures[:-1], (last, rank + 1))
    for place in range(last + 1, places):
        yield (*departures, (place, 1))
