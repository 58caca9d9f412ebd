"""Copies of tensors, where MLIR's bufferization would overwrite one that is still needed.

Tensors are values, so these change no result. Hoisting and merging make both shapes out of code
that `one-shot-bufferize` 22 gets right.
"""

from collections.abc import Iterator

from xdsl.ir import Operation, OpResult, SSAValue

from tilesat.analysis.effects import is_tensor
from tilesat.ir.build import make
from tilesat.ir.forall import ForallOp


def protect_tensors(function: Operation) -> None:
    for op in list(function.walk()):
        if op.name == "scf.while":
            exposed = _restarts(op)
        elif isinstance(op, ForallOp):
            exposed = _crossings(op)
        else:
            continue
        block = op.regions[-1].block
        for user, index in list(exposed):
            tensor = user.operands[index]
            copy = make("bufferization.alloc_tensor", [None, tensor], [tensor.type])
            copy.location = user.location
            block.insert_op_before(copy, block.last_op or user)
            user.operands[index] = copy.results[0]


def _restarts(loop: Operation) -> Iterator[tuple[Operation, int]]:
    """A tensor from outside that the loop goes round with. The next round would update it."""
    before, after = (region.block for region in loop.regions)
    if (end := after.last_op) is not None:
        for index, (tensor, carried) in enumerate(zip(end.operands, before.args, strict=True)):
            is_outer = is_tensor(tensor.type) and not loop.is_ancestor(tensor.owner)
            if is_outer and not _is_only_read(carried):
                yield end, index


def _crossings(loop: ForallOp) -> Iterator[tuple[Operation, int]]:
    """A slice of one shared out that goes to another. The first would be updated before that."""
    written = {insert.operands[1] for insert in loop.inserts}
    for insert in loop.inserts:
        source, destination = insert.operands[:2]
        if not isinstance(source, OpResult) or source.op.name != "tensor.extract_slice":
            continue
        if source.op.operands[0] in written - {destination}:
            yield insert, 0


def _is_only_read(tensor: SSAValue) -> bool:
    readers = ("tensor.extract", "tensor.dim", "vector.transfer_read")
    return all(use.operation.name in readers for use in tensor.uses)
