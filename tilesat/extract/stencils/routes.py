"""How columns get from where they live to the PEs that read them.

Without multicast, PEs talk to their four neighbours. A column from further away is passed on, first
along x and then along y, and so each PE on the way holds a copy of it: a *slot*. A multicast fills
the slots of all PEs within its radius in one hop.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from xdsl.ir import SSAValue

from tilesat.egraph.stencils.expressions import Column

SIDES = {(-1, 0): "west", (1, 0): "east", (0, -1): "north", (0, 1): "south"}


class Slot(NamedTuple):
    """A buffer's column on the PE that is `dx` columns east and `dy` rows south."""

    buffer: SSAValue
    dx: int
    dy: int

    @staticmethod
    def of(column: Column) -> "Slot":
        return Slot(column.buffer, *column.offset[:2])

    @property
    def is_own(self) -> bool:
        return self.dx == self.dy == 0

    @property
    def last_step(self) -> tuple[int, int]:
        """Where the neighbour is that hands this slot over."""
        if self.dy:
            return 0, self.dy // abs(self.dy)
        return self.dx // abs(self.dx), 0

    @property
    def nearest(self) -> "Slot":
        """For a slot in the PE's row or column, the neighbour's on that side."""
        return self if self.is_own else Slot(self.buffer, *self.last_step)

    @property
    def source(self) -> "Slot":
        """The slot that the neighbour sends."""
        dx, dy = self.last_step
        return Slot(self.buffer, self.dx - dx, self.dy - dy)


@dataclass(frozen=True)
class Routes:
    reach: dict[Slot, range]
    """The z offsets that each slot must cover, for its readers and for the slots it feeds."""
    hops: list[list[Slot]]
    """The slots that are filled at the same time: one from each side of one axis."""


def route(columns: Iterable[Column], radius: int) -> Routes:
    """With the `radius` of a multicast, a neighbour's slot stands for those behind it too."""
    reach: dict[Slot, range] = {}
    for column in columns:
        slot, dz = Slot.of(column), column.offset[2]
        slot = slot.nearest if radius else slot
        while not slot.is_own:
            known = reach.get(slot, range(dz, dz + 1))
            reach[slot] = range(min(known.start, dz), max(known.stop, dz + 1))
            slot = slot.source
    nearest_first = sorted(reach, key=lambda slot: abs(slot.dx) + abs(slot.dy))
    west, east, north, south = ([s for s in nearest_first if s.last_step == step] for step in SIDES)
    pairs = [*zip_longest(west, east), *zip_longest(north, south)]
    return Routes(reach, [[slot for slot in pair if slot is not None] for pair in pairs])
