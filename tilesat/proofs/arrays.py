"""Arrays to test compiled code on. It cannot tell poison from a value, so they must make none."""

from enum import IntEnum, auto
from typing import Any

import numpy as np
from xdsl.ir import Operation, OpResult

from tilesat.proofs.claims import Claim
from tilesat.rules.forms import flag_names
from tilesat.rules.literals import literal_bits

_NEED_POSITIVES = ("arith.fpto", "tensor.extract", "tensor.insert", "memref.", "scf.", "affine.")
_SPECIAL = (0.0, -0.0, np.inf, -np.inf, np.nan)


class Range(IntEnum):
    """Each has all the values of those before it."""

    POSITIVE = auto()  # small integers above 0; finite floats
    SIGNED = auto()  # small integers but for 0
    ANY = auto()  # the ends of the integers too; infinities and NaNs


def safe_range(claim: Claim) -> Range:
    """The widest one on which `before` is likely to be defined."""
    ops = [*claim.before.walk(), *(op for callee in claim.callees.values() for op in callee.walk())]
    widest = Range.SIGNED if claim.is_approximate else Range.ANY
    return min([widest, *map(_safe_range, ops)])


def _safe_range(op: Operation) -> Range:
    flags = flag_names(op.properties)
    last = op.operands[-1] if op.operands else None
    is_by_constant = isinstance(last, OpResult) and literal_bits(last.op) not in (None, -1)
    if op.name.startswith(_NEED_POSITIVES) or flags & {"nuw", "isExact"}:
        return Range.POSITIVE
    if op.name.startswith("arith.sh") and not is_by_constant:
        return Range.POSITIVE
    divides = op.name.endswith(("divsi", "divui", "remsi", "remui")) and not is_by_constant
    return Range.SIGNED if divides or flags else Range.ANY


def sample(dtype: np.dtype[Any], sizes: tuple[int, ...], within: Range, seed: list[int]) -> Any:
    """With an even first seed floats are whole, so that sums are exact and a difference is real."""
    random = np.random.default_rng(seed)
    is_rare = random.random(sizes) < 1 / 64
    if dtype.kind == "b":
        return np.array(random.integers(0, 2, sizes), dtype)
    if dtype.kind not in "iu":
        values = random.normal(size=sizes) if seed[0] % 2 else random.integers(-4, 5, sizes)
        if within is Range.ANY:
            values = np.where(is_rare, random.choice(_SPECIAL, sizes), values)
        return np.array(values, dtype)
    if within is not Range.ANY or not sizes:  # a scalar may be a size
        signs = random.choice((1, -1) if within is not Range.POSITIVE and sizes else (1,), sizes)
        return np.array(signs * random.integers(1, 8, sizes)).astype(dtype)
    limits = np.iinfo(dtype)
    edges = random.choice(np.array([0, limits.min, limits.max], dtype), sizes)
    values = random.integers(limits.min, limits.max, sizes, dtype, endpoint=True)
    return np.where(is_rare, edges, values >> random.integers(0, limits.bits, sizes, dtype))
