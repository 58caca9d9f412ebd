"""A claim about elementwise ops holds for tensors of any size if it holds for one element."""

from dataclasses import replace
from typing import cast

from xdsl.dialects.builtin import ShapedType
from xdsl.ir import Block, Operation, SSAValue

from tilesat.ir.shapes import element_type, shape
from tilesat.proofs.claims import Claim
from tilesat.rules.literals import literal_attribute, literal_bits
from tilesat.rules.pairs import needed


def on_one_element(claim: Claim) -> Claim | None:
    """None unless both sides are elementwise, on tensors or vectors that must have one shape."""
    ends = [cast(Operation, side.last_op) for side in (claim.before, claim.after)]
    used = set(needed(list(ends[0].operands)))
    ops = [op for side in (claim.before, claim.after) for op in side.ops if op not in ends]
    types = [*claim.before.arg_types, *(type for op in ops for type in op.result_types)]
    if len(ends[0].operands) != 1 or not all(isinstance(type, ShapedType) for type in types):
        return None
    if len(set(map(shape, types))) != 1 or not all(map(_is_elementwise, ops)):
        return None
    # Only the ops that lead to the result of `before` make sure that two `?`s are equal.
    arguments = zip(claim.before.args, claim.after.args, strict=True)
    if any(own not in used and (own.first_use or twin.first_use) for own, twin in arguments):
        return None
    return replace(claim, before=_scalar(claim.before), after=_scalar(claim.after))


def _is_elementwise(op: Operation) -> bool:
    if op.name == "arith.constant":
        return literal_bits(op) is not None
    return op.name.startswith(("arith.", "math."))


def _scalar(block: Block) -> Block:
    new = Block(arg_types=map(element_type, block.arg_types))
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, new.args, strict=True))
    for old, argument in values.items():
        argument.name_hint = old.name_hint
    for op in block.ops:
        types, properties = list(map(element_type, op.result_types)), dict(op.properties)
        if (bits := literal_bits(op)) is not None:
            properties["value"] = literal_attribute(types[0], bits)
        operands = [values[value] for value in op.operands]
        new.add_op(copy := op.create(operands=operands, result_types=types, properties=properties))
        values.update(zip(op.results, copy.results, strict=True))
    return new
