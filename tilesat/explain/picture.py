"""An excerpt of an e-graph as SVG: a dashed box for each class, above those that it needs."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from statistics import fmean
from typing import Any, NamedTuple

import networkx as nx

from tilesat.explain.charts import figure, svg, text

_WIDTH = 1100
_LETTER, _LINE = 6.7, 13  # of the monospace font
_PADDING, _GAP, _PITCH = 5, 36, 42
_LETTERS = 20  # in a line of a label

Class = Mapping[str, Any]


class _Box(NamedTuple):
    x: float
    y: float
    width: float
    height: float

    def rectangle(self, style: str) -> str:
        place = f'x="{self.x:.1f}" y="{self.y:.1f}" width="{self.width:.1f}" height="{self.height}"'
        return f'<rect class="{style}" {place} rx="6"/>'


def draw(excerpt: Mapping[str, Any]) -> str:
    classes = excerpt["classes"]
    boxes = _place(classes)
    edges, shapes = [], []
    for number, each in enumerate(classes):
        shapes.append(boxes[number].rectangle("eclass"))
        for node, box in _nodes(each, boxes[number]):
            shapes.append(_node(node, box))
            for place, child in enumerate(node["children"], 1):
                x = box.x + box.width * place / (len(node["children"]) + 1)
                target = None if child is None else boxes[child]
                edges.append(_edge(x, boxes[number], target, node["is_chosen"]))
    title = f"The {excerpt['graph']} e-graph"
    if len(classes) < excerpt["all_classes"]:
        title += f": {len(classes)} of its {excerpt['all_classes']:,} classes"
    width = round(max(box.x + box.width for box in boxes.values())) + _GAP
    height = round(max(box.y + box.height for box in boxes.values())) + _PITCH
    return figure(
        title, svg(f"Picture of the {excerpt['graph']} e-graph", width, height, edges + shapes)
    )


def _lines(node: Mapping[str, Any]) -> list[tuple[str, str]]:
    """The text in a node's box, with the style of each line."""
    label = textwrap.wrap(node["label"], _LETTERS, max_lines=3, placeholder="…")
    rules = [line for rule in node["rules"][:1] for line in textwrap.wrap(rule, _LETTERS)]
    return [*((line, "") for line in label), *((line, "rule") for line in rules)]


def _members(each: Class) -> list[Mapping[str, Any]]:
    more = {"label": f"+{each['more']:,}", "rules": [], "children": [], "is_chosen": False}
    return [*each["nodes"], *[more] * bool(each["more"])]


def _width(node: Mapping[str, Any]) -> float:
    return 2 * _PADDING + _LETTER * max([2, *(len(line) for line, _ in _lines(node))])


def _size(each: Class) -> tuple[float, float]:
    members = _members(each)
    width = _PADDING + sum(_width(node) + _PADDING for node in members)
    return width, 4 * _PADDING + _LINE * max(len(_lines(node)) for node in members)


def _nodes(each: Class, box: _Box) -> Iterator[tuple[Mapping[str, Any], _Box]]:
    x = box.x + _PADDING
    for node in _members(each):
        yield node, _Box(x, box.y + _PADDING, _width(node), box.height - 2 * _PADDING)
        x += _width(node) + _PADDING


def _place(classes: Sequence[Class]) -> dict[int, _Box]:
    """In rows, each class as near as it can be to the middle of those above that use it."""
    graph: nx.DiGraph[int] = nx.DiGraph()
    graph.add_nodes_from(range(len(classes)))
    for number, each in enumerate(classes):
        children = (child for node in each["nodes"] for child in node["children"])
        graph.add_edges_from((number, child) for child in children if child is not None)
    cycles, boxes, y = nx.condensation(graph), dict[int, _Box](), 2.0

    def wanted(number: int) -> float:
        users = [boxes[user] for user in graph.pred[number] if user in boxes]
        return fmean([box.x + box.width / 2 for box in users] or [_WIDTH / 2])

    for layer in nx.topological_generations(cycles):
        numbers = sorted(number for each in layer for number in cycles.nodes[each]["members"])
        for row in _rows(sorted(numbers, key=wanted), classes):
            sizes, left = [_size(classes[number]) for number in row], float(_GAP)
            needed = sum(width + _GAP for width, _ in sizes)
            centre = fmean(map(wanted, row))
            left = max(left, min(centre - needed / 2, _WIDTH - needed))
            for number, (width, height) in zip(row, sizes, strict=True):
                x = max(left, min(wanted(number) - width / 2, _WIDTH - needed, left + 3 * _GAP))
                boxes[number] = _Box(x, y, width, height)
                left, needed = x + width + _GAP, needed - width - _GAP
            y += _PITCH + max(height for _, height in sizes)
    margin = min(box.x for box in boxes.values()) - _GAP
    return {number: box._replace(x=box.x - margin) for number, box in boxes.items()}


def _rows(layer: Sequence[int], classes: Sequence[Class]) -> list[list[int]]:
    rows: list[list[int]] = [[]]
    for number in layer:
        if rows[-1] and sum(_size(classes[n])[0] + _GAP for n in (*rows[-1], number)) > _WIDTH:
            rows.append([])
        rows[-1].append(number)
    return rows


def _node(node: Mapping[str, Any], box: _Box) -> str:
    style = "enode" + " made" * bool(node["rules"]) + " taken" * node["is_chosen"]
    lines = _lines(node)
    top = box.y + (box.height - _LINE * len(lines)) / 2 + _LINE - 3
    labels = (
        text(box.x + box.width / 2, top + _LINE * row, line, style=f"code {own}")
        for row, (line, own) in enumerate(lines)
    )
    tip = f"{node['label']}: {node['cycles']:,.0f} cycles" if "cycles" in node else "more nodes"
    tip += f", made by {' and '.join(node['rules'])}" if node["rules"] else ""
    return f"<g><title>{escape(tip)}</title>{box.rectangle(style)}{''.join(labels)}</g>"


def _edge(x: float, source: _Box, target: _Box | None, is_chosen: bool) -> str:
    """An edge to a class that is not shown is a stub."""
    style, y = "edge" + " taken" * is_chosen, source.y + source.height
    start = f"M{x:.1f} {y - _PADDING:.1f}V{y:.1f}"
    if target is None:
        return f'<path class="{style} stub" d="{start}v14"/>'
    end = min(max(x, target.x + 10), target.x + target.width - 10) + 8 * (target is source)
    if target.y > source.y:
        bottom, bends = target.y, (y + _PITCH * 0.7, target.y - _PITCH * 0.7)
    else:  # around a cycle, to the underside
        bottom = target.y + target.height
        bends = y + _PITCH * 0.7, bottom + _PITCH * 0.7
    curve = f"C{x:.1f} {bends[0]:.1f} {end:.1f} {bends[1]:.1f} {end:.1f} {bottom:.1f}"
    tip = f'<circle class="tip" cx="{end:.1f}" cy="{bottom:.1f}" r="3"/>'
    return f'<path class="{style}" d="{start}{curve}"/>{tip}'
