"""The sweeps of a whole program under one set of choices, with their cycles and their bytes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from xdsl.dialects import func
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.effects import integer_constant
from tilesat.egraph.stencils.normalize import is_stencil
from tilesat.egraph.stencils.ops import ARITHMETIC
from tilesat.egraph.stencils.program import Kernel, Program, resolved
from tilesat.extract.stencils.cost import WseCost, frequencies
from tilesat.extract.stencils.liveness import Cell, allocate
from tilesat.extract.stencils.selection import Choices
from tilesat.extract.stencils.sweep import Buffer, Scheduler, Sweep, in_order
from tilesat.extract.stencils.terms import HOISTED, Term
from tilesat.targets.wse import Machine

WORD = 4

# Upper bounds on the statements that are printed for each thing, with the variables that they need.
_LIBRARY, _LIBRARY_DSD_OPS = 110, 8
_MULTICAST, _MULTICAST_DSD_OPS = 70, 12
_PER_SWEEP, _PER_HOP, _PER_BUFFER, _PER_POINT_LOOP, _PER_SCALAR = 14, 4, 4, 10, 5
_PER_CONTROL_OP, _PER_CARRIED_VALUE, _PER_OTHER_OP, _PER_ARGUMENT = 16, 10, 3, 4

_WIDE, _FUSED, _TIMER = 90, 30, 12


def library_statements(holders: Sequence[Operation | Block]) -> int:
    """An upper bound on the statements of wide.csl, fused.csl and timer.csl that the ops may need.

    Which integers are wide is settled later, so all count but small constants.
    """
    ops = [op for holder in holders for op in holder.walk()]
    arguments = [a for op in ops if isinstance(op, func.FuncOp) for a in op.args if a.first_use]
    values = [*arguments, *(result for op in ops for result in op.results)]
    numbers = [integer_constant(v) for v in values if str(v.type) in ("i64", "index")]
    is_wide = any(number is None or abs(number) >> 30 for number in numbers)
    timers = sum(isinstance(op, func.CallOp) for op in ops)
    return _WIDE * is_wide + _FUSED * any(op.name == "math.fma" for op in ops) + _TIMER * timers


@dataclass(frozen=True)
class StagePlan:
    kernel: Kernel
    sweeps: tuple[Sweep, ...]
    """What is hoisted, outermost first, and then the rest."""
    ready: Mapping[SSAValue, int]
    """The level at which each temp of the stage is computed."""
    terms: tuple[Term, ...]
    cycles: Mapping[str, float]
    """In one launch, by what they are spent on."""

    @property
    def total(self) -> float:
        return sum(self.cycles.values())

    @property
    def digest(self) -> tuple[int, ...]:
        """The same for choices that give the same code."""
        moves = (number for sweep in self.sweeps for number in (sweep.chunk, sweep.radius))
        return (*(term.digest for term in self.terms), *moves)

    @property
    def scratch_words(self) -> int:
        return max(sweep.scratch_words for sweep in self.sweeps)


def plan_stage(
    program: Program, kernel: Kernel, terms: Sequence[Term], choices: Choices, cost: WseCost
) -> StagePlan:
    own_level = len(kernel.enclosing)
    outputs: list[list[tuple[Buffer, Term]]] = [[] for _ in range(own_level + 1)]
    ready = {}
    for assignment, term in zip(kernel.stage.assignments, terms, strict=True):
        buffer, level = assignment.buffer, own_level
        if buffer in program.kept:
            if term.op == HOISTED:  # the temp itself is computed early, and nothing is copied
                term, level = term.operands[0], term.level
            ready[buffer] = level
        outputs[level].append((buffer if buffer in ready else resolved(buffer), term))
    sweeps = []
    for level in reversed(range(own_level + 1)):
        if not outputs[level]:
            continue
        for term in in_order([term for _, term in outputs[level]]):
            if term.op == HOISTED and (term, term.operands[0]) not in outputs[term.level]:
                outputs[term.level].append((term, term.operands[0]))
        overwritten = kernel.stage.overwritten if level == own_level else ()
        buffers = [resolved(read.buffer) for read in overwritten]
        box, chunk, radius = kernel.stage.box, choices.chunk, choices.radius
        scheduler = Scheduler(program.expressions, box, chunk, radius, outputs[level], buffers)
        sweeps.append(scheduler.sweep(level))
    cycles = _cycles(program, kernel, sweeps, cost)
    return StagePlan(kernel, tuple(reversed(sweeps)), ready, tuple(terms), cycles)


def _cycles(
    program: Program, kernel: Kernel, sweeps: Sequence[Sweep], cost: WseCost
) -> dict[str, float]:
    runs = frequencies(program, kernel.enclosing)
    exchange = compute = scalars = 0.0
    for sweep in sweeps:
        depth, chunk, frequency = sweep.depth, sweep.chunk, runs[sweep.level]
        if margins := [move.margin for hop in sweep.hops for move in hop]:
            moving = sum(cost.move(depth, chunk, margin, sweep.radius) for margin in margins)
            exchange += frequency * (cost.exchange(depth, chunk) + moving)
        for steps, length in (sweep.on_arrival, chunk), (sweep.at_end, depth):
            compute += frequency * sum(cost.column_op(step.op, depth, length) for step in steps)
        for scalar in sweep.scalars():
            scalars += runs[scalar.level] * cost.coefficient(program.expressions, scalar.number)
    return {"exchange": exchange, "compute": compute, "scalars": scalars}


class PePlan:
    """All stages together on one PE."""

    def __init__(self, program: Program, stages: Sequence[StagePlan], machine: Machine) -> None:
        self.program, self.stages, self.machine = program, stages, machine
        self.sweeps: dict[Operation, list[Sweep]] = {}
        """Those that run just before each op."""
        self.scalars: dict[Operation, list[int]] = {}
        """The coefficients that are worked out just before each op."""
        for stage in stages:
            place = stage.kernel.place
            for sweep in stage.sweeps:
                self.sweeps.setdefault(place(sweep.level), []).append(sweep)
                for scalar in sweep.scalars():
                    if program.expressions.value(scalar.number) is None:
                        self.scalars.setdefault(place(scalar.level), []).append(scalar.number)
        self.radius = stages[0].sweeps[0].radius
        self.scratch_words = max(stage.scratch_words for stage in stages)
        self.columns: dict[Buffer, tuple[Cell, int]] = {}
        """Each kept temp and hoisted column, with the z of its first word."""
        self._find_columns()
        self.column_words = allocate([cell for cell, _ in self.columns.values()])

    @property
    def cycles(self) -> float:
        return sum(stage.total for stage in self.stages)

    def _find_columns(self) -> None:
        """A column that is read in a loop which does not compute it lives until the loop ends."""
        timeline = [
            (op, sweep) for op in self.program.function.walk() for sweep in self.sweeps.get(op, ())
        ]
        kernels = {id(sweep): stage.kernel for stage in self.stages for sweep in stage.sweeps}
        ends: dict[Operation, int] = {}
        for time, (_, sweep) in enumerate(timeline):
            ends |= dict.fromkeys(kernels[id(sweep)].enclosing[: sweep.level], time)
        levels: dict[Buffer, int] = {}
        for time, (_, sweep) in enumerate(timeline):
            for buffer in (view.buffer for view in sweep.views()):
                if not (isinstance(buffer, Term) or buffer in self.program.kept):
                    continue
                if buffer not in self.columns:
                    self.columns[buffer] = Cell(sweep.depth, time, time), sweep.box.low[2]
                    levels[buffer] = sweep.level
                cell, last = self.columns[buffer][0], time
                if levels[buffer] < sweep.level:
                    last = ends[kernels[id(sweep)].enclosing[levels[buffer]]]
                cell.last = max(cell.last, last)

    @cached_property
    def memory(self) -> dict[str, int]:
        """The bytes of one PE, by what takes them."""
        program = self.program
        fields = [
            program.touched[box] for root, box in program.bounds.items() if root in program.used
        ]
        return {
            "fields": WORD * sum(box.shape[2] for box in fields),
            "temporary and hoisted columns": WORD * self.column_words,
            "receive buffers and partial results": WORD * self.scratch_words,
            "code and variables (estimated)": self._code_bytes(),
            "the SDK's runtime (estimated)": self.machine.runtime_bytes,
        }

    @property
    def excess(self) -> int:
        """By how many bytes the program is too large. It fits if this is not positive."""
        return sum(self.memory.values()) - self.machine.memory_bytes

    def _code_bytes(self) -> int:
        """An upper bound for what is printed, by the machine's sizes for code."""
        table, function = self.program.expressions, self.program.function
        dsd_ops, statements = _LIBRARY_DSD_OPS, _LIBRARY + _PER_ARGUMENT * len(function.args)
        statements += library_statements([function]) + _MULTICAST * bool(self.radius)
        dsd_ops += _MULTICAST_DSD_OPS * bool(self.radius)
        for sweep in (sweep for stage in self.stages for sweep in stage.sweeps):
            builtins = sum(ARITHMETIC[step.op].builtin is not None for step in sweep.steps)
            buffers = {None if isinstance(v.buffer, Cell) else v.buffer for v in sweep.views()}
            numbers = table.reachable(*(abs(scalar.number) for scalar in sweep.scalars()))
            dsd_ops += builtins
            statements += _PER_SWEEP + _PER_HOP * len(sweep.hops) + _PER_BUFFER * len(buffers)
            statements += builtins + _PER_POINT_LOOP * (len(sweep.steps) - builtins)
            statements += _PER_SCALAR * sum(table.value(number) is None for number in numbers)
        for op in function.body.walk():
            if is_stencil(op) or is_stencil(op.parent_op() or op):
                continue
            if op.regions or isinstance(op, func.CallOp):
                statements += _PER_CONTROL_OP + _PER_CARRIED_VALUE * len(op.results)
            else:
                statements += _PER_OTHER_OP
        return statements * self.machine.statement_bytes + dsd_ops * self.machine.dsd_op_bytes
