"""One user's rule as an egglog query, and as an egglog rule for each set of types that it meets."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.queries import Added
from tilesat.egraph.program import flags
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.pairs.tables import FormTables
from tilesat.egraph.program.pairs.trials import Match, Trials, may_hold
from tilesat.egraph.program.scalars import is_elementwise
from tilesat.egraph.program.values import is_division, is_select, scalar_name_and_flags
from tilesat.rules.forms import Filling, captured
from tilesat.rules.literals import literal_attribute, literal_bits
from tilesat.rules.pairs import needed
from tilesat.rules.patterns import (
    FAMILY,
    Apply,
    Constant,
    Matched,
    Replacement,
    Result,
    Rule,
    Splat,
    Term,
    operands_of,
)
from tilesat.rules.sizes import fits


class CompiledRule:
    """The query fills two tables: `asks`, with all that Python must know, and one of matches."""

    def __init__(self, rule: Rule, number: int, tables: Tables, forms: FormTables) -> None:
        self.rule, self.number, self._tables = rule, number, tables
        self.asks, self.answers, self._matches = (
            f"{t}-{number}" for t in ("ask", "answer", "match")
        )
        self._classes = {term: f"v{i}" for i, term in enumerate(rule.terms())}
        self._columns: list[str] = []  # the variables of `asks`
        self._plans: dict[Hashable, int | None] = {}  # for each set of types and attributes
        self._actions: dict[str, int] = {}
        tested = set(needed(rule.conditions))
        self._tested = {
            t: a for t, a in zip(rule.variables, rule.arguments, strict=False) if a in tested
        }
        self._scalars = {
            t: a for t, a in self._tested.items() if not isinstance(a.type, ShapedType)
        }
        self.commands = self._query(forms)  # not yet given to egglog

    @property
    def tested_scalars(self) -> list[SSAValue]:
        """The arguments, other than tensors, that the side conditions use."""
        return list(self._scalars.values())

    def answer(
        self, asks: list[Row], witnesses: Mapping[int, SSAValue], trials: Trials, fast_math: bool
    ) -> list[Row]:
        """The rows of `answers` that make the matches with these asks fire, where they should."""
        for term, argument in self._scalars.items():
            at = self._columns.index(f"type-{self._classes[term]}")
            own = self._tables.types.number(argument.type)
            asks = [ask for ask in asks if ask[at] == own]
        matches: dict[SSAValue, list[Match]] = {}
        for term, argument in self._scalars.items():
            at = self._columns.index(f"known-kind-{self._classes[term]}")
            matches[argument] = [witnesses[ask[at + 1]] if ask[at] else ask[at + 1] for ask in asks]
        samples = {argument: trials.sample(each) for argument, each in matches.items()}
        found = (
            self._answer(
                asks[n], {argument: each[n] for argument, each in matches.items()}, fast_math
            )
            for n in np.flatnonzero(may_hold(self.rule.conditions, samples, len(asks)))
        )
        return list(filter(None, found))

    def _answer(self, ask: Row, scalars: Mapping[SSAValue, Match], fast_math: bool) -> Row | None:
        row = dict(zip(self._columns, ask, strict=True))
        key = tuple(value for column, value in row.items() if not column.startswith("known"))
        if self.rule.conditions and not self._holds(row, scalars):
            return None
        if key not in self._plans:
            match = {term: self._matched(term, row) for term in self._classes}
            new = self.rule.instantiate(match, fast_math)
            self._plans[key] = new and self._plan(new, is_direct=not row["via"])
        return None if self._plans[key] is None else (*ask, self._plans[key])

    def _query(self, forms: FormTables) -> list[Added]:
        facts, vias, guards = [], ["0"], ["0"]
        whole = {term.op for term in self._classes if isinstance(term, Result)}
        for term, x in self._classes.items():
            operands = [self._classes[operand] for operand in operands_of(term)]
            via = "0" if term is self.rule.root else f"via-{x}"
            if isinstance(term, Constant):
                facts.append(
                    f"(Literal {x} {via} {f'bits-{x}' if term.bits is None else term.bits})"
                )
                self._columns += [f"bits-{x}"] * (term.bits is None)
            elif isinstance(term, Result):
                facts.append(f"(= {x} (Result {operands[0]} {term.index}))")
            elif isinstance(term, Apply | Splat):
                table = forms.name(
                    term.form if isinstance(term, Apply) else Filling(), len(operands)
                )
                facts.append(
                    f"({table} {x} {via} guard-{x} name-{x} number-{x} {' '.join(operands)})"
                )
                self._columns += [f"name-{x}", f"number-{x}"] * isinstance(term, Apply)
                guards.append(f"guard-{x}")
            vias += [via] * isinstance(term, Constant | Apply | Splat)
            if term not in whole:
                facts.append(f"(= type-{x} (type-of {x}))")
                self._columns.append(f"type-{x}")
            if term in self._scalars:
                facts.append(f"(Known {x} known-kind-{x} known-{x})")
                if len(self._scalars) == 1:
                    facts.append(f"(Plausible {self.number} known-kind-{x} known-{x})")
                self._columns += [f"known-kind-{x}", f"known-{x}"]
        self._columns.append("via")
        sorts = " ".join("String" if c.startswith("name") else "i64" for c in self._columns)
        values = [
            self._classes[t] for t in (self.rule.root, *self.rule.variables) if t in self._classes
        ]
        columns = " ".join(self._columns)
        self._match = f"({self._matches} guard {' '.join(values)} {columns})"
        # The guards of the matched ops all enclose the root, so the last is the innermost.
        actions = f"(let via {_greatest(vias)}) (let guard {_greatest(guards)})"
        actions += f" {self._match} ({self.asks} {columns})"
        return [
            Added(f"(relation {self._matches} (i64{' Value' * len(values)} {sorts}))"),
            Added(f"(relation {self.asks} ({sorts}))"),
            Added(f"(rule ({' '.join(facts)}) ({actions}) :ruleset {FAMILY})"),
        ]

    def _matched(self, term: Term, row: Mapping[str, Any]) -> Matched:
        x = self._classes[term]
        type = self._tables.types[row[f"type-{x}"]] if f"type-{x}" in row else None
        if f"bits-{x}" in row:
            value = literal_attribute(cast(Attribute, type), row[f"bits-{x}"])
            return Matched(type, "arith.constant", {"value": value})
        if not isinstance(term, Apply):
            return Matched(type)
        if row[f"name-{x}"]:
            return Matched(type, *flags.every_property(row[f"name-{x}"], row[f"number-{x}"]))
        op = self._tables.ops[row[f"number-{x}"]]
        return Matched(type, op.name, {**op.properties, **op.attributes})

    def _holds(self, row: Mapping[str, Any], scalars: Mapping[SSAValue, Match]) -> bool:
        from tilesat.smt.conditions import conditions_of  # z3 is slow to import

        types: dict[SSAValue, Attribute] = {
            argument: self._tables.types[row[f"type-{self._classes[term]}"]]
            for term, argument in self._tested.items()
        }
        is_typed = all(fits(argument.type, type) for argument, type in types.items())
        return is_typed and conditions_of(self.rule).hold(types, scalars)

    def _plan(self, new: Replacement, is_direct: bool) -> int:
        """The number of the egglog rule that builds `new`."""
        pairs = zip(new.block.args, self.rule.variables, strict=True)
        given = {argument: self._classes[term] for argument, term in pairs if term in self._classes}
        builder, root = _Builder(self._tables, given), self._classes[self.rule.root]
        result = builder.value(new.result)
        result = result if new.is_reversible and is_direct else f"(Becomes {root} {result})"
        actions = " ".join([*builder.actions, f"(union {root} {result})"])
        if actions not in self._actions:
            if not self._actions:
                sorts = " ".join("String" if c.startswith("name") else "i64" for c in self._columns)
                self.commands.append(Added(f"(relation {self.answers} ({sorts} i64))"))
            plan = self._actions[actions] = len(self._actions)
            query = f"({self.answers} {' '.join(self._columns)} {plan}) {self._match}"
            self.commands.append(
                Added(f"(rule ({query}) ({actions}) :ruleset {FAMILY})", self.rule.name)
            )
        return self._actions[actions]


class _Builder:
    """The egglog actions that make the nodes of some ops. One that may trap gets `guard`."""

    def __init__(self, tables: Tables, given: Mapping[Any, str]) -> None:
        self._tables = tables
        self._names: dict[SSAValue | Operation, str] = dict(given)
        self.actions: list[str] = []

    def value(self, value: SSAValue) -> str:
        if value not in self._names:
            result = cast(OpResult, value)
            node = self._let(result.op, lambda: self._node(result.op))
            if len(result.op.results) > 1:
                node = self._let(value, lambda: f"(Result {node} {result.index})")
            self._names[value] = node
            self.actions.append(f"(set (type-of {node}) {self._tables.types.number(value.type)})")
        return self._names[value]

    def _let(self, key: SSAValue | Operation, node: Callable[[], str]) -> str:
        if key not in self._names:
            text = node()
            self._names[key] = f"new{len(self.actions)}"
            self.actions.append(f"(let {self._names[key]} {text})")
        return self._names[key]

    def _node(self, op: Operation) -> str:
        operands = [self.value(value) for value in (*op.operands, *captured(op))]
        type = self._tables.types.number(op.results[0].type)
        if is_elementwise(op.results[0].type) and (bits := literal_bits(op)) is not None:
            return f"(Const {type} {bits})"
        if is_select(op):
            return f"(Select {' '.join(operands)})"
        if described := scalar_name_and_flags(op):
            head = f'"{described[0]}" {type} {described[1]}'
            if is_division(op.name):
                return f"(Div {head} guard {' '.join(operands)})"
            return f"({'Un' if len(operands) == 1 else 'Bin'} {head} {' '.join(operands)})"
        listed = (
            "".join(f"(Cons {operand} " for operand in operands) + "(Nil)" + ")" * len(operands)
        )
        guard = "0" if self._tables.is_total(op) else "guard"
        return f"(Op {self._tables.operation(op, is_new=True)} {guard} {listed})"


def _greatest(numbers: list[str]) -> str:
    return numbers[0] if len(numbers) == 1 else f"(max {numbers[0]} {_greatest(numbers[1:])})"
