"""The libraries that most programs use: memcpy, coordinates, time, math and random numbers."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    BOOL,
    COLOR,
    COMPTIME_FLOAT,
    COMPTIME_INT,
    F16,
    F32,
    FABOUT,
    MEMCPY_PARAMS,
    OUTPUT_QUEUE,
    U16,
    U32,
    Float,
    Int,
    pointer_to,
)
from tilesat.csl.simulator.hardware.dsd import FabricDsd
from tilesat.csl.simulator.hardware.pe import TIMESTAMP, Pe
from tilesat.csl.simulator.language.coercion import coerce, integer, known, options, peer
from tilesat.csl.simulator.language.context import Context
from tilesat.csl.simulator.language.layout import STREAMS, Memcpy
from tilesat.csl.simulator.language.values import Known, Value
from tilesat.csl.simulator.libraries.natives import Library, Members, effect, function
from tilesat.csl.simulator.problems import Problem


def _memcpy_layout(cx: Context, params: Value) -> Members:
    types = {"width": U16, "height": U16} | dict.fromkeys(STREAMS, ANYTYPE)
    fields = {n: known(v) for n, v in options(cx, params, "<memcpy/get_params>", types).items()}
    if not {"width", "height"} <= fields.keys():
        raise Problem("<memcpy/get_params> needs .width and .height")
    colors = tuple(
        (name, (fields[name] if fields[name].type == COLOR else known(integer(fields[name]))).value)
        for name in STREAMS
        if name in fields
    )
    memcpy = Memcpy(fields["width"].value, fields["height"].value, colors)
    cx.build.layout.memcpy = cx.build.layout.memcpy or memcpy

    def get_params(cx: Context, column: Value) -> Value:
        return Known(MEMCPY_PARAMS, replace(memcpy, column=known(column).lanes))

    return function("get_params", (U16,), MEMCPY_PARAMS, get_params)


def _memcpy(cx: Context, params: Value) -> Members:
    memcpy: Memcpy = known(coerce(cx, params, MEMCPY_PARAMS)).value
    cx.build.program.uses_memcpy = True
    streams = {name: Known(U16, color) for name, color in memcpy.streams}

    def to_stream(cx: Context, color: Value, length: Value, queue: Value) -> Value:
        return cx.apply(FABOUT, FabricDsd, length, queue, color)

    return {
        **streams,
        **effect("unblock_cmd_stream", Pe.unblock_cmd_stream),
        **function("get_streaming_fabout_dsd", (COLOR, U16, OUTPUT_QUEUE), FABOUT, to_stream),
    }


def _layout(cx: Context, params: Value) -> Members:
    options(cx, params, "<layout>", {})
    return {
        **function("get_x_coord", (), U16, lambda cx: cx.code(U16, "pe.x")),
        **function("get_y_coord", (), U16, lambda cx: cx.code(U16, "pe.y")),
    }


def _time(cx: Context, params: Value) -> Members:
    options(cx, params, "<time>", {})
    return {
        "tsc_size_words": Known(COMPTIME_INT, TIMESTAMP.count),
        **effect("enable_tsc", Pe.enable_tsc),
        **effect("disable_tsc", Pe.disable_tsc),
        **effect("reset_tsc_counter", Pe.reset_tsc_counter),
        **effect("get_timestamp", Pe.get_timestamp, pointer_to(TIMESTAMP)),
    }


_MATH: dict[str, Callable[..., Any]] = {
    "abs": np.abs, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil,
    "exp": np.exp, "log": np.log, "sin": np.sin, "cos": np.cos, "tanh": np.tanh,
    "inv": lambda x: 1 / x, "invsqrt": lambda x: 1 / np.sqrt(x),
    "min": np.minimum, "max": np.maximum, "pow": np.power,
}  # fmt: skip
_PREDICATES = {"isNaN": np.isnan, "isInf": np.isinf, "isFinite": np.isfinite, "signbit": np.signbit}
_BINARY = ("min", "max", "pow")
_ALSO_INTEGER = {"abs": abs, "min": min, "max": max}


def _math_function(name: str) -> Callable[..., Value]:
    """The nearest value to the exact result. The SDK's approximations may differ from it."""

    def body(cx: Context, *arguments: Value) -> Value:
        type = peer(arguments[0].type, arguments[-1].type)
        if type.size is None:
            raise Problem(f"math.{name} needs a fixed-width type, not {type}; use @as")
        operands = [coerce(cx, argument, type) for argument in arguments]
        if not all(isinstance(operand, Known) for operand in operands):
            cx.charge(cx.machine.routine_cycles.get(name, cx.machine.float_cycles))
        if isinstance(type, Float) and name in _PREDICATES:
            return cx.apply(BOOL, lambda x: bool(_PREDICATES[name](x)), *operands)
        if isinstance(type, Float):
            return cx.apply(
                type, lambda *xs: type.round(_MATH[name](*map(np.float64, xs))), *operands
            )
        if isinstance(type, Int) and name in _ALSO_INTEGER:
            exact: Any = _ALSO_INTEGER[name]
            return cx.apply(type, lambda *xs: type.wrap(exact(*xs)), *operands)
        raise Problem(f"math.{name} is not defined for type {type}")

    return body


def _math(cx: Context, params: Value) -> Members:
    options(cx, params, "<math>", {})
    members = {n: Known(COMPTIME_FLOAT, np.float64(v)) for n, v in (("PI", np.pi), ("E", np.e))}
    for name in (*_MATH, *_PREDICATES):
        count = 2 if name in _BINARY else 1
        for suffix, type in (("", ANYTYPE), ("_f16", F16), ("_f32", F32)):
            result = BOOL if name in _PREDICATES else type
            members |= function(name + suffix, (type,) * count, result, _math_function(name))
    for float_type in (F16, F32):
        for name, value in (("POSITIVE_INF", np.inf), ("NEGATIVE_INF", -np.inf), ("NaN", np.nan)):
            members[f"{name}_{float_type}"] = Known(float_type, float_type.round(value))
    return members


def _random(cx: Context, params: Value) -> Members:
    """NumPy's numbers, not the hardware's."""

    def uniform(type: Float) -> dict[str, Known]:
        def body(cx: Context, low: Value, high: Value) -> Value:
            drawn = f"pe.generator.uniform({cx.source(low)}, {cx.source(high)})"
            return cx.keep(cx.code(type, f"{cx.constant(type.round)}({drawn})"))

        return function(f"random_{type}", (type, type), type, body)

    return uniform(F16) | uniform(F32) | effect("set_global_prng_seed", Pe.seed, U32)


LIBRARIES: dict[str, Library] = {
    "<memcpy/get_params>": _memcpy_layout,
    "<memcpy/memcpy>": _memcpy,
    "<layout>": _layout,
    "<time>": _time,
    "<math>": _math,
    "<random>": _random,
    "<empty>": lambda cx, params: {},
}
