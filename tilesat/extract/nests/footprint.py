"""The part of an operand that a box of iterations touches, for many boxes at once."""

from dataclasses import dataclass
from math import gcd

import numpy as np
from numpy.typing import NDArray

from tilesat.egraph.nests.kernel import Kernel, Operand
from tilesat.targets import CpuTarget

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


@dataclass(frozen=True)
class Footprint:
    """Each array has an entry for each box."""

    bytes: Floats  # in whole cache lines
    rows: Floats  # contiguous stretches
    heads: Floats  # the lines at the starts of the rows
    pages: Floats
    crowding: Floats  # [cache, box]: bytes over the share of the cache's sets that they fall in
    repeats: Floats  # how often the box is visited along the loops that the operand ignores
    visits: Floats  # and in all


def footprint(
    kernel: Kernel, target: CpuTarget, operand: Operand, boxes: Integers, packed: bool
) -> Footprint:
    """`boxes` has the extents of one box a row."""
    costs, trips = target.costs, np.array(kernel.extents) / boxes
    inside = np.array([dim in operand.dims for dim in range(len(kernel.extents))])
    repeats = np.ceil(trips[:, ~inside]).prod(axis=1)
    visits = repeats * trips[:, inside].prod(axis=1)
    ones, line, page = np.ones(len(boxes)), target.line_bytes, target.page_bytes
    if packed:
        size = boxes[:, inside].prod(axis=1, dtype=float) * operand.bytes
        spread = np.tile(size, (len(target.caches), 1))
        return Footprint(size, ones, ones, size / page, spread, repeats, visits)

    # From the innermost axis outward, an axis either lengthens the rows or makes more of them.
    length, rows, spacing = ones * operand.bytes, ones, np.zeros(len(boxes), np.int64)
    for stride, count in _axes(operand, boxes, line):
        joins = (rows == 1) & (stride <= np.maximum(length, line))
        length = np.where(joins, length + (count - 1) * stride, length)
        rows = np.where(joins, rows, rows * count)
        spacing = np.where(joins | (count == 1), spacing, np.gcd(spacing, stride))
    length = np.maximum(line, length + costs.misalignment * np.minimum(length, line))
    size = rows * length
    heads = rows / (line / length + 1 / costs.head_lines)
    pages = rows * np.minimum(1.0, spacing / page) + size / page

    # Rows that lie a large power of two apart compete for a few sets.
    crowding = []
    for level, cache in enumerate(target.caches):
        way = max(line, cache.size // cache.ways)
        # Beyond the first cache, pages land anywhere, unless the array is on huge ones.
        apart = np.where(spacing == 0, 1, np.gcd(spacing, gcd(way, page) if level else way))
        apart = apart * (1.0 if level else costs.l1_conflicts)
        if level == 1 and size[0] >= costs.huge_array:
            apart = np.maximum(apart, costs.l2_conflicts * np.gcd(spacing, way) * (spacing > 0))
        crowding.append(size * np.maximum(1.0, apart / length))
    return Footprint(size, rows, heads, pages, np.array(crowding), repeats, visits)


def _axes(operand: Operand, boxes: Integers, line: int) -> list[tuple[int, Floats]]:
    """The stride in bytes of each axis, smallest first, with the indices that each box covers."""
    found = []
    for position, axis in enumerate(reversed(operand.axes)):
        if not axis.terms:
            continue
        unknown = line * (1025**position + 2)  # a dynamic stride: far, and no power of two
        stride = unknown if axis.stride is None else abs(axis.stride) * operand.bytes
        unit = gcd(*(coefficient for _, coefficient in axis.terms))
        span = 1.0 + sum(abs(c) // unit * (boxes[:, dim] - 1.0) for dim, c in axis.terms)
        points = boxes[:, [dim for dim, _ in axis.terms]].prod(axis=1, dtype=float)
        found.append((min(stride * unit, 2**60), np.minimum(span, points)))
    return sorted(found, key=lambda pair: pair[0])
