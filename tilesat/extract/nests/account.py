"""A nest in words and as a table, for reports."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

from tilesat.egraph.engine.graph import Row, Shown
from tilesat.egraph.nests.facts import LEVEL_NAMES, THREADS, Menu, Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.nest import LoopNest, Pack, loop_sizes
from tilesat.extract.nests.network import Kind, Network
from tilesat.extract.nests.paths import Route
from tilesat.extract.nests.prices import Prices


@dataclass(frozen=True)
class Accountant:
    kernel: Kernel
    menu: Menu
    network: Network
    prices: Prices

    def cost(self, route: Route) -> float:
        return sum(total for _, total, _ in self._priced(route))

    def table(self, route: Route, nest: LoopNest | None) -> tuple[dict[str, Any], ...]:
        """A row for each loop, outermost first, with the cycles that it adds and why."""
        sizes = loop_sizes(self.kernel, self.network, nest.tile, route) if nest else {}
        edges, totals, parts = zip(*self._priced(route), strict=True)
        work = [total - sum(misses) for total, misses in zip(totals, parts, strict=True)]
        # A leaf that prefetches is credited with misses that were charged to the loops around it.
        for inner, outer in pairwise(reversed(parts)):
            for level, cycles in enumerate(inner):
                outer[level] += min(cycles, 0)
                inner[level] = max(cycles, 0)
        return tuple(
            {
                "loop": self._label(edge, sizes),
                "work": round(own),
                **{f"L{level} misses": round(max(c, 0)) for level, c in enumerate(misses, 1)},
                "cycles": round(own + sum(misses)),
            }
            for edge, own, misses in zip(edges, work, parts, strict=True)
            if self.network.source[edge] == 0 or self.network.kind[edge] != Kind.WITHIN
        )

    def causes(self, route: Route) -> dict[str, float]:
        """The cycles of the work of each kind of node, and of its misses in each cache."""
        found: dict[str, float] = defaultdict(float)
        for edge, total, misses in self._priced(route):
            kind = Kind(self.network.kind[edge]).table
            found[kind] += total - sum(misses)
            for level, cycles in enumerate(misses, 1):
                found[f"{kind} L{level}"] += cycles
        return found

    def _priced(self, route: Route) -> Iterator[tuple[int, float, list[float]]]:
        """Each edge with its cycles on one thread, and the part that misses in each cache take."""
        scale = 1.0
        for edge, packing in route:
            misses = (scale * self.prices.misses[packing, :, edge]).tolist()
            yield edge, scale * float(self.prices.total[packing, edge]), misses
            scale *= float(self.prices.scale[edge])

    def _label(self, edge: int, sizes: dict[tuple[int, int], int]) -> str:
        network = self.network
        subject, level = int(network.subject[edge]), network.level[network.source[edge]]
        match network.kind[edge]:
            case Kind.FOR | Kind.FORALL:
                own = network.shares(edge) if level == THREADS else {subject: network.size[edge]}
                loops = (f"d{d} in steps of {sizes.get((edge, d), n)}" for d, n in own.items())
                return f"for {' and '.join(loops)} ({LEVEL_NAMES[level]})"
            case Kind.PACK:
                return f"pack {self.kernel.operands[subject].name}"
            case Kind.PREPACK:
                return f"{self.kernel.operands[subject].name} is stored packed"
            case Kind.REGISTERS:
                held = ", ".join(f"d{dim}" for dim in self.kernel.held)
                return f"{f'for {held}: ' if held else ''}{_tile_words(self.menu.tiles[subject])}"
            case Kind.WITHIN:
                return "first touch of the operands" if level == THREADS else "no more loops here"
        return "the op's own loops"

    def summary(self, nest: LoopNest | None) -> str:
        if nest is None:
            return "left alone"
        parts = [f"{self._names(nest.prepacked)} stored packed"] if nest.prepacked else []
        for step in nest.steps:
            if isinstance(step, Pack):
                parts.append(f"pack {self._names(step.operands)}")
            else:
                parts.append(f"d{step.dim} by {step.size}{' on threads' * step.is_parallel}")
        parts.append(_tile_words(nest.tile) + " with masks" * nest.is_masked)
        if nest.prefetched:
            parts.append(f"prefetch {self._names(nest.prefetched)}")
        return ", ".join(parts)

    def _names(self, operands: tuple[int, ...]) -> str:
        return " and ".join(self.kernel.operands[number].name for number in operands)

    def nodes(self, route: Route) -> list[tuple[str, Row]]:
        """The route's rows in the graph, and the plain leaf that its own came from."""
        rows = [self._node(edge) for edge, _ in route]
        table, leaf = rows[-1]
        return [*rows, (table, (*leaf[:2], 0, 0, leaf[-1]))] if table == "Registers" else rows

    def _node(self, edge: int) -> tuple[str, Row]:
        return Kind(self.network.kind[edge]).table, self.network.rows[edge]

    def describe(self, table: str, row: Row) -> Shown | None:
        """A node of the graph, with its cycles when nothing is packed. A `Nest` is only a name."""
        edge = self._edges.get((table, row))
        if edge is None:
            return None
        return Shown(self._label(edge, {}), float(self.prices.total[0, edge]))

    @cached_property
    def _edges(self) -> dict[tuple[str, Row], int]:
        return {self._node(edge): edge for edge in range(len(self.network.rows))}


def _tile_words(tile: Tile) -> str:
    return f"register tile {tile.name}"


def blocked(kernel: Kernel) -> tuple[str, ...]:
    """Why some schedules were not offered."""
    if kernel.refusal:
        return (f"not scheduled, because {kernel.refusal}",)
    ordered = ", ".join(f"d{dim}" for dim in kernel.dims if not kernel.may_reorder(dim))
    if not ordered:
        return ()
    return (
        f"the reduction over {ordered} keeps its order, so it is not vectorized along those dims; "
        "a float sum or product may be reordered with fast_math or fastmath<reassoc>",
    )
