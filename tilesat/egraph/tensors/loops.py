"""A nest of `scf.for` or `affine.for` loops, read into bounds, memory cells and a program order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from xdsl.dialects import affine, arith, memref, scf
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    IndexType,
    IntegerType,
    MemRefType,
    NoneAttr,
)
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.effects import integer_constant, is_pure
from tilesat.analysis.linear import Linear
from tilesat.analysis.loops import is_unsigned
from tilesat.egraph.tensors.access import steps_are_distinct
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.stages import Array, strides_of
from tilesat.egraph.tensors.subscripts import Subscripts
from tilesat.ir.mixed import slice_of

LoopOp = scf.ForOp | affine.ForOp
Condition = frozenset[tuple[Size, Size]]
"""Holds when the first of each pair is below the second."""

_SIGNED_LESS, _SIGNED_GREATER = 2, 4
_MOST_OPS, _DEEPEST_NEST = 1000, 10  # the proofs compare accesses in pairs


class NotRaisable(Exception):
    """Says why a nest is no structured op."""


@dataclass(frozen=True, eq=False)
class Loop:
    op: LoopOp
    lower: Size
    upper: Size
    step: int

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    @property
    def variable(self) -> SSAValue:
        return self.body.args[0]

    @property
    def inits(self) -> tuple[SSAValue, ...]:
        return tuple(self.op.iter_args if isinstance(self.op, scf.ForOp) else self.op.inits)

    @property
    def yielded(self) -> tuple[SSAValue, ...]:
        return yielded_by(self.body)

    @property
    def extent(self) -> Size:
        span = self.upper - self.lower
        return span if span.static is None else Linear(-(-span.static // self.step))


@dataclass(frozen=True)
class Cell:
    """One element of an array, in terms of loop variables and values from outside the nest."""

    array: Array
    indices: tuple[Size, ...]

    def is_apart_from(self, other: Cell, variables: set[SSAValue]) -> bool:
        """Whether the two are different elements whatever `variables` are for each."""
        return self.array is not other.array or any(
            (mine - theirs).static and variables.isdisjoint(mine.terms)
            for mine, theirs in zip(self.indices, other.indices, strict=True)
        )


@dataclass(frozen=True)
class Access:
    cell: Cell
    time: int  # in program order
    loops: tuple[Loop, ...]  # around it, outermost first
    is_store: bool = False


class Nest:
    """Raises `NotRaisable` unless the loops are rectangular and every index is affine."""

    def __init__(self, root: LoopOp) -> None:
        self.root = root
        self.loops: dict[Operation, Loop] = {}
        self.around: dict[Operation, tuple[Loop, ...]] = {}
        self.start: dict[Operation, int] = {}
        self.end: dict[Loop, int] = {}
        self.accesses: dict[Operation, Access] = {}
        self.variables: set[SSAValue] = set()
        self.conditions: dict[Operation, Condition] = {}  # of the ops under an scf.if
        self._same: dict[SSAValue, SSAValue] = {}
        self._forms = Subscripts(root)
        self._clock = 0
        self._read(root, ())

    def resolve(self, value: SSAValue) -> SSAValue:
        """What an `scf.if` yields as `value` when its condition holds, or else `value`."""
        return self._same.get(value, value)

    def is_inside(self, value: SSAValue) -> bool:
        owner = value.owner
        return (owner if isinstance(owner, Operation) else owner.parent_op()) in self.start

    def _read(self, op: Operation, around: tuple[Loop, ...]) -> None:
        self._clock += 1
        if self._clock > _MOST_OPS or len(around) > _DEEPEST_NEST:
            raise NotRaisable(f"it has over {_MOST_OPS} ops or {_DEEPEST_NEST} levels")
        self.start[op], self.around[op] = self._clock, around
        if isinstance(op, LoopOp):
            loop = self.loops[op] = self._loop(op)
            self.variables.add(loop.variable)
            self._forms.known[loop.variable] = Linear.atom(loop.variable)
            for inner in ops_of(loop.body):
                self._read(inner, (*around, loop))
            self._clock += 1
            self.end[loop] = self._clock
        elif isinstance(op, scf.IfOp):
            self._read_predicated(op, around)
        elif isinstance(op, memref.LoadOp | memref.StoreOp | affine.LoadOp | affine.StoreOp):
            self.accesses[op] = Access(self._cell(op), self._clock, around, not op.results)
        elif op.regions or not is_pure(op) or not all(map(is_number, op.results)):
            raise NotRaisable(f"it holds {op.name}")

    def _loop(self, op: LoopOp) -> Loop:
        if is_unsigned(op) or op.regions[0].block.args[0].type != IndexType():
            raise NotRaisable("a loop does not count in signed index values")
        if not all(map(is_number, op.results)):
            raise NotRaisable("a loop carries a value that is no number")
        if isinstance(op, scf.ForOp):
            lower, upper, step = (self._forms.of(value) for value in (op.lb, op.ub, op.step))
        else:
            lower = self._forms.single(op.lowerBoundMap.data, tuple(op.lowerBoundOperands))
            upper = self._forms.single(op.upperBoundMap.data, tuple(op.upperBoundOperands))
            step = Linear(op.step.value.data)
        if lower is None or upper is None or not self.variables.isdisjoint(lower.terms):
            raise NotRaisable("its bounds are not rectangular")
        if not self.variables.isdisjoint(upper.terms):
            raise NotRaisable("its bounds are not rectangular")
        span = (upper - lower).static
        if step is None or step.terms or step.constant < 1 or (step.constant > 1 and span is None):
            raise NotRaisable("a loop with a step other than 1 has no constant trip count")
        if span is not None and span <= 0:
            raise NotRaisable("a loop never runs")
        return Loop(op, lower, upper, step.constant)

    def _read_predicated(self, op: scf.IfOp, around: tuple[Loop, ...]) -> None:
        """Read `if lower < upper { loads or stores }`, which hoisting puts beside such a loop."""
        condition = self._condition(op.cond)
        ops, other = list(ops_of(op.true_region.block)), op.false_region.blocks.first
        has_else = other is not None and not all(map(is_pure, ops_of(other)))
        if condition is None or has_else or any(inner.regions for inner in ops):
            raise NotRaisable("it holds scf.if")
        for inner in ops:
            self._read(inner, around)
        self.conditions.update(dict.fromkeys(ops, condition))
        for result, taken in zip(op.results, yielded_by(op.true_region.block), strict=True):
            if taken.owner not in ops:
                raise NotRaisable("it holds scf.if")
            self._same[result] = taken

    def _condition(self, value: SSAValue) -> Condition | None:
        op = value.owner
        if isinstance(op, arith.CmpiOp) and op.lhs.type == IndexType():
            left, right = self._forms.of(op.lhs), self._forms.of(op.rhs)
            if left is None or right is None:
                return None
            pairs = {_SIGNED_LESS: (left, right), _SIGNED_GREATER: (right, left)}
            pair = pairs.get(op.predicate.value.data)
            return frozenset([pair]) if pair else None
        is_select = isinstance(op, arith.SelectOp) and integer_constant(op.rhs) == 0
        if isinstance(op, Operation) and (is_select or isinstance(op, arith.AndIOp)):
            first, second = map(self._condition, op.operands[:2])
            return first | second if first and second else None
        return None

    def _cell(self, op: memref.LoadOp | memref.StoreOp | affine.LoadOp | affine.StoreOp) -> Cell:
        kind = op.memref.type
        if not isinstance(kind, MemRefType) or strides_of(op.memref) is None:
            raise NotRaisable("a memref has a layout without strides")
        if not isinstance(kind.element_type, IntegerType | IndexType | AnyFloat):
            raise NotRaisable("a memref does not hold numbers")
        if not op.results and not has_distinct_elements(op.memref):
            raise NotRaisable("the elements of a memref that it writes may overlap each other")
        if isinstance(op, affine.LoadOp | affine.StoreOp):
            indices = self._forms.applied(op.map.data, tuple(op.indices))
        else:
            indices = [self._forms.of(value) for value in op.indices]
        known = tuple(index for index in indices if index is not None)
        if len(known) < len(indices):
            raise NotRaisable(f"an index of {op.name} is not affine")
        return Cell(op.memref, known)


def all_run(loops: Sequence[Loop]) -> Condition:
    """What holds inside `loops`."""
    return frozenset((loop.lower, loop.upper) for loop in loops)


def has_distinct_elements(array: SSAValue) -> bool:
    kind, maker = array.type, array.owner
    if not isinstance(kind, MemRefType) or isinstance(kind.layout, NoneAttr):
        return True
    if isinstance(maker, memref.SubviewOp) and not maker.strides:
        return 0 not in slice_of(maker)[2] and has_distinct_elements(maker.source)
    axes = list(zip(strides_of(array) or (), kind.get_shape(), strict=True))
    if any(stride is None or size == DYNAMIC_INDEX for stride, size in axes):
        return False
    return steps_are_distinct([(abs(stride or 0), size) for stride, size in axes if size > 1])


def ops_of(block: Block) -> Iterator[Operation]:
    return (op for op in block.ops if not isinstance(op, scf.YieldOp | affine.YieldOp))


def yielded_by(block: Block) -> tuple[SSAValue, ...]:
    last = block.last_op
    return tuple(last.operands) if isinstance(last, scf.YieldOp | affine.YieldOp) else ()


def is_number(value: SSAValue) -> bool:
    return isinstance(value.type, IntegerType | IndexType | AnyFloat)
