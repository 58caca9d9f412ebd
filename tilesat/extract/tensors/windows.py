"""How a kernel's operand is cut out of a buffer, so that a plain indexing map reads it."""

from dataclasses import dataclass
from typing import Literal

from tilesat.egraph.nests.kernel import SPACED
from tilesat.egraph.tensors.access import (
    ONE,
    ZERO,
    Axis,
    Quotient,
    atoms,
    axes_in,
    axis,
    bounds,
    steps_are_distinct,
)
from tilesat.egraph.tensors.sizes import Shape, Size
from tilesat.extract.tensors.jobs import Buffer, Use


@dataclass(frozen=True)
class Window:
    """A `subview` has an entry for each axis of the buffer. A `reinterpret_cast` has one offset."""

    buffer: Buffer
    kind: Literal["whole", "subview", "reinterpret_cast"]
    offsets: Shape
    sizes: Shape
    steps: tuple[int, ...]
    map: tuple[Size, ...]  # for each axis that is kept: all but some last ones of one element

    @property
    def shape(self) -> tuple[int | None, ...]:
        return (
            self.buffer.sizes
            if self.kind == "whole"
            else tuple(n.static for n in self.sizes[: len(self.map)])
        )

    @property
    def strides(self) -> tuple[int | None, ...]:
        if self.kind == "reinterpret_cast":
            return self.steps
        pairs = zip(self.buffer.layout[0], self.steps[: len(self.map)], strict=False)
        return tuple(stride and stride * step for stride, step in pairs)


def window_for(use: Use, extents: Shape, is_output: bool) -> Window | None:
    """None if no indexing map can do it, so that the body has to load the elements itself."""
    if any(_mixes_loops(index, extents) for index in use.indices) and (flat := _flat(use, extents)):
        return flat
    found = (_axis(use, number, extents, is_output) for number in range(len(use.indices)))
    if len(parts := [part for part in found if part]) < len(use.indices):
        return None
    offsets, sizes, steps, exprs = zip(*parts, strict=True) if parts else ((), (), (), ())
    kept = len(exprs)
    while kept > 1 and sizes[kept - 1] == ONE:
        kept -= 1
    buffer, is_static = use.buffer, tuple(size.static for size in sizes) == use.buffer.sizes
    is_whole = (
        (sizes, kept) == (buffer.shape, len(sizes))
        and is_static
        and {*offsets} <= {ZERO}
        and {*steps} <= {1}
    )
    return Window(buffer, "whole" if is_whole else "subview", offsets, sizes, steps, exprs[:kept])


def _split(index: Size) -> tuple[Size, Size]:
    """The part that moves with the loops, and the rest."""
    moving = Size(0, {atom: c for atom, c in index.terms.items() if axes_in([Size.atom(atom)])})
    return moving, index - moving


def _mixes_loops(index: Size, extents: Shape) -> bool:
    """Whether it comes from a reshape: it divides a loop, or counts through several at once."""
    moving = _split(index)[0].terms
    if not all(isinstance(atom, Axis) for atom in moving):
        return True
    steps = [(abs(factor), extents[atom.number].static) for atom, factor in moving.items()]
    return len(steps) > 1 and steps_are_distinct(steps)


def _flat(use: Use, extents: Shape) -> Window | None:
    """An axis for each loop, straight on the buffer's memory."""
    if (offset := use.offset()) is None:
        return None
    moving, start = _split(offset)
    if not all(isinstance(atom, Axis) for atom in moving.terms):
        return None
    steps = sorted(
        ((atom.number, c) for atom, c in moving.terms.items()), key=lambda p: (-abs(p[1]), p[0])
    )
    loops = [loop for loop, _ in steps]
    sizes = tuple(extents[loop] for loop in loops)
    return Window(
        use.buffer,
        "reinterpret_cast",
        (start,),
        sizes,
        tuple(c for _, c in steps),
        tuple(map(axis, loops)),
    )


def _axis(
    use: Use, number: int, extents: Shape, is_output: bool
) -> tuple[Size, Size, int, Size] | None:
    """The offset, the size and the step of a subview along one axis, and the index into that."""
    index, whole = use.indices[number], use.buffer.shape[number]
    moving, start = _split(index)
    if not moving.terms:
        return start, ONE, 1, ZERO
    (first, factor), *others = moving.terms.items()
    # Vectors can be read backward, or every other element, if the rows stay dense.
    is_in_row = number == len(use.indices) - 1 and factor in SPACED and not is_output
    if (
        isinstance(first, Axis)
        and not others
        and not (is_in_row and (factor > 0 or not start.terms))
    ):
        return start, extents[first.number], factor, axis(first.number)
    if any(not isinstance(atom, Axis | Quotient) for atom in atoms([moving])):
        return None
    low, high = bounds(moving, extents)
    if start == ZERO or (min(low, start.constant) < 0 and not start.terms):
        return ZERO, whole, 1, index
    if low < 0:
        return None
    is_exact = high < float("inf") and all(isinstance(atom, Axis) for atom in moving.terms)
    return start, Size(int(high) + 1) if is_exact else whole - start, 1, moving
