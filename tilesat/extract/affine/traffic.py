"""The memory that one run of some pieces touches, and what it costs when a cache cannot hold it."""

import math
from collections.abc import Mapping, Sequence
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

from tilesat.egraph.affine.constraints import dims_of
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.reading import Array, Cell, Temporary
from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.egraph.tensors.stages import strides_of
from tilesat.extract.affine.estimates import Estimate
from tilesat.ir import shapes
from tilesat.targets import CpuTarget


class Footprint(NamedTuple):
    bytes: float
    moved: float  # the same, plus what is written back and what the prefetchers miss
    runs: float
    in_l1: float  # the room that it takes there, where rows a page apart share their sets


NOTHING = Footprint(0.0, 0.0, 0.0, 0.0)


_Axes = tuple[tuple[int, tuple[tuple[int, int], ...]], ...]  # a spread, and each (dim, step)


class _Walk(NamedTuple):
    """The accesses of a piece to one array that differ only by constants."""

    array: Array
    axes: _Axes
    is_written: bool
    bytes: int  # from one element of a row to the next
    least: int  # the room that a row takes in L1, however short it is


def _sides(axes: _Axes, extents: Mapping[int, float]) -> tuple[float, float]:
    """How many rows a walk touches, and how many elements of each."""
    rows = last = 1.0
    for spread, steps in axes:
        rows *= last
        last = 1 + spread + sum([step * (extents[dim] - 1) for dim, step in steps])
    return rows, last


def element_bytes(array: Array) -> int:
    return bytes_of(
        array.element if isinstance(array, Temporary) else str(shapes.element_type(array.type))
    )


def _pitch(array: Array, axis: int) -> int:
    """The bytes between neighbours along an axis, or 0 if they are not known."""
    strides = None if isinstance(array, Temporary) else strides_of(array)
    return (strides[axis] or 0) * element_bytes(array) if strides else 0


def has_dense_rows(array: Array) -> bool:
    return isinstance(array, Temporary) or (strides_of(array) or (1,))[-1] == 1


class Traffic:
    def __init__(self, target: CpuTarget) -> None:
        self._target, self._costs = target, target.costs
        self._walks = cache(self._list_walks)
        rates = [*(cache.bandwidth for cache in target.caches), target.memory_bandwidth]
        self._levels = [  # the room in each cache, and the cycles more for a byte that misses it
            (cache.size * target.costs.usable_cache, 1 / far - 1 / near)
            for cache, (near, far) in zip(target.caches, pairwise(rates), strict=True)
        ]

    def _list_walks(self, piece: Piece) -> list[_Walk]:
        groups: dict[tuple[Any, ...], list[Cell]] = {}
        for cell in piece.cells:
            key = cell.array, *(index - index.constant for index in cell.indices)
            groups.setdefault(key, []).append(cell)
        walks: list[_Walk] = []
        for (array, *_), cells in groups.items():
            axes = tuple(
                (
                    max(i.constant for i in indices) - min(i.constant for i in indices),
                    tuple((dim, abs(indices[0].terms[dim])) for dim in dims_of(indices[0])),
                )
                for indices in zip(*(cell.indices for cell in cells), strict=True)
            )
            size = element_bytes(array) if has_dense_rows(array) else self._target.line_bytes
            pitch = _pitch(array, -2) if len(axes) > 1 else 0
            least = self._target.page_bytes * (pitch > 0 and pitch % self._target.page_bytes == 0)
            walks.append(_Walk(array, axes or ((0, ()),), not walks, size, least))
        return walks

    def down_columns(self, estimates: Sequence[Estimate], whole: Footprint) -> float:
        """What an innermost loop waits for, if each of its iterations is in another row.

        The prefetchers follow only so many rows. Rows that lie a large power of two apart share a
        few sets of L1, and evict one another.
        """
        target, columns, ways = self._target, dict[Array, float](), dict[Array, float]()
        for each in estimates:
            for array, axes, *_ in self._walks(each.piece):
                if moving := [n for n, (_, steps) in enumerate(axes[:-1]) if steps]:
                    columns[array] = max(columns.get(array, 0), _sides(axes, each.extents)[0])
                    # A size that is not known yet may well be a power of two.
                    pitch = sum(_pitch(array, n) or target.page_bytes // 2 for n in moving)
                    apart = math.gcd(pitch, target.page_bytes)
                    ways[array] = columns[array] * max(apart, target.line_bytes) / target.page_bytes
        if not (rows := sum(columns.values())):
            return 0.0
        is_far = self._missing(whole.bytes / target.near_cache.size)
        unfollowed = is_far * self._missing(rows / (2 * target.streams)) / 2
        evicted = self._missing(sum(ways.values()) / target.caches[0].ways)
        runs = max(estimates, key=lambda each: each.iterations).runs
        return runs * rows * (unfollowed + evicted) * target.near_cache.latency

    def footprint(self, estimates: Sequence[Estimate]) -> Footprint:
        """The walks of one piece are taken to be apart, and those of two pieces to coincide."""
        line, largest = self._target.line_bytes, dict[Array, tuple[float, ...]]()
        for each in estimates:
            own = dict[Array, tuple[float, ...]]()
            for array, axes, is_written, size, least in self._walks(each.piece):
                rows, last = _sides(axes, each.extents)
                held = rows * (last * size + line - size)
                moved = held * (1 + self._costs.write_back * is_written) + rows * line
                before, in_l1 = own.get(array, (0.0,) * 3), max(held, rows * least)
                own[array] = before[0] + held, before[1] + moved, before[2] + in_l1
            largest |= {array: max(pair, largest.get(array, pair)) for array, pair in own.items()}
        heaviest = max(estimates, key=lambda each: each.iterations)
        held, moved, in_l1 = (sum(each[n] for each in largest.values()) for n in range(3))
        return Footprint(held, moved, heaviest.runs, in_l1)

    def cycles(self, paying: Footprint, outer: Footprint, inner: Footprint = NOTHING) -> float:
        """For the caches that hold `inner` but not `outer`, in which each run misses once."""
        per_byte, whole, part = 0.0, outer.in_l1, inner.in_l1
        for room, cost in self._levels:
            per_byte += cost * max(0.0, self._missing(whole / room) - self._missing(part / room))
            whole, part = outer.bytes, inner.bytes
        return paying.runs * paying.moved * per_byte

    def _missing(self, fullness: float) -> float:
        return float(1 - 1 / (1 + min(fullness, 1e3) ** self._costs.miss_sharpness))
