"""All of a user's MLIR rules in one e-graph."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from xdsl.ir import SSAValue

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.queries import Added
from tilesat.egraph.engine.run import Lookup
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.pairs.compiled import CompiledRule
from tilesat.egraph.program.pairs.tables import FormTables
from tilesat.egraph.program.pairs.trials import Trials
from tilesat.egraph.program.translation import Unit
from tilesat.rules.patterns import Rule

_HAVE_TYPES = ("Const", "Un", "Bin", "Div")


class Pairs:
    def __init__(
        self, rules: Sequence[Rule], tables: Tables, units: Sequence[Unit], fast_math: bool
    ) -> None:
        self._tables, self._units, self._fast_math = tables, units, fast_math
        self._forms = FormTables(tables)
        self._forms.commands += _schema()
        self._rules = [CompiledRule(r, n, tables, self._forms) for n, r in enumerate(rules)]
        self._asked: set[tuple[str, Row]] = set()
        self._witnesses: dict[int, SSAValue] = {}
        self._trials = Trials()

    def facts(self) -> dict[str, list[Row]]:
        """About the input."""
        types, is_needed = [], any(rule.needs_witnesses for rule in self._rules)
        for unit in self._units:
            for value, id in unit.ids.items():
                if unit.nodes.defined[id][0] not in _HAVE_TYPES:
                    types.append((id, self._tables.types.number(value.type)))
                if is_needed and id not in unit.constants:
                    self._witnesses.setdefault(id, value)
        witnesses: list[Row] = [(id,) for id in self._witnesses]
        return {"in-type": types, "in-witness": witnesses, **self._forms.facts()}

    def answers(self, read: Lookup) -> dict[str, list[Row]]:
        facts = {}
        for rule in self._rules:
            asks = sorted(ask for ask in read(rule.asks) if (rule.asks, ask) not in self._asked)
            self._asked.update((rule.asks, ask) for ask in asks)
            found = (
                rule.answer(ask, self._witnesses, self._trials, self._fast_math) for ask in asks
            )
            facts[rule.answers] = list(filter(None, found))
        return facts | self._forms.facts()

    def new_commands(self) -> list[Added]:
        """The declarations and rules that have been made since the last call."""
        found = []
        for commands in self._forms.commands, *(rule.commands for rule in self._rules):
            found += commands
            commands.clear()
        return found


@cache
def _schema() -> list[Added]:
    text = re.sub(r";.*", "", Path(__file__).with_name("schema.egg").read_text("utf-8"))
    return [Added(command) for command in re.split(r"(?m)^(?=\()", text) if command.strip()]
