"""Packing a constant operand while compiling, into the layout that its schedule reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.nest import LoopNest
from tilesat.lowering.nests.views import Layout


def constant_layout(kernel: Kernel, nest: LoopNest, number: int) -> Layout:
    """It covers the whole operand, and so depends on the register tile but on no cache tile."""
    whole = dict(enumerate(kernel.extents))
    return Layout(kernel, nest.tile, number, whole, spare=number in nest.prefetched)


def packed_shape(kernel: Kernel, nest: LoopNest, number: int) -> tuple[int, ...]:
    return tuple(constant_layout(kernel, nest, number).shape)


def pack(array: NDArray[Any], kernel: Kernel, nest: LoopNest, number: int) -> NDArray[Any]:
    """The values of the operand `number` in `packed_shape`, with zeros as padding.

    For a K×N matrix and a register tile 16 wide, packed[n // 16, k, n % 16] = array[k, n].
    """
    layout, axes = constant_layout(kernel, nest, number), kernel.operands[number].axes
    window = tuple(
        slice(axis.offset, axis.offset + (kernel.extents[axis.terms[0][0]] if axis.terms else 1))
        for axis in axes
    )
    extents = [kernel.extents[dim] for dim in layout.dims]
    values = array.reshape([axis.size or 0 for axis in axes])[window].reshape(extents)

    # Split each tiled dim into (tile, place in the tile). Any other dim is a single tile.
    sizes = [layout.cut.get(dim, kernel.extents[dim]) for dim in layout.dims]
    padding = [(0, -extent % size) for extent, size in zip(extents, sizes, strict=True)]
    values = np.pad(values, padding) if any(after for _, after in padding) else values
    pairs = zip(values.shape, sizes, strict=True)
    values = values.reshape([n for extent, size in pairs for n in (extent // size, size)])

    # The axes that the layout leaves out have one element.
    kept = [2 * layout.dims.index(dim) for dim in layout.cut]
    kept += [2 * layout.dims.index(dim) + 1 for dim in layout.inner]
    values = np.moveaxis(values, kept, range(len(kept))).reshape([values.shape[a] for a in kept])
    packed = np.zeros(layout.shape, array.dtype)
    packed[tuple(map(slice, values.shape))] = values
    return packed
