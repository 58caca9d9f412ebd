"""Saturating an e-graph: facts in, rules to a fixed point or a limit, a frozen graph out."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tilesat import progress
from tilesat.egraph.engine import tracing
from tilesat.egraph.engine.graph import Graph, Row, Saturation
from tilesat.egraph.engine.session import Session, open_session
from tilesat.options import Limits, Options

Facts = Mapping[str, Iterable[Row]]
"""Rows of integers and strings for each relation. A user's text goes in as a number."""

Lookup = Callable[[str], list[Row]]


class Deriver(Protocol):
    """Answers the questions that rules have put in relations, where egglog lacks the arithmetic."""

    @property
    def fills(self) -> Iterable[str]:
        """The relations that its answers go in."""

    def __call__(self, read: Lookup) -> Facts: ...


class Budget(NamedTuple):
    """Past so many nodes only the `last` families run, which must come to an end by themselves."""

    nodes: int
    last: tuple[str, ...]


def saturate(
    graph: str,
    facts: Facts,
    options: Options,
    derive: Deriver | None = None,
    keep: Sequence[str] | None = None,
    also: Sequence[str] | None = None,
    budget: Budget | None = None,
) -> Graph:
    """Grow the e-graph named `graph` from `facts`.

    All tables are returned, or only those in `keep`, or the constructors and those in `also`.
    """
    given = frozenset([*facts, *(derive.fills if derive else ())])
    with progress.step(f"Saturating {graph}"), open_session() as session:
        session.start(graph, options.rules, options.trace, given)
        stop, growth = _grow(session, facts, options.limits, derive, budget)
        tables, matches = session.finish(keep, also)
    records = {name: tables.pop(name) for name in [*tables] if tracing.is_record(name)}
    return Graph(graph, tables, Saturation(stop, growth, matches), tracing.provenance(records))


def check_rules(rules: tuple[str, ...]) -> None:
    """Raise unless each entry of `rules` is a sound file, or names a rule or a family."""
    with open_session() as session:
        session.check(rules)


def _grow(
    session: Session, facts: Facts, limits: Limits, derive: Deriver | None, budget: Budget | None
) -> tuple[str, tuple[int, ...]]:
    """Why the graph stopped growing, and its size after each iteration."""
    start = time.monotonic()
    session.load(_as_text(facts))
    growth, stop = [session.nodes()], ""
    while not stop:
        if len(growth) > limits.iterations:
            stop = "iteration limit"
        elif growth[-1] > limits.nodes:
            stop = "node limit"
        elif limits.seconds is not None and time.monotonic() - start > limits.seconds:
            stop = "time limit"
        elif budget is not None and growth[-1] > budget.nodes:
            while session.step(budget.last):
                growth.append(session.nodes())
            stop = "node limit"
        elif session.step() or (derive and session.load(_as_text(derive(session.rows)))):
            growth.append(session.nodes())
        else:
            stop = "saturated"
    return stop, tuple(growth)


def _as_text(facts: Facts) -> dict[str, str]:
    """Each relation that has rows, as the tab-separated lines that egglog reads."""
    texts = {
        relation: "".join("\t".join(map(str, row)) + "\n" for row in rows)
        for relation, rows in facts.items()
    }
    return {relation: text for relation, text in texts.items() if text}
