"""Builtins about values and types."""

from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import (
    BOOL,
    COMPTIME_INT,
    F16,
    IDENTIFIERS,
    STRING,
    U16,
    U32,
    Array,
    Enum,
    Float,
    Int,
    Number,
    PointerType,
    Range,
    array_of,
)
from tilesat.csl.simulator.hardware.memory import Pointer
from tilesat.csl.simulator.language.coercion import (
    constant,
    fields_of,
    fitted,
    known,
    make_struct,
    retyped,
    type_of,
    typed,
)
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.expressions import field
from tilesat.csl.simulator.language.operators import wrapped
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import (
    NOTHING,
    Known,
    Meaning,
    Value,
    known_bool,
    known_type,
)
from tilesat.csl.simulator.problems import Problem
from tilesat.targets.wse import MACHINES

BUILTINS = Table()


@BUILTINS("as")
def _as(cx: Context, spelled: Node, node: Node) -> Value:
    to, value = type_of(cx, spelled), cx.value(node)
    have = value.type
    if not all(isinstance(type, Number | Enum) or type == BOOL for type in (have, to)):
        raise Problem(f"@as converts between numbers, bools and enums, not {have} to {to}")
    if isinstance(to, Float):
        if have == COMPTIME_INT:
            return typed(cx, node, to)
        return cx.apply(to, to.round, value)
    if not isinstance(to, Int):
        return cx.apply(to, bool if to == BOOL else _truncate, value)
    if isinstance(value, Known) and isinstance(value.lanes, np.ndarray):
        numbers = value.lanes.astype(np.int64)
        if to.low <= int(numbers.min()) and int(numbers.max()) <= to.high:
            return Known(to, numbers)
    if isinstance(have, Float):
        return cx.apply(to, lambda number: fitted(to, _truncate(number)).value, value)
    if isinstance(value, Known):
        return fitted(to, int(value.value) if have.size is None else to.wrap(int(value.value)))
    return wrapped(to, value.source)


def _truncate(number: Any) -> int:
    if not isinstance(number, int) and not np.isfinite(number):
        raise Problem(f"{number} cannot become an integer")
    return int(number)


@BUILTINS("bitcast")
def _bitcast(cx: Context, spelled: Node, node: Node) -> Value:
    to, value = type_of(cx, spelled), cx.value(node)
    have = value.type
    if isinstance(to, PointerType) or isinstance(have, PointerType):
        raise Problem("@bitcast of a pointer is not modelled; use @ptrcast")
    if have in IDENTIFIERS:
        have = U16
    if not (
        isinstance(to, Number) and isinstance(have, Number) and to.size and to.size == have.size
    ):
        raise Problem(f"@bitcast needs two numeric types of one width, not {value.type} and {to}")
    source, target = have.dtype, to.dtype

    def reinterpret(number: Any) -> Any:
        result = np.array(number, source).view(target)[()]
        return int(result) if isinstance(to, Int) else result

    return cx.apply(to, reinterpret, value)


@BUILTINS("ptrcast")
def _ptrcast(cx: Context, spelled: Node, node: Node) -> Value:
    to, value = type_of(cx, spelled), cx.value(node)
    if not (isinstance(to, PointerType) and isinstance(value.type, PointerType)):
        raise Problem(f"@ptrcast needs two pointer types, not {value.type} and {to}")
    if to.target.size is None or value.type.target.size is None:
        raise Problem(f"@ptrcast from {value.type} to {to} is not modelled")
    scalar = to.target.element if isinstance(to.target, Array) else to.target
    if not isinstance(scalar, Number):
        if value.type.target != scalar and getattr(value.type.target, "element", None) != scalar:
            raise Problem(f"@ptrcast from {value.type} to {to} is not modelled")
        return retyped(value, to)

    def check(pointer: Pointer | None) -> Pointer | None:
        if pointer and pointer.address % scalar.alignment:
            raise Problem(
                f"this pointer into {pointer.variable.name!r} is not aligned for {scalar}"
            )
        return pointer

    return cx.apply(to, check, value)


def _array(cx: Context, spelled: Node) -> Array:
    type = type_of(cx, spelled)
    if not isinstance(type, Array):
        raise Problem(f"expected an array type, found {type}")
    return type


