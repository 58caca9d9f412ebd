"""The `memref` dialect."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.ir import Operation

from tilesat.ir.mixed import slice_of
from tilesat.ir.storage import ALIGNMENT
from tilesat.native import buffers
from tilesat.native.buffers import Buffer, Lowered
from tilesat.native.code import Code, Value, index
from tilesat.native.emitter import Emitter, lowers, terminator
from tilesat.native.lifetimes import escapes
from tilesat.native.ops import views
from tilesat.native.ops.elementwise import apply
from tilesat.native.types import (
    Unsupported,
    attribute,
    bits,
    byte_size,
    element_of,
    has_layout,
    integer,
    layout_of,
    llvm_type,
)

_STACK_BUDGET = 128 * 1024  # bytes for each function; the rest goes to the heap

# MLIR's AtomicRMWKind, in the order of its numbers, as the op that each kind applies.
COMBINERS = (
    "arith.addf", "arith.addi", "arith.andi", None, "arith.maximumf", "arith.maxnumf",
    "arith.maxsi", "arith.maxui", "arith.minimumf", "arith.minnumf", "arith.minsi", "arith.minui",
    "arith.mulf", "arith.muli", "arith.ori", "arith.xori",
)  # fmt: skip


@lowers("memref.alloc", "memref.alloca")
def _allocate(e: Emitter, op: Operation) -> Buffer:
    """Small buffers that stay in their block go on the stack, whichever op asks for them."""
    code, type = e.code, op.results[0].type
    element, sizes = llvm_type(element_of(type)), e.sizes(type, op.operands)
    alignment = max(integer(op, "alignment"), ALIGNMENT)
    offset, strides, extent = 0, buffers.row_major(code, sizes), sizes
    if has_layout(type):
        offset, static = layout_of(type)[0] or 0, layout_of(type)[1]
        strides = tuple(
            row if n is None else index(n) for n, row in zip(static, strides, strict=True)
        )
        if any(stride is not None and stride < 0 for stride in static):
            raise Unsupported("native code does not allocate with negative strides")
        extent = [code.add(code.dot(sizes, strides), offset + 1)]
    size = buffers.byte_count(code, element, extent).known
    fits = size is not None and 0 <= size <= _STACK_BUDGET - code.stack_bytes - alignment
    if fits and not escapes(op.results[0]):
        code.stack_bytes += (size or 0) + alignment
        memory = buffers.contiguous(code, element, code.slot(f"[{size} x i8]", alignment), extent)
        code.distinct.add(memory.origin)
    else:
        memory = e.allocate(element, extent, alignment)
    return replace(memory, offset=index(offset), sizes=tuple(sizes), strides=strides)


@lowers("memref.dealloc")
def _deallocate(e: Emitter, op: Operation) -> None:
    """Memory is freed after its last use, with or without this op."""


@lowers("memref.distinct_objects")
def _distinct(e: Emitter, op: Operation) -> list[Lowered]:
    return e.take_all(op.operands)


@lowers("memref.realloc")
def _reallocate(e: Emitter, op: Operation) -> Buffer:
    old = e.buffer(op.operands[0])
    new = e.allocate(
        old.element, e.sizes(op.results[0].type, op.operands[1:]), integer(op, "alignment")
    )
    common = (e.code.intrinsic("smin", old.sizes[0], new.sizes[0]),)
    buffers.copy_rows(e.code, replace(old, sizes=common), replace(new, sizes=common))
    return new


@lowers("memref.store")
def _store(e: Emitter, op: Operation) -> None:
    value, target, *indices = op.operands
    buffers.store(e.code, e.scalar(value), e.buffer(target), e.scalars(indices))


@lowers("memref.copy")
def _copy(e: Emitter, op: Operation) -> None:
    source, target = map(e.buffer, op.operands)
    e.require_equal(source.sizes, target.sizes, "the source and the target differ in shape")
    buffers.copy(e.code, source, target)


@lowers("memref.prefetch")
def _prefetch(e: Emitter, op: Operation) -> None:
    pointer = buffers.address(e.code, e.buffer(op.operands[0]), e.scalars(op.operands[1:]))
    hints = integer(op, "isWrite") & 1, integer(op, "localityHint"), integer(op, "isDataCache") & 1
    e.code.intrinsic("prefetch", pointer, *(Value("i32", str(h)) for h in hints), result="void")


@lowers("memref.subview")
def _subview(e: Emitter, op: Operation) -> Buffer:
    whole, type = e.buffer(op.operands[0]), op.results[0].type
    views.check_slice(e, op, whole)
    return buffers.conform(e.code, views.sliced(e, op, whole, type), type)


@lowers("memref.reinterpret_cast")
def _reinterpret(e: Emitter, op: Operation) -> Buffer:
    [offset], sizes, strides = map(e.mixed, slice_of(op))
    return views.reshaped(e, replace(e.buffer(op.operands[0]), offset=offset), sizes, strides)


@lowers("memref.collapse_shape")
def _collapse(e: Emitter, op: Operation) -> Buffer:
    return views.collapsed(e, op, e.buffer(op.operands[0]))


@lowers("memref.expand_shape")
def _expand(e: Emitter, op: Operation) -> Buffer:
    return views.expanded(e, op, e.buffer(op.operands[0]))


@lowers("memref.reshape")
def _reshape(e: Emitter, op: Operation) -> Buffer:
    return views.reshaped_by_operand(e, op, e.buffer(op.operands[0]))


@lowers("memref.transpose")
def _transpose(e: Emitter, op: Operation) -> Buffer:
    source = e.buffer(op.operands[0])
    order = [result.position for result in attribute(op, "permutation").data.results]
    sizes, strides = ([values[dim] for dim in order] for values in (source.sizes, source.strides))
    return views.reshaped(e, source, sizes, strides)


@lowers("memref.view")
def _view_bytes(e: Emitter, op: Operation) -> Buffer:
    source, shift, *dynamic = op.operands
    raw, type = e.buffer(source), op.results[0].type
    start = buffers.address(e.code, raw, [e.scalar(shift)])
    typed = buffers.contiguous(e.code, llvm_type(element_of(type)), start, e.sizes(type, dynamic))
    size, room = buffers.byte_count(e.code, typed.element, typed.sizes), raw.sizes[0]
    overruns = e.code.compare("ugt", size, e.code.subtract(room, e.scalar(shift)))
    e.reject_if(overruns, "the view does not fit in its bytes")
    return replace(typed, owner=raw.owner)


@lowers("memref.extract_strided_metadata")
def _metadata(e: Emitter, op: Operation) -> Sequence[Lowered]:
    source = e.buffer(op.operands[0])
    base = replace(source, offset=index(0), sizes=(), strides=())
    return [base, source.offset, *source.sizes, *source.strides]


@lowers("memref.extract_aligned_pointer_as_index")
def _pointer(e: Emitter, op: Operation) -> Value:
    return e.code.cast("ptrtoint", e.buffer(op.operands[0]).origin, "i64")


@lowers("memref.atomic_rmw")
def _atomic(e: Emitter, op: Operation) -> Value:
    value, target, *indices = op.operands
    combiner, operand = COMBINERS[integer(op, "kind")], e.scalar(value)
    return _update_atomically(
        e.code,
        e.buffer(target),
        e.scalars(indices),
        lambda old: apply(e, combiner, old, operand) if combiner else operand,
    )


@lowers("memref.generic_atomic_rmw")
def _generic_atomic(e: Emitter, op: Operation) -> Value:
    target, *indices = op.operands
    body = op.regions[0].block

    def update(old: Value) -> Value:
        e.run(body, [old])
        return e.scalar(terminator(body).operands[0])

    return _update_atomically(e.code, e.buffer(target), e.scalars(indices), update)


def _update_atomically(
    code: Code, target: Buffer, indices: Sequence[Value], update: Callable[[Value], Value]
) -> Value:
    """Replaces an element by `update` of it, and returns what it was."""
    size = byte_size(target.element)
    if bits(target.element) != 8 * size or size > 8:
        raise Unsupported(f"native code has no atomic update of {target.element}")
    word, pointer = f"i{8 * size}", buffers.address(code, target, indices)
    retry, done = code.label(), code.label()
    code.jump(retry)
    code.start(retry)
    seen = code.let(word, f"load atomic {word}, {pointer} monotonic, align {size}")
    old = code.cast("bitcast", seen, target.element)
    new = code.cast("bitcast", update(old), word)
    outcome = code.let(f"{{{word}, i1}}", f"cmpxchg {pointer}, {seen}, {new} acq_rel monotonic")
    code.branch(code.let("i1", f"extractvalue {outcome}, 1"), done, retry)
    code.start(done)
    return old
