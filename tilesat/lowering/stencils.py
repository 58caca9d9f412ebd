"""Programs of the `stencil` dialect as memrefs and linalg ops."""

from collections.abc import Sequence
from operator import sub
from typing import cast

from xdsl.dialects import arith, func, memref, stencil
from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IndexType,
    IntegerAttr,
    MemRefType,
    ModuleOp,
    UnitAttr,
    f64,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import SymbolTable

from tilesat.analysis.aliases import is_buffer
from tilesat.analysis.structured import make_generic
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.boxes import Access, Box, accesses, bounds_of
from tilesat.egraph.stencils.fields import VIEWS
from tilesat.egraph.stencils.normalize import called_functions, is_stencil
from tilesat.egraph.stencils.stages import Assignment, Stage, Stages
from tilesat.ir.build import make, subview
from tilesat.ir.location import error_at

CLOCK = "rtclock"
"""The function of MLIR's runner library that gives the time in seconds."""

_OUTER_OPS = (
    *VIEWS, stencil.AllocOp, stencil.ApplyOp, stencil.ExternalStoreOp, stencil.LoadOp,
    stencil.StoreOp,
)  # fmt: skip


def stencils_to_loops(module: ModuleOp, defines_timers: bool = True) -> None:
    """Rewrite in place. A field becomes a memref of its whole shape, halo included.

    Without `defines_timers`, the timer calls and their pointers stay as they are.
    """
    called = called_functions(module)
    for function in [op for op in module.walk() if isinstance(op, func.FuncOp)]:
        if function.body.blocks:
            _lower(function, function in called, defines_timers)
        inputs = function.body.blocks[0].arg_types if function.body.blocks else None
        old = function.function_type
        function.function_type = FunctionType.from_lists(
            inputs or [*map(_converted, old.inputs)], [*map(_converted, old.outputs)]
        )
    for op in module.walk():
        if is_stencil(op):
            raise error_at(op, "is outside any func.func; put it in one")
    if defines_timers:
        _define_timers(module)


def _converted(type_: Attribute) -> Attribute:
    if isinstance(type_, stencil.FieldType):
        return MemRefType(type_.element_type, type_.get_shape())
    return type_


def _lower(function: func.FuncOp, is_called: bool, defines_timers: bool) -> None:
    """The host passes distinct fields. Another function may pass one field twice."""
    stages = Stages(function, arguments_may_overlap=is_called)
    if any(map(is_buffer, function.args)) and not is_called:
        _retype_arguments(function, defines_timers)
    writer = _Writer(function, stages)
    for stage in stages.stages:
        writer.write(stage)
    writer.finish()


def _retype_arguments(function: func.FuncOp, defines_timers: bool) -> None:
    """Say in the signature what a caller must keep to: shapes, no overlap, a place for a time."""
    attributes = [dict(each.data) for each in function.arg_attrs or ()]
    attributes = attributes or [{} for _ in function.args]
    for argument in function.args:
        users = [use.operation for use in argument.uses]
        if isinstance(argument.type, stencil.FieldType) or any(isinstance(u, VIEWS) for u in users):
            attributes[argument.index]["llvm.noalias"] = UnitAttr()
            cast_to = {user.results[0].type for user in users if isinstance(user, stencil.CastOp)}
            if len(cast_to) == 1 and all(isinstance(user, stencil.CastOp) for user in users):
                Rewriter.replace_value_with_new_type(argument, cast_to.pop())
        elif defines_timers and timers.is_timer_pointer(argument):
            seconds = Rewriter.replace_value_with_new_type(argument, MemRefType(f64, [1]))
            for store in users:
                first = _index(0)
                stored = memref.StoreOp.get(store.operands[0], seconds, [first])
                Rewriter.replace_op(store, [first, stored])
    if any(attributes):
        function.arg_attrs = ArrayAttr(map(DictionaryAttr, attributes))


def _index(value: int) -> arith.ConstantOp:
    return arith.ConstantOp(IntegerAttr(value, IndexType()))


