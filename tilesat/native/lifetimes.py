"""Where each buffer is last used, and what is done to it: the static half of managing memory.

A value of memref or tensor type holds one reference to its allocation, unless it is a view,
which lives on the reference of its root. The emitter drops the reference after the last use.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from xdsl.ir import Block, Operation, OpResult, Region, SSAValue, Use

from tilesat.analysis.structured import structured
from tilesat.ir.mixed import slice_of
from tilesat.native.types import attribute, integers, is_buffer, is_tensor, shape_of

MEMREF_VIEWS = frozenset(
    f"memref.{name}"
    for name in (
        "subview", "view", "cast", "reinterpret_cast", "collapse_shape", "expand_shape", "reshape",
        "transpose", "memory_space_cast", "assume_alignment", "extract_strided_metadata",
    )
)  # fmt: skip

# Ops that never touch their operand's elements. Memory is freed after its last use, so a
# `dealloc` has nothing to do.
_SHAPE_ONLY = frozenset(
    ("memref.dim", "memref.rank", "memref.dealloc", "tensor.dim", "tensor.rank")
)

# Ops that only read their first operand.
_READERS = frozenset((
    "memref.load", "memref.copy", "memref.prefetch", "affine.load", "affine.prefetch",
    "affine.vector_load", "vector.load", "vector.maskedload", "vector.gather",
    "vector.transfer_read", "linalg.softmax", "linalg.pack", "linalg.unpack",
    "bufferization.clone", "bufferization.to_tensor",
))  # fmt: skip

_INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice")


def keeps_rows(extract: Operation) -> bool:
    """Whether the innermost elements of a slice are adjacent in its source."""
    shape = shape_of(extract.results[0].type)
    if not shape:
        return True
    last_is_kept = integers(extract, "static_sizes")[-1] != 1 or shape[-1] == 1
    return last_is_kept and integers(extract, "static_strides")[-1] == 1


def _is_slice(op: Operation) -> bool:
    return op.name == "tensor.extract_slice" and keeps_rows(op)


def _is_view(op: Operation) -> bool:
    return op.name in MEMREF_VIEWS or op.name == "tensor.cast" or _is_slice(op)


def _uses_through_views(value: SSAValue, but: Operation | None = None) -> Iterator[Use]:
    pending = [value]
    while pending:
        for use in pending.pop().uses:
            user = use.operation
            if user is but or user.name in _SHAPE_ONLY:
                continue
            if _is_view(user) and use.index == 0:
                pending.append(user.results[0])
            yield use


def escapes(memref: SSAValue) -> bool:
    """Whether `memref` may be reached by another name than that of a view."""
    for use in _uses_through_views(memref):
        user = use.operation
        if _is_view(user):
            continue
        inner = [arg for region in user.regions for block in region.blocks for arg in block.args]
        is_terminator = user.next_op is None
        if is_terminator or any(is_buffer(value.type) for value in (*user.results, *inner)):
            return True
    return False


def may_write(memref: SSAValue, functions: Mapping[str, Operation]) -> bool:
    """Whether anything may store to `memref`. An op that passes it on is assumed to."""
    pending, seen = [memref], {memref}
    while pending:
        for use in _uses_through_views(pending.pop()):
            user = use.operation
            if _is_view(user) or (user.name in _READERS and use.index == 0):
                continue
            if (view := structured(user)) and use.index < len(view.inputs):
                continue
            if user.name != "func.call":
                return True
            callee = functions.get(attribute(user, "callee").string_value())
            if callee is None or (entry := callee.regions[0].first_block) is None:
                return True
            if (parameter := entry.args[use.index]) not in seen:
                seen.add(parameter)
                pending.append(parameter)
    return False


class Lifetimes:
    """The analysis of one module, done as it is asked for."""

    def __init__(self) -> None:
        self._roots: dict[SSAValue, SSAValue] = {}
        self._uses: dict[Operation, dict[SSAValue, int]] = {}
        self._inserts: dict[Operation, Operation | None] = {}
        self._lent: set[Operation] = set()
        self._positions: dict[Block, dict[Operation, int]] = {}
        self._borrowed: dict[Operation, set[SSAValue]] = {}

    def borrowed(self, function: Operation) -> set[SSAValue]:
        """The memref arguments that need no reference, since nothing can keep them."""
        if function not in self._borrowed:
            self._borrowed[function] = {
                argument
                for argument in function.regions[0].blocks[0].args
                if is_buffer(argument.type)
                and not is_tensor(argument.type)
                and not escapes(argument)
            }
        return self._borrowed[function]

    def root(self, value: SSAValue) -> SSAValue:
        """The value whose reference keeps `value` alive."""
        chain = []
        while value not in self._roots and isinstance(value, OpResult):
            if not _is_view(value.op) or self.matching_insert(value.op):
                break
            chain.append(value)
            value = value.op.operands[0]
        root = self._roots.get(value, value)
        self._roots.update(dict.fromkeys(chain, root))
        return root

    def uses(self, op: Operation) -> Mapping[SSAValue, int]:
        """How often `op` and its regions use each root that is defined outside it."""
        if op not in self._uses:
            self.matching_insert(op)
            operands = [] if op.name in _SHAPE_ONLY else list(op.operands)
            if op in self._lent:
                del operands[1]  # the extract has taken the destination already
            found = self._uses[op] = defaultdict(int)
            for value in operands:
                if is_buffer(value.type):
                    found[self.root(value)] += 1
            for region in op.regions:
                for nested in (nested for block in region.blocks for nested in block.ops):
                    for root, count in self.uses(nested).items():
                        if _region_of(root) is not region:
                            found[root] += count
        return self._uses[op]

    def last_uses(self, block: Block) -> dict[SSAValue, Operation]:
        return {root: op for op in block.ops for root in self.uses(op)}

    def live_in(self, region: Region) -> dict[Block, set[SSAValue]]:
        """The roots that each block of a control-flow graph, or a block after it, needs."""
        live = {block: set[SSAValue]() for block in region.blocks}
        used = {block: set(self.last_uses(block)) for block in live}
        changed = True
        while changed:
            changed = False
            for block in reversed(live):
                successors = block.last_op.successors if block.last_op else ()
                needed = used[block].union(*(live[successor] for successor in successors))
                needed = {root for root in needed if _block_of(root) is not block}
                changed |= needed != live[block]
                live[block] = needed
        return live

    def matching_insert(self, extract: Operation) -> Operation | None:
        """The op that overwrites the very slice that `extract` takes, before anyone else reads it.

        Such a slice is lent: it is updated where it lies, and inserting it copies nothing.
        """
        if extract.name != "tensor.extract_slice":
            return None
        if extract not in self._inserts:
            insert = self._inserts[extract] = self._find_insert(extract)
            if insert:
                self._lent.add(insert)
        return self._inserts[extract]

    def _find_insert(self, extract: Operation) -> Operation | None:
        whole, start = extract.operands[0], self._position(extract, extract)
        if not _is_slice(extract) or not any(use.operation.name in _INSERTS for use in whole.uses):
            return None
        later = [
            (self._position(use.operation, extract), use)
            for use in _uses_through_views(whole, but=extract)
        ]
        if len(later) > 1 and any(use.operation.name == _INSERTS[1] for _, use in later):
            return None  # a forall's shared out has no count of references to reveal an alias
        later = [(position, use) for position, use in later if position > start]
        slice_uses = _uses_through_views(extract.results[0])
        needed_until = max((self._position(u.operation, extract) for u in slice_uses), default=0)
        for end, use in later:
            insert = use.operation
            if insert.name not in _INSERTS or use.index != 1 or insert.operands[1] is not whole:
                continue
            if not _same_slice(extract, insert) or not _runs_once_after(extract, insert):
                continue
            if needed_until <= end and all(other is use or at > end for at, other in later):
                return insert
        return None

    def _position(self, op: Operation | None, beside: Operation) -> int:
        """Of `op`, or the op around it, in the block of `beside`; -1 if it is elsewhere."""
        block = beside.parent
        while op is not None and op.parent is not block:
            op = op.parent_op()
        if op is None or block is None:
            return -1
        if block not in self._positions:
            self._positions[block] = {each: position for position, each in enumerate(block.ops)}
        return self._positions[block][op]


def _same_slice(extract: Operation, insert: Operation) -> bool:
    return slice_of(extract) == slice_of(insert)


def _runs_once_after(extract: Operation, insert: Operation) -> bool:
    if insert.name == "tensor.insert_slice":
        return insert.parent is extract.parent
    terminator = insert.parent_op()
    is_shared_out = (
        is_tensor(insert.operands[1].type) and insert.operands[1].owner is extract.parent
    )
    return is_shared_out and terminator is not None and terminator.parent is extract.parent


def _block_of(value: SSAValue) -> Block | None:
    return value.owner if isinstance(value.owner, Block) else value.owner.parent


def _region_of(value: SSAValue) -> Region | None:
    block = _block_of(value)
    return None if block is None else block.parent
