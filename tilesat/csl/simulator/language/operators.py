"""Arithmetic. Integers wrap at run time, and must not overflow at compile time."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import BOOL, COMPTIME_FLOAT, Array, Float, Int, Number, Struct
from tilesat.csl.simulator.language.coercion import coerce, fitted, integer, peer, typed
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.emitting import Line
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import Code, Known, Value, known_bool
from tilesat.csl.simulator.problems import Problem

HANDLERS = Table()


def _divide(left: Any, right: Any) -> Any:
    """Towards zero, for integers or for arrays of them."""
    if np.any(right == 0):
        raise Problem("division by zero")
    quotient = abs(left) // abs(right)
    return quotient - 2 * quotient * ((left < 0) != (right < 0))


def _remainder(left: Any, right: Any) -> Any:
    return left - right * _divide(left, right)


def _shift_count(count: int, bits: int) -> int:
    if not 0 <= count < bits:
        raise Problem(f"cannot shift a {bits}-bit integer by {count}")
    return count


_Operators = dict[str, Callable[[Any, Any], Any]]
_COMPARISONS: _Operators = {
    "==": operator.eq, "!=": operator.ne,
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
}  # fmt: skip
_FLOAT: _Operators = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_INTEGER: _Operators = _FLOAT | {
    "/": _divide, "%": _remainder, "&": operator.and_, "|": operator.or_, "^": operator.xor,
}  # fmt: skip


def wrapped(type: Int, source: str) -> Code:
    if type.size is None:
        return Code(type, f"({source})")
    return Code(type, f"((({source}) + {-type.low} & {type.high - type.low}) - {-type.low})")


@HANDLERS("binary")
def _binary(cx: Context, left: Node, symbol: str, right: Node) -> Value:
    return binary(cx, cx.value(left), symbol, cx.value(right))


def binary(cx: Context, left: Value, symbol: str, right: Value) -> Value:
    if symbol in ("<<", ">>"):
        return _shift(cx, left, symbol, right)
    type = peer(left.type, right.type)
    left, right = coerce(cx, left, type), coerce(cx, right, type)
    if symbol in _COMPARISONS:
        ordered = symbol not in ("==", "!=")
        defined = isinstance(type, Number) if ordered else not isinstance(type, Array | Struct)
    else:
        table = _INTEGER if isinstance(type, Int) else _FLOAT
        defined = isinstance(type, Number) and symbol in table
    if not defined:
        raise Problem(f"operator {symbol} is not defined for type {type}")

    if isinstance(left, Known) and isinstance(right, Known):
        return _fold(left, symbol, right)
    if isinstance(type, Int) and symbol in ("/", "%"):
        return wrapped(type, cx.source(cx.apply(type, _INTEGER[symbol], left, right)))
    if isinstance(type, Float):
        cx.charge(cx.machine.routine_cycles["div"] if symbol == "/" else cx.machine.float_cycles)
    source = f"({cx.source(left)} {symbol} {cx.source(right)})"
    if symbol in _COMPARISONS:
        return Code(BOOL, f"bool{source}" if isinstance(type, Float) else source)
    return wrapped(type, source) if isinstance(type, Int) else Code(type, source)


def _fold(left: Known, symbol: str, right: Known) -> Known:
    type = left.type
    operands = left.lanes, right.lanes
    if any(isinstance(operand, int) and abs(operand) >> 31 for operand in operands):
        operands = left.value, right.value  # too large to meet an array
    if symbol in _COMPARISONS:
        result = _COMPARISONS[symbol](*operands)
        return Known(BOOL, result if isinstance(result, np.ndarray) else bool(result))
    if isinstance(type, Int):
        return fitted(type, _INTEGER[symbol](*operands))
    result = _FLOAT[symbol](*operands)
    if type == COMPTIME_FLOAT and (np.isnan(result) or (symbol == "/" and right.value == 0)):
        raise Problem("a comptime_float cannot be NaN, or divided by zero")
    return Known(type, result)


def _shift(cx: Context, left: Value, symbol: str, right: Value) -> Value:
    type = left.type
    if not isinstance(type, Int):
        raise Problem(f"operator {symbol} is not defined for type {type}")
    bits = 8 * type.size if type.size else type.high.bit_length()
    if isinstance(right.type, Int) and right.type.size and right.type.low:
        raise Problem(f"the count of a shift has to be unsigned, not {right.type}")
    count = cx.apply(type, lambda count: _shift_count(count, bits), integer(right))
    if isinstance(left, Known) and isinstance(count, Known):
        result = left.value << count.value if symbol == "<<" else left.value >> count.value
        return fitted(type, type.wrap(result) if type.size else result)
    return wrapped(type, f"{cx.source(left)} {symbol} {cx.source(count)}")


@HANDLERS("unary")
def _unary(cx: Context, symbol: str, node: Node) -> Value:
    value = cx.value(node)
    type = value.type
    if symbol == "!":
        return binary(cx, coerce(cx, value, BOOL), "==", known_bool(False))
    if isinstance(type, Float) and symbol == "-":
        return cx.apply(type, operator.neg, value)
    if not isinstance(type, Int):
        raise Problem(f"operator {symbol} is not defined for type {type}")
    if symbol == "-":
        return binary(cx, Known(type, 0), "-", value)
    if type.size is None:
        raise Problem("operator ~ needs an integer of a fixed width")
    return binary(cx, value, "^", Known(type, -1 if type.low else type.high))


@HANDLERS("logical")
def _logical(cx: Context, left: Node, word: str, right: Node) -> Value:
    first = typed(cx, left, BOOL)
    if isinstance(first, Known):
        return first if first.value == (word == "or") else typed(cx, right, BOOL)
    body: list[Line] = []
    inner = cx.inner(body)
    second = cx.source(typed(inner, right, BOOL))
    if not body:
        return Code(BOOL, f"({first.source} {word} {second})")
    result = cx.source(cx.keep(first))
    inner.emit(f"{result} = {second}")
    cx.emit(f"if {'not ' if word == 'or' else ''}{result}:", body)
    return Code(BOOL, result)
