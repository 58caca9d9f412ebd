"""Routes, and the wavelets that are on their way.

Routes are static, so all that lies between a sender and one receiver acts as a single buffer:
the output queue, the routers and the input queue. Wavelets cross it in runs, not one by one.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.problems import Problem
from tilesat.targets.wse import Machine

Words = NDArray[np.uint32]
Action = Callable[[], None]

DIRECTIONS = ("WEST", "EAST", "SOUTH", "NORTH", "RAMP")
RAMP = DIRECTIONS.index("RAMP")
_STEPS = ((-1, 0), (1, 0), (0, 1), (0, -1))


def encode_route(receives: list[int], transmits: list[int]) -> int:
    """A route as bits: five for rx, then five for tx."""
    return sum(1 << way for way in receives) + sum(32 << way for way in transmits)


class Inbox:
    """The wavelets that have been sent to one place and not yet read."""

    def __init__(self, name: str, words: int) -> None:
        self.name = name
        self.words = words
        self.count = 0
        self.wanted = 0
        """How many more the operation that is reading will take without waiting on anything."""
        self.wanted_from = 0
        """The cycle in which it starts to."""
        self.reader: Action | None = None
        self.listener: Action | None = None
        """Told of wavelets that no operation is reading."""
        self.stalled: list[Action] = []
        self._runs: deque[tuple[Words, int]] = deque()

    def put(self, words: Words, arrival: int) -> None:
        """Add a run of wavelets, whose last arrives in cycle `arrival`."""
        self._runs.append((words, arrival))
        self.count += len(words)
        if tell := self.reader or self.listener:
            tell()

    def take(self, count: int) -> tuple[Words, int]:
        """The oldest `count` wavelets, and the cycle in which the last of them arrives."""
        self.count -= count
        taken, arrival = [], 0
        while count:
            words, arrival = self._runs.popleft()
            if len(words) > count:
                self._runs.appendleft((words[count:], arrival))
                words, arrival = words[:count], arrival - (len(words) - count)
            taken.append(words)
            count -= len(words)
        self.resume_senders()
        return taken[0] if len(taken) == 1 else np.concatenate(taken), arrival

    def resume_senders(self) -> None:
        while self.stalled:
            self.stalled.pop()()


class Link(NamedTuple):
    inbox: Inbox
    capacity: int
    """Of the routers and the input queue."""
    latency: int

    def room(self, queue_words: int) -> int:
        return queue_words + self.capacity + self.inbox.wanted - self.inbox.count


@dataclass
class Fabric:
    machine: Machine
    routes: Mapping[int, NDArray[np.int16]]
    """By color, each PE's encoded route at [y, x]; negative where there is none."""
    width: int
    height: int

    def __post_init__(self) -> None:
        self.inboxes: dict[tuple[int, int, int], Inbox] = {}
        """By x, y and color."""
        self.dead_ends: list[Inbox] = []
        self._links: dict[tuple[int, int, int], list[Link]] = {}

    def to_host(self, x: int, y: int, color: int) -> Inbox:
        """Let the host receive what a PE sends on a streaming color."""
        inbox = Inbox(f"the host's stream {color}", 0)
        self._links[x, y, color] = [Link(inbox, 1 << 62, self.machine.ramp_cycles)]
        return inbox

    def links(self, x: int, y: int, color: int) -> list[Link]:
        """Everywhere that a PE's wavelets of a color end up."""
        if (x, y, color) not in self._links:
            self._links[x, y, color] = self._trace(x, y, color)
        return self._links[x, y, color]

    def _route(self, x: int, y: int, color: int) -> int:
        inside = 0 <= x < self.width and 0 <= y < self.height
        return max(int(self.routes[color][y, x]), 0) if inside and color in self.routes else 0

    def _trace(self, x: int, y: int, color: int) -> list[Link]:
        if not self._route(x, y, color) >> RAMP & 1:
            raise Problem(f"color {color} has no route from RAMP here; set one with .rx = RAMP")
        links, seen = [], set()
        pending = [(x, y, RAMP, 0)]
        while pending:
            x, y, entry, hops = pending.pop()
            route = self._route(x, y, color)
            if not route >> entry & 1:
                why = f"PE ({x}, {y}), which does not receive it from {DIRECTIONS[entry]}"
                links.append(self._link(self._dead_end(why), hops - 1))
                continue
            if (x, y) in seen:
                raise Problem(f"the route of color {color} passes PE ({x}, {y}) twice")
            seen.add((x, y))
            if route >> 5 + RAMP & 1:
                why = f"PE ({x}, {y}), which has no input queue for it"
                links.append(
                    self._link(self.inboxes.get((x, y, color)) or self._dead_end(why), hops)
                )
            for way, (dx, dy) in enumerate(_STEPS):
                if route >> 5 + way & 1:
                    pending.append((x + dx, y + dy, way ^ 1, hops + 1))
        return links

    def _dead_end(self, name: str) -> Inbox:
        """Wavelets that nothing takes are not dropped: they stay, and hold up those behind."""
        self.dead_ends.append(Inbox(name, 0))
        return self.dead_ends[-1]

    def _link(self, inbox: Inbox, hops: int) -> Link:
        capacity = inbox.words + (hops + 1) * self.machine.router_words
        return Link(inbox, capacity, hops * self.machine.hop_cycles + 2 * self.machine.ramp_cycles)
