"""What an expression stands for while a program is being compiled."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import BOOL, NORETURN, TYPE, VOID, Type
from tilesat.csl.simulator.hardware.memory import Variable
from tilesat.csl.simulator.language.lanes import uniform


@dataclass(frozen=True)
class Known:
    """A value that is known at compile time."""

    type: Type
    lanes: Any
    """The value or, in a layout's loop, perhaps an array with one for each iteration."""

    @property
    def value(self) -> Any:
        return uniform(self.lanes)

    def __eq__(self, other: object) -> bool:
        """Whether code that was compiled for one serves the other. 0.0 is not -0.0."""
        return (
            isinstance(other, Known) and self.type == other.type and _same(self.lanes, other.lanes)
        )


def _same(a: Any, b: Any) -> bool:
    if type(a) is tuple and type(b) is tuple:
        return len(a) == len(b) and all(map(_same, a, b))
    return a.tobytes() == b.tobytes() if isinstance(a, np.floating) else bool(a == b)


@dataclass(frozen=True)
class Code:
    """A value that this Python expression computes at run time, without side effects."""

    type: Type
    source: str
    parts: "tuple[Value, ...] | None" = None
    """The fields of a struct literal, some of which may be known."""


Value = Known | Code


@dataclass(frozen=True)
class InMemory:
    """Something in the PE's memory, not yet read."""

    type: Type
    pointer: Value
    const: bool = False


@dataclass(frozen=True)
class Local:
    """A CSL `var` that is a Python variable."""

    type: Type
    name: str


@dataclass(eq=False)
class Comptime:
    """A `var` of compile-time evaluation, or a part of one."""

    type: Type
    get: Callable[[], Any]
    set: Callable[[Any], None]


@dataclass(eq=False)
class Stored:
    """A global or a named constant. It takes memory only once running code needs its address."""

    type: Type
    name: str
    initial: Any
    const: bool
    variable: Variable | None = None
    alignment: int = 1


Place = InMemory | Local | Comptime | Stored
Meaning = Value | Place

NOTHING = Known(VOID, None)
NEVER = Known(NORETURN, None)
"""The result of code that jumps away."""


def known_type(type: Type) -> Known:
    return Known(TYPE, type)


def known_bool(value: bool) -> Known:
    return Known(BOOL, value)
