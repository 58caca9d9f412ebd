"""A selection as new ops, beside the block that they may replace."""

import itertools
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Block, Operation, SSAValue

from tilesat.lowering.program import operations
from tilesat.lowering.program.placement import Conflict, Placement
from tilesat.lowering.program.structures import Structures


@dataclass(frozen=True)
class Draft:
    block: Block
    exported: dict[SSAValue, SSAValue]  # the new value for each that other blocks use
    conflicts: list[Conflict]  # if there are any, the block is of no use
    hoisted: list[tuple[int, Operation]]  # classes, and their ops

    def discard(self) -> None:
        self.block.drop_all_references()

    def replace(self, old: Block) -> None:
        _replace_uses(self.exported)
        for op in list(old.ops):
            old.detach_op(op).drop_all_references()
        old.add_ops([self.block.detach_op(op) for op in list(self.block.ops)])


def draft(placement: Placement) -> Draft:
    walk, unit, block = Structures(placement), placement.unit, placement.frames[0].block
    walk.steps(unit.outline.root)
    terminator = block.last_op
    exported = {}
    try:
        for value, id in unit.exported.items():
            exported[value] = placement.require(placement.selection.of_input[id])
    except Conflict as conflict:
        walk.conflicts.append(conflict)
    if exported and terminator is not None:
        block.add_op(block.detach_op(terminator))
    constants = list(placement.constants.values())
    if block.first_op is None:
        block.add_ops(constants)
    else:
        block.insert_ops_before(constants, block.first_op)
    _sweep([*constants, *placement.removable], set(exported.values()))
    if not walk.conflicts and not exported:
        _merge_guards(placement.guards)
    hoisted = [(at, op) for at, op in placement.hoisted if op.parent is not None]
    return Draft(block, exported, walk.conflicts, hoisted)


def _sweep(removable: list[Operation], kept: set[SSAValue]) -> None:
    """Erase what was made for a use that never came, users first."""
    for op in reversed(removable):
        if op.parent is None:
            op.drop_all_references()
        elif not any(result.first_use or result in kept for result in op.results):
            op.parent.detach_op(op).drop_all_references()


def _merge_guards(guards: set[Operation]) -> None:
    """Put neighbours that run under one condition into one `scf.if`."""

    def condition(op: Operation) -> SSAValue | None:
        return op.operands[0] if op in guards else None

    for block in {guard.parent: None for guard in guards if guard.parent is not None}:
        runs = [
            list(run) for key, run in itertools.groupby(block.ops, condition) if key is not None
        ]
        for run in runs:
            if len(run) > 1:
                _merge(block, run)


def _merge(block: Block, run: list[Operation]) -> None:
    ops: list[Operation] = []
    inner: dict[SSAValue, SSAValue] = {}
    otherwise: dict[SSAValue, SSAValue] = {}
    for guard in run:
        then = guard.regions[0].block
        op, end = cast(tuple[Operation, Operation], tuple(then.ops))
        for user in op.walk():
            user.operands = [inner.get(value, value) for value in user.operands]
        inner.update(zip(guard.results, end.operands, strict=True))
        if guard.results:
            fallbacks = cast(Operation, guard.regions[1].block.last_op).operands
            otherwise.update(
                zip(guard.results, [otherwise.get(v, v) for v in fallbacks], strict=True)
            )
        ops.append(then.detach_op(op))
    merged = operations.branch(
        run[0].operands[0], ops, list(inner.values()), list(otherwise.values())
    )
    block.insert_op_before(merged, run[0])
    for guard in run:
        block.detach_op(guard).drop_all_references()
    _replace_uses(dict(zip(inner, merged.results, strict=True)))


def _replace_uses(new: dict[SSAValue, SSAValue]) -> None:
    """xDSL copies all of a user's operands for each that changes, and a loop may have thousands."""
    for old, value in new.items():
        value.name_hint = value.name_hint or old.name_hint
    for user in {use.operation: None for old in new for use in old.uses}:
        user.operands = [new.get(value, value) for value in user.operands]
