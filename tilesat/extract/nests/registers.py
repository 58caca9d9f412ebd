"""The cycles that a register tile takes when all its data is in the nearest cache."""

from functools import cache, partial
from itertools import product
from math import prod
from typing import NamedTuple

from tilesat.egraph.nests.facts import Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.ports import Ports, Style
from tilesat.targets import CpuTarget


class TileCost(NamedTuple):
    """Cycles for the whole op."""

    steps: float
    visit: float  # loading and storing the partial results, for each tile of the reduction


class RegisterModel:
    """Prices the tiles of one kernel. One tile's leftover is another tile, and is counted once."""

    def __init__(self, kernel: Kernel, target: CpuTarget) -> None:
        self._kernel, self._target = kernel, target
        self._ports = ports = cache(partial(Ports, kernel, target))
        self._round = cache(lambda style, sizes: ports(style).round(sizes))
        self._visit = cache(lambda style, sizes: ports(style).visit(sizes).cycles(target))
        self._ends = cache(lambda style, sizes: ports(style).ends(sizes).cycles(target))

    def fits(self, tile: Tile, style: Style) -> bool:
        """Whether no partial result is spilled, which would put memory into its chain."""
        is_strict = self._kernel.accumulated and tile.kind(self._kernel) != "transposing"
        squares = max(1, len(style.transposed) * (prod(tile.sizes) <= tile.lanes**2))
        slack = 0 if is_strict else tile.lanes * squares  # spilling these beats going lane by lane
        return self._ports(style).pressure(tile.sizes) <= self._target.registers + slack

    def cost(self, tile: Tile, style: Style) -> TileCost:
        kernel, ports, steps, visit = self._kernel, self._ports(style), 0.0, 0.0
        costs = self._target.costs
        rounds = prod([-(-kernel.extents[dim] // tile.sizes[dim]) for dim in kernel.held])
        loops = [n for dim in kernel.held if (n := kernel.extents[dim] // tile.sizes[dim]) > 1]
        exits = rounds / loops[-1] if loops else 0
        depths = self._pieces(tile, style, kernel.held)
        sizes = [1] * len(kernel.extents)
        for tiles, free in self._pieces(tile, style, kernel.free):
            for dim, size in free:
                sizes[dim] = size
            for count, held in depths:
                for dim, size in held:
                    sizes[dim] = size
                usage = self._round(style, tuple(sizes))
                overlap = min(1.0, usage.total * rounds / costs.reorder_window)
                steps += tiles * count * usage.cycles(self._target, overlap * ports.chain(sizes))
                steps += costs.code_size * usage.total
            if kernel.accumulated:
                flat = tuple([1 if dim in ports.serial else n for dim, n in enumerate(sizes)])
                visit += tiles * (self._visit(style, flat) + exits * costs.loop_exit)
                if kernel.at_ends:
                    once = [1 if dim in kernel.held else n for dim, n in enumerate(sizes)]
                    steps += tiles * self._ends(style, tuple(once))
        return TileCost(steps, visit)

    def _pieces(
        self, tile: Tile, style: Style, dims: tuple[int, ...]
    ) -> list[tuple[float, list[tuple[int, int]]]]:
        """How many tiles of each shape cover `dims`, with the size of that shape along each."""
        along = [self._along(tile, style, dim) for dim in dims]
        return [
            (prod([n for _, _, n in shape], start=1.0), [(dim, size) for dim, size, _ in shape])
            for shape in product(*along)
        ]

    def _along(self, tile: Tile, style: Style, dim: int) -> list[tuple[int, int, float]]:
        """`dim`, a size and a number: of the whole tiles, and of each leftover."""
        size, lanes = tile.sizes[dim], tile.lanes
        count, left = divmod(self._kernel.extents[dim], size)
        whole = (dim, size, count)
        is_whole = dim in self._kernel.capped and not left
        if dim not in self._kernel.dynamic or size == 1 or is_whole:
            return [whole, (dim, left, 1)] if left else [whole]
        if dim != tile.vector:  # on average half a tile is left
            return [whole, (dim, 1, left if dim in self._kernel.capped else size / 2)]
        tail = (dim, lanes - 1, 1.0) if style.is_masked else (dim, 1, lanes / 2)
        return [whole, (dim, lanes, (size - lanes) / lanes / 2), tail]
