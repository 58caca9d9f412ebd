"""Copying scalar ops for a PE, and refusing those that it lacks."""

from collections.abc import Callable, Sequence
from typing import cast

from xdsl.dialects.builtin import AnyFloat, FloatAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue

from tilesat.analysis.effects import integer_constant
from tilesat.egraph.stencils.ops import ARITHMETIC, CSL_TYPES, key_of
from tilesat.ir.build import make
from tilesat.ir.location import error_at

Values = dict[SSAValue, SSAValue]


def is_scalar(type_: Attribute) -> bool:
    return str(type_) in CSL_TYPES


def is_printable(op: Operation) -> bool:
    known = ARITHMETIC.get(key_of(op))
    return op.name == "arith.constant" or (known is not None and known.csl is not None)


def copy_scalar_op(op: Operation, block: Block, values: Values) -> None:
    """Append a copy of the op. `values` has the copies of its operands, and gets its result's."""
    for type_ in (*op.operand_types, *op.result_types):
        if not is_scalar(type_):
            raise error_at(op, f"a PE cannot compute with {type_}; use {', '.join(CSL_TYPES)}")
    exponent = integer_constant(values[op.operands[1]]) if op.name == "math.fpowi" else None
    if exponent is not None:
        values[op.results[0]] = _power(block, values[op.operands[0]], exponent)
    elif is_printable(op) or op.name == "linalg.index":
        block.add_op(op.clone(values))
    else:
        variant = key_of(op).removeprefix(op.name)
        raise error_at(op, f"a PE has no such op{variant}; docs/cerebras.md lists its ops")


def append(block: Block, name: str, *operands: SSAValue) -> SSAValue:
    """An op whose result has its operands' type."""
    block.add_op(op := make(name, operands, [operands[0].type]))
    return op.results[0]


def constant(block: Block, value: float, type_: Attribute) -> SSAValue:
    attribute = FloatAttr(value, cast(AnyFloat, type_))
    block.add_op(op := make("arith.constant", [], [type_], {"value": attribute}))
    return op.results[0]


def _power(block: Block, base: SSAValue, exponent: int) -> SSAValue:
    """By repeated squaring, as LLVM does it."""
    result = None
    for place, bit in enumerate(reversed(f"{abs(exponent):b}")):
        base = append(block, "arith.mulf", base, base) if place else base
        if bit == "1":
            result = base if result is None else append(block, "arith.mulf", result, base)
    if result is not None and exponent > 0:
        return result
    one = constant(block, 1.0, base.type)
    return one if result is None else append(block, "arith.divf", one, result)


def body_of(types: Sequence[Attribute], compute: Callable[..., SSAValue]) -> Block:
    """A kernel's body. `compute` takes the block and its arguments, and gives the result."""
    block = Block(arg_types=types)
    result = compute(block, *block.args)
    block.add_op(make("linalg.yield", [[result]], []))
    return block


def needed_for(result: SSAValue, block: Block) -> list[Operation]:
    """The ops of the block that the value depends on, in order."""
    wanted, ops = {result}, []
    for op in reversed(block.ops):
        if wanted.intersection(op.results):
            wanted.update(operand for inner in op.walk() for operand in inner.operands)
            ops.append(op)
    return ops[::-1]
