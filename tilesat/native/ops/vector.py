"""The `vector` dialect. Vectors are flat, so moving lanes is a shuffle, worked out with NumPy."""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.typing import ArrayLike, NDArray
from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilesat.ir.mixed import join
from tilesat.native import buffers
from tilesat.native.code import Code, Value, commas, index, lane_type, lanes, splat
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.ops.elementwise import result_type
from tilesat.native.types import (
    attribute,
    from_bits,
    integers,
)


def lane_numbers(type: Attribute) -> NDArray[np.int64]:
    """An array of the vector's shape that holds each element's lane. A scalar has one."""
    shape = type.get_shape() if isinstance(type, VectorType) else ()
    return np.arange(prod(shape)).reshape(shape)


def shuffle(code: Code, picks: ArrayLike, first: Value, second: Value | None = None) -> Value:
    """Lanes of `first` and then `second`, by number. A negative number leaves a lane undefined."""
    first, numbers = _as_vector(code, first), np.ravel(picks)
    second = _as_vector(code, second) if second else Value(first.type, "poison")
    count, other_count = lanes(first.type) or 1, lanes(second.type) or 1
    if count != other_count:  # LLVM wants two of a kind
        most = max(count, other_count)
        first = shuffle(code, np.arange(most) % count, first)
        second = shuffle(code, np.arange(most) % other_count, second)
        numbers = np.where(numbers < count, numbers, numbers - count + most)
    mask = commas(f"i32 {number if number >= 0 else 'poison'}" for number in numbers.tolist())
    instruction = f"shufflevector {first}, {second}, <{len(numbers)} x i32> <{mask}>"
    return code.let(f"<{len(numbers)} x {lane_type(first.type)}>", instruction)


def _as_vector(code: Code, value: Value) -> Value:
    return value if lanes(value.type) else from_scalars(code, [value])


def from_scalars(code: Code, scalars: Sequence[Value]) -> Value:
    result = Value(f"<{len(scalars)} x {scalars[0].type}>", "poison")
    for lane, scalar in enumerate(scalars):
        result = code.let(result.type, f"insertelement {result}, {scalar}, i64 {lane}")
    return result


def overwrite(code: Code, whole: Value, places: ArrayLike, part: Value) -> Value:
    """`whole`, with the lanes of `part` at `places`."""
    picks = np.arange(lanes(whole.type) or 1)
    picks[np.ravel(places)] = len(picks) + np.arange(np.size(places))
    return shuffle(code, picks, whole, part)


@lowers("vector.broadcast")
def _broadcast(e: Emitter, op: Operation) -> Value:
    source, shape = op.operands[0], lane_numbers(op.results[0].type).shape
    return shuffle(e.code, np.broadcast_to(lane_numbers(source.type), shape), e.scalar(source))


@lowers("vector.shuffle")
def _shuffle(e: Emitter, op: Operation) -> Value:
    first, second = (np.atleast_1d(lane_numbers(operand.type)) for operand in op.operands)
    rows = np.concatenate([first, first.size + second, np.full_like(first[:1], -1)])
    return shuffle(e.code, rows[list(integers(op, "mask"))], *e.scalars(op.operands))


@lowers("vector.interleave")
def _interleave(e: Emitter, op: Operation) -> Value:
    first = lane_numbers(op.operands[0].type)
    return shuffle(e.code, np.stack([first, first.size + first], -1), *e.scalars(op.operands))


@lowers("vector.deinterleave")
def _deinterleave(e: Emitter, op: Operation) -> list[Value]:
    numbers, source = lane_numbers(op.operands[0].type), e.scalar(op.operands[0])
    return [shuffle(e.code, numbers[..., start::2], source) for start in (0, 1)]


@lowers("vector.transpose")
def _transpose(e: Emitter, op: Operation) -> Value:
    picks = lane_numbers(op.operands[0].type).transpose(integers(op, "permutation"))
    return shuffle(e.code, picks, e.scalar(op.operands[0]))


@lowers("vector.shape_cast")
def _shape_cast(e: Emitter, op: Operation) -> Value:
    return e.scalar(op.operands[0])


