"""softmax(scale * q k' + mask) v, as linalg ops. A row that is masked out wholly gives zeros."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from xdsl.dialects.arith import CMPF_COMPARISON_OPERATIONS
from xdsl.dialects.builtin import FloatAttr, IntegerAttr, TensorType, f32, f64, i1, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilesat.analysis.structured import make_generic
from tilesat.ir.builder import Builder
from tilesat.ir.mixed import segments
from tilesat.ir.shapes import element_type
from tilesat.lowering.tm_tensor.arrays import new_array, sizes_of


class _Array(NamedTuple):
    value: SSAValue
    axes: str  # after the batch: of queries, keys, their depth, and the width of values


class _Writer:
    def __init__(self, code: Builder, query: SSAValue, key: SSAValue, value: SSAValue) -> None:
        self._code = code
        self.element: Attribute = f64 if element_type(query.type) == f64 else f32
        *self._batch, queries, depth = sizes_of(code, query)
        keys, width = sizes_of(code, key)[-2], sizes_of(code, value)[-1]
        self.sizes = {"q": queries, "d": depth, "k": keys, "w": width}

    def number(self, value: float) -> SSAValue:
        return self._code.scalar_constant(self.element, value)

    def op(self, name: str, *operands: SSAValue) -> SSAValue:
        return self._code.value(name, operands, operands[-1].type)

    def cast(self, value: SSAValue, element: Attribute) -> SSAValue:
        old, new = (cast(Any, type).bitwidth for type in (value.type, element))
        name = "arith.extf" if old < new else "arith.truncf"
        return value if value.type == element else self._code.value(name, [value], element)

    def unless(self, value: SSAValue, special: float, instead: float) -> SSAValue:
        equal = IntegerAttr(CMPF_COMPARISON_OPERATIONS.index("oeq"), i64)
        test = self._code.value("arith.cmpf", [value, self.number(special)], i1, predicate=equal)
        return self.op("arith.select", test, self.number(instead), value)

    def empty(self, axes: str) -> _Array:
        sizes = [*self._batch, *(self.sizes[axis] for axis in axes)]
        return _Array(new_array(self._code, TensorType, self.element, sizes), axes)

    def map(self, body: Callable[..., SSAValue], *inputs: _Array) -> _Array:
        return self.generic(lambda *xs: body(*xs[:-1]), *inputs, self.empty(inputs[0].axes))

    def filled(self, axes: str, value: float) -> _Array:
        return self.generic(lambda _: self.number(value), self.empty(axes))

    def product(self, x: _Array, y: _Array, axes: str) -> _Array:
        def body(a: SSAValue, b: SSAValue, total: SSAValue) -> SSAValue:
            factors = (self.cast(each, self.element) for each in (a, b))
            return self.op("arith.addf", total, self.op("arith.mulf", *factors))

        return self.generic(body, x, y, self.filled(axes, 0.0))

    def reduce(self, name: str, x: _Array, start: float) -> _Array:
        return self.generic(lambda a, total: self.op(name, total, a), x, self.filled("q", start))

    def generic(self, body: Callable[..., SSAValue], *operands: _Array) -> _Array:
        """The last operand is the output. Loops that it does not have are reductions."""
        code, out, rank = self._code, operands[-1], len(self._batch)
        loops = list(dict.fromkeys(out.axes + "".join(each.axes for each in operands)))
        block = Block(arg_types=[element_type(each.value.type) for each in operands])
        with code.inside(block):
            code.effect("linalg.yield", [body(*block.args)])
        places = ([*range(rank), *(rank + loops.index(a) for a in each.axes)] for each in operands)
        maps = [AffineMap(rank + len(loops), 0, (*map(AffineDimExpr, each),)) for each in places]
        reduced = [False] * rank + [loop not in out.axes for loop in loops]
        inputs = [each.value for each in operands[:-1]]
        op = code.add(make_generic(inputs, [out.value], maps, reduced, Region(block)))
        return _Array(op.results[0], out.axes)


def attention(code: Builder, op: Operation) -> list[SSAValue]:
    (query, key, value, *masks), (out,) = segments(op)
    w = _Writer(code, query, key, value)
    if isinstance(given := op.properties.get("scale"), FloatAttr):
        scale = w.number(given.value.data)
    else:
        depth = code.value("arith.index_cast", [code.index(w.sizes["d"])], i64)
        root = w.op("math.sqrt", code.value("arith.sitofp", [depth], w.element))
        scale = w.op("arith.divf", w.number(1.0), root)

    def masked(score: SSAValue, mask: SSAValue) -> SSAValue:
        if mask.type == i1:
            mask = w.op("arith.select", mask, w.number(0.0), w.number(-math.inf))
        return w.op("arith.addf", score, w.cast(mask, w.element))

    scores = w.product(_Array(query, "qd"), _Array(key, "kd"), "qk")
    scores = w.map(lambda score: w.op("arith.mulf", score, scale), scores)
    for mask in masks:
        scores = w.map(masked, scores, _Array(mask, "qk"))
    top = w.map(
        lambda x: w.unless(x, -math.inf, 0.0), w.reduce("arith.maximumf", scores, -math.inf)
    )
    powers = w.map(lambda x, y: w.op("math.exp", w.op("arith.subf", x, y)), scores, top)
    total = w.map(lambda x: w.unless(x, 0.0, 1.0), w.reduce("arith.addf", powers, 0.0))
    mixed = w.product(powers, _Array(value, "kw"), "qw")

    def finish(x: SSAValue, y: SSAValue, old: SSAValue) -> SSAValue:
        return w.cast(w.op("arith.divf", x, y), old.type)

    return [w.generic(finish, mixed, total, _Array(out, "qw")).value]
