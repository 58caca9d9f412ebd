"""An explanation as HTML that needs nothing else. Every value passes through `escape`."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import accumulate
from typing import Any

from tilesat.explain import charts, grid, picture, prose
from tilesat.explain.charts import Series
from tilesat.explain.facts import Explanation
from tilesat.explain.markup import MOST_LINES, details, fragment, listing, paragraph, row, table
from tilesat.extract.search import Decision

_MOST_DECISIONS = 500
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_KEY = (
    '<p class="key"><mark class="gone">removed or changed</mark> <mark class="new">new or changed'
    '</mark> <mark class="hoisted">moved out of a loop</mark></p>'
)


def render(facts: Explanation) -> str:
    return "\n".join(
        [
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            '<meta name="color-scheme" content="light dark">',
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
            f"<title>{escape(facts.report['source']['name'])} · tilesat</title></head>",
            f'<body style="margin: 0">{body(facts, has_links=True)}</body></html>\n',
        ]
    )


def body(facts: Explanation, has_links: bool) -> str:
    """A notebook holds several of these, so there they have no links, which would need ids."""
    name = facts.report["source"]["name"]
    linked = name if has_links else None
    sections = {
        "What changed": decisions(facts.changes, linked) or paragraph(prose.NO_CHANGE),
        "What was held back": decisions(facts.blocked, linked),
        "Before and after": _listings(facts, has_links),
        "E-graphs": _egraphs(facts),
        "Runners-up": table(facts.ranking) if len(facts.ranking) > 1 else "",
        "Cost landscape": _landscapes(facts),
        "Tuning": _tuning(facts),
        "Grid": grid.draw(facts.changes),
        "Task graph": _tasks(facts),
        "Growth": _growth(facts),
        "To repeat this run": _setting(facts.report),
    }
    anchors = {title: title.lower().replace(" ", "-") for title in sections if sections[title]}
    links = "".join(f'<a href="#{anchor}">{title}</a>' for title, anchor in anchors.items())
    parts = [f"<h1>{escape(name)}</h1>", paragraph(prose.summary(facts.report))]
    parts += [paragraph(prose.timing(facts)), f"<nav>{links}</nav>" * has_links]
    for title, anchor in anchors.items():
        id = f' id="{anchor}"' * has_links
        parts.append(f"<section{id}><h2>{title}</h2>{sections[title]}</section>")
    return fragment(parts)


def decisions(listed: Sequence[Decision], linked: str | None = None) -> str:
    """A place in the file named `linked` leads to its line in the listing."""
    entries, last = [], None
    for decision in listed[:_MOST_DECISIONS]:
        if (at := decision["at"]) != last:
            entries.append(f"<h3>{_place(at, linked)}</h3>")
        rules = " ".join(f"<code>{escape(rule)}</code>" for rule in decision.get("rules", ()))
        entries += [
            paragraph(decision["what"]),
            f'<p class="faint">Rules: {rules}</p>' * bool(rules),
        ]
        entries.append(table(decision.get("table", ())))
        last = at
    if len(listed) > _MOST_DECISIONS:
        entries.append(paragraph(prose.more(len(listed) - _MOST_DECISIONS)))
    return f'<div class="entries">{"".join(entries)}</div>' if entries else ""


def _place(at: str, linked: str | None) -> str:
    line = at.partition(f"{linked}:")[2].partition(" ")[0] if linked else ""
    is_listed = line.isdecimal() and int(line) <= MOST_LINES
    return f'<a href="#line-{line}">{escape(at)}</a>' if is_listed else escape(at)


def _listings(facts: Explanation, has_links: bool) -> str:
    before = listing(facts.before, facts.marks["before"], "gone", has_ids=has_links)
    after = listing(facts.after, facts.marks["after"], "new")
    return _KEY + row([f"<div><h3>Before</h3>{before}</div>", f"<div><h3>After</h3>{after}</div>"])


def _egraphs(facts: Explanation) -> str:
    caption = (
        "A dashed box is a class of equal nodes, and lines lead down to the classes that a node"
        " needs. A green node was made by the rule that it names. In the program graph, the chosen"
        " nodes have a heavy outline; elsewhere the cheapest comes first."
    )
    return paragraph(caption) + "".join(map(picture.draw, facts.egraphs)) if facts.egraphs else ""


def _landscapes(facts: Explanation) -> str:
    maps = [charts.heatmap(each, facts.report["cost_after"]) for each in facts.landscapes]
    caption = (
        "The least predicted cost with these sizes and every other knob free, as a multiple of this"
        " program's, which is outlined. An empty cell is infeasible, and a size of 0 leaves the"
        " loop whole."
    )
    return paragraph(caption) + row(maps) if maps else ""


def _tuning(facts: Explanation) -> str:
    if not facts.trials:
        return ""
    good = [(number, t) for number, t in enumerate(facts.trials, 1) if t.measured is not None]
    if not good:
        return paragraph(prose.tuning(facts)) + table(prose.failures(facts))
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
    return paragraph(prose.tuning(facts)) + row(plots) + table(prose.failures(facts))


def _tasks(facts: Explanation) -> str:
    if not facts.tasks:
        return ""
    caption = "What each PE runs. An exchange returns at once, and calls back when it is done."
    return paragraph(caption) + charts.flow(facts.tasks, facts.task_edges)


def _growth(facts: Explanation) -> str:
    plots = [
        charts.plot(f"The {name} e-graph", "iteration", "nodes", [Series("", [*enumerate(sizes)])])
        for name, sizes in facts.report["growth"].items()
        if len(sizes) > 1
    ]
    return paragraph(prose.growth(facts)) + row(plots) + table(facts.rules) if plots else ""


def _setting(report: Mapping[str, Any]) -> str:
    parts = {name: report[name] for name in ("config", "options", "target", "source", "versions")}
    return "".join(
        details(name, table([{"name": key, "value": str(value)} for key, value in part.items()]))
        for name, part in parts.items()
        if part
    )
