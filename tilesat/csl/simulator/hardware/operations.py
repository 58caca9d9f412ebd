"""What a DSD operation does with given operands. It is worked out once, for all PEs and steps."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from tilesat.csl.simulator.hardware.dsd import (
    FabricDsd,
    Fifo,
    MemoryDsd,
    Selection,
    defined,
    select,
    with_length,
    with_offset,
)
from tilesat.csl.simulator.hardware.instructions import Instruction
from tilesat.csl.simulator.hardware.memory import Memory, Pointer
from tilesat.csl.simulator.problems import Problem, Where
from tilesat.targets.wse import Machine

SCALAR = "scalar"
"""Stands among the operands for the one scalar, whose value is passed apart."""


@dataclass(frozen=True, eq=False)
class Operation:
    """One use of a DSD builtin in a program."""

    instruction: Instruction
    where: Where
    asynchronous: bool
    machine: Machine
    reserved_microthreads: frozenset[int] = frozenset()

    def __str__(self) -> str:
        return f"@{self.instruction.name} at {self.where}"


@dataclass(frozen=True, eq=False)
class Footprint:
    """What an operation needs for itself while it runs."""

    written: Selection | None
    read: tuple[Selection, ...]
    resources: tuple[str, ...] = ()
    """Its queues and its microthread."""
    accumulates: bool = False
    """Whether it is a microthread that updates `written` in place."""


@dataclass(frozen=True, eq=False)
class Plan:
    operation: Operation
    length: int
    destination: Selection | FabricDsd | Fifo
    sources: tuple[Selection | FabricDsd | Fifo | str, ...]
    inputs: tuple[FabricDsd | Fifo, ...]
    """The sources that come from the fabric or a FIFO."""
    footprint: Footprint
    one_by_one: bool
    """Whether an element may depend on one that the operation wrote before it."""

    @cached_property
    def cycles(self) -> int:
        """Of an operation on memory alone, without its set-up."""
        machine, name = self.operation.machine, self.operation.instruction.name
        written, read = cast(Selection, self.destination), self.footprint.read
        if self.one_by_one and written.end - written.start == written.size:
            return self.length * machine.accumulate_cycles
        cycles = machine.stream_cycles(name, self.length)
        if self.length > 1 and any(np.diff(s.addresses()[:2]) > s.size for s in (written, *read)):
            cycles = self.length  # SIMD needs adjacent elements
        if name.startswith("fmac") and len(read) == 2 and self.length:
            distance = read[0].addresses() // 4 - read[1].addresses() // 4
            cycles += round(
                cycles * np.mean((distance % machine.bank_period == 0) & (distance != 0))
            )
        return cycles

    @cached_property
    def _is_running_total(self) -> bool:
        """Whether it is `total += source`, which NumPy can do in order and in one call."""
        to, read = self.footprint.written, self.footprint.read
        if not (to and to.repeats and len(read) == len(self.sources) == 2):
            return False
        is_plain = isinstance(self.operation.instruction.compute, np.ufunc)
        return is_plain and _same(to, read[0]) and not to.overlaps(read[1])

    def compute(self, memory: Memory, given: list[Any], first: int, count: int) -> Any:
        """Elements `first` to `first + count`. `given` has the sources that are not in memory."""
        instruction, values, rest = self.operation.instruction, [], iter(given)
        for source, type in zip(self.sources, instruction.sources, strict=False):
            if isinstance(source, Selection):
                values.append(memory.views[type.dtype][source.part(first, count)])
            else:
                values.append(next(rest))
        return instruction.compute(*values)

    def write(
        self, memory: Memory, to: Selection, given: list[Any], first: int, count: int
    ) -> None:
        view = memory.views[self.operation.instruction.result.dtype]
        if not self.one_by_one:
            view[to.part(first, count)] = self.compute(memory, given, first, count)
            return
        if self._is_running_total and not any(isinstance(value, np.ndarray) for value in given):
            totals: Any = to.part(first, count)
            addends = view[cast(Selection, self.sources[1]).part(first, count)]
            cast(np.ufunc, self.operation.instruction.compute).at(view, totals, addends)
            return
        for i in range(count):
            one = [value[i : i + 1] if isinstance(value, np.ndarray) else value for value in given]
            view[to.part(first + i, 1)] = self.compute(memory, one, first + i, 1)


@lru_cache(maxsize=1 << 14)
def plan(
    operation: Operation, operands: tuple[Any, ...], index: int | None, microthread: int | None
) -> Plan:
    instruction = operation.instruction
    length = _length([defined(operand) for operand in operands])
    to, *sources = (
        _resolve(operand, type.alignment, length, index)
        for operand, type in zip(operands, (instruction.result, *instruction.sources), strict=True)
    )
    inputs = tuple(source for source in sources if isinstance(source, FabricDsd | Fifo))
    queues = [("output queue", to.queue)] if isinstance(to, FabricDsd) else []
    queues += [("input queue", source.queue) for source in inputs if isinstance(source, FabricDsd)]
    if operation.asynchronous:
        microthread = queues[0][1] if microthread is None else microthread
        if microthread in operation.reserved_microthreads:
            raise Problem(f"microthread {microthread} is reserved: memcpy takes it")
        queues.append(("microthread", microthread))
    resources = tuple(f"{kind} {number}" for kind, number in queues)
    if len(set(resources)) < len(resources):
        raise Problem("two operands of this operation share an input queue")

    written = to if isinstance(to, Selection) else None
    read = tuple(source for source in sources if isinstance(source, Selection))
    accumulates = operation.asynchronous and any(_same(written, source) for source in read)
    footprint = Footprint(written, read, resources, accumulates)
    one_by_one = written is not None and _reads_own_results(written, read)
    return Plan(operation, length, to, tuple(sources), inputs, footprint, one_by_one)


def _length(operands: list[Any]) -> int:
    lengths = [dsd.length for dsd in operands if isinstance(dsd, MemoryDsd | FabricDsd)]
    if isinstance(operands[0], FabricDsd) and any(isinstance(o, MemoryDsd) for o in operands):
        del lengths[0]  # the SDK's examples send more than a fabout_dsd's extent this way
    in_memory = not any(isinstance(operand, FabricDsd) for operand in operands)
    if min(lengths) != (lengths[0] if in_memory else max(lengths)):  # a source may be longer
        raise Problem(f"the DSDs of this operation differ in length: {lengths}")
    return lengths[0]


def _resolve(operand: Any, size: int, length: int, index: int | None) -> Any:
    if isinstance(operand, Pointer):
        return select(MemoryDsd(operand, (length,), (0,)), size)
    if isinstance(operand, MemoryDsd | FabricDsd) and operand.indexed and index is None:
        raise Problem("a DSD with .wavelet_index_offset needs the operation's .index")
    if isinstance(operand, MemoryDsd):
        if len(operand.extents) == 1:
            operand = with_length(operand, length)
        return select(with_offset(operand, index, 2) if operand.indexed else operand, size)
    return operand


def _same(a: Selection | None, b: Selection | None) -> bool:
    return a is not None and b is not None and np.array_equal(a.addresses(), b.addresses())


def _reads_own_results(to: Selection, read: Iterable[Selection]) -> bool:
    for source in read:
        contiguous = isinstance(source.elements, slice) and isinstance(to.elements, slice)
        if contiguous and source.size == to.size and source.start >= to.start:
            continue
        if to.overlaps(source) and (to.repeats or not _same(to, source)):
            return True
    return False


@lru_cache(maxsize=1 << 14)
def conflict(mine: Footprint, theirs: Plan) -> str | None:
    """Why something may not start while an asynchronous operation is unfinished, if it may not."""
    other = theirs.footprint
    for resource in mine.resources:
        if resource in other.resources:
            return (
                f"{resource} is still in use by {theirs.operation}; "
                "operations that may run at once cannot share a queue or a microthread"
            )
    if mine.accumulates and other.accumulates and _same(mine.written, other.written):
        return None  # each update of an element is one step
    pairs = [(selection, other.written, "writing") for selection in (mine.written, *mine.read)]
    pairs += [(mine.written, selection, "reading") for selection in other.read]
    for a, b, doing in pairs:
        if a is not None and b is not None and a.overlaps(b):
            return (
                f"race on {a.variable.name!r}: the asynchronous {theirs.operation} may still be "
                f"{doing} it; wait for that to activate or unblock a task"
            )
    return None
