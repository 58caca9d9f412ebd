"""The frozen `wafer` graph, as the alternatives for each kernel, array and side of the grid."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from tilesat.egraph.engine.graph import Graph, Row, Shown
from tilesat.egraph.wafer.facts import SIDES
from tilesat.extract.wafer.layouts import EVERY, FIRST, PARTIAL, Layout, Share, spelled

KEEP, COPY, BROADCAST, REDUCE = "Keep", "Copy", "Broadcast", "Reduce"
POINTS, ROW, STRIPS, BLOCK, REGISTERS = _TILES = "Points", "Row", "Strips", "Block", "Registers"


class Nest(NamedTuple):
    shares: tuple[Share, Share]
    streamed: int | None = None

    def __str__(self) -> str:
        return spelled(self.shares) + ("" if self.streamed is None else f"/d{self.streamed}")


class Tile(NamedTuple):
    kind: str
    loops: tuple[int, ...] = ()
    """As in the node. The last is the innermost."""
    is_packed: bool = False
    strip: int = 0

    def __str__(self) -> str:
        parts = [f"d{loop}" for loop in self.loops] + [str(self.strip)] * bool(self.strip)
        parts += ["packed"] * (self.is_packed and self.kind in (ROW, BLOCK))
        return self.kind.lower() + (f":{','.join(parts)}" if parts else "")


class Change(NamedTuple):
    """One step from a layout to another."""

    kind: str
    source: Layout
    target: Layout
    side: int = 0


class Collective(NamedTuple):
    side: int
    kind: str

    def __str__(self) -> str:
        return f"{self.kind}.{SIDES[self.side]}"


class WaferGraph:
    """Each list has the alternative that needs no rule first."""

    def __init__(self, graph: Graph) -> None:
        self.frozen = graph
        self._rows: dict[Any, tuple[str, Row]] = {}
        self._shares: dict[int, Share] = {node: dimension for dimension, node in graph["Split"]}
        for table, share in ("Every", EVERY), ("First", FIRST), ("Partial", PARTIAL):
            self._shares |= {node: share for (node,) in graph[table]}
        self.nests = self._nests()
        self.tiles = self._tiles()
        self.layouts: dict[int, list[Layout]] = defaultdict(list)
        self.changes: dict[int, list[Change]] = defaultdict(list)
        """Both by the array's shape."""
        self._read_layouts()
        self.sizes = [sorted(n for s, n, _ in graph["Side"] if s == side) for side in SIDES]
        self.methods: dict[Collective, list[str]] = defaultdict(list)
        for row in sorted(graph["Collective"]):
            collective = Collective(SIDES.index(row[0]), row[1])
            self.methods[collective].append(row[2])
            self._rows[collective, row[2]] = "Collective", row
        self._rows |= {(SIDES.index(row[0]), row[1]): ("Side", row) for row in graph["Side"]}

    def _nests(self) -> dict[int, list[Nest]]:
        found: dict[int, list[Nest]] = defaultdict(list)
        for table in "Forall", "Streamed":
            for row in self.frozen[table]:
                nest = Nest((self._shares[row[1]], self._shares[row[2]]), *row[3:-1])
                found[row[0]].append(nest)
                self._rows[row[0], nest] = table, row
        return {
            k: sorted(nests, key=lambda n: (len(str(n)) > 11, str(n))) for k, nests in found.items()
        }

    def _tiles(self) -> dict[int, list[Tile]]:
        found: dict[int, list[Tile]] = defaultdict(list)
        for kind in _TILES:
            for row in sorted(self.frozen[kind], key=lambda row: ("packed" in row, row[:-1])):
                if kind in (ROW, BLOCK):
                    tile = Tile(kind, row[1:2], row[2] == "packed")
                elif kind == STRIPS:
                    tile = Tile(kind, row[1:2], True, row[2])
                else:
                    tile = Tile(kind, row[1:-1], kind == REGISTERS)
                found[row[0]].append(tile)
                self._rows[row[0], tile] = kind, row
        return found

    def _read_layouts(self) -> None:
        placed = {
            node: (shape, Layout((self._shares[x], self._shares[y]), minor))
            for shape, x, y, minor, node in self.frozen["In"]
        }
        for shape, layout in sorted(
            placed.values(), key=lambda p: (spelled(p[1].shares), -p[1].minor)
        ):
            self.layouts[shape].append(layout)
        for kind in KEEP, COPY, BROADCAST, REDUCE:
            for first, *_, source, target in self.frozen[kind]:
                (shape, old), (_, new) = placed[source], placed[target]
                side = 0 if kind == COPY else SIDES.index(first)
                self.changes[shape].append(Change(kind, old, new, side))

    def rules_behind(self, chosen: Iterable[tuple[Any, Any]]) -> list[str]:
        """For kernels' nests and tiles, collectives' methods and sides' sizes, if traced."""
        rows = [self._rows[key] for key in chosen]
        rules = set(self.frozen.provenance.rules_behind(rows))
        for table, row in rows:  # a forall is put together from shares that other rules offer
            if table in ("Forall", "Streamed"):
                taken = [("Takes", (row[0], share, None)) for share in row[1:3]]
                rules.update(self.frozen.provenance.rules_behind(taken))
        return sorted(rules)

    def for_export(self, names: list[str]) -> Graph:
        """With the kernels as roots. A node has no price of its own: that depends on the grid."""
        labels = {row: key for key, row in self._rows.items()}

        def describe(table: str, row: Row) -> Shown:
            owner, choice = labels[table, row]
            if table == "Side":
                return Shown(f"{choice} PEs along {SIDES[owner]}", 0.0, ())
            return Shown(f"{owner if table == 'Collective' else names[owner]} {choice}", 0.0, ())

        shown = {table for table, _ in labels}
        tables = {name: table for name, table in self.frozen.tables.items() if name in shown}
        roots = tuple(sorted({row[-1] for _, row in labels}))
        return replace(self.frozen, tables=tables, roots=roots, describe=describe)
