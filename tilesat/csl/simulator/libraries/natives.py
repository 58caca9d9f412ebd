"""Library functions that are written in Python."""

from collections.abc import Callable, Mapping
from typing import Any

from tilesat.csl.simulator.datatypes import FUNCTION, MODULE, VOID, Type
from tilesat.csl.simulator.language.context import Context, Scope
from tilesat.csl.simulator.language.functions import Native
from tilesat.csl.simulator.language.values import NOTHING, Known, Value

Members = Mapping[str, Known]
Library = Callable[[Context, Value], Members]
"""Gives the members of a module, from the parameters of its import."""


def function(name: str, parameters: tuple[Type, ...], result: Type, body: Any) -> dict[str, Known]:
    """`body` takes the context and the arguments, when the call is compiled."""
    return {name: Known(FUNCTION, Native(name, parameters, result, body))}


def effect(name: str, action: Callable[..., None], *parameters: Type) -> dict[str, Known]:
    """`action` takes the PE and the arguments, when the call runs."""

    def body(cx: Context, *arguments: Value) -> Value:
        cx.emit("yield")
        cx.emit(f"{cx.constant(action)}({', '.join(['pe', *map(cx.source, arguments)])})")
        return NOTHING

    return function(name, parameters, VOID, body)


def submodule(cx: Context, members: Members) -> Known:
    return Known(MODULE, Scope(cx.scope.file, names=dict(members)))
