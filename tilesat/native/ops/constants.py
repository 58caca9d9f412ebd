"""Constants and globals."""

from math import prod
from typing import Any
from urllib.parse import quote

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, UnitAttr
from xdsl.ir import Attribute, Operation

from tilesat.ir.constants import float_bits, to_array
from tilesat.ir.storage import ALIGNMENT, aligned_copy
from tilesat.native import buffers
from tilesat.native.buffers import Buffer, Lowered
from tilesat.native.code import Unit, Value, index, symbol
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.types import (
    Unsupported,
    attribute,
    byte_size,
    element_of,
    from_bits,
    integer,
    is_buffer,
    llvm_type,
    shape_of,
)

_LARGEST_STORED_SPLAT = 4096  # bytes; a larger one is filled in at run time
_LARGEST_IN_TEXT = 1024  # bytes that LLVM gets to see; a larger constant is bound by its address


def _elements(value: Attribute) -> NDArray[Any]:
    """The bits of a dense constant's elements: of just one if all are the same."""
    if (array := to_array(value)) is None:
        raise Unsupported("the constant is sparse or elided, or its elements are too wide")
    patterns = array.view(f"u{array.itemsize}")
    if patterns.size and not any(patterns.strides):
        return patterns.flat[:1]
    flat = patterns.ravel()
    is_splat = all((part == flat[:1]).all() for part in (flat[:64], flat))  # most fail early
    return flat[:1] if is_splat else flat


def _define(
    unit: Unit, name: str, elements: NDArray[Any], size: int, alignment: int, is_written: bool
) -> None:
    """Adds a global of `size` bytes that repeats `elements`."""
    kind, type = "global" if is_written else "constant", f"[{size} x i8]"
    is_zero = elements.size <= 1 and not elements.any()
    if size > _LARGEST_IN_TEXT and not is_zero and not unit.is_standalone:
        if is_written or elements.nbytes < size or elements.ctypes.data % alignment:
            whole = np.broadcast_to(elements, size // elements.itemsize)
            elements = aligned_copy(whole, alignment)
        unit.imports[name] = elements
        definition = f"external {kind} {type}"
    elif is_zero:
        definition = f"private {kind} {type} zeroinitializer"
    else:
        escaped = "\\" + elements.tobytes().hex("\\")
        definition = f'private {kind} {type} c"{escaped * (size // elements.nbytes)}"'
    unit.declarations[name] = f"{symbol(name)} = {definition}, align {alignment}"


@lowers("arith.constant", "index.constant", "index.bool.constant")
def _constant(e: Emitter, op: Operation) -> Lowered:
    value, type = attribute(op, "value"), op.results[0].type
    element = llvm_type(element_of(type))
    if isinstance(value, IntegerAttr):
        return from_bits(element, [value.value.data])
    if isinstance(value, FloatAttr):
        return from_bits(element, [float_bits(value)])
    if is_buffer(type):
        return _constant_buffer(e, _elements(value), element, e.sizes(type, ()))
    return from_bits(element, _elements(value).tolist())


def _constant_buffer(e: Emitter, data: NDArray[Any], element: str, sizes: list[Value]) -> Buffer:
    size = prod(each.known or 0 for each in sizes) * byte_size(element)
    if data.nbytes < size and size > _LARGEST_STORED_SPLAT:
        filled = e.allocate(element, sizes)
        buffers.fill(e.code, filled, from_bits(element, data.tolist()))
        return filled
    name = e.code.unit.fresh("constant.")
    _define(e.code.unit, name, data, size, ALIGNMENT, is_written=False)
    return buffers.contiguous(e.code, element, Value("ptr", symbol(name)), sizes)


@lowers("memref.get_global")
def _global(e: Emitter, op: Operation) -> Buffer:
    """A global belongs to its kernel, and keeps its contents from one call to the next."""
    name, type = attribute(op, "name").string_value(), op.results[0].type
    declared = e.program.globals.get(name)
    if declared is None or (initial := attribute(declared, "initial_value")) is None:
        raise Unsupported(f"@{name} is not defined in this module; give it a value")
    element, sizes = llvm_type(element_of(type)), e.sizes(type, ())
    unit, label = e.code.unit, f"global.{quote(name)}"  # the linker takes no NUL in a name
    if label not in unit.declarations:
        data = np.zeros(1, np.uint8) if isinstance(initial, UnitAttr) else _elements(initial)
        size = prod(each.known or 0 for each in sizes) * byte_size(element)
        alignment = max(ALIGNMENT, integer(declared, "alignment"))
        # Even one that is marked constant gets memory of its own if something may store to it.
        _define(unit, label, data, size, alignment, name in e.program.written_globals)
    return buffers.contiguous(e.code, element, Value("ptr", symbol(label)), sizes)


@lowers("ub.poison")
def _poison(e: Emitter, op: Operation) -> Lowered:
    type = op.results[0].type
    if not is_buffer(type):
        return from_bits(llvm_type(type), [0])
    return e.allocate_result([index(size or 0) for size in shape_of(type)])
