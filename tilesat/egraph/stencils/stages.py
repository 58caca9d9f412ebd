"""What a stencil function computes, over which points, in which order, and from which buffers.

A temp is a value, but a target has only buffers. A load is read from its field for as long as
nothing overwrites that, and an apply that is only stored is computed straight into the field. Any
other temp is *kept*: it gets a buffer of its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from xdsl.dialects import func, stencil
from xdsl.ir import Block, BlockArgument, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import is_side_effect_free

from tilesat.analysis.aliases import Aliases
from tilesat.egraph.stencils.boxes import Access, Box, accesses, bounds_of
from tilesat.egraph.stencils.fields import is_written_by
from tilesat.egraph.stencils.normalize import normalize
from tilesat.ir.location import error_at


@dataclass(frozen=True)
class Read:
    buffer: SSAValue
    """A field, or a kept temp."""
    access: Access
    op: Operation


@dataclass(frozen=True)
class Assignment:
    buffer: SSAValue
    apply: stencil.ApplyOp | None
    """What computes each point. None copies the only read."""
    reads: tuple[Read, ...]
    op: Operation


@dataclass(frozen=True)
class Stage:
    """Assignments to the same box that do not depend on each other."""

    box: Box
    assignments: tuple[Assignment, ...]
    overwritten: tuple[Read, ...]
    """The reads of a buffer that the stage writes, whose old values they must get. A stage that
    has any has one assignment."""

    @property
    def anchor(self) -> Operation:
        """The op in whose place the stage runs."""
        return self.assignments[-1].op


class Stages:
    """The stages of a function, which is normalized in place."""

    def __init__(self, function: func.FuncOp, arguments_may_overlap: bool = False) -> None:
        normalize(function)
        _read_back_stored_temps(function)
        self.aliases = Aliases(noalias=not arguments_may_overlap)
        self.needed = _needed(function)
        self.kept = {t: box for t, box in reversed(self.needed.items()) if self._is_kept(t)}
        """The points that each kept temp holds."""
        self.stages: list[Stage] = []
        for op in function.walk():
            if stage := self._stage(op):
                _check_bounds(stage)
                if self.stages and self._can_join(self.stages[-1], stage):
                    stage = Stage(stage.box, self.stages.pop().assignments + stage.assignments, ())
                self.stages.append(stage)

    def _is_kept(self, temp: SSAValue) -> bool:
        owner = temp.owner
        if not isinstance(owner, stencil.LoadOp):
            return _only_store(temp) is None
        users = [use.operation for use in temp.uses]
        readers = [(u.results and _only_store(u.results[0])) or u for u in users]
        return any(is_written_by(owner.field, _between(owner, r), self.aliases) for r in readers)

    def _buffer(self, temp: SSAValue) -> SSAValue:
        return temp if temp in self.kept else cast(stencil.LoadOp, temp.owner).field

    def _stage(self, op: Operation) -> Stage | None:
        if isinstance(op, stencil.StoreOp):
            buffer, temp, box = op.field, op.temp, Box.of(op.bounds)
        elif op.results and op.results[0] in self.kept:
            buffer = temp = op.results[0]
            box = self.kept[temp]
        else:
            return None
        apply = temp.owner
        if isinstance(apply, stencil.ApplyOp) and (op is apply or temp not in self.kept):
            reads = [Read(self._buffer(_accessed(a)), Access.of(a), a) for a in accesses(apply)]
            assignment = Assignment(buffer, apply, tuple(reads), op)
        else:
            source = op.field if isinstance(op, stencil.LoadOp) else self._buffer(temp)
            reads = [Read(source, Access.centre(len(box.low)), op)]
            assignment = Assignment(buffer, None, tuple(reads), op)
        return Stage(box, (assignment,), tuple(r for r in reads if self._same(r.buffer, buffer)))

    def _same(self, first: SSAValue, second: SSAValue) -> bool:
        if first in self.kept or second in self.kept:
            return first is second
        return self.aliases.may_alias(first, second)

    def _can_join(self, first: Stage, second: Stage) -> bool:
        """Two stages run as one if nothing orders them and they read a buffer in common."""
        if first.box != second.box or first.anchor.parent is not second.anchor.parent:
            return False
        if first.overwritten or second.overwritten:
            return False
        for op in _between(first.anchor, second.anchor):
            if not isinstance(op, stencil.LoadOp | stencil.ApplyOp) and not is_side_effect_free(op):
                return False
        (late,) = second.assignments
        early_reads = {read.buffer for early in first.assignments for read in early.reads}
        late_reads = {read.buffer for read in late.reads}
        ordered = [(late.buffer, buffer) for buffer in early_reads]
        ordered += [(e.buffer, b) for e in first.assignments for b in (late.buffer, *late_reads)]
        return bool(early_reads & late_reads) and not any(self._same(*pair) for pair in ordered)


def _accessed(access: stencil.AccessOp) -> SSAValue:
    """The temp behind an access, as it is known outside the apply."""
    apply: Operation = access.get_apply()
    return apply.operands[cast(BlockArgument, access.temp).index]


def _only_store(temp: SSAValue) -> Operation | None:
    """The store in whose place an apply can run, as nothing else uses its result."""
    user = temp.get_user_of_unique_use()
    is_beside = user is not None and user.parent is temp.owner.parent
    return user if isinstance(user, stencil.StoreOp) and is_beside else None


def _between(first: Operation, last: Operation) -> Iterator[Operation]:
    """The ops that may run after `first` and before `last`, which it dominates."""
    outer = cast(Block, first.parent).find_ancestor_op_in_block(last)
    if outer is None:
        raise error_at(last, "uses a temp of another block; write the control flow with scf")
    op = first.next_op
    while op is not None and op is not outer:
        yield op
        op = op.next_op
    if outer is not last:
        yield outer


def _needed(function: func.FuncOp) -> dict[SSAValue, Box]:
    """The points of each temp on which a store depends."""
    needed: dict[SSAValue, Box] = {}
    for op in reversed(list(function.walk())):
        for temp, box in _demands(op, needed):
            needed[temp] = box.hull(needed.get(temp))
    return needed


def _demands(op: Operation, needed: dict[SSAValue, Box]) -> list[tuple[SSAValue, Box]]:
    if isinstance(op, stencil.StoreOp):
        return [(op.temp, Box.of(op.bounds))]
    if not isinstance(op, stencil.ApplyOp):
        return []
    if op.res[0] not in needed:
        raise error_at(op, "is used by an earlier block; write the control flow with scf")
    return [(_accessed(a), Access.of(a).reach(needed[op.res[0]])) for a in accesses(op)]


def _read_back_stored_temps(function: func.FuncOp) -> None:
    """Let later users of a stored temp read the field, if that holds all the points they need."""
    needed = _needed(function)
    for store in [op for op in function.walk() if isinstance(op, stencil.StoreOp)]:
        temp, apply = store.temp, store.temp.owner
        if not isinstance(apply, stencil.ApplyOp) or apply.parent is not store.parent:
            continue
        users = {use.operation for use in temp.uses} - {store}
        earlier = {op for outer in _between(apply, store) for op in outer.walk()}
        if users and not users & earlier and needed[temp] == Box.of(store.bounds):
            load = stencil.LoadOp.create(operands=[store.field], result_types=[temp.type])
            load.location = store.location
            Rewriter.insert_op(load, InsertPoint.after(store))
            for use in [use for use in temp.uses if use.operation is not store]:
                use.operation.operands[use.index] = load.res


def _check_bounds(stage: Stage) -> None:
    for assignment in stage.assignments:
        touched = [(assignment.buffer, stage.box, assignment.op)]
        touched += [(r.buffer, r.access.reach(stage.box), r.op) for r in assignment.reads]
        for buffer, box, op in touched:
            if not isinstance(buffer.type, stencil.FieldType):
                continue
            bounds = bounds_of(buffer.type)
            if bounds is None:
                raise error_at(op, "its field has no bounds; give it some with stencil.cast")
            if len(bounds.low) != len(box.low) or not bounds.contains(box):
                raise error_at(
                    op, f"reaches {box}, outside its field's {bounds}; widen the field's halo"
                )
