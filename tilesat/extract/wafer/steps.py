"""What every PE does for a kernel, in order. The cost model and the lowering both read these."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from math import isqrt, lcm, prod
from typing import NamedTuple, cast

from xdsl.ir import SSAValue

from tilesat.egraph.wafer.kernels import Array, Index, Kernel
from tilesat.egraph.wafer.vectors import Vectorized
from tilesat.extract.wafer.layouts import Cut, Storage
from tilesat.targets.wse import Machine

FORWARD, BACKWARD, MULTICAST = "forward", "backward", "multicast"
LONGEST_STRIDE = 127
"""Of a `mem1d_dsd`, the only kind whose length may be set at run time."""


class Link(NamedTuple):
    """A route along one side, with its colors and queues. `FORWARD` is away from the first PE."""

    side: int
    kind: str
    spacing: int = 1
    """It joins every so many PEs, and passes through the routers of those in between."""

    @property
    def name(self) -> str:
        if self.kind == MULTICAST:
            return ("to_row", "to_column")[self.side]
        ways = ("eastward", "southward") if self.kind == FORWARD else ("westward", "northward")
        return ways[self.side] + "_far" * (self.spacing > 1)


def queues_for_links(machine: Machine) -> list[tuple[int, int]]:
    """The input and the output queue of each link that a program may have.

    Cerebras's examples leave queues 0 and 1 to memcpy, but for output queue 1 on a WSE-2.
    """
    spare = {1} - machine.memcpy_output_queues
    outputs = [*range(2, len(machine.output_queue_words)), *spare]
    return list(zip(range(2, len(machine.input_queue_words)), outputs, strict=False))


class Buffer(NamedTuple):
    key: Hashable
    """The memref, if this is where an array lives. Else a kernel and a number, for scratch."""
    array: Array
    """One with the same element type."""
    storage: Storage

    @property
    def is_home(self) -> bool:
        return isinstance(self.key, SSAValue)

    @property
    def bytes(self) -> int:
        """With room to start one word late, and in whole pairs of words."""
        return (self.storage.size * self.array.element_bytes + 11) // 8 * 8


class Loop(NamedTuple):
    """On each PE, the `points` that are in its block of every cut."""

    points: range
    cuts: tuple[Cut, ...] = ()

    @property
    def longest(self) -> int:
        return min([len(self.points), *(cut.block for cut in self.cuts)])

    @property
    def is_ragged(self) -> bool:
        """Whether its bounds within a block differ from PE to PE, or from round to round."""
        wholes = [range(cut.block * cut.parts) for cut in self.cuts]
        return bool(wholes) and wholes != [self.points]

    @property
    def lengths(self) -> list[int]:
        """The numbers of points other than 0 that a PE may have, if there is at most one cut."""
        if not self.is_ragged:
            return [self.longest]
        block, start, stop = self.cuts[0].block, self.points.start, self.points.stop
        firsts = start // block * block, (start // block + 1) * block, (stop - 1) // block * block
        return sorted({n for at in firsts if (n := min(stop, at + block) - max(start, at)) > 0})


class Operand(NamedTuple):
    buffer: Buffer
    position: Index

    def step(self, loop: int) -> int:
        """How many elements apart it is at two points that follow each other in the loop."""
        pairs = zip(self.position, self.buffer.storage.strides, strict=True)
        return sum(form.terms.get(loop, 0) * stride for form, stride in pairs)


@dataclass(frozen=True)
class Compute:
    """A kernel on each PE's points."""

    kernel: Kernel
    loops: tuple[Loop, ...]
    operands: tuple[Operand, ...]
    """The inputs, and then the output."""
    covers: tuple[int, ...]
    """The loops that the body is vectorized over, outermost first."""
    is_product: bool
    """Whether its operands stay in DSRs, for a `@map` over the first of two loops."""
    strip: int
    """The most points that one operation covers, or 0 for all."""
    body: Vectorized | None = field(compare=False)
    """None for scalar code."""
    temporaries: tuple[Buffer, ...] = ()
    firsts: tuple[int, ...] = ()
    """The sides along which only the first PE runs it."""

    @cached_property
    def inner(self) -> tuple[int, ...]:
        """Those of `covers` that one DSD operation does cover.

        A `mem4d_dsd` has to be known when compiling, so a PE picks it from a few. A loop that may
        have any length takes a `mem1d_dsd`, or else stays a loop.
        """
        free = [n for n in self.covers if len(self.loops[n].cuts) > 1 or self.strip]
        if self.is_product:
            is_short = self.operands[self.product[1]].step(self.covers[0]) <= LONGEST_STRIDE
            return self.covers if is_short or self.covers[0] not in free else self.covers[1:]
        for last in set(self.covers[-1:]).intersection(free):
            if all(operand.step(last) <= LONGEST_STRIDE for operand in self.operands):
                return (last,)
        return tuple(n for n in self.covers if n not in free)

    @property
    def outer(self) -> list[int]:
        return [n for n in range(len(self.loops)) if n not in self.inner]

    @property
    def product(self) -> tuple[int, int]:
        """For a tile of registers, which operands are the matrix and the scalar."""
        arguments = list[object](self.kernel.body.args)
        _, matrix, scalar = cast(Vectorized, self.body).steps[0].operands
        return arguments.index(matrix), arguments.index(scalar)

    def length(self, loop: int) -> int:
        """The most points of an inner loop that one operation covers."""
        return min(self.loops[loop].longest, self.strip or self.loops[loop].longest)

    @property
    def shapes(self) -> int:
        """From how many a PE picks its `mem4d_dsd`."""
        return prod(len(self.loops[n].lengths) for n in self.inner if len(self.loops[n].cuts) < 2)


