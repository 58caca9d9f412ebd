"""The memory that one run of some pieces touches, and what it costs when a cache cannot hold it."""

from collections.abc import Sequence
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


class _Walk(NamedTuple):
    """The accesses of a piece to one array that differ only by constants."""

    array: Array
    axes: tuple[tuple[int, tuple[tuple[int, int], ...]], ...]  # spread, and each (dim, step)
    is_written: bool
    bytes: int  # from one element of a row to the next


def element_bytes(array: Array) -> int:
    return bytes_of(
        array.element if isinstance(array, Temporary) else str(shapes.element_type(array.type))
    )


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
            walks.append(_Walk(array, axes or ((0, ()),), not walks, size))
        return walks

    def footprint(self, estimates: Sequence[Estimate]) -> Footprint:
        """The walks of one piece are taken to be apart, and those of two pieces to coincide."""
        line, largest = self._target.line_bytes, dict[Array, tuple[float, float]]()
        for each in estimates:
            own, extents = dict[Array, tuple[float, float]](), each.extents
            for array, axes, is_written, size in self._walks(each.piece):
                rows = last = 1.0
                for spread, steps in axes:
                    rows *= last
                    last = 1 + spread + sum([step * (extents[dim] - 1) for dim, step in steps])
                held = rows * (last * size + line - size)
                moved = held * (1 + self._costs.write_back * is_written) + rows * line
                before = own.get(array, (0.0, 0.0))
                own[array] = before[0] + held, before[1] + moved
            largest |= {array: max(pair, largest.get(array, pair)) for array, pair in own.items()}
        heaviest = max(estimates, key=lambda each: each.iterations)
        held, moved = (sum(pair[n] for pair in largest.values()) for n in (0, 1))
        return Footprint(held, moved, heaviest.runs)

    def cycles(self, paying: Footprint, outer: float, inner: float) -> float:
        """For the caches that hold `inner` bytes but not `outer`, in which each run misses once."""
        per_byte = sum(
            cost * max(0.0, self._missing(outer / room) - self._missing(inner / room))
            for room, cost in self._levels
        )
        return paying.runs * paying.moved * per_byte

    def _missing(self, fullness: float) -> float:
        return float(1 - 1 / (1 + min(fullness, 1e3) ** self._costs.miss_sharpness))
