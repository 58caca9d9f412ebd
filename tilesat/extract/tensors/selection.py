"""Which node computes each class, and which classes are stored.

This is a dynamic program from the roots toward the inputs. A state is the set of classes that are
still wanted, each with its readers, so a shared value is paid for once. Where a network narrows to
one value, all states become one: each piece between such places is solved by itself, and exactly,
unless it has more than `_MOST_STATES` states at one class.
"""

import heapq
import math
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np

from tilesat.extract.tensors.classes import Classes, Node
from tilesat.extract.tensors.roofline import Roofline

FOLDED = Node("Folded", (), ())
REDUCTIONS = ("Reduce", "Contract", "Dot", "Generic")
_LEAVES = ("Number", "Empty", "Iota", "Constant", "Input")
_POINTWISE = ("Map", "Gather")
_MOST_STATES, _MOST_STATES_OF_CONSTANTS = 32, 2
_LARGE = 2000  # classes; a larger graph gets half as many states


class Reader(NamedTuple):
    path: int  # stands for the kernel, and the views between it and the value
    points: float  # how many elements it works out, if the value is not stored
    is_init: bool = False  # it can take over the value's buffer
    is_map: bool = False  # it is elementwise, so it can finish the value if that is a sum


Demand = frozenset[Reader] | None
"""None if the class has to be stored. Its readers have then paid for reading it."""

State = tuple[tuple[int, Demand], ...]
Wants = list[tuple[int, Demand]]
Trail = tuple[Any, int, Node, bool] | None  # the choices so far, as a linked list


@dataclass(frozen=True)
class Selection:
    nodes: Mapping[int, Node]
    stored: frozenset[int]
    cost: float


