"""All of a user's MLIR rules in one e-graph."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import compress
from pathlib import Path

from xdsl.ir import Attribute, SSAValue

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.queries import Added
from tilesat.egraph.engine.run import Lookup
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.pairs.compiled import CompiledRule
from tilesat.egraph.program.pairs.tables import FormTables
from tilesat.egraph.program.pairs.trials import Match, Trials, may_hold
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
        self._constants: set[Row] = set()
        self._trials = Trials()

    def facts(self) -> dict[str, list[Row]]:
        """About the input."""
        types, is_needed = list[Row](), any(rule.tested_scalars for rule in self._rules)
        for unit in self._units:
            for value, id in unit.ids.items():
                if unit.nodes.defined[id][0] not in _HAVE_TYPES:
                    types.append((id, self._tables.types.number(value.type)))
                if is_needed and id not in unit.constants:
                    self._witnesses.setdefault(id, value)
        witnesses: list[Row] = [(id,) for id in self._witnesses]
        known = ((value.type, id, value) for id, value in self._witnesses.items())
        facts = {"in-type": types, "in-witness": witnesses, "Plausible": self._plausible(1, known)}
        return facts | self._forms.facts()

    def _plausible(self, kind: int, known: Iterable[tuple[Attribute, int, Match]]) -> list[Row]:
        """A rule that tests one value is tried on all of its type, which spares it most matches."""
        numbers, matches = defaultdict(list), defaultdict(list)
        for type, number, match in known:
            numbers[type].append(number)
            matches[type].append(match)
        samples, rows = cache(lambda type: self._trials.sample(matches[type])), list[Row]()
        for rule in self._rules:
            if len(rule.tested_scalars) == 1 and (own := rule.tested_scalars[0]).type in numbers:
                ours = numbers[own.type]
                kept = may_hold(rule.rule.conditions, {own: samples(own.type)}, len(ours))
                rows += [(rule.number, kind, number) for number in compress(ours, kept.tolist())]
        return rows

    def answers(self, read: Lookup) -> dict[str, list[Row]]:
        constants = sorted(set(read("Occurs")) - self._constants)
        self._constants.update(constants)
        known = ((self._tables.types[type], bits, bits) for type, bits in constants)
        facts = {"Plausible": self._plausible(0, known)}
        for rule in self._rules:
            asks = sorted(ask for ask in read(rule.asks) if (rule.asks, ask) not in self._asked)
            self._asked.update((rule.asks, ask) for ask in asks)
            facts[rule.answers] = rule.answer(asks, self._witnesses, self._trials, self._fast_math)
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
