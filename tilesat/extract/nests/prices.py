"""The cycles that each node of the graph adds to the whole op, so that a nest costs their sum."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from tilesat.egraph.nests.facts import LEVEL_NAMES, Menu, Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.footprint import Flags, Floats, Integers
from tilesat.extract.nests.memory import MemoryModel
from tilesat.extract.nests.network import MASKED, PREFETCHES, Kind, Network
from tilesat.extract.nests.ports import Ports, Style
from tilesat.extract.nests.registers import RegisterModel, TileCost
from tilesat.extract.nests.tiles import copy_cycles, lanes_of
from tilesat.options import Options
from tilesat.targets import CpuTarget


@dataclass(frozen=True)
class Prices:
    """A packing is a set of packed operands: a bit for each one of `Menu.packable`."""

    total: Floats  # [packing, edge]; infinite for an edge that cannot be taken
    misses: Floats  # [packing, cache, edge]: the part of the total that is spent on misses
    scale: Floats  # [edge]: what threads make of the cost of all that is inside


def price(
    kernel: Kernel, target: CpuTarget, menu: Menu, network: Network, options: Options
) -> Prices:
    pricer = _Pricer(kernel, target, menu, network)
    work, misses = zip(*map(pricer.edges, range(2 ** len(menu.packable))), strict=True)
    total = np.array(work) + np.array(misses).sum(axis=1)
    if options.cost is not None:
        for packing, edge in np.argwhere(np.isfinite(total)):
            name = Kind(network.kind[edge]).table
            details = _details(kernel, menu, network, edge, packing)
            cycles = max(0.0, float(total[packing, edge]))  # an edge may refund part of another
            total[packing, edge] = options.price(name, details, cycles)
    scale, threaded = np.ones(len(network.kind)), network.kind == Kind.FORALL
    scale[threaded] = (network.extents[network.target[threaded]] / network.extents[0]).prod(axis=1)
    return Prices(total, np.array(misses), scale)


def packed_operands(menu: Menu, packing: int) -> frozenset[int]:
    return frozenset(number for bit, number in enumerate(menu.packable) if packing >> bit & 1)


def _details(
    kernel: Kernel, menu: Menu, network: Network, edge: int, packing: int
) -> dict[str, Any]:
    """What a user's cost model is told about a node."""
    box, subject, size = network.source[edge], int(network.subject[edge]), int(network.size[edge])
    details: dict[str, Any] = {
        "graph": "nests",
        "extents": network.extents[box].tolist(),
        "packed": [kernel.operands[n].name for n in sorted(packed_operands(menu, packing))],
    }
    match network.kind[edge]:
        case Kind.FOR | Kind.FORALL:
            details.update(level=LEVEL_NAMES[network.level[box]], dim=subject, size=size)
        case Kind.PACK:
            details.update(level=LEVEL_NAMES[network.level[box] - 1])
            details.update(operand=kernel.operands[subject].name)
        case Kind.PREPACK:
            details.update(operand=kernel.operands[subject].name)
        case Kind.REGISTERS:
            tile = menu.tiles[subject]
            details.update(sizes=list(tile.sizes), vector=tile.vector, masked=bool(size & MASKED))
            details.update(prefetches=bool(size & PREFETCHES))
    return details