@lowers("vector.from_elements")
def _from_elements(e: Emitter, op: Operation) -> Value:
    return from_scalars(e.code, e.scalars(op.operands))


@lowers("vector.to_elements")
def _to_elements(e: Emitter, op: Operation) -> list[Value]:
    source = e.scalar(op.operands[0])
    return [_lane(e.code, source, index(lane)) for lane in range(len(op.results))]


@lowers("vector.step")
def _step(e: Emitter, op: Operation) -> Value:
    return from_bits(result_type(e), range(lanes(result_type(e)) or 1))


def _lane(code: Code, vector: Value, lane: Value) -> Value:
    return code.let(lane_type(vector.type), f"extractelement {vector}, {lane}")


def _position(e: Emitter, op: Operation, whole: int) -> tuple[Value, int]:
    """The first lane that an extract or an insert names in operand `whole`, and how many."""
    position = e.mixed(join(attribute(op, "static_position"), op.operands[whole + 1 :]))
    shape = lane_numbers(op.operands[whole].type).shape
    strides = buffers.row_major(e.code, list(map(index, shape)))
    return e.code.dot(position, strides[: len(position)]), int(np.prod(shape[len(position) :]))


@lowers("vector.extract")
def _extract(e: Emitter, op: Operation) -> Value:
    code, source, (start, count) = e.code, e.scalar(op.operands[0]), _position(e, op, 0)
    if not lanes(result_type(e)):
        return _lane(code, source, start)
    if start.known is not None:
        return shuffle(code, start.known + np.arange(count), source)
    return from_scalars(code, [_lane(code, source, code.add(start, n)) for n in range(count)])


@lowers("vector.insert")
def _insert(e: Emitter, op: Operation) -> Value:
    code, (part, whole), (start, count) = e.code, e.scalars(op.operands[:2]), _position(e, op, 1)
    if lanes(part.type) and start.known is not None and start.known >= 0:
        return overwrite(code, whole, start.known + np.arange(count), part)
    for lane in range(count):
        scalar = _lane(code, part, index(lane)) if lanes(part.type) else part
        whole = code.let(whole.type, f"insertelement {whole}, {scalar}, {code.add(start, lane)}")
    return whole


@lowers("vector.extract_strided_slice")
def _extract_slice(e: Emitter, op: Operation) -> Value:
    ranges = zip(integers(op, "offsets"), integers(op, "sizes"), strict=True)
    picks = lane_numbers(op.operands[0].type)[tuple(slice(at, at + n) for at, n in ranges)]
    return shuffle(e.code, picks, e.scalar(op.operands[0]))


@lowers("vector.insert_strided_slice")
def _insert_slice(e: Emitter, op: Operation) -> Value:
    part, whole = (lane_numbers(operand.type) for operand in op.operands)
    ranges = zip(integers(op, "offsets"), (1,) * (whole.ndim - part.ndim) + part.shape, strict=True)
    places = whole[tuple(slice(at, at + n) for at, n in ranges)]
    return overwrite(e.code, e.scalar(op.operands[1]), places, e.scalar(op.operands[0]))


@lowers("vector.create_mask", "vector.constant_mask")
def _mask(e: Emitter, op: Operation) -> Value:
    code, type = e.code, result_type(e)
    bounds = e.scalars(op.operands) or list(map(index, integers(op, "mask_dim_sizes")))
    shape, mask = lane_numbers(op.results[0].type).shape or (1,), splat(type, 1)
    for bound, size, coordinates in zip(bounds, shape, np.indices(shape), strict=True):
        # Clamped, it fits 32 bits, and a comparison of those needs no packing to mask floats.
        clamped = code.intrinsic("smin", code.intrinsic("smax", bound, index(0)), index(size))
        limit = shuffle(code, coordinates * 0, code.cast("trunc", clamped, "i32"))
        inside = code.compare("slt", from_bits(limit.type, coordinates.ravel().tolist()), limit)
        mask = code.binary("and", mask, inside)
    return mask
