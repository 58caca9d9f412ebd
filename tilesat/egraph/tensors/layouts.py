"""The tensor ops that only move elements, as views and as windows to insert into."""

from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import NoneAttr, TensorType
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.tensors.access import ZERO, Access, axes, quotient, reshape
from tilesat.egraph.tensors.checks import Check, in_bounds
from tilesat.egraph.tensors.scalars import is_element
from tilesat.egraph.tensors.sizes import Shape, Size, Sizes, integer_property, kept_axes, padding_of
from tilesat.ir import shapes
from tilesat.ir.mixed import integers, slice_of


class Layout(NamedTuple):
    """An op's result as `parts` in windows of `whole`, then seen through `view`."""

    whole: SSAValue | None  # a tensor, a scalar to fill with, or None if the parts cover it
    shape: Shape  # of the whole
    parts: tuple[tuple[SSAValue, Access], ...] = ()
    view: Access | None = None

    def checks(self, op: Operation, sizes: Sizes) -> Iterator[Check]:
        for value, window in self.parts:
            for have, want in zip(sizes.shape(value), window.shape, strict=True):
                yield Check(op, "a part does not have the shape of its place", have, want)
        if op.name == "tensor.cast":
            for have, want in zip(self.shape, sizes.shape(op.results[0]), strict=True):
                yield Check(op, "the shape is not that of the result", have, want)
            return
        for access in (*(window for _, window in self.parts), *filter(None, [self.view])):
            for size in access.shape:
                yield Check(op, "a size is negative", ZERO, size, is_equality=False)
            for index, size in zip(access.indices, access.source, strict=True):
                yield from in_bounds(op, "it is out of bounds", index, access.shape, size)


def is_plain(value: SSAValue) -> bool:
    """Whether it is a ranked tensor of numbers that is not sparse, and not known to be empty."""
    type_ = value.type
    is_dense = isinstance(type_, TensorType) and isinstance(type_.encoding, NoneAttr)
    return is_dense and is_element(shapes.element_type(type_)) and 0 not in shapes.shape(type_)


def layout_of(op: Operation, sizes: Sizes) -> Layout | None:
    if not op.name.startswith(("tensor.", "linalg.pack", "linalg.unpack")) or not op.operands:
        return None
    tensors = [v for v in (*op.operands, *op.results) if isinstance(v.type, shapes.SHAPED)]
    if len(op.results) != 1 or not tensors or not all(map(is_plain, tensors)):
        return None
    first, result = op.operands[0], op.results[0]
    source, shape = sizes.shape(first), sizes.shape(result)
    if ZERO in (*source, *shape):
        return None
    match op.name:
        case "tensor.cast":
            return Layout(first, source, view=Access(source, shape, axes(shape)))
        case "tensor.splat" if len(op.operands) == 1:
            return Layout(first, shape)
        case "tensor.expand_shape" | "tensor.collapse_shape" | "tensor.reshape":
            view = reshape(source, shape)
            return Layout(first, source, view=view) if view else None
        case "tensor.extract":
            return Layout(
                first, source, view=Access(source, (), tuple(map(sizes.of, op.operands[1:])))
            )
        case "tensor.extract_slice" if _has_static_strides(op, sizes):
            return Layout(first, source, view=_slice(op, result, source, sizes))
        case "tensor.insert_slice" if _has_static_strides(op, sizes):
            return Layout(op.operands[1], shape, ((first, _slice(op, first, shape, sizes)),))
        case "tensor.pad" if (filler := _filler(op)) is not None:
            window = Access.box(shape, list(map(sizes.of, padding_of(op)[0])), source)
            return Layout(filler, shape, ((first, window),))
        case "tensor.concat":
            along, offsets, parts = integer_property(op, "dim"), [ZERO] * len(shape), []
            for part in op.operands:
                size = sizes.shape(part)[along]
                parts.append(
                    (part, Access.box(shape, offsets, (*shape[:along], size, *shape[along + 1 :])))
                )
                offsets[along] += size
            return Layout(None, shape, tuple(parts))
        case "linalg.pack" | "linalg.unpack":
            return _relayout(op, source, shape)
    return None


def _has_static_strides(op: Operation, sizes: Sizes) -> bool:
    return all(sizes.of(stride).static for stride in slice_of(op)[2])


def _slice(op: Operation, part: SSAValue, whole: Shape, sizes: Sizes) -> Access:
    offsets, lengths, strides = ([sizes.of(item) for item in items] for items in slice_of(op))
    kept = kept_axes(op, part)
    shape = tuple(lengths[number] for number in kept)
    steps = dict(zip(kept, axes(shape), strict=True))
    indices = (o + steps.get(n, ZERO) * strides[n].constant for n, o in enumerate(offsets))
    return Access(whole, shape, tuple(indices))


def _filler(pad: Operation) -> SSAValue | None:
    """What a pad fills with, if that is the same everywhere."""
    *ops, end = pad.regions[0].block.ops
    (value,) = end.operands
    is_constant = all(op.name == "arith.constant" for op in ops)
    return value if is_constant and value.owner is not pad.regions[0].block else None


def _relayout(op: Operation, source: Shape, shape: Shape) -> Layout | None:
    tiles = dict(
        zip(
            *(integers(op.properties[n]) for n in ("inner_dims_pos", "static_inner_tiles")),
            strict=True,
        )
    )
    is_pack = op.name == "linalg.pack"
    plain, packed = (source, shape) if is_pack else (shape, source)
    permutation = op.properties.get("outer_dims_perm")
    order = list((permutation and integers(permutation)) or range(len(plain)))
    if any(size.terms for size in (*plain, *packed)) or min(tiles.values(), default=1) < 1:
        return None
    if not is_pack:
        at = axes(plain)
        outer = [quotient(at[n], tiles.get(n, 1), plain) for n in range(len(plain))]
        inner = [at[n] - outer[n] * size for n, size in tiles.items()]
        return Layout(
            op.operands[0], source, view=Access(source, shape, (*(outer[n] for n in order), *inner))
        )
    at = axes(packed)
    within: dict[int, Size] = dict(zip(tiles, at[len(plain) :], strict=True))
    indices = tuple(
        at[order.index(n)] * tiles.get(n, 1) + within.get(n, ZERO) for n in range(len(plain))
    )
    covered = tuple(packed[order.index(n)] * tiles.get(n, 1) for n in range(len(plain)))
    view = Access(covered, shape, indices)
    if covered == plain:
        return Layout(op.operands[0], source, view=view)
    window = Access.box(covered, [ZERO] * len(plain), plain)
    return Layout(
        op.operands[2] if len(op.operands) > 2 else None, covered, ((op.operands[0], window),), view
    )
