"""Checking at run time that an op does not read or overwrite what it has just written.

Without `noalias`, a caller may pass one array as both an input and the output of a matmul. Only
the op's own loops give that call its meaning, so they stay, for the calls whose operands overlap.
"""

from itertools import product

from xdsl.dialects.builtin import IntegerAttr, MemRefType, NoneAttr, i1, i64
from xdsl.ir import SSAValue

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.structured import Structured
from tilesat.egraph.nests.kernel import Kernel
from tilesat.ir import shapes
from tilesat.ir.build import make
from tilesat.ir.builder import INDEX, Builder, Index

_EQUAL, _AT_MOST = IntegerAttr(0, i64), IntegerAttr(7, i64)  # arith.cmpi eq and ule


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


def can_check(op: Structured) -> bool:
    kinds = (value.type for value in (*op.inputs, *op.outputs))
    return all(shapes.strides_and_offset(kind) for kind in kinds if isinstance(kind, MemRefType))


def are_apart(
    code: Builder, op: Structured, kernel: Kernel, pairs: list[tuple[int, int]]
) -> SSAValue:
    values, verdicts = (*op.inputs, *op.outputs), []
    for output, other in pairs:
        written, read = kernel.operands[output], kernel.operands[other]
        low, high = _addresses(code, values[output], written.bytes)
        other_low, other_high = _addresses(code, values[other], read.bytes)
        tests = [(_AT_MOST, high, other_low), (_AT_MOST, other_high, low)]
        in_step = (written.axes, written.bytes) == (read.axes, read.bytes) and not read.is_output
        is_dense = all(
            isinstance(getattr(values[n].type, "layout", None), NoneAttr) for n in (output, other)
        )
        same_strides = all(axis.stride for axis in read.axes) or (is_dense and read.is_permutation)
        if in_step and same_strides and not kernel.reduced(output):
            tests.append((_EQUAL, low, other_low))  # an update in place
        holds = [code.value("arith.cmpi", [a, b], i1, predicate=test) for test, a, b in tests]
        verdicts.append(_fold(code, "arith.ori", holds))
    return _fold(code, "arith.andi", verdicts)


def _fold(code: Builder, name: str, flags: list[SSAValue]) -> SSAValue:
    result = flags[0]
    for flag in flags[1:]:
        result = code.value(name, [result, flag], i1)
    return result


def _addresses(code: Builder, memref: SSAValue, element_bytes: int) -> tuple[SSAValue, SSAValue]:
    """Of the memref's first byte, and of the byte after its last."""
    kind, rank = memref.type, len(shapes.shape(memref.type))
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
