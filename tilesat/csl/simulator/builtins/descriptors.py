"""Builtins that make and change DSDs."""

from collections.abc import Callable
from typing import Any

from tilesat.csl.simulator.builtins.resources import refuse_reserved
from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    BOOL,
    COLOR,
    COMPTIME_INT,
    FABIN,
    FABOUT,
    I8,
    I16,
    INPUT_QUEUE,
    MEM1D,
    MEM4D,
    OUTPUT_QUEUE,
    U16,
    VOID,
    Array,
    Number,
    PointerType,
    Type,
)
from tilesat.csl.simulator.hardware import dsd
from tilesat.csl.simulator.language.coercion import (
    coerce,
    constant,
    items_of,
    known,
    make_struct,
    make_tuple,
    options,
    type_of,
    typed,
)
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.expressions import address_of
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import Known, Value, known_bool
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()
HANDLERS = Table()
_ACCESS = dict.fromkeys(("base_address", "offset", "stride", "extent"), ANYTYPE)
_ABSENT = Known(VOID, None)


def _base(cx: Context, node: Node) -> Value:
    """An array's address, or a pointer."""
    meaning = cx.meaning(node)
    pointer = address_of(cx, meaning) if isinstance(meaning.type, Array) else cx.read(meaning)
    _element(pointer)
    return pointer


def _element(pointer: Value) -> Number:
    type = pointer.type.target if isinstance(pointer.type, PointerType) else None
    type = type.element if isinstance(type, Array) else type
    if not isinstance(type, Number):
        raise Problem(f"a DSD's base has to point to numbers; this is a {pointer.type}")
    return type


@HANDLERS("tensor_access")
def _tensor_access(cx: Context, names: list[str], extents: list[Node], access: Node) -> Value:
    """`|i|{n} -> a[2*i + 1]` is short for a struct of a base, offset, strides and extents."""
    if access.kind != "index" or len(names) != len(extents):
        raise Problem("write a tensor access as |i, j|{m, n} -> array[...]")
    base, indices = (
        known(_base(cx, access.parts[0]), "the base of a tensor access"),
        access.parts[1],
    )
    target = base.type.target if isinstance(base.type, PointerType) else None
    shape = target.shape if isinstance(target, Array) else (1,)
    if len(indices) != len(shape):
        raise Problem(f"a {target} needs {len(shape)} indices")
    lengths = [constant(cx, extent, U16) for extent in extents]

    def position(point: list[int]) -> int:
        inner, flat = cx.at_compile_time().inner(), 0
        for name, value in zip(names, point, strict=True):
            inner.scope.declare(name, Known(COMPTIME_INT, value))
        for index, extent in zip(indices, shape, strict=True):
            flat = flat * extent + constant(inner, index, COMPTIME_INT)
        return flat

    axes = range(len(names))
    offset = position([0] * len(names))
    steps = [position([int(i == axis) for i in axes]) - offset for axis in axes]
    last = [max(length - 1, 0) for length in lengths]
    if position(last) != offset + sum(step * i for step, i in zip(steps, last, strict=True)):
        raise Problem("the indices of a tensor access have to be affine")
    strides, rewind = [], 0
    for axis in reversed(axes):
        strides.append(steps[axis] - rewind)
        rewind += steps[axis] * last[axis]

    def numbers(values: list[int]) -> Value:
        return make_struct(cx, {str(i): Known(COMPTIME_INT, v) for i, v in enumerate(values)})

    fields = {"base_address": base, "offset": Known(COMPTIME_INT, offset)}
    return make_struct(cx, {**fields, "stride": numbers(strides), "extent": numbers(lengths)})


@BUILTINS("get_dsd")
def _get_dsd(cx: Context, kind: Node, properties: Node) -> Value:
    type = type_of(cx, kind)
    if type in (MEM1D, MEM4D):
        return _memory_dsd(cx, type, cx.value(properties))
    if type in (FABIN, FABOUT):
        return _fabric_dsd(cx, type, cx.value(properties))
    raise Problem(f"{type} is not a DSD type")


def _indexed(fields: dict[str, Value]) -> Known:
    return known(fields.get("wavelet_index_offset", known_bool(False)), ".wavelet_index_offset")


