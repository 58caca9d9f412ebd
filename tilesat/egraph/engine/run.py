"""Saturating an e-graph: facts in, rules to a fixed point or a limit, a frozen graph out."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from tilesat import progress
from tilesat.egraph.engine import tracing
from tilesat.egraph.engine.graph import Graph, Row, Saturation
from tilesat.egraph.engine.queries import Added
from tilesat.egraph.engine.rulebook import Listed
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
    """Past so many nodes only the `last` families run, which should come to an end themselves."""

    nodes: int
    last: tuple[str, ...]
    rounds: int | None = None  # the same after so many iterations in which a user's rule matched

    def is_spent(self, growth: Sequence[int]) -> bool:
        """A step cannot be interrupted, so one that is likely to overshoot by far is not begun.

        Where rules join the nodes of one class in pairs, each step squares the last one's factor.
        """
        factor = growth[-1] / max(1, growth[-2]) if len(growth) > 1 else 1
        return growth[-1] > self.nodes or growth[-1] * factor**2 > 8 * self.nodes


def saturate(
    graph: str,
    facts: Facts,
    options: Options,
    derive: Deriver | None = None,
    keep: Sequence[str] | None = None,
    also: Sequence[str] | None = None,
    budget: Budget | None = None,
    extend: Callable[[], Sequence[Added]] | None = None,
) -> Graph:
    """Grow the e-graph named `graph` from `facts`.

    All tables are returned, or only those in `keep`, or the constructors and those in `also`.
    `extend` gives the commands that are new since it was last called, before each load of facts.
    """
    given = None if extend else frozenset([*facts, *(derive.fills if derive else ())])
    with progress.step(f"Saturating {graph}"), open_session() as session:

        def load(new: Facts) -> bool:
            if extend:
                session.extend(extend())
            return session.load(_as_text(new))

        def answer() -> bool:
            return derive is not None and load(derive(session.rows))

        session.start(graph, options.rules, options.trace, given)
        load(facts)
        stop, growth = _grow(session, options.limits, answer, budget)
        tables, matches = session.finish(keep, also)
    records = {name: tables.pop(name) for name in [*tables] if tracing.is_record(name)}
    return Graph(graph, tables, Saturation(stop, growth, matches), tracing.provenance(records))


def check_rules(rules: tuple[str, ...], others: Sequence[Listed] = ()) -> None:
    """Raise unless each entry of `rules` is a sound source, or names a rule or a family.

    `others` are the rules that are not written in egglog.
    """
    with open_session() as session:
        session.check(rules, others)


def list_rules(rules: tuple[str, ...]) -> list[Listed]:
    """The rules that are written in egglog and can be switched: ours, and those in `rules`."""
    with open_session() as session:
        return session.listing(rules)


def _grow(
    session: Session, limits: Limits, answer: Callable[[], bool], budget: Budget | None
) -> tuple[str, tuple[int, ...]]:
    """Why the graph stopped growing, and its size after each iteration."""
    start, growth, stop = time.monotonic(), [session.nodes()], ""
    spent = ""  # which part of the budget
    while not stop:
        if budget is not None and not spent:
            if budget.is_spent(growth):
                spent = "node limit"
            elif budget.rounds is not None and session.users_rounds() >= budget.rounds:
                spent = "iteration limit"
        if len(growth) > limits.iterations:
            stop = "iteration limit"
        elif growth[-1] > limits.nodes:
            stop = "node limit"
        elif limits.seconds is not None and time.monotonic() - start > limits.seconds:
            stop = "time limit"
        elif session.step(budget.last) if budget and spent else session.step() or answer():
            growth.append(session.nodes())
        else:
            stop = spent or "saturated"
    return stop, tuple(growth)


def _as_text(facts: Facts) -> dict[str, str]:
    """Each relation that has rows, as the tab-separated lines that egglog reads."""
    texts = {
        relation: "".join("\t".join(map(str, row)) + "\n" for row in rows)
        for relation, rows in facts.items()
    }
    return {relation: text for relation, text in texts.items() if text}
