"""Giving each `i64` and `index` of a PE program 32 bits if its range allows, and else 64.

Afterwards `index` is the PE's own 32-bit integer, and `i64` a pair of them (see files/wide.csl).
"""

from collections.abc import Callable
from itertools import product
from operator import add, mul, sub
from typing import cast

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IndexType, IntegerAttr, IntegerType, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilesat.analysis.effects import integer_constant
from tilesat.ir.build import make

Range = tuple[int, int]

_NARROW = IndexType()
_CASTS = ("arith.index_cast", "arith.extsi", "arith.trunci")
_AT_CORNERS: dict[str, Callable[[int, int], int]] = {
    "arith.addi": add,
    "arith.subi": sub,
    "arith.muli": mul,
    "arith.minsi": min,
    "arith.maxsi": max,
}


def choose_widths(function: Operation) -> None:
    ranges: dict[SSAValue, Range] = {}
    ops = list(function.walk())
    for op in ops:
        _infer(op, ranges)
    for op in ops:
        if isinstance(op, scf.ForOp):
            _retype_counter(op, ranges)
        if op.name in _CASTS:
            _replace_cast(op, ranges)
        elif op.dialect_name() == "arith":
            integers = [value for value in (*op.operands, *op.results) if _is_long(value.type)]
            is_narrow = all(_fits(_range(value, ranges)) for value in integers)
            _retype(op, 0, _NARROW if is_narrow else i64, ranges)
        elif op.dialect_name() == "scf":  # what control flow carries may have any value
            _retype(op, 3 * isinstance(op, scf.ForOp), i64, ranges)
        else:  # an address, which a PE's memory keeps small
            _retype(op, 0, _NARROW, ranges)


def _is_long(type_: Attribute) -> bool:
    return type_ in (i64, _NARROW)


def _whole(type_: Attribute) -> Range:
    bits = type_.bitwidth if isinstance(type_, IntegerType) else 64
    return -(2 ** (bits - 1)), 2 ** (bits - 1) - 1


def _fits(values: Range, bits: int = 32) -> bool:
    return -(1 << bits - 1) <= values[0] and values[1] < 1 << bits - 1


def _range(value: SSAValue, ranges: dict[SSAValue, Range]) -> Range:
    return ranges.get(value) or _whole(value.type)


def _infer(op: Operation, ranges: dict[SSAValue, Range]) -> None:
    given, found = [_range(value, ranges) for value in op.operands], None
    if isinstance(op, scf.ForOp):
        ranges[op.body.block.args[0]] = given[0][0], max(given[0][0], given[1][1] - 1)
    elif op.dialect_name() == "csl_stencil":  # where a chunk starts
        starts = (arg for region in op.regions for arg in region.block.args if _is_long(arg.type))
        ranges.update(dict.fromkeys(starts, (0, 2**15)))
    elif op.name == "arith.constant" and (value := integer_constant(op.results[0])) is not None:
        found = value, value
    elif op.name in _AT_CORNERS:
        corners = [_AT_CORNERS[op.name](*corner) for corner in product(*given)]
        found = min(corners), max(corners)
    elif op.name in _CASTS:
        found = given[0]
    elif op.name == "arith.select":
        found = min(given[1][0], given[2][0]), max(given[1][1], given[2][1])
    elif op.name in ("arith.divsi", "arith.remsi"):
        largest = min(max(map(abs, each)) for each in given[: 1 + (op.name == "arith.remsi")])
        found = -largest, largest
    elif op.name in ("arith.andi", "arith.ori", "arith.xori") and all(map(_fits, given)):
        found = -(2**31), 2**31 - 1
    if found is not None:
        low, high = _whole(op.results[0].type)
        ranges[op.results[0]] = found if low <= found[0] and found[1] <= high else (low, high)


def _retype(op: Operation, first: int, type_: Attribute, ranges: dict[SSAValue, Range]) -> None:
    """Give that type to the long operands from `first` on, and to all that `op` defines."""
    for position, value in enumerate(op.operands):
        if position >= first and _is_long(value.type):
            op.operands[position] = _converted(value, type_, op, ranges)
    arguments = [arg for region in op.regions for b in region.blocks for arg in b.args]
    for value in (*op.results, *arguments[bool(first) :]):
        if _is_long(value.type):
            value._type = type_
    if isinstance(op, arith.ConstantOp) and isinstance(op.value, IntegerAttr):
        op.properties["value"] = IntegerAttr(op.value.value.data, cast(IndexType, op.result.type))


def _retype_counter(loop: scf.ForOp, ranges: dict[SSAValue, Range]) -> None:
    """The counter must also hold the value after its last step."""
    counter = loop.body.block.args[0]
    lower, upper, step = (_range(value, ranges) for value in loop.operands[:3])
    reach = min(lower[0], upper[0], step[0]), max(lower[1], upper[1] - 1 + step[1], step[1])
    own = counter.type
    if isinstance(own, IntegerType) and own != i64 and _fits(reach, own.bitwidth):
        return
    type_ = _NARROW if _fits(reach) else i64
    for position in range(3):
        loop.operands[position] = _converted(loop.operands[position], type_, loop, ranges)
    counter._type = type_
    if not _is_long(own):
        uses = list(counter.uses)
        short = _converted(counter, own, cast(Operation, loop.body.block.first_op), ranges)
        for use in uses:
            use.operation.operands[use.index] = short


def _converted(
    value: SSAValue, type_: Attribute, before: Operation, ranges: dict[SSAValue, Range]
) -> SSAValue:
    if value.type == type_:
        return value
    is_wider = _whole(type_)[1] > _whole(value.type)[1]
    name = _CASTS[0] if _NARROW in (value.type, type_) else _CASTS[1 if is_wider else 2]
    cast(Block, before.parent).insert_op_before(op := make(name, [value], [type_]), before)
    ranges[op.results[0]] = _range(value, ranges)
    return op.results[0]


def _replace_cast(op: Operation, ranges: dict[SSAValue, Range]) -> None:
    """By the cast that the types on its two sides now need, if they need one."""
    (source,), (result,) = op.operands, op.results
    type_, values = result.type, _range(result, ranges)
    if _is_long(type_):
        type_ = _NARROW if _fits(values) else i64
    if (converted := _converted(source, type_, op, ranges)) is not source:
        ranges[converted] = values
    result.replace_all_uses_with(converted)
    op.detach()
    op.erase()
