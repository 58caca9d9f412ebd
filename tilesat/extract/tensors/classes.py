"""The saturated graph as classes in a fixed order, without cycles."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.tensors.sizes import Shape
from tilesat.egraph.tensors.terms import FIELDS, LISTED, Terms

MARKS = ("Folded", "Inline", "InTileLoop", "ReadOnce", "InRegisters")
_KINDS = [kind for kind in FIELDS if kind not in ("Cons", "AsWritten")]


class Node(NamedTuple):
    kind: str
    data: Row  # its arguments that are no tensors
    children: tuple[int, ...]


@dataclass
class Class:
    shape: Shape
    element: str
    nodes: list[Node] = field(default_factory=list)
    # Those that need no input. A constant has others too, such as a view that misses an insert.
    constant_nodes: list[Node] = field(default_factory=list)
    marks: set[str] = field(default_factory=set)
    blocks: list[tuple[int, int]] = field(default_factory=list)  # of its `Blocked` nodes


class Classes:
    """Numbered so that a class comes after all that it reads, and near its readers."""

    def __init__(self, graph: Graph, terms: Terms, roots: Iterable[int]) -> None:
        """`roots` are terms. `is_complete` is false if one of them cannot be computed."""
        self.terms = terms
        nodes, rows = _nodes(graph)
        shapes, elements, of_term = (
            {row[0]: row[1] for row in graph[name]} for name in ("shape", "element", "Value")
        )
        rank = _ranks({c: each for c, each in nodes.items() if c in shapes and c in elements})
        starts = [of_term[root] for root in roots]
        self.is_complete = all(start in rank for start in starts)
        kept = _without_cycles(nodes, rank)
        order = _postorder(kept, rank, starts) if self.is_complete else []
        self.number = number = {old: new for new, old in enumerate(order)}
        self.of_term = {term: number[c] for term, c in of_term.items() if c in number}
        self.rows: dict[tuple[int, Node], tuple[str, Row]] = {}  # each node's row in the graph
        self.all: list[Class] = []
        for old in order:
            self.all.append(Class(terms.shapes[shapes[old]], elements[old]))
            for node in kept[old]:
                new = node._replace(children=tuple(number[child] for child in node.children))
                self.all[-1].nodes.append(new)
                self.rows[number[old], new] = rows[node]
            self.all[-1].nodes.sort()
        for mark in MARKS:
            for _, old in graph[mark]:
                if old in number:
                    self.all[number[old]].marks.add(mark)
        for each in self.all:
            each.constant_nodes = [
                node
                for node in each.nodes
                if node.kind != "Input" and all(self.all[c].constant_nodes for c in node.children)
            ]
            if not each.constant_nodes:
                each.marks.discard("Folded")
        for _, along, size, old in sorted(graph["Blocked"], key=lambda row: row[1:3]):
            if old in number:
                self.all[number[old]].blocks.append((along, size))

    def __getitem__(self, number: int) -> Class:
        return self.all[number]

    def node_of(self, term: int) -> Node | None:
        """The input's own node for a term."""
        kind, arguments = self.terms.nodes[term]
        children = self.terms.children(term)
        if kind not in _KINDS or not all(child in self.of_term for child in children):
            return None
        data = tuple(a for a, field in zip(arguments, FIELDS[kind], strict=True) if field == "d")
        return Node(kind, data, tuple(self.of_term[child] for child in children))


def _nodes(graph: Graph) -> tuple[dict[int, list[Node]], dict[Node, tuple[str, Row]]]:
    lists = {whole: (first, rest) for first, rest, whole in graph["Cons"]}
    nodes, rows = defaultdict[int, list[Node]](list), {}
    for kind in _KINDS:
        for row in graph[kind]:
            pairs = list(zip(row, FIELDS[kind], strict=False))
            children = [a for a, field in pairs if field == "t"]
            if kind in LISTED:
                rest, children = children[0], []
                while rest in lists:
                    children.append(lists[rest][0])
                    rest = lists[rest][1]
            node = Node(kind, tuple(a for a, field in pairs if field == "d"), tuple(children))
            nodes[row[-1]].append(node)
            rows[node] = kind, row
    return nodes, rows


def _ranks(nodes: dict[int, list[Node]]) -> dict[int, int]:
    """The classes that can be computed, shallowest first. Ties go by structure, never by number."""
    users, waiting = defaultdict[int, list[tuple[int, Node]]](list), dict[Node, int]()
    ready: list[tuple[int, list[int], str, Row, int]] = []
    for number, each in nodes.items():
        for node in each:
            waiting[node] = len(set(node.children))
            for child in set(node.children):
                users[child].append((number, node))
            if not node.children:
                heapq.heappush(ready, (0, [], node.kind, node.data, number))
    rank: dict[int, int] = {}
    while ready:
        depth, *_, number = heapq.heappop(ready)
        if number not in rank:
            rank[number] = len(rank)
            for user, node in users[number]:
                waiting[node] -= 1
                if not waiting[node]:
                    ranks = [rank[child] for child in node.children]
                    heapq.heappush(ready, (depth + 1, ranks, node.kind, node.data, user))
    return rank


def _without_cycles(nodes: dict[int, list[Node]], rank: dict[int, int]) -> dict[int, list[Node]]:
    """Within a cycle, such as x = T(T(x)), a node may read only shallower classes."""
    usable = {
        c: [n for n in nodes[c] if c not in n.children and rank.keys() >= {*n.children}]
        for c in rank
    }
    edges = [(c, child) for c in rank for node in usable[c] for child in node.children]
    if all(rank[child] < rank[c] for c, child in edges):
        return usable
    import networkx as nx  # slow to import

    cycles = (each for each in nx.strongly_connected_components(nx.DiGraph(edges)) if len(each) > 1)
    for cycle in cycles:
        for c in cycle:
            usable[c] = [
                n for n in usable[c] if all(rank[x] < rank[c] for x in cycle & {*n.children})
            ]
    return usable


def _postorder(nodes: dict[int, list[Node]], rank: dict[int, int], starts: list[int]) -> list[int]:
    """The deepest child goes first, so that a class's small helpers come just before it."""
    order: dict[int, None] = {}
    stack = [(start, False) for start in reversed(starts)]
    while stack:
        number, is_done = stack.pop()
        if is_done:
            order[number] = None
        elif number not in order:
            children = {child for node in nodes[number] for child in node.children}
            stack += [(number, True), *((c, False) for c in sorted(children, key=rank.__getitem__))]
    return list(order)