@dataclass(frozen=True)
class Fill:
    """The first PEs along `sides` get `first`, or keep what they have. The others get `rest`."""

    buffer: Buffer
    sides: tuple[int, ...]
    first: SSAValue | float | None
    rest: float = 0.0


@dataclass(frozen=True)
class Move:
    source: Buffer
    target: Buffer


class Span(NamedTuple):
    """So many `runs` of `length` elements of a buffer, which begin `step` apart."""

    buffer: Buffer
    offset: int
    length: int
    runs: int = 1
    step: int = 0


def all_of(buffer: Buffer) -> Span:
    return Span(buffer, 0, buffer.storage.size)


@dataclass(frozen=True)
class Shift:
    """Each PE sends `source` to its neighbour on the link, and gets `target` from the other one."""

    link: Link
    source: Span
    target: Span


@dataclass(frozen=True)
class Broadcast:
    link: Link
    buffer: Buffer
    is_first_only: bool = False
    """Whether only the first row or column takes part."""


@dataclass(frozen=True)
class Reduce:
    """The first of each `group` PEs gets the total of those of them that the link joins."""

    link: Link
    buffer: Buffer
    op: str
    group: int
    is_first_only: bool = False


def reductions(side: int, pes: int, method: str) -> list[tuple[Link, int]]:
    """The link and the group of each level. A tree needs two groups of two, at the least."""
    if method == "chain" or pes < 4:
        return [(Link(side, BACKWARD), pes)]
    group = isqrt(pes - 1) + 1
    return [(Link(side, BACKWARD), group), (Link(side, BACKWARD, group), pes)]


@dataclass(frozen=True)
class Relay:
    """The PE whose turn it is in the stream sends `source` to the first PE's `target`."""

    link: Link
    source: Buffer
    target: Buffer
    every: int = 1
    """For how many blocks in a row one PE has the turn."""


@dataclass(frozen=True)
class Feed:
    """What brings the next block of an operand to every PE that needs it."""

    cut: Cut
    steps: tuple["Step", ...]
    advance: tuple["Step", ...] = ()
    """What comes before `steps`, for each block but the first."""


@dataclass(frozen=True)
class Stream:
    """For each stretch of a reduction that is in one block of every feed, `compute` on it."""

    loop: int
    feeds: tuple[Feed, ...]
    compute: Compute

    @cached_property
    def rounds(self) -> int:
        """The points at which some block starts, counted by inclusion and exclusion."""
        stop, blocks = self.compute.loops[self.loop].points.stop, {f.cut.block for f in self.feeds}
        groups = (g for size in range(len(blocks)) for g in combinations(blocks, size + 1))
        return sum(-(-stop // lcm(*group)) * (1 if len(group) % 2 else -1) for group in groups)


@dataclass(frozen=True)
class Load:
    """The kernel's `memref.load`, from a buffer that has the whole array."""

    kernel: Kernel
    buffer: Buffer


Step = Compute | Fill | Move | Shift | Broadcast | Reduce | Relay | Stream | Load


def flattened(steps: tuple[Step, ...]) -> list[Step]:
    """The steps, and those inside streams."""
    found: list[Step] = []
    for step in steps:
        found.append(step)
        if isinstance(step, Stream):
            found += [each for feed in step.feeds for each in feed.steps + feed.advance]
            found.append(step.compute)
    return found
