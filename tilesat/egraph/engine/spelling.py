"""The names of ops in a user's egglog rule. They are strings, so egglog cannot see a typo."""

import re
from typing import Any

from egglog import bindings

from tilesat.analysis import effects
from tilesat.egraph.engine import queries
from tilesat.errors import unknown
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.rules.equations import PREDICATES

_NAME_FIRST = (
    "Un",
    "Bin",
    "Div",
    "Map1",
    "Map2",
    "Map3",
    "Reduce",
)  # the nodes that begin with one
_SCALAR_OP = re.compile(r"(arith|math)\.\w")


def misspelling(rule: Any) -> str:
    """What is wrong with the first name that could match no op, or "" if none is."""
    for call in queries.calls(part for parts in queries.query_and_actions(rule) for part in parts):
        for place, argument in enumerate(call.args):
            if isinstance(argument, bindings.Lit) and isinstance(argument.value, bindings.String):
                text, node = argument.value.value, "" if place else call.name
                is_op = node in _NAME_FIRST or _SCALAR_OP.match(text)
                if is_op and (cause := _check(text, node)):
                    return cause
    return ""


def _check(text: str, node: str) -> str:
    name, *words = text.split() or [""]
    if name not in DEFINITIONS:
        return str(unknown("op", name, filter(_SCALAR_OP.match, DEFINITIONS)))
    if name in PREDICATES and not set(words[:1]) & set(PREDICATES[name]):
        return str(unknown("comparison", text, (f"{name} {each}" for each in PREDICATES[name])))
    own = "Div" if effects.info(name).effect is effects.Effect.TRAP else "Bin"
    if node in ("Bin", "Div") and node != own:
        return f"{name} is never a {node} node; only an op that may trap is a Div"
    return ""
