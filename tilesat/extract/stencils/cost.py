"""The predicted cycles of what a PE does. The simulator charges by the same `Machine`."""

from dataclasses import dataclass

from xdsl.dialects import scf
from xdsl.ir import Operation

from tilesat.egraph.stencils.expressions import Expressions
from tilesat.egraph.stencils.ops import ARITHMETIC
from tilesat.egraph.stencils.program import Program
from tilesat.options import Options
from tilesat.targets.wse import Machine

ASSUMED_TRIPS = 100
"""For a loop whose length is known only when it runs."""

# The statements that the exchange library and the printed code run, beside the work itself.
_STATEMENTS_PER_MOVE, _STATEMENTS_PER_TURN = 18, 19
_STATEMENTS_PER_CHUNK = 7
_STATEMENTS_PER_SWEEP = 20
_STATEMENTS_PER_POINT = 6
_ACCESSES_PER_POINT = 3


@dataclass(frozen=True)
class WseCost:
    machine: Machine
    options: Options

    def column_op(self, op: str, depth: int, chunk: int) -> float:
        """One op on `depth` points, `chunk` at a time."""
        known = ARITHMETIC[op]
        if known.builtin is None:
            point = _STATEMENTS_PER_POINT * self.machine.statement_cycles
            point += _ACCESSES_PER_POINT * self.machine.access_cycles
            point += self.machine.routine_cycles.get(known.routine or "", self.machine.float_cycles)
            cycles = depth * point
        else:
            whole, rest = divmod(depth, chunk)
            cycles = whole * self.machine.dsd_cycles(known.builtin, chunk)
            cycles += self.machine.dsd_cycles(known.builtin, rest) if rest else 0
        return self.options.price(known.builtin or op, {"points": depth, "chunk": chunk}, cycles)

    def move(self, depth: int, chunk: int, margin: int = 0, radius: int = 0) -> float:
        """Passing `depth` points on and getting as many, in chunks that each take `margin` more.

        In a multicast, it gets as many from each PE within the `radius`, in turn. Each word
        that is sent or received takes a cycle of the PE's one datapath.
        """
        machine, transfers = self.machine, 1 + (radius or 1)
        setup = machine.dsd_setup_cycles + 3 * machine.descriptor_cycles
        if radius:
            turn = machine.task_switch_cycles + _STATEMENTS_PER_TURN * machine.statement_cycles
            start = transfers * (setup + turn) + 2 * machine.dsd_setup_cycles
        else:
            start = transfers * setup + machine.task_switch_cycles
            start += _STATEMENTS_PER_MOVE * machine.statement_cycles
        cycles = transfers * depth + -(-depth // chunk) * (transfers * margin + start)
        details = {"points": depth, "chunk": chunk, "margin": margin, "radius": radius}
        return self.options.price("move", details, cycles)

    def exchange(self, depth: int, chunk: int) -> float:
        """Starting an exchange, and going from each chunk to the next."""
        statements = _STATEMENTS_PER_SWEEP + -(-depth // chunk) * _STATEMENTS_PER_CHUNK
        cycles = statements * self.machine.statement_cycles
        return self.options.price("exchange", {"points": depth, "chunk": chunk}, cycles)

    def coefficient(self, table: Expressions, number: int) -> float:
        """Working out a scalar. A constant is free."""
        ops = sum(bool(table[n].operands) for n in table.reachable(abs(number)))
        cycles = ops * self.machine.statement_cycles
        return self.options.price("coefficient", {"ops": ops}, cycles) if ops else 0.0


def frequencies(program: Program, enclosing: tuple[Operation, ...]) -> list[float]:
    """How often something runs in one launch, at each level of the enclosing ops."""
    found = [1.0]
    for op in enclosing:
        found.append(found[-1] * _trips(program, op))
    return found


def _trips(program: Program, op: Operation) -> float:
    if isinstance(op, scf.IfOp):
        return 0.5
    if not isinstance(op, scf.ForOp):
        return ASSUMED_TRIPS
    bounds = [program.expressions.value(program.scalars[v]) for v in (op.lb, op.ub, op.step)]
    if any(bound is None for bound in bounds) or bounds[2] <= 0:
        return ASSUMED_TRIPS
    return len(range(*bounds))
