"""`stencil.reduce`, as a store of the terms and a linalg reduction of them.

xDSL gives the op no result. Here the total of an apply's first `stencil.reduce` goes to its first
memref operand, which has one element, and so on. One that has no memref has no effect.
"""

from functools import reduce
from math import prod
from typing import cast

from xdsl.dialects import arith, func, stencil
from xdsl.dialects.builtin import IntAttr, MemRefType
from xdsl.ir import Attribute, Block, BlockArgument, Operation, Region, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineMap
from xdsl.rewriter import InsertPoint, Rewriter

from tilesat.analysis.structured import make_generic
from tilesat.egraph.stencils.boxes import Box
from tilesat.ir.build import make
from tilesat.ir.location import error_at


def lift_reductions(apply: stencil.ApplyOp, function: func.FuncOp) -> None:
    ops = [op for op in apply.walk() if isinstance(op, stencil.ReduceOp)]
    body = apply.region.block
    totals = [
        value
        for value, argument in zip(apply.args, body.args, strict=True)
        if isinstance(value.type, MemRefType) and argument.first_use is None
    ]
    for op, total in zip(ops, totals, strict=False):
        type_ = cast(MemRefType, total.type)
        if op.parent is not body:
            raise error_at(op, "is inside another op; reduce a value at every point")
        if type_.element_type != op.acc.type or prod(type_.get_shape()) != 1:
            raise error_at(op, f"its total goes to a {type_}; pass a memref<{op.acc.type}>")
        bounds = _bounds(apply, op)
        terms = stencil.AllocOp.create(result_types=[stencil.FieldType(bounds, op.acc.type)])
        Rewriter.insert_op(terms, InsertPoint.at_start(function.body.blocks[0]))
        each = _terms(apply, op, len(bounds.lb))
        made: list[Operation] = [each, stencil.StoreOp(each.res[0], terms.field, bounds)]
        made += _reduction(apply, op, terms.field, total, len(bounds.lb))
        for new in (terms, *made):
            new.location = op.location
        Rewriter.insert_op(made[:2], InsertPoint.before(apply))
        Rewriter.insert_op(made[2:], InsertPoint.after(apply))
    for op in ops:
        Rewriter.erase_op(op)


def _bounds(apply: stencil.ApplyOp, op: Operation) -> stencil.StencilBoundsAttr:
    """The points that the apply states, or else those of its results that are stored."""
    stated = [apply.bounds, *(result.type.bounds for result in apply.res)]
    for bounds in stated:
        if isinstance(bounds, stencil.StencilBoundsAttr):
            return bounds
    users = [use.operation for result in apply.res for use in result.uses]
    boxes = [Box.of(user.bounds) for user in users if isinstance(user, stencil.StoreOp)]
    if not boxes:
        raise error_at(op, "nothing says over which points; give the apply's result its bounds")
    box = reduce(Box.hull, boxes)
    return stencil.StencilBoundsAttr.from_bounds(list(zip(box.low, box.high, strict=True)))


def _terms(apply: stencil.ApplyOp, op: stencil.ReduceOp, rank: int) -> stencil.ApplyOp:
    """An apply that gives what `op` takes at each point."""
    old = apply.region.block
    body = Block(arg_types=old.arg_types)
    values = dict[SSAValue, SSAValue](zip(old.args, body.args, strict=True))
    body.add_ops(e.clone(values) for e in list(old.ops)[:-1] if not isinstance(e, stencil.ReduceOp))
    body.add_op(stencil.ReturnOp.create(operands=[values[op.acc]]))
    return stencil.ApplyOp(
        apply.args, body, [stencil.TempType[Attribute](IntAttr(rank), op.acc.type)]
    )


def _reduction(
    apply: stencil.ApplyOp, op: stencil.ReduceOp, terms: SSAValue, total: SSAValue, rank: int
) -> list[Operation]:
    """`total = init`, and then `total = body(total, term)` for each point in turn."""
    made: list[Operation] = []
    body = Block(arg_types=[op.acc.type] * 2)
    values = dict[SSAValue, SSAValue](zip(op.body.block.args, body.args[::-1], strict=True))
    *inner, end = op.body.block.ops
    for value in (op.init, *(v for each in op.body.walk() for v in each.operands)):
        if value in values or op.body.is_ancestor(value.owner):
            continue
        if isinstance(value, BlockArgument):
            values[value] = apply.args[value.index]
        elif isinstance(value.owner, arith.ConstantOp):
            made.append(value.owner.clone(values))
        else:
            raise error_at(
                op, "its init and its body may use only constants and the apply's scalars"
            )
    body.add_ops(each.clone(values) for each in inner)
    body.add_op(make("linalg.yield", [[values[end.operands[0]]]], []))
    first = (AffineConstantExpr(0),) * cast(MemRefType, total.type).get_num_dims()
    maps = [AffineMap.identity(rank), AffineMap(rank, 0, first)]
    made.append(make("linalg.fill", [[values[op.init]], [total]], []))
    return [*made, make_generic([terms], [total], maps, [True] * rank, Region(body))]
