"""The properties of scalar ops, as the name and the flags of a node, and back."""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, cast

from xdsl.dialects.arith import FastMathFlagsAttr, IntegerOverflowAttr, IntegerOverflowFlag
from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation

from tilesat.egraph.engine.graph import Row
from tilesat.rules.equations import PREDICATES

_FAST = ("reassoc", "nnan", "ninf", "nsz", "arcp", "contract", "afn")
_BITS = {name: 1 << bit for bit, name in enumerate((*_FAST, "nsw", "nuw", "isExact"))}


def name_and_flags(op: Operation) -> tuple[str, int] | None:
    """None if the op has a property that these two cannot hold."""
    name, flags = op.name, 0
    for key, value in op.properties.items():
        if key == "predicate":
            name = f"{name} {PREDICATES[name][cast(IntegerAttr, value).value.data]}"
        elif key in ("fastmath", "overflowFlags"):
            flags += sum(_BITS[flag.value] for flag in cast(Any, value).data)
        elif key in _BITS:
            flags += _BITS[key]
        else:
            return None
    return name, flags


@cache
def properties(name: str, flags: int) -> tuple[str, dict[str, Attribute]]:
    """The op's name and properties for a node that a rule made, which has only fast-math flags."""
    op, _, predicate = name.partition(" ")
    found: dict[str, Attribute] = {}
    if predicate:
        found["predicate"] = IntegerAttr(PREDICATES[op].index(predicate), i64)
    if fast := [FastMathFlag(flag) for flag in _FAST if flags & _BITS[flag]]:
        found["fastmath"] = FastMathFlagsAttr(fast)
    return op, found


def number(names: Iterable[str]) -> int:
    return sum(_BITS[name] for name in names)


def every_property(name: str, flags: int) -> tuple[str, dict[str, Attribute]]:
    """The inverse of `name_and_flags`."""
    op, found = properties(name, flags)
    if wraps := [IntegerOverflowFlag(flag) for flag in ("nsw", "nuw") if flags & _BITS[flag]]:
        found = found | {"overflowFlags": IntegerOverflowAttr(wraps)}
    return op, (found | {"isExact": UnitAttr()} if flags & _BITS["isExact"] else found)


def permissions(fast_math: bool) -> Iterator[Row]:
    """The rows of `Allows`."""
    for flags in range(1 << len(_FAST)):
        for flag in _FAST:
            if flags & _BITS[flag] or (fast_math and flag in ("reassoc", "contract")):
                yield flags, flag
