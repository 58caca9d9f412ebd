"""Alias analysis: which memrefs, or stencil fields, may be the same buffer.

A view belongs to the buffer of its source. A value that a loop, a branch or a `select` passes on is
followed back to the values that it may be. Two values are followed back together, so that a loop
which swaps two buffers is seen to keep them distinct within each iteration:

    scf.for ... iter_args(%old = %a, %new = %b) { ...  scf.yield %new, %old }

Here `%old` may be `%a` or `%b`, but it is never `%new`.
"""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations
from typing import cast

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, IntegerAttr
from xdsl.ir import Block, BlockArgument, Operation, OpResult, SSAValue

from tilesat.analysis import effects
from tilesat.analysis.effects import Effect
from tilesat.analysis.symbols import Symbols

_FOR_LOOPS = ("scf.for", "affine.for")
_FIELD_CASTS = ("stencil.cast", "stencil.external_load")


class Kind(Enum):
    PRIVATE = auto()  # an allocation that never escapes
    ESCAPED = auto()  # any other allocation
    GLOBAL = auto()
    CONSTANT = auto()  # a global that nothing may write
    ARGUMENT = auto()
    APART = auto()  # an argument under the `noalias` option: apart from the other arguments
    RESTRICT = auto()  # an argument with `llvm.noalias`: apart from globals too
    UNKNOWN = auto()  # carried by a loop, selected, returned by a call...

    def may_overlap(self, other: "Kind") -> bool:
        """Whether a write to a buffer of one kind may change a different buffer of the other."""
        kinds = {self, other}
        if Kind.UNKNOWN in kinds:
            return kinds.isdisjoint((Kind.PRIVATE, Kind.CONSTANT))
        return kinds in ({Kind.ARGUMENT}, {Kind.ARGUMENT, Kind.GLOBAL}, {Kind.APART, Kind.GLOBAL})


@dataclass(eq=False, frozen=True)
class Buffer:
    """What a memref is a view of."""

    kind: Kind
    value: SSAValue | None = None


ANYTHING = Buffer(Kind.UNKNOWN)
"""What a call or an unknown op touches."""


