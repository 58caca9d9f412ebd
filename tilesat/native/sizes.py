"""Whether the dynamic sizes of a call's arguments suit the linalg ops of the original program.

Compiled code checks each op that it still has. One that was turned into loops of vectors takes a
size from one operand and trusts the others, so the original is walked here, for shapes alone.
Whatever cannot be told from the arguments is passed over.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.ir import Block, Operation, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis.structured import Structured, structured
from tilesat.ir.location import error_at
from tilesat.ir.mixed import slice_of
from tilesat.native.types import Static, attribute, is_buffer, is_linear, shape_of

Fact = int | Static | None
"""The value of an integer, or the shape of a buffer, as far as it is known."""

_ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "arith.addi": operator.add,
    "arith.subi": operator.sub,
    "arith.muli": operator.mul,
    "arith.minsi": min,
    "arith.maxsi": max,
}
_ALLOCATIONS = ("tensor.empty", "memref.alloc", "memref.alloca")
_SLICES = ("memref.subview", "tensor.extract_slice")

# Ops whose result has the shape of one operand.
_LIKE_OPERAND = {
    "memref.cast": 0, "tensor.cast": 0, "bufferization.to_buffer": 0, "bufferization.to_tensor": 0,
    "tensor.insert": 1, "tensor.insert_slice": 1, "linalg.softmax": 1,
}  # fmt: skip


def check_sizes(functions: Mapping[str, Operation], name: str, arguments: Sequence[Fact]) -> None:
    """Raises an InputError at the first op of function `name` whose operands disagree."""
    _Walk(functions).call(name, arguments)


class _Walk:
    def __init__(self, functions: Mapping[str, Operation]) -> None:
        self._functions = functions
        self._facts: dict[SSAValue, Any] = {}
        self._calls: dict[tuple[str, tuple[Fact, ...]], Sequence[Fact]] = {}
        self._active: set[str] = set()

    def call(self, name: str, arguments: Sequence[Fact]) -> Sequence[Fact]:
        function, key = self._functions.get(name), (name, tuple(arguments))
        if function is None or not function.regions[0].blocks or name in self._active:
            return ()
        if key not in self._calls:
            self._active.add(name)
            self._calls[key] = self._run(function.regions[0].blocks[0], arguments)
            self._active.remove(name)
        return self._calls[key]

    def _run(self, block: Block, arguments: Sequence[Fact]) -> Sequence[Fact]:
        self._learn(block.args, arguments)
        for op in block.ops:
            self._learn(op.results, self._results(op, [self._facts.get(v) for v in op.operands]))
        last = block.last_op
        return [] if last is None or last.successors else list(map(self._facts.get, last.operands))

    def _learn(self, values: Sequence[SSAValue], facts: Sequence[Fact]) -> None:
        for position, value in enumerate(values):
            fact = facts[position] if position < len(facts) else None
            self._facts[value] = (
                shape_of(value.type) if fact is None and is_buffer(value.type) else fact
            )

    def _results(self, op: Operation, operands: list[Any]) -> Sequence[Fact]:
        if view := structured(op):
            _check(view, operands)
            return operands[len(view.inputs) :]
        if op.name in _LIKE_OPERAND:
            return [operands[_LIKE_OPERAND[op.name]]]
        if op.name in _ALLOCATIONS:
            given = iter(operands)
            return [tuple(next(given) if n is None else n for n in shape_of(op.results[0].type))]
        if op.name in _SLICES and len(shape_of(op.results[0].type)) == len(slice_of(op)[1]):
            return [tuple(n if isinstance(n, int) else self._facts.get(n) for n in slice_of(op)[1])]
        if op.name == "func.call":
            return self.call(attribute(op, "callee").string_value(), operands)
        if op.name == "scf.for" and None not in operands[:2] and operands[0] < operands[1]:
            self._run(op.regions[0].block, [operands[0], *operands[3:]])  # the first iteration
        if None in operands or len(op.results) != 1 or op.results[0].type.name != "index":
            return ()
        return [_index(op, operands)]


def _index(op: Operation, operands: list[Any]) -> Fact:
    if op.name == "arith.constant":
        return int(attribute(op, "value").value.data)
    if op.name in ("memref.dim", "tensor.dim"):
        return dict(enumerate(operands[0])).get(operands[1])
    return _ARITHMETIC[op.name](*operands) if op.name in _ARITHMETIC else None


def _check(view: Structured, shapes: Sequence[Fact]) -> None:
    extents = [
        (expression, size, f"dimension {dim} of operand {number} is {size}")
        for number, (shape, map) in enumerate(zip(shapes, view.maps, strict=True))
        if isinstance(shape, tuple)
        for dim, (expression, size) in enumerate(zip(map.results, shape, strict=True))
        if size is not None
    ]
    loops: dict[int, tuple[int, str]] = {}
    for expression, size, told in extents:
        if isinstance(expression, AffineDimExpr):
            trips, first_told = loops.setdefault(expression.position, (size, told))
            if size != trips:
                raise error_at(view.op, f"the sizes do not fit: {first_told}, but {told}")
    last = [trips - 1 for _, (trips, _) in sorted(loops.items())]
    if len(last) < len(view.is_reduction) or -1 in last:
        return
    for expression, size, told in extents:
        if is_linear(expression) and (reach := expression.eval(last, ())) >= size:
            raise error_at(view.op, f"the sizes do not fit: {told}, but {reach + 1} are needed")
