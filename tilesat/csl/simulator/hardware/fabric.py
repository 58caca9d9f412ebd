"""The wavelets that are on their way.

All that lies between a sender and one receiver acts as a single buffer: the output queue, the
routers and the input queue. Wavelets cross it in runs, not one by one. A router that does not take
them yet holds them in a port, until a control wavelet or its PE changes its route.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tilesat.csl.simulator.hardware.routers import (
    DIRECTIONS,
    RAMP,
    STEPS,
    TEARDOWN,
    ColorConfig,
    Control,
    Router,
    Words,
)
from tilesat.csl.simulator.problems import Problem
from tilesat.targets.wse import Machine

Action = Callable[[], None]
Place = tuple[int, int, int]
"""x, y and color."""
_UNBOUNDED = 1 << 62


class Inbox:
    """The wavelets that have been sent to one place and not yet read."""

    def __init__(self, name: str, words: int) -> None:
        self.name = name
        self.words = words
        self.count = 0
        self.taken = 0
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
        self.taken += count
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


class Port(Inbox):
    """What waits to enter a router. It stays there, and holds up the wavelets behind it."""

    def __init__(self, name: str) -> None:
        super().__init__(name, 0)
        self.held: deque[tuple[Words | Control, int]] = deque()

    def put(self, words: Words, arrival: int) -> None:
        self.held.append((words, arrival))
        self.count += len(words)


class Link(NamedTuple):
    inbox: Inbox
    capacity: int
    """Of the routers and the input queue."""
    latency: int
    filter: Router | None = None

    def room(self, queue_words: int) -> int:
        return queue_words + self.capacity + self.inbox.wanted - self.inbox.count

    def put(self, words: Words, arrival: int) -> None:
        if self.filter is None or len(words := self.filter.filtered(words)):
            self.inbox.put(words, arrival)


class Receiver(Protocol):
    """A PE, as its router sees it."""

    def receive_control(self, color: int, control: Control, arrival: int) -> None: ...

    def tear_down(self, color: int, cycle: int) -> None: ...


class Fabric:
    def __init__(
        self,
        machine: Machine,
        routes: Mapping[int, NDArray[np.int32]],
        configs: Sequence[ColorConfig],
    ) -> None:
        """`routes` has, for each color and at [y, x], an index into `configs` or -1."""
        self._machine, self._routes, self._configs = machine, routes, configs
        self.inboxes: dict[Place, Inbox] = {}
        self.receivers: dict[tuple[int, int], Receiver] = {}
        self.ports: dict[tuple[Place, int], Port] = {}
        """By the direction that they come from; -1 for a PE with no queue for the color."""
        self._routers: dict[Place, Router] = {}
        self._to_host: dict[Place, list[Link]] = {}
        self._links: dict[int, dict[tuple[int, int], list[Link]]] = {c: {} for c in machine.colors}

    def to_host(self, x: int, y: int, color: int) -> Inbox:
        """Let the host receive what a PE sends on a streaming color."""
        inbox = Inbox(f"the host's stream {color}", 0)
        self._to_host[x, y, color] = [Link(inbox, _UNBOUNDED, self._machine.ramp_cycles)]
        return inbox

    def router(self, place: Place) -> Router:
        if place not in self._routers:
            x, y, color = place
            index = -1
            if color in self._routes and (x, y) in self.receivers:
                index = int(self._routes[color][y, x])
            self._routers[place] = Router(self._configs[index] if index >= 0 else ColorConfig(0))
        return self._routers[place]

    def links(self, place: Place) -> list[Link]:
        """Everywhere that a PE's wavelets of a color end up, as the routes are now."""
        known = self._links[place[2]]
        if place[:2] not in known:
            known[place[:2]] = self._to_host.get(place) or self._trace(place, RAMP)
        return known[place[:2]]

    def check_sender(self, place: Place) -> None:
        router = self.router(place)
        if router.is_static and not router.route >> RAMP & 1 and place not in self._to_host:
            raise Problem(f"color {place[2]} has no route from RAMP here; set one with .rx = RAMP")

    def send_control(self, place: Place, control: Control, cycle: int) -> None:
        self._release(self._walk(place, RAMP, control, cycle))

    def reconfigured(self, place: Place, cycle: int) -> None:
        """Let through what has waited for this router's new route."""
        self._release([(place, cycle)])

    def _trace(self, start: Place, entry: int, is_first: bool = False) -> list[Link]:
        """`is_first` is for the wavelet at the head of a port, which has none to wait for."""
        links, seen = [], set()
        pending = [(start, entry, 0)]
        while pending:
            place, entry, hops = pending.pop()
            if not self._accepts(place, entry, is_first and not hops):
                links.append(self._link(self._port(place, entry), max(hops - 1, 0)))
                continue
            if place in seen:
                raise Problem(f"the route of color {place[2]} passes PE {place[:2]} twice")
            seen.add(place)
            router = self.router(place)
            if router.route >> 5 + RAMP & 1:
                link = self._link(self.inboxes.get(place) or self._port(place, -1), hops)
                if router.config.filter:  # what it drops must not wait for room
                    link = link._replace(capacity=_UNBOUNDED, filter=router)
                links.append(link)
            pending += [(*onward, hops + 1) for onward in self._onward(place, router.route)]
        return links

    def _accepts(self, place: Place, entry: int, is_first: bool) -> bool:
        port = self.ports.get((place, entry))
        return bool(self.router(place).route >> entry & 1) and (
            is_first or not (port and port.held)
        )

    def _onward(self, place: Place, route: int) -> list[tuple[Place, int]]:
        """The routers that get a wavelet next, and the side from which they do."""
        x, y, color = place
        found = []
        for way, (dx, dy) in enumerate(STEPS):
            if route >> 5 + way & 1:
                own, twin = (x + dx, y + dy, color), (x + dx, y + dy, color ^ 1)
                if not self.router(own).config.swaps >> (way ^ 1) & 1:
                    found.append((own, way ^ 1))
                if self.router(twin).config.swaps >> (way ^ 1) & 1:
                    found.append((twin, way ^ 1))
        return found

    def _walk(
        self, start: Place, entry: int, control: Control, cycle: int, is_first: bool = False
    ) -> list[tuple[Place, int]]:
        """Pass a control wavelet on. Gives the routers whose route it changed, and when."""
        machine, changed = self._machine, []
        pending = [(start, entry, control, cycle + machine.ramp_cycles)]
        while pending:
            place, entry, control, cycle = pending.pop()
            if not self._accepts(place, entry, is_first):
                self._port(place, entry).held.append((control, cycle))
                continue
            is_first = False
            router, receiver = self.router(place), self.receivers[place[:2]]
            route, (opcode, is_hidden) = router.route, control.command
            if route >> 5 + RAMP & 1 and not is_hidden:
                receiver.receive_control(place[2], control, cycle + machine.ramp_cycles)
            control = router.execute(control)
            if opcode == TEARDOWN:
                receiver.tear_down(place[2], cycle)
            if router.route != route:
                changed.append((place, cycle))
            later = cycle + machine.hop_cycles
            pending += [(*onward, control, later) for onward in self._onward(place, route)]
        return changed

    def _release(self, changed: list[tuple[Place, int]]) -> None:
        while changed:
            place, cycle = changed.pop()
            self._links[place[2]].clear()
            for entry in range(len(DIRECTIONS)):
                port = self.ports.get((place, entry))
                while port and port.held and self._accepts(place, entry, True):
                    item, arrival = port.held.popleft()
                    if isinstance(item, Control):
                        changed += self._walk(place, entry, item, max(arrival, cycle), True)
                        continue
                    port.count -= len(item)
                    for link in self._trace(place, entry, True):
                        link.put(item, max(arrival, cycle + len(item)) + link.latency)
                if port:
                    port.resume_senders()

    def _port(self, place: Place, entry: int) -> Port:
        if (place, entry) not in self.ports:
            why = f"does not receive it from {DIRECTIONS[entry]}"
            why = why if entry >= 0 else "has no input queue for it"
            self.ports[place, entry] = Port(f"PE {place[:2]}, which {why}")
        return self.ports[place, entry]

    def _link(self, inbox: Inbox, hops: int) -> Link:
        machine = self._machine
        capacity = inbox.words + (hops + 1) * machine.router_words
        return Link(inbox, capacity, hops * machine.hop_cycles + 2 * machine.ramp_cycles)
