"""The arithmetic behind the rules for convolutions: Winograd's transforms, and im2col.

A convolution is a contraction of weights with a view that slides, as x[c, h + i, w + j] does.
"""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from functools import cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.egraph.tensors.access import (
    ONE,
    ZERO,
    Access,
    Axis,
    axes,
    axes_in,
    plain_axis,
    quotient,
    substituted,
)
from tilesat.egraph.tensors.einsum import Einsum, Loops
from tilesat.egraph.tensors.sizes import Shape, Size

_POINTS = tuple(map(Fraction, ("0", "1", "-1", "2", "-1/2")))  # these keep the errors small
_FEWEST_CHANNELS = 16  # in and out. With fewer, the transforms cost more than they save.


@cache
def matrices(outputs: int, taps: int) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """D, G and A, such that A ((G g) * (D d)) is so many outputs of the filter g over the data d.

    This is Toom and Cook's method: two polynomials are multiplied through their values at some
    points, and at infinity.
    """
    points = _POINTS[: outputs + taps - 2]

    def powers(count: int) -> list[list[Fraction]]:
        at_infinity = [Fraction(n == count - 1) for n in range(count)]
        return [*([point**n for n in range(count)] for point in points), at_infinity]

    others = [[p for p in points if p != point] for point in points]
    data = [[*np.poly(np.array(roots, float))[::-1], 0.0] for roots in others]
    data.append(list(np.poly(np.array(points, float))[::-1]))
    scales = [prod(point - p for p in rest) for point, rest in zip(points, others, strict=True)]
    filters = [
        [v / scale for v in row] for row, scale in zip(powers(taps), [*scales, 1], strict=True)
    ]
    return np.array(data), np.array(filters, float), np.array(powers(outputs), float).T


class Winograd(NamedTuple):
    """y = unfold(A ((G w) * (D tiles(pad(x))))), along one axis. Each einsum has its shape."""

    outputs: int
    taps: int
    pad: Access  # where the source lies in a tensor that has whole tiles
    tiles: Access
    data: tuple[Einsum, Shape]
    slide: Access  # what is left of the sliding, along other axes
    filters: tuple[Einsum, Shape]
    product: tuple[Einsum, Shape]
    result: tuple[Einsum, Shape]
    unfold: Access


def winograds(spec: Einsum, view: Access, weights: Shape, result: Shape) -> Iterator[Winograd]:
    """The ways to transform the first axis along which `view`, the first operand, slides by 1."""
    own, theirs = spec.operands
    extents = spec.extents(result, view.shape, weights)
    plain = {at: own[n] for at, i in enumerate(view.indices) if (n := plain_axis(i)) is not None}
    inputs = [loop for loop in plain.values() if loop in spec.reduced and loop in theirs]
    outputs = [loop for loop in spec.output if loop in theirs and loop not in own]

    def longest(loops: Sequence[int]) -> int | None:
        loop = max(loops, key=lambda loop: extents[loop].static or 0, default=None)
        return None if loop is None or (extents[loop].static or 0) < _FEWEST_CHANNELS else loop

    if (channel := longest(inputs)) is None or (feature := longest(outputs)) is None:
        return
    for at, index in enumerate(view.indices):
        loops = sorted((own[n] for n in axes_in([index])), key=spec.reduced.__contains__)
        is_sum = all(isinstance(atom, Axis) and c == 1 for atom, c in index.terms.items())
        elsewhere = {own[n] for n in axes_in(view.indices[:at] + view.indices[at + 1 :])}
        if len(loops) != 2 or not is_sum or elsewhere & {*loops} or view.source[at].terms:
            continue
        (place, tap), (count, taps) = loops, (extents[loop].static or 0 for loop in loops)
        if place in theirs or place not in spec.output or tap not in {*theirs} - {*spec.output}:
            continue
        across = next(at for at, loop in plain.items() if loop == channel)
        for size in (6, 4):  # of a tile of the data
            if 1 < (tile := size + 1 - taps) < count and taps > 1:
                yield _along(spec, view, extents, (at, across), (place, tap, feature), tile)
        return


