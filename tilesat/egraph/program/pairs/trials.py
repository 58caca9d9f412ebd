"""Trying a side condition on random integers, in the few ops behind a match that z3 would be shown.

Most matches do not meet their side condition, and a trial shows that far sooner than z3 does. It
can only refute what z3 could not prove, so it never changes the output.
"""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xdsl.dialects.builtin import IndexType, IntegerType
from xdsl.ir import BlockArgument, OpResult, SSAValue

from tilesat.analysis import loops
from tilesat.egraph.program.pairs import lanes
from tilesat.egraph.program.pairs.lanes import Lanes
from tilesat.rules import equations
from tilesat.rules.context import DEPTH, is_looked_into
from tilesat.rules.literals import literal_bits

_TRIALS = 48
Match = SSAValue | int  # a value of the program, or the bits of a constant


class Samples(NamedTuple):
    """A row for each of some matches, and a column for each trial."""

    bits: Lanes
    is_known: NDArray[np.bool_]  # of each row


class Trials:
    def __init__(self) -> None:
        self._random = np.random.default_rng(0)
        self._in_program, self._any = cache(self._computed), cache(self._drawn)
        self._is_looked_into = cache(is_looked_into)

    def sample(self, matches: Sequence[Match]) -> Samples:
        bits, is_known = np.zeros((len(matches), _TRIALS), np.int64), np.ones(len(matches), bool)
        for row, match in enumerate(matches):
            found = match if isinstance(match, int) else self._in_program(match, DEPTH)
            if found is None:
                is_known[row] = False
            else:
                bits[row] = found
        return Samples(bits, is_known)

    def _computed(self, value: SSAValue, depth: int) -> Lanes | None:
        if isinstance(value, OpResult):
            if (bits := literal_bits(value.op)) is not None:
                return np.full(_TRIALS, bits)
            if depth and self._is_looked_into(value.op):
                return _apply(value, [self._in_program(x, depth - 1) for x in value.op.operands])
        elif isinstance(value, BlockArgument) and (loop := value.block.parent_op()) is not None:
            for (lower, *others), _, _ in loops.ranges(loop)[value.index : value.index + 1]:
                first = None if others else loops.constant(lower)  # the first iteration
                if isinstance(lower, SSAValue):
                    return self._in_program(lower, 0)
                return None if first is None else np.full(_TRIALS, first)
        return self._any(value)

    def _drawn(self, value: SSAValue) -> Lanes | None:
        """Half of them are small."""
        numbers = self._random.bit_generator.random_raw(_TRIALS).view(np.int64)
        width = _width(value)
        return lanes.wrapped(numbers >> np.where(numbers & 1, 60, 1), width) if width else None


def may_hold(
    conditions: Sequence[SSAValue], arguments: Mapping[SSAValue, Samples], count: int
) -> NDArray[np.bool_]:
    """For each of `count` matches, whether no trial refutes the conditions of a rule."""

    @cache
    def computed(value: SSAValue) -> Lanes | None:
        if not isinstance(value, OpResult):
            return arguments[value].bits if value in arguments and _width(value) else None
        if (bits := literal_bits(value.op)) is not None:
            return np.full((1, _TRIALS), bits)
        return _apply(value, [computed(operand) for operand in value.op.operands])

    holds = np.ones(count, bool)
    for condition in conditions:
        if (results := computed(condition)) is not None:
            holds &= results.all(axis=1)
    for samples in arguments.values():
        holds |= ~samples.is_known
    return holds


def _apply(value: OpResult, operands: Sequence[Lanes | None]) -> Lanes | None:
    op, known = value.op, [operand for operand in operands if operand is not None]
    if not op.name.startswith(("arith.", "math.")) or not operands or len(known) < len(operands):
        return None
    widths = _width(op.operands[-1]), _width(value)
    return (
        lanes.apply(equations.head(op).partition(".")[2], known, *widths) if all(widths) else None
    )


def _width(value: SSAValue) -> int:
    """0 unless it is an integer that fits in a lane."""
    type = value.type
    if isinstance(type, IntegerType):
        return type.bitwidth if type.bitwidth <= 64 else 0
    return 64 if isinstance(type, IndexType) else 0
