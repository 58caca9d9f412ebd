"""An explanation as one HTML page that needs nothing else. Every value passes through `escape`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import Any

from tilesat.explain import charts, prose
from tilesat.explain.charts import Series
from tilesat.explain.facts import Explanation
from tilesat.explain.tables import Rows, cell, columns
from tilesat.extract.search import Decision

_MOST_DECISIONS = 500
_MOST_LINES = 5000
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(facts: Explanation) -> str:
    sections = {
        "What changed": _decisions(facts.changes) or _paragraph(prose.NO_CHANGE),
        "What was held back": _decisions(facts.blocked),
        "Before and after": _row(
            [_code("Before", facts.before, facts.after), _code("After", facts.after, facts.before)]
        ),
        "Runners-up": _table(facts.ranking) if len(facts.ranking) > 1 else "",
        "Cost landscape": _landscapes(facts),
        "Tuning": _tuning(facts),
        "Task graph": _tasks(facts),
        "Growth": _growth(facts),
        "To repeat this run": _setting(facts.report),
    }
    shown = {title: body for title, body in sections.items() if body}
    anchors = {title: title.lower().replace(" ", "-") for title in shown}
    name = escape(facts.report["source"]["name"])
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{name} · tilesat</title>",
            f"<style>\n{Path(__file__).with_suffix('.css').read_text('utf-8')}</style></head>",
            f"<body><h1>{name}</h1>{_paragraph(prose.summary(facts))}<nav>",
            *(f'<a href="#{anchors[title]}">{title}</a>' for title in shown),
            "</nav>",
            *(
                f'<section id="{anchors[title]}"><h2>{title}</h2>{body}</section>'
                for title, body in shown.items()
            ),
            "</body></html>\n",
        ]
    )


def _decisions(decisions: Sequence[Decision]) -> str:
    entries = []
    for decision in decisions[:_MOST_DECISIONS]:
        rules = " ".join(f"<code>{escape(rule)}</code>" for rule in decision.get("rules", ()))
        entries.append(
            f'<div class="entry"><h3>{escape(decision["at"])}</h3>{_paragraph(decision["what"])}'
            + (f'<p class="faint">Rules: {rules}</p>' if rules else "")
            + f"{_table(decision.get('table', ()))}</div>"
        )
    if len(decisions) > _MOST_DECISIONS:
        entries.append(_paragraph(prose.more(len(decisions) - _MOST_DECISIONS)))
    return "".join(entries)


def _code(title: str, text: str, other: str) -> str:
    """A listing, with the lines that `other` lacks marked. Names of values do not count."""

    def gist(line: str) -> str:
        return re.sub(r"%[\w$.#-]+|\s+", "", line)

    lines, shared = text.splitlines(), set(map(gist, other.splitlines()))
    shown = [
        escape(line) if gist(line) in shared else f"<mark>{escape(line)}</mark>"
        for line in lines[:_MOST_LINES]
    ]
    if len(lines) > _MOST_LINES:
        shown.append(f"… and {len(lines) - _MOST_LINES:,} more lines")
    listing = "\n".join(shown)
    return f'<div class="{title.lower()}"><h3>{title}</h3><pre tabindex="0">{listing}</pre></div>'


def _landscapes(facts: Explanation) -> str:
    maps = [charts.heatmap(each, facts.report["cost_after"]) for each in facts.landscapes]
    caption = (
        "The least predicted cost with these sizes and every other knob free, as a multiple of this"
        " program's, which is outlined. An empty cell is infeasible, and a size of 0 leaves the"
        " loop whole."
    )
    return _paragraph(caption) + _row(maps) if maps else ""


def _tuning(facts: Explanation) -> str:
    if not facts.trials:
        return ""
    good = [(number, t) for number, t in enumerate(facts.trials, 1) if t.measured is not None]
    scale, unit = (1e3, "ms") if facts.unit == "seconds" else (1, facts.unit)
    times = [(number, scale * (trial.measured or 0)) for number, trial in good]
    lows = list(accumulate((time for _, time in times), min))
    # A step line: the old best holds until the trial that beats it.
    steps = [(n, low) for i, (n, _) in enumerate(times) for low in (lows[max(i - 1, 0)], lows[i])]
    progress = [Series("each trial", times, joined=False), Series("best so far", steps)]
    fit = [Series("", [(t.predicted, scale * (t.measured or 0)) for _, t in good], joined=False)]
    plots = [
        charts.plot("Progress", "trial", unit, progress),
        charts.plot("Measured against predicted", "predicted cycles", unit, fit),
    ]
    return _paragraph(prose.tuning(facts)) + _row(plots) + _table(prose.failures(facts))


def _tasks(facts: Explanation) -> str:
    if not facts.tasks:
        return ""
    caption = "What each PE runs. An exchange returns at once, and calls back when it is done."
    return _paragraph(caption) + charts.flow(facts.tasks, facts.task_edges)


def _growth(facts: Explanation) -> str:
    plots = [
        charts.plot(f"The {name} e-graph", "iteration", "nodes", [Series("", [*enumerate(sizes)])])
        for name, sizes in facts.report["growth"].items()
        if len(sizes) > 1
    ]
    return _paragraph(prose.growth(facts)) + _row(plots) + _table(facts.rules) if plots else ""


def _setting(report: Mapping[str, Any]) -> str:
    parts = {name: report[name] for name in ("config", "options", "target", "source", "versions")}
    return "".join(
        f"<details><summary>{name}</summary>"
        f"{_table([{'name': key, 'value': str(value)} for key, value in part.items()])}</details>"
        for name, part in parts.items()
        if part
    )


def _table(rows: Rows) -> str:
    styles = {name: ' class="number"' * is_number for name, is_number in columns(rows).items()}
    head = "".join(f"<th{style}>{escape(name)}</th>" for name, style in styles.items())
    body = "".join(
        "<tr>"
        + "".join(
            f"<td{style}>{escape(cell(row.get(name)))}</td>" for name, style in styles.items()
        )
        + "</tr>"
        for row in rows
    )
    return f'<div class="scroll"><table><tr>{head}</tr>{body}</table></div>' if rows else ""


def _paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def _row(items: Iterable[str]) -> str:
    return f'<div class="row">{"".join(items)}</div>'
