"""Running egglog: facts in, rules to a fixed point or a limit, a frozen graph out."""

import os
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import count
from operator import itemgetter
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, Protocol

from egglog import bindings

from tilesat import progress
from tilesat.egraph.engine import queries, rulebook, tracing
from tilesat.egraph.engine.graph import Graph, Row, Saturation, Table
from tilesat.errors import Error
from tilesat.options import Limits, Options

_IMPORTED_BY = os.getpid()
_ANALYZE = "(saturate (run analysis))"  # no limit interrupts this, so an analysis must end
_IDLE: dict[str, "_Run"] = {}

Facts = Mapping[str, Iterable[Row]]
"""Rows of integers and strings for each relation. A user's text goes in as a number."""

Lookup = Callable[[str], list[Row]]


class Deriver(Protocol):
    """Answers the questions that rules have put in relations, where egglog lacks the arithmetic."""

    @property
    def fills(self) -> Iterable[str]:
        """The relations that its answers go in."""

    def __call__(self, read: Lookup) -> Facts: ...


def saturate(
    graph: str,
    facts: Facts,
    options: Options,
    derive: Deriver | None = None,
    keep: Iterable[str] | None = None,
    also: Iterable[str] | None = None,
) -> Graph:
    """Grow the e-graph named `graph` from `facts`.

    All tables are returned, or only those in `keep`, or the constructors and those in `also`.
    """
    _refuse_forked_process()
    given = frozenset([*facts, *(derive.fills if derive else ())])
    with progress.step(f"Saturating {graph}"), _fresh_run(graph, options, given) as run:
        saturation = _grow(run, facts, options.limits, derive)
        keep = keep if also is None else [*run.constructors, *also]
        records = [name for name in run.relations if tracing.is_record(name)]
        tables = run.freeze(None if keep is None else [*keep, *records])
    provenance = tracing.provenance({name: tables.pop(name) for name in records})
    return Graph(graph, tables, saturation, provenance)


@contextmanager
def _fresh_run(graph: str, options: Options, given: frozenset[str]) -> Iterator["_Run"]:
    """Compiling rules takes longer than most runs, so the usual ones are kept, and rolled back.

    Only the main thread does that, since egglog 13 ties a graph to the thread that made it. A
    first run compiles only the rules that its facts could fire, and one that needs more, all.
    """
    is_usual = not (options.rules or options.trace) and current_thread() is main_thread()
    run = _IDLE.pop(graph, None) if is_usual else None
    if run is None or not given <= run.given:
        run = _Run(rulebook.commands(graph, options.rules), None if run else given, options.trace)
    run.execute("(push)")
    yield run
    if is_usual:
        run.execute("(pop)")
        run.matches.clear()
        _IDLE[graph] = run


def _grow(run: "_Run", facts: Facts, limits: Limits, derive: Deriver | None) -> Saturation:
    start = time.monotonic()
    run.load(facts)
    growth, stop = [run.nodes()], ""
    while not stop:
        if len(growth) > limits.iterations:
            stop = "iteration limit"
        elif growth[-1] > limits.nodes:
            stop = "node limit"
        elif limits.seconds is not None and time.monotonic() - start > limits.seconds:
            stop = "time limit"
        elif run.step() or (derive is not None and run.load(derive(run.rows))):
            growth.append(run.nodes())
        else:
            stop = "saturated"
    return Saturation(stop, tuple(growth), {name: run.matches[name] for name in run.rules})


def _refuse_forked_process() -> None:
    """egglog 13 would wait for ever on a pool of threads that a fork leaves behind."""
    if os.getpid() != _IMPORTED_BY and not hasattr(bindings.EGraph, "num_threads"):
        raise Error(
            "egglog 13 cannot run in a process forked from one that has used it; start workers "
            'with multiprocessing.get_context("spawn"), or use Python 3.12, which gets egglog 14'
        )


class _Run:
    def __init__(
        self, commands: list[queries.Command], given: frozenset[str] | None, trace: bool
    ) -> None:
        """`given` are the relations that may get facts. None is any of them."""
        self.matches: Counter[str] = Counter()
        self.rules = [c.name for c in commands if c.name and c.family not in rulebook.FIXED]
        self.user_files = sorted({c.path for c in commands if c.is_users})
        self.given = queries.relations(commands) if given is None else given
        commands = commands if given is None else queries.without_idle_rules(commands, given)
        commands = commands + tracing.shadows(commands) if trace else commands
        self.egraph = rulebook.load(commands)
        self.constructors = set(dict(queries.constructors(commands)))
        self.relations = queries.relations(commands)
        families = [c.parsed.name for c in commands if isinstance(c.parsed, bindings.AddRuleset)]
        self.execute(f"(unstable-combined-ruleset every-family {' '.join(families)})")

    def execute(self, text: str) -> list[Any]:
        return self.egraph.run_program(*self.egraph.parse_program(text))

    def schedule(self, text: str) -> bool:
        """Run a schedule, and tell whether it changed the graph."""
        try:
            (output,) = self.execute(f"(run-schedule {text})")
        except bindings.EggSmolError as error:
            if not self.user_files:
                raise
            raise rulebook.rule_error(", ".join(self.user_files), error) from None
        report: bindings.RunReport = output.report
        self.matches.update(report.num_matches_per_rule)
        return bool(report.updated)

    def load(self, facts: Facts) -> bool:
        """Add facts and what follows from them, and tell whether there were any."""
        loaded = False
        with tempfile.TemporaryDirectory(prefix="tilesat-") as folder:
            for relation, rows in facts.items():
                if text := "".join("\t".join(map(str, row)) + "\n" for row in rows):
                    path = Path(folder, relation)
                    path.write_text(text, "utf-8")
                    self.egraph.run_program(bindings.Input(queries.SPAN, relation, str(path)))
                    loaded = True
        if loaded:
            self.schedule(f"(saturate (run load)) {_ANALYZE}")
        return loaded

    def step(self) -> bool:
        return self.schedule(f"(run every-family) {_ANALYZE}")

    def nodes(self) -> int:
        (output,) = self.execute("(print-size)")
        return sum(size for name, size in output.sizes if name in self.constructors)

    def rows(self, relation: str) -> list[Row]:
        """The rows of a relation of numbers and strings, without the cost of freezing the graph."""
        (output,) = self.execute(f"(print-function {relation} {sys.maxsize})")
        term = output.termdag.get
        return [tuple(term(a).value.value for a in term(row).args) for row, _ in output.terms]

    def freeze(self, keep: Iterable[str] | None) -> dict[str, Table]:
        functions = self.egraph.freeze().functions
        classes: dict[Any, int] = defaultdict(count().__next__)
        readers: dict[str, Callable[[Any], Any]] = {
            "i64": self.egraph.value_to_i64,
            "f64": self.egraph.value_to_f64,
            "String": self.egraph.value_to_string,
            "bool": self.egraph.value_to_bool,
        }
        tables = {}
        for name in sorted(functions if keep is None else keep):
            function, relation = functions[name], name in self.relations
            sorts = (*function.input_sorts, *([] if relation else [function.output_sort]))
            rows = [(*row.inputs, row.output) for row in function.rows if not row.subsumed]
            columns = [
                map(readers.get(sort, classes.__getitem__), map(itemgetter(position), rows))
                for position, sort in enumerate(sorts)
            ]
            read = tuple(zip(*columns, strict=True)) if sorts else ((),) * len(rows)
            tables[name] = Table(sorts, read, name in self.constructors)
        return tables
