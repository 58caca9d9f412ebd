"""Checking at run time that an op does not read or overwrite what it has just written.

Without `noalias`, a caller may pass one array as both an input and the output of a matmul. Only
the op's own loops give that call its meaning, so they stay, for the calls whose operands overlap.
"""

from collections.abc import Iterable
from functools import reduce
from itertools import product

from xdsl.dialects.builtin import MemRefType, NoneAttr, i1
from xdsl.ir import SSAValue

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.structured import Structured
from tilesat.egraph.nests import body
from tilesat.egraph.nests.kernel import Kernel
from tilesat.ir import shapes
from tilesat.ir.build import make
from tilesat.ir.builder import INDEX, Builder, Index


def suspects(op: Structured, kernel: Kernel) -> list[tuple[int, int]]:
    """The outputs, each with another operand, that analysis cannot keep apart."""
    values, aliases = (*op.inputs, *op.outputs), Aliases(kernel.noalias)
    return [
        (output, other)
        for output, other in product(kernel.outputs, range(len(values)))
        if other < output and values[other] is not values[output]
        if isinstance(values[other].type, MemRefType) and not kernel.operands[other].is_constant
        if kernel.operands[other].is_read or kernel.operands[other].is_output
        if aliases.may_alias(values[output], values[other])
    ]


def may_overlap(op: Structured, noalias: bool) -> list[tuple[SSAValue, SSAValue]]:
    """Each output, with each other memref that may share its memory."""
    values, aliases = (*op.inputs, *op.outputs), Aliases(noalias)
    return [
        (values[output], other)
        for output in range(len(op.inputs), len(values))
        for number, other in enumerate(values[:output])
        if all(isinstance(value.type, MemRefType) for value in (values[output], other))
        if other is not values[output] or op.maps[number] != op.maps[output] or any(op.is_reduction)
        if aliases.may_alias(values[output], other)
    ]


def are_disjoint(code: Builder, pairs: Iterable[tuple[SSAValue, SSAValue]]) -> list[SSAValue]:
    return [_any(code, _tests(code, *pair)[0]) for pair in pairs]


def _tests(code: Builder, one: SSAValue, other: SSAValue) -> tuple[list[SSAValue], list[SSAValue]]:
    """Whether either memref ends before the other starts; and where the two start."""
    (low, high), (other_low, other_high) = _addresses(code, one), _addresses(code, other)
    ends = (high, other_low), (other_high, low)
    return [code.compare("ule", *pair) for pair in ends], [low, other_low]


def can_check(op: Structured) -> bool:
    kinds = (value.type for value in (*op.inputs, *op.outputs))
    return all(shapes.strides_and_offset(kind) for kind in kinds if isinstance(kind, MemRefType))


def are_apart(
    code: Builder, op: Structured, kernel: Kernel, pairs: list[tuple[int, int]]
) -> list[SSAValue]:
    values, verdicts = (*op.inputs, *op.outputs), []
    for output, other in pairs:
        written, read = kernel.operands[output], kernel.operands[other]
        holds, starts = _tests(code, values[output], values[other])
        in_step = (written.axes, written.bytes) == (read.axes, read.bytes) and not read.is_output
        is_dense = all(
            isinstance(getattr(values[n].type, "layout", None), NoneAttr) for n in (output, other)
        )
        same_strides = all(axis.stride for axis in read.axes) or (is_dense and read.is_permutation)
        if in_step and same_strides and not kernel.reduced(output):
            holds.append(code.compare("eq", *starts))  # in place
        verdicts.append(_any(code, holds))
    return verdicts


def _any(code: Builder, flags: list[SSAValue]) -> SSAValue:
    return reduce(lambda a, b: code.value("arith.ori", [a, b], i1), flags)


def _addresses(code: Builder, memref: SSAValue) -> tuple[SSAValue, SSAValue]:
    """Of the memref's first byte, and of the byte after its last."""
    kind, rank = memref.type, len(shapes.shape(memref.type))
    element_bytes = body.element_bytes(shapes.element_type(kind))
    space = kind.memory_space if isinstance(kind, MemRefType) else NoneAttr()
    base = MemRefType(shapes.element_type(kind), [], NoneAttr(), space)
    metadata = make("memref.extract_strided_metadata", [memref], [base, *[INDEX] * (1 + 2 * rank)])
    _, offset, *layout = code.add(metadata).results
    reaches = [
        code.value("arith.muli", [code.index(Index(size, -1)), stride], INDEX)
        for size, stride in zip(layout[:rank], layout[rank:], strict=True)
    ]
    pointer = code.value("memref.extract_aligned_pointer_as_index", [memref], INDEX)

    def end(extreme: str, beyond: int) -> SSAValue:
        parts = [code.value(extreme, [reach, code.number(0)], INDEX) for reach in reaches]
        terms = [(Index(part), element_bytes) for part in (offset, *parts)]
        return code.index(code.sum([(Index(pointer), 1), *terms], beyond))

    return end("arith.minsi", 0), end("arith.maxsi", element_bytes)
