"""Moving a function's own buffers and variables out of it, where they must outlast an exchange.

A PE has no heap, and a piece's stack frame is gone when its exchange starts.
"""

from typing import cast

from xdsl.dialects import arith, csl, memref, scf
from xdsl.dialects.builtin import (
    AnyFloat,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
)
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator

from tilesat.csl.async_split.exchanges import is_exchange
from tilesat.csl.async_split.graph import Function
from tilesat.csl.async_split.program import Program
from tilesat.ir.location import error_at

STORAGE = (memref.AllocOp, memref.AllocaOp, csl.ZerosOp, csl.ConstantsOp, csl.VariableOp)
SCALARS = (IntegerType, IndexType, AnyFloat)


def check_allocations(program: Program) -> None:
    """Each `memref.alloc` ends up as one static buffer, here or in a later pass. That must do."""
    for function in program.functions.values():
        for op in function.walk():
            if not isinstance(op, memref.AllocOp):
                continue
            if op.operands:
                raise error_at(op, "its size is not static, and a PE has no heap; fix its size")
            users = _users(op.memref)
            _check_not_carried(op, users)
            if any(isinstance(user, csl.StoreVarOp | csl.ReturnOp) for user in users):
                raise error_at(
                    op,
                    "the buffer outlives its function, and a PE has no heap; "
                    "allocate it at the top of the program",
                )


def make_static(program: Program, function: Function) -> None:
    """Declare before the function all its storage that is used after a cut."""
    for op in list(function.walk()):
        if not isinstance(op, STORAGE):
            continue
        users = _users(op.results[0])
        if not _crosses_a_cut(program, op, users):
            continue
        held = op.results[0].type
        if isinstance(held, MemRefType) and not held.has_static_shape():
            raise error_at(
                op, "its size is not static, and an exchange outlasts it; declare it at the top"
            )
        _check_not_carried(op, users)
        _initialize_in_place(op)
        static: Operation = op
        if isinstance(op, memref.AllocaOp | csl.ConstantsOp):
            static = memref.AllocOp([], [], held)
            static.attributes.update(op.attributes)
            Rewriter.replace_op(op, static)
        static.detach()
        Rewriter.insert_op(static, InsertPoint.before(function))
        for user in users:
            if isinstance(user, memref.DeallocOp):
                Rewriter.erase_op(user)


def _users(storage: SSAValue) -> list[Operation]:
    """The ops that use the storage, or any value that may point into it."""
    users: dict[Operation, None] = {}
    pointers = [storage]
    while pointers:
        for use in pointers.pop().uses:
            user = use.operation
            if user in users:
                continue
            users[user] = None
            owner = (user.parent_op() or user) if user.has_trait(IsTerminator) else user
            blocks = [block for region in owner.regions for block in region.blocks]
            made = [*owner.results, *(argument for block in blocks for argument in block.args)]
            pointers += [value for value in made if not isinstance(value.type, SCALARS)]
    return list(users)


def _crosses_a_cut(program: Program, op: Operation, users: list[Operation]) -> bool:
    block = op.parent
    if block is None or block.parent_op() not in program.waiting:
        return False
    if is_exchange(block.parent_op()):
        return False
    before_the_cut = set()
    following = op.next_op
    while following and following.next_op and following not in program.waiting:
        before_the_cut.add(following)
        following = following.next_op
    is_buffer = not isinstance(op, csl.VariableOp)
    if is_buffer and any(isinstance(user, csl.StoreVarOp) for user in users):
        return True
    return any(block.find_ancestor_op_in_block(user) not in before_the_cut for user in users)


def _check_not_carried(op: Operation, users: list[Operation]) -> None:
    for user in users:
        loop = user.parent_op()
        is_loop = isinstance(loop, scf.ForOp | scf.WhileOp)
        if loop and is_loop and user.has_trait(IsTerminator) and loop.is_ancestor(op):
            raise error_at(
                op,
                "a loop carries this buffer into its next trip, and a PE has no heap to give each "
                "trip its own; allocate two before the loop, and swap them",
            )


def _initialize_in_place(op: Operation) -> None:
    """Static storage is initialized once, so what the declaration did each time becomes stores."""
    ops: list[Operation] = []
    if isinstance(op, csl.VariableOp) and isinstance(op.default, IntegerAttr | FloatAttr):
        default = arith.ConstantOp(op.default)
        ops = [default, csl.StoreVarOp(op, default)]
    elif isinstance(op, csl.ZerosOp) and op.is_const is None:
        zero = _zero(op.result.type.get_element_type())
        ops = [zero, *_fill(op.result, op.result.type.get_shape(), zero.result, [])]
    elif isinstance(op, csl.ConstantsOp):
        ops = _fill(op.result, op.result.type.get_shape(), op.value, [])
    Rewriter.insert_op(ops, InsertPoint.after(op))


def _zero(element: Attribute) -> arith.ConstantOp:
    if isinstance(element, IntegerType):
        return arith.ConstantOp(IntegerAttr(0, element))
    return arith.ConstantOp(FloatAttr(0.0, cast(AnyFloat, element)))


def _fill(
    buffer: SSAValue, shape: tuple[int, ...], value: SSAValue, indices: list[SSAValue]
) -> list[Operation]:
    if not shape:
        return [memref.StoreOp.get(value, buffer, indices)]
    low, high, step = (arith.ConstantOp(IntegerAttr(n, IndexType())) for n in (0, shape[0], 1))
    body = Block(arg_types=[IndexType()])
    body.add_ops([*_fill(buffer, shape[1:], value, [*indices, body.args[0]]), scf.YieldOp()])
    return [low, high, step, scf.ForOp(low, high, step, [], body)]
