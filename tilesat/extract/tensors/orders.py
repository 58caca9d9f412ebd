"""Choosing the layout of each temporary buffer among those that rules offer.

A job runs on vectors along one loop. It is cheap if that loop fills the lanes, and if the rows of
its buffers run along it too. Neighbours share buffers, so whole chains change their layout at once.
"""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from tilesat.egraph.tensors.access import axes_in, axis, plain_axis, quotient
from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.egraph.tensors.sizes import Shape, Size, estimated, volume
from tilesat.errors import Infeasible
from tilesat.extract.tensors.ends import row_loop
from tilesat.extract.tensors.jobs import Buffer, Job, Order, Use
from tilesat.targets import CpuTarget

Orders = Mapping[Buffer, Order | None]
T = TypeVar("T")

PLAIN = "plain"
ORDER = re.compile(r"d(\d{1,2})(?::([1-9]\d{0,8}))?")


def order_named(name: str, text: str, shape: Shape) -> Order | None:
    """The layout that a pin asks for, such as "d1" or "d1:16", of what the job `name` writes."""
    if (found := ORDER.fullmatch(text)) is None:
        return None
    order = Order(int(found[1]), int(found[2] or 0))
    if order.axis >= len(shape):
        raise Infeasible(f"{name}.layout cannot be {text}: its result has {len(shape)} axes")
    if order.block and (shape[order.axis].terms or shape[order.axis].constant % order.block):
        raise Infeasible(f"{name}.layout cannot be {text}: a block must divide its axis")
    return order


def _arranged(items: Sequence[T], order: Order, outer: T, inner: T) -> tuple[T, ...]:
    return (*items[: order.axis], *[outer] * bool(order.block), *items[order.axis + 1 :], inner)


def _indices(use: Use, order: Order, extents: Shape) -> tuple[Size, ...]:
    index = use.indices[order.axis]
    block = quotient(index, order.block, extents) if order.block else Size()
    return _arranged(use.indices, order, block, index - block * order.block)


def laid_out(jobs: Sequence[Job], orders: Orders) -> list[Job]:
    """The jobs on buffers with these layouts."""
    buffers = {}
    for buffer, order in orders.items():
        if order is not None:
            size = buffer.shape[order.axis]
            parts = (
                Size(size.constant // (order.block or 1)),
                Size(order.block) if order.block else size,
            )
            buffers[buffer] = replace(
                buffer, shape=_arranged(buffer.shape, order, *parts), order=order
            )

    def moved(job: Job) -> Job:
        def use(old: Use) -> Use:
            order = orders.get(old.buffer)
            return Use(buffers[old.buffer], _indices(old, order, job.extents)) if order else old

        new = job.with_uses(use)
        if job.node is None and new.writes != job.writes:  # a fill or a copy: in memory's order
            loops = [n for index in new.writes[0].indices for n in axes_in([index])]
            order = list(
                dict.fromkeys([*(n for n in range(len(job.extents)) if n not in loops), *loops])
            )
            return new.permuted([order.index(loop) for loop in range(len(order))])
        return new

    return [moved(job) if any(use.buffer in buffers for use in job.uses) else job for job in jobs]


class OrderChooser:
    def __init__(self, jobs: Sequence[Job], target: CpuTarget) -> None:
        self._jobs, self._target, self._costs = jobs, target, target.costs
        self._users = defaultdict[Buffer, set[int]](set)
        for number, job in enumerate(jobs):
            for use in job.uses:
                self._users[use.buffer].add(number)
        self._known: dict[object, float] = {}

    def best(self, offers: Mapping[Buffer, Sequence[Order]], pinned: Orders) -> Orders:
        """Each chain takes its best common layout. Then single buffers change, if that helps."""
        import networkx as nx  # slow to import

        orders: dict[Buffer, Order | None] = {**dict.fromkeys(offers), **pinned}
        free = [buffer for buffer in offers if buffer not in pinned]
        graph: nx.Graph[object] = nx.Graph((b, job) for b in free for job in self._users[b])
        for chain in nx.connected_components(graph):
            own = [buffer for buffer in free if buffer in chain]
            self._improve(orders, [{b: offers[b][at] for b in own} for at in (0, -1)])
        for buffer in (*free, *reversed(free)):
            self._improve(orders, [{buffer: order} for order in (None, *offers[buffer])])
        return orders

    def _improve(self, orders: dict[Buffer, Order | None], changes: Sequence[Orders]) -> None:
        touched = sorted(set[int]().union(*(self._users[buffer] for buffer in changes[0])))

        def total(change: Orders) -> float:
            return sum(self._price(n, {**orders, **change}) for n in touched)

        orders |= min([{}, *changes], key=total)

    def _price(self, number: int, orders: Orders) -> float:
        job = self._jobs[number]
        own = tuple(orders.get(use.buffer) for use in job.uses)
        if (number, own) not in self._known:
            uses = [
                (
                    Use(use.buffer, _indices(use, Order(order.axis), job.extents))
                    if order
                    else use,
                    order,
                )
                for use, order in zip(job.uses, own, strict=True)
                if not use.buffer.is_constant
            ]
            loops = axes_in(job.writes[0].indices)
            self._known[number, own] = min((self._along(job, uses, n) for n in loops), default=0.0)
        return self._known[number, own]

    def _along(self, job: Job, uses: Sequence[tuple[Use, Order | None]], loop: int) -> float:
        """About the cycles of a job whose vectors run along this loop."""
        target, costs, unknown = self._target, self._costs, self._costs.unknown_extent
        lanes = target.vector_bytes / bytes_of(job.writes[0].buffer.element)
        length = estimated(job.extents[loop], unknown)
        if all(_continues(use, loop, job) for use, _ in uses if loop in axes_in(use.indices)):
            length *= estimated(job.extents[loop - 1], unknown)
        waste = math.ceil(length / lanes) * lanes / length
        vectors = volume(job.extents, unknown) * waste / lanes
        cycles = vectors / target.fma_ports
        for use, order in uses:
            moving = axes_in(use.indices)
            is_window = any(len(axes_in([index])) > 1 for index in use.indices)
            own = volume((job.extents[n] for n in moving), unknown) * waste / lanes
            loads = vectors / costs.register_reuse if is_window and not job.is_parallel else own
            if order and not order.block and is_window:
                pixel = use.buffer.shape[order.axis].constant * bytes_of(use.buffer.element)
                cycles += loads * costs.l1_conflicts * (pixel % target.page_bytes == 0)
            if loop not in moving:
                continue
            last = next(index for index in reversed(use.indices) if axes_in([index]))
            if loop in axes_in([last]):  # along its rows, but perhaps out of line, or skipping
                step = abs(last.terms.get(next(iter(axis(loop).terms)), 1))
                cycles += loads * (step - 1 + costs.line_crossing * (plain_axis(last) is None))
            elif job.is_parallel and row_loop(use, job) is not None:
                cycles += own * math.log2(lanes) / target.shuffle_ports
            else:
                cycles += loads * lanes
        return cycles


def _continues(use: Use, loop: int, job: Job) -> bool:
    """Whether the loop before this one goes on where a whole row ends."""
    is_whole = use.buffer.shape[-1:] == job.extents[loop : loop + 1]
    return loop > 0 and is_whole and use.indices[-2:] == (axis(loop - 1), axis(loop))
