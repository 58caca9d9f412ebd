"""Sizes and offsets as linear forms, traced back through the ops that only pass them on."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, cast

from xdsl.dialects.builtin import IndexType, IntegerAttr, i64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilesat.analysis.effects import integer_constant
from tilesat.analysis.linear import Linear
from tilesat.ir import shapes
from tilesat.ir.builder import INDEX, Builder, Index
from tilesat.ir.location import error_at
from tilesat.ir.mixed import Mixed, join, segments, slice_of

# Its atoms are index values of the program and `SizeOf`s. Inside a map there are more kinds.
if TYPE_CHECKING:
    Size = Linear[Any]
else:
    Size = Linear  # a subscripted class is slow to call

Shape = tuple[Size, ...]

_DEEPEST_SUM = 32  # below that many ops, a value counts as an atom


@dataclass(frozen=True)
class SizeOf:
    """The length of one dynamic axis of a tensor or memref."""

    value: SSAValue
    axis: int
    expected: tuple[int, ...] = field(default=(), compare=False)  # in each call that is expected


def estimated(size: Size, unknown: int, call: int = -1) -> int:
    """The size for a cost model, in the last of the expected calls or in another.

    An atom of which nothing is expected counts as `unknown`.
    """
    if not size.terms:
        return max(0, size.constant)
    values = ((getattr(atom, "expected", ()) or None, c) for atom, c in size.terms.items())
    total = size.constant + sum((known[call] if known else unknown) * c for known, c in values)
    return total if total > 0 else unknown


def volume(shape: Iterable[Size], unknown: int) -> int:
    return math.prod(estimated(size, unknown) for size in shape)


def product(factors: Iterable[Size]) -> Size | None:
    """None if two of them are dynamic."""
    result: Size | None = Linear(1)
    for factor in factors:
        result = result and result.times(factor)
    return result


def groups_of(reshape: Operation) -> list[list[int]]:
    listed = cast(Iterable[Iterable[IntegerAttr]], reshape.properties["reassociation"])
    return [[axis.value.data for axis in group] for group in listed]


def padding_of(pad: Operation) -> tuple[tuple[Mixed, ...], tuple[Mixed, ...]]:
    _, low, high = segments(pad)
    return join(pad.properties["static_low"], low), join(pad.properties["static_high"], high)


def kept_axes(op: Operation, part: SSAValue) -> list[int]:
    """The axes of a slice that `part` has. It may lack some of size 1."""
    shape, kept = shapes.shape(part.type), list[int]()
    for axis, size in enumerate(slice_of(op)[1]):
        if size != 1 or shape[len(kept) : len(kept) + 1] == (1,):
            kept.append(axis)
    return kept


def integer_property(op: Operation, name: str) -> int:
    return cast(IntegerAttr, op.properties[name]).value.data


class Sizes:
    """Remembers what it has traced, so that a long chain of ops is walked once."""

    def __init__(self, expect: Sequence[Sequence[int]] = ()) -> None:
        """`expect` has some calls: the size of every `?` of a function's arguments, or of each."""
        self._expect = sorted(expect, key=math.prod)
        self._shapes: dict[SSAValue, Shape] = {}

    def shape(self, value: SSAValue) -> Shape:
        if value not in self._shapes:
            fixed = shapes.shape(value.type)
            traced = self._traced(value) if None in fixed and isinstance(value, OpResult) else None
            self._shapes[value] = tuple(
                Linear(n)
                if n is not None
                else (traced and traced[axis])
                or Linear.atom(SizeOf(value, axis, self._expected(value, axis)))
                for axis, n in enumerate(fixed)
            )
        return self._shapes[value]

    def _expected(self, value: SSAValue, axis: int) -> tuple[int, ...]:
        block = value.owner
        if (
            not self._expect
            or not isinstance(block, Block)
            or not isinstance(block.parent_op(), FuncOp)
        ):
            return tuple(call[0] for call in self._expect if all(len(c) == 1 for c in self._expect))
        dynamic: list[tuple[SSAValue, int]] = [
            (a, n)
            for a in block.args
            for n, size in enumerate(shapes.shape(a.type))
            if size is None
        ]
        for call in self._expect:
            if len(call) not in (1, len(dynamic)):
                raise error_at(
                    cast(Operation, block.parent_op()),
                    f"expect has {len(call)} sizes in a call, but there are {len(dynamic)} `?`",
                )
        return tuple(call[dynamic.index((value, axis)) % len(call)] for call in self._expect)

    def of(self, item: Mixed, depth: int = 0) -> Size:
        """The value of an index."""
        if isinstance(item, int):
            return Linear(item)
        if (number := integer_constant(item)) is not None:
            return Linear(number)
        found = None
        if isinstance(item, OpResult) and depth < _DEEPEST_SUM:
            found = self._computed(item.op, depth + 1)
        return found or Linear.atom(item)

    def _computed(self, op: Operation, depth: int) -> Size | None:
        if op.name in ("tensor.dim", "memref.dim"):
            shape, axis = self.shape(op.operands[0]), integer_constant(op.operands[1])
            return shape[axis] if axis is not None and axis in range(len(shape)) else None
        if op.name == "arith.index_cast" and op.operands[0].type == i64:
            return self._wide(op.operands[0], depth)
        if op.name in ("arith.addi", "arith.subi", "arith.muli"):
            left, right = (self.of(value, depth) for value in op.operands)
            if op.name == "arith.muli":
                return left.times(right)
            return left + right if op.name == "arith.addi" else left - right
        return None

    def _wide(self, value: SSAValue, depth: int = 0) -> Size | None:
        """The value of an `i64` that is a constant, or was an index."""
        maker = value.owner
        if isinstance(maker, Operation) and maker.name == "arith.index_cast":
            return self.of(maker.operands[0], depth)
        return (
            self.of(value)
            if integer_constant(value) is not None or value.type == IndexType()
            else None
        )

    def _traced(self, result: OpResult) -> list[Size | None] | None:
        op = result.op
        match op.name:
            case "tensor.empty" | "memref.alloc" | "memref.alloca":
                given = iter(op.operands)
                return [
                    None if n else self.of(next(given) if n is None else 0)
                    for n in shapes.shape(result.type)
                ]
            case "tensor.cast" | "memref.cast":
                return list(self.shape(op.operands[0])) or None
            case "tensor.insert_slice" | "tensor.insert":
                return list(self.shape(op.operands[1]))
            case "tensor.extract_slice" | "memref.subview":
                return [self.of(slice_of(op)[1][axis]) for axis in kept_axes(op, result)]
            case "tensor.expand_shape":
                return [
                    self.of(n) for n in join(op.properties["static_output_shape"], op.operands[1:])
                ]
            case "tensor.collapse_shape":
                source = self.shape(op.operands[0])
                return [product(source[axis] for axis in group) for group in groups_of(op)]
            case "tensor.reshape":
                listed = op.operands[1].owner
                if isinstance(listed, Operation) and listed.name == "tensor.from_elements":
                    return [self._wide(value) for value in listed.operands]
            case "tensor.pad":
                sides = zip(self.shape(op.operands[0]), *padding_of(op), strict=True)
                return [size + self.of(low) + self.of(high) for size, low, high in sides]
            case "tensor.concat":
                axis, parts = integer_property(op, "dim"), list(map(self.shape, op.operands))
                total = sum((part[axis] for part in parts[1:]), parts[0][axis])
                return [*parts[0][:axis], total, *parts[0][axis + 1 :]]
        if op.dialect_name() == "linalg":
            is_relayout = op.name in ("linalg.pack", "linalg.unpack")
            return list(
                self.shape(op.operands[1 if is_relayout else result.index - len(op.results)])
            )
        return None


def write_size(code: Builder, size: Size, values: dict[Any, SSAValue]) -> SSAValue:
    """Compute `size`. `values` has what stands for an atom, or for the array that it measures."""

    def atom_value(atom: Any) -> SSAValue:
        if atom in values or not isinstance(atom, SizeOf):
            return values.get(atom, atom)
        array = values.get(atom.value, atom.value)
        name, axis = f"{array.type.name}.dim", code.number(atom.axis)
        return code.once((name, array, axis), lambda: code.value(name, [array, axis], INDEX))

    terms = [(Index(atom_value(atom)), factor) for atom, factor in size.terms.items()]
    return code.index(code.sum(terms, size.constant))
