"""The ops of the `vector` dialect that move vectors to and from memory."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.ir.mixed import segments
from tilesat.native import buffers, ownership
from tilesat.native.buffers import Buffer
from tilesat.native.code import Code, Value, index, lanes, shaped_like, splat
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.ops.elementwise import result_type
from tilesat.native.ops.vector import lane_numbers, shuffle
from tilesat.native.types import Unsupported, attribute, from_bits, is_tensor, shape_of, stored_type


def _rows(
    e: Emitter, type: Attribute, indices: Sequence[Value]
) -> list[tuple[NDArray[np.int64], list[Value]]]:
    """The lanes of each innermost row of a vector, and the indices at which it lies."""
    numbers, rows = np.atleast_1d(lane_numbers(type)), []
    for row in np.ndindex(numbers.shape[:-1]):
        steps = [*[0] * (len(indices) - len(row) - 1), *row, 0]
        rows.append((numbers[row], list(map(e.code.add, indices, steps))))
    return rows


@lowers("vector.load")
def _load(e: Emitter, op: Operation) -> Value:
    code, source, indices = e.code, e.buffer(op.operands[0]), e.scalars(op.operands[1:])
    if lanes(source.element) or len(shape_of(op.results[0].type)) == 1:
        return buffers.load(code, source, indices, result_type(e))
    rows = [
        buffers.load(code, source, at, f"<{len(row)} x {source.element}>")
        for row, at in _rows(e, op.results[0].type, indices)
    ]
    return reduce(lambda head, row: _concatenate(code, head, row), rows)


def _concatenate(code: Code, head: Value, tail: Value) -> Value:
    return shuffle(code, np.arange((lanes(head.type) or 1) + (lanes(tail.type) or 1)), head, tail)


@lowers("vector.store")
def _store(e: Emitter, op: Operation) -> None:
    vector, target, *indices = op.operands
    code, value = e.code, e.scalar(vector)
    if getattr(vector.owner, "name", "") == "arith.select" and value.type.endswith(
        ("float>", "double>")
    ):
        # Or else LLVM stores only the lanes that change, under a mask, which AMD's cores do slowly.
        value = code.intrinsic("arithmetic.fence", value)
    if len(shape_of(vector.type)) <= 1 or lanes(e.buffer(target).element):
        buffers.store(code, value, e.buffer(target), e.scalars(indices))
        return
    for row, at in _rows(e, vector.type, e.scalars(indices)):
        buffers.store(code, shuffle(code, row, value), e.buffer(target), at)


def _read_masked(code: Code, place: Value, mask: Value, fallback: Value) -> Value:
    """`place` is the address of the first lane, or a vector of one address for each."""
    stored = code.cast("zext", fallback, stored_type(fallback.type))
    name, types = "masked.gather" if lanes(place.type) else "masked.load", [stored.type, place.type]
    loaded = code.intrinsic(name, place, mask, stored, result=stored.type, on=types)
    return code.cast("trunc", loaded, fallback.type)


def _write_masked(code: Code, place: Value, mask: Value, value: Value) -> None:
    stored = code.cast("zext", value, stored_type(value.type))
    name = "masked.scatter" if lanes(place.type) else "masked.store"
    code.intrinsic(name, stored, place, mask, result="void", on=[stored.type, place.type])


def _scattered(code: Code, buffer: Buffer, first: Value, distances: Value) -> Value:
    instruction = f"getelementptr {stored_type(buffer.element)}, {first}, {distances}"
    return code.let(shaped_like(distances.type, "ptr"), instruction)


def _masked_place(e: Emitter, op: Operation) -> Value:
    """For an op whose operands are a buffer, indices, perhaps distances, a mask and a vector."""
    source, *operands, mask, _ = op.operands
    buffer, indices = e.buffer(source), e.scalars(operands)
    first = buffers.address(e.code, buffer, indices[: len(buffer.sizes)])
    if len(indices) > len(buffer.sizes):
        return _scattered(e.code, buffer, first, indices[-1])
    if lane_numbers(mask.type).ndim != 1:
        raise Unsupported("the mask must have one dimension")
    return first


@lowers("vector.maskedload", "vector.gather")
def _masked_load(e: Emitter, op: Operation) -> Value:
    return _read_masked(e.code, _masked_place(e, op), *e.scalars(op.operands[-2:]))


@lowers("vector.maskedstore", "vector.scatter")
def _masked_store(e: Emitter, op: Operation) -> None:
    if op.results:
        raise Unsupported("native code scatters only into a memref")
    _write_masked(e.code, _masked_place(e, op), *e.scalars(op.operands[-2:]))


def _transfer(
    e: Emitter,
    buffer: Buffer,
    vector: SSAValue,
    indices: Sequence[SSAValue],
    masks: Sequence[SSAValue],
) -> tuple[Value, Value]:
    """The place of a transfer, and which of its lanes are unmasked and in bounds."""
    code, starts, shape = e.code, e.scalars(indices), lane_numbers(vector.type).shape
    results = attribute(e.op, "permutation_map").data.results
    dims = {at.position: axis for axis, at in enumerate(results) if isinstance(at, AffineDimExpr)}
    if lanes(buffer.element) or (masks and list(dims) != sorted(dims)):
        raise Unsupported("native code has no transfer of vector elements, nor a permuted mask")
    count, steps = int(np.prod(shape)), np.indices(shape)
    type = f"<{count} x i64>"

    def spread(scalar: Value) -> Value:
        return shuffle(code, [0] * count, scalar)

    mask, distances = splat(f"<{count} x i1>", 1), splat(type, 0)
    if masks:
        kept = [size if axis in dims.values() else 1 for axis, size in enumerate(shape)]
        picks = np.broadcast_to(lane_numbers(masks[0].type).reshape(kept), shape)
        mask = shuffle(code, picks, e.scalar(masks[0]))
    for dim, axis in dims.items():
        step = from_bits(type, steps[axis].ravel().tolist())
        distances = code.binary(
            "add", distances, code.binary("mul", step, spread(buffer.strides[dim]))
        )
        if not attribute(e.op, "in_bounds").data[axis].value.data:
            room = spread(code.subtract(buffer.sizes[dim], starts[dim]))
            mask = code.binary("and", mask, code.compare("slt", step, room))
    first = buffers.address(code, buffer, starts)
    is_row = len(shape) == 1 and [buffer.strides[dim] for dim in dims] == [index(1)]
    return first if is_row else _scattered(code, buffer, first, distances), mask


@lowers("vector.transfer_read")
def _transfer_read(e: Emitter, op: Operation) -> Value:
    [source], indices, [padding], masks = segments(op)
    place, mask = _transfer(e, e.buffer(source), op.results[0], indices, masks)
    fallback = shuffle(e.code, [0] * (lanes(result_type(e)) or 1), e.scalar(padding))
    return _read_masked(e.code, place, mask, fallback)


@lowers("vector.transfer_write")
def _transfer_write(e: Emitter, op: Operation) -> list[Buffer]:
    [vector], [target], indices, masks = segments(op)
    buffer = ownership.writable(e, target) if is_tensor(target.type) else e.buffer(target)
    _write_masked(e.code, *_transfer(e, buffer, vector, indices, masks), e.scalar(vector))
    return [buffer] * len(op.results)
