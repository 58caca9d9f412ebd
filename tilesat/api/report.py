"""What happened in a run, and what it takes to repeat it, as JSON-able data."""

import copy
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from functools import cache
from importlib import metadata
from typing import Any

from xdsl.ir import Dialect

from tilesat.api.pipeline import Saturated, describe_target
from tilesat.api.source import Source
from tilesat.egraph.engine.graph import Graph
from tilesat.extract.search import Plan
from tilesat.options import Options
from tilesat.rules import entries
from tilesat.stored import FORMAT
from tilesat.version import VERSION


def build(source: Source, options: Options, saturated: Saturated, plan: Plan) -> dict[str, Any]:
    matches: Counter[str] = Counter()
    for graph in saturated.graphs:
        matches.update(graph.saturation.matches)
    limits = [g.saturation.stop_reason for g in saturated.graphs]
    decisions = [dict(decision) for decision in (*saturated.decisions, *plan.decisions)]
    return {
        "format": FORMAT,
        "stop_reason": next((limit for limit in limits if limit != "saturated"), "saturated"),
        "growth": growth(saturated.graphs),
        "matches": dict(matches),
        "decisions": copy.deepcopy(decisions),
        "cost_before": saturated.cost_before,
        "cost_after": plan.cost,
        "config": dict(plan.config),
        **setting(source, options),
    }


def setting(source: Source, options: Options) -> dict[str, Any]:
    """Everything that a space depends on. `options` can be passed to `optimize` again."""
    values = {field.name: _plain(getattr(options, field.name)) for field in fields(options)}
    del values["trace"]
    files = [each for each in entries.sources(options.rules) if entries.is_file(each.name)]
    return {
        "source": {"name": source.name, "sha256": source.sha256},
        "options": values | {"limits": asdict(options.limits)},
        "target": describe_target(options),
        "rule_files": {each.name: each.text for each in files},
        "versions": dict(_versions()),
    }


def growth(graphs: Sequence[Graph]) -> dict[str, list[int]]:
    """Nodes after loading and after each iteration, summed over the graphs of each kind."""
    runs: dict[str, list[tuple[int, ...]]] = {}
    for graph in graphs:
        runs.setdefault(graph.name, []).append(graph.saturation.growth)
    return {
        name: [
            sum(run[min(step, len(run) - 1)] for run in sizes)
            for step in range(max(map(len, sizes)))
        ]
        for name, sizes in runs.items()
    }


def _plain(value: object) -> object:
    if callable(value):
        named: Any = value if hasattr(value, "__qualname__") else type(value)
        return f"{named.__module__}:{named.__qualname__}"
    if isinstance(value, Dialect):
        return value.name
    return list(map(_plain, value)) if isinstance(value, tuple) else value


@cache
def _versions() -> dict[str, str]:
    libraries = {name: metadata.version(name) for name in ("egglog", "xdsl", "llvmlite")}
    return {"tilesat": VERSION, "python": platform.python_version(), **libraries}
