"""What a record is filed under: what a kernel computes, and its shapes. No name or text counts."""

import math
from dataclasses import dataclass

from tilesat.egraph.nests.kernel import Axis, Kernel, Operand

_OTHER_STRIDES = 0.25  # as a distance, in doublings


@dataclass(frozen=True)
class Signature:
    computes: str  # such as "in0[d0,d2]:4 in1[d2,d1]:4 out0[d0,d1]:4; arith.mulf(0,1):4 ..."
    extents: tuple[int | None, ...]  # of each loop; None if dynamic
    strides: tuple[tuple[int | None, ...], ...]  # of each operand

    def distance(self, other: "Signature") -> float:
        """How many times an extent must be doubled or halved, in all. Infinite if unlike."""
        if self.computes != other.computes or len(self.extents) != len(other.extents):
            return math.inf
        total = 0.0
        for one, two in zip(self.extents, other.extents, strict=True):
            if one != two:
                total += abs(math.log2(one / two)) if one and two else math.inf
        return total or _OTHER_STRIDES * (self.strides != other.strides)


def signature(kernel: Kernel) -> Signature:
    """Values are numbered: the operands first, then the steps. `:4` is a size in bytes."""
    body = kernel.body
    steps = [
        f"{step.name}({_listed(step.arguments if step.dim is None else [f'd{step.dim}'])})"
        f":{step.bytes}"
        for step in body.steps
    ]
    parts = [
        " ".join(map(_operand, kernel.operands)),
        " ".join([*steps, f"yield({_listed(body.yields)})"]),
        *[f"starts {body.starts} finishes {body.finishes}"] * bool(body.finishes),
        *["fast_math"] * body.fast_math,
        *[f"{kernel.threads} threads"] * (kernel.threads > 1),
    ]
    return Signature(
        "; ".join(parts),
        tuple(None if dim in kernel.dynamic else n for dim, n in enumerate(kernel.extents)),
        tuple(tuple(axis.stride for axis in operand.axes) for operand in kernel.operands),
    )


def _operand(operand: Operand) -> str:
    indices = _listed([_index(axis) for axis in operand.axes])
    return f"{'constant ' * operand.is_constant}{operand.name}[{indices}]:{operand.bytes}"


def _index(axis: Axis) -> str:
    if axis.formula is not None:
        return str(axis.formula)
    terms = (f"d{dim}" if factor == 1 else f"{factor}*d{dim}" for dim, factor in axis.terms)
    return "+".join(terms) or "0"


def _listed(items: "list[str] | tuple[int, ...]") -> str:
    return ",".join(map(str, items))
