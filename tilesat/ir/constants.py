"""Constants, bit for bit. A trip through a Python float can change a NaN's payload."""

from __future__ import annotations

import math
import struct
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
    FloatData,
    IndexType,
    IntegerType,
    Signedness,
    TensorType,
    _BuiltinData,
)
from xdsl.ir import Attribute, TypeAttribute, TypedAttribute
from xdsl.printer import Printer

from tilesat.ir.hex_literals import RESOURCE_HEADER
from tilesat.ir.storage import Bytes, bytes_of

# The float types whose values we hold as numbers. Constants of the others stay `Verbatim`.
FRACTION_BITS = {"f16": 10, "bf16": 7, "f32": 23, "f64": 52}

LARGEST_EXPANDED_SPLAT = 1 << 14  # bytes; a larger one keeps its single element


class Spelling(NamedTuple):
    text: str
    type: Attribute | None = None  # printed after a colon


class Verbatim(_BuiltinData[Spelling]):
    """An attribute that we only carry from input to output."""

    name = "verbatim"

    def print_builtin(self, printer: Printer) -> None:
        printer.print_string(self.data.text)
        if self.data.type is not None:
            printer.print_string(" : ")
            printer.print_attribute(self.data.type)


class VerbatimType(Verbatim, TypeAttribute):
    """A type of a dialect that we do not know."""


def verbatim(text: str, type: Attribute | None = None) -> Verbatim:
    return Verbatim(Spelling(text, type))


def type_of(attribute: Attribute) -> Attribute | None:
    if isinstance(attribute, Verbatim):
        return attribute.data.type
    return attribute.get_type() if isinstance(attribute, TypedAttribute) else None


class Resource(str):
    """The name in a `dense_resource<name>`, with its data, which so follows the attribute."""

    blob: Bytes | None = None  # four bytes of alignment, then the elements; None if left out


def float_attr(bits: int, type: AnyFloat) -> FloatAttr:
    """The constant of a type in `FRACTION_BITS` that has these bits."""
    (value,) = type.unpack(bits.to_bytes(type.bitwidth // 8, "little"), 1)
    if math.isnan(value):
        size = FRACTION_BITS[type.name]
        sign, payload = bits >> (type.bitwidth - 1), bits % (1 << size)
        wide = sign << 63 | 0x7FF << 52 | payload << (52 - size)
        (value,) = struct.unpack("<d", wide.to_bytes(8, "little"))
    return FloatAttr.new((FloatData(value), type))


def float_bits(attribute: FloatAttr) -> int:
    """The inverse of `float_attr`."""
    value, type = attribute.value.data, attribute.type
    if not math.isnan(value):
        return int.from_bytes(type.pack((value,)), "little")
    size = FRACTION_BITS[type.name]
    wide = int.from_bytes(struct.pack("<d", value), "little")
    sign, payload = wide >> 63, wide % (1 << 52) >> (52 - size)
    exponent = (1 << (type.bitwidth - 1)) - (1 << size)
    return sign << (type.bitwidth - 1) | exponent | payload


def to_array(attribute: Attribute) -> NDArray[Any] | None:
    """The elements of a `dense` or `dense_resource`, read-only; None if they are not at hand.

    A bf16 comes as its bits, in a uint16. A splat may come broadcast, with zero strides.
    Nothing is copied, except for i1.
    """
    data: Bytes
    if isinstance(attribute, DenseIntOrFPElementsAttr):
        data = attribute.data.data
    elif isinstance(attribute, DenseResourceAttr):
        handle = attribute.resource_handle.data
        if not isinstance(handle, Resource) or handle.blob is None:
            return None
        data = memoryview(handle.blob)[RESOURCE_HEADER:]
    else:
        return None
    type = cast(TensorType, attribute.type)
    code, shape = _array_code(type.element_type), type.get_shape()
    if code is None or len(data) % np.dtype(code).itemsize:
        return None
    values = np.frombuffer(data, code)
    if isinstance(type.element_type, IntegerType) and type.element_type.bitwidth == 1:
        values = values != 0
    if values.size == math.prod(shape):
        return values.reshape(shape)
    return np.broadcast_to(values.reshape(()), shape) if values.size == 1 else None


def from_array(array: NDArray[Any], type: Attribute) -> Attribute:
    """The `dense` constant of a shaped `type` that has these elements: the inverse of `to_array`.

    A row-major array is not copied, and must not change afterwards. Native code reads it in place
    if it is aligned, as the results of kernels and of `storage.aligned_empty` are.
    """
    shaped = cast(TensorType, type)
    element = shaped.element_type
    is_bool = isinstance(element, IntegerType) and element.bitwidth == 1
    if array.size and not any(array.strides) and array.nbytes > LARGEST_EXPANDED_SPLAT:
        values = array.flat[:1]
    else:
        values = np.ascontiguousarray(array)
    code = _array_code(element)
    fits = code is not None and _has_layout_of(array.dtype, np.dtype(code), element)
    if not fits or array.shape != shaped.get_shape():
        raise ValueError(f"an array of {array.dtype} with shape {array.shape} is not a {type}")
    if is_bool:
        values = -(values != 0).view(np.int8)  # xDSL stores true as -1
    data = values.tobytes() if values.nbytes <= LARGEST_EXPANDED_SPLAT else bytes_of(values)
    return dense(shaped, data)


def dense(type: Any, data: Bytes) -> DenseIntOrFPElementsAttr:
    return DenseIntOrFPElementsAttr(type, BytesAttr(cast(bytes, data)))


def _has_layout_of(given: np.dtype[Any], stored: np.dtype[Any], element: Attribute) -> bool:
    """Signedness does not matter, and a bf16 may come as ml_dtypes' type."""
    if given.kind in "biu" and stored.kind in "iu":
        return given.isnative and given.itemsize == stored.itemsize
    return given == stored or (given.name, element.name) == ("bfloat16", "bf16")


def _array_code(element: Attribute) -> str | None:
    if isinstance(element, IndexType):
        return "<i8"
    if isinstance(element, IntegerType) and element.bitwidth <= 64:
        letter = "u" if element.signedness.data == Signedness.UNSIGNED else "i"
        return f"<{letter}{element.compile_time_size}"
    if isinstance(element, ComplexType):
        return {"f32": "<c8", "f64": "<c16"}.get(element.element_type.name)
    return {"f16": "<f2", "bf16": "<u2", "f32": "<f4", "f64": "<f8"}.get(element.name)
