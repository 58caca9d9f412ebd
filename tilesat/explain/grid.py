"""The grid of PEs of a wse program, with its routes, as a picture."""

from collections.abc import Mapping, Sequence
from itertools import pairwise, product
from typing import Any

from tilesat.explain.charts import figure, legend, svg, text

_MOST_SHOWN = 7
"""Along each side. A larger grid shows its first PEs, and a gap before its last."""
_COLORS = ("c0", "c1", "c2", "c3", "bad", "faint")
_PITCH, _SIZE, _MARGIN, _LANE = 84, 44, 26, 10


def draw(decisions: Sequence[Mapping[str, Any]]) -> str:
    """Empty unless a decision has a `grid`."""
    grid = next((decision["grid"] for decision in decisions if "grid" in decision), None)
    if grid is None:
        return ""
    counts, routes = (grid["width"], grid["height"]), grid["routes"]
    shown = [_shown(count) for count in counts]
    places = [{at: _MARGIN + _PITCH * n for n, at in enumerate(each)} for each in shown]
    parts = [
        f'<rect class="function" x="{x}" y="{y}" width="{_SIZE}" height="{_SIZE}" rx="6"/>'
        for x, y in product(places[0].values(), places[1].values())
    ]
    parts += [text(x + _SIZE / 2, 16, at, style="axis") for at, x in places[0].items()]
    parts += [text(_MARGIN - 4, y + 26, at, "end", "axis") for at, y in places[1].items()]
    colors = {route["name"]: f"var(--{c})" for route, c in zip(routes, _COLORS, strict=False)}
    for side in 0, 1:
        for lane, route in enumerate(route for route in routes if route["side"] == side):
            name, color = route["name"], colors[route["name"]]
            parts.append(
                f'<marker id="{name}-tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="4"'
                f' markerHeight="4" orient="auto"><path d="M0 0L8 4L0 8z" fill="{color}"/></marker>'
            )
            for across in places[1 - side].values():
                parts += _arrows(route, places[side], across + _LANE * lane + 7, color)
    width, height = (_MARGIN + _PITCH * (len(each) - 1) + _SIZE + 2 for each in shown)
    title = f"{counts[0]}×{counts[1]} PEs"
    return figure(title, legend(colors) + svg(title, width, height, parts))


def _shown(count: int) -> list[int]:
    return list(range(count)) if count <= _MOST_SHOWN else [*range(_MOST_SHOWN - 1), count - 1]


def _arrows(
    route: Mapping[str, Any], places: Mapping[int, int], across: int, color: str
) -> list[str]:
    """One line of PEs. A route that a router passes on runs through the PE, and a gap is dashed."""
    arrows = []
    for earlier, later in pairwise(places):
        passes = (route["kind"] == "multicast" and earlier > 0) or earlier % route["spacing"] != 0
        if earlier - earlier % route["spacing"] + route["spacing"] > max(places):
            continue
        ends = [places[earlier] + _SIZE * (not passes), places[later]]
        start, end = ends[::-1] if route["kind"] == "backward" else ends
        path = f"M{start} {across}H{end}" if route["side"] == 0 else f"M{across} {start}V{end}"
        is_taken = route["kind"] != "backward" or not passes
        tip = f' marker-end="url(#{route["name"]}-tip)"' * is_taken
        dashes = ' stroke-dasharray="3 3"' * (later > earlier + 1)
        arrows.append(f'<path class="line" d="{path}" stroke="{color}"{tip}{dashes}/>')
    return arrows
