"""Cuts: the axes along which neighbouring stages could take turns, tile by tile."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from xdsl.ir.affine import AffineDimExpr

from tilesat.egraph.sites.inlining import Body
from tilesat.egraph.sites.slicing import commutes, why_not_sliceable
from tilesat.egraph.sites.stages import (
    Array,
    Operand,
    Stage,
    assumed,
    is_shaped,
    overlap,
    volume,
)
from tilesat.egraph.sites.survey import Run, Survey

LONGEST_BAND = 12
_SHORTEST_ROW = 256  # bytes; the prefetchers get no grip on shorter pieces of a row
_REUSE_OF_A_CONTRACTION = 8  # points for each element of its largest operand
_CONTRACTION_TILE = 32  # a contraction loses its reuse on smaller tiles
_REGISTER_ROWS = 4  # enough for a register tile to share loads between rows

_Dim = tuple[int, int]  # a stage, and one of its dimensions


@dataclass(frozen=True, eq=False)
class Cut:
    dims: Mapping[int, int]  # the dimension of each stage that has the axis
    size: int  # of a tile
    extent: int | None

    def dim_of(self, body: Body) -> int | None:
        """The dimension of `body` that is this axis for every stage in it."""
        if any(number not in self.dims for number in body.stages):
            return None
        dim = self.dims[body.stages[-1]]
        places = {body.places[number][self.dims[number]] for number in body.stages}
        return dim if places == {AffineDimExpr(dim)} else None


def cuts(survey: Survey, run: Run, cache_sizes: Sequence[int]) -> Iterator[Cut]:
    """For each array that stages share and a near cache cannot hold, the best axis to tile.

    Every cut costs a schedule search for each of its stages, so only a few are offered.
    """
    offers = []
    for axis in _axes(survey, run):
        shared = _shared(survey, axis)
        is_large = _is_large(shared.values(), cache_sizes)
        if is_large and (cut := _sized(survey, axis, shared, cache_sizes)):
            offers.append((cut, shared))
    covered: set[Array] = set()
    for cut, shared in sorted(offers, key=lambda offer: _repeated_bytes(survey, offer[0])):
        if not covered.issuperset(shared):
            covered.update(shared)
            yield cut


def is_cuttable(stage: Stage, dim: int, fast_math: bool) -> bool:
    """Whether the stage computes the same when a loop over tiles of `dim` goes around it."""
    in_order = dim not in stage.ordered_dims[1:] or commutes(stage, fast_math)
    return in_order and not stage.guards and why_not_sliceable(stage, dim) is None


def agree(survey: Survey, run: Run, cut: Cut, a: int, b: int) -> bool:
    """Whether a tile of stage `b` meets only the same tile of stage `a`, where either writes."""
    first, second = survey.stages[a], survey.stages[b]
    for mine, theirs in product(first.operands, second.operands):
        if not is_shaped(mine.array) or not is_shaped(theirs.array):
            continue
        is_written = mine in first.outputs or theirs in second.outputs
        if survey.storage(mine) is survey.storage(theirs):
            if is_written and (cut.dims[a], cut.dims[b]) not in _common_dims(mine, theirs):
                return False
        elif mine.result is theirs.array:  # an init is copied whole, ahead of the loop
            if not second.overwrites(second.outputs.index(theirs)):
                return False
        elif is_written and overlap(mine.array, theirs.array, run.may_alias):
            return False
    return True


def why_apart(survey: Survey, run: Run, stage: int, cache_sizes: Sequence[int]) -> str | None:
    """Why nothing joins a stage to the one before it, if they share an array that is large."""
    first, second = survey.stages[stage - 1 : stage + 1]
    pairs = [pair for pair in product(first.operands, second.operands) if all(map(_is_array, pair))]
    shared = [one for one, other in pairs if survey.storage(one) is survey.storage(other)]
    if not _is_large(shared, cache_sizes):
        return None
    for one, other in pairs:
        is_written = one in first.outputs or other in second.outputs
        if is_written and overlap(one.array, other.array, run.may_alias):
            return "a memref that one writes may overlap one of the other's; see noalias"
    return "no axis that suits the caches keeps each tile of one to the same tile of the other"


def _is_array(operand: Operand) -> bool:
    return is_shaped(operand.array)


def _is_large(shared: Iterable[Operand], cache_sizes: Sequence[int]) -> bool:
    return sum(operand.bytes for operand in shared) > _near(cache_sizes) // 2


def _near(cache_sizes: Sequence[int]) -> int:
    """The size of the second cache, which is the last that a core has to itself."""
    return cache_sizes[min(1, len(cache_sizes) - 1)]


def _common_dims(one: Operand, other: Operand) -> Iterator[tuple[int, int]]:
    """The pairs of dimensions that walk the same elements of one axis of their array."""
    if one.window != other.window and (one.window.splits_an_axis or other.window.splits_an_axis):
        return
    for mine, theirs in product(range(one.map.num_dims), range(other.map.num_dims)):
        here, there = one.position(mine), other.position(theirs)
        if here is not None and there is not None:
            along = one.window.ranges[here]
            offsets = {operand.window.offsets[along.axis] for operand in (one, other)}
            if along == other.window.ranges[there] and len(offsets) == 1:
                yield mine, theirs


def _axes(survey: Survey, run: Run) -> list[dict[int, int]]:
    """The sets of dimensions that shared arrays tie together, with at most one for each stage."""
    links: list[tuple[bool, _Dim, _Dim]] = []
    latest: dict[Array, list[tuple[int, Operand, bool]]] = {}
    for number in run.stages:
        stage = survey.stages[number]
        for operand in stage.operands if not stage.guards else ():
            earlier = latest.setdefault(survey.storage(operand), [])
            for other, theirs, is_written in earlier[-LONGEST_BAND:]:
                if 0 < number - other < LONGEST_BAND:
                    pairs = _common_dims(theirs, operand)
                    links += [(is_written, (other, a), (number, b)) for a, b in pairs]
            earlier.append((number, operand, operand in stage.outputs))
    axis_of: dict[_Dim, dict[int, int]] = {}
    for _, *ends in sorted(links, key=lambda link: not link[0]):
        small, large = sorted((axis_of.setdefault(end, dict([end])) for end in ends), key=len)
        if large.keys().isdisjoint(small):
            large.update(small)
            axis_of.update(dict.fromkeys(small.items(), large))
    distinct = {id(axis): dict(sorted(axis.items())) for axis in axis_of.values() if len(axis) > 1}
    return sorted(distinct.values(), key=lambda axis: list(axis.items()))


def _sliced(survey: Survey, axis: Mapping[int, int]) -> Iterator[tuple[int, Operand, int]]:
    """(stage, operand, range) wherever the axis indexes an operand."""
    for number, dim in axis.items():
        for operand in survey.stages[number].operands:
            if (position := operand.position(dim)) is not None:
                yield number, operand, position


def _shared(survey: Survey, axis: Mapping[int, int]) -> dict[Array, Operand]:
    """The arrays that two stages or more slice along the axis."""
    seen: dict[Array, int] = {}
    return {
        survey.storage(operand): operand
        for number, operand, _ in _sliced(survey, axis)
        if seen.setdefault(survey.storage(operand), number) != number
    }


def _sized(
    survey: Survey, axis: Mapping[int, int], shared: Mapping[Array, Operand], caches: Sequence[int]
) -> Cut | None:
    """The cut whose tiles of the largest shared array fit a near cache, with room to spare."""
    extents = [survey.stages[number].extents[dim] for number, dim in axis.items()]
    extent = next((size for size in extents if size.static is not None), extents[0])
    step = max(operand.bytes for operand in shared.values()) / max(1, assumed(extent))
    if any(_is_contraction(survey.stages[number]) for number in axis):
        wanted = max(_near(caches) / 2 / step, min(_CONTRACTION_TILE, assumed(extent) // 4))
    else:
        wanted = max(caches[0] / 4 / step, min(_REGISTER_ROWS, _near(caches) / 4 / step))
    rows = [operand.bytes_from(at + 1) for _, operand, at in _sliced(survey, axis) if at > 0]
    least = _SHORTEST_ROW / max(1, min(rows, default=_SHORTEST_ROW))
    size = _round(max(wanted, least, 1), extent.static)
    return Cut(axis, size, extent.static) if 2 * size <= assumed(extent) else None


def _is_contraction(stage: Stage) -> bool:
    largest = max(volume(r.size for r in operand.window.ranges) for operand in stage.operands)
    return stage.points >= _REUSE_OF_A_CONTRACTION * largest


def _round(size: float, extent: int | None) -> int:
    """A power of two not above `size`, or a divisor of `extent` near it if there is one."""
    power = 1 << (int(size).bit_length() - 1)
    if extent is None or extent % power == 0:
        return power
    return next((n for n in range(int(size), power // 2, -1) if extent % n == 0), power)


def _repeated_bytes(survey: Survey, cut: Cut) -> float:
    """The bytes that every tile reads again, and a little for each row that a tile cuts short."""
    total = 0.0
    for number, dim in cut.dims.items():
        stage = survey.stages[number]
        for operand in stage.operands:
            if dim not in operand.dims:
                total += operand.bytes * assumed(stage.extents[dim]) / cut.size
            elif position := operand.position(dim):
                row = cut.size * operand.bytes_from(position + 1)
                total += operand.bytes * _SHORTEST_ROW / max(1, row)
    return total
