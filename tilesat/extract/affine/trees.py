"""The cheapest way to run a nest: a tree of the graph's nodes, with a size for each tile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

from tilesat.egraph.affine.steps import Pieces, Step
from tilesat.egraph.engine.graph import Row
from tilesat.extract.affine import estimates
from tilesat.extract.affine.bodies import Bodies
from tilesat.extract.affine.estimates import Estimate
from tilesat.extract.affine.traffic import Footprint, Traffic
from tilesat.options import Options
from tilesat.targets import cpu_target

# Each tile is tried at these, which most register tiles divide. The best tree's are then refined.
_FIRST_SIZES, _LONG_TILE = (12, 48, 192), 1536
_LARGEST_TILE = 4096
_KERNEL_SHARE = 0.004  # of a nest's time: a kernel that saves less is not worth its compile


class Node(NamedTuple):
    kind: str  # a constructor of the graph
    steps: tuple[Step, ...] = ()
    tiles: int = 0  # how many sizes it needs
    reciprocals: bool = False
    factors: bool = False
    row: Row = ()  # in the graph's table
    along: int | None = None  # the dim of a scan

    @property
    def is_kernel(self) -> bool:
        return self.kind in ("Box", "Scan")


@dataclass(frozen=True, eq=False)
class Tree:
    node: Node
    estimates: tuple[Estimate, ...]
    sizes: tuple[int, ...]
    children: tuple[Tree, ...]
    cost: float
    threads: int = 1  # that are free for it

    @property
    def pieces(self) -> Pieces:
        return tuple(each.piece for each in self.estimates)

    def walk(self) -> Iterator[Tree]:
        yield self
        for child in self.children:
            yield from child.walk()


Sizes = Mapping[Step, tuple[int, ...]]


class Extractor:
    def __init__(self, whole: Sequence[Estimate], options: Options) -> None:
        target = cpu_target(options)
        self._whole, self._options, self._costs = tuple(whole), options, target.costs
        self._traffic, self._bodies = Traffic(target), Bodies(target, options.fast_math)
        self._kernel = _KERNEL_SHARE * sum(each.iterations for each in whole)
        self._footprint = self._traffic.footprint(whole)

    def cheapest(self, nodes: Mapping[Pieces, Sequence[Node]]) -> Tree | None:
        """Then halve or double one size at a time, for as long as that helps."""
        best = _Search(self, lambda pieces: nodes.get(pieces, ()), {}).root()
        while best is not None:
            other = min(self.neighbours(best), key=lambda tree: tree.cost, default=best)
            if other.cost >= 0.995 * best.cost:
                return best
            best = other
        return None

    def neighbours(self, tree: Tree) -> Iterator[Tree]:
        sizes = sizes_of(tree)
        for step, own in sizes.items():
            for at, factor in product(range(len(own)), (0.5, 2)):
                if 2 <= (size := int(own[at] * factor)) <= _LARGEST_TILE:
                    yield self.resized(tree, {**sizes, step: (*own[:at], size, *own[at + 1 :])})

    def resized(self, tree: Tree, sizes: Sizes) -> Tree:
        nodes = {each.pieces: [each.node] for each in tree.walk()}
        return _Search(self, nodes.__getitem__, sizes).root() or tree


def sizes_of(tree: Tree) -> dict[Step, tuple[int, ...]]:
    return {each.node.steps[0]: each.sizes for each in tree.walk() if each.sizes}


class _Search:
    """A dynamic program over the graph. A part is priced once for each sizes of its outer tiles."""

    def __init__(
        self, owner: Extractor, nodes: Callable[[Pieces], Sequence[Node]], sizes: Sizes
    ) -> None:
        self._nodes, self._sizes, self._owner = nodes, sizes, owner
        self._traffic, self._bodies, self._costs = owner._traffic, owner._bodies, owner._costs
        self._known: dict[object, tuple[Tree | None, Footprint]] = {}

    def root(self) -> Tree | None:
        return self._best(self._owner._whole, frozenset(), self._owner._options.threads)[0]

    def _best(
        self, given: tuple[Estimate, ...], tiles: frozenset[tuple[str, int]], threads: int
    ) -> tuple[Tree | None, Footprint]:
        pieces = tuple(each.piece for each in given)
        if (key := (pieces, tiles, threads)) not in self._known:
            footprint = self._traffic.footprint(given)
            trees = (
                self._priced(node, sizes, given, footprint, tiles, threads)
                for node in self._nodes(pieces)
                if threads > 1 or node.kind not in ("Forall", "Wavefront")
                for sizes in self._choices(node, given)
            )
            self._known[key] = (
                min(filter(None, trees), key=lambda t: t.cost, default=None),
                footprint,
            )
        return self._known[key]

    def _choices(self, node: Node, given: Sequence[Estimate]) -> list[tuple[int, ...]]:
        if not node.tiles or node.steps[0] in self._sizes:
            return [self._sizes[node.steps[0]] if node.tiles else ()]
        longest = max(estimates.length(node.steps[0], each) for each in given)
        sizes = [size for size in _FIRST_SIZES if size < longest]
        sizes += [_LONG_TILE] * (longest > _LARGEST_TILE)
        return list(product(sizes, *[_FIRST_SIZES[1:]] * (node.tiles - 1)))

    def _priced(
        self,
        node: Node,
        sizes: tuple[int, ...],
        given: tuple[Estimate, ...],
        footprint: Footprint,
        tiles: frozenset[tuple[str, int]],
        threads: int,
    ) -> Tree | None:
        if not node.steps:
            own = self._leaf(node, given, footprint, threads)
            return Tree(node, given, (), (), self._repriced(node, given, sizes, own), threads)
        inner, trips = given, list[int]()
        heaviest = max(given, key=lambda each: each.iterations)
        for step, size in zip(node.steps, sizes or (None,), strict=True):
            if step.row is not None:
                length = (
                    estimates.length(step.across or step, heaviest)
                    if trips
                    else estimates.length(step, heaviest)
                )
                trips.append(math.ceil(length / (size or 1)))
            found = estimates.inside(step, inner, size)
            inner = (
                tuple(found.values())
                if step.row is None
                else tuple(map(found.__getitem__, step.parts[0]))
            )
            tiles |= {(step.name, size)} if size else set()
        is_shared = node.kind in ("Forall", "Wavefront")
        children, own = [], 0.0
        for part in node.steps[-1].parts:
            child, within = self._best(
                tuple(map(found.__getitem__, part)), tiles, 1 if is_shared else threads
            )
            if child is None:
                return None
            children.append(child)
            own += self._traffic.cycles(footprint if trips else within, footprint, within)
        work = sum(child.cost for child in children)
        if trips:
            own += (
                footprint.runs * self._costs.loop_entry
                + within.runs * self._costs.iteration * len(inner)
            )
            if not any(piece.free for piece in children[0].pieces):
                own += self._scalar_loop(node.steps[-1], children[0], footprint.runs)
                own += self._down_columns(given)
        if is_shared:
            rounds = sum(trips) - 1 if len(trips) > 1 else 1
            share = rounds * math.ceil(min(trips) / threads) / math.prod(trips)
            own += (own + work) * (min(1.0, share) - 1) + footprint.runs * rounds * self._costs.fork
        total = work + own if own < 0 else work + self._repriced(node, given, sizes, own)
        return Tree(node, given, sizes, tuple(children), total, threads)

    def _leaf(
        self, node: Node, given: Sequence[Estimate], footprint: Footprint, threads: int
    ) -> float:
        pieces, missing = (
            tuple(e.piece for e in given),
            self._traffic.cycles(footprint, footprint),
        )
        if node.kind == "Point":
            return given[0].iterations * self._bodies.point(pieces, node.reciprocals)
        alone = self._bodies.box(given[0], pieces, node.reciprocals, node.factors, node.along)
        alone += missing + self._down_columns(given)
        shared = alone / threads + given[0].runs * self._costs.fork
        return min(alone, shared) + self._owner._kernel

    def _down_columns(self, given: Sequence[Estimate]) -> float:
        is_innermost = all(len(each.piece.free) <= 1 for each in given)
        return self._traffic.down_columns(given, self._owner._footprint) if is_innermost else 0.0

    def _scalar_loop(self, step: Step, body: Tree, runs: float) -> float:
        """What an innermost loop loses: to LLVM's attempt at vectors, or to its own recurrence."""
        if step.is_parallel:
            return runs * (self._costs.alias_checks + self._costs.loop_exit)
        reciprocals = any(each.node.reciprocals for each in body.walk())
        iterations = max(each.iterations for each in body.estimates)
        chain = self._bodies.recurrence(step.before, body.pieces, reciprocals)
        return max(0.0, iterations * (chain - self._costs.iteration) - body.cost)

    def _repriced(
        self, node: Node, given: Sequence[Estimate], sizes: Sequence[int], cycles: float
    ) -> float:
        options = self._owner._options
        if options.cost is None:
            return cycles
        iterations = round(sum(each.iterations for each in given))
        details = {"graph": "affine", "sizes": list(sizes), "iterations": iterations}
        return options.price(f"Affine{node.kind}", details, cycles)
