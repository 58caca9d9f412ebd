"""From a structured op to its `Kernel`, with the reason if it must be left alone."""

from dataclasses import replace
from functools import partial
from math import prod

from xdsl.dialects.builtin import MemRefType, ShapedType
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from tilesat.analysis import effects
from tilesat.analysis.structured import Structured, slope
from tilesat.egraph.nests.body import BodyReader, element_bytes, foreign_op, is_number
from tilesat.egraph.nests.kernel import Axis, Body, Kernel, Operand, Step
from tilesat.egraph.nests.merging import merge_short_loops
from tilesat.ir import shapes
from tilesat.options import Options
from tilesat.targets import CpuTarget

_MOST_LOOPS = 10  # each one doubles the e-graph
_GUESSED_WINDOW = 3


def read_kernel(
    op: Structured,
    options: Options,
    target: CpuTarget,
    constants: frozenset[int],
    is_generated: bool = False,
) -> Kernel:
    values = (*op.inputs, *op.outputs)
    operands = [_operand(op, number, number in constants) for number in range(len(values))]
    for number, operand in enumerate(operands):
        if any(_echoes(values, operands, number, other) for other in range(len(values))):
            operands[number] = replace(operand, is_echo=True)
    extents, dynamic = _extents(op, operands, target.costs.unknown_extent)
    if 0 in extents:  # nothing is touched, so the operands need no price
        body = Body((), (), ())
        return Kernel((1,) * len(extents), frozenset(), (), body, refusal="it has no iterations")
    if (foreign := foreign_op(op.body, is_generated)) is not None:
        steps = tuple(Step(each.name, (), 8) for each in list(op.body.walk())[:-1])
        body = Body(steps, (), ("",) * len(op.outputs))
        refusal = f"its body has {foreign.name}, which is not scalar arithmetic"
        return Kernel(extents, dynamic, tuple(operands), body, refusal=refusal)
    body = BodyReader(op, options.fast_math, target.fma, is_generated).body
    kernel = Kernel(extents, dynamic, tuple(operands), body, options.threads, options.noalias)
    if refusal := _unsupported(op, kernel) or _dependence(op, kernel):
        return replace(kernel, refusal=refusal)
    merged = merge_short_loops(kernel)
    if len(merged.dims) > _MOST_LOOPS or len(extents) > 3 * _MOST_LOOPS:
        return replace(kernel, refusal=f"it has more than {_MOST_LOOPS} loops")
    return merged


def bounding_axes(op: Structured, dim: int) -> list[tuple[SSAValue, int]]:
    """The operands, each with an axis, whose size is the extent of the loop `dim`."""
    return [
        (value, axis)
        for value, map_ in zip((*op.inputs, *op.outputs), op.maps, strict=True)
        for axis, expr in enumerate(map_.results)
        if expr == AffineDimExpr(dim) and isinstance(value.type, ShapedType)
    ]


def _extents(
    op: Structured, operands: list[Operand], guess: int
) -> tuple[tuple[int, ...], frozenset[int]]:
    """The extents, and which are guesses. Those shrink until the op is no larger than a cube."""
    dims = range(len(op.is_reduction))
    static = {
        dim: size
        for dim in dims
        for value, axis in reversed(bounding_axes(op, dim))
        if (size := shapes.shape(value.type)[axis]) is not None
    }
    dynamic = frozenset(dims).difference(static)
    sliding = {d for o in operands for a in o.axes if len(a.terms) > 1 for d, _ in a.terms}
    guesses = {dim: _GUESSED_WINDOW for dim in dynamic & sliding if op.is_reduction[dim]}
    room = guess**3 / max(1, prod([*static.values(), *guesses.values()]))
    while guess > 64 and guess ** (len(dynamic) - len(guesses)) > room:
        guess //= 2
    return tuple(static.get(dim, guesses.get(dim, guess)) for dim in dims), dynamic


def _operand(op: Structured, number: int, is_constant: bool) -> Operand:
    is_output = number >= len(op.inputs)
    name = f"out{number - len(op.inputs)}" if is_output else f"in{number}"
    kind, argument = (*op.inputs, *op.outputs)[number].type, op.body.args[number]
    results = op.maps[number].results
    layout = shapes.strides_and_offset(kind) if isinstance(kind, MemRefType) else None
    strides = layout[0] if layout else [None] * len(results)
    axes = tuple(map(partial(_axis, op.maps[number]), results, shapes.shape(kind), strides))
    size = element_bytes(argument.type)
    whole_bytes = getattr(argument.type, "bitwidth", 64) in (8, 16, 32, 64)
    is_read = argument.first_use is not None
    is_constant = is_constant and not is_output and None not in shapes.shape(kind)
    return Operand(name, axes, size, is_output, is_read, whole_bytes, is_constant=is_constant)


def _axis(map_: AffineMap, expr: AffineExpr, size: int | None, stride: int | None) -> Axis:
    slopes = {dim: slope(expr, dim) for dim in sorted(expr.used_dims())}
    if map_.num_symbols or None in slopes.values():
        return Axis(tuple((dim, 1) for dim in slopes), 0, expr, size, stride)
    terms = tuple((dim, factor) for dim, factor in slopes.items() if factor)
    return Axis(terms, expr.eval([0] * map_.num_dims, []), None, size, stride)


def _buffer(value: SSAValue) -> SSAValue:
    while isinstance(value.owner, Operation) and effects.info(value.owner.name).is_view:
        value = value.owner.operands[0]
    return value


def _echoes(values: tuple[SSAValue, ...], operands: list[Operand], one: int, other: int) -> bool:
    """Whether `one` follows the later operand `other` through one buffer, as a stencil's do."""
    walks = [[(axis.terms, axis.stride) for axis in operands[n].axes] for n in (one, other)]
    if operands[one].is_constant or operands[other].is_constant:
        return False  # each may get a packed copy of its own
    return one < other and _buffer(values[one]) is _buffer(values[other]) and walks[0] == walks[1]


def _unsupported(op: Structured, kernel: Kernel) -> str:
    for value, operand in zip((*op.inputs, *op.outputs), kernel.operands, strict=True):
        is_memref = isinstance(value.type, MemRefType) and is_number(value.type.element_type)
        if not is_memref and (operand.is_output or not is_number(value.type)):
            return f"{operand.name} is a {value.type}, not a memref of numbers"
    if any(map_.num_symbols for map_ in op.maps):
        return "an indexing map has symbols"
    if not all(bounding_axes(op, dim) for dim in range(len(kernel.extents))):
        return "no operand gives the extent of one of its loops"
    if not kernel.dims or not kernel.outputs:
        return "it has no loop to schedule"
    return ""


def _dependence(op: Structured, kernel: Kernel) -> str:
    """Why running the iterations in tiles could change the result, or ""."""
    values = (*op.inputs, *op.outputs)
    for output in kernel.outputs:
        written, reduced = kernel.operands[output], kernel.reduced(output)
        if not written.is_permutation or any(a.stride == 0 and a.terms for a in written.axes):
            return f"iterations of different loops may write one element of {written.name}"
        if reduced != kernel.held and len(reduced) > 1 and not kernel.combiner(output):
            return f"{written.name} is reduced in order over other loops than its neighbour"
        for number, other in enumerate(kernel.operands):
            in_step = other.axes == written.axes and not reduced and not other.is_output
            if number != output and values[number] is values[output] and not in_step:
                return f"{other.name} and {written.name} are one memref"
    return ""
