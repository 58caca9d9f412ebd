"""The DSD builtins, as a table."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilesat.csl.simulator.datatypes import F16, F32, I16, U16, U32, Number


@dataclass(frozen=True)
class Instruction:
    name: str
    compute: Callable[..., Any]
    result: Number
    sources: tuple[Number, ...]
    forms: tuple[str, ...]
    """The operands it takes, destination first: d is a DSD, s a scalar, p a pointer to one."""


def _fused_multiply_add(addend: Any, left: Any, right: Any) -> Any:
    """`addend + left * right` in f64, such that narrowing it rounds as if only once.

    The product is exact. The sum is rounded to odd, which keeps a trace of any lost bits.
    """
    product = np.multiply(left, right, dtype=np.float64)
    total = product + addend
    kept = total - product
    error = (product - (total - kept)) + (addend - kept)
    inexact = np.abs(error) > 0  # not where an infinity made it NaN
    if not inexact.any():
        return total
    even = total.view(np.int64) & 1 == 0
    return np.where(inexact & even, np.nextafter(total, np.copysign(np.inf, error)), total)


def _maximum(left: Any, right: Any) -> Any:
    """As IEEE 754 has it: a NaN wins, and 0 is above -0."""
    return np.where((left == 0) & (right == 0), left + right, np.maximum(left, right))


def _same(value: Any) -> Any:
    return value


_UNARY = ("dd", "ds")
_MOVE = (*_UNARY, "pd")
_INTEGER = ("ddd", "dsd", "dds")
_FLOAT = (*_INTEGER, "psd")


def _floats(suffix: str, type: Number) -> list[Instruction]:
    binary: dict[str, Callable[..., Any]] = {
        "fadd": np.add,
        "fsub": np.subtract,
        "fmul": np.multiply,
        "fmax": _maximum,
    }
    return [
        *(Instruction(name + suffix, f, type, (type, type), _FLOAT) for name, f in binary.items()),
        Instruction(f"fmac{suffix}", _fused_multiply_add, type, (type, type, type), ("ddds",)),
        Instruction(f"fmov{suffix}", _same, type, (type,), _MOVE),
        Instruction(f"fneg{suffix}", np.negative, type, (type,), _UNARY),
        Instruction(f"fabs{suffix}", np.abs, type, (type,), _UNARY),
    ]


INSTRUCTIONS = {
    instruction.name: instruction
    for instruction in (
        *_floats("s", F32),
        *_floats("h", F16),
        Instruction("fmachs", _fused_multiply_add, F32, (F32, F16, F16), ("ddds",)),
        Instruction("fh2s", _same, F32, (F16,), _UNARY),
        Instruction("fs2h", _same, F16, (F32,), _UNARY),
        Instruction("xp162fs", _same, F32, (I16,), _UNARY),
        Instruction("xp162fh", _same, F16, (I16,), _UNARY),
        Instruction("mov16", _same, U16, (U16,), _MOVE),
        Instruction("mov32", _same, U32, (U32,), _MOVE),
        Instruction("add16", np.add, U16, (U16, U16), _INTEGER),
        Instruction("sub16", np.subtract, U16, (U16, U16), ("ddd", "dds")),
        Instruction("and16", np.bitwise_and, U16, (U16, U16), _INTEGER),
        Instruction("or16", np.bitwise_or, U16, (U16, U16), _INTEGER),
        Instruction("xor16", np.bitwise_xor, U16, (U16, U16), _INTEGER),
        Instruction("sll16", np.left_shift, U16, (U16, U16), _INTEGER),
        Instruction("slr16", np.right_shift, U16, (U16, U16), _INTEGER),
        Instruction("sar16", np.right_shift, I16, (I16, I16), _INTEGER),
        Instruction("popcnt", np.bitwise_count, U16, (U16,), _UNARY),
    )
}
