"""Recording which rule made each node, for `explain`.

Each rule gets a shadow with the same query, which only notes what the rule's actions build in
relations of its own. egglog keeps those rows canonical like any others, so they still name the
right nodes after classes have merged.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from egglog import bindings

from tilesat.egraph.engine import queries
from tilesat.egraph.engine.graph import Node, Provenance, Table
from tilesat.egraph.engine.queries import SPAN, Command
from tilesat.egraph.engine.rulebook import FIXED

_MADE, _MERGED = "trace-made-", "trace-merged-"
_INPUT = ""  # stands for the rule, where a node was loaded

Constructors = Mapping[str, tuple[list[str], str]]
"""The sorts of each constructor's arguments, and of its result."""


def shadows(commands: list[Command]) -> list[Command]:
    """The relations and rules that trace `commands`, to be run after them."""
    constructors = dict(queries.constructors(commands))
    sorts = sorted({result for _, result in constructors.values()})
    added: list[Any] = [
        bindings.Relation(SPAN, _MADE + name, ["String", *arguments])
        for name, (arguments, _) in constructors.items()
    ]
    added += [bindings.Relation(SPAN, _MERGED + sort, ["String", sort]) for sort in sorts]
    for command in commands:
        if command.name and command.family != "analysis":  # that only names and joins things
            added += shadow(command, constructors, command.name)
    return [Command(parsed, __name__) for parsed in added]


def is_record(table: str) -> bool:
    return table.startswith((_MADE, _MERGED))


def provenance(tables: Mapping[str, Table]) -> Provenance:
    made: dict[Node, set[str]] = defaultdict(set)
    merged: dict[int, set[str]] = defaultdict(set)
    for name, table in tables.items():
        if name.startswith(_MADE):
            for rule, *arguments in table.rows:
                made[name.removeprefix(_MADE), tuple(arguments)].add(rule)
        elif name.startswith(_MERGED):
            for rule, eclass in table.rows:
                merged[eclass].add(rule)
    return Provenance(
        {node: frozenset(rules) for node, rules in made.items() if _INPUT not in rules},
        {eclass: frozenset(rules) for eclass, rules in merged.items()},
    )


def shadow(command: Command, constructors: Constructors, key: str) -> list[Any]:
    """The rule that traces `command`, if it needs one. No other has the same `key`."""
    query, actions = queries.query_and_actions(command.parsed)
    rule = bindings.Lit(SPAN, bindings.String(_INPUT if command.family in FIXED else command.name))
    notes = [
        bindings.Call(SPAN, _MADE + call.name, [rule, *call.args])
        for call in queries.calls(actions)
        if call.name in constructors
    ]
    if not notes and command.family not in FIXED:
        differ, notes = _merge(rule, query, actions, constructors)
        query = [*query, *differ]
    head: list[Any] = [action for action in actions if isinstance(action, bindings.Let)]
    head += [bindings.Expr_(SPAN, note) for note in notes]
    traces = bindings.Rule(SPAN, head, query, f"trace-{key}", command.family)
    return [bindings.RuleCommand(traces)] if notes else []


def _merge(
    rule: Any, query: list[Any], actions: list[Any], constructors: Constructors
) -> tuple[list[Any], list[Any]]:
    """For a rule that only equates two variables: the fact that they still differ, and a note."""
    sorts = {
        variable.name: constructors[call.name][1]
        for fact in query
        if isinstance(fact, bindings.Eq)
        for variable, call in ((fact.left, fact.right), (fact.right, fact.left))
        if isinstance(variable, bindings.Var)
        and isinstance(call, bindings.Call)
        and call.name in constructors
    }
    bound = {action.lhs for action in actions if isinstance(action, bindings.Let)}
    for action in actions:
        match action:
            case bindings.Union(lhs=bindings.Var(name=a), rhs=bindings.Var(name=b)):
                if (sort := sorts.get(a) or sorts.get(b)) and not bound & {a, b}:
                    differ = bindings.Call(SPAN, "!=", [action.lhs, action.rhs])
                    note = bindings.Call(SPAN, _MERGED + sort, [rule, action.lhs])
                    return [bindings.Fact(differ)], [note]
    return [], []