class Selector:
    def __init__(self, classes: Classes, prices: Roofline, may_fold: bool = True) -> None:
        """Without `may_fold` it plans the folding itself, which has none of the inputs."""
        self._classes, self._prices = classes, prices
        most = _MOST_STATES // 2 if len(classes.all) > _LARGE else _MOST_STATES
        self._most = most if may_fold else _MOST_STATES_OF_CONSTANTS
        self._pending_reads, self._rest = cache(self._reads_of), cache(self._greedy_rest)
        self._settled: dict[int, Node] = {}  # leaves and their views, which need no choice
        self._behind: dict[int, int | None] = {}  # the array that such a class is read from
        self._nodes = [each.nodes if may_fold else each.constant_nodes for each in classes.all]
        for number, (each, nodes) in enumerate(zip(classes.all, self._nodes, strict=True)):
            leaf = next((n for kind in _LEAVES for n in nodes if n.kind == kind), None)
            views = [n for n in nodes if n.kind == "View" and n.children[0] in self._settled]
            view = min(views, key=lambda n: (not self._repeats(n), n.children), default=None)
            is_virtual = view is not None and (
                self._repeats(view) or self._behind[view.children[0]] is None
            )
            if leaf is None and may_fold and "Folded" in each.marks and not is_virtual:
                leaf = FOLDED
            if leaf is not None:
                self._settled[number] = leaf
                self._behind[number] = None if leaf.kind in _LEAVES[:3] else number
            elif view is not None:
                self._settled[number], self._behind[number] = view, self._behind[view.children[0]]

    def _repeats(self, view: Node) -> bool:
        return self._classes.terms.accesses[view.data[0]].repeats

    def can_inline(self, number: int) -> bool:
        is_view = any(node.kind == "View" for node in self._nodes[number])
        return is_view or "Inline" in self._classes[number].marks

    def select(self, roots: Sequence[int], inlined: Mapping[int, bool]) -> Selection:
        """`inlined` says of some classes that they should be inlined, or stored."""
        start = tuple((root, None) for root in sorted(set(roots)))
        buckets: dict[int, dict[State, tuple[float, Trail]]] = {_top(start): {start: (0.0, None)}}
        queue = [-_top(start)]
        while (number := -heapq.heappop(queue)) >= 0:
            options: dict[Demand, list[tuple[float, Node, bool, Wants]]] = {}
            for state, (cost, trail) in self._promising(buckets.pop(number)):
                if (demand := state[-1][1]) not in options:
                    options[demand] = list(self._options(number, demand, inlined))
                for price, node, is_stored, wants in options[demand]:
                    after, paid = self._merged(state[:-1], wants)
                    if (bucket := buckets.get(_top(after))) is None:
                        bucket = buckets[_top(after)] = {}
                        heapq.heappush(queue, -_top(after))
                    if after not in bucket or cost + price + paid < bucket[after][0]:
                        bucket[after] = cost + price + paid, (trail, number, node, is_stored)
        cost, trail = buckets[-1][()]
        nodes, stored = dict(self._settled), set()
        while trail is not None:
            trail, number, nodes[number], is_stored = trail
            stored |= {number} if is_stored else set()
        return Selection(nodes, frozenset(stored), cost)

    def _options(
        self, number: int, demand: Demand, inlined: Mapping[int, bool]
    ) -> Iterator[tuple[float, Node, bool, Wants]]:
        """Each way to meet the demand: its price, its node, whether it stores, and its wants."""
        each, prices = self._classes[number], self._prices
        size, readers, pin = prices.size[number], demand or frozenset(), inlined.get(number)
        nodes = [self._settled[number]] if number in self._settled else self._nodes[number]
        movable = [
            node
            for node in nodes
            if demand is not None and pin is not False
            if node.kind == "View" or (node.kind.startswith(_POINTWISE) and "Inline" in each.marks)
        ]
        points = math.fsum(reader.points for reader in readers)
        for node in movable:
            if node.kind == "View":
                yield (
                    0.0,
                    node,
                    False,
                    self._wanted(node.children, _through(readers, node), inlined),
                )
            else:
                own = frozenset(reader._replace(is_init=False) for reader in readers)
                price, wants = self._pointwise(number, node, own, inlined)
                yield points * price, node, False, wants
        if movable and pin:
            return
        traffic = prices.write(number) + self._reading(number, readers)
        for node in nodes:
            if node not in movable or (node.kind != "View" and points > size):
                price, wants = self._kernel(number, node, inlined)
                yield traffic + price, node, True, wants

    def _kernel(self, number: int, node: Node, inlined: Mapping[int, bool]) -> tuple[float, Wants]:
        prices, size = self._prices, self._prices.size[number]
        if node.kind not in (*REDUCTIONS, "Insert"):
            if node == FOLDED or node.kind in _LEAVES:
                return prices.read(number, size), []
            points = prices.size[node.children[0]] if node.kind == "Words" else size
            price, wants = self._pointwise(
                number,
                node,
                frozenset([Reader(number, points, is_map=node.kind.startswith("Map"))]),
                inlined,
            )
            return points * price, wants
        count = (
            len(self._classes.terms.bodies[node.data[0]].yields) if node.kind == "Generic" else 0
        )
        inits = node.children[-count:] if count else node.children[:1]
        wants = self._wanted(inits, frozenset([Reader(~number, size, True)]), inlined)
        for child in node.children[:-count] if count else node.children[1:]:
            reads = (
                prices.size[child]
                if node.kind == "Insert"
                else prices.evaluations(number, node, child)
            )
            wants += self._wanted([child], frozenset([Reader(number, reads)]), inlined)
        if node.kind == "Insert":
            # A uniform whole is written only around the window.
            whole = number if self._is_empty(inits[0]) else node.children[1]
            is_virtual = inits[0] in self._settled and self._behind[inits[0]] is None
            return prices.write(node.children[1]) - prices.write(whole) * is_virtual, wants
        return prices.reduction(number, node), wants

    def _pointwise(
        self, number: int, node: Node, readers: frozenset[Reader], inlined: Mapping[int, bool]
    ) -> tuple[float, Wants]:
        """The price of one element of a node that is no reduction, and what it wants."""
        element = self._classes[number].element
        if node.kind == "Gather":
            table, *indices = node.children
            is_array = self._behind.get(table) == table
            wants: Wants = [] if is_array else [(table, None)]
            return self._prices.read(table, 1), wants + self._wanted(indices, readers, inlined)
        op = (
            node.data[0]
            if node.kind.startswith("Map")
            else "arith.ori"
            if node.kind == "Words"
            else None
        )
        price = self._prices.per_point(op, element) if op else 0.0
        return price, self._wanted(node.children, readers, inlined)

    def _is_empty(self, number: int) -> bool:
        return self._settled.get(number, FOLDED).kind == "Empty"

    def _wanted(
        self, children: Sequence[int], readers: frozenset[Reader], inlined: Mapping[int, bool]
    ) -> Wants:
        """A settled class is wanted under its complement, which costs only the reading."""
        return [
            (
                ~child if child in self._settled and inlined.get(child) is not False else child,
                readers,
            )
            for child in dict.fromkeys(children)
        ]

    def _reading(self, number: int, readers: frozenset[Reader]) -> float:
        """Nothing is written or read if a reduction takes over its init, or finishes its sums."""
        if len(readers) == 1:
            (reader,) = readers
            if reader.is_init or (reader.is_map and "InRegisters" in self._classes[number].marks):
                return -self._prices.write(number)
        return sum(self._prices.read(number, reader.points) for reader in readers)

    def _merged(self, state: State, wants: Wants) -> tuple[State, float]:
        """The state with more wanted, and the price of the reads that are certain by now."""
        frontier, paid = dict(state), 0.0
        for number, demand in wants:
            readers = demand or frozenset()
            if number < 0:
                if (array := self._behind[~number]) is not None:
                    paid += sum(self._prices.read(array, reader.points) for reader in readers)
            elif (earlier := frontier.get(number, frozenset())) is None:
                paid += sum(self._prices.read(number, reader.points) for reader in readers)
            elif demand is None:
                frontier[number], paid = None, paid + self._reading(number, earlier)
            elif self.can_inline(number):
                frontier[number] = earlier | readers
            else:
                frontier[number], paid = None, paid + self._reading(number, readers)
        return tuple(sorted(frontier.items())), paid

    def _promising(
        self, bucket: dict[State, tuple[float, Trail]]
    ) -> list[tuple[State, tuple[float, Trail]]]:
        if len(bucket) <= self._most:
            return list(bucket.items())

        def outlook(item: tuple[State, tuple[float, Trail]]) -> float:
            reads = sum(map(self._pending_reads, item[0]))
            return item[1][0] + reads + self._rest(tuple(number for number, _ in item[0]))

        return sorted(bucket.items(), key=outlook)[: self._most]

    def _reads_of(self, wanted: tuple[int, Demand]) -> float:
        return sum(self._prices.read(wanted[0], reader.points) for reader in wanted[1] or ())

    def _greedy_rest(self, wanted: tuple[int, ...]) -> float:
        """The price of all that some classes need, under a greedy choice."""
        needs, costs = self._guesses
        needed = reduce(or_, map(needs.__getitem__, wanted), 0)
        bits = np.frombuffer(needed.to_bytes(len(costs) // 8 + 1, "little"), np.uint8)
        return float(costs[np.unpackbits(bits, count=len(costs), bitorder="little") > 0].sum())

    @cached_property
    def _guesses(self) -> tuple[list[int], Any]:
        """For each class, as a bit set, those that a greedy choice needs; and the price of each."""
        needs, costs = list[int](), np.zeros(len(self._classes.all))
        totals: list[float] = []
        for number, usable in enumerate(self._nodes):
            nodes = [] if number in self._settled else usable
            own = {node: self._kernel(number, node, {})[0] for node in nodes}
            total = {n: own[n] + max((totals[c] for c in n.children), default=0.0) for n in nodes}
            best = min(nodes, key=total.__getitem__, default=FOLDED)
            totals.append(total.get(best, 0.0))
            costs[number] = own.get(best, 0.0)
            needs.append(1 << number)
            for child in best.children:
                needs[-1] |= needs[child]
        return needs, costs


def _top(state: State) -> int:
    return state[-1][0] if state else -1


def _through(readers: frozenset[Reader], view: Node) -> frozenset[Reader]:
    """One kernel works a value out anew for each view that it has of it."""
    return frozenset(
        Reader(zlib.crc32(b"%d %d" % (reader.path, view.data[0])), reader.points)
        for reader in readers
    )
