"""Rules in egglog as nested lists, with a `rewrite` in the form of a `rule`."""

import re
from itertools import pairwise
from typing import Any, NamedTuple

Expression = Any  # a list, an int, a variable, or a string that keeps its quotes
_TOKEN = re.compile(r';.*|"(?:\\.|[^"\\])*"|[()]|[^\s();]+')


class EggRule(NamedTuple):
    name: str
    family: str
    query: list[Expression]
    actions: list[Expression]
    subsumes: bool = False


def read_rules(text: str) -> list[EggRule]:
    """`text` must have passed egglog's own parser."""
    stack: list[list[Expression]] = [[]]
    for token in _TOKEN.findall(text):
        if token == "(":
            stack.append([])
        elif not token.startswith(";"):
            item = stack.pop() if token == ")" else token
            stack[-1].append(int(token) if re.fullmatch(r"-?\d+", token) else item)
    rules = []
    for kind, *parts in (command for command in stack[0] if command[0] in ("rule", "rewrite")):
        options = {key: value for key, value in pairwise(parts) if isinstance(key, str)}
        query, actions = parts[:2]
        if kind == "rewrite":
            query = [["=", "the-root", query], *options.get(":when", ())]
            actions = [["union", "the-root", actions]]
        name, family = options[":name"].strip('"'), options[":ruleset"]
        rules.append(EggRule(name, family, query, actions, ":subsume" in parts))
    return rules


def written(expression: Expression) -> str:
    if not isinstance(expression, list):
        return str(expression)
    return f"({' '.join(map(written, expression))})"
