"""Finding the loops and axes that can be cut into the same blocks.

A loop is aligned with an axis if the index is that loop plus a little, as in `a[i + 1]` or in
`image[row + tap]`. A PE that runs a block of the loop then needs the same block of the axis, and a
halo. An operand that is not aligned with a loop has to be whole wherever the loop is cut.
"""

from collections.abc import Hashable, Sequence

from networkx.utils import UnionFind

from tilesat.analysis.linear import Linear
from tilesat.egraph.wafer.kernels import Access, Kernel, Program, span

WIDEST_HALO = 16


def align(program: Program) -> None:
    """Fill in the `aligned`, `frames` and `halos` of the kernels and arrays."""
    arrays = list(dict.fromkeys(program.arrays.values()))
    sizes: dict[Hashable, int] = {(a, axis): n for a in arrays for axis, n in enumerate(a.shape)}
    halos = dict.fromkeys(sizes, (0, 0))
    together: UnionFind[Hashable] = UnionFind()
    for kernel in program.kernels:
        _align_kernel(kernel)
        sizes |= {(kernel, n): loop.stop for n, loop in enumerate(kernel.loops)}
        for operand, access in enumerate(kernel.accesses):
            for loop, axis in kernel.aligned[operand].items():
                together.union((kernel, loop), key := (access.array, axis))
                low, high = kernel.halo(operand, loop)
                halos[key] = max(halos[key][0], low), max(halos[key][1], high)
    frames: dict[Hashable, int] = {}
    for member, size in sizes.items():
        frames[together[member]] = max(size, frames.get(together[member], 0))
    for array in arrays:
        array.frames = tuple(frames[together[array, n]] for n in range(len(array.shape)))
        array.halos = tuple(halos[array, axis] for axis in range(len(array.shape)))
    for kernel in program.kernels:
        kernel.frames = tuple(frames[together[kernel, n]] for n in range(len(kernel.loops)))


def _align_kernel(kernel: Kernel) -> None:
    """Shift each loop so that it counts the indices of the output, or else of some input."""
    leading = [_leading_loops(access, kernel.loops) for access in kernel.accesses]
    shifts, extents = [0] * len(kernel.loops), list(map(len, kernel.loops))
    for access, axes in zip(kernel.accesses, leading, strict=True):  # the output is last, and wins
        for loop, axis in axes.items():
            shifts[loop] = max(access.position[axis].constant, 0)
            extents[loop] = access.array.shape[axis]
    index = [Linear(-shift, {loop: 1}) for loop, shift in enumerate(shifts)]
    kernel.loops = tuple(range(s, s + len(r)) for s, r in zip(shifts, kernel.loops, strict=True))
    kernel.inputs = tuple(access.through(index) for access in kernel.inputs)
    kernel.output = kernel.output and kernel.output.through(index)

    def is_near(access: Access, loop: int, axis: int, widest: int) -> bool:
        low, high = span(access.position[axis] - Linear.atom(loop), kernel.loops)
        is_as_long = abs(access.array.shape[axis] - extents[loop]) <= 2 * WIDEST_HALO
        return is_as_long and max(-low, high) <= widest

    kernel.aligned = tuple(
        {
            loop: axis
            for loop, axis in axes.items()
            if is_near(access, loop, axis, WIDEST_HALO if operand < len(kernel.inputs) else 0)
        }
        for operand, (access, axes) in enumerate(zip(kernel.accesses, leading, strict=True))
    )


def _leading_loops(access: Access, loops: Sequence[range]) -> dict[int, int]:
    """For each axis, the longest of the loops that step along it one element at a time."""
    found: dict[int, int] = {}
    for axis, form in enumerate(access.position):
        if steps := [loop for loop, coefficient in form.terms.items() if coefficient == 1]:
            found.setdefault(max(steps, key=lambda loop: len(loops[loop])), axis)
    return found
