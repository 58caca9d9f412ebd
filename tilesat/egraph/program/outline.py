"""The control structure of a unit of code, with the memory that each statement touches.

A unit is a block together with the loops and branches inside it. Everything in it is numbered in
program order from one counter, so `x.id < statement.id` says that scope `x` lies outside it.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, ShapedType
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis import effects, loops
from tilesat.analysis.aliases import ANYTHING
from tilesat.analysis.effects import Effect, is_transparent
from tilesat.analysis.indices import Indices
from tilesat.egraph.program.cells import Access, Cells
from tilesat.egraph.program.footprint import Footprint
from tilesat.egraph.program.places import Part, part_of
from tilesat.egraph.program.users_ops import UsersOps

_FORMS = {
    "scf.for": "for",
    "affine.for": "for",
    "scf.while": "while",
    "scf.if": "if",
    "affine.if": "if",
    "scf.forall": "forall",
}
# MLIR's bufferization does not see that these repeat, and overwrites a tensor hoisted out of one.
# One that carries tensors it cannot bufferize at all.
_UNSEEN_LOOPS = ("affine.for", "affine.parallel", "scf.parallel")


@dataclass(eq=False)
class Scope:
    """One region of a statement, or the unit's block."""

    id: int
    statement: "Statement | None"
    block: Block | None  # None for a missing `else`
    end: int = 0
    entry: "Point" = field(init=False)
    steps: list["Step"] = field(default_factory=list)

    @property
    def terminator(self) -> Operation:
        return cast(Operation, cast(Block, self.block).last_op)

    @property
    def parent(self) -> "Scope | None":
        """The second region of a `while` sees the values of the first, so it counts as inside."""
        if self.statement is None:
            return None
        if self.statement.form == "while" and self is not self.statement.arms[0]:
            return self.statement.arms[0]
        return self.statement.scope


@dataclass(eq=False)
class Point:
    """A stretch of code that runs whenever its parent does and `condition` holds.

    An op that may trap is guarded by a point: it is safe wherever the point is sure to be reached.
    A point without a condition, such as the one after a call, cannot be foreseen.
    """

    id: int
    parent: "Point | None"
    scope: Scope
    condition: int | None = None  # a node

    def encloses(self, position: int) -> bool:
        return self.id <= position < self.scope.end


@dataclass(eq=False)
class Step:
    """One op of the input."""

    id: int
    op: Operation
    scope: Scope
    point: Point
    part: Part | None = None  # for a load, a store, or their like on tensors
    accesses: list[Access] = field(default_factory=list)  # its own
    node: int | None = None  # of a value that the op computes


