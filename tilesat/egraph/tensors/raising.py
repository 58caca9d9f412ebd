"""The stages that a loop nest is equal to."""

from collections.abc import Sequence

from xdsl.dialects import arith, linalg
from xdsl.dialects.builtin import IndexType, IntegerAttr, MemRefType, NoneAttr, i1
from xdsl.ir import Block, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineExpr, AffineMap

from tilesat.analysis.linear import Linear
from tilesat.egraph.tensors.loops import Cell, Loop, LoopOp, Nest, NotRaisable
from tilesat.egraph.tensors.sizes import Size, Sizes
from tilesat.egraph.tensors.stages import (
    Array,
    Operand,
    Range,
    Scratch,
    Stage,
    Window,
    array_shape,
    element_type,
    strides_of,
)
from tilesat.egraph.tensors.statements import Statement, is_injective, statements

_LARGEST_WINDOW = 4096


def raised(root: LoopOp) -> tuple[Stage, ...]:
    """A stage for each statement, if no memrefs overlap. Raises `NotRaisable` with the reason."""
    nest = Nest(root)
    return tuple(_stage(nest, statement) for statement in statements(nest))


def _stage(nest: Nest, statement: Statement) -> Stage:
    loops, writes = statement.loops, statement.writes
    cells = [cell for cell in dict.fromkeys(statement.reads.values()) if cell not in writes]
    for number, written in enumerate(writes):
        if not all(written.is_apart_from(c, nest.variables) for c in (*cells, *writes[:number])):
            raise NotRaisable("an iteration reads or writes what another one writes")
    inputs = [_operand(cell, loops) for cell in cells]
    outputs = [_operand(cell, loops) for cell in writes]
    is_reduction = _reductions(statement, outputs)
    shapes = _shape_operands([*inputs, *outputs], loops)
    operands = (*shapes, *inputs, *outputs)
    body = Block(arg_types=[element_type(operand.array) for operand in operands])
    _fill_body(body, nest, statement, dict(zip([*cells, *writes], body.args[len(shapes) :])))  # noqa: B905
    extents = tuple(loop.extent for loop in loops)
    return Stage(extents, is_reduction, (*shapes, *inputs), tuple(outputs), body)


def _reductions(statement: Statement, outputs: Sequence[Operand]) -> tuple[bool, ...]:
    """The loops that come back to the same cell."""
    dims = outputs[0].map.used_dims()
    for output, cell in zip(outputs, statement.writes, strict=True):
        if output.map.used_dims() != dims or None in map(output.position, dims):
            raise NotRaisable("different iterations store to one cell")
        if len(dims) < len(statement.loops) and cell not in statement.reads.values():
            raise NotRaisable("different iterations store to one cell")
    return tuple(dim not in dims for dim in range(len(statement.loops)))


def _operand(cell: Cell, loops: Sequence[Loop]) -> Operand:
    """The window that `cell` sweeps, with a range for each loop where the layout allows."""
    offsets, ranges, exprs = [], list[Range](), list[AffineExpr]()
    for axis, index in enumerate(cell.indices):
        moving = [loop for loop in loops if loop.variable in index.terms]
        strides = {loop: index.terms[loop.variable] * loop.step for loop in moving}
        if any(stride < 0 for stride in strides.values()):
            raise NotRaisable("an index runs backwards")
        offset = index
        for loop in moving:
            offset += (loop.lower - Linear.atom(loop.variable)) * index.terms[loop.variable]
        offsets.append(offset)
        if len(moving) < 2 or (_is_dense(cell.array) and is_injective(index, moving)):
            for loop in sorted(moving, key=lambda loop: -strides[loop]):
                ranges.append(Range(axis, loop.extent, strides[loop]))
                exprs.append(AffineDimExpr(loops.index(loop)))
        else:
            size = sum(((loop.extent - 1) * strides[loop] for loop in moving), Linear(1))
            ranges.append(Range(axis, size))
            terms = [AffineDimExpr(loops.index(loop)) * strides[loop] for loop in moving]
            exprs.append(sum(terms[1:], terms[0]))
    window = Window(tuple(offsets), tuple(ranges))
    if _overruns(window, array_shape(cell.array, Sizes())):
        raise NotRaisable("an index is out of bounds")
    return Operand(cell.array, window, AffineMap(len(loops), 0, tuple(exprs)))


def _overruns(window: Window, shape: Sequence[Size]) -> bool:
    """Whether the constants alone show that a subview of this window would not verify."""
    for axis, (first, size) in enumerate(zip(window.offsets, shape, strict=True)):
        static = [r for r in window.ranges if r.axis == axis and not r.size.terms]
        last = first.constant + sum((r.size.constant - 1) * r.stride for r in static)
        if not first.terms and (first.constant < 0 or (not size.terms and last >= size.constant)):
            return True
    return False


def _is_dense(array: Array) -> bool:
    kind = array.type
    if not isinstance(kind, MemRefType) or not isinstance(kind.layout, NoneAttr):
        return False
    return None not in (strides_of(array) or [None])


def _shape_operands(operands: Sequence[Operand], loops: Sequence[Loop]) -> list[Operand]:
    """An unread input for the loops whose length no operand gives, as in linalg's poolings."""
    given = {expr for operand in operands for expr in operand.map.results}
    missing = [dim for dim in range(len(loops)) if AffineDimExpr(dim) not in given]
    if not missing:
        return []
    shape = tuple(loops[dim].extent for dim in missing)
    if len(shape) > 3 or any(
        size.terms or size.constant ** len(shape) > _LARGEST_WINDOW for size in shape
    ):
        raise NotRaisable("no array gives the length of one of its loops")
    array = Scratch(i1, shape)
    indexing = AffineMap(len(loops), 0, tuple(map(AffineDimExpr, missing)))
    return [Operand(array, Window.whole(shape), indexing)]


def _fill_body(body: Block, nest: Nest, statement: Statement, cells: dict[Cell, SSAValue]) -> None:
    values = {value: cells[cell] for value, cell in statement.reads.items()}
    used = {*statement.values, *(value for op in statement.ops for value in op.operands)}
    for dim, loop in enumerate(statement.loops):
        if loop.variable in used:
            values[loop.variable] = _variable(body, dim, loop)
    for op in statement.ops:
        for value in op.operands:
            if (same := nest.resolve(value)) is not value:
                values[value] = values[same]
        body.add_op(op.clone(values))
    body.add_op(linalg.ops.YieldOp(*(values.get(value, value) for value in statement.values)))


def _variable(body: Block, dim: int, loop: Loop) -> SSAValue:
    """Compute a loop's variable from the stage's own index."""

    def constant(number: int) -> SSAValue:
        body.add_op(op := arith.ConstantOp(IntegerAttr(number, IndexType())))
        return op.result

    def combine(kind: type[arith.AddiOp | arith.MuliOp], a: SSAValue, b: SSAValue) -> SSAValue:
        body.add_op(op := kind(a, b))
        return op.result

    body.add_op(index := linalg.ops.IndexOp(dim))
    value: SSAValue = index.result
    if loop.step != 1:
        value = combine(arith.MuliOp, value, constant(loop.step))
    if loop.lower.constant:
        value = combine(arith.AddiOp, value, constant(loop.lower.constant))
    for atom, coefficient in loop.lower.terms.items():
        if not isinstance(atom, SSAValue):
            raise NotRaisable("it computes with a loop variable that starts at a memref's length")
        value = combine(arith.AddiOp, value, combine(arith.MuliOp, atom, constant(coefficient)))
    return value
