"""The calls into egglog. A session takes and gives plain data, so it can be in another process.

That is needed after a fork. egglog 13 starts a thread when it is imported, and waits for that
thread whenever a graph is freed. A forked child does not have the thread, and would hang.
"""

import ctypes
import os
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from operator import itemgetter
from pathlib import Path
from threading import current_thread, main_thread
from typing import Any, cast

from egglog import bindings

from tilesat import worker
from tilesat.egraph import engine
from tilesat.egraph.engine import queries, rulebook, tracing
from tilesat.egraph.engine.graph import Row, Table
from tilesat.errors import Error

_ANALYZE = "(saturate (run analysis))"  # no limit interrupts this, so an analysis must end
_MOST_USES = 64  # of one set of compiled rules; egglog keeps a few kilobytes from each
_IDLE: dict[str, "_Run"] = {}


def _keep_for_ever() -> None:
    ctypes.pythonapi.Py_IncRef(ctypes.py_object([*_IDLE.values()]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_keep_for_ever)  # or the child would free them as it exits


@contextmanager
def open_session() -> Iterator["Session"]:
    if hasattr(bindings.EGraph, "num_threads") or os.getpid() == engine.EGGLOG_PROCESS:
        yield Session()
    else:
        with worker.borrowed(Session) as remote:
            yield cast(Session, worker.Proxy(remote))


class Session:
    """`start` a graph, `load` and `step` it, and `finish`."""

    def check(self, rules: Sequence[str], others: Sequence[rulebook.Listed]) -> None:
        rulebook.check(rules, others)

    def listing(self, rules: Sequence[str]) -> list[rulebook.Listed]:
        return rulebook.listing(rules)

    def start(
        self, graph: str, rules: Sequence[str], trace: bool, given: frozenset[str] | None
    ) -> None:
        """`given` are the relations that may get facts. None is any of them.

        Compiling rules takes longer than most runs, so the last ones are kept, and rolled back.
        Only the main thread does that, since egglog 13 ties a graph to the thread that made it. A
        first run compiles only the rules that its facts could fire, and one that needs more, all.
        """
        commands, is_kept = rulebook.commands(graph, rules), current_thread() is main_thread()
        run = _IDLE.pop(graph, None) if is_kept else None
        if run is None or run.key != _key(commands, trace):
            run = _Run(commands, given, trace)
        elif run.given is not None and (given is None or not given <= run.given):
            run = _Run(commands, None, trace)
        run.execute("(push)")
        run.matches.clear()
        self._run, self._kept_as = run, graph if is_kept else None
        self._added: list[str] = []  # the name under which each added command is reported
        self._users_rules = [command.name for command in commands if command.is_users]
        self._users_rounds = 0
        self._rows: dict[str, list[Row]] = defaultdict(list)

    def extend(self, added: Sequence[queries.Added]) -> None:
        """Add declarations and rules, for this run alone."""
        run = self._run
        for text, name in added:
            key = _added_name(len(self._added))
            self._added.append(name)
            self._users_rules += [key] * bool(name)
            if text.startswith("(rule"):
                text = f'{text.rstrip()[:-1]} :name "{key}")'
            parsed: Any = run.egraph.parse_program(text)[0]
            run.egraph.run_program(parsed)
            if name and run.is_traced:
                command = queries.Command(parsed, __name__, name, parsed.rule.ruleset)
                run.egraph.run_program(*tracing.shadow(command, run.constructors, key))

    def load(self, facts: Mapping[str, str]) -> bool:
        """Add facts and what follows from them, and tell whether there were any."""
        if facts:
            self._run.load(facts)
        return bool(facts)

    def step(self, families: Sequence[str] = ("every-family",)) -> bool:
        run = self._run
        before = [run.matches[name] for name in self._users_rules]
        is_changed = run.schedule(" ".join([*(f"(run {name})" for name in families), _ANALYZE]))
        self._users_rounds += before != [run.matches[name] for name in self._users_rules]
        return is_changed

    def users_rounds(self) -> int:
        """The steps in which a user's rule matched."""
        return self._users_rounds

    def nodes(self) -> int:
        (output,) = self._run.execute("(print-size)")
        return sum(size for name, size in output.sizes if name in self._run.constructors)

    def rows(self, relation: str) -> list[Row]:
        """The rows of a relation of numbers and strings, without the cost of freezing the graph."""
        (counted,) = self._run.execute(f"(print-size {relation})")
        if counted.size != len(self._rows[relation]):  # such a relation only grows
            (output,) = self._run.execute(f"(print-function {relation} {sys.maxsize})")
            term = output.termdag.get
            self._rows[relation] = [
                tuple([term(each).value.value for each in term(row).args])
                for row, _ in output.terms
            ]
        return self._rows[relation]

    def finish(
        self, keep: Iterable[str] | None, also: Iterable[str] | None
    ) -> tuple[dict[str, Table], dict[str, int]]:
        """The tables, and how often each rule matched, in the order of their first matches."""
        run = self._run
        keep = keep if also is None else [*run.constructors, *also]
        records = filter(tracing.is_record, run.relations)
        tables = run.freeze(None if keep is None else [*keep, *records])
        names = {name: name for name in run.rules}
        names |= {_added_name(number): name for number, name in enumerate(self._added) if name}
        matches: Counter[str] = Counter()
        for key in dict.fromkeys([*run.matches, *names]):
            if key in names:
                matches[names[key]] += run.matches[key]
        run.uses += 1
        if self._kept_as and run.uses < _MOST_USES:
            run.execute("(pop)")
            _IDLE[self._kept_as] = run
        return tables, dict(matches)


def _added_name(number: int) -> str:
    return f"added command {number}"


def _key(commands: Sequence[queries.Command], trace: bool) -> tuple[bool, list[Any]]:
    """Equal for runs that compile the same rules."""
    return trace, [str(c.parsed) if c.is_users else c.name for c in commands]


class _Run:
    def __init__(
        self, commands: list[queries.Command], given: frozenset[str] | None, trace: bool
    ) -> None:
        """`given` are the relations that may get facts. None is any of them."""
        self.matches: Counter[str] = Counter()
        self.uses = 0
        self.key, self.is_traced, self.given = _key(commands, trace), trace, given
        self.rules = [c.name for c in commands if c.name and c.family not in rulebook.FIXED]
        self.user_files = sorted({c.path for c in commands if c.is_users})
        commands = commands if given is None else queries.without_idle_rules(commands, given)
        commands = commands + tracing.shadows(commands) if trace else commands
        self.egraph = rulebook.load(commands)
        self.constructors = dict(queries.constructors(commands))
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
        self.matches.update(
            {rule: n for rule, n in sorted(report.num_matches_per_rule.items()) if n}
        )
        return bool(report.updated)

    def load(self, facts: Mapping[str, str]) -> None:
        try:
            with tempfile.TemporaryDirectory(prefix="tilesat-") as folder:
                for relation, text in facts.items():
                    path = Path(folder, relation)
                    path.write_text(text, "utf-8")
                    self.egraph.run_program(bindings.Input(queries.SPAN, relation, str(path)))
        except (OSError, UnicodeError) as error:
            cause = error.strerror if isinstance(error, OSError) else "its name is not UTF-8"
            raise Error(f"cannot use the temporary folder: {cause}; set TMPDIR") from None
        self.schedule(f"(saturate (run load)) {_ANALYZE}")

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
