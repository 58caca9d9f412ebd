"""The `linalg` dialect, as plain loops in the op's own order."""

from collections.abc import Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilesat.analysis.structured import Structured, structured
from tilesat.ir.mixed import join
from tilesat.native import buffers, ownership
from tilesat.native.buffers import Buffer, Lowered
from tilesat.native.code import TRUE, Value, index
from tilesat.native.emitter import UNKNOWN_OP, Emitter, lowers, terminator
from tilesat.native.ops.affine import evaluate
from tilesat.native.ops.elementwise import apply
from tilesat.native.types import (
    INFINITIES,
    Unsupported,
    attribute,
    from_bits,
    integer,
    integers,
    is_buffer,
    is_float,
    is_linear,
    is_tensor,
)


@lowers("linalg.*")
def _structured(e: Emitter, op: Operation) -> list[Lowered]:
    if (view := structured(op)) is None:
        raise Unsupported(UNKNOWN_OP)
    code, sizes = e.code, _loop_sizes(e, view)
    operands = _operands(e, view)
    outputs = operands[len(view.inputs) :]
    outer_indices = e.loop_indices
    with code.nest(sizes) as indices:
        e.loop_indices = indices
        positions = [[evaluate(e, at, indices) for at in map.results] for map in view.maps]
        elements = [
            buffers.load(code, operand, position) if isinstance(operand, Buffer) else operand
            for operand, position in zip(operands, positions, strict=True)
        ]
        e.run(view.body, elements[: len(view.body.args)])
        yielded = e.scalars(terminator(view.body).operands)
        for value, output, position in zip(
            yielded, outputs, positions[len(view.inputs) :], strict=True
        ):
            if isinstance(output, Buffer):
                buffers.store(code, value, output, position)
    e.loop_indices = outer_indices
    return [new for new, old in zip(outputs, view.outputs, strict=True) if is_tensor(old.type)]


def _operands(e: Emitter, view: Structured) -> list[Lowered]:
    """What the loops work on: for a tensor output, the buffer of the result."""
    values = (*view.inputs, *view.outputs)
    operands = [e.values[value] for value in values]
    for at in range(len(view.inputs), len(values)):
        if not is_tensor(values[at].type):
            continue
        # If each element is visited once, an input that is read at the same place may share it.
        once = _is_permutation(view.maps[at])
        twins = [
            other
            for other, value in enumerate(view.inputs)
            if once and value is values[at] and view.maps[other] == view.maps[at]
        ]
        is_read = any(argument.uses for argument in view.body.args[at : at + 1])
        result = ownership.writable(
            e, values[at], is_read or bool(twins) or not once, 1 + len(twins)
        )
        for position in (at, *twins):
            operands[position] = result
    return operands


def _is_permutation(map: AffineMap) -> bool:
    dims = [result.position if isinstance(result, AffineDimExpr) else -1 for result in map.results]
    return sorted(dims) == list(range(map.num_dims))


def _loop_sizes(e: Emitter, view: Structured) -> list[Value]:
    """The trip counts, checked against every operand."""
    code, found = e.code, dict[int, Value]()
    extents = [
        (number, dim, expression, size)
        for number, (value, map) in enumerate(
            zip((*view.inputs, *view.outputs), view.maps, strict=True)
        )
        if is_buffer(value.type)
        for dim, (expression, size) in enumerate(
            zip(map.results, e.buffer(value).sizes, strict=True)
        )
    ]
    for *_, expression, size in sorted(extents, key=lambda extent: extent[-1].known is None):
        if isinstance(expression, AffineDimExpr):
            found.setdefault(expression.position, size)
    if len(found) != len(view.is_reduction):
        raise Unsupported("the operands do not give every loop a size")
    sizes = [found[loop] for loop in range(len(found))]
    runs = code.binary("xor", code.any(code.compare("eq", size, 0) for size in sizes), TRUE)
    corners = [index(0)] * len(sizes), [code.subtract(size, 1) for size in sizes]
    for number, dim, expression, size in extents:
        cause = f"dimension {dim} of operand {number} does not fit the other operands"
        if isinstance(expression, AffineDimExpr):
            e.require_equal([size], [found[expression.position]], cause)
        elif is_linear(expression):
            ends = (evaluate(e, expression, corner) for corner in corners)
            outside = code.any(code.compare("uge", end, size) for end in ends)
            e.reject_if(code.binary("and", outside, runs), cause)
    return sizes