class Aliases:
    """The alias facts of one module, while it does not change.

    `noalias` promises that callers from outside the module pass distinct buffers.
    """

    def __init__(self, noalias: bool) -> None:
        self._noalias = noalias
        self._buffers: dict[Hashable, Buffer] = {}
        self._symbols: Symbols | None = None
        self._apart: dict[Operation, bool] = {}
        self._escapes: dict[SSAValue, int] = {}  # from which op of its block on
        self._order: dict[Operation, int] = {}  # within its block
        self._defined: dict[SSAValue, int] = {}  # within the module
        self._verdicts: dict[tuple[Buffer, Buffer, bool], bool] = {}

    def may_alias(self, first: SSAValue, second: SSAValue) -> bool:
        """Whether the two may share memory. If both are in scope at some point, then there."""
        return self.may_overlap(self.buffer(first), self.buffer(second))

    def may_overlap(self, first: Buffer, second: Buffer) -> bool:
        if first is second:
            return True
        if not first.kind.may_overlap(second.kind):
            return False
        if Kind.UNKNOWN not in (first.kind, second.kind) or ANYTHING in (first, second):
            return True
        together = self._are_in_scope_together(_value(first), _value(second))
        if (first, second, together) not in self._verdicts:
            self._verdicts[first, second, together] = self._may_meet(first, second, together)
        return self._verdicts[first, second, together]

    def buffer(self, memref: SSAValue) -> Buffer:
        views = []
        while memref not in self._buffers and is_view(memref):
            views.append(memref)
            memref = cast(OpResult, memref).op.operands[0]
        if memref not in self._buffers:
            key: Hashable = memref
            if isinstance(memref, OpResult) and memref.op.name == "memref.get_global":
                key = memref.op.properties["name"]
            self._buffers[memref] = self._buffers.setdefault(
                key, Buffer(self._kind(memref), memref)
            )
        self._buffers.update(dict.fromkeys(views, self._buffers[memref]))
        return self._buffers[memref]

    def is_out_of_reach(self, buffer: Buffer, op: Operation) -> bool:
        """Whether `op` is over before an allocation first escapes, and so cannot get hold of it."""
        if buffer.kind is not Kind.ESCAPED:
            return False
        allocation = cast(OpResult, buffer.value)
        position = self._position(op, allocation.op)
        return position is not None and position < self._escapes[allocation]

    def symbols(self, op: Operation) -> Symbols:
        self._symbols = self._symbols or Symbols(op)
        return self._symbols

    def _may_meet(self, first: Buffer, second: Buffer, together: bool) -> bool:
        """Follow both back to where they come from, always stepping back the later one."""
        seen, pairs = set(), [(first, second)]
        while pairs:
            a, b = pairs.pop()
            verdict = a is b or self._verdicts.get((a, b, together))
            if verdict:
                return True
            if verdict is False or (a, b) in seen:
                continue
            seen.add((a, b))
            x, y = _value(a), _value(b)
            from_a, from_b = (list(map(self.buffer, _sources(value))) for value in (x, y))
            if from_a and from_b and together and x.owner is y.owner:
                pairs += zip(from_a, from_b, strict=True)
            elif from_a and (not from_b or self._number(x) > self._number(y)):
                pairs += [(source, b) for source in from_a]
            elif from_b:
                pairs += [(a, source) for source in from_b]
            elif a.kind.may_overlap(b.kind):
                return True
        self._verdicts.update(((a, b, together), False) for a, b in seen)
        return False

    def _are_in_scope_together(self, first: SSAValue, second: SSAValue) -> bool:
        """If not, the two may belong to different iterations of a loop."""
        if not (_sources(first) and _sources(second)):
            return False
        early, late = (_block(value) for value in sorted((first, second), key=self._number))
        return early.is_ancestor(late)

    def _number(self, value: SSAValue) -> int:
        """Values are numbered in the order that they are computed."""
        if value not in self._defined:
            root = cast(Operation, _block(value).get_toplevel_object())
            self._defined = {each: number for number, each in enumerate(_definitions(root))}
        return self._defined[value]

    def _position(self, op: Operation, beside: Operation) -> int | None:
        """Which op of the block of `beside` holds `op`."""
        block = cast(Block, beside.parent)
        if beside not in self._order:
            self._order.update((each, i) for i, each in enumerate(block.ops))
        holder = block.find_ancestor_op_in_block(op)
        return None if holder is None else self._order.get(holder)

    def _kind(self, memref: SSAValue) -> Kind:
        if isinstance(memref, OpResult):
            if effects.effect(memref.op) is Effect.ALLOCATE or memref.op.name == "stencil.alloc":
                positions = [self._position(op, memref.op) or 0 for op in _escapes(memref)]
                self._escapes[memref] = min(positions, default=0)
                return Kind.ESCAPED if positions else Kind.PRIVATE
            if memref.op.name != "memref.get_global":
                return Kind.UNKNOWN
            return Kind.CONSTANT if self.symbols(memref.op).is_constant(memref.op) else Kind.GLOBAL
        argument = cast(BlockArgument, memref)
        function = argument.block.parent_op()
        if function is None or function.name != "func.func":
            return Kind.UNKNOWN
        if argument.block is not function.regions[0].first_block:
            return Kind.UNKNOWN
        attributes = cast("ArrayAttr[DictionaryAttr] | None", function.properties.get("arg_attrs"))
        mark = attributes.data[argument.index].data.get("llvm.noalias") if attributes else None
        if mark is not None and not (isinstance(mark, IntegerAttr) and not mark.value.data):
            return Kind.RESTRICT
        is_apart = self._noalias and self._has_distinct_arguments(function)
        return Kind.APART if is_apart else Kind.ARGUMENT

    def _has_distinct_arguments(self, function: Operation) -> bool:
        """`noalias` vouches for callers outside the module. Those in it have to show as much."""
        if function not in self._apart:
            self._apart[function] = False
            self._apart[function] = all(
                map(self._passes_distinct, self.symbols(function).users(function))
            )
        return self._apart[function]

    def _passes_distinct(self, call: Operation) -> bool:
        pairs = combinations(filter(is_buffer, call.operands), 2)
        return call.name == "func.call" and not any(self.may_alias(a, b) for a, b in pairs)


