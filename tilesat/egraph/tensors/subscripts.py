"""The index values of a loop nest, as sums of its loop variables and of values from outside it."""

from collections.abc import Callable, Sequence

from xdsl.dialects import affine, memref
from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineMap

from tilesat.analysis.effects import integer_constant
from tilesat.analysis.linear import Linear, from_affine
from tilesat.egraph.tensors.sizes import Size, Sizes

_DEEPEST_SUM = 32  # below that many ops, a value counts as a symbol of its own
_ARITHMETIC: dict[str, Callable[[Size, Size], Size | None]] = {
    "arith.addi": Linear.__add__,
    "arith.subi": Linear.__sub__,
    "arith.muli": Linear.times,
    "index.add": Linear.__add__,
    "index.sub": Linear.__sub__,
    "index.mul": Linear.times,
}


class Subscripts:
    def __init__(self, root: Operation) -> None:
        self._root = root
        self.known: dict[SSAValue, Size | None] = {}  # the reader enters each loop variable here

    def of(self, value: SSAValue, depth: int = 0) -> Size | None:
        """None if `value` is not such a sum."""
        if value not in self.known:
            found = self._expand(value.op, depth) if isinstance(value, OpResult) else None
            if found is None and not self._root.is_ancestor(value.owner):
                found = Linear.atom(value)
            self.known[value] = found
        return self.known[value]

    def applied(self, indexing: AffineMap, values: Sequence[SSAValue]) -> list[Size | None]:
        operands = [index for value in values if (index := self.of(value)) is not None]
        if len(operands) < len(values):
            return [None] * len(indexing.results)
        return [from_affine(expr, operands, indexing.num_dims) for expr in indexing.results]

    def single(self, indexing: AffineMap, values: Sequence[SSAValue]) -> Size | None:
        return self.applied(indexing, values)[0] if len(indexing.results) == 1 else None

    def _expand(self, op: Operation, depth: int) -> Size | None:
        if (number := integer_constant(op.results[0])) is not None:
            return Linear(number)
        if depth > _DEEPEST_SUM:
            return None
        if op.name in _ARITHMETIC:
            left, right = (self.of(value, depth + 1) for value in op.operands)
            return None if left is None or right is None else _ARITHMETIC[op.name](left, right)
        if isinstance(op, affine.ApplyOp):
            return self.single(op.map.data, op.operands)
        if isinstance(op, memref.DimOp) and (axis := self.of(op.index, depth + 1)):
            shape = Sizes().shape(op.source)
            return shape[axis.constant] if axis.static in range(len(shape)) else None
        return None
