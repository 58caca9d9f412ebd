"""The stages that `linalg.softmax` is defined by."""

import math
from collections.abc import Sequence
from typing import cast

from xdsl.dialects.builtin import Float32Type, Float64Type, FloatAttr, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tilesat.egraph.tensors.sizes import Sizes
from tilesat.egraph.tensors.stages import (
    Array,
    Operand,
    Scratch,
    Stage,
    Window,
    array_shape,
    element_type,
    is_tensor,
    loop_extents,
    strides_of,
)
from tilesat.ir.build import make


def softmax_stages(op: Operation, sizes: Sizes) -> tuple[Stage, ...]:
    """top = max(x); e = exp(x - top); total = sum(e); out = e / total. Empty for an odd type."""
    source, output = op.operands
    element, shape = element_type(source), sizes.shape(source)
    if not isinstance(element, Float32Type | Float64Type) or element_type(output) != element:
        return ()
    if not all(is_tensor(each) or strides_of(each) for each in op.operands):
        return ()
    axis = cast(IntegerAttr, op.properties["dimension"]).value.data
    along = tuple(dim == axis for dim in range(len(shape)))
    rest = shape[:axis] + shape[axis + 1 :]
    top, total, powers = Scratch(element, rest), Scratch(element, rest), Scratch(element, shape)
    every = AffineMap.identity(len(shape))

    def each(array: Array, result: SSAValue | None = None) -> Operand:
        return Operand(array, Window.whole(array_shape(array, sizes)), every, result)

    def row(array: Array) -> Operand:
        return Operand(array, Window.whole(array_shape(array, sizes)), every.drop_results(along))

    def fill(array: Scratch, number: float) -> Stage:
        body = Block(arg_types=[element])
        constant = make("arith.constant", [], [element], {"value": FloatAttr(number, element)})
        body.add_ops([constant, make("linalg.yield", [constant.results])])
        filled = Operand(
            array, Window.whole(array_shape(array, sizes)), AffineMap.identity(len(rest))
        )
        return Stage(rest, (False,) * len(rest), (), (filled,), body)

    def stage(inputs: Sequence[Operand], out: Operand, first: str, *more: str) -> Stage:
        """The op `first` on the first two operands, and then each op of `more` on that."""
        body = Block(arg_types=[element] * (len(inputs) + 1))
        body.add_op(last := make(first, body.args[:2]))
        for name in more:
            body.add_op(last := make(name, last.results))
        body.add_op(make("linalg.yield", [last.results]))
        is_reduction = tuple(dim not in out.map.used_dims() for dim in range(len(shape)))
        extents = loop_extents([*inputs, out], len(shape)) or shape
        return Stage(extents, is_reduction, tuple(inputs), (out,), body)

    return (
        fill(top, -math.inf),
        fill(total, 0.0),
        stage([each(source)], row(top), "arith.maxnumf"),
        stage([each(source), row(top)], each(powers), "arith.subf", "math.exp"),
        stage([each(powers)], row(total), "arith.addf"),
        stage([each(powers), row(total)], each(output, *op.results), "arith.divf"),
    )
