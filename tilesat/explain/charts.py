"""Charts as inline SVG, so that the page needs no script and no other file."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any

import networkx as nx

_WIDTH, _HEIGHT = 380, 230
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 24, 10, 38
_EDGE_COLORS = {"call": "var(--faint)", "activate": "var(--c3)", "exchange": "var(--c1)"}


@dataclass(frozen=True)
class Series:
    name: str
    points: Sequence[tuple[float, float]]
    joined: bool = True


def plot(title: str, x_name: str, y_name: str, series: Sequence[Series]) -> str:
    """Lines and dots on linear axes."""
    xs, ys = ([point[axis] for each in series for point in each.points] for axis in (0, 1))
    x_ticks, y_ticks = _ticks(xs), _ticks(ys)

    def place(x: float, y: float) -> tuple[float, float]:
        across = (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0])
        up = (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0])
        bottom = _HEIGHT - _BOTTOM
        return _LEFT + across * (_WIDTH - _LEFT - _RIGHT), bottom - up * (bottom - _TOP)

    parts = [_axis_names(x_name, y_name, _WIDTH, _HEIGHT)]
    for tick in y_ticks:
        y = place(x_ticks[0], tick)[1]
        parts.append(f'<path class="grid" d="M{_LEFT} {y:.1f}H{_WIDTH - _RIGHT}"/>')
        parts.append(text(_LEFT - 6, y + 4, _short(tick), "end", "axis"))
    for tick in x_ticks:
        x = place(tick, y_ticks[0])[0]
        parts.append(text(x, _HEIGHT - _BOTTOM + 15, _short(tick), "middle", "axis"))
    for number, each in enumerate(series):
        color, placed = f"var(--c{number})", [place(*point) for point in each.points]
        if each.joined:
            path = " ".join(f"{x:.1f},{y:.1f}" for x, y in placed)
            parts.append(f'<polyline class="line" stroke="{color}" points="{path}"/>')
        if not each.joined or len(series) == 1:
            parts += [
                f'<circle cx="{x:.1f}" cy="{y:.1f}" r="2.5" fill="{color}">'
                f"<title>{at[0]:,.6g}: {at[1]:,.6g} {escape(y_name)}</title></circle>"
                for (x, y), at in zip(placed, each.points, strict=True)
            ]
    keys = {each.name: f"var(--c{i})" for i, each in enumerate(series) if len(series) > 1}
    return figure(title, svg(title, _WIDTH, _HEIGHT, parts) + legend(keys))


def heatmap(landscape: Mapping[str, Any], best: float) -> str:
    """A cell for each pair of sizes, holding the least cost with them as a multiple of `best`."""
    across, down, costs = landscape["across"], landscape["down"], landscape["costs"]
    wide, high = 42, 26
    width, height = _LEFT + wide * len(across["choices"]) + 2, high * len(costs) + _BOTTOM + 2
    width = max(width, _LEFT + 7 * len(across["knob"]))
    parts = [_axis_names(across["knob"], "", width, height)]
    for i, choice in enumerate(across["choices"]):
        parts.append(
            text(_LEFT + wide * (i + 0.5), height - _BOTTOM + 14, choice, "middle", "axis")
        )
    outline = ""
    for j, (size, row) in enumerate(zip(down["choices"], costs, strict=True)):
        y = 2 + high * j
        parts.append(text(_LEFT - 6, y + 17, size, "end", "axis"))
        for i, (choice, cost) in enumerate(zip(across["choices"], row, strict=True)):
            x = _LEFT + wide * i
            box = f'x="{x}" y="{y}" width="{wide - 2}" height="{high - 2}" rx="3"'
            if cost is None:
                parts.append(f'<rect class="none" {box}><title>infeasible</title></rect>')
                continue
            ratio = max(cost, 1e-9) / max(best, 1e-9)
            depth = 0.06 + 0.55 / max(ratio, 1) ** 8  # a few percent must be visible
            label = f"{ratio:.2f}" if ratio < 10 else _short(round(ratio))
            parts.append(
                f'<g><title>{cost:,.0f} cycles</title><rect {box} fill="var(--c0)"'
                f' fill-opacity="{depth:.2f}"/>{text(x + wide / 2 - 1, y + 16, label)}</g>'
            )
            if (choice, size) == (across["chosen"], down["chosen"]):
                outline = f'<rect class="chosen" {box}/>'
    title = f"↓ {down['knob']}  → {across['knob']}" if down["knob"] else across["knob"]
    return figure(title, svg(title, width, height, [*parts, outline]))


def flow(nodes: Sequence[Mapping[str, Any]], edges: Sequence[Mapping[str, Any]]) -> str:
    """Functions and tasks in one column in the order that they start, with arcs between them.

    Arcs that go on are on the right, and those that go back, as a loop's does, on the left.
    """
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(node["name"] for node in nodes)
    graph.add_edges_from((edge["from"], edge["to"]) for edge in reversed(edges))
    entries = [name for name in graph if not graph.in_degree(name)]
    walks = [[*nx.dfs_postorder_nodes(graph, start)][::-1] for start in (*entries, *graph)]
    order = dict.fromkeys(name for walk in walks for name in walk)
    rows = {name: row for row, name in enumerate(order)}
    labels = {n["name"]: n["name"] + (f" (task {n['task']})" if n["task"] else "") for n in nodes}
    margin, pitch, high = 150, 46, 26
    wide = 24 + 7 * max(map(len, labels.values()))
    parts = [
        f'<marker id="{kind}-tip" viewBox="0 0 8 8" refX="8" refY="4" markerWidth="5"'
        f' markerHeight="5" orient="auto"><path d="M0 0L8 4L0 8z" fill="{color}"/></marker>'
        for kind, color in _EDGE_COLORS.items()
    ]
    for edge in edges:
        start, end, kind = rows[edge["from"]], rows[edge["to"]], edge["kind"]
        if end == start + 1:
            x = margin + wide / 2 + 14 * (list(_EDGE_COLORS).index(kind) - 1)
            path = f"M{x} {start * pitch + high + 2}V{end * pitch + 2}"
        else:
            x, side = (margin + wide, 1) if end > start else (margin, -1)
            bulge = x + side * (30 + 150 * (1 - 0.88 ** abs(end - start)))
            y0, y1 = start * pitch + 15 + 5 * side, end * pitch + 15 - 5 * side
            path = f"M{x} {y0}C{bulge:.0f} {y0} {bulge:.0f} {y1} {x} {y1}"
        parts.append(
            f'<path class="line" d="{path}" stroke="{_EDGE_COLORS[kind]}"'
            f' marker-end="url(#{kind}-tip)"/>'
        )
    for node in nodes:
        y = rows[node["name"]] * pitch + 2
        shape = 'class="task" rx="13"' if node["kind"] == "task" else 'class="function" rx="4"'
        parts.append(f'<rect {shape} x="{margin}" y="{y}" width="{wide}" height="{high}"/>')
        parts.append(text(margin + wide / 2, y + 17, labels[node["name"]]))
    picture = svg("Task graph", 2 * margin + wide, pitch * len(rows) - 14, parts)
    return f"{legend(_EDGE_COLORS)}<figure>{picture}</figure>"


def _ticks(values: Sequence[float]) -> list[float]:
    """A few round numbers that span `values`."""
    low, high = min(values), max(values)
    low = 0 if low < high / 2 else low
    rough = (high - low) / 4 or abs(high) / 4 or 1
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= rough)
    if all(value % 1 == 0 for value in values):
        step = max(step, 1)
    first = math.floor(low / step)
    return [i * step for i in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _short(number: float) -> str:
    for suffix, scale in ("G", 1e9), ("M", 1e6), ("k", 1e3):
        if abs(number) >= scale:
            return f"{number / scale:.4g}{suffix}"
    return f"{number:.4g}"


def text(x: float, y: float, words: object, anchor: str = "middle", style: str = "") -> str:
    where = f'x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}"'
    return f'<text class="{style}" {where}>{escape(str(words))}</text>'


def _axis_names(x_name: str, y_name: str, width: int, height: int) -> str:
    upright = text(-(height - _BOTTOM) / 2, 11, y_name, style="axis")
    level = text((_LEFT + width) / 2, height - 6, x_name, style="axis")
    return f'{level}<g transform="rotate(-90)">{upright}</g>'


def svg(title: str, width: int, height: int, parts: Sequence[str]) -> str:
    size = f'width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
    return f'<svg role="img" aria-label="{escape(title)}" {size}>{"".join(parts)}</svg>'


def legend(colors: Mapping[str, str]) -> str:
    keys = (f'<span style="color:{c}">● {escape(name)}</span> ' for name, c in colors.items())
    return f'<div class="legend">{"".join(keys)}</div>'


def figure(title: str, content: str) -> str:
    return f"<figure><figcaption>{escape(title)}</figcaption>{content}</figure>"
