"""One color of one router: its route, and the switch, filter and teardown state that change it."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.uint32]

DIRECTIONS = ("WEST", "EAST", "SOUTH", "NORTH", "RAMP")
RAMP = DIRECTIONS.index("RAMP")
STEPS = ((-1, 0), (1, 0), (0, 1), (0, -1))
RECEIVES, TRANSMITS = 31, 31 << 5
"""A route is ten bits: a bit for each direction that it receives from, then one for each that it
transmits to."""

NOP, ADVANCE, RESET, TEARDOWN = range(4)
POP_MODES = ("no_pop", "always_pop", "pop_on_advance", "pop_on_advance_nop")
_COMMAND_BITS = ((22, 24), (25, 27), (28, 0), (1, 3), (4, 6), (7, 9), (10, 12), (13, 15))
"""Where each command of a control wavelet has its opcode, and the bit that hides it from the PE."""


def encode_route(receives: list[int], transmits: list[int]) -> int:
    return sum(1 << way for way in receives) + sum(32 << way for way in transmits)


class Filter(NamedTuple):
    """Passes to the PE the wavelets whose index, or position in a cycle, is `low` to `high`."""

    low: int
    high: int
    period: int | None = None
    """Of a counter filter. A range filter has none, and reads each wavelet's upper half."""
    start: int = 0


class ColorConfig(NamedTuple):
    route: int
    switches: tuple[int, ...] = (0, 0, 0)
    """Positions 1 to 3. Each replaces the rx or tx of the position before it; 0 is invalid."""
    position: int = 0
    ring: bool = False
    pop: str = "no_pop"
    filter: Filter | None = None
    teardown: bool = False
    swaps: int = 0
    """The directions, as rx bits, from which this color takes its twin's wavelets instead."""


class Control(NamedTuple):
    """A control wavelet. Each router runs the first of its commands, and may then drop that one."""

    word: int
    popped: int = 0

    @property
    def command(self) -> tuple[int, bool]:
        """The opcode, and whether the PE is to ignore the wavelet."""
        if self.popped >= len(_COMMAND_BITS):
            return NOP, True
        opcode, hidden = _COMMAND_BITS[self.popped]
        return self.word >> opcode & 3, bool(self.word >> hidden & 1)

    @property
    def task(self) -> int:
        return self.word >> 16 & 63


class Router:
    def __init__(self, config: ColorConfig) -> None:
        self.config = config
        self.position, self.is_down = config.position, config.teardown
        self.is_static = not (config.teardown or any(config.switches))
        self._counted = config.filter.start if config.filter else 0

    @property
    def route(self) -> int:
        """The route in force. A color in teardown has none."""
        route = self.config.route
        for switch in self.config.switches[: self.position]:
            for side in (RECEIVES, TRANSMITS):
                if switch & side:
                    route = route & ~side | switch & side
        return 0 if self.is_down else route

    def execute(self, control: Control) -> Control:
        """Run the wavelet's command. Gives the wavelet as the next routers see it."""
        config, before, (opcode, _) = self.config, self.position, control.command
        if opcode == ADVANCE:
            later = (p for p in range(before + 1, 4) if config.switches[p - 1])
            self.position = next(later, 0 if config.ring else before)
        elif opcode == RESET:
            self.position = 0
        elif opcode == TEARDOWN:
            self.is_down, self.is_static = True, False
        has_advanced = opcode == ADVANCE and self.position != before
        pops = (False, True, has_advanced, has_advanced or opcode == NOP)
        return control._replace(popped=control.popped + pops[POP_MODES.index(config.pop)])

    def filtered(self, words: Words) -> Words:
        """Those of the wavelets that reach the PE."""
        if (filter := self.config.filter) is None:
            return words
        keys: NDArray[np.integer] = words >> 16
        if filter.period is not None:
            keys = (self._counted + np.arange(len(words))) % filter.period
            self._counted += len(words)
        passed: Words = words[(filter.low <= keys) & (keys <= filter.high)]
        return passed
