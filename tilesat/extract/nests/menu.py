"""The sizes, tiles and operands that the rules get to try.

Classes multiply with the sizes of each dim, so the sizes are thinned until the graph fits a budget.
"""

from collections.abc import Iterable, Mapping
from itertools import combinations
from math import log2, prod

import numpy as np

from tilesat.egraph.nests.facts import L2, Menu, Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.memory import MemoryModel
from tilesat.extract.nests.tiles import shortlist
from tilesat.targets import CpuTarget

Sizes = dict[int, tuple[int, ...]]

_MOST_NODES = 7000
_NODES_PER_ITERATION = 2**-11  # a short op does not earn a long search
_FEWEST_NODES = 1000
_MOST_PACKABLE, _MOST_PREPACKED = 2, 4  # each one doubles the states of the extraction
_SMALLEST_DEPTH = 4
_MOST_SHARED = 3  # dims, of which threads may share any two


def menu_for(kernel: Kernel, target: CpuTarget) -> Menu:
    packable = _packable(kernel)
    tiles = shortlist(kernel, target, frozenset(packable))
    summed = _summed(kernel)
    registers = {
        dim: smaller
        for dim in kernel.free
        if (smaller := tuple(sorted({t.sizes[dim] for t in tiles} - {kernel.extents[dim]})))
    }
    threads, grids = _thread_shares(kernel, tiles), _thread_grids(kernel, tiles)
    whole = float(MemoryModel(kernel, target, np.array([kernel.extents]), frozenset(), 1).bytes[0])
    ladders: Sizes = {}
    if whole > target.caches[0].size / 2 and _revisits_lines(kernel):
        cut = (dim for dim in kernel.dims if dim in kernel.free or dim == summed)
        ladders = {dim: _ladder(kernel, tiles, dim) for dim in cut}
    two_levels = len(target.caches) > 1 and whole > target.caches[1].size / 2
    budget = min(_MOST_NODES, max(_FEWEST_NODES, _NODES_PER_ITERATION * prod(kernel.extents)))
    while True:
        sizes = (threads, *_levels(ladders, two_levels), registers)
        if _nodes(kernel, sizes) <= budget or not any(ladders.values()):
            is_distant = two_levels and kernel.is_deep and bool(packable)
            is_distant |= bool(ladders) and not all(
                kernel.operands[n].is_read for n in kernel.outputs
            )
            return Menu(sizes, tiles, packable, summed, is_distant, bool(sizes[L2]), grids)
        _thin(kernel, target, ladders)


def can_pack(kernel: Kernel, number: int) -> bool:
    """Whether an operand is an input that is read more than once, and may be copied for that."""
    operand = kernel.operands[number]
    is_plain = number in kernel.inner and operand.is_permutation and operand.loads_as_vector
    is_reused = 1 < len(operand.dims & {*kernel.dims}) < len(kernel.dims)
    return is_plain and is_reused and not operand.is_output and not operand.is_constant


def _packable(kernel: Kernel) -> tuple[int, ...]:
    """The largest constants, then the largest other inputs that are read more than once."""
    found = [n for n, o in enumerate(kernel.operands) if can_pack(kernel, n) and not o.is_echo]

    def largest(numbers: Iterable[int], count: int) -> list[int]:
        sizes = {n: prod(kernel.extents[dim] for dim in kernel.operands[n].dims) for n in numbers}
        return sorted(sizes, key=lambda n: (-sizes[n], n))[: max(0, count)]

    constants = largest(kernel.prepackable, _MOST_PREPACKED)
    return tuple(sorted(constants + largest(found, _MOST_PACKABLE - len(constants))))


def _summed(kernel: Kernel) -> int | None:
    """Cutting an inner reduction dim reorders the reduction, and cutting the outermost does not."""
    if not kernel.held:
        return None
    if all(map(kernel.may_reorder, kernel.held)):
        return max(kernel.held, key=lambda dim: kernel.extents[dim])
    return kernel.held[0]


def _revisits_lines(kernel: Kernel) -> bool:
    """False if the op only streams through its operands, so that no tiling can help."""
    streams = (o.is_permutation and o.dims >= {*kernel.dims} for o in kernel.operands if o.dims)
    return not all(streams) or len({o.row_dim for o in kernel.operands if o.dims}) > 1


