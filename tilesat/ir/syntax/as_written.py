"""The text of an op whose custom form only xDSL can read, kept so that it is printed as it came.

xDSL's readers of MLIR's other dialects drop what they do not know, such as the `llvm.byval` of a
declaration's argument. So such a reader only tells us the op's operands, results and regions. What
we print is the user's own text, with a hole wherever it names one of those:

    llvm.getelementptr inbounds %p[%i] : ...    " inbounds ", operand 0, "[", operand 1, "] : ..."
"""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.ir import Attribute, Operation


class OperandHole(NamedTuple):
    position: int


class SuccessorHole(NamedTuple):
    position: int


class ArgumentHole(NamedTuple):
    """An argument of a region's first block, named ahead of the region as a function's are."""

    region: int
    position: int


class RegionHole(NamedTuple):
    position: int
    shows_arguments: bool


Part = str | Attribute | OperandHole | SuccessorHole | ArgumentHole | RegionHole
"""An attribute stands for an alias, a location or a constant whose data is not in the text."""


@dataclass(frozen=True, eq=False)
class AsWritten:
    name: str
    parts: list[Part]  # the text after the name
    summary: object  # of the op when it was read

    def describes(self, op: Operation) -> bool:
        """Whether the text is still true of `op`, a copy of the op that was read."""
        return summarize(op) == self.summary


def summarize(op: Operation) -> object:
    """All about the op that its text may spell out."""
    entries = [region.first_block for region in op.regions]
    return (
        dict(op.properties),
        dict(op.attributes),
        tuple(op.operand_types),
        tuple(op.result_types),
        len(op.successors),
        tuple(None if block is None else tuple(block.arg_types) for block in entries),
    )
