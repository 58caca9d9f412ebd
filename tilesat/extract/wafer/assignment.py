"""The best layouts, nests and tiles for one grid.

A kernel's cycles are those of its own steps, plus those of converting each operand from where it
lives. So the total is a sum of tables over one kernel, or over one kernel and one array. Memory is
a limit on the sum of all buffers, and enters as a price for each byte that rises until they fit.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from tilesat.egraph.wafer.facts import long_axes
from tilesat.egraph.wafer.kernels import Array, Kernel
from tilesat.extract.wafer.elimination import Table, minimize
from tilesat.extract.wafer.graph import Nest, Tile
from tilesat.extract.wafer.layouts import EVERY, FIRST, PARTIAL, Grid, Layout, Share
from tilesat.extract.wafer.memory import is_resident
from tilesat.extract.wafer.needs import minor_for, need_of, reads_output
from tilesat.extract.wafer.plan import Choice, Model, WaferPlan, given_roots

_FREE, _DEAREST = 1e-5, 1e7
"""In cycles for each byte."""
_BISECTIONS = 6
_TOO_LARGE = 1e9
_Shared = TypeVar("_Shared", Nest, Layout)


class Allowed(NamedTuple):
    """The alternatives that the pins leave, for each part of a `Choice`."""

    sizes: Sequence[Sequence[int]]
    methods: Sequence[Sequence[str]]
    homes: Sequence[Sequence[Layout]]
    nests: Sequence[Sequence[Nest]]
    tiles: Sequence[Sequence[Tile]]


class _Costs(NamedTuple):
    variables: tuple[int, ...]
    cycles: NDArray[np.float64]
    bytes: NDArray[np.float64]


class Assignment:
    """The variables are the kernels, and then the arrays."""

    def __init__(self, model: Model, allowed: Allowed, grid: Grid, methods: tuple[str, ...]):
        self._model, self._grid, self._methods = model, grid, methods
        self._homes = [self._distinct(homes) for homes in allowed.homes]
        self._options = [
            list(product(self._distinct(nests), tiles))
            for nests, tiles in zip(allowed.nests, allowed.tiles, strict=True)
        ]
        self._variables = {array: len(self._options) + n for n, array in enumerate(model.arrays)}
        self._costs = list(map(self._array_costs, model.arrays))
        for number, kernel in enumerate(model.program.kernels):
            self._costs += self._kernel_costs(number, kernel)

    def _distinct(self, choices: Sequence[_Shared]) -> list[_Shared]:
        """Along a side with one PE, all shares are the same."""
        lone = [side for side in (0, 1) if self._grid[side] == 1]
        return [c for c in choices if all(c.shares[s] == EVERY for s in lone)] or list(choices)

    def best(self, only: tuple[int, Nest] | None = None) -> WaferPlan:
        """The cheapest that fits, or else the smallest. `only` is the nest for one kernel."""
        plans = [self._solve(_FREE, only)]
        if plans[0].excess:
            plans.append(self._solve(_DEAREST, only))
        low, high = _FREE, _DEAREST
        for _ in range(_BISECTIONS if plans[0].excess and not plans[1].excess else 0):
            plans.append(self._solve(middle := (low * high) ** 0.5, only))
            low, high = (middle, high) if plans[-1].excess else (low, middle)
        return min(plans, key=lambda plan: plan.rank)

    def _solve(self, price: float, only: tuple[int, Nest] | None) -> WaferPlan:
        room = self._model.machine.memory_bytes - self._model.machine.runtime_bytes
        tables = [
            Table(variables, cycles + price * size + _TOO_LARGE * np.maximum(size - room, 0))
            for variables, cycles, size in self._costs
        ]
        if only:
            others = [nest != only[1] for nest, _ in self._options[only[0]]]
            tables.append(Table(only[:1], np.where(others, np.inf, 0.0)))
        chosen = minimize([*map(len, self._options), *map(len, self._homes)], tables)
        nests, tiles = zip(
            *(each[n] for each, n in zip(self._options, chosen, strict=False)), strict=True
        )
        homes = tuple(each[n] for each, n in zip(self._homes, chosen[len(nests) :], strict=True))
        return WaferPlan(self._model, Choice(self._grid, self._methods, homes, nests, tiles))

    def _homes_of(self, array: Array) -> list[Layout]:
        return self._homes[self._variables[array] - len(self._options)]

    def _array_costs(self, array: Array) -> _Costs:
        ways, homes = self._model.conversions(array, self._grid), self._homes_of(array)
        at = [ways.index[home] for home in homes]
        sent = [ways.index[home.replaced(EVERY, FIRST)] for home in homes]
        cycles = len(given_roots(self._model.program, array)) * ways.cycles[sent, at]
        buffers = len(array.roots) if is_resident(array) else 1
        sizes = np.array(ways.sizes, float)[at] * array.element_bytes * buffers
        return _Costs((self._variables[array],), cycles, sizes)

    def _kernel_costs(self, number: int, kernel: Kernel) -> Iterator[_Costs]:
        options, runs = self._options[number], self._model.frequencies[number]
        operands = range(len(kernel.accesses))
        shares = {n: [need_of(kernel, n, o).shares for o in operands] for n, _ in options}
        minors = {t: [minor_for(kernel, t, o) for o in operands] for _, t in options}
        own = np.array([self._own(kernel, n, t, shares[n], minors[t]) for n, t in options])
        yield _Costs((number,), runs * own[:, 0], own[:, 1])
        for array in dict.fromkeys(access.array for access in kernel.accesses):
            mine = [o for o in operands if kernel.accesses[o].array is array]
            rows: dict[object, NDArray[np.float64]] = {}
            table = []
            for nest, tile in options:
                needs = tuple((o, shares[nest][o], minors[tile][o]) for o in mine)
                if needs not in rows:
                    rows[needs] = self._converting(kernel, array, needs)
                table.append(rows[needs])
            both = np.array(table)
            yield _Costs((number, self._variables[array]), runs * both[:, 0], both[:, 1])

    def _own(
        self,
        kernel: Kernel,
        nest: Nest,
        tile: Tile,
        shares: Sequence[tuple[Share, Share]],
        minors: Sequence[int | None],
    ) -> tuple[float, float]:
        """The cycles and bytes, once the operands are there. Unless packed, they may be strided."""
        if kernel.output is None:
            return 0.0, 0.0
        planner, buffers = self._model.planner(kernel, self._grid, self._methods), []
        for access, each, minor in zip(kernel.accesses, shares, minors, strict=True):
            if minor is None:
                inner = set(tile.loops[-1:])
                minor = min(
                    long_axes(access.array),
                    key=lambda a: bool(inner & set(access.position[a].terms)),
                )
            buffers.append(planner.home(access, Layout(each, minor)))
        planner.start(buffers[-1], shares[-1])
        planner.run(nest, tile, buffers)
        part = self._model.priced(planner, self._grid)
        size = sum(buffer.bytes for buffer in part.scratch) + part.code_bytes
        return sum(part.cycles.values()) + _TOO_LARGE * part.overflow, size

    def _converting(
        self,
        kernel: Kernel,
        array: Array,
        needs: Sequence[tuple[int, tuple[Share, Share], int | None]],
    ) -> NDArray[np.float64]:
        """The cycles and the bytes of converting these operands, for each home of their array."""
        ways, homes = self._model.conversions(array, self._grid), self._homes_of(array)
        at, total = [ways.index[home] for home in homes], np.zeros((2, len(homes)))
        distinct = {
            (kernel.accesses[o].buffer, o == len(kernel.inputs), s, m): 0 for o, s, m in needs
        }
        for _, is_output, shares, minor in distinct:
            layouts = [Layout(shares, home.minor if minor is None else minor) for home in homes]
            if not is_output or reads_output(kernel):
                there = [ways.index[layout.replaced(PARTIAL, FIRST)] for layout in layouts]
                total += ways.cycles[at, there], ways.bytes[at, there]
            if is_output:  # the last copy goes to the home, but the first needs a source
                made = [ways.index[layout] for layout in layouts]
                sizes, copied = np.array(ways.sizes) * array.element_bytes, ways.bytes[made, at]
                extra = sizes[made] * (not reads_output(kernel)) - sizes[at]
                total += ways.cycles[made, at], np.where(copied > 0, copied + extra, 0)
        return total