def _thread_shares(kernel: Kernel, tiles: tuple[Tile, ...]) -> Sizes:
    shares: Sizes = {}
    for dim in filter(kernel.is_parallel, kernel.dims):
        extent = kernel.extents[dim]
        parts = min(kernel.threads, extent // max(tile.sizes[dim] for tile in tiles))
        if parts > 1:
            # A share of a dynamic extent must not be taken for a tile of a known size.
            shares[dim] = (-(-extent // parts) + (dim in kernel.dynamic),)
    return shares


def _thread_grids(kernel: Kernel, tiles: tuple[Tile, ...]) -> tuple[tuple[int, int, int, int], ...]:
    """For pairs of the longest parallel dims, the split of the threads that leaves least over."""
    extents, threads = kernel.extents, kernel.threads
    room = {
        dim: extents[dim] // tiles[0].sizes[dim]
        for dim in kernel.dims
        if kernel.is_parallel(dim) and dim not in kernel.dynamic
    }
    grids = []
    for a, b in combinations(sorted(sorted(room, key=lambda d: -room[d])[:_MOST_SHARED]), 2):
        parts = ((n, min(threads // n, room[b])) for n in range(2, min(threads, room[a]) + 1))
        shares = [(-(-extents[a] // n), -(-extents[b] // m)) for n, m in parts if m > 1]
        if shares:
            first, second = min(shares, key=lambda pair: (prod(pair), sum(pair)))
            grids.append((a, first, b, second))
    return tuple(grids)


def _ladder(kernel: Kernel, tiles: tuple[Tile, ...], dim: int) -> tuple[int, ...]:
    """The powers of two between the register tiles and the extent."""
    smallest = max(_SMALLEST_DEPTH * (dim in kernel.held), *(tile.sizes[dim] for tile in tiles))
    powers = (2**exponent for exponent in range(kernel.extents[dim].bit_length()))
    return tuple(size for size in powers if smallest <= size < kernel.extents[dim])


def _levels(ladders: Sizes, two_levels: bool) -> tuple[Sizes, Sizes]:
    """The larger sizes go to L2 and the smaller ones to L1; those in the middle go to both."""
    ladders = {dim: sizes for dim, sizes in ladders.items() if sizes}
    if not two_levels:
        return {}, ladders
    outer = {dim: sizes[len(sizes) * 2 // 5 :] for dim, sizes in ladders.items()}
    inner = {dim: sizes[: len(sizes) - len(sizes) // 4] for dim, sizes in ladders.items()}
    return outer, inner


def _nodes(kernel: Kernel, sizes: tuple[Mapping[int, tuple[int, ...]], ...]) -> float:
    """About how many loop nodes the rules will make."""
    total = 0.0
    reached = {dim: {kernel.extents[dim]} for dim in kernel.dims}
    for level in sizes:
        states = {dim: len(reached[dim]) + len(level.get(dim, ())) for dim in kernel.dims}
        for dim, smaller in level.items():
            loops = sum(size < extent for size in smaller for extent in reached[dim])
            total += loops * prod(states.values()) / states[dim]
        for dim, smaller in level.items():
            reached[dim].update(smaller)
    return total


def _thin(kernel: Kernel, target: CpuTarget, ladders: Sizes) -> None:
    """Drop the least promising size of the dim that has the most."""
    dim = max(ladders, key=lambda dim: (len(ladders[dim]), -kernel.extents[dim]))
    sizes = ladders[dim]
    side = (target.near_cache.size / max(operand.bytes for operand in kernel.operands)) ** 0.5 / 2
    if all(dim in operand.dims for operand in kernel.operands if operand.dims):
        side = side if any(operand.row_dim == dim for operand in kernel.operands) else 1  # a batch
    ideal = log2(min(side, kernel.extents[dim] / 3))

    def worth(position: int) -> float:
        """Less for a size that is far from the ideal, and more for one with no neighbour."""
        size = log2(sizes[position])
        gaps = [abs(log2(other) - size) for other in sizes if other != sizes[position]]
        return min(gaps, default=0.0) - abs(size - ideal) / 2

    dropped = min(range(len(sizes)), key=worth)
    ladders[dim] = sizes[:dropped] + sizes[dropped + 1 :]
