"""E-graphs in the JSON that extraction-gym and egraph-visualizer read, and in DOT."""

import heapq
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from math import isfinite
from typing import Any

from tilesat.egraph.engine.graph import Graph, Row, Shown
from tilesat.errors import InputError, unknown


@dataclass(frozen=True)
class Node:
    label: str
    cost: float
    children: tuple[int, ...]
    eclass: int
    sort: str
    rules: tuple[str, ...]  # that made it
    is_chosen: bool


def ordered(graph: Graph) -> tuple[list[Node], dict[int, int]]:
    """The nodes that can be built and a number for each of their classes, the same in every run."""
    nodes = _nodes(graph)
    order = _class_order(nodes)
    nodes = [node for node in nodes if all(child in order for child in node.children)]
    nodes.sort(key=lambda n: (order[n.eclass], n.label, [order[c] for c in n.children]))
    return nodes, order


def serialize(graphs: Sequence[Graph], only: str | None = None) -> dict[str, Any]:
    """The graphs, or those of one name, side by side in one e-graph with several roots."""
    if not graphs:
        raise InputError("no e-graph was built: the program has nothing to optimize")
    if only is not None and only not in (names := {graph.name for graph in graphs}):
        raise unknown("e-graph", only, names)
    whole: dict[str, Any] = {"nodes": {}, "root_eclasses": [], "class_data": {}}
    for index, graph in enumerate(graph for graph in graphs if only in (None, graph.name)):
        nodes, order = ordered(graph)
        ids = {eclass: f"{graph.name}{index}-{place}" for eclass, place in order.items()}
        counts: dict[int, int] = defaultdict(int)
        for node in nodes:
            whole["nodes"][f"{ids[node.eclass]}.{counts[node.eclass]}"] = {
                "op": node.label,
                "children": [f"{ids[child]}.0" for child in node.children],  # stands for its class
                "eclass": ids[node.eclass],
                "cost": node.cost,
            }
            counts[node.eclass] += 1
            whole["class_data"][ids[node.eclass]] = {"type": node.sort}
        used = {child for node in nodes for child in node.children if child != node.eclass}
        roots = set(graph.roots) or ids.keys() - used
        whole["root_eclasses"] += [name for eclass, name in ids.items() if eclass in roots]
    return whole


def to_dot(egraph: dict[str, Any]) -> str:
    """A serialized e-graph for Graphviz: a dashed box for each class, and edges to boxes."""
    classes = defaultdict(list)
    for name, node in egraph["nodes"].items():
        classes[node["eclass"]].append(f"    {_quoted(name)} [label={_quoted(node['op'])}]")
    lines = ["digraph egraph {", "  compound=true", "  node [shape=box, style=rounded]"]
    for eclass, members in classes.items():
        lines += [
            f"  subgraph {_quoted(f'cluster_{eclass}')} {{",
            "    style=dashed",
            *members,
            "  }",
        ]
    for name, node in egraph["nodes"].items():
        for child in node["children"]:
            eclass = egraph["nodes"][child]["eclass"]
            clip = "" if eclass == node["eclass"] else f" [lhead={_quoted(f'cluster_{eclass}')}]"
            lines.append(f"  {_quoted(name)} -> {_quoted(child)}{clip}")
    return "\n".join([*lines, "}\n"])


def _nodes(graph: Graph) -> list[Node]:
    tables = {name: table for name, table in graph.tables.items() if table.is_constructor}
    sorts = {table.sorts[-1] for table in tables.values()}
    nodes = []
    for name, table in tables.items():
        is_child = [sort in sorts for sort in table.sorts[:-1]]
        for row in table.rows:
            shown = graph.describe(name, row) if graph.describe else _plain(name, row, is_child)
            if shown is not None and isfinite(shown.cycles):  # JSON has no infinity
                label, cycles, children, is_chosen = shown
                children = tuple(compress(row, is_child)) if children is None else children
                rules = tuple(sorted(graph.provenance.made.get((name, row[:-1]), ())))
                nodes.append(
                    Node(label, float(cycles), children, row[-1], table.sorts[-1], rules, is_chosen)
                )
    return nodes


def _plain(name: str, row: Row, is_child: Sequence[bool]) -> Shown:
    values = [str(value) for value, child in zip(row, is_child, strict=False) if not child]
    return Shown(" ".join([name, *values]), 1.0)


def _class_order(nodes: Sequence[Node]) -> dict[int, int]:
    """Number the classes that can be built, by what they hold and not by egglog's own numbers."""
    order: dict[int, int] = {}
    waiting = [len(set(node.children)) for node in nodes]
    users = defaultdict(list)
    for i, node in enumerate(nodes):
        for child in set(node.children):
            users[child].append(i)
    ready: list[tuple[list[int], str, int]]
    ready = sorted(([], node.label, node.eclass) for node in nodes if not node.children)
    while ready:
        *_, eclass = heapq.heappop(ready)
        if eclass in order:
            continue
        order[eclass] = len(order)
        for i in users[eclass]:
            waiting[i] -= 1
            if not waiting[i]:
                places = [order[child] for child in nodes[i].children]
                heapq.heappush(ready, (places, nodes[i].label, nodes[i].eclass))
    return order


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
