"""What a parsed rule reads and writes, and so which rules some facts could ever fire."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from egglog import bindings

SPAN = bindings.RustSpan(__name__, 0, 0)


@dataclass(frozen=True)
class Command:
    """One egglog command, with its name and family if it is a rule."""

    parsed: Any
    path: str
    name: str = ""
    family: str = ""
    line: int = 0
    is_users: bool = False


class Added(NamedTuple):
    """A declaration or a rule that Python wrote for one run. A rule has no `:name` in its text.

    Its matches and nodes are reported under `name`, if it has one. Several may share that.
    """

    text: str
    name: str = ""


def query_and_actions(parsed: Any) -> tuple[list[Any], list[Any]]:
    """Of a `rule` or a `rewrite`."""
    if isinstance(parsed, bindings.RuleCommand):
        rule = parsed.rule
        return rule.body, rule.head
    rewrite, root = parsed.rewrite, bindings.Var(SPAN, "rewritten-root")
    query = [bindings.Eq(SPAN, root, rewrite.lhs), *rewrite.conditions]
    return query, [bindings.Union(SPAN, root, rewrite.rhs)]


def calls(parts: Iterable[Any]) -> Iterator[Any]:
    """Every call in some facts, actions or expressions."""
    for part in parts:
        match part:
            case bindings.Call(args=inner):
                yield part
                yield from calls(inner)
            case bindings.Union(lhs=left, rhs=right) | bindings.Eq(left=left, right=right):
                yield from calls((left, right))
            case bindings.Set(args=inner, rhs=only):
                yield from calls((*inner, only))
            case bindings.Change(args=inner):
                yield from calls(inner)
            case bindings.Let(rhs=only) | bindings.Expr_(expr=only) | bindings.Fact(expr=only):
                yield from calls((only,))


def constructors(commands: Iterable[Command]) -> Iterator[tuple[str, tuple[list[str], str]]]:
    """Each name, with the sorts of its arguments and of its result."""
    for command in commands:
        match command.parsed:
            case bindings.Constructor(name=name, schema=schema):
                yield name, (schema.input, schema.output)
            case bindings.Datatype(name=sort, variants=variants):
                yield from ((variant.name, (variant.types, sort)) for variant in variants)
            case bindings.Datatypes(datatypes=datatypes):
                for _, sort, body in datatypes:
                    yield from ((v.name, (v.types, sort)) for v in getattr(body, "variants", ()))


def relations(commands: Iterable[Command]) -> set[str]:
    return {c.parsed.name for c in commands if isinstance(c.parsed, bindings.Relation)}


def without_idle_rules(commands: Sequence[Command], given: Iterable[str]) -> list[Command]:
    """Leave out each rule that reads a table which stays empty if only `given` ones have rows."""
    empty = {*dict(constructors(commands)), *relations(commands)}.difference(given)
    idle = {
        command.name: [{call.name for call in calls(p)} for p in query_and_actions(command.parsed)]
        for command in commands
        if command.name
    }
    while ready := [name for name, (reads, _) in idle.items() if empty.isdisjoint(reads)]:
        for name in ready:
            empty -= idle.pop(name)[1]
    return [command for command in commands if command.name not in idle]
