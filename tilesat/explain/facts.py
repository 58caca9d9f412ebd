"""Everything that an explanation says, as JSON-able data."""

from collections import Counter
from dataclasses import dataclass, field, replace
from typing import Any

from tilesat.api.pipeline import is_wse, time_unit
from tilesat.api.space import Candidate
from tilesat.csl.async_split import task_graph
from tilesat.egraph.listing import all_rules
from tilesat.explain import listings
from tilesat.explain.excerpts import excerpts
from tilesat.explain.landscape import landscapes
from tilesat.explain.tables import ranking
from tilesat.extract.search import Decision
from tilesat.ir.limits import deep_stack
from tilesat.records.log import Log, Trial
from tilesat.tuning.progress import duration

_RANKED = 6


@dataclass(frozen=True)
class Explanation:
    report: dict[str, Any]
    changes: list[Decision]
    blocked: list[Decision]
    ranking: list[dict[str, Any]]
    rules: list[dict[str, Any]]  # those that matched, by how many nodes each made
    trials: list[Trial]
    best_trial: Trial | None
    unit: str  # of the trials, and of `measured`
    measured: float | None  # this program's time
    hertz: float | None  # this machine's clock, if that time is in seconds
    # What only a page or JSON shows:
    before: str = ""
    after: str = ""
    marks: dict[str, dict[int, str]] = field(default_factory=dict)  # of "before" and "after"
    egraphs: list[dict[str, Any]] = field(default_factory=list)
    landscapes: list[dict[str, Any]] = field(default_factory=list)
    tasks: list[dict[str, Any]] = field(default_factory=list)
    task_edges: list[dict[str, Any]] = field(default_factory=list)


@deep_stack()
def gather(chosen: Candidate, log: Log | None, measured: float | None) -> Explanation:
    """Explain a candidate of a traced space. Its time is `measured`, or else the log's."""
    space, report = chosen._space, chosen.report
    made = Counter(
        rule
        for graph in space._saturated.graphs
        for rules in graph.provenance.made.values()
        for rule in rules
    )
    rules = [
        {"rule": rule, "nodes made": made[rule], "matches": matches}
        for rule, matches in report["matches"].items()
        if matches
    ]
    rules.sort(key=lambda row: (-row["nodes made"], -row["matches"], row["rule"]))
    unit = time_unit(space._options)
    unit = log.header.get("measure", {}).get("unit", unit) if log else unit
    trials, best = (log.trials, log.best()) if log else ([], None)
    timed = [t for t in (best, *trials) if t and t.status == "ok" and not t.alone]

    def time_of(candidate: Candidate) -> float | None:
        return next((trial.measured for trial in timed if trial.config == candidate.config), None)

    top = space.top(_RANKED)
    ranked, times = ranking(top, chosen), list(map(time_of, top))
    for row, time in zip(ranked, times, strict=True) if any(times) else ():
        row |= {"measured": time and duration(time, unit), "differs in": row.pop("differs in")}
    measured = measured or time_of(chosen)
    return Explanation(
        report,
        [decision for decision in report["decisions"] if not decision.get("blocked")],
        [decision for decision in report["decisions"] if decision.get("blocked")],
        ranked,
        rules,
        trials,
        best,
        unit,
        measured,
        _hertz() if measured and unit == "seconds" and not is_wse(space._options) else None,
    )


@deep_stack()
def with_pictures(facts: Explanation, chosen: Candidate) -> Explanation:
    space, module = chosen._space, chosen._output.module
    before, after = listings.compare(
        space._source.text, space._source.parse(space._options), module
    )
    flow, equations = task_graph(module), {r.name: r.equation for r in all_rules(space._options)}
    return replace(
        facts,
        rules=[row | {"equation": equations.get(row["rule"], "")} for row in facts.rules],
        before=before.text,
        after=after.text,
        marks={"before": before.marks, "after": after.marks},
        egraphs=excerpts(space._saturated.graphs),
        landscapes=landscapes(space, chosen.config),
        tasks=[
            {"name": name, "kind": node["kind"], "task": node["task_id"]}
            for name, node in flow.nodes.items()
        ],
        task_edges=[{"from": a, "to": b, "kind": kind} for a, b, kind in flow.edges(keys=True)],
    )


def _hertz() -> float:
    from tilesat.calibration.probes import hertz  # it loads LLVM

    return hertz()
