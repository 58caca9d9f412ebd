"""Bringing the many ways to write a stencil down to one: load, apply with one result, store."""

from typing import cast

from xdsl.dialects import func, stencil
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IntAttr, MemRefType, ModuleOp, i32
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable, is_side_effect_free

from tilesat.analysis.aliases import is_buffer, roots
from tilesat.egraph.stencils.boxes import Access, accesses
from tilesat.egraph.stencils.reductions import lift_reductions
from tilesat.ir.location import error_at

KNOWN = frozenset({
    "stencil.access", "stencil.alloc", "stencil.apply", "stencil.buffer", "stencil.cast",
    "stencil.external_load", "stencil.external_store", "stencil.index", "stencil.load",
    "stencil.reduce", "stencil.return", "stencil.store", "stencil.store_result", "stencil.yield",
})  # fmt: skip


def is_stencil(op: Operation) -> bool:
    return op.name.startswith("stencil.")


def callee_of(call: func.CallOp) -> func.FuncOp | None:
    """The function that is called, if the module has its body."""
    callee = SymbolTable.lookup_symbol(call, call.callee)
    return callee if isinstance(callee, func.FuncOp) and callee.body.blocks else None


def called_functions(module: ModuleOp) -> set[func.FuncOp | None]:
    return {callee_of(op) for op in module.walk() if isinstance(op, func.CallOp)}


def inline_calls(root: Operation, callers: tuple[Operation, ...]) -> None:
    """Replace each call under `root` by the body of its callee, where there is one."""
    for call in [op for op in root.walk() if isinstance(op, func.CallOp)]:
        if (callee := callee_of(call)) is None:
            continue
        if callee in callers:
            raise error_at(call, "is recursive, and a PE has no room for that; write a loop")
        if len(callee.body.blocks) > 1:
            raise error_at(callee, "has several blocks; write its control flow with scf")
        copy = callee.clone()
        Rewriter.insert_op(copy, InsertPoint.after(callee))
        inline_calls(copy, (*callers, callee))
        _splice(copy.body.block, list(call.operands), call)
        Rewriter.erase_op(copy)


def _splice(block: Block, arguments: list[SSAValue], replaced: Operation) -> None:
    """Put a copy of `block` in the place of an op, whose results become what the block returns."""
    values = dict[SSAValue, SSAValue](zip(block.args, arguments, strict=True))
    *body, end = block.ops
    copies = [op.clone(values) for op in body]
    Rewriter.replace_op(replaced, copies, [values[value] for value in end.operands])


def normalize(function: func.FuncOp) -> None:
    """Leave only applies from temps and scalars to one temp, each used by applies and stores."""
    for op in [op for op in function.walk() if is_stencil(op)]:
        _check(op)
        if isinstance(op, stencil.BufferOp | stencil.StoreResultOp):
            Rewriter.replace_op(op, [], [op.operands[0]])
    for apply in _applies(function):
        lift_reductions(apply, function)
    for apply in _applies(function):
        _split(apply)
    for op in reversed(list(function.walk())):
        if isinstance(op, stencil.ApplyOp | stencil.LoadOp) and op.results[0].first_use is None:
            Rewriter.erase_op(op)
    for op in function.walk():
        _check_temps(op)
    for apply in _applies(function):
        _absorb_producers(apply)


def _applies(function: func.FuncOp) -> list[stencil.ApplyOp]:
    return [op for op in function.walk() if isinstance(op, stencil.ApplyOp)]


def _check(op: Operation) -> None:
    if op.name not in KNOWN:
        raise error_at(op, "is not supported; use stencil.load, apply, access and store")
    if isinstance(op, stencil.ReturnOp) and op.unroll is not None:
        raise error_at(op, "is unrolled; leave out stencil-unroll, since tilesat picks the loops")
    if isinstance(op, stencil.StoreResultOp):
        user = op.res.get_user_of_unique_use()
        if op.arg is None or not isinstance(user, stencil.ReturnOp):
            raise error_at(op, "stores only sometimes; return a value at every point")
    if isinstance(op, stencil.StoreOp):
        temp, field = (cast(stencil.StencilType[Attribute], type_) for type_ in op.operand_types)
        if not temp.get_num_dims() == field.get_num_dims() == len(op.bounds.lb):
            raise error_at(op, "its temp, its field and its bounds must have the same rank")
    if isinstance(op, stencil.ExternalStoreOp) and roots(op.temp) != roots(op.field):
        raise error_at(op, "copies a field to other memory; store to the field of that memory")
    if isinstance(op, stencil.ExternalLoadOp) and not _is_same_array(op.field, op.result):
        raise error_at(op, f"cannot view a {op.field.type} as a {op.result.type}; match the two")
    if isinstance(op, stencil.ApplyOp):
        for argument in op.region.block.args:
            users = [use.operation for use in argument.uses]
            strays = [user for user in users if not isinstance(user, stencil.AccessOp)]
            if isinstance(argument.type, stencil.StencilType) and strays:
                raise error_at(strays[0], "takes a whole temp; read it with stencil.access")


