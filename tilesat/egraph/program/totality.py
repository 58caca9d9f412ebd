"""Which pure ops are defined for all operands, and so may run anywhere."""

from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, ShapedType
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineBinaryOpExpr, AffineBinaryOpKind, AffineConstantExpr, AffineExpr

from tilesat.analysis import effects, loops
from tilesat.analysis.effects import Effect

CASTS = ("tensor.cast", "memref.cast")


def is_total(op: Operation) -> bool:
    """Whether a pure op is defined for all operands."""
    if effects.effect(op) is Effect.NONE:
        return True
    if op.name in ("affine.apply", "affine.min", "affine.max"):
        return all(map(divides_safely, loops.affine_map(op).results))
    if op.name in CASTS:
        return erases(op.operands[0].type, op.results[0].type)
    if op.name in ("memref.dim", "tensor.dim"):
        type, dimension = op.operands[0].type, effects.integer_constant(op.operands[1])
        return isinstance(type, ShapedType) and dimension in range(type.get_num_dims())
    is_static = all(effects.has_static_shape(v.type) for v in (*op.operands, *op.results))
    return is_static and op.name.startswith(("tensor.", "memref.")) and op.name != "tensor.reshape"


def erases(source: Attribute, target: Attribute) -> bool:
    """Whether a cast only forgets static sizes."""
    if not isinstance(source, ShapedType) or not isinstance(target, ShapedType):
        return False
    if isinstance(source, MemRefType) and source.layout != cast(MemRefType, target).layout:
        return False
    sizes = zip(source.get_shape(), target.get_shape(), strict=True)
    return all(new in (old, DYNAMIC_INDEX) for old, new in sizes)


def divides_safely(expression: AffineExpr) -> bool:
    if not isinstance(expression, AffineBinaryOpExpr):
        return True
    if expression.kind not in (AffineBinaryOpKind.Add, AffineBinaryOpKind.Mul):
        divisor = expression.rhs
        if not isinstance(divisor, AffineConstantExpr) or divisor.value <= 0:
            return False
    return divides_safely(expression.lhs) and divides_safely(expression.rhs)
