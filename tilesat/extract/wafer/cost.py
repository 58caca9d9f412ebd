"""The predicted cycles of each step, on the PE that takes longest.

The simulator charges by the same `Machine`, for the statements that `csl/wafer` writes.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from math import ceil, prod
from typing import Any

from xdsl.dialects import scf
from xdsl.dialects.builtin import AnyFloat
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.effects import integer_constant
from tilesat.egraph.stencils.ops import ARITHMETIC, COPY, MULTIPLY_ADD, builtin_for, key_of
from tilesat.egraph.stencils.program import enclosing
from tilesat.egraph.wafer.kernels import Array
from tilesat.egraph.wafer.vectors import MAP, Adjusted, Vectorized
from tilesat.egraph.wafer.vectors import Step as Operation_
from tilesat.extract.stencils.cost import ASSUMED_TRIPS
from tilesat.extract.wafer.layouts import Grid
from tilesat.extract.wafer.steps import (
    MULTICAST,
    Broadcast,
    Compute,
    Fill,
    Link,
    Load,
    Move,
    Operand,
    Reduce,
    Relay,
    Shift,
    Step,
    Stream,
)
from tilesat.options import Options
from tilesat.targets.wse import Machine

# Statements, beside the work itself.
_PER_TRIP, _PER_LOOP, _PER_RAGGED_LOOP, _PER_TRANSFER, _PER_ROUND = 2, 2, 3, 4, 7
_LACKING_OP_CYCLES = 1e6
_FUSED_OPS = 4  # what fused.csl does for one `math.fma`, beside its DSD operation


def frequency(op: Operation) -> float:
    """How often the op runs in one launch."""
    return prod(map(_trips, enclosing(op)))


def with_prices_of_a_pe(options: Options) -> Options:
    """Options under which the `program` graph brings in no op that a PE lacks, such as a shift."""
    known = {key.partition(" ")[0] for key in ARITHMETIC} | {"arith.constant"}

    def cost(name: str, details: Mapping[str, Any], cycles: float) -> float:
        is_lacking = name.startswith(("arith.", "math.")) and name not in known
        return options.price(name, details, cycles) + _LACKING_OP_CYCLES * is_lacking

    return replace(options, cost=cost)


def _trips(op: Operation) -> float:
    if isinstance(op, scf.IfOp):
        return 0.5
    low, high, step = (
        map(integer_constant, op.operands[:3]) if isinstance(op, scf.ForOp) else [None] * 3
    )
    if low is None or high is None or step is None or step <= 0:
        return ASSUMED_TRIPS
    return max(-(-(high - low) // step), 0)


@dataclass(frozen=True)
class WaferCost:
    machine: Machine
    options: Options
    grid: Grid

    def step(self, step: Step) -> dict[str, float]:
        """The cycles, by what they are spent on."""
        match step:
            case Compute():
                return {"compute": self.compute(step)}
            case Stream():
                return self._stream(step)
            case Load():
                return {"compute": self._statements(1) + self.machine.access_cycles}
            case Fill(buffer=buffer) | Move(target=buffer):
                return {"copies": self.move(buffer.array, buffer.storage.size)}
            case Shift():
                words = step.source.length * step.source.runs
                cycles = self._transfer(2 * words) + self.machine.dsd_setup_cycles
                return {"exchange": self._priced("shift", step.link, words, cycles)}
            case Broadcast():
                return {"exchange": self.broadcast(step.link, step.buffer.storage.size)}
            case Reduce():
                return {"exchange": self.reduce(step.link, step.buffer.storage.size, step.group)}
            case Relay():
                words, hops = step.source.storage.size, (self.grid[step.link.side] - 1) / 2
                cycles = self._transfer(words) + hops * self._hop(step.link)
                return {"exchange": self._priced("relay", step.link, words, cycles)}

    def control(self, function: Operation) -> float:
        """The program's own scalar ops, loops and branches, and its launch."""
        cycles: float = self.machine.task_switch_cycles + self._statements(2)
        for op in function.walk():
            if op.regions and op is not function:
                trip = self._statements(_PER_ROUND + 2 * len(op.results))
                cycles += frequency(op) * _trips(op) * (trip + self.machine.task_switch_cycles)
            else:
                cycles += frequency(op) * self.scalar_ops([op])
        return cycles

    def move(self, array: Array, size: int) -> float:
        return self.machine.dsd_setup_cycles + self._elements(
            builtin_for(COPY, array.element), size
        )

    def broadcast(self, link: Link, words: int) -> float:
        hops = self.grid[link.side] - 1
        if link.kind == MULTICAST:
            cycles = self._transfer(words) + self._hop(link._replace(spacing=hops))
        else:
            cycles = self._transfer(0) + hops * (self._transfer(words) + self._hop(link))
        return self._priced("broadcast", link, words, cycles)

    def reduce(self, link: Link, words: int, group: int) -> float:
        cycles = self._transfer(words) + (group - 1) // link.spacing * self._hop(link)
        return self._priced("reduce", link, words, cycles)

    def _transfer(self, words: int) -> float:
        """A PE's one datapath handles a wavelet a cycle."""
        machine = self.machine
        start = machine.dsd_setup_cycles + self._statements(_PER_TRANSFER)
        return start + words + machine.task_switch_cycles

    def _hop(self, link: Link) -> float:
        return link.spacing * self.machine.hop_cycles + 2 * self.machine.ramp_cycles

    def _priced(self, name: str, link: Link, words: int, cycles: float) -> float:
        details = {"words": words, "pes": self.grid[link.side], "link": link.name}
        return self.options.price(name, details, cycles)

    def _statements(self, count: float) -> float:
        return count * self.machine.statement_cycles

    def _stream(self, stream: Stream) -> dict[str, float]:
        rounds, points = stream.rounds, len(stream.compute.loops[stream.loop].points)
        each = self.compute(stream.compute, (stream.loop, points / rounds))
        total = {"compute": rounds * each, "copies": 0.0}
        total["exchange"] = rounds * (
            self._statements(_PER_ROUND) + self.machine.task_switch_cycles
        )
        for feed in stream.feeds:
            for step in feed.steps + feed.advance:
                for cause, cycles in self.step(step).items():
                    total[cause] += (feed.cut.parts - (step in feed.advance)) * cycles
        return total

    def compute(self, step: Compute, shortened: tuple[int, float] | None = None) -> float:
        """`shortened` is a loop, and the points that it has on average."""
        lengths: list[float] = [loop.longest for loop in step.loops]
        if shortened:
            lengths[shortened[0]] = shortened[1]
        ragged = [n for n, loop in enumerate(step.loops) if loop.is_ragged]
        cycles = self._statements(_PER_RAGGED_LOOP * len(ragged) + bool(step.firsts))
        moving, trips = list(ragged), 1.0
        for loop in step.outer:
            if step.loops[loop].longest > 1 or loop in ragged:
                cycles += trips * self._statements(_PER_LOOP + _PER_TRIP * lengths[loop])
                trips *= lengths[loop]
                moving.append(loop)
        for loop in step.inner if step.strip else ():
            strips = -(-lengths[loop] // step.strip)
            cycles += trips * strips * self._statements(_PER_TRIP + 2 * len(step.operands))
            trips, lengths[loop] = trips * strips, lengths[loop] / strips
            moving.append(loop)
        is_moving = [
            any(map(operand.step, moving)) or operand.buffer.array.is_swapped
            for operand in step.operands
        ]
        if step.body is None:
            return cycles + trips * self._point(step, is_moving)
        if step.is_product:
            return cycles + trips * self._product(step, lengths, is_moving)
        picks = sum(step.loops[loop].is_ragged for loop in step.inner)
        cycles += picks * (self._statements(2) + self.machine.descriptor_cycles)
        points = prod(lengths[loop] for loop in step.inner)
        return cycles + trips * self._tile(step, step.body, points, is_moving)

    def _access(self, is_moving: bool) -> float:
        return self._statements(1) + is_moving * self.machine.access_cycles

    def _point(self, step: Compute, is_moving: list[bool]) -> float:
        arguments = step.kernel.body.args
        read = [moves for moves, value in zip(is_moving, arguments, strict=True) if value.first_use]
        return sum(map(self._access, [*read, is_moving[-1]])) + self.scalar_ops(
            step.kernel.body.ops
        )

    def scalar_ops(self, ops: Iterable[Operation]) -> float:
        machine, total = self.machine, 0.0
        for op in ops:
            if known := ARITHMETIC.get(key_of(op)):
                cycles = self._statements(1)
                if known.routine:
                    cycles += machine.routine_cycles[known.routine]
                elif op.name == "math.fma":
                    cycles += machine.dsd_setup_cycles + self._statements(_FUSED_OPS)
                elif isinstance(op.operands[0].type, AnyFloat):
                    cycles += machine.float_cycles * (
                        2 if "mum" in op.name or "num" in op.name else 1
                    )
                total += self.options.price(op.name, {"points": 1}, cycles)
        return total

    def _product(self, step: Compute, lengths: list[float], is_moving: list[bool]) -> float:
        machine, output = self.machine, step.operands[-1].buffer
        rows = prod(lengths[loop] for loop in step.inner[:-1])
        builtin = builtin_for(MULTIPLY_ADD, output.array.element)
        row = self._elements(builtin, step.operands[step.product[0]].step(step.covers[0]))
        start = self._statements(5) + (3 + sum(is_moving)) * machine.descriptor_cycles
        return start + machine.map_setup_cycles + rows * (row + machine.register_op_cycles + 1)

    def _tile(self, step: Compute, body: Vectorized, points: float, is_moving: list[bool]) -> float:
        machine, arguments = self.machine, step.kernel.body.args
        operands = dict[object, Operand](zip(arguments, step.operands, strict=True))
        moves = dict[object, bool](zip(arguments, is_moving, strict=True))
        scalars = [value for value in arguments[:-1] if value not in body.varying]
        cycles = sum(self._access(moves[value]) for value in scalars) + self.scalar_ops(
            body.scalars
        )
        for each in body.steps:
            sources = [value for value in each.operands if value in body.varying]
            placed = [(operands[value], moves[value]) for value in sources if value in operands]
            if body.places[each.result] is None:
                placed.append((step.operands[-1], is_moving[-1]))
                operands[each.result], moves[each.result] = placed[-1]
            cycles += machine.descriptor_cycles * sum(is_moved for _, is_moved in placed)
            cycles += self._operation(step, each, [operand for operand, _ in placed], points)
        if body.total:
            cycles += machine.dsd_setup_cycles + self._access(is_moving[-1])
            whole = points * machine.accumulate_cycles
            cycles += self.options.price(body.total.builtin, {"points": points}, whole)
        return cycles

    def _operation(
        self, step: Compute, operation: Operation_, placed: list[Operand], points: float
    ) -> float:
        machine = self.machine
        if operation.op == MAP:
            each = 1 + self._statements(1) + self.scalar_ops(operation.ops)
            return machine.map_setup_cycles + self._statements(1) + points * each
        long = [loop for loop in step.inner if step.length(loop) > 1]
        is_strided = any(operand.step(loop) > 1 for operand in placed for loop in long[-1:])
        cycles = self._elements(operation.builtin, points, is_strided)
        is_shifted = any(any(operand.buffer.storage.lows) for operand in placed)
        if operation.op == MULTIPLY_ADD and (is_strided or is_shifted):
            cycles *= 1 + 1 / machine.bank_period  # `memory` keeps the others in different banks
        for adjusted in (each for each in operation.operands if isinstance(each, Adjusted)):
            if _varies_by_point(adjusted.value, step):
                is_division = adjusted.op == "arith.divf"
                cycles += self._statements(1) + is_division * machine.routine_cycles["div"]
        return machine.dsd_setup_cycles + cycles

    def _elements(self, builtin: str, points: float, is_strided: bool = False) -> float:
        cycles = points if is_strided else self.machine.stream_cycles(builtin, ceil(points))
        return self.options.price(builtin, {"points": points}, cycles)


def _varies_by_point(value: SSAValue, step: Compute) -> bool:
    return step.kernel.body.is_ancestor(value.owner)
