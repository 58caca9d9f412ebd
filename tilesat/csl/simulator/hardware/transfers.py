"""Operations with a fabric operand, which go on bit by bit as the queues allow."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.datatypes import Int, Number, Type
from tilesat.csl.simulator.hardware.dsd import FabricDsd, Fifo, Register, Selection
from tilesat.csl.simulator.hardware.events import Events
from tilesat.csl.simulator.hardware.fabric import Fabric, Inbox, Link, Place
from tilesat.csl.simulator.hardware.memory import Memory
from tilesat.csl.simulator.hardware.operations import Footprint, Plan, conflict
from tilesat.csl.simulator.hardware.routers import Control, Words
from tilesat.csl.simulator.problems import Problem


class Outlet(NamedTuple):
    """An output queue or a FIFO, and where its wavelets go."""

    fabric: Fabric
    place: Place
    queue_words: int
    fifo: Link | None = None

    @property
    def links(self) -> list[Link]:
        return [self.fifo] if self.fifo else self.fabric.links(self.place)

    def __str__(self) -> str:
        return "for a FIFO" if self.fifo else f"on color {self.place[2]}"


class Datapath:
    """A PE's arithmetic unit and memory, which its tasks and microthreads share."""

    def __init__(self, memory: Memory, events: Events) -> None:
        self.memory = memory
        self.events = events
        self.transfers: list[Transfer] = []
        self.wavelets_sent = 0
        self._free_at = 0

    def occupy(self, start: int, cycles: int) -> int:
        """Book the unit, and return the cycle in which the work is done."""
        self._free_at = max(self._free_at, start) + cycles
        return self._free_at

    def check(self, footprint: Footprint) -> None:
        for transfer in self.transfers:
            if cause := conflict(footprint, transfer.plan):
                raise Problem(cause)


def from_wavelets(words: Words, type: Number) -> NDArray[Any]:
    """A 16-bit value travels in the lower half of its wavelet."""
    return (words if type.size == 4 else words.astype(np.uint16)).view(type.dtype)


def from_wavelet(word: int, type: Type) -> Any:
    """The argument of a task or launched function that a 32-bit word stands for."""
    if not isinstance(type, Number):
        return bool(word & 1)
    value = from_wavelets(np.array([word], np.uint32), type)[0]
    return int(value) if isinstance(type, Int) else value


def _to_wavelets(values: Any, type: Number, count: int, upper_half: int) -> Words:
    typed = np.empty(count, type.dtype)
    typed[:] = values
    if type.size == 4:
        return typed.view(np.uint32)
    return typed.view(np.uint16) | np.uint32(upper_half << 16)


class Transfer:
    """Moves as many elements at once as it can, and works out when the last would be done."""

    def __init__(
        self,
        datapath: Datapath,
        plan: Plan,
        inboxes: list[Inbox],
        outlet: Outlet | None,
        scalar: Any,
        index: int | None,
        finished: Callable[["Transfer"], None],
    ) -> None:
        self.plan = plan
        self.registers: list[Register] = []
        """The DSRs that it is reading its operands from."""
        self._datapath = datapath
        self._inboxes, self._outlet = inboxes, outlet
        self._scalar, self._index = scalar, index
        self._finished = finished
        self._done = self._done_at = 0
        self._scheduled = True
        self._primed = False

    def start(self, cycle: int) -> None:
        datapath = self._datapath
        datapath.check(self.plan.footprint)
        datapath.transfers.append(self)
        self._done_at = cycle
        for inbox in self._inboxes:
            inbox.reader = self._resume
        if datapath.events.random:
            datapath.events.at(cycle + datapath.events.delay(), self._begin)
        else:
            self._begin()

    def waiting_for(self) -> str:
        for inbox in self._inboxes:
            if not inbox.count:
                progress = f"has read {self._done} of {self.plan.length} and"
                return f"{self.plan.operation} {progress} waits for wavelets in {inbox.name}"
        outlet = self._outlet
        if outlet is None or not outlet.links:
            return f"{self.plan.operation} waits for its turn"
        full = min(outlet.links, key=lambda link: link.room(0)).inbox.name
        return f"{self.plan.operation} waits for room {outlet} towards {full}"

    def _begin(self) -> None:
        self._advance()
        for inbox in self._inboxes:
            inbox.resume_senders()

    def _resume(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._datapath.events.soon(self._advance)

    def _advance(self) -> None:
        outlet = self._outlet
        count = left = self.plan.length - self._done
        for inbox in self._inboxes:
            count = min(count, inbox.count)
        if outlet:
            for link in outlet.links:
                count = min(count, link.room(outlet.queue_words))
            if 0 < count < left and self._only_fills_buffers(outlet):
                count, self._primed = 0, True
        if count > 0:
            self._move(count)
            left -= count

        if not outlet and len(self._inboxes) == 1:
            self._inboxes[0].wanted, self._inboxes[0].wanted_from = left, self._done_at
        if not left:
            self._datapath.events.at(self._done_at, self._finish)
            return
        self._scheduled = False
        if outlet:
            for link in outlet.links:
                if self._primed or link.room(outlet.queue_words) <= 0:
                    link.inbox.stalled.append(self._resume)

    def _only_fills_buffers(self, outlet: Outlet) -> bool:
        """Nobody could tell if we sent a few wavelets now, so it is quicker to send all later."""
        if self._inboxes or len(outlet.links) != 1:
            return False
        inbox = outlet.links[0].inbox
        return not (inbox.reader or inbox.listener)

    def _move(self, count: int) -> None:
        datapath, plan = self._datapath, self.plan
        instruction, to = plan.operation.instruction, plan.destination
        done_at = datapath.occupy(max(datapath.events.now, self._done_at), count)
        given, inboxes = [], iter(self._inboxes)
        for source, type in zip(plan.sources, instruction.sources, strict=False):
            if isinstance(source, FabricDsd | Fifo):
                words, arrival = next(inboxes).take(count)
                given.append(from_wavelets(words, type))
                done_at = max(done_at, arrival)
            elif not isinstance(source, Selection):
                given.append(self._scalar)
        for link in self._outlet.links if self._outlet else ():
            if link.inbox.wanted and count > link.capacity:  # the reader may be ahead in time
                done_at = max(done_at, link.inbox.wanted_from + count - link.capacity)
        done_at += datapath.events.delay()

        if isinstance(to, Selection):
            plan.write(datapath.memory, to, given, self._done, count)
        elif self._outlet:
            values = plan.compute(datapath.memory, given, self._done, count)
            upper_half = self._index if isinstance(to, FabricDsd) and to.indexed else None
            words = _to_wavelets(values, instruction.result, count, upper_half or 0)
            datapath.wavelets_sent += count * isinstance(to, FabricDsd)
            if isinstance(to, FabricDsd) and to.control:
                for word in words:
                    self._outlet.fabric.send_control(
                        self._outlet.place, Control(int(word)), done_at
                    )
            else:
                for link in self._outlet.links:  # full buffers hide the time that the route takes
                    link.put(words, done_at if self._primed else done_at + link.latency)
        self._done += count
        self._done_at = done_at
        self._primed = False

    def _finish(self) -> None:
        self.registers = []
        for inbox in self._inboxes:
            inbox.reader = None
            if inbox.count and inbox.listener:
                inbox.listener()
        self._finished(self)