class _Pricer:
    def __init__(self, kernel: Kernel, target: CpuTarget, menu: Menu, network: Network) -> None:
        self._kernel, self._target, self._menu, self._network = kernel, target, menu, network
        self._costs = target.costs
        self._registers = RegisterModel(kernel, target)
        self._arithmetic = 1.0
        if menu.tiles:
            self._arithmetic += self._tile_cost(0, frozenset(menu.packable), False).steps
        # Many classes have the same extents. The register tiles come last, as boxes of their own.
        tiles = np.array([tile.sizes for tile in menu.tiles], np.int64)
        every = np.vstack([network.extents, tiles.reshape(len(menu.tiles), len(kernel.extents))])
        distinct, where = np.unique(-every, axis=0, return_inverse=True)  # the whole op first
        self._boxes: Integers = -distinct
        self._where: Integers = where.reshape(-1)
        self._visits: Floats = np.ceil(self._boxes[0] / self._boxes).prod(axis=1)
        self._unpacked = self._memory(frozenset())
        self._untouched = untouched(kernel, target, self._arithmetic)

    def _tile_cost(self, number: int, packed: frozenset[int], masked: bool) -> TileCost:
        tile = self._menu.tiles[number]
        return self._registers.cost(tile, Style.of(self._kernel, tile, packed, masked))

    def _memory(self, packed: frozenset[int]) -> MemoryModel:
        return MemoryModel(self._kernel, self._target, self._boxes, packed, self._arithmetic)

    def edges(self, packing: int) -> tuple[Floats, Floats]:
        """Each edge's cycles of work, and those of its misses in each cache."""
        network, packed = self._network, packed_operands(self._menu, packing)
        memory = self._memory(packed) if packed else self._unpacked
        outer, inner = self._where[network.source], self._where[network.target]
        work = np.zeros(len(outer))
        misses = np.zeros((len(self._target.caches), len(outer)))

        leaves = network.kind == Kind.REGISTERS
        inner[leaves] = self._where[len(network.extents) + network.subject[leaves]]
        work[leaves] = self._leaves(leaves, packed)
        loops = network.kind == Kind.FOR
        work[loops] = (
            self._costs.loop_entry * self._visits[outer[loops]]
            + self._costs.iteration * self._visits[inner[loops]]
        )
        misses[:, loops | leaves] = memory.loops(outer[loops | leaves], inner[loops | leaves])

        # The loops are priced as if nothing were prefetched, so a leaf that does gets some back.
        ahead = leaves & (network.size & PREFETCHES != 0)
        misses[:, ahead] -= memory.prefetched()[:, None]
        misses[:, leaves] += memory.stores(inner[leaves], ahead[leaves])

        for number in self._menu.packable:
            packs = network.packs(number)
            if number in packed:
                work[packs] = np.inf
            elif number not in self._kernel.prepackable:
                work[packs] = self._copying(number, outer[packs])
                misses[:, packs] = self._unpacked.packing(number, outer[packs])

        work[loops | (network.kind == Kind.PACK)] += self._costs.extra_loop * self._arithmetic

        first_touch = memory.first_touch()[:, None]
        misses[:, (network.source == 0) & (network.kind == Kind.WITHIN)] = first_touch
        for edge in np.flatnonzero(network.kind == Kind.FORALL):
            share = (network.extents[network.target[edge]] / network.extents[0]).prod()
            work[edge] = self._costs.handover if self._kernel.is_awake else self._costs.fork
            misses[:, [edge]] = first_touch * (
                self._costs.shared_memory + (1 - self._costs.shared_memory) * share
            )
            misses[:, [edge]] += share * memory.loops(outer[[edge]], inner[[edge]])
        work[0], misses[:, 0] = self._untouched
        if packed:  # the op's own loops cannot read a packed constant
            work[0] = np.inf
        return work, misses

    def _leaves(self, edges: Flags, packed: frozenset[int]) -> Floats:
        kernel, network, held = self._kernel, self._network, list(self._kernel.held)
        flags = network.size[edges]
        kinds = list(zip(network.subject[edges].tolist(), (flags & MASKED).tolist(), strict=True))
        costs = {
            (tile, masked): (
                *self._tile_cost(tile, packed, bool(masked)),
                self._harder(tile, packed),
            )
            for tile, masked in set(kinds)
        }
        steps, visit, harder = np.reshape([costs[kind] for kind in kinds], (-1, 3)).T
        boxes = network.extents[network.source[edges]][:, held]
        visits = visit * np.ceil(np.array(kernel.extents)[held] / boxes).prod(axis=1)
        asking = (flags & PREFETCHES != 0) * (
            self._costs.prefetch_step * steps + self._costs.prefetch_output * visits
        )
        return np.asarray(steps + visits + harder + asking)

    def _harder(self, tile: int, packed: frozenset[int]) -> float:
        """A pack is priced for the best tile. One that needs a harder copy pays the difference."""
        return sum(max(0.0, self._copy(number, tile) - self._copy(number)) for number in packed)

    def _copy(self, number: int, tile: int = 0) -> float:
        return copy_cycles(self._kernel, self._target, self._menu.tiles[tile].vector, number)

    def _copying(self, number: int, boxes: Integers) -> Floats:
        kernel, extents = self._kernel, self._boxes[boxes]
        dims = kernel.operands[number].dims
        ignored = [dim for dim in kernel.dims if dim not in dims]
        repeats = np.ceil(self._boxes[0, ignored] / extents[:, ignored]).prod(axis=1)
        cycles = (
            self._costs.allocation
            + repeats * self._copy(number)
            + 4 * self._costs.loop_entry * self._visits[boxes]
        )
        for dim in dims & kernel.unbounded:  # a buffer needs a size that is known now
            cut = [size for level in self._menu.sizes[1:3] for size in level.get(dim, ())]
            cycles[~np.isin(extents[:, dim], cut)] = np.inf
        return np.asarray(cycles)


def untouched(kernel: Kernel, target: CpuTarget, arithmetic: float) -> tuple[float, Floats]:
    """The work and the misses of the op's own loops, the last of which LLVM may vectorize."""
    extents = [max(1, extent) for extent in kernel.extents]
    sizes, last = [1] * len(extents), max(kernel.dims, default=0)
    costs, lanes = target.costs, lanes_of(kernel, target)
    simple = last in kernel.dims and kernel.is_parallel(last) and bool(kernel.body.yields)
    tile, per_row = Tile(tuple(sizes), None, 1), costs.loop_entry
    if (
        simple
        and extents[last] >= 4 * lanes
        and all(o.step(last) in (0, 1) for o in kernel.operands)
    ):
        sizes[last] = 2 * lanes
        tile, per_row = Tile(tuple(sizes), last, lanes), costs.loop_entry + costs.alias_checks
    ports = Ports(kernel, target, Style.of(kernel, tile), in_memory=True)
    chain = 0.0 if simple else costs.store_to_load + target.fma_latency
    step = ports.round(sizes).cycles(target, chain)
    work = prod(kernel.extents) / prod(sizes) * step * costs.left_to_llvm
    work += per_row * prod(extents[:last])

    boxes = np.array([[*sizes[:depth], *extents[depth:]] for depth in range(len(extents) + 1)])
    memory = MemoryModel(kernel, target, boxes.astype(np.int64), frozenset(), arithmetic)
    depths = np.arange(len(extents))
    return work, memory.first_touch() + memory.loops(depths, depths + 1).sum(axis=1)
