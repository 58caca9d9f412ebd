"""Trying a side condition on random values, in the few ops behind a match that z3 would be shown.

Most matches do not meet their side condition, and one trial shows that a thousand times sooner than
z3 does. A trial can only refute what z3 could not prove, so it never changes the output.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from random import Random
from typing import NamedTuple

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tilesat.analysis import loops
from tilesat.analysis.indices import signed, width_of
from tilesat.egraph.program.folding import folder
from tilesat.egraph.program.values import scalar_name_and_flags
from tilesat.rules.context import DEPTH, is_looked_into
from tilesat.rules.literals import literal_bits

_TRIALS = 64

Bits = int | None  # None where the folder has no answer


class _Step(NamedTuple):
    """How a value follows from others. `compute` is None if it may be anything."""

    compute: Callable[..., Bits] | None = None
    operands: tuple[SSAValue, ...] = ()


class Trials:
    def __init__(self) -> None:
        self._random, self._step = Random(0), cache(_step)
        self._is_looked_into, self._width = cache(is_looked_into), cache(_width)
        self._trials: list[dict[tuple[SSAValue, int], Bits]] = [{} for _ in range(_TRIALS)]

    def refute(
        self, conditions: Sequence[SSAValue], arguments: Mapping[SSAValue, SSAValue | int]
    ) -> bool:
        """`arguments` gives for each of a rule's a value of the program, or a constant's bits."""
        for trial in self._trials:
            given = {
                own: match if isinstance(match, int) else self._in_program(match, DEPTH, trial)
                for own, match in arguments.items()
            }
            for condition in conditions:
                if self._in_rule(condition, given) == 0:
                    return True
            if not any(isinstance(match, SSAValue) for match in arguments.values()):
                break
        return False

    def _in_rule(self, value: SSAValue, known: dict[SSAValue, Bits]) -> Bits:
        if value not in known:
            compute, operands = self._step(value)
            bits = [self._in_rule(operand, known) for operand in operands]
            known[value] = None if compute is None or None in bits else compute(*bits)
        return known[value]

    def _in_program(
        self, value: SSAValue, depth: int, trial: dict[tuple[SSAValue, int], Bits]
    ) -> Bits:
        if (value, depth) not in trial:
            compute, operands = self._step(value)
            is_result = isinstance(value, OpResult)
            if operands and is_result and not (depth and self._is_looked_into(value.owner)):
                compute = None
            if compute is not None:
                deeper = depth - 1 if is_result else 0
                bits = [self._in_program(operand, deeper, trial) for operand in operands]
                trial[value, depth] = None if None in bits else compute(*bits)
            else:  # the same at every depth
                trial[value, depth] = (
                    self._in_program(value, 0, trial) if depth else self._any(value)
                )
        return trial[value, depth]

    def _any(self, value: SSAValue) -> Bits:
        if not (width := self._width(value)):
            return None
        bits = self._random.getrandbits(width + 1)
        return signed(bits >> 1 if bits % 2 else bits % 11 - 5, width)


def _width(value: SSAValue) -> int:
    if isinstance(value.type, IntegerType | IndexType):
        return width_of(value.type)
    return value.type.bitwidth if isinstance(value.type, AnyFloat) else 0


def _step(value: SSAValue) -> _Step:
    loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
    if isinstance(value, BlockArgument) and loop and value.index < len(loops.ranges(loop)):
        lower, *others = loops.ranges(loop)[value.index].lower
        if isinstance(lower, SSAValue):  # the first iteration
            return _Step(lambda first: first, (lower,))
        return _Step(lambda: None if others else loops.constant(lower))
    if not isinstance(value, OpResult) or not value.op.name.startswith(("arith.", "math.")):
        return _Step()
    op = value.op
    if (bits := literal_bits(op)) is not None:
        return _Step(lambda: bits)
    if op.name == "arith.select":
        return _Step(lambda test, a, b: a if test else b, tuple(op.operands))
    if described := scalar_name_and_flags(op):
        return _Step(folder(described[0], value.type, op.operands[0].type), tuple(op.operands))
    return _Step(lambda: None)