def _along(
    spec: Einsum,
    view: Access,
    given: dict[int, Size],
    source_axes: tuple[int, int],
    loops: tuple[int, int, int],
    tile: int,
) -> Winograd:
    """Each new tensor has the frequency as its first axis, and the channels as its last."""
    (at, across), (place, tap, feature), (own, theirs) = source_axes, loops, spec.operands
    count, taps, start = given[place].constant, given[tap].constant, view.indices[at].constant
    tiles, size = Size(-(-count // tile)), Size(tile + taps - 1)

    length = Size(max(view.source[at].constant, start + tiles.constant * tile + taps - 1))
    padded = (*view.source[:at], length, *view.source[at + 1 :])
    cut = (*padded[:at], tiles, *padded[at + 1 :], size)
    *positions, within = axes(cut)
    positions[at] = positions[at] * tile + within + start

    order = [*(n for n in range(len(padded)) if n != across), across]
    rank = len(padded)
    data = Einsum(((rank + 1, rank), tuple(range(rank + 1))), (rank + 1, *order))
    data_shape = (size, *(cut[n] for n in order))

    # From here on, `place` counts tiles, and `tap` counts frequencies.
    extents = given | {place: tiles, tap: size}
    shape = tuple(extents[loop] for loop in own)
    here = dict(zip(own, axes(shape), strict=True))
    indices = list(substituted(view.indices, axes(shape), shape))
    indices[at] = here[place]
    slide = Access(data_shape, shape, (here[tap], *(indices[n] for n in order)))

    def shaped(operands: tuple[Loops, Loops], output: Loops) -> tuple[Einsum, Shape]:
        return Einsum(operands, output).renumbered(), tuple(extents[loop] for loop in output)

    other = max(spec.loops) + 1
    filters = shaped(((tap, other), tuple(other if n == tap else n for n in theirs)), theirs)
    rest = (*(loop for loop in spec.output if loop != feature), feature)
    product = shaped((own, theirs), (tap, *rest))
    extents[other] = Size(tile)
    split = tuple(n for loop in rest for n in ((loop, other) if loop == place else (loop,)))
    result = shaped(((other, tap), (tap, *rest)), split)

    whole = tuple(given[loop] for loop in spec.output)
    back = dict(zip(spec.output, axes(whole), strict=True))
    number = quotient(back[place], tile, whole)
    back |= {place: number, other: back[place] - number * tile}
    return Winograd(
        tile,
        taps,
        Access.box(padded, [ZERO] * rank, view.source),
        Access(padded, cut, tuple(positions)),
        (data.renumbered(), data_shape),
        slide,
        filters,
        product,
        result,
        Access(result[1], whole, tuple(back[loop] for loop in split)),
    )


def columns(spec: Einsum, view: Access) -> tuple[Einsum, Access]:
    """The first operand as a matrix worth storing, whose rows are those of its source."""
    own = spec.operands[0]
    last = next(
        (index for index, n in zip(view.indices[::-1], view.source[::-1], strict=True) if n != ONE),
        ZERO,
    )
    ends_in_sum = all(own[n] in spec.reduced for n in axes_in([last]))
    by_source = list(
        dict.fromkeys([*(n for i in view.indices for n in axes_in([i])), *range(len(own))])
    )
    order = sorted(by_source, key=lambda n: (own[n] in spec.reduced) == ends_in_sum)
    shape = tuple(view.shape[n] for n in order)
    positions = [axes(shape)[order.index(n)] for n in range(len(own))]
    new = Einsum((tuple(own[n] for n in order), spec.operands[1]), spec.output)
    return new, Access(view.source, shape, substituted(view.indices, positions, shape))


def channels(spec: Einsum, view: Access) -> tuple[int, int] | None:
    """The axes of the result and of `view`, the first operand, along which vectors should run.

    They are the filters and the channels of a convolution, or the channels of a pooling.
    """
    own, *others = spec.operands
    sliding = {n for index in view.indices if plain_axis(index) is None for n in axes_in([index])}
    steady = [n for n in axes_in(view.indices) if n not in sliding]
    filters = [loop for loop in spec.output if loop not in own and others and loop in others[0]]
    summed = [n for n in steady if own[n] in spec.reduced]
    if filters and (summed or steady):
        side = max(summed or steady, key=lambda n: view.shape[n].static or 0)
        return spec.output.index(filters[-1]), side
    kept = [n for n in steady if own[n] in spec.output]
    side = max(kept, key=lambda n: view.shape[n].static or 0, default=-1)
    return (spec.output.index(own[side]), side) if kept else None