@BUILTINS("zeros")
def _zeros(cx: Context, spelled: Node) -> Value:
    type = _array(cx, spelled)
    if not isinstance(type.element, Number) and type.element != BOOL:
        raise Problem(f"@zeros needs an array of numbers, not {type}")
    return Known(type, type.zero)


@BUILTINS("constants")
def _constants(cx: Context, spelled: Node, node: Node) -> Value:
    type = _array(cx, spelled)
    return cx.apply(type, lambda item: (item,) * type.count, typed(cx, node, type.element))


@BUILTINS("dimensions")
def _dimensions(cx: Context, spelled: Node) -> Value:
    shape = _array(cx, spelled).shape
    return Known(array_of((len(shape),), U32), shape)


BUILTINS["element_count"] = lambda cx, array: Known(U32, _array(cx, array).count)
BUILTINS["element_type"] = lambda cx, array: known_type(_array(cx, array).element)
BUILTINS["rank"] = lambda cx, array: Known(U16, len(_array(cx, array).shape))
BUILTINS["fp16"] = lambda cx: known_type(F16)
BUILTINS["is_comptime"] = lambda cx: known_bool(cx.out is None)
BUILTINS["is_same_type"] = lambda cx, a, b: known_bool(type_of(cx, a) == type_of(cx, b))
BUILTINS["type_of"] = lambda cx, node: known_type(cx.inner([]).meaning(node).type)
BUILTINS["strlen"] = lambda cx, text: Known(COMPTIME_INT, len(constant(cx, text, STRING).encode()))


@BUILTINS("strcat")
def _strcat(cx: Context, *texts: Node) -> Value:
    text = "".join(constant(cx, text, STRING) for text in texts)
    if len(text) > 1 << 20:
        raise Problem("this string is too long")
    return Known(STRING, text)


@BUILTINS("range")
def _range(cx: Context, spelled: Node, *bounds: Node) -> Value:
    type = type_of(cx, spelled)
    if not isinstance(type, Int) or len(bounds) not in (1, 3):
        raise Problem(
            "write @range(T, stop) or @range(T, start, stop, step), for an integer type T"
        )

    def make(*numbers: int) -> range:
        if numbers[2:] == (0,):
            raise Problem("the step of a @range cannot be zero")
        return range(*numbers)

    return cx.apply(Range("range", 6, type), make, *(typed(cx, bound, type) for bound in bounds))


@BUILTINS("field")
def _field(cx: Context, struct: Node, name: Node) -> Meaning:
    return field(cx, cx.meaning(struct), constant(cx, name, STRING))


@BUILTINS("has_field")
def _has_field(cx: Context, struct: Node, name: Node) -> Value:
    return known_bool(constant(cx, name, STRING) in fields_of(cx.inner([]).value(struct)))


@BUILTINS("is_arch")
def _is_arch(cx: Context, node: Node) -> Value:
    name = constant(cx, node, STRING)
    if name not in MACHINES:
        raise Problem(f"unknown architecture {name!r}; there are: {', '.join(MACHINES)}")
    return known_bool(name == cx.machine.name)


@BUILTINS("comptime_assert")
def _comptime_assert(cx: Context, condition: Node, message: Node | None = None) -> Value:
    if not constant(cx, condition, BOOL):
        raise Problem(f"assertion failed{': ' + constant(cx, message, STRING) if message else ''}")
    return NOTHING


@BUILTINS("comptime_print")
def _comptime_print(cx: Context, *nodes: Node) -> Value:
    for node in nodes:
        known(cx.value(node))
    return NOTHING


@BUILTINS("assert")
def _assert(cx: Context, condition: Node) -> Value:
    if cx.out is None:
        return _comptime_assert(cx, condition)
    holds = cx.source(typed(cx, condition, BOOL))
    cx.emit(f"if not {holds}: raise {cx.constant(Problem)}('assertion failed')")
    return NOTHING


@BUILTINS("concat_structs")
def _concat_structs(cx: Context, *nodes: Node) -> Value:
    raise Problem("SDK 2.10 removed @concat_structs; nest one struct in the other")


@BUILTINS("get_rectangle")
def _get_rectangle(cx: Context) -> Value:
    layout = cx.build.layout
    if not layout.width:
        raise Problem("call @set_rectangle first")
    return make_struct(cx, {"width": Known(U16, layout.width), "height": Known(U16, layout.height)})
