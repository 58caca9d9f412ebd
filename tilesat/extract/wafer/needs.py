"""The layout that a kernel needs each operand in, given its nest and its tile."""

from typing import NamedTuple

from tilesat.egraph.wafer.facts import long_axes, streams
from tilesat.egraph.wafer.kernels import Kernel
from tilesat.extract.wafer.graph import Nest, Tile
from tilesat.extract.wafer.layouts import EVERY, PARTIAL, Share


class Need(NamedTuple):
    shares: tuple[Share, Share]
    """Of an output, PARTIAL along a side over which a reduction is split."""
    streamed: tuple[int, ...] = ()
    """The sides along which its blocks are sent round by round."""


def need_of(kernel: Kernel, nest: Nest, operand: int) -> Need:
    aligned, is_output = kernel.aligned[operand], operand == len(kernel.inputs)
    lacking = PARTIAL if is_output else EVERY
    shares = [s if isinstance(s, str) else aligned.get(s, lacking) for s in nest.shares]
    streamed: tuple[int, ...] = ()
    if nest.streamed is not None and not is_output and streams(kernel, operand, nest.streamed):
        streamed = tuple(side for side in (0, 1) if shares[side] == EVERY)
        shares = [aligned[nest.streamed] if share == EVERY else share for share in shares]
    return Need((shares[0], shares[1]), streamed)


def minor_for(kernel: Kernel, tile: Tile, operand: int) -> int | None:
    """The axis that has to be contiguous, or None if any may."""
    access = kernel.accesses[operand]
    axes = long_axes(access.array) or [0]
    if len(axes) == 1:
        return axes[0]
    along = [a for a in axes if tile.is_packed and tile.loops[-1] in access.position[a].terms]
    return along[-1] if along else None


def reads_output(kernel: Kernel) -> bool:
    """Whether what the output held before matters: to the body, or where it is not written."""
    if kernel.output is None or kernel.start is not None:
        return False
    shape, axes = kernel.output.array.shape, kernel.aligned[-1]
    whole = {axis for loop, axis in axes.items() if kernel.loops[loop] == range(shape[axis])}
    is_covered = whole.issuperset(long_axes(kernel.output.array))
    return kernel.body.args[-1].first_use is not None or not is_covered
