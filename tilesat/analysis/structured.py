"""One view of every structured linalg op, generic or named."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, TensorType
from xdsl.dialects.linalg.attrs import IteratorTypeAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)

from tilesat.ir.ops import linalg, linalg_loops

_DEFINITIONS = {definition.name: definition for definition in linalg.STRUCTURED}


@dataclass(frozen=True)
class Structured:
    """`op.operands` is `inputs + outputs`, and `maps` has one map for each."""

    op: Operation
    inputs: tuple[SSAValue, ...]
    outputs: tuple[SSAValue, ...]
    maps: tuple[AffineMap, ...]
    is_reduction: tuple[bool, ...]  # for each loop
    body: Block  # one argument for each operand; ends in linalg.yield


def structured(op: Operation) -> Structured | None:
    """The view of `op`, or None if it is not a structured op."""
    definition = _DEFINITIONS.get(op.name)
    if definition is None:
        return None
    fields = definition.fields(op)
    maps = linalg_loops.maps(fields)
    is_reduction = linalg_loops.reductions(fields, maps)
    inputs, outputs = tuple(fields["inputs"]), tuple(fields["outputs"])
    return Structured(op, inputs, outputs, maps, is_reduction, op.regions[0].block)


def rebuild(op: Operation, inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> Operation:
    """The same structured op, with a copy of its body, on other operands of the same ranks."""
    copy = _DEFINITIONS[op.name].create(
        [inputs, outputs],
        _result_types(outputs),
        op.properties,
        [op.regions[0].clone()],
        attributes=op.attributes,
    )
    copy.location = op.location
    return copy


def make_generic(
    inputs: Sequence[SSAValue],
    outputs: Sequence[SSAValue],
    maps: Sequence[AffineMap],
    is_reduction: Sequence[bool],
    body: Region,
) -> Operation:
    kinds = (
        IteratorTypeAttr.reduction() if reduces else IteratorTypeAttr.parallel()
        for reduces in is_reduction
    )
    properties: dict[str, Attribute] = {
        "indexing_maps": ArrayAttr(map(AffineMapAttr, maps)),
        "iterator_types": ArrayAttr(kinds),
    }
    generic = _DEFINITIONS["linalg.generic"]
    return generic.create([inputs, outputs], _result_types(outputs), properties, [body])


def _result_types(outputs: Sequence[SSAValue]) -> list[Attribute]:
    return [output.type for output in outputs if isinstance(output.type, TensorType)]


def slope(expr: AffineExpr, dim: int) -> int | None:
    """How far `expr` moves when `dim` grows by one, or None if that depends on the place."""
    if dim not in expr.used_dims():
        return 0
    match expr:
        case AffineDimExpr():
            return 1
        case AffineBinaryOpExpr(AffineBinaryOpKind.Add, lhs, rhs):
            left, right = slope(lhs, dim), slope(rhs, dim)
            return None if left is None or right is None else left + right
        case AffineBinaryOpExpr(AffineBinaryOpKind.Mul, inner, AffineConstantExpr(factor)) | (
            AffineBinaryOpExpr(AffineBinaryOpKind.Mul, AffineConstantExpr(factor), inner)
        ):
            moved = slope(inner, dim)
            return None if moved is None else moved * factor
    return None
