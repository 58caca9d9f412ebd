"""Scalar ops and numbers as the strings that rules match.

arith.addf    arith.cmpf ogt    arith.extf f32    arith.mulf fastmath=contract,reassoc
"""

import math
from functools import cache
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith
from xdsl.dialects.builtin import (
    AnyFloat,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    Signedness,
    bf16,
    f16,
    f32,
    f64,
    i64,
)
from xdsl.dialects.utils import FastMathFlag
from xdsl.ir import Attribute, Operation

from tilesat.analysis.effects import Effect, info, names
from tilesat.ir.constants import float_attr, float_bits

_FLOATS: dict[str, Attribute] = {"f16": f16, "bf16": bf16, "f32": f32, "f64": f64}
_PREDICATES = {
    "arith.cmpi": arith.CMPI_COMPARISON_OPERATIONS,
    "arith.cmpf": arith.CMPF_COMPARISON_OPERATIONS,
}
_CASTS = frozenset(
    f"arith.{name}"
    for name in (
        "extf", "truncf", "extsi", "extui", "trunci", "sitofp", "uitofp", "fptosi", "fptoui",
        "index_cast", "index_castui", "bitcast",
    )
)  # fmt: skip
_TESTS = frozenset({"math.isnan", "math.isinf", "math.isfinite", "math.isnormal", *_PREDICATES})
_FLAGS = "fastmath="
COMMUTATIVE = frozenset(
    f"arith.{name}"
    for name in (
        "addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf", "addi", "muli", "andi",
        "ori", "xori", "maxsi", "minsi", "maxui", "minui",
    )
)  # fmt: skip
PLAIN = tuple(
    name for name in names() if name.startswith(("arith.", "math.")) and name not in _CASTS
)
"""The ops whose name alone may be their whole string."""


def is_element(type_: Attribute) -> bool:
    if isinstance(type_, IntegerType):
        return type_.signedness.data == Signedness.SIGNLESS and 0 < type_.bitwidth <= 64
    return type_ in (f32, f64, f16, bf16, IndexType())


def is_float(element: str) -> bool:
    return element in _FLOATS


@cache
def type_named(element: str) -> Attribute:
    if element == "index":
        return IndexType()
    return _FLOATS.get(element) or IntegerType(int(element[1:]))


@cache
def bytes_of(element: str) -> int:
    return 8 if element == "index" else cast(IntegerType, type_named(element)).size


def ring(element: str) -> tuple[str, str]:
    """The addition and the multiplication of a type."""
    return ("arith.addf", "arith.mulf") if is_float(element) else ("arith.addi", "arith.muli")


def op_string(op: Operation, fast_math: bool) -> str | None:
    """None unless `op` is arithmetic from up to three scalars to one.

    Overflow flags are dropped, which is always allowed. So are fast-math flags under `fast_math`.
    """
    is_known = (
        op.name.startswith(("arith.", "math.")) and info(op.name).effect is not Effect.UNKNOWN
    )
    types = (*op.operand_types, *op.result_types)
    if not is_known or len(op.results) != 1 or not 0 < len(op.operands) <= 3 or op.attributes:
        return None
    if not all(map(is_element, types)) or op.properties.keys() - {
        "predicate",
        "fastmath",
        "overflowFlags",
    }:
        return None
    words = [op.name]
    if op.name in _PREDICATES:
        words.append(_PREDICATES[op.name][cast(IntegerAttr, op.properties["predicate"]).value.data])
    elif op.name in _CASTS:
        words.append(str(op.results[0].type))
    flags = sorted(flag.value for flag in getattr(op.properties.get("fastmath"), "data", ()))
    return " ".join([*words, *([_FLAGS + ",".join(flags)] if flags and not fast_math else [])])


def op_name(op: str) -> str:
    return op.partition(" ")[0]


def can_trap(op: str) -> bool:
    return info(op_name(op)).effect is not Effect.NONE


def converts_to(op: str) -> str | None:
    """The type of the result, unless that is the type of an operand."""
    name, *words = op.split()
    return "i1" if name in _TESTS else words[0] if name in _CASTS else None


def properties_of(op: str) -> dict[str, Attribute]:
    name, *words = op.split()
    found: dict[str, Attribute] = {}
    if name in _PREDICATES:
        found["predicate"] = IntegerAttr(_PREDICATES[name].index(words[0]), i64)
    if words and words[-1].startswith(_FLAGS):
        flags = map(FastMathFlag, words[-1].removeprefix(_FLAGS).split(","))
        found["fastmath"] = arith.FastMathFlagsAttr(list(flags))
    return found


def number_string(attribute: Attribute) -> str:
    """Such as "3", "0.5" or "-inf". A NaN is its bits, in hexadecimal."""
    if isinstance(attribute, FloatAttr) and math.isnan(attribute.value.data):
        return hex(float_bits(attribute))
    return repr(cast(IntegerAttr, attribute).value.data)


def number_attribute(text: str, element: str) -> Attribute:
    type_ = type_named(element)
    if not is_float(element):
        return IntegerAttr(int(text), cast(IntegerType, type_), truncate_bits=True)
    float_type = cast(AnyFloat, type_)
    is_bits = text.startswith("0x")
    return float_attr(int(text, 16), float_type) if is_bits else FloatAttr(float(text), float_type)


def element_string(value: Any, element: str) -> str:
    """`number_string` for one element of a constant's array."""
    if is_float(element):
        bits = int.from_bytes(np.asarray(value).tobytes(), "little")
        return number_string(float_attr(bits, cast(AnyFloat, type_named(element))))
    return number_string(number_attribute(str(int(value)), element))