@lowers("linalg.index")
def _index(e: Emitter, op: Operation) -> Value:
    return e.loop_indices[integer(op, "dim")]


def _destination(e: Emitter, value: SSAValue) -> Buffer:
    """The buffer of an output whose every element is overwritten."""
    return ownership.writable(e, value, keep=False) if is_tensor(value.type) else e.buffer(value)


@lowers("linalg.softmax")
def _softmax(e: Emitter, op: Operation) -> list[Buffer]:
    code, source, dim = e.code, e.buffer(op.operands[0]), integer(op, "dimension")
    result, type = _destination(e, op.operands[1]), source.element
    e.require_equal(source.sizes, result.sizes, "the input and the output differ in shape")
    if not is_float(type):
        raise Unsupported("its elements must be floats")
    with code.nest(source.sizes[:dim] + source.sizes[dim + 1 :]) as others:

        def at(position: Value) -> list[Value]:
            return [*others[:dim], position, *others[dim:]]

        largest = code.record([code.let(type, f"fneg {from_bits(type, [INFINITIES[type]])}")])
        total = code.record([from_bits(type, [0])])
        with code.loop(0, source.sizes[dim]) as position:
            element = buffers.load(code, source, at(position))
            code.store(apply(e, "arith.maxnumf", code.load(type, largest), element), largest)
        with code.loop(0, source.sizes[dim]) as position:
            element = buffers.load(code, source, at(position))
            power = apply(e, "math.exp", apply(e, "arith.subf", element, code.load(type, largest)))
            buffers.store(code, power, result, at(position))
            code.store(apply(e, "arith.addf", code.load(type, total), power), total)
        with code.loop(0, source.sizes[dim]) as position:
            power = buffers.load(code, result, at(position))
            share = apply(e, "arith.divf", power, code.load(type, total))
            buffers.store(code, share, result, at(position))
    return [result] * len(op.results)


@lowers("linalg.pack", "linalg.unpack")
def _pack(e: Emitter, op: Operation) -> list[Buffer]:
    code, is_pack = e.code, op.name == "linalg.pack"
    source, result = e.buffer(op.operands[0]), _destination(e, op.operands[1])
    plain, packed = (source, result) if is_pack else (result, source)
    static_tiles = attribute(op, "static_inner_tiles")
    first_tile = len(op.operands) - integers(op, "static_inner_tiles").count(DYNAMIC_INDEX)
    padding = e.scalars(op.operands[2:first_tile])
    tiled_dims, rank = integers(op, "inner_dims_pos"), len(plain.sizes)
    tiles = e.mixed(join(static_tiles, op.operands[first_tile:]))
    e.require_equal(tiles, packed.sizes[rank:], "the packed shape does not end in the tile sizes")
    order = integers(op, "outer_dims_perm") or range(rank)

    def unpacked(outer: Sequence[Value], inner: Sequence[Value]) -> list[Value]:
        position = [outer[order.index(dim)] for dim in range(rank)]
        for dim, tile, within in zip(tiled_dims, tiles, inner, strict=True):
            position[dim] = code.add(code.multiply(position[dim], tile), within)
        return position

    covered = unpacked(packed.sizes, [index(0)] * len(tiles))
    short = code.any(code.compare("slt", *pair) for pair in zip(covered, plain.sizes, strict=True))
    e.reject_if(short, "the packed shape is too small")
    with code.nest(packed.sizes) as indices:
        position = unpacked(indices, indices[rank:])
        if padding:
            buffers.store(code, padding[0], result, indices)
        ragged = [dim for dim in range(rank) if covered[dim] != plain.sizes[dim]]
        outside = code.any(code.compare("sge", position[dim], plain.sizes[dim]) for dim in ragged)
        with code.when(code.binary("xor", outside, TRUE)):
            read, written = (position, indices) if is_pack else (indices, position)
            buffers.store(code, buffers.load(code, source, read), result, written)
    return [result] * len(op.results)