class _Writer:
    def __init__(self, function: func.FuncOp, stages: Stages) -> None:
        self._function = function
        self._temporaries: list[Operation] = []
        self._buffers: dict[SSAValue, tuple[SSAValue, Box | None]] = {}
        """The memref of each field and kept temp, and the points that it holds."""
        self._old_ops = [op for op in function.walk() if isinstance(op, _OUTER_OPS)]
        for op in function.walk():
            blocks = [block for region in op.regions for block in region.blocks]
            for value in (*op.results, *(argument for b in blocks for argument in b.args)):
                if isinstance(value.type, stencil.FieldType):
                    new = Rewriter.replace_value_with_new_type(value, _converted(value.type))
                    self._buffers[value] = new, bounds_of(value.type)
        for temp, box in stages.kept.items():
            self._buffers[temp] = self._temporary(temp.type, box), box

    def _temporary(self, like: Attribute, box: Box) -> SSAValue:
        element = cast(MemRefType, like).get_element_type()
        self._temporaries.append(memref.AllocOp([], [], MemRefType(element, box.shape)))
        return self._temporaries[-1].results[0]

    def write(self, stage: Stage) -> None:
        """A linalg op may write only the point that it reads, so any other overlap takes a copy."""
        centre = Access.centre(len(stage.box.low))
        for assignment in stage.assignments:
            ops: list[Operation] = []
            result = self._view(ops, assignment.buffer, stage.box)
            if all(read.access == centre for read in stage.overwritten):
                self._compute(ops, assignment, stage.box, result)
            else:
                draft = self._temporary(result.type, stage.box)
                self._compute(ops, assignment, stage.box, draft)
                ops.append(make("memref.copy", [draft, result], []))
            for op in ops:
                op.location = (assignment.apply or assignment.op).location
            Rewriter.insert_op(ops, InsertPoint.before(stage.anchor))

    def _view(self, ops: list[Operation], buffer: SSAValue, box: Box) -> SSAValue:
        whole, held = self._buffers[buffer]
        if held is None or held == box:
            return whole
        offsets = list(map(sub, box.low, held.low))
        ops.append(subview(whole, offsets, box.shape, [1] * len(offsets)))
        return ops[-1].results[0]

    def _compute(
        self, ops: list[Operation], assignment: Assignment, box: Box, result: SSAValue
    ) -> None:
        places = list(dict.fromkeys((read.buffer, read.access) for read in assignment.reads))
        inputs = [self._view(ops, buffer, access.reach(box)) for buffer, access in places]
        body = Block(arg_types=[cast(MemRefType, v.type).element_type for v in (*inputs, result)])
        value: SSAValue = body.args[0]
        if assignment.apply is not None:
            arguments = [body.args[places.index((r.buffer, r.access))] for r in assignment.reads]
            value = _copy_body(assignment.apply, box, body, arguments)
        body.add_op(make("linalg.yield", [[value]], []))
        ops.append(_generic(inputs, [access for _, access in places], result, body))

    def finish(self) -> None:
        for op in reversed(self._old_ops):
            _remove(op)
        entry = InsertPoint.at_start(self._function.body.blocks[0])
        Rewriter.insert_op(self._temporaries, entry)
        for end in [op for op in self._function.walk() if isinstance(op, func.ReturnOp)]:
            frees = [memref.DeallocOp.get(temporary) for temporary in self._temporaries]
            Rewriter.insert_op(frees, InsertPoint.before(end))


def _copy_body(
    apply: stencil.ApplyOp, box: Box, body: Block, accessed: Sequence[SSAValue]
) -> SSAValue:
    """Copy what the apply does at one point to `body`, given the value of each access."""
    old = apply.region.block
    values = dict[SSAValue, SSAValue](zip(old.args, apply.args, strict=True))
    *ops, end = old.ops
    body.add_ops([op.clone(values) for op in ops])
    ending = stencil.ReturnOp.create(operands=[values[end.operands[0]]])
    body.add_op(ending)
    for access, value in zip(accesses(body), accessed, strict=True):
        Rewriter.replace_op(access, [], [value])
    for op in [op for op in body.walk() if isinstance(op, stencil.IndexOp)]:
        axis = op.dim.value.data
        loop = make("linalg.index", [], [IndexType()], {"dim": IntegerAttr(axis, i64)})
        first = _index(box.low[axis] + tuple(op.offset)[axis])
        Rewriter.replace_op(op, [loop, first, arith.AddiOp(loop, first)])
    result = ending.operands[0]
    Rewriter.erase_op(ending)
    return result


def _generic(
    inputs: list[SSAValue], reads: list[Access], result: SSAValue, body: Block
) -> Operation:
    rank = cast(MemRefType, result.type).get_num_dims()
    axes = [read.axes for read in (*reads, Access.centre(rank))]
    maps = [AffineMap(rank, 0, tuple(map(AffineExpr.dimension, each))) for each in axes]
    return make_generic(inputs, [result], maps, [False] * rank, Region(body))


def _remove(op: Operation) -> None:
    """Take out a stencil op whose work the linalg ops now do, or put a memref op in its place."""
    types = {value.type for value in (*op.operands, *op.results)}
    if isinstance(op, stencil.AllocOp):
        Rewriter.replace_op(op, memref.AllocOp([], [], op.results[0].type))
    elif isinstance(op, VIEWS) and len(types) == 1:
        Rewriter.replace_op(op, [], op.operands)
    elif isinstance(op, VIEWS):
        Rewriter.replace_op(op, make("memref.cast", op.operands, op.result_types))
    else:
        Rewriter.erase_op(op)


def _define_timers(module: ModuleOp) -> None:
    """Give bodies to the timer functions, which stencil front ends only declare."""
    calls = {name: op for op in module.walk() for name in timers.NAMES if timers.is_timer(op, name)}
    for call in calls.values():
        function = cast(func.FuncOp, SymbolTable.lookup_symbol(call, call.callee))
        if SymbolTable.lookup_symbol(call, CLOCK) is None:
            Rewriter.insert_op(func.FuncOp.external(CLOCK, [], [f64]), InsertPoint.after(function))
        body = Block(arg_types=call.operand_types)
        ops: list[Operation] = [func.CallOp(CLOCK, [], [f64])]
        ops += [arith.SubfOp(ops[0], start) for start in body.args]
        body.add_ops([*ops, func.ReturnOp(ops[-1])])
        function.body.add_block(body)
