"""The loops of a reduction or a contraction, spelled as in `numpy.einsum`: "ac,cb->ab".

The letters run in the order of the alphabet, outermost first. That fixes the order of each sum.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from string import ascii_lowercase
from typing import NamedTuple

from tilesat.egraph.tensors.access import ONE, ZERO, Access, axes_in, axis, substituted
from tilesat.egraph.tensors.sizes import Shape, Size

Loops = tuple[int, ...]
MOST_LOOPS = len(ascii_lowercase)


class Einsum(NamedTuple):
    operands: tuple[Loops, ...]
    output: Loops

    def __str__(self) -> str:
        words = [
            "".join(ascii_lowercase[n] for n in loops) for loops in (*self.operands, self.output)
        ]
        return f"{','.join(words[:-1])}->{words[-1]}"

    @property
    def loops(self) -> list[int]:
        return sorted({loop for loops in (*self.operands, self.output) for loop in loops})

    @property
    def reduced(self) -> list[int]:
        return [loop for loop in self.loops if loop not in self.output]

    def extents(self, output: Shape, *operands: Shape) -> dict[int, Size]:
        pairs = zip((*self.operands, self.output), (*operands, output), strict=True)
        return {loop: size for pair in pairs for loop, size in zip(*pair, strict=True)}

    def renumbered(self) -> Einsum:
        """The output's loops first, and then the others in their old order."""
        number = {loop: n for n, loop in enumerate([*self.output, *self.reduced])}
        operands = tuple(tuple(number[loop] for loop in loops) for loops in self.operands)
        return Einsum(operands, tuple(range(len(self.output))))


@cache
def parse(text: str) -> Einsum:
    *operands, output = (
        tuple(map(ascii_lowercase.index, word)) for word in text.replace("->", ",").split(",")
    )
    return Einsum(tuple(operands), output)


def under_view(spec: Einsum, view: Access, shapes: Sequence[Shape]) -> tuple[Einsum, list[Access]]:
    """The einsum that gives only `view` of the result, and its view of each operand."""
    extents = spec.extents(view.source, *shapes)
    frame = (*view.shape, *(extents[loop] for loop in spec.reduced))
    positions = dict(zip(spec.output, view.indices, strict=True))
    for n, loop in enumerate(spec.reduced, len(view.shape)):
        positions[loop] = ZERO if frame[n] == ONE else axis(n)
    operands, views = [], []
    for loops, shape in zip(spec.operands, shapes, strict=True):
        indices = [positions[loop] for loop in loops]
        used = list(dict.fromkeys(n for index in indices for n in axes_in([index])))
        own = tuple(frame[n] for n in used)
        moved = [axis(used.index(n)) if n in used else ZERO for n in range(len(frame))]
        operands.append(tuple(used))
        views.append(Access(shape, own, substituted(indices, moved, own)))
    return Einsum(tuple(operands), tuple(range(len(view.shape)))).renumbered(), views


def absorbing(spec: Einsum, side: int, view: Access) -> Einsum | None:
    """The einsum that reads the source of a transpose or a broadcast, in place of the view."""
    if view.followed is None or None in view.followed:
        return None
    operands = list(spec.operands)
    operands[side] = tuple(spec.operands[side][n] for n in view.followed if n is not None)
    new = Einsum(tuple(operands), spec.output)
    return new if new.loops == spec.loops else None


def merged(outer: Einsum, side: int, inner: Einsum) -> Einsum | None:
    """One einsum for `outer` with the result of `inner` as an operand.

    None if it has too many loops, or would lose a sum over what `inner` only repeats.
    """
    number = dict(zip(inner.output, outer.operands[side], strict=True))
    number |= {loop: n for n, loop in enumerate(inner.reduced, max(outer.loops, default=0) + 1)}
    parts = [tuple(number[loop] for loop in loops) for loops in inner.operands]
    whole = Einsum((*outer.operands[:side], *parts, *outer.operands[side + 1 :]), outer.output)
    is_complete = {*outer.loops} <= {*whole.loops}
    return whole if is_complete and len(whole.loops) <= MOST_LOOPS // 2 else None


def split(spec: Einsum, first: Sequence[int]) -> tuple[Einsum, Einsum]:
    """An einsum of the operands `first` alone, and the one that takes its result in their place."""
    others = [loops for n, loops in enumerate(spec.operands) if n not in first]
    needed = {loop for loops in (*others, spec.output) for loop in loops}
    taken = tuple(spec.operands[n] for n in first)
    kept = tuple(dict.fromkeys(loop for loops in taken for loop in loops if loop in needed))
    others.insert(min(first, default=0), kept)
    return Einsum(taken, kept), Einsum(tuple(others), spec.output)
