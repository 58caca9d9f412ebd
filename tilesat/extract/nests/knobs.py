"""The knobs of one kernel: which there are, which edges a pin removes, and a route's config."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from tilesat.egraph.nests.facts import L1, L2, LEVEL_NAMES, REGISTERS, THREADS, Menu
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.footprint import Flags
from tilesat.extract.nests.network import MASKED, PREFETCHES, Kind, Network
from tilesat.extract.nests.paths import Route
from tilesat.options import Choice, Config

UNTOUCHED, NONE, CONSTANT = "untouched", "none", "constant"
_PACK_PLACES = {THREADS: CONSTANT, L1: "l2", REGISTERS: "l1"}  # by the level that the pack starts
_LEFTOVERS = ("peeled", "masked")


def _order_name(dims: tuple[int, ...] | list[int]) -> str:
    return ",".join(f"d{dim}" for dim in dims)


class Knobs:
    def __init__(self, kernel: Kernel, menu: Menu, network: Network, alive: Flags) -> None:
        """`alive` marks the edges that lead to a leaf."""
        self._kernel, self._menu, self._network = kernel, menu, network
        self._level = network.level[network.source]
        self._looped = network.looped[network.source]
        self._is = {kind: (network.kind == kind) & alive for kind in Kind}
        self._ordered: dict[int, list[int]] = {}
        found: dict[str, tuple[Choice, ...]] = {"parallel": (NONE, *self._thread_dims())}
        for level in (L2, L1, REGISTERS):
            found.update(self._loop_knobs(level))
        tiles = np.unique(network.subject[self._is[Kind.REGISTERS]])
        found["registers"] = (*(menu.tiles[tile].name for tile in tiles), UNTOUCHED)
        flags = network.size[self._is[Kind.REGISTERS]]
        if (flags & MASKED).any():
            found["leftover"] = _LEFTOVERS
        if (flags & PREFETCHES).any():
            found["prefetch"] = (False, True)
        for number in menu.packable:
            levels = np.unique(self._level[network.packs(number) & alive])
            places = (_PACK_PLACES[level] for level in levels)
            found[f"pack.{kernel.operands[number].name}"] = (NONE, *places)
        self.every = found  # with the knobs that have one choice
        self.choices: Mapping[str, tuple[Choice, ...]] = {
            name: choices for name, choices in found.items() if len(choices) > 1
        }

    def _thread_dims(self) -> list[str]:
        edges = np.flatnonzero(self._is[Kind.FORALL])
        return list(dict.fromkeys(map(self._thread_name, edges.tolist())))

    def _thread_name(self, edge: int) -> str:
        return _order_name(list(self._network.shares(edge)))

    def _loop_knobs(self, level: int) -> dict[str, tuple[Choice, ...]]:
        network, name = self._network, LEVEL_NAMES[level]
        loops = self._is[Kind.FOR] & (self._level == level)
        dims = np.unique(network.subject[loops]).tolist()
        found: dict[str, tuple[Choice, ...]] = {}
        if level != REGISTERS:
            for dim in dims:
                sizes = np.unique(network.size[loops & (network.subject == dim)])
                found[f"{name}.d{dim}"] = (0, *sizes.tolist())
        self._ordered[level] = [dim for dim in self._menu.movable(level) if dim in dims]
        if (self._looped[loops] >> network.subject[loops]).any():  # some loops were interchanged
            found[f"{name}.order"] = tuple(map(_order_name, permutations(self._ordered[level])))
        return found

    def removed(self, pins: Config, exact: bool) -> Flags:
        """The [packing, edge] pairs that `pins` rule out.

        Unless `exact`, a pinned tile size is also met by a box that is no larger than it.
        """
        network = self._network
        removed = np.zeros((2 ** len(self._menu.packable), len(network.kind)), bool)
        for name, choice in pins.items():
            head, _, tail = name.partition(".")
            if head == "pack":
                self._pin_pack(removed, tail, str(choice))
            elif tail == "order":
                removed |= self._against_order(LEVEL_NAMES.index(head), str(choice))
            elif tail:
                removed |= self._against_size(
                    LEVEL_NAMES.index(head), int(tail[1:]), int(choice), exact
                )
            else:
                removed |= self._against(name, choice)
        untouched = self.config(((0, 0),))
        removed[:, 0] = any(untouched.get(name) != choice for name, choice in pins.items())
        return removed

    def _against(self, name: str, choice: Choice) -> Flags:
        network, leaves = self._network, self._is[Kind.REGISTERS]
        if name == "parallel":
            if choice == NONE:
                return np.asarray(self._is[Kind.FORALL])
            wanted = self._is[Kind.FORALL].copy()
            edges = np.flatnonzero(wanted).tolist()
            wanted[wanted] = [self._thread_name(edge) == choice for edge in edges]
            return np.asarray((network.source == 0) & ~wanted & ~self._is[Kind.PREPACK])
        if name == "registers":
            tiles = [n for n, tile in enumerate(self._menu.tiles) if tile.name == choice]
            return np.asarray(leaves & ~np.isin(network.subject, tiles))
        if name == "prefetch":
            return np.asarray(leaves & ((network.size & PREFETCHES != 0) != choice))
        masked = leaves & (network.size & MASKED != 0)
        if choice == "peeled":
            return np.asarray(masked)
        # A tile that has no leftover to mask meets the pin as it is.
        return np.asarray(leaves & ~masked & np.isin(network.subject, network.subject[masked]))

    def _against_size(self, level: int, dim: int, size: int, exact: bool) -> Flags:
        network, here = self._network, self._level == level
        others = self._is[Kind.FOR] & (network.subject == dim) & (network.size != size)
        if size == 0:
            return np.asarray(here & others)
        if exact:
            unmet = self._looped >> dim & 1 == 0
        else:
            unmet = network.extents[network.source, dim] > size
        return np.asarray(here & (others | self._is[Kind.WITHIN] & unmet))

    def _against_order(self, level: int, order: str) -> Flags:
        network = self._network
        later = np.zeros(len(self._kernel.extents), np.int64)
        dims = [dim for name in order.split(",") if (dim := int(name[1:])) < len(later)]
        for position, dim in enumerate(dims):
            later[dim] = sum(1 << other for other in dims[position + 1 :])
        loops = self._is[Kind.FOR] & (self._level == level)
        return np.asarray(loops & (self._looped & later[network.subject * loops] != 0))

    def _pin_pack(self, removed: Flags, operand: str, place: str) -> None:
        number = [each.name for each in self._kernel.operands].index(operand)
        level = next((level for level, name in _PACK_PLACES.items() if name == place), -1)
        removed |= self._network.packs(number) & (self._level != level)
        if place != NONE:
            lacking = np.arange(len(removed)) >> self._menu.packable.index(number) & 1 == 0
            removed[lacking] |= self._is[Kind.REGISTERS]

    def config(self, route: Route) -> dict[str, Choice]:
        """A value for every knob, under which `route` is the only one left."""
        network = self._network
        config = {name: choices[0] for name, choices in self.choices.items()}
        orders: dict[int, list[int]] = {level: [] for level in self._ordered}
        for edge, _ in route:
            level, subject = int(self._level[edge]), int(network.subject[edge])
            match network.kind[edge]:
                case Kind.UNTOUCHED:
                    config["registers"] = UNTOUCHED
                case Kind.FORALL:
                    config["parallel"] = self._thread_name(edge)
                case Kind.FOR:
                    config[f"{LEVEL_NAMES[level]}.d{subject}"] = int(network.size[edge])
                    orders[level].append(subject)
                case Kind.PACK | Kind.PREPACK:
                    config[f"pack.{self._kernel.operands[subject].name}"] = _PACK_PLACES[level]
                case Kind.REGISTERS:
                    config["registers"] = self._menu.tiles[subject].name
                    config["leftover"] = _LEFTOVERS[network.size[edge] & MASKED]
                    config["prefetch"] = bool(network.size[edge] & PREFETCHES)
        for level, looped in orders.items():
            dims = self._ordered[level]
            order = [dim for dim in dims if dim not in looped] + [d for d in looped if d in dims]
            config[f"{LEVEL_NAMES[level]}.order"] = _order_name(order)
        return {name: config[name] for name in self.choices}
