"""Which part of an array each PE holds, and where in its memory."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from tilesat.egraph.wafer.facts import long_axes
from tilesat.egraph.wafer.kernels import Array

Grid = tuple[int, int]
"""The PEs along x and along y. A side is an index into this."""
Share = int | str
"""What the PEs along a side each have: a block of that loop or axis, or one of these three."""
EVERY, FIRST, PARTIAL = "all", "first", "partial"


def spelled(shares: tuple[Share, Share]) -> str:
    return ",".join(share if isinstance(share, str) else f"d{share}" for share in shares)


class Layout(NamedTuple):
    shares: tuple[Share, Share]
    minor: int
    """The axis whose elements are adjacent."""

    def name(self, array: Array) -> str:
        return spelled(self.shares) + (f":d{self.minor}" if len(long_axes(array)) > 1 else "")

    def replaced(self, old: Share, new: Share) -> "Layout":
        x, y = (new if share == old else share for share in self.shares)
        return Layout((x, y), self.minor)


class Cut(NamedTuple):
    """A loop or an axis in `parts` blocks of `block` indices, the last of which may be unused."""

    block: int
    parts: int
    sides: tuple[int, ...]
    """Those along which a PE's position picks its block. With none, a stream's round does."""


def cut_of(shares: tuple[Share, Share], dimension: int, frame: int, grid: Grid) -> Cut | None:
    sides = tuple(side for side in (0, 1) if shares[side] == dimension and grid[side] > 1)
    parts = prod(grid[side] for side in sides)
    return Cut(-(-frame // parts), parts, sides) if sides else None


class Storage(NamedTuple):
    """The elements of an array on one PE. Index `i` of an axis is at `i - start of block + low`."""

    cuts: tuple[Cut | None, ...]
    lows: tuple[int, ...]
    extents: tuple[int, ...]
    strides: tuple[int, ...]
    size: int


def flat(size: int) -> Storage:
    return Storage((None,), (0,), (size,), (1,), size)


@lru_cache(maxsize=1 << 14)
def storage_of(array: Array, layout: Layout, grid: Grid) -> Storage:
    """Rows are padded to an even number of words, so that all start in the same memory banks."""
    axes = range(len(array.shape))
    cuts = [cut_of(layout.shares, axis, array.frames[axis], grid) for axis in axes]
    lows, extents, strides, size = [0] * len(axes), list(array.shape), [0] * len(axes), 1
    for axis in sorted(axes, key=lambda axis: (axis != layout.minor, -axis)):
        if cut := cuts[axis]:
            lows[axis], extents[axis] = array.halos[axis][0], cut.block + sum(array.halos[axis])
        if axis == layout.minor and extents[axis] > 1:
            extents[axis] += -extents[axis] % (8 // array.element_bytes)
        strides[axis], size = size, size * extents[axis]
    return Storage(tuple(cuts), tuple(lows), tuple(extents), tuple(strides), size)
