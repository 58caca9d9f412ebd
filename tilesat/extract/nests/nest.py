"""One chosen nest, as the lowering takes it. Equal nests are the same program."""

from dataclasses import dataclass, field
from math import inf

from tilesat.egraph.nests.body import adds_last
from tilesat.egraph.nests.facts import THREADS, Menu, Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.network import MASKED, PREFETCHES, Kind, Network
from tilesat.extract.nests.paths import Route


@dataclass(frozen=True)
class Loop:
    dim: int
    size: int
    is_parallel: bool
    level: int = field(compare=False)


@dataclass(frozen=True)
class Pack:
    operands: tuple[int, ...]


@dataclass(frozen=True)
class LoopNest:
    """`steps` go from the outside in. The reduction loops and the tile come inside them."""

    steps: tuple[Loop | Pack, ...]
    tile: Tile
    is_masked: bool
    prefetched: tuple[int, ...] = ()  # operands: outputs, and packed inputs
    prepacked: tuple[int, ...] = ()  # constant operands, which the compiler stores packed


def loop_sizes(
    kernel: Kernel, network: Network, tile: Tile, route: Route
) -> dict[tuple[int, int], int]:
    """The size that each loop of the route gets, by edge and dim. One that runs once is left out.

    A size is rounded up to whole tiles of the next loop in, so that only the end of a dim has a
    leftover. A thread's share needs only whole register tiles.
    """
    inner, sizes = list(tile.sizes), {}
    for edge, _ in reversed(route):
        if network.kind[edge] == Kind.FOR:
            dim = int(network.subject[edge])
            inner[dim] = sizes[edge, dim] = -(-int(network.size[edge]) // inner[dim]) * inner[dim]
        elif network.kind[edge] == Kind.FORALL:
            for dim, size in reversed(network.shares(edge).items()):
                sizes[edge, dim] = -(-size // tile.sizes[dim]) * tile.sizes[dim]
    outer = [inf if dim in kernel.unbounded else size for dim, size in enumerate(kernel.extents)]
    kept = {}
    for (edge, dim), size in reversed(sizes.items()):
        if size < outer[dim]:
            kept[edge, dim] = size
            if network.kind[edge] == Kind.FOR or dim not in kernel.dynamic:
                outer[dim] = size
    return kept


def nest_of(kernel: Kernel, menu: Menu, network: Network, route: Route) -> LoopNest | None:
    """The nest that a route stands for, or None for the op as it stands."""
    leaf = route[-1][0]
    if network.kind[leaf] == Kind.UNTOUCHED:
        return None
    tile = menu.tiles[network.subject[leaf]]
    sizes = loop_sizes(kernel, network, tile, route)
    steps: list[Loop | Pack] = []
    for edge, _ in route:
        subject, level = int(network.subject[edge]), int(network.level[network.source[edge]])
        steps += [Loop(d, n, level == THREADS, level) for (e, d), n in sizes.items() if e == edge]
        if network.kind[edge] == Kind.PACK:
            before = steps.pop() if steps and isinstance(steps[-1], Pack) else None
            others = before.operands if isinstance(before, Pack) else ()
            steps.append(Pack(tuple(sorted((*others, subject)))))
    flags = network.size[leaf]
    prepacked = sorted(int(network.subject[e]) for e, _ in route if network.kind[e] == Kind.PREPACK)
    prefetched = _prefetchable(kernel, tile, steps, prepacked) if flags & PREFETCHES else ()
    return LoopNest(tuple(steps), tile, bool(flags & MASKED), prefetched, tuple(prepacked))


def _prefetchable(
    kernel: Kernel, tile: Tile, steps: list[Loop | Pack], prepacked: list[int]
) -> tuple[int, ...]:
    """The outputs that are read last or never, and the packed inputs that the last loop reuses."""
    found = [n for n in kernel.outputs if adds_last(kernel, n) or not kernel.operands[n].is_read]
    found = [n for n in found if not kernel.operands[n].is_echo]
    found += [n for n in kernel.outputs if n not in kernel.updated]
    last = [
        step.dim
        for step in steps[-2:]
        if isinstance(step, Loop) and step.dim in kernel.free and not step.is_parallel
        if step.size == tile.sizes[step.dim]
    ]
    if len(last) == 2 and last[0] == tile.vector:
        packed = prepacked + [n for step in steps if isinstance(step, Pack) for n in step.operands]
        found += [n for n in packed if kernel.operands[n].dims & {*kernel.free} == {tile.vector}]
    return tuple(sorted(found))
