"""Waiting for asynchronous DSD operations, each of which activates a task when it is done."""

from collections import defaultdict
from typing import cast

from xdsl.dialects import csl, scf
from xdsl.dialects.builtin import IntegerAttr, i16
from xdsl.ir import Block, Operation, Region
from xdsl.irdl import traits_def
from xdsl.rewriter import Rewriter

from tilesat.csl.async_split.dispatch import Selector
from tilesat.csl.async_split.exchanges import AWAIT
from tilesat.csl.async_split.program import Program, append
from tilesat.csl.async_split.tasks import add_task


class AwaitOp(Operation):
    """Waits until the local task with this ID is activated. None is left after the split."""

    name = AWAIT
    traits = traits_def()

    def __init__(self, task_id: int) -> None:
        properties = {"task": IntegerAttr(task_id, i16)}
        super().__init__(properties=properties, regions=[Region(Block([scf.YieldOp()]))])


def bind_awaits(program: Program) -> None:
    """Make the region of each await the body of its task. Those with one ID share the task."""
    by_task: dict[int, list[Operation]] = defaultdict(list)
    for op in program.block.walk():
        if isinstance(op, AwaitOp):
            by_task[cast(IntegerAttr, op.properties["task"]).value.data].append(op)
    for task_id, awaits in by_task.items():
        function = cast(Operation, program.function_of(awaits[0]))
        bodies = [list(op.regions[0].block.ops)[:-1] for op in awaits]
        for op in (op for body in bodies for op in body):
            op.detach()
        if len(awaits) == 1:
            add_task(program, "done", bodies[0], task_id, function)
            Rewriter.erase_op(awaits[0])
            continue
        targets = [_as_piece(program, body, function) for body in bodies]
        selector = Selector(program, "awaited", targets)
        for op, target in zip(awaits, targets, strict=True):
            Rewriter.replace_op(op, selector.select(target))
        add_task(program, "done", selector.dispatch(), task_id, function)


def _as_piece(program: Program, ops: list[Operation], after: Operation) -> csl.FuncOp:
    match ops:
        case [csl.CallOp(callee=callee)]:
            return program.pieces[callee.string_value()]
    piece = program.add_piece(program.numbered("step"), after)
    append(piece.body.block, *ops)
    return piece