def _memory_dsd(cx: Context, type: Type, properties: Value) -> Value:
    types = _ACCESS | {"tensor_access": ANYTYPE, "wavelet_index_offset": BOOL}
    fields = options(cx, properties, f"a {type}", types)
    if "tensor_access" in fields:
        access = options(cx, known(fields["tensor_access"]), "a tensor access", _ACCESS)
        if twice := sorted(access.keys() & fields.keys()):
            raise Problem(f".{twice[0]} is already given by .tensor_access")
        fields |= access
    if "base_address" not in fields or "extent" not in fields:
        raise Problem(f"a {type} needs .tensor_access, or .base_address and .extent")

    extents = [coerce(cx, extent, U16) for extent in items_of(fields["extent"])]
    strides = items_of(fields["stride"]) if "stride" in fields else [Known(I8, 1)] * len(extents)
    strides = [coerce(cx, stride, I8 if type == MEM1D else I16) for stride in strides]
    most = 1 if type == MEM1D else 4
    if not 1 <= len(extents) == len(strides) <= most:
        raise Problem(f"a {type} has up to {most} extents, and as many strides")
    size = Known(U16, _element(fields["base_address"]).alignment)
    offset = coerce(cx, fields.get("offset", Known(I16, 0)), I16)
    shape = make_tuple(cx, VOID, extents), make_tuple(cx, VOID, strides)
    base = fields["base_address"]
    return _made(cx, type, dsd.memory_dsd, base, offset, size, *shape, _indexed(fields))


def _made(cx: Context, type: Type, function: Callable[..., Any], *arguments: Value) -> Value:
    """A DSD. It takes time to make, unless it is known at compile time."""
    made = cx.apply(type, function, *arguments)
    cx.charge(0 if isinstance(made, Known) else cx.machine.descriptor_cycles)
    return made


def _fabric_dsd(cx: Context, type: Type, properties: Value) -> Value:
    machine = cx.machine
    queue_type = INPUT_QUEUE if type == FABIN else OUTPUT_QUEUE
    types = {"extent": U16, queue_type.name: queue_type, "fabric_color": COLOR}
    if type == FABOUT:
        types |= {"wavelet_index_offset": BOOL, "control": BOOL}
    elif machine.queues_own_colors:
        types["priority"] = ANYTYPE
    fields = options(cx, properties, f"a {type}", types)
    needed = ["extent", queue_type.name]
    if type == FABOUT and not machine.queues_own_colors:
        needed.append("fabric_color")
    for name in needed:
        if name not in fields:
            raise Problem(f"a {type} of {machine.name} needs .{name}")

    queue, color = fields[queue_type.name], fields.get("fabric_color", _ABSENT)
    if isinstance(queue, Known):
        reserved = machine.memcpy_input_queues if type == FABIN else machine.memcpy_output_queues
        refuse_reserved(cx, queue_type.name.replace("_", " "), queue.value, reserved)
    if isinstance(color, Known):
        refuse_reserved(cx, "color", color.value, machine.memcpy_colors)
    flags = _indexed(fields), known(fields.get("control", known_bool(False)), ".control")
    return _made(cx, type, dsd.FabricDsd, fields["extent"], queue, color, *flags)


def _descriptor(cx: Context, node: Node, *types: Type) -> Value:
    value = cx.value(node)
    if value.type not in types:
        raise Problem(f"expected a {' or '.join(map(str, types))}, found {value.type}")
    return value


@BUILTINS("set_dsd_base_addr")
def _set_dsd_base_addr(cx: Context, node: Node, base: Node) -> Value:
    value = _descriptor(cx, node, MEM1D, MEM4D)
    return _made(cx, value.type, dsd.with_base, value, _base(cx, base))


@BUILTINS("increment_dsd_offset")
def _increment_dsd_offset(cx: Context, node: Node, offset: Node, spelled: Node) -> Value:
    value, type = _descriptor(cx, node, MEM1D, MEM4D), type_of(cx, spelled)
    if not isinstance(type, Number) or type.size not in (2, 4):
        raise Problem(f"a DSD's elements are numbers of 16 or 32 bits, not {type}")
    size = Known(U16, type.size)
    return _made(cx, value.type, dsd.with_offset, value, typed(cx, offset, I16), size)


@BUILTINS("set_dsd_length")
def _set_dsd_length(cx: Context, node: Node, length: Node) -> Value:
    value = _descriptor(cx, node, MEM1D, FABIN, FABOUT)
    return _made(cx, value.type, dsd.with_length, value, typed(cx, length, U16))


@BUILTINS("set_dsd_stride")
def _set_dsd_stride(cx: Context, node: Node, stride: Node) -> Value:
    return _made(cx, MEM1D, dsd.with_stride, _descriptor(cx, node, MEM1D), typed(cx, stride, I8))
