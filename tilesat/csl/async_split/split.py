"""The steps of the split, in order."""

from collections.abc import Sequence

from xdsl.dialects import csl, csl_wrapper
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation

from tilesat.csl.async_split.awaits import bind_awaits
from tilesat.csl.async_split.control import Cutter
from tilesat.csl.async_split.exchanges import is_exchange
from tilesat.csl.async_split.graph import Function
from tilesat.csl.async_split.program import Program
from tilesat.csl.async_split.storage import check_allocations
from tilesat.csl.async_split.tasks import bind_tasks, choose_tasks, free_ids
from tilesat.csl.async_split.values import Values
from tilesat.ir.limits import deep_stack
from tilesat.ir.location import error_at


@deep_stack()
def split_async(module: ModuleOp, task_ids: Sequence[int] = ()) -> None:
    """Make all that follows an exchange wait for it, in every PE program of the module.

    `task_ids` are the local task IDs that the split may bind: one is enough, and none means 8 to
    15. On an `InputError` the module is as it was.
    """
    _split_programs(module.clone(), task_ids)  # some errors only show halfway through
    _split_programs(module, task_ids)


def _split_programs(module: ModuleOp, task_ids: Sequence[int]) -> None:
    for holder, block in _programs(module):
        ids = free_ids(holder, task_ids)
        if any(map(is_exchange, block.walk())):
            _split(holder, Program(block), ids)


def _programs(module: ModuleOp) -> list[tuple[Operation, Block]]:
    """Each op that holds a PE's functions, and the block that they are in."""
    found: dict[Operation, Block] = {}
    for op in module.walk():
        if isinstance(op, csl_wrapper.ModuleOp):
            found[op] = op.program_module.block
        elif isinstance(op, Function) and op.parent and any(map(is_exchange, op.walk())):
            found.setdefault(op.parent_op() or module, op.parent)
    return list(found.items())


def _split(holder: Operation, program: Program, ids: list[int]) -> None:
    check_allocations(program)
    if program.is_split():
        return
    for op in program.block.ops:
        if op in program.waiting and not isinstance(op, Function):
            raise error_at(op, "waits for an exchange outside any csl.func; put the code in one")
    values = Values(program)
    cutter = Cutter(program, values)
    functions = program.callers_first()
    for function in functions:
        cutter.cut_function(function)
    for function in (*functions, *program.pieces.values()):
        values.reconnect(function)

    tasks = choose_tasks(holder, program, cutter.loop_heads, cutter.returns)
    if tasks and not isinstance(holder, csl_wrapper.ModuleOp | csl.CslModuleOp):
        raise error_at(holder, "cannot hold the task that a loop needs; use a csl_wrapper.module")
    if tasks and not ids:
        raise error_at(holder, "the program already uses every task ID given; give a free one")
    bind_tasks(program, tasks, ids)
    bind_awaits(program)
