"""Everything that an explanation says, as JSON-able data."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from tilesat.api.space import Candidate
from tilesat.csl.async_split import task_graph
from tilesat.explain.landscape import landscapes
from tilesat.explain.tables import ranking
from tilesat.extract.search import Decision
from tilesat.ir.limits import deep_stack
from tilesat.ir.printing import to_text
from tilesat.records.log import Log, Trial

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
    unit: str  # of the trials
    # What only a page or JSON shows:
    before: str
    after: str
    landscapes: list[dict[str, Any]]
    tasks: list[dict[str, Any]]
    task_edges: list[dict[str, Any]]


@deep_stack()
def gather(chosen: Candidate, log: Log | None, pictures: bool) -> Explanation:
    """Explain a candidate of a traced space."""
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
    before, after, maps, tasks, edges = "", "", [], [], []
    if pictures:
        before = to_text(space._source.parse(space._options), elide=True)
        after, maps = to_text(chosen._output.module, elide=True), landscapes(space, chosen.config)
        flow = task_graph(chosen._output.module)
        tasks = [
            {"name": name, "kind": node["kind"], "task": node["task_id"]}
            for name, node in flow.nodes.items()
        ]
        edges = [{"from": a, "to": b, "kind": kind} for a, b, kind in flow.edges(keys=True)]
    return Explanation(
        report,
        [decision for decision in report["decisions"] if not decision.get("blocked")],
        [decision for decision in report["decisions"] if decision.get("blocked")],
        ranking(space.top(_RANKED), chosen),
        rules,
        log.trials if log else [],
        log.best() if log else None,
        log.header.get("measure", {}).get("unit", "seconds") if log else "",
        before,
        after,
        maps,
        tasks,
        edges,
    )
