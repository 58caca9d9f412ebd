"""A job is one kernel: loops, the scalar steps at each point, and the buffers that it touches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import SSAValue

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


@dataclass(frozen=True, eq=False)
class Buffer:
    """A tensor or memref of the program, a constant, or else memory of our own."""

    element: str
    shape: Shape
    value: int = -1  # the class that it was made for
    source: SSAValue | None = None
    is_constant: bool = False
    is_result: bool = False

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
    name: str = ""

    @cached_property
    def reads(self) -> tuple[Use, ...]:
        return tuple(step.data for step in self.steps if step.op == "read")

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
        for loop, divisor in self._divisions():
            size = self.extents[loop].divided(divisor)
            if size is not None and size != ONE:
                extents = (*self.extents[:loop], size, Size(divisor), *self.extents[loop + 1 :])
                at = axes(extents)
                positions = [*at[:loop], axis(loop) * divisor + axis(loop + 1), *at[loop + 2 :]]
                return self.over(extents, positions).without_quotients()
        return self

    def _divisions(self) -> Iterator[tuple[int, int]]:
        for use in self.uses:
            offset = use.offset()
            for atom in atoms(use.indices if offset is None else [offset]):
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
