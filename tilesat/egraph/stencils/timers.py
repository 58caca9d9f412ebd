"""The timer calls that stencil front ends put around a time loop."""

from typing import TypeGuard

from xdsl.dialects import func, llvm
from xdsl.dialects.builtin import f64
from xdsl.ir import BlockArgument, Operation, SSAValue

from tilesat.egraph.stencils.normalize import callee_of
from tilesat.ir.location import error_at

START, END = NAMES = "timer_start", "timer_end"
_SIGNATURES = {START: ((), (f64,)), END: ((f64,), (f64,))}


def is_timer(op: object, name: str) -> TypeGuard[func.CallOp]:
    """Whether `op` calls the timer function of that name, which the module only declares."""
    return (
        isinstance(op, func.CallOp)
        and op.callee.string_value() == name
        and (tuple(op.operand_types), tuple(op.result_types)) == _SIGNATURES[name]
        and callee_of(op) is None
    )


def stores_a_time(op: Operation) -> TypeGuard[llvm.StoreOp]:
    """Whether `op` stores the result of `timer_end` through an argument of its function."""
    return (
        isinstance(op, llvm.StoreOp)
        and is_timer(op.value.owner, END)
        and isinstance(op.ptr, BlockArgument)
        and isinstance(op.ptr.block.parent_op(), func.FuncOp)
    )


def is_timing(op: Operation) -> bool:
    """Whether `op` starts or ends a timer, or stores its time. Any other use of one is an error."""
    users = [use.operation for result in op.results for use in result.uses]
    if is_timer(op, START):
        understood = all(is_timer(user, END) for user in users)
    elif is_timer(op, END):
        understood = is_timer(op.operands[0].owner, START) and all(map(stores_a_time, users))
    else:
        return stores_a_time(op)
    if not understood:
        raise error_at(
            op,
            "a PE counts cycles, not seconds: pass timer_start's result to timer_end, and "
            "only store that one's result through a pointer argument",
        )
    return True


def is_timer_pointer(argument: SSAValue) -> bool:
    """Whether a function's argument is a pointer that is used for nothing but times."""
    is_pointer = isinstance(argument.type, llvm.LLVMPointerType)
    return is_pointer and all(stores_a_time(use.operation) for use in argument.uses)
