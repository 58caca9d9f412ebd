"""Giving tensors and memrefs their storage, and recording the kernels that fill it."""

import re
from collections.abc import Sequence
from typing import NamedTuple, cast

from xdsl.dialects import memref
from xdsl.dialects.builtin import AnyFloat, MemRefType, f16, f32
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.effects import has_static_shape
from tilesat.analysis.linear import Linear
from tilesat.egraph.wafer.bodies import body_of
from tilesat.egraph.wafer.kernels import Access, Array, Kernel, KernelOp, Program, identity
from tilesat.ir.location import error_at
from tilesat.ir.shapes import element_type


class View(NamedTuple):
    """A tensor or memref that is part of an array. The loops of `access` are the view's axes."""

    access: Access
    shape: tuple[int, ...]

    @property
    def is_whole(self) -> bool:
        array, _, position = self.access
        return self.shape == array.shape and position == identity(len(self.shape))

    def part(self, index: Sequence[Linear[int]], shape: Sequence[int]) -> "View":
        return View(self.access.through(index), tuple(shape))


class Splat(NamedTuple):
    """A tensor that needs no storage: all its elements are one scalar, or are undefined."""

    value: SSAValue | None


def shape_of(value: SSAValue, op: Operation) -> tuple[int, ...]:
    """The shape of a tensor or memref that a wafer can hold."""
    if not has_static_shape(value.type):
        raise error_at(op, f"has a {value.type}; a PE has no heap, so give it a static shape")
    shape = cast(MemRefType, value.type).get_shape()
    if element_type(value.type) not in (f32, f16) or 0 in shape:
        raise error_at(op, f"has a {value.type}; this target takes non-empty arrays of f32 and f16")
    return shape


def plain(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)


class Recorder:
    """Appends allocations and kernels to a block of the program's function."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.block = program.function.body.block

    def register(self, buffer: SSAValue, name: str) -> View:
        """A new array, whose root is `buffer`."""
        type_ = cast(MemRefType[AnyFloat], buffer.type)
        array = Array(plain(name), type_.get_shape(), type_.element_type, [buffer])
        self.program.arrays[buffer] = array
        return whole(array, buffer)

    def allocate(self, like: SSAValue, op: Operation, shape: Sequence[int] | None = None) -> View:
        own = shape_of(like, op)
        type_ = MemRefType(element_type(like.type), own if shape is None else shape)
        self.block.add_op(allocation := memref.AllocOp([], [], type_))
        allocation.memref.name_hint = like.name_hint
        return self.register(allocation.memref, like.name_hint or "array")

    def kernel(
        self,
        name: str,
        op: Operation,
        extents: Sequence[int],
        inputs: Sequence[Access],
        output: Access,
        body: Block,
        start: SSAValue | None = None,
    ) -> Kernel:
        self.block.add_op(marker := KernelOp())
        loops = tuple(map(range, extents))
        kernel = Kernel(plain(name), marker, op, loops, tuple(inputs), output, body, start)
        self.program.kernels.append(kernel)
        return kernel

    def assign(self, name: str, op: Operation, target: View, source: View | Splat) -> None:
        """Copy a tensor, or fill."""
        element = target.access.array.element
        if isinstance(source, View) and source != target:
            body = body_of([element, element], lambda block, value, old: value)
            self.kernel(name, op, target.shape, [source.access], target.access, body)
        elif isinstance(source, Splat) and (scalar := source.value) is not None:
            body = body_of([element], lambda block, old: scalar)
            self.kernel(name, op, target.shape, [], target.access, body)


def whole(array: Array, buffer: SSAValue) -> View:
    return View(Access(array, buffer, identity(len(array.shape))), array.shape)
