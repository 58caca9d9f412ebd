"""A stage: one structured computation, described apart from the ops that it came from.

A linalg op is one stage, a softmax is six, and a raised loop nest is one for each statement.
Describing them changes nothing in the module.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType
from xdsl.ir import Attribute, Block, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilesat.analysis.linear import Linear
from tilesat.analysis.structured import Structured
from tilesat.egraph.tensors.sizes import Shape, Size, Sizes, volume
from tilesat.ir import shapes


@dataclass(frozen=True, eq=False)
class Scratch:
    """A buffer between the stages of one op, such as an accumulator for each outer iteration."""

    element: Attribute
    shape: tuple[Size, ...]
    result: SSAValue | None = None  # the result of the nest that it ends up holding

    @property
    def type(self) -> MemRefType:
        sizes = [DYNAMIC_INDEX if size.static is None else size.static for size in self.shape]
        return MemRefType(self.element, sizes)


Array = SSAValue | Scratch
"""A memref, a tensor or a scratch buffer. As an input, a scalar too."""

MayAlias = Callable[[SSAValue, SSAValue], bool]


@dataclass(frozen=True)
class Range:
    """One axis of a window: `size` elements, `stride` apart along `axis` of the array."""

    axis: int
    size: Size
    stride: int = 1


@dataclass(frozen=True)
class Window:
    """The part of an array that an operand is. An axis may have no range, or several."""

    offsets: tuple[Size, ...]
    ranges: tuple[Range, ...]

    @staticmethod
    def whole(shape: Shape) -> Window:
        ranges = tuple(Range(axis, size) for axis, size in enumerate(shape))
        return Window((Linear(),) * len(shape), ranges)


@dataclass(frozen=True)
class Operand:
    array: Array
    window: Window
    map: AffineMap  # from the stage's dimensions to the window's ranges
    result: SSAValue | None = None  # the tensor that an output becomes

    def position(self, dim: int) -> int | None:
        """The range that `dim` alone indexes, if it indexes no other."""
        using = [n for n, expr in enumerate(self.map.results) if dim in expr.used_dims()]
        if len(using) == 1 and isinstance(self.map.results[using[0]], AffineDimExpr):
            return using[0]
        return None


@dataclass(frozen=True, eq=False)
class Stage:
    extents: tuple[Size, ...]
    is_reduction: tuple[bool, ...]
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    body: Block  # one argument for each operand; it may use values from around the op

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.inputs + self.outputs

    def points(self, unknown: int) -> int:
        return volume(self.extents, unknown)

    @cached_property
    def ordered_dims(self) -> list[int]:
        """The dimensions along which some element of an output is updated more than once."""
        return [
            dim
            for dim, extent in enumerate(self.extents)
            if extent.static != 1
            and (self.is_reduction[dim] or any(o.position(dim) is None for o in self.outputs))
        ]

    def captures(self) -> Iterator[SSAValue]:
        """The values from around the op that its body uses."""
        inside: set[SSAValue] = set(self.body.args)
        for op in self.body.walk():
            yield from (value for value in op.operands if value not in inside)
            inside.update(op.results)
            inside.update(a for region in op.regions for b in region.blocks for a in b.args)


def stage_of(view: Structured, sizes: Sizes) -> Stage | None:
    """The stage of a linalg op, or None if it indexes a vector or leaves a loop's length open."""
    arrays = view.inputs + view.outputs
    results = [None] * (len(arrays) - len(view.op.results)) + list(view.op.results)
    operands = tuple(
        Operand(array, Window.whole(sizes.shape(array)), indexing, result)
        for array, indexing, result in zip(arrays, view.maps, results, strict=True)
    )
    if any(len(operand.map.results) != len(operand.window.ranges) for operand in operands):
        return None
    extents = loop_extents(operands, len(view.is_reduction))
    if extents is None:
        return None
    inputs, outputs = operands[: len(view.inputs)], operands[len(view.inputs) :]
    return Stage(extents, view.is_reduction, inputs, outputs, view.body)


def loop_extents(operands: Iterable[Operand], rank: int) -> tuple[Size, ...] | None:
    """The length of each loop, from an axis that it alone indexes; a static one if there is one."""
    found: dict[int, Size] = {}
    for operand in operands:
        for expr, along in zip(operand.map.results, operand.window.ranges, strict=True):
            if isinstance(expr, AffineDimExpr) and (
                expr.position not in found or along.size.static is not None
            ):
                found[expr.position] = along.size
    return tuple(found[dim] for dim in range(rank)) if len(found) == rank else None


def array_shape(array: Array, sizes: Sizes) -> Shape:
    return array.shape if isinstance(array, Scratch) else sizes.shape(array)


def overlap(one: Array, other: Array, may_alias: MayAlias) -> bool:
    """Whether these are two different memrefs that may share memory."""
    if one is other or isinstance(one, Scratch) or isinstance(other, Scratch):
        return False
    return all(isinstance(a.type, MemRefType) for a in (one, other)) and may_alias(one, other)


def is_tensor(array: Array) -> bool:
    return isinstance(array.type, TensorType)


def is_shaped(array: Array) -> bool:
    return isinstance(array.type, TensorType | MemRefType)


def strides_of(array: Array) -> tuple[int | None, ...] | None:
    """None for a tensor, a scalar, or a memref whose layout is an affine map."""
    layout = shapes.strides_and_offset(array.type) if isinstance(array.type, MemRefType) else None
    return None if layout is None else layout[0]


def element_type(array: Array) -> Attribute:
    return shapes.element_type(array.type) if is_shaped(array) else array.type
