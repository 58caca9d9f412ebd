"""The register tiles that are worth a place in the e-graph."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations, islice, product
from math import inf, prod

from tilesat.egraph.nests.facts import Tile
from tilesat.egraph.nests.kernel import SPACED, Kernel
from tilesat.extract.nests.ports import Style
from tilesat.extract.nests.registers import RegisterModel
from tilesat.targets import CpuTarget

_UNROLLS = (2, 3, 4, 5, 6, 7, 8, 10, 12, 14)
_PAIR_UNROLLS = (2, 3, 4, 6)
_REDUCTION_UNROLL = 4
_LARGEST_WINDOW = 27  # reduction steps that are unrolled in full
_LARGEST_CODE = 600  # ops in one tile
_MOST_TILES = 10
_SHALLOW, _LONG = 9, 2**21  # steps of a reduction, and points
_MOST_PRICED, _MOST_SCALAR = 10, 2  # for one vector dim, or none, and one reduction unrolling
_TYPICAL_DEPTH = 512  # of a reduction's tile, for ranking before the cache tiles are known


def lanes_of(kernel: Kernel, target: CpuTarget) -> int:
    """Indices that pick whole rows, as an embedding's do, never fill a vector."""
    has_rows = any(step.row_dim is not None for step in kernel.body.steps)
    operands = (o for o in kernel.operands if o.axes and (o.is_output or not has_rows))
    widest = max((operand.bytes for operand in operands), default=8)
    return max(2, target.vector_bytes // (1 << (widest - 1).bit_length()))


def shortlist(kernel: Kernel, target: CpuTarget, packable: frozenset[int]) -> tuple[Tile, ...]:
    """The cheapest tiles, with the best of each vector dim and of the scalar ones; best first."""
    visits = -(-prod(kernel.extents[dim] for dim in kernel.held) // _TYPICAL_DEPTH)
    model = RegisterModel(kernel, target)
    copying = cache(lambda vector: sum(copy_cycles(kernel, target, vector, n) for n in packable))
    constants = packable & kernel.prepackable
    best: dict[tuple[int | None, ...], tuple[float, Tile]] = {}
    for tile in _promising(kernel, target, model, packable):
        cycles, plain = inf, Style.of(kernel, tile)
        for style in {plain._replace(packed=packed) for packed in (constants, packable)}:
            if model.fits(tile, style) or prod(tile.sizes) <= tile.lanes:
                cost, copies = (
                    model.cost(tile, style),
                    copying(tile.vector) * (style.packed != constants),
                )
                cycles = min(cycles, cost.steps + cost.visit * visits + copies)
        shape = (tile.vector, *(tile.sizes[d] for d in kernel.dims if _shapes(kernel, tile, d)))
        if cycles < best.get(shape, (inf,))[0]:
            best[shape] = (cycles, tile)
    ranked = sorted(best.values(), key=lambda entry: (entry[0], entry[1].name))
    leaders = {tile.vector: (cycles, tile) for cycles, tile in reversed(ranked)}
    kept = {t for c, t in leaders.values() if t.vector is None or c < 2 * ranked[0][0]}
    most = _MOST_TILES if _is_busy(kernel) else _MOST_TILES // 2
    for cycles, tile in ranked:
        if len(kept) < most and cycles < 2 * ranked[0][0]:
            kept.add(tile)
    return tuple(tile for _, tile in ranked if tile in kept)


def _is_busy(kernel: Kernel) -> bool:
    """Whether it is long enough, or reuses enough, for a wide search to pay."""
    depth = prod(kernel.extents[dim] for dim in kernel.held)
    return depth > _SHALLOW or prod(kernel.extents) > _LONG


def _shapes(kernel: Kernel, tile: Tile, dim: int) -> bool:
    """Whether the size along `dim` makes a different tile, and not just a longer loop body."""
    return dim in kernel.free or dim == tile.vector


def copy_cycles(kernel: Kernel, target: CpuTarget, vector: int | None, number: int) -> float:
    """The instructions' cycles to pack all of an operand once, for tiles with that vector dim."""
    if number in kernel.prepackable:
        return 0.0
    operand, lanes = kernel.operands[number], lanes_of(kernel, target)
    along = vector if vector in operand.dims else operand.row_dim
    if along is not None and along == operand.row_dim:
        per_vector = target.costs.copy_slots / target.store_ports
    elif operand.row_dim is not None:
        per_vector = (
            target.costs.copy_slots / target.store_ports + lanes.bit_length() / target.shuffle_ports
        )
    else:
        per_vector = lanes
    return prod(kernel.extents[dim] for dim in operand.dims) / lanes * per_vector


def _promising(
    kernel: Kernel, target: CpuTarget, model: RegisterModel, packable: frozenset[int]
) -> Iterator[Tile]:
    """For each vector dim and unrolling of the reduction, the first few tiles that fit.

    A rough price puts them in order, since a true one for each would take most of a search's time.
    """
    lanes = lanes_of(kernel, target)
    for vector in (*_vector_dims(kernel), None):
        shapes = [
            unrolls | ({} if vector is None else {vector: width})
            for width in ((1,) if vector is None else _widths(kernel, vector, lanes))
            for unrolls in _unrolls(kernel, vector, lanes)
            if not kernel.held or -(-width // lanes) * prod(unrolls.values()) < target.registers
        ]
        shapes.sort(key=lambda shape: _roughly(kernel, target, shape, vector, lanes))
        for steps in _reduction_unrolls(kernel, vector, lanes):
            tiles = (_tile(kernel, steps | shape, vector, lanes) for shape in shapes)
            fitting = (
                tile
                for tile in tiles
                if tile is not None
                if prod(tile.sizes) <= lanes or model.fits(tile, Style.of(kernel, tile, packable))
            )
            most = _MOST_SCALAR if vector is None else _MOST_PRICED // (2 - _is_busy(kernel))
            yield from islice(fitting, most if kernel.held else None)


def _tile(kernel: Kernel, chosen: dict[int, int], vector: int | None, lanes: int) -> Tile | None:
    """None if its code would be too long."""
    sizes = tuple(chosen.get(dim, 1) for dim in range(len(kernel.extents)))
    tile = Tile(sizes, vector, 1 if vector is None else lanes)
    points = prod(-(-size // lanes) if dim == vector else size for dim, size in chosen.items())
    shuffles = 2 * lanes.bit_length() * (tile.kind(kernel) == "transposing")
    ops = len(kernel.inner | kernel.updated.keys()) + shuffles
    return tile if points == 1 or points * ops <= _LARGEST_CODE else None


def _roughly(
    kernel: Kernel, target: CpuTarget, sizes: dict[int, int], vector: int | None, lanes: int
) -> float:
    """The cycles of a tile's loads and of the latency of its rounds, which larger tiles save."""
    values = {d: -(-kernel.extents[d] // (lanes if d == vector else 1)) for d in kernel.dims}
    rounds = {d: -(-kernel.extents[d] // sizes.get(d, 1)) for d in kernel.dims}
    loads = sum(
        prod([values[dim] if dim in operand.dims else rounds[dim] for dim in kernel.dims])
        for number, operand in enumerate(kernel.operands)
        if number in kernel.inner and operand.dims and number not in kernel.accumulated
    )
    return loads / target.load_ports + prod(rounds.values())


def legal_vector_dims(kernel: Kernel) -> list[int]:
    legal = [dim for dim in kernel.dims if kernel.is_parallel(dim)]
    for dim in kernel.held:
        whole = all(o in kernel.accumulated for o in kernel.updated if dim in kernel.reduced(o))
        if whole and kernel.may_reorder(dim):
            legal.append(dim)
    return legal


def _vector_dims(kernel: Kernel) -> list[int]:
    """The dims that may run along the lanes, if some operand's rows do too."""
    legal = legal_vector_dims(kernel)
    last = [dim for dim in legal if kernel.is_parallel(dim)][-1:]
    in_rows = [d for d in legal if any(o.step(d) in (1, *SPACED) for o in kernel.operands)]
    # A constant can be stored with its rows along any of its dims.
    stored = [d for d in legal for n in kernel.prepackable if d in kernel.operands[n].dims]
    return sorted({*in_rows, *last, *filter(kernel.is_parallel, stored)})


def _widths(kernel: Kernel, vector: int, lanes: int) -> list[int]:
    extent = kernel.extents[vector]
    if vector in kernel.dynamic:
        return [lanes * count for count in (1, 2, 3, 4) if lanes * count <= extent]
    counts = (1, 2, 3, 4, 6, 8) if kernel.held else (1, 2, 4)
    return sorted({min(extent, lanes * count) for count in counts})


def _unrolls(kernel: Kernel, vector: int | None, lanes: int) -> Iterator[dict[int, int]]:
    """Sizes along the other free dims: where loads are shared, or independent work is lacking."""
    inputs = [o for n, o in enumerate(kernel.operands) if o.dims and n not in kernel.at_ends]
    others = [dim for dim in kernel.free if dim != vector]
    windows = {d for o in inputs for axis in o.axes if len(axis.terms) > 1 for d, _ in axis.terms}
    sharing = [d for d in others if d in windows or any(d not in o.dims for o in inputs)]
    useful = (sharing or others[-1:] if kernel.held else sharing[-1:])[-2:]
    for operand in inputs if kernel.held else ():  # each may have a dim that saves its loads
        lacking = [dim for dim in others if dim not in operand.dims]
        useful = sorted([*useful, *lacking[-1:]]) if not {*lacking} & {*useful} else useful
    yield {}
    for dim in useful:
        sizes = _UNROLLS if kernel.held and vector is not None else (2, 4)
        yield from ({dim: size} for size in sizes if size <= kernel.extents[dim])
    if kernel.held:
        for first, second in combinations(useful, 2):
            if vector not in kernel.free or kernel.extents[second] <= _UNROLLS[-1]:
                for a, b in product(_PAIR_UNROLLS, repeat=2):
                    if a <= kernel.extents[first] and b <= kernel.extents[second]:
                        yield {first: a, second: b}
    for dim in _crossing_rows(kernel, vector, lanes):
        if dim in others:
            yield from (
                {dim: size} for size in (lanes, 2 * lanes, 4 * lanes) if size <= kernel.extents[dim]
            )


def _crossing_rows(kernel: Kernel, vector: int | None, lanes: int) -> list[int]:
    """The dims along which operands have rows that must be transposed to run along `vector`."""
    if vector is None:
        return []
    given = (kernel.operands[number] for number in kernel.streamed)
    crossing = (o.row_dim for o in given if o.step(vector) is None)
    return sorted({dim for dim in crossing if dim is not None and kernel.extents[dim] >= lanes})


def _reduction_unrolls(kernel: Kernel, vector: int | None, lanes: int) -> Iterator[dict[int, int]]:
    """Sizes along the reduction dims. An outer one is unrolled only if the inner ones are whole."""
    yield {}
    if not kernel.held or vector in kernel.held:
        return
    whole: dict[int, int] = {}
    for dim in reversed(kernel.held):
        if dim in kernel.dynamic or prod(whole.values()) * kernel.extents[dim] > _LARGEST_WINDOW:
            break
        whole[dim] = kernel.extents[dim]
        yield dict(whole)
    last = kernel.held[-1]
    if vector is not None and kernel.extents[last] >= 2 * _REDUCTION_UNROLL:
        yield {last: _REDUCTION_UNROLL}
        if last in _crossing_rows(kernel, vector, lanes):
            yield {last: lanes}
