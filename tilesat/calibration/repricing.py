"""The prices of a few known schedules under many targets, far sooner than a search gives them."""

from collections.abc import Sequence

import numpy as np

from tilesat.egraph.nests.facts import L1, L2, LEVEL_NAMES, REGISTERS, THREADS
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.footprint import Floats
from tilesat.extract.nests.knobs import UNTOUCHED
from tilesat.extract.nests.menu import menu_for
from tilesat.extract.nests.network import MASKED, PREFETCHES, Kind, Network
from tilesat.extract.nests.pins import widened
from tilesat.extract.nests.prices import price
from tilesat.options import Config, Options
from tilesat.targets import CpuTarget


class Repricer:
    """A network that has only the path of each config. The search's own model prices it."""

    def __init__(self, kernel: Kernel, target: CpuTarget, configs: Sequence[Config]) -> None:
        self._kernel, self._menu = kernel, menu_for(kernel, target)
        for config in configs:
            self._menu = widened(self._menu, kernel, target, config)
        self._boxes = [(THREADS, tuple(kernel.extents))]
        self._edges = [(0, Kind.UNTOUCHED, 0, 0, -1)]
        routes = [self._route(config) for config in configs]
        self._owner = np.repeat(np.arange(len(routes)), list(map(len, routes)))
        self._edge, self._packing = np.array([step for route in routes for step in route]).T
        levels, extents = map(np.array, zip(*self._boxes, strict=True))
        source, kind, subject, size, inside = np.array(self._edges).T
        self._network = Network(
            levels, 0 * levels, extents, source, kind, subject, size, inside, ()
        )

    def cycles(self, target: CpuTarget) -> Floats:
        """Of each config."""
        prices = price(self._kernel, target, self._menu, self._network, Options())
        return np.asarray(np.bincount(self._owner, prices.total[self._packing, self._edge]), float)

    def _route(self, config: Config) -> list[tuple[int, int]]:
        """Each edge from the root to the leaf, with the packing before it."""
        if config["registers"] == UNTOUCHED:
            return [(0, 0)]
        kernel, menu, route = self._kernel, self._menu, list[tuple[int, int]]()
        number = [tile.name for tile in menu.tiles].index(str(config["registers"]))
        box, packing, extents = 0, 0, list(kernel.extents)

        def step(level: int, kind: Kind, subject: int = 0, size: int = 0) -> None:
            nonlocal box
            route.append((len(self._edges), packing))
            self._edges.append((box, kind, subject, size, len(self._boxes)))
            self._boxes.append((level, tuple(extents)))
            box = len(self._boxes) - 1

        for level in (L2, L1, REGISTERS):
            name = LEVEL_NAMES[level]
            step(level, Kind.WITHIN)
            for bit, operand in enumerate(menu.packable):
                if config.get(f"pack.{kernel.operands[operand].name}") == LEVEL_NAMES[level - 1]:
                    step(level, Kind.PACK, operand)
                    packing |= 1 << bit
            moved = [int(d[1:]) for d in str(config.get(f"{name}.order", "")).split(",") if d]
            for dim in [*(dim for dim in kernel.dims if dim not in moved), *moved]:
                size = int(config.get(f"{name}.d{dim}", 0))
                if level == REGISTERS and dim in kernel.free:
                    size = menu.tiles[number].sizes[dim]
                if 0 < size < extents[dim]:
                    extents[dim] = size
                    step(level, Kind.FOR, dim, size)
        flags = MASKED * (config.get("leftover") == "masked")
        flags += PREFETCHES * bool(config.get("prefetch"))
        route.append((len(self._edges), packing))
        self._edges.append((box, Kind.REGISTERS, number, flags, -1))
        return route
