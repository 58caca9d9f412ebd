"""Scalar constants and splats as their bits, which is how the `program` graph holds them."""

from typing import Any, cast

from xdsl.dialects.builtin import (
    BytesAttr,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute, Operation

from tilesat.analysis.indices import signed, width_of
from tilesat.ir.constants import LARGEST_EXPANDED_SPLAT, float_attr, float_bits, to_array
from tilesat.ir.shapes import element_type


def literal_bits(op: Operation) -> int | None:
    """The bits of an `arith.constant` that is a scalar or a splat, as a signed number."""
    if op.name != "arith.constant" or op.attributes:
        return None
    value, element = op.properties["value"], element_type(op.results[0].type)
    if isinstance(value, IntegerAttr):
        return signed(value.value.data, width_of(element)) if width_of(element) <= 64 else None
    if isinstance(value, FloatAttr):
        return signed(float_bits(value), value.type.bitwidth)
    array = to_array(value) if value.name == "dense" else None
    if array is None or not array.size or array.dtype.kind == "c":
        return None
    words = array.view(f"i{array.itemsize}")
    if any(words.strides) and words.min() != words.max():
        return None
    is_integral = isinstance(element, IntegerType | IndexType)
    return signed(int(words.flat[0]), width_of(element) if is_integral else 64)


def literal_attribute(type: Attribute, bits: int) -> Attribute:
    """The inverse of `literal_bits`."""
    if isinstance(type, VectorType | TensorType):
        size = cast(Any, type.element_type).compile_time_size
        data = (bits % (1 << 8 * size)).to_bytes(size, "little")
        data *= type.element_count() if size * type.element_count() <= LARGEST_EXPANDED_SPLAT else 1
        return DenseIntOrFPElementsAttr(cast(Any, type), BytesAttr(data))
    if isinstance(type, IntegerType | IndexType):
        return IntegerAttr(bits, type)
    return float_attr(bits % (1 << cast(Any, type).bitwidth), cast(Any, type))
