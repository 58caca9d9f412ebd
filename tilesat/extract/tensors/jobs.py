"""A job is one kernel: loops, the scalar steps at each point, and the buffers that it touches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.egraph.tensors.access import (
    ONE,
    Access,
    Indices,
    Quotient,
    atoms,
    axes,
    axes_in,
    axis,
    plain_axis,
    substituted,
)
from tilesat.egraph.tensors.scalars import bytes_of
from tilesat.egraph.tensors.sizes import Shape, Size, volume
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.tensors.classes import Node
from tilesat.ir import shapes

START, FINISH = "start", "finish"
"""Steps that are selects: at the first point of a sum, or at its last."""


@dataclass(frozen=True)
class Check:
    """The data of a "cf.assert" step. Kernels that differ only in its line share their code."""

    message: Attribute
    op: Operation = field(compare=False)


class Order(NamedTuple):
    """A layout in which one axis, or blocks of it, come last."""

    axis: int
    block: int = 0

    @property
    def label(self) -> str:
        return f"d{self.axis}:{self.block}" if self.block else f"d{self.axis}"

    @property
    def words(self) -> str:
        return f"{f'blocks of {self.block} along' if self.block else 'rows along'} d{self.axis}"


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor or memref of the program, a constant, or else memory of our own."""

    element: str
    shape: Shape
    value: int = -1  # the class that it was made for
    source: SSAValue | None = None
    is_constant: bool = False
    is_result: bool = False
    order: Order | None = None  # how `shape` came from that of its class

    @property
    def is_temporary(self) -> bool:
        return self.source is None and not self.is_constant and not self.is_result

    @cached_property
    def sizes(self) -> tuple[int | None, ...]:
        """As its memref's type has them."""
        return (
            shapes.shape(self.source.type) if self.source else tuple(n.static for n in self.shape)
        )

    @cached_property
    def layout(self) -> tuple[tuple[int | None, ...], int | None]:
        """The strides and the offset in its memref's type."""
        if self.source is not None and isinstance(self.source.type, MemRefType):
            return shapes.strides_and_offset(self.source.type) or ((), None)
        return shapes.row_major(self.sizes), 0

    def bytes(self, unknown: int) -> int:
        return volume(self.shape, unknown) * bytes_of(self.element)


@dataclass(frozen=True)
class Use:
    buffer: Buffer
    indices: Indices  # in terms of the job's loops

    @cached_property
    def offsets_from(self) -> dict[int, set[tuple[int, Size]]]:
        """For each loop, the axes that follow it alone, each with its offset from the loop."""
        found: dict[int, set[tuple[int, Size]]] = {}
        for at, index in enumerate(self.indices):
            loops = axes_in([index])
            if len(loops) == 1 and not axes_in([offset := index - axis(loops[0])]):
                found.setdefault(loops[0], set()).add((at, offset))
        return found

    def offset(self) -> Size | None:
        """From the buffer's start, in elements. None if that takes a dynamic stride."""
        total: Size = Size()
        for index, stride in zip(self.indices, self.buffer.layout[0], strict=True):
            if stride is None and index != Size():
                return None
            total += index * (stride or 0)
        return total