def is_buffer(value: SSAValue) -> bool:
    return effects.is_memref(value.type) or value.type.name == "stencil.field"


def is_view(value: SSAValue) -> bool:
    return isinstance(value, OpResult) and effects.info(value.op.name).is_view


def roots(buffer: SSAValue) -> list[SSAValue]:
    """The arguments, allocations and memref views that a memref or a field may be."""
    found = {buffer: None}
    pending = [buffer]
    while pending:
        new = [source for source in _sources(pending.pop()) if source not in found]
        found.update(dict.fromkeys(new))
        pending += new
    return [value for value in found if not _sources(value)]


def _sources(value: SSAValue) -> list[SSAValue]:
    """The values that are passed on as `value`.

    For the results of one op, or the arguments of one block, item `i` of each list is passed on
    along the same edge of control flow.
    """
    if isinstance(value, BlockArgument):
        loop = value.block.parent_op()
        if loop is not None and loop.name in _FOR_LOOPS and value.index:
            return _sources(loop.results[value.index - 1])
        if loop is not None and loop.name == "scf.while":
            if value.block is loop.regions[1].block:
                return _sources(loop.results[value.index])
            return [loop.operands[value.index], _yielded(loop, 1)[value.index]]
    elif isinstance(value, OpResult):
        op = value.op
        if op.name in _FIELD_CASTS:
            return [op.operands[0]]
        if op.name == "arith.select":
            return list(op.operands[1:])
        if op.name in _FOR_LOOPS:
            return [op.operands[value.index - len(op.results)], _yielded(op, 0)[value.index]]
        if op.name in ("scf.if", "affine.if"):
            return [_yielded(op, 0)[value.index], _yielded(op, 1)[value.index]]
        if op.name == "scf.while":
            return [_yielded(op, 0)[value.index + 1]]
    return []


def _yielded(op: Operation, region: int) -> list[SSAValue]:
    return list(cast(Operation, op.regions[region].block.last_op).operands)


def _value(buffer: Buffer) -> SSAValue:
    return cast(SSAValue, buffer.value)


def _block(value: SSAValue) -> Block:
    return value.owner if isinstance(value.owner, Block) else cast(Block, value.owner.parent)


def _definitions(op: Operation) -> Iterator[SSAValue]:
    for block in (block for region in op.regions for block in region.blocks):
        yield from block.args
        for inner in block.ops:
            yield from _definitions(inner)
    yield from op.results


def _escapes(allocation: OpResult) -> Iterator[Operation]:
    """The ops that get hold of an allocation in any way but to load, store or take a view.

    A use behind the border of an unknown op counts too, since that op may run it at any time.
    """
    home, pending = _outermost_block(allocation.op), [cast(SSAValue, allocation)]
    while pending:
        for use in pending.pop().uses:
            op = use.operation
            if _outermost_block(op) is not home:
                yield op
            elif effects.info(op.name).is_view and use.index == 0:
                pending.append(op.results[0])
            elif op.name != "memref.dim" and not _only_accesses(op, use.index):
                yield op


def _only_accesses(op: Operation, operand: int) -> bool:
    is_stored = operand == 0 and op.name in ("memref.store", "affine.store")
    return effects.effect(op) is Effect.ACCESS and not is_stored


def _outermost_block(op: Operation) -> Block | None:
    """The outermost block that `op` could be moved to."""
    while (parent := op.parent_op()) is not None and effects.is_transparent(parent):
        op = parent
    return op.parent
