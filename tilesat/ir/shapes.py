"""Shapes and layouts of tensors, memrefs and vectors. Here, None stands for a `?`."""

from collections.abc import Sequence

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntAttr,
    MemRefType,
    NoneAttr,
    ShapedType,
    StridedLayoutAttr,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
    VectorType,
)
from xdsl.ir import Attribute

from tilesat.ir.mixed import Mixed

Size = int | None
SHAPED = (TensorType, MemRefType, VectorType, UnrankedTensorType, UnrankedMemRefType)


def element_type(type: Attribute) -> Attribute:
    """The type of the elements; a scalar type is its own."""
    return type.element_type if isinstance(type, SHAPED) else type


def with_element_type(type: Attribute, element: Attribute) -> Attribute:
    if isinstance(type, VectorType):
        return VectorType(element, type.shape, type.scalable_dims)
    if isinstance(type, TensorType):
        return TensorType(element, type.shape, type.encoding)
    if isinstance(type, MemRefType):
        return MemRefType(element, type.shape, type.layout, type.memory_space)
    return UnrankedTensorType(element) if isinstance(type, UnrankedTensorType) else element


def static(items: Sequence[Mixed]) -> tuple[Size, ...]:
    return tuple(n if isinstance(n, int) and n != DYNAMIC_INDEX else None for n in items)


def shape(type: Attribute) -> tuple[Size, ...]:
    """The sizes of a ranked type; () for any other."""
    return static(type.get_shape()) if isinstance(type, ShapedType) else ()


def agree(first: Sequence[Size], second: Sequence[Size]) -> bool:
    """Whether two lists of sizes can be the same at run time."""
    return len(first) == len(second) and all(
        a is None or b is None or a == b for a, b in zip(first, second, strict=True)
    )


def _times(a: Size, b: Size) -> Size:
    if a == 0 or b == 0:
        return 0
    return None if a is None or b is None else a * b


def strides_and_offset(type: MemRefType) -> tuple[tuple[Size, ...], Size] | None:
    """In elements; None for a layout that is an affine map."""
    if isinstance(type.layout, StridedLayoutAttr):
        items = (*type.layout.strides, type.layout.offset)
        *given, offset = (item.data if isinstance(item, IntAttr) else None for item in items)
        return tuple(given), offset
    if not isinstance(type.layout, NoneAttr):
        return None
    return row_major(shape(type)), 0


def row_major(sizes: Sequence[Size]) -> tuple[Size, ...]:
    """The strides of an array without gaps."""
    strides: list[Size] = [1]
    for size in reversed(sizes):
        strides.append(_times(strides[-1], size or None))
    return tuple(reversed(strides[:-1]))


def slice_type(
    source: Attribute, offsets: Sequence[Mixed], sizes: Sequence[Mixed], steps: Sequence[Mixed]
) -> Attribute | None:
    """The type of a subview or an extract_slice that drops no dimension, if it has just one."""
    extents = [DYNAMIC_INDEX if size is None else size for size in static(sizes)]
    if isinstance(source, TensorType):
        return TensorType(source.element_type, extents, source.encoding)
    if not isinstance(source, MemRefType) or (layout := strides_and_offset(source)) is None:
        return None
    strides, offset = layout
    for start, stride in zip(static(offsets), strides, strict=True):
        skipped = _times(start, stride)
        offset = None if offset is None or skipped is None else offset + skipped
    scaled = [_times(step, stride) for step, stride in zip(static(steps), strides, strict=True)]
    strided = StridedLayoutAttr(scaled, offset)
    return MemRefType(source.element_type, extents, strided, source.memory_space)
