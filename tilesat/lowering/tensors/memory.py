"""Placing a region's temporary buffers in one arena, by when each is live."""

from collections.abc import Mapping
from math import prod

from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.extract.tensors.jobs import Buffer
from tilesat.ir.storage import ALIGNMENT

_SKEW = 3 * ALIGNMENT  # so that buffers whose sizes are powers of two start in different cache sets


def place(lives: Mapping[Buffer, tuple[int, int]]) -> tuple[dict[Buffer, int], int]:
    """The offset of each buffer of a static size, and the bytes of them all.

    `lives` has each one's first and last step. In that order, each takes the lowest gap that fits.
    """
    offsets: dict[Buffer, int] = {}
    live: list[tuple[int, int, int]] = []  # start, end, last step
    total = 0
    for buffer, (first, last) in sorted(lives.items(), key=lambda item: item[1][0]):
        size = prod(size.constant for size in buffer.shape) * bytes_of(buffer.element)
        size, start = -(-size // ALIGNMENT) * ALIGNMENT + _SKEW, 0
        live = sorted(block for block in live if block[2] >= first)
        for begin, end, _ in live:
            if start + size <= begin:
                break
            start = end
        offsets[buffer], total = start, max(total, start + size)
        live.append((start, start + size, last))
    return offsets, total
