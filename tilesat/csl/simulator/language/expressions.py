"""Names, literals, types, and the parts of arrays, structs and modules."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import (
    COMPTIME_FLOAT,
    COMPTIME_INT,
    DIRECTION,
    FUNCTION,
    MEMCPY_PARAMS,
    MODULE,
    PRIMITIVES,
    STRING,
    TASK,
    TYPE,
    U16,
    Array,
    Enum,
    FunctionType,
    Int,
    PointerType,
    Struct,
    Type,
    array_of,
    function_of,
    pointer_to,
    struct_of,
)
from tilesat.csl.simulator.hardware.memory import checked_index, displaced
from tilesat.csl.simulator.hardware.routers import DIRECTIONS
from tilesat.csl.simulator.language.coercion import (
    constant,
    fields_of,
    fitted,
    function_pointer,
    integer,
    known,
    make_struct,
    make_tuple,
    retyped,
    type_of,
    typed,
)
from tilesat.csl.simulator.language.context import Context, Scope, Table
from tilesat.csl.simulator.language.layout import STREAMS
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import (
    NOTHING,
    Code,
    Comptime,
    InMemory,
    Known,
    Meaning,
    Stored,
    Value,
    known_bool,
    known_type,
)
from tilesat.csl.simulator.problems import Problem
from tilesat.errors import Infeasible, unknown

HANDLERS = Table()
PREDEFINED = {
    **{name: known_type(type) for name, type in PRIMITIVES.items()},
    **{name: Known(DIRECTION, number) for number, name in enumerate(DIRECTIONS)},
    "true": known_bool(True),
    "false": known_bool(False),
}
_MAX_ELEMENTS = 1 << 22


@HANDLERS("name")
def _name(cx: Context, name: str) -> Meaning:
    if meaning := cx.scope.find(name) or PREDEFINED.get(name):
        return meaning
    if name == "comptime_struct":
        raise Problem("SDK 2.10 removed comptime_struct; leave the type out")
    visible = list(PREDEFINED)
    scope: Scope | None = cx.scope
    while scope:
        visible += scope.names
        scope = scope.parent
    raise Problem(str(unknown("name", name, visible)))


@HANDLERS("integer")
def _integer(cx: Context, text: str) -> Known:
    if len(text) > 1000:
        raise Problem("this number is too long")
    return Known(COMPTIME_INT, int(text, 10 if text.isdigit() else 0))


@HANDLERS("float")
def _float(cx: Context, text: str) -> Known:
    if np.isinf(value := np.float64(text)):
        raise Problem(f"{text} does not fit in comptime_float")
    return Known(COMPTIME_FLOAT, value)


@HANDLERS("string")
def _string(cx: Context, text: str) -> Known:
    return Known(STRING, text[1:-1])


@HANDLERS("array_type")
def _array_type(cx: Context, extents: list[Node], element: Node) -> Known:
    shape = tuple(constant(cx, extent, COMPTIME_INT) for extent in extents)
    type = type_of(cx, element)
    if min(shape) < 0:
        raise Problem("an array's size cannot be negative")
    if isinstance(type, Array):
        raise Problem("an array cannot hold arrays; write [m, n]T")
    if max(*shape, prod(shape) * (type.size or 1) // 2) > _MAX_ELEMENTS:
        raise Infeasible(f"{cx.where}: this array is far larger than a PE's memory")
    return known_type(array_of(shape, type))


@HANDLERS("pointer_type")
def _pointer_type(cx: Context, star: str, const: str | None, target: Node) -> Known:
    return known_type(pointer_to(type_of(cx, target), star != "*", bool(const)))


@HANDLERS("function_type")
def _function_type(cx: Context, parameters: list[Node], result: Node) -> Known:
    types = tuple(type_of(cx, parameter) for parameter in parameters)
    return known_type(function_of(types, type_of(cx, result)))


HANDLERS["task_type"] = lambda cx, parameters, result: known_type(TASK)


@HANDLERS("struct_type")
def _struct_type(cx: Context, *members: Node) -> Known:
    fields = _unique([(member.parts[0], type_of(cx, member.parts[1])) for member in members])
    defaults = {
        name: known(typed(cx.at_compile_time(), default, fields[name]))
        for name, _, default in (member.parts for member in members)
        if default
    }
    return known_type(struct_of(fields, cx.where, defaults))


@HANDLERS("enum_type")
def _enum_type(cx: Context, base: Node, *variants: Node) -> Known:
    type = type_of(cx, base)
    if not isinstance(type, Int) or type.size is None:
        raise Problem(f"an enum needs a fixed-width integer type, not {type}")
    nodes = _unique([variant.parts for variant in variants])
    given = {name: constant(cx, node, type) for name, node in nodes.items() if node}
    if len(set(given.values())) < len(given):
        raise Problem("two members of this enum have the same value")
    free = (number for number in range(type.high + 1 + len(nodes)) if number not in given.values())
    members = tuple((n, given[n] if n in given else fitted(type, next(free)).value) for n in nodes)
    return known_type(Enum(f"enum({type})", type.size, type, members, cx.where))


def _unique(pairs: list[Any]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for name, value in pairs:
        if name in fields:
            raise Problem(f"field {name!r} is given twice")
        fields[name] = value
    return fields


def _items(cx: Context, items: list[Node]) -> dict[str, Value]:
    pairs = [item.parts for item in items]
    if len({name is None for name, _ in pairs}) > 1:
        raise Problem("either all the fields of a struct have names, or none")
    return _unique([(name or str(i), cx.value(node)) for i, (name, node) in enumerate(pairs)])


@HANDLERS("anonymous")
def _anonymous(cx: Context, items: list[Node]) -> Value:
    return make_struct(cx, _items(cx, items))


@HANDLERS("literal")
def _literal(cx: Context, spelled: Node, items: list[Node]) -> Value:
    type = type_of(cx, spelled)
    if isinstance(type, Struct):
        return make_struct(cx, _items(cx, items), type)
    if not isinstance(type, Array):
        raise Problem(f"type {type} has no {{...}} literal")
    if len(items) != type.count or any(item.parts[0] for item in items):
        raise Problem(f"a {type} needs {type.count} values, without names")
    return make_tuple(cx, type, [typed(cx, item.parts[1], type.element) for item in items])


@HANDLERS("address")
def _address(cx: Context, node: Node) -> Value:
    if node.kind == "index":  # an element of a constant array needs the array in memory
        return address_of(cx, _index(cx, node.parts[0], node.parts[1], addressed=True))
    meaning = cx.meaning(node)
    if meaning.type == FUNCTION:
        return function_pointer(cx.read(meaning))
    if isinstance(meaning, Known):
        raise Problem("only a variable has an address; for logic, write `and`")
    return address_of(cx, meaning)


def address_of(cx: Context, meaning: Meaning) -> Value:
    place = cx.in_memory(meaning)
    return retyped(place.pointer, pointer_to(place.type, const=place.const))


@HANDLERS("dereference")
def _dereference(cx: Context, node: Node) -> Meaning:
    pointer = cx.value(node)
    type = pointer.type
    if not isinstance(type, PointerType) or type.many:
        raise Problem(f".* needs a pointer to one value, not a {type}")
    if isinstance(type.target, FunctionType):
        return pointer
    if type.target.size is None:
        raise Problem(f"a {type.target} exists only at compile time")
    return InMemory(type.target, pointer, type.const)


@HANDLERS("field")
def _field(cx: Context, node: Node, name: str) -> Meaning:
    return field(cx, cx.meaning(node), name)


def field(cx: Context, whole: Meaning, name: str) -> Meaning:
    type = whole.type
    if type == MODULE:
        module = known(cx.read(whole)).value
        if name not in module.names:
            raise Problem(str(unknown("member", name, module.names)))
        member: Meaning = module.find(name)
        return member
    if type == TYPE and isinstance(enum := known(cx.read(whole)).value, Enum):
        if name not in (members := dict(enum.members)):
            raise Problem(str(unknown("member", name, members)))
        return Known(enum, members[name])
    if type == MEMCPY_PARAMS and name in STREAMS:
        color = dict(known(cx.read(whole)).value.streams).get(name)
        return NOTHING if color is None else Known(U16, color)
    if not isinstance(type, Struct):
        raise Problem(f"type {type} has no field {name!r}")
    if name not in type.names:
        raise Problem(str(unknown("field", name, type.names)))
    i = type.names.index(name)
    if isinstance(whole, Comptime):
        return _part_of(whole, i, type.types[i])
    if _is_variable(whole):
        return _inside(cx, cx.in_memory(whole), type.types[i], Known(COMPTIME_INT, type.offsets[i]))
    return fields_of(cx.read(whole))[name]


@HANDLERS("index")
def _index(cx: Context, node: Node, nodes: list[Node], addressed: bool = False) -> Meaning:
    return element(cx, cx.meaning(node), [integer(cx.value(n)) for n in nodes], addressed)


def element(cx: Context, whole: Meaning, indices: list[Value], addressed: bool = False) -> Meaning:
    type = whole.type
    if isinstance(type, Struct) and len(indices) == 1:
        return field(cx, whole, str(known(indices[0], "the index of a tuple").value))
    if isinstance(type, PointerType) and type.many and len(indices) == 1 and type.target.size:
        start = InMemory(type.target, cx.read(whole), type.const)
        return _inside(cx, start, type.target, indices[0], type.target.size)
    if not isinstance(type, Array):
        hint = "; write p.*[i]" if isinstance(type, PointerType) and not type.many else ""
        raise Problem(f"a {type} cannot be indexed like this{hint}")
    if len(indices) != len(type.shape):
        raise Problem(f"a {type} needs {len(type.shape)} indices")

    position = cx.apply(COMPTIME_INT, partial(_flatten, type.shape), *indices)
    if isinstance(whole, Comptime):
        return _part_of(whole, known(position).value, type.element)
    looked_up = isinstance(position, Code) and isinstance(whole, Stored)
    if addressed or looked_up or _is_variable(whole):
        return _inside(cx, cx.in_memory(whole), type.element, position, type.element.size or 0)
    return cx.apply(type.element, tuple.__getitem__, cx.read(whole), position)


def _flatten(shape: tuple[int, ...], *indices: int) -> int:
    position = 0
    for index, extent in zip(indices, shape, strict=True):
        position = position * extent + checked_index(index, extent)
    return position


def _is_variable(meaning: Meaning) -> bool:
    return isinstance(meaning, InMemory) or (isinstance(meaning, Stored) and not meaning.const)


def _inside(cx: Context, whole: InMemory, type: Type, count: Value, size: int = 1) -> InMemory:
    pointer = cx.apply(pointer_to(type), lambda p, n: displaced(p, n * size), whole.pointer, count)
    return InMemory(type, pointer, whole.const)


def _part_of(whole: Comptime, i: int, type: Type) -> Comptime:
    def set(value: Any) -> None:
        parts = whole.get()
        whole.set((*parts[:i], Known(type, value).value, *parts[i + 1 :]))

    return Comptime(type, lambda: whole.get()[i], set)