@dataclass(frozen=True)
class Job:
    value: int  # the class that it computes, or helps to
    extents: Shape
    steps: tuple[Step, ...]  # a "read" has a `Use`, and an "old" is what one of `writes` held
    writes: tuple[Use, ...]
    yields: tuple[int, ...]
    node: Node | None = None  # None for a job that only starts a buffer off, or copies
    inlined: tuple[int, ...] = ()  # the other classes that it works out
    joined: tuple[Job, ...] = ()  # the jobs whose work it has taken on
    ends: tuple[Job, ...] = ()  # the same, for those that start and finish its sum
    gate: int | None = None  # it runs only if this step, a read of a scalar, is true
    name: str = ""

    @cached_property
    def reads(self) -> tuple[Use, ...]:
        """A table that it gathers from is read anywhere, so its indices tell nothing."""
        return tuple(step.data for step in self.steps if step.op in ("read", "gather"))

    @cached_property
    def tables(self) -> frozenset[Buffer]:
        return frozenset(step.data.buffer for step in self.steps if step.op == "gather")

    @cached_property
    def is_plain(self) -> bool:
        """Whether it only reads, computes and writes, so that it may be joined with another."""
        return self.gate is None and not any(s.op in ("gather", "cf.assert") for s in self.steps)

    @property
    def uses(self) -> tuple[Use, ...]:
        return self.reads + self.writes

    @cached_property
    def loops(self) -> list[int]:
        """Those that run more than once."""
        return [loop for loop, size in enumerate(self.extents) if size != ONE]

    def reduced(self, write: Use) -> list[int]:
        """The loops that come back to one element of an output."""
        moving = axes_in(write.indices)
        return [loop for loop in self.loops if loop not in moving]

    @property
    def is_parallel(self) -> bool:
        return not any(map(self.reduced, self.writes))

    def access(self, use: Use) -> Access:
        return Access(use.buffer.shape, self.extents, use.indices)

    def with_uses(self, change: Callable[[Use], Use]) -> Job:
        steps = [s._replace(data=change(s.data)) if s.op == "read" else s for s in self.steps]
        return replace(self, writes=tuple(map(change, self.writes)), steps=tuple(steps))

    def over(self, extents: Shape, positions: Sequence[Size]) -> Job:
        """The job in other loops, of which `positions` gives each of its own."""

        def moved(indices: Indices) -> Indices:
            return substituted(indices, positions, extents)

        job = self.with_uses(lambda use: Use(use.buffer, moved(use.indices)))
        steps = [s._replace(data=moved((s.data,))[0]) if s.op == "index" else s for s in job.steps]
        return replace(job, extents=extents, steps=tuple(steps))

    def permuted(self, loops: Sequence[int]) -> Job:
        """The job with its nth loop at the place `loops[n]`."""
        extents = tuple(self.extents[loops.index(place)] for place in range(len(loops)))
        return self.over(extents, [axes(extents)[place] for place in loops])

    def without_quotients(self) -> Job:
        """Split a loop in two wherever an index divides it, as after a reshape."""
        offsets = ((use, use.offset()) for use in self.uses)
        indices = [i for use, at in offsets for i in (use.indices if at is None else [at])]
        return self if (job := self.split(indices)) is None else job.without_quotients()

    def split(self, indices: Sequence[Size]) -> Job | None:
        """The job with two loops for the first that some of `indices` divides evenly, if any."""
        for loop, divisor in self._divisions(indices):
            size = self.extents[loop].divided(divisor)
            if size is not None and size != ONE:
                extents = (*self.extents[:loop], size, Size(divisor), *self.extents[loop + 1 :])
                at = axes(extents)
                positions = [*at[:loop], axis(loop) * divisor + axis(loop + 1), *at[loop + 2 :]]
                return self.over(extents, positions)
        return None

    @staticmethod
    def _divisions(indices: Sequence[Size]) -> Iterator[tuple[int, int]]:
        for index in indices:
            for atom in atoms([index]):
                if isinstance(atom, Quotient):
                    for part, factor in atom.dividend.terms.items():
                        loop = plain_axis(Size.atom(part))
                        if (
                            loop is not None
                            and 0 < factor < atom.divisor
                            and atom.divisor % factor == 0
                        ):
                            yield loop, atom.divisor // factor


def replay(
    steps: Sequence[Step], into: Table[Step], leaf: Callable[[Step], int | None]
) -> list[int]:
    """Add `steps` to another list, and return their numbers there. `leaf` may stand in for one."""
    numbers: list[int] = []
    for step in steps:
        known = None if step.arguments else leaf(step)
        arguments = tuple(numbers[argument] for argument in step.arguments)
        numbers.append(into.number(step._replace(arguments=arguments)) if known is None else known)
    return numbers
