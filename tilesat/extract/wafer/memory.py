"""Where each buffer is in a PE's memory, and how many bytes the whole program takes."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from xdsl.dialects import scf
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.stencils.ops import MULTIPLY_ADD
from tilesat.egraph.stencils.program import enclosing
from tilesat.egraph.wafer.kernels import Array, Program
from tilesat.extract.stencils.liveness import Cell, allocate
from tilesat.extract.stencils.plan import library_statements
from tilesat.extract.wafer.steps import Buffer, Compute, Fill, Load, Move, Reduce, Step, Stream
from tilesat.targets.wse import Machine

PER_VARIABLE = 16
"""The bytes of a pointer for the host, and of the padding that aligns an array."""

# Upper bounds on the statements that are printed for each thing, with the variables that they need.
_PER_TRANSFER, _PER_STREAM, _PER_LOOP, _PER_RAGGED_LOOP, _PER_OPERAND = 18, 30, 5, 8, 4
_PER_CONTROL_OP, _PER_CARRIED_VALUE, _PER_OTHER_OP, _PER_ARGUMENT, _FIXED = 16, 10, 4, 8, 24


def is_resident(array: Array) -> bool:
    """Whether its buffers are variables of their own: the host names them, or a pointer does."""
    return array.is_given or array.is_returned or array.is_swapped


def lifetimes(program: Program) -> dict[SSAValue, tuple[int, int]]:
    """The first and the last kernel at which each other array is alive.

    One that is used in a loop but allocated outside it is alive throughout the loop.
    """
    spans: dict[Operation, list[int]] = defaultdict(list)
    for time, kernel in enumerate(program.kernels):
        for op in enclosing(kernel.op):
            spans[op].append(time)
    times: dict[SSAValue, list[int]] = defaultdict(list)
    for time, kernel in enumerate(program.kernels):
        loops = [op for op in enclosing(kernel.op) if not isinstance(op, scf.IfOp)]
        for array, buffer, _ in kernel.accesses:
            if not is_resident(array):
                outside = [op for op in loops if not op.is_ancestor(buffer.owner)]
                times[buffer] += spans[outside[0]] if outside else [time]
    return {buffer: (min(alive), max(alive)) for buffer, alive in times.items()}


class Arenas(NamedTuple):
    """Buffers that are never alive at the same time share memory: one variable for each type."""

    cells: dict[Hashable, Cell]
    """By the buffer's key, in bytes."""
    sizes: dict[AnyFloat, int]


def share_memory(buffers: Sequence[tuple[Buffer, int, int]]) -> Arenas:
    """Each buffer comes with the first and the last kernel at which it is alive."""
    cells = {buffer.key: Cell(buffer.bytes, first, last) for buffer, first, last in buffers}
    by_type: dict[AnyFloat, list[Cell]] = defaultdict(list)
    for buffer, _, _ in buffers:
        by_type[buffer.array.element].append(cells[buffer.key])
    return Arenas(cells, {element: allocate(each) for element, each in by_type.items()})


def bank_key(buffer: Buffer) -> Hashable:
    return buffer.array if buffer.is_home else buffer.key


def odd_starts(computes: Sequence[Compute]) -> set[Hashable]:
    """The `bank_key` of each buffer that is to start at an odd word. Earlier steps count more.

    A multiply-add stalls if its two sources are in the same memory bank. Rows have an even number
    of words, so that never happens if one source starts at an odd word and one at an even word.
    """
    is_odd: dict[Hashable, bool] = {}
    for first, second in (pair for step in computes for pair in _multiply_add_sources(step)):
        is_odd.setdefault(first, not is_odd.get(second, True))
        is_odd.setdefault(second, not is_odd[first])
    return {key for key in is_odd if is_odd[key]}


def _multiply_add_sources(step: Compute) -> Iterator[tuple[Hashable, Hashable]]:
    if step.body is None:
        return
    held = dict[object, Buffer](
        zip(step.kernel.body.args, (o.buffer for o in step.operands), strict=True)
    )
    for value, place in step.body.places.items():
        held[value] = step.operands[-1].buffer if place is None else step.temporaries[place]
    for each in (each for each in step.body.steps if each.op == MULTIPLY_ADD):
        yield bank_key(held[each.operands[0]]), bank_key(held[each.operands[1]])


def step_code_bytes(step: Step, machine: Machine) -> int:
    """An upper bound, by the machine's sizes for code. A stream's is without the steps in it."""
    dsd_ops, statements = 3, _PER_TRANSFER
    if isinstance(step, Compute):
        dsd_ops = len(step.body.steps) + 1 if step.body else 0
        statements = 2 * len(step.kernel.body.ops) + dsd_ops + _PER_LOOP * len(step.loops)
        statements += _PER_RAGGED_LOOP * sum(
            len(loop.cuts) for loop in step.loops if loop.is_ragged
        )
        statements += _PER_OPERAND * len(step.operands) + 2 * bool(step.firsts)
        kinds = {(o.buffer, *map(o.step, step.inner)) for o in step.operands}
        statements += 3 * (step.shapes - 1) * len(kinds)
    elif isinstance(step, Stream):
        dsd_ops, statements = 0, _PER_STREAM + _PER_CONTROL_OP * len(step.feeds)
    elif isinstance(step, Fill | Move | Load):
        dsd_ops, statements = 2, 8
    elif isinstance(step, Reduce):
        dsd_ops += 2 * ("min" in step.op)
    return statements * machine.statement_bytes + dsd_ops * machine.dsd_op_bytes


def control_code_bytes(program: Program, machine: Machine) -> int:
    """The same for all that is not a step."""
    function = program.function
    statements = _FIXED + _PER_ARGUMENT * (len(function.args) + len(program.result_types))
    statements += library_statements([function, *(kernel.body for kernel in program.kernels)])
    for op in function.body.walk():
        is_control = bool(op.regions) or op.name == "func.call"
        statements += (
            _PER_CONTROL_OP + _PER_CARRIED_VALUE * len(op.results) * 2
            if is_control
            else _PER_OTHER_OP * (op.name != "arith.constant")
        )
    return statements * machine.statement_bytes