@dataclass(eq=False)
class Statement(Step):
    """An op that stays in order: a loop, a branch, an allocation, a barrier..."""

    form: str = "opaque"  # or "for", "while", "if", "forall", "regions"
    arms: list[Scope] = field(default_factory=list)
    reads: Footprint | None = None  # of all that it holds, too
    writes: Footprint | None = None
    is_barrier: bool = False  # it may not return
    is_fixed: bool = False  # it cannot move, even if its operands allow
    # Nodes, which the translation fills in.
    operands: list[int] = field(default_factory=list)  # but for a loop's initial values
    captures: dict[SSAValue, int] = field(default_factory=dict)  # of an opaque op's regions
    arguments: list[list[int]] = field(default_factory=list)  # of each arm of "regions"
    members: list[int] = field(default_factory=list)  # all that it carries or returns
    tests: list[int] = field(default_factory=list)  # what its arms need in order to end

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses its results. What is in its arms is apart."""
        return any(access.is_write for access in self.accesses)


class Outline:
    def __init__(
        self,
        block: Block,
        numbers: Iterator[int],
        indices: Indices,
        cells: Cells,
        users_ops: UsersOps,
    ) -> None:
        self._users_ops = users_ops
        self._numbers, self._indices, self._cells = numbers, indices, cells
        self._aliases = cells.aliases
        self.scopes: dict[int, Scope] = {}
        self.points: dict[int, Point] = {}
        self.statements: dict[int, Statement] = {}
        self.steps: dict[Operation, Step] = {}
        self.where: dict[int, tuple[Scope, Point]] = {}  # for each position
        # What `bufferization` ops do to a tensor depends on the order of the ops around them.
        self._pins_tensors = any(op.name.startswith("bufferization.") for op in block.walk())
        self._unseen_loops = 0
        self.root = Scope(next(numbers), None, block)
        self._visit(self.root, self._point(self.root.id, None, self.root))

    def _point(self, id: int, parent: Point | None, scope: Scope) -> Point:
        self.points[id] = Point(id, parent, scope)
        return self.points[id]

    def _visit(self, scope: Scope, point: Point) -> Point:
        self.scopes[scope.id], scope.entry = scope, point
        for op in scope.block.ops if scope.block else ():
            if scope.statement and scope.statement.form != "regions" and op.next_op is None:
                break  # the terminator belongs to the loop or the branch
            step = self._step(op, scope, point)
            scope.steps.append(step)
            self.steps[op], self.where[step.id] = step, (scope, point)
            if isinstance(step, Statement) and step.is_barrier:
                point = self._point(next(self._numbers), point, scope)
        last = next(self._numbers)
        scope.end, self.where[last] = last + 1, (scope, point)
        return point

    def _step(self, op: Operation, scope: Scope, point: Point) -> Step:
        id, effect = next(self._numbers), effects.effect(op)
        if self._users_ops.is_value(op) and not self._is_pinned(op):
            return Step(id, op, scope, point)
        part = part_of(op)
        if op.name == "func.call" and self._aliases.symbols(op).calls_pure(op):
            effect = Effect.TRAP
        if effect is Effect.ACCESS and part is not None:
            cell = self._cells.of(part)
            return Step(
                id, op, scope, point, part, [Access(op, cell.buffer, bool(part.stored), cell)]
            )
        is_pure = effect in (Effect.NONE, Effect.TRAP) and not (op.regions and is_transparent(op))
        if is_pure and op.results and not self._is_pinned(op):
            return Step(id, op, scope, point, part)
        statement = self.statements[id] = Statement(id, op, scope, point)
        statement.is_fixed = not (is_pure or effect is Effect.ACCESS) or self._is_pinned(op)
        if effect is Effect.ACCESS:
            buffer = self._aliases.buffer
            statement.accesses = [Access(op, buffer(m), write) for m, write in effects.touched(op)]
        if op.regions and is_transparent(op) and op.name != "scf.forall.in_parallel":
            statement.form = _FORMS.get(op.name, "regions")
            statement.is_fixed = self._pins_tensors or self._is_pinned(op)
            is_unseen = op.name in _UNSEEN_LOOPS and not any(
                map(effects.is_tensor, op.result_types)
            )
            self._unseen_loops += is_unseen
            self._arms(statement)
            self._unseen_loops -= is_unseen
        elif effect is Effect.UNKNOWN or (
            effect is Effect.REGIONS and not effects.only_computes(op)
        ):
            statement.is_barrier = True
            statement.accesses = [Access(op, ANYTHING, False), Access(op, ANYTHING, True)]
        self._summarize(statement)
        return statement

    def _is_pinned(self, op: Operation) -> bool:
        """Whether `op` is an op on tensors that must neither move nor merge."""
        if self._pins_tensors:
            return any(effects.is_tensor(value.type) for value in (*op.operands, *op.results))
        return self._unseen_loops > 0 and any(map(effects.is_tensor, op.result_types))

    def _arms(self, statement: Statement) -> None:
        point = statement.point
        for region in statement.op.regions:
            arm = Scope(next(self._numbers), statement, region.first_block)
            statement.arms.append(arm)
            entry = point if self._always_runs(statement) else self._point(arm.id, point, arm)
            last = self._visit(arm, entry)
            point = last if statement.form == "while" else point
        if statement.form == "while":  # points of the first region last through the second
            statement.arms[0].end = statement.arms[1].end

    def _always_runs(self, statement: Statement) -> bool:
        """Whether the arm that was just added runs whenever the statement does."""
        op = statement.op
        if statement.form == "while":
            return len(statement.arms) == 1
        if ranges := loops.ranges(op):
            return all(map(self._indices.always_runs, ranges))
        if op.name.startswith("linalg."):
            shapes = [v.type.get_shape() for v in op.operands if isinstance(v.type, ShapedType)]
            return all(size not in (0, DYNAMIC_INDEX) for shape in shapes for size in shape)
        return op.name == "scf.execute_region"

    def _summarize(self, statement: Statement) -> None:
        accesses = list(statement.accesses)
        for step in (step for arm in statement.arms for step in arm.steps):
            if not isinstance(step, Statement):
                accesses += step.accesses
                continue
            accesses += [*(step.reads or ()), *(step.writes or ())]
            statement.is_barrier |= step.is_barrier
            statement.is_fixed |= step.is_fixed and step.op.next_op is not None
        if accesses:
            statement.reads, statement.writes = Footprint(self._cells), Footprint(self._cells)
            for access in accesses:
                (statement.writes if access.is_write else statement.reads).add(access)
                statement.is_fixed |= access.is_write


def last_position(scope: Scope) -> int:
    """The position after the last op of `scope` itself."""
    statement = scope.statement
    if statement and statement.form == "while" and scope is statement.arms[0]:
        return statement.arms[1].id - 1
    return scope.end - 1
