"""What the rules may choose from for one kernel, and the e-graph that they grow from it."""

from collections.abc import Mapping
from dataclasses import dataclass

from tilesat.analysis.effects import Effect, info
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.engine.run import Facts, saturate
from tilesat.egraph.nests.body import ASSERT, LOAD
from tilesat.egraph.nests.kernel import Kernel
from tilesat.options import Options

THREADS, L2, L1, REGISTERS, LEAF = range(5)
LEVEL_NAMES = ("parallel", "l2", "l1", "registers")
_MOST_MOVABLE = 4  # dims at one level: 24 orders
_NODES = ("Nest", "Untouched", "For", "Forall", "Within", "Pack", "Prepack", "Registers")


@dataclass(frozen=True)
class Tile:
    """A register tile: the box of iterations that the innermost code does at once."""

    sizes: tuple[int, ...]  # for each dim
    vector: int | None  # the dim that runs along the lanes
    lanes: int

    @property
    def name(self) -> str:
        parts = [
            f"d{dim}:{size}{'v' * (dim == self.vector)}"
            for dim, size in enumerate(self.sizes)
            if size > 1
        ]
        return ",".join(parts) or "scalar"

    def transposes(self, kernel: Kernel, operand: int) -> bool:
        """Whether the tile holds whole squares of an operand whose rows cross the lanes."""
        walked = kernel.operands[operand]
        if self.vector is None or walked.row_dim is None or walked.step(self.vector) is not None:
            return False
        return operand in kernel.streamed and self.sizes[walked.row_dim] % self.lanes == 0

    def kind(self, kernel: Kernel) -> str:
        if self.vector is None:
            return "scalar"
        if self.vector in kernel.held:
            return "reduction"
        transposing = any(self.transposes(kernel, n) for n in range(len(kernel.operands)))
        return "transposing" if transposing else "parallel"

    def can_mask(self, kernel: Kernel) -> bool:
        """Whether there is a partial vector, and a mask can stand in for peeling it."""
        if self.vector is None:
            return False
        if self.vector not in kernel.dynamic:
            return (kernel.extents[self.vector] % self.lanes).bit_count() > 1
        # Under a mask that varies, idle lanes compute too: on zeros, which must not be divided by.
        divides = any(
            info(step.name).effect is Effect.TRAP or step.name in (LOAD, ASSERT)
            for step in kernel.body.steps
        )
        in_rows = all(operand.step(self.vector) in (0, 1) for operand in kernel.operands)
        return in_rows and not divides and self.vector not in kernel.held


@dataclass(frozen=True)
class Menu:
    sizes: tuple[Mapping[int, tuple[int, ...]], ...]  # for each level up to REGISTERS, by dim
    tiles: tuple[Tile, ...]
    packable: tuple[int, ...]  # operands
    summed: int | None  # the one reduction dim that has sizes
    is_distant: bool = False  # whether prefetching could pay
    packs_for_l2: bool = False
    grids: tuple[tuple[int, int, int, int], ...] = ()  # for threads: two dims, each with a size

    def movable(self, level: int) -> tuple[int, ...]:
        """The dims whose loops may come in any order; those of the others stay outside them."""
        return tuple(sorted(self.sizes[level]))[-_MOST_MOVABLE:]


def grow(kernel: Kernel, menu: Menu, options: Options) -> Graph:
    return saturate("nests", _facts(kernel, menu), options, keep=_NODES)


def _facts(kernel: Kernel, menu: Menu) -> Facts:
    extents = (*kernel.extents, 0)
    summed = len(kernel.extents) if menu.summed is None else menu.summed
    tiles = list(enumerate(menu.tiles))
    pack_levels = (L1, REGISTERS) if menu.packs_for_l2 else (REGISTERS,)
    copied = [operand for operand in menu.packable if operand not in kernel.prepackable]
    return {
        "Extent": list(enumerate(extents)),
        "Whole": [(-1,)],
        "Summed": [(summed,)],
        "Size": [
            (level, dim, size)
            for level, by_dim in enumerate(menu.sizes)
            for dim, sizes in by_dim.items()
            for size in sizes
        ],
        "Grid": list(menu.grids),
        "Movable": [(level, dim) for level in (L2, L1, REGISTERS) for dim in menu.movable(level)],
        "Packable": [(level, operand) for level in pack_levels for operand in copied],
        "Prepackable": [(operand,) for operand in menu.packable if operand not in copied],
        "TileSize": [
            (number, dim, 0 if dim == summed else tile.sizes[dim] if dim in kernel.free else extent)
            for number, tile in tiles
            for dim, extent in enumerate(extents)
        ],
        "TileKind": [(number, tile.kind(kernel)) for number, tile in tiles],
        "Distant": [(1,)] * menu.is_distant,
        "Ragged": [(number,) for number, tile in tiles if tile.can_mask(kernel)],
    }