def _is_same_array(*values: SSAValue) -> bool:
    if not all(map(is_buffer, values)):
        return False
    first, second = (cast(MemRefType, value.type) for value in values)
    shapes = first.get_shape(), second.get_shape()
    if first.element_type != second.element_type or len(shapes[0]) != len(shapes[1]):
        return False
    return all(
        one == other or DYNAMIC_INDEX in (one, other) for one, other in zip(*shapes, strict=True)
    )


def _check_temps(op: Operation) -> None:
    """A temp has no storage of its own, so it cannot be carried, passed or returned."""
    if isinstance(op, stencil.ApplyOp | stencil.StoreOp | stencil.LoadOp | stencil.AccessOp):
        return
    arguments = [arg for region in op.regions for block in region.blocks for arg in block.args]
    if any(isinstance(v.type, stencil.TempType) for v in (*op.operands, *op.results, *arguments)):
        raise error_at(op, "carries a stencil.temp; store it to a field, and carry the field")


def _split(apply: stencil.ApplyOp) -> None:
    """Replace the apply by one for each result, with only the ops and operands that it needs."""
    made: list[Operation] = []
    operands = []
    for operand in apply.args:
        if isinstance(operand.type, stencil.FieldType):
            made.append(stencil.LoadOp.create(operands=[operand], result_types=[_temp(operand)]))
            operand = made[-1].results[0]
        operands.append(operand)
    results = []
    for index, result in enumerate([*apply.res, *apply.dest]):
        body = Block(arg_types=[operand.type for operand in operands])
        values = dict[SSAValue, SSAValue](zip(apply.region.block.args, body.args, strict=True))
        *ops, end = apply.region.block.ops
        body.add_ops([op.clone(values) for op in ops])
        body.add_op(stencil.ReturnOp.create(operands=[values[end.operands[index]]]))
        part = stencil.ApplyOp(operands, body, [_temp(result)])
        _prune(part)
        made.append(part)
        results.append(part.res[0])
    if apply.bounds is not None:
        stored = zip(results, apply.dest, strict=False)
        made += [stencil.StoreOp(temp, field, apply.bounds) for temp, field in stored]
    for op in made:
        op.location = apply.location
    Rewriter.replace_op(apply, made, results[: len(apply.res)])


def _temp(like: SSAValue) -> stencil.TempType[Attribute]:
    if isinstance(like.type, stencil.TempType):
        return like.type
    field = cast(stencil.FieldType[Attribute], like.type)
    return stencil.TempType(IntAttr(field.get_num_dims()), field.element_type)


def _prune(apply: stencil.ApplyOp) -> None:
    body = apply.region.block
    for op in reversed(list(body.ops)[:-1]):
        if all(result.first_use is None for result in op.results) and is_side_effect_free(op):
            Rewriter.erase_op(op)
    _set_operands(apply, list(apply.args))


def _set_operands(apply: stencil.ApplyOp, operands: list[SSAValue]) -> None:
    """Give the apply those of `operands`, one for each argument, that its body uses."""
    body = apply.region.block
    used = [value for value, arg in zip(operands, body.args, strict=True) if arg.first_use]
    for argument in reversed(body.args):
        if argument.first_use is None:
            body.erase_arg(argument)
    apply.operands = used
    apply.properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, [len(used), 0])


def _absorb_producers(apply: stencil.ApplyOp) -> None:
    """Take in each apply whose result is read only here, and only at the centre."""
    body = apply.region.block
    operands = list(apply.args)
    centre = Access.centre(apply.get_rank())
    absorbed = []
    for operand, argument in zip(apply.args, body.args, strict=True):
        producer = operand.owner
        reads = [op for op in accesses(apply) if op.temp is argument]
        if not isinstance(producer, stencil.ApplyOp) or producer.parent is not apply.parent:
            continue
        if not operand.has_one_use() or len(reads) != 1 or Access.of(reads[0]) != centre:
            continue
        operands += producer.args
        added = [body.insert_arg(value.type, len(body.args)) for value in producer.args]
        _splice(producer.region.block, list(added), reads[0])
        absorbed.append(producer)
    _set_operands(apply, operands)
    for producer in absorbed:
        Rewriter.erase_op(producer)
