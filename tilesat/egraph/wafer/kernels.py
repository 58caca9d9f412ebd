"""A program as arrays, and kernels that update them in place."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

from numpy.typing import NDArray
from xdsl.dialects import func
from xdsl.dialects.builtin import AnyFloat, IntegerAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.irdl import traits_def

from tilesat.analysis.linear import Linear

Index = tuple[Linear[int], ...]
"""For each axis of an array, a linear function of numbered loops."""

NEUTRAL = {
    "arith.addf": -0.0,
    "arith.mulf": 1.0,
    "arith.maximumf": -float("inf"),
    "arith.minimumf": float("inf"),
}
"""The ops that PEs can reduce with, and the value that each leaves its other operand alone with."""


@dataclass(eq=False)
class Array:
    """Elements that are spread over the PEs in one way for as long as the program runs.

    Buffers that control flow swaps, such as the two fields of a time loop, are one array with
    several roots.
    """

    name: str
    shape: tuple[int, ...]
    element: AnyFloat
    roots: list[SSAValue] = field(default_factory=list)
    """The arguments and allocations that hold it."""
    is_given: bool = False
    """Whether the host supplies it, as an argument or as a constant."""
    is_written: bool = False
    is_returned: bool = False
    is_swapped: bool = False
    # What `alignment` finds, for each axis:
    frames: tuple[int, ...] = ()
    """The extent that is cut into blocks. Axes that meet in a kernel have the same."""
    halos: tuple[tuple[int, int], ...] = ()
    """How far kernels read below and above a block."""

    @property
    def element_bytes(self) -> int:
        return self.element.bitwidth // 8


class Access(NamedTuple):
    array: Array
    buffer: SSAValue
    """Which buffer of the array, as a memref of `Program.function`."""
    position: Index

    def uses(self, loop: int) -> bool:
        return any(loop in each.terms for each in self.position)

    def through(self, index: Sequence[Linear[int]]) -> Access:
        """The access with `index[n]` in the place of each loop `n`."""
        return self._replace(position=tuple(a.substitute(index.__getitem__) for a in self.position))


def identity(rank: int) -> Index:
    return tuple(Linear.atom(axis) for axis in range(rank))


def span(form: Linear[int], loops: Sequence[range]) -> tuple[int, int]:
    """The least and the greatest value of the form."""
    ends = [(c * loops[loop][0], c * loops[loop][-1]) for loop, c in form.terms.items()]
    return form.constant + sum(map(min, ends)), form.constant + sum(map(max, ends))


class KernelOp(Operation):
    """Stands for a kernel among the scalar ops and the control flow."""

    name = "tilesat.kernel"
    traits = traits_def()


@dataclass(eq=False)
class Kernel:
    """`output = body(*inputs, output)` at each point of the loops, which run in order."""

    name: str
    op: Operation
    """A `KernelOp`, or the `memref.load` of a kernel that only makes its input readable."""
    source: Operation
    """The op of the input that it came from."""
    loops: tuple[range, ...]
    inputs: tuple[Access, ...]
    output: Access | None
    body: Block
    """Has an argument for each input and then the output. `linalg.index` counts from 0."""
    start: SSAValue | None = None
    """A scalar that the whole output is set to first."""
    is_exact: bool = False
    """Whether it gives the same bits in any order, as when it only picks one element."""
    is_in_place: bool = False
    """Whether an input may be in the output's buffer."""
    aligned: tuple[dict[int, int], ...] = ()
    """For each input and then the output, the axis that each loop steps along, block for block."""
    frames: tuple[int, ...] = ()
    """For each loop, the extent that is cut into blocks."""

    @property
    def accesses(self) -> tuple[Access, ...]:
        return (*self.inputs, self.output) if self.output else self.inputs

    @cached_property
    def reductions(self) -> tuple[int, ...]:
        output = self.output
        return tuple(n for n in range(len(self.loops)) if not (output and output.uses(n)))

    @property
    def result(self) -> SSAValue:
        return cast(Operation, self.body.last_op).operands[0]

    @cached_property
    def combiner(self) -> tuple[Operation, SSAValue] | None:
        """The op and the term, if the body is `output = op(output, term)` with a `NEUTRAL` op."""
        total, op = self.body.args[-1], self.result.owner
        if not isinstance(op, Operation) or op.name not in NEUTRAL:
            return None
        if total.get_user_of_unique_use() is not op:
            return None
        return op, op.operands[op.operands[0] is total]

    def halo(self, operand: int, loop: int) -> tuple[int, int]:
        """How far below and above a block of the loop an operand is read."""
        form = self.accesses[operand].position[self.aligned[operand][loop]]
        low, high = span(form - Linear.atom(loop), self.loops)
        return max(-low, 0), max(high, 0)


def loop_of(op: Operation) -> int:
    """The loop that a `linalg.index` reads."""
    return cast(IntegerAttr, op.properties["dim"]).value.data


@dataclass
class Program:
    function: func.FuncOp
    """The input's scalar ops and control flow, with a memref for each tensor that is stored."""
    signature: Sequence[Attribute]
    """The types of the input's arguments."""
    result_types: Sequence[Attribute]
    fast_math: bool
    kernels: list[Kernel] = field(default_factory=list)
    arrays: dict[SSAValue, Array] = field(default_factory=dict)
    """The array of each memref of `function`."""
    constants: dict[SSAValue, NDArray[Any]] = field(default_factory=dict)
    """What the host puts in those allocations that are constants."""

    def allows(self, op: Operation, flag: str) -> bool:
        """Whether the op may use the freedom of a fast-math flag."""
        flags = getattr(op.properties.get("fastmath"), "data", ())
        return self.fast_math or flag in {each.value for each in flags}

    def may_reorder(self, kernel: Kernel) -> bool:
        """Whether the points of the kernel's reduction may be combined in any order."""
        if kernel.combiner is None:
            return False
        op = kernel.combiner[0]
        return kernel.is_exact or self.allows(op, "nnan" if "imum" in op.name else "reassoc")
