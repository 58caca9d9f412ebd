"""The part of each kind of e-graph that is worth a picture."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

from tilesat.egraph.engine.graph import Graph
from tilesat.explain.egraphs import Node, ordered

_MOST_CLASSES, _MOST_NODES = 30, 40
_MOST_IN_A_CLASS = 3
_DEEPEST = 6


def excerpts(graphs: Sequence[Graph]) -> list[dict[str, Any]]:
    """Of the graphs of one kind, the one in which rules made the most nodes."""
    kinds: dict[str, list[Graph]] = defaultdict(list)
    for graph in graphs:
        kinds[graph.name].append(graph)
    busiest = (max(each, key=lambda graph: len(graph.provenance.made)) for each in kinds.values())
    return [found for graph in busiest if graph.provenance.made and (found := _excerpt(graph))]


def _excerpt(graph: Graph) -> dict[str, Any] | None:
    nodes, order = ordered(graph)
    classes = _cheapest_first(nodes)
    if not any(node.rules for node in nodes):
        return None
    shown = _around_the_rules(classes, graph.roots)
    numbers = {eclass: number for number, eclass in enumerate(sorted(shown, key=order.__getitem__))}
    return {
        "graph": graph.name,
        "all_classes": len(classes),
        "classes": [
            {
                "nodes": [
                    {
                        "label": node.label,
                        "cycles": node.cost,
                        "rules": list(node.rules),
                        "is_chosen": node.is_chosen,
                        "children": [numbers.get(child) for child in node.children],  # or None
                    }
                    for node in classes[eclass][:_MOST_IN_A_CLASS]
                ],
                "more": len(classes[eclass][_MOST_IN_A_CLASS:]),
            }
            for eclass in numbers
        ],
    }


def _cheapest_first(nodes: Sequence[Node]) -> dict[int, list[Node]]:
    """Each class with its chosen node first, and the others by the cost of their trees."""
    classes: dict[int, list[Node]] = defaultdict(list)
    least: dict[int, float] = defaultdict(lambda: math.inf)

    def total(node: Node) -> float:
        return node.cost + sum(least[child] for child in node.children)

    for node in nodes:
        classes[node.eclass].append(node)
    for node in [*nodes] * 3:  # children mostly come first, so a few rounds are near enough
        least[node.eclass] = min(least[node.eclass], total(node))
    return {
        eclass: sorted(members, key=lambda node: (not node.is_chosen, total(node)))
        for eclass, members in classes.items()
    }


def _around_the_rules(classes: Mapping[int, list[Node]], roots: Sequence[int]) -> set[int]:
    """A small graph whole. Of a large one, what lies just below the classes that rules added to."""
    sizes = {eclass: len(members[:_MOST_IN_A_CLASS]) for eclass, members in classes.items()}
    if len(classes) <= _MOST_CLASSES and sum(sizes.values()) <= _MOST_NODES:
        return set(classes)
    starts = [eclass for eclass in reversed([*classes]) if any(n.rules for n in classes[eclass])]
    starts.sort(key=lambda eclass: not (classes[eclass][0].is_chosen and classes[eclass][0].rules))
    if not any(members[0].is_chosen for members in classes.values()):  # a search, from the top
        starts[:0] = [eclass for eclass in classes if eclass in roots]
    shown: set[int] = set()
    for start in starts:
        pending = deque([(start, 1)])
        while pending:
            eclass, depth = pending.popleft()
            if len(shown) == _MOST_CLASSES or sum(map(sizes.__getitem__, shown)) >= _MOST_NODES:
                return shown
            if eclass not in shown and depth <= _DEEPEST:
                shown.add(eclass)
                members = classes[eclass][:_MOST_IN_A_CLASS]
                pending += [(child, depth + 1) for node in members for child in node.children]
    return shown
