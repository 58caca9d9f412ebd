"""The `nests` graph as arrays: each class is a box, and each node an edge to the box inside."""

from collections import defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.nests.facts import THREADS
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.footprint import Flags, Integers

Box = tuple[int, int, tuple[int, ...]]
"""A class: its level, the bits of the dims that have their loop there, and its extents."""


MASKED, PREFETCHES = 1, 2


class Kind(IntEnum):
    """In the order that breaks ties: the plainest program first."""

    UNTOUCHED = 0
    REGISTERS = 1
    WITHIN = 2
    FOR = 3
    FORALL = 4
    PACK = 5
    PREPACK = 6

    @property
    def table(self) -> str:
        return self.name.capitalize()


Nodes = dict[int, list[tuple[Kind, int, int, int, Row]]]
"""By class: the kind, subject and size of each of its nodes, the class inside, and its row."""


@dataclass(frozen=True)
class Network:
    """Boxes and edges are sorted by what they are, so class numbers leave no trace.

    Box 0 is the whole op, and an edge leads to a later box, or to its own if it packs.
    """

    level: Integers
    looped: Integers
    extents: Integers  # [box, dim]

    source: Integers
    kind: Integers
    subject: Integers  # the dim of a loop, the operand of a pack, the tile of a leaf
    size: Integers  # of a loop's tiles; for a leaf, the sum of its flags
    target: Integers  # -1 for a leaf
    rows: tuple[Row, ...]  # of the graph

    def shares(self, edge: int) -> dict[int, int]:
        """What one thread gets of each dim that a `Forall` splits."""
        whole, part = self.extents[0], self.extents[self.target[edge]]
        return {int(dim): int(part[dim]) for dim in np.flatnonzero(part != whole)}

    def packs(self, operand: int) -> Flags:
        """The edges that pack an operand, during a call or before."""
        return np.asarray((self.kind >= Kind.PACK) & (self.subject == operand))


def _nodes(graph: Graph) -> Nodes:
    nodes: Nodes = defaultdict(list)
    for row in graph["Untouched"]:
        nodes[row[-1]].append((Kind.UNTOUCHED, 0, 0, -1, row))
    for row in graph["Registers"]:
        nodes[row[-1]].append(
            (Kind.REGISTERS, row[1], MASKED * row[2] + PREFETCHES * row[3], -1, row)
        )
    for row in graph["Within"]:
        nodes[row[-1]].append((Kind.WITHIN, 0, 0, row[-2], row))
    for row in graph["For"]:
        nodes[row[-1]].append((Kind.FOR, row[1], row[3], row[-2], row))
    for row in graph["Forall"]:
        nodes[row[-1]].append((Kind.FORALL, row[0], row[1], row[-2], row))
    for kind in (Kind.PACK, Kind.PREPACK):
        for row in graph[kind.table]:
            nodes[row[-1]].append((kind, row[0], 0, row[-2], row))
    return nodes


def read_network(kernel: Kernel, graph: Graph | None) -> Network:
    """Edge 0 leaves the op alone. Without a graph, there is no other."""
    root = graph["Untouched"][0][-1] if graph else 0
    nodes = _nodes(graph) if graph else {root: [(Kind.UNTOUCHED, 0, 0, -1, (root,))]}
    boxes: dict[int, Box] = {root: (THREADS, 0, tuple(max(1, e) for e in kernel.extents))}
    pending = [root]
    while pending:
        outer = pending.pop()
        for kind, dim, size, inner, row in nodes[outer]:
            if inner >= 0 and inner not in boxes:
                boxes[inner] = _inside(boxes[outer], kind, dim, size, row)
                pending.append(inner)

    order = sorted(boxes, key=lambda c: (boxes[c][0], boxes[c][1].bit_count(), boxes[c]))
    number = {-1: -1} | {name: position for position, name in enumerate(order)}
    ordered = [node for outer in order for node in sorted(nodes[outer], key=_rank)]
    edges = [
        (number[row[-1]], kind, subject, size, number[inner])
        for kind, subject, size, inner, row in ordered
    ]
    levels, looped, extents = zip(*(boxes[name] for name in order), strict=True)
    source, kinds, subjects, sizes, targets = np.array(edges).T
    return Network(
        np.array(levels),
        np.array(looped),
        np.array(extents, np.int64),
        source,
        kinds,
        subjects,
        sizes,
        targets,
        tuple(node[-1] for node in ordered),
    )


def _rank(node: tuple[Kind, int, int, int, Row]) -> tuple[object, ...]:
    return *node[:3], *(node[-1][2:4] if node[0] is Kind.FORALL else ())


def _inside(box: Box, kind: Kind, dim: int, size: int, row: Row) -> Box:
    level, looped, extents = box
    if kind is Kind.WITHIN:
        return level + 1, 0, extents
    extents = (*extents[:dim], size, *extents[dim + 1 :])
    if kind is Kind.FORALL:
        return level + 1, 0, (*extents[: row[2]], row[3], *extents[row[2] + 1 :])
    return level, looped | 1 << dim, extents
