"""Which ops of a stencil program may write to a field."""

from collections.abc import Iterable

from xdsl.dialects import arith, scf, stencil
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.aliases import Aliases, is_buffer

VIEWS = (stencil.CastOp, stencil.ExternalLoadOp)
"""Ops whose result is their operand's buffer."""

_NEVER_WRITE = (
    *VIEWS, stencil.LoadOp, arith.SelectOp, scf.ForOp, scf.WhileOp, scf.YieldOp, scf.ConditionOp,
)  # fmt: skip


def is_written_by(field: SSAValue, ops: Iterable[Operation], aliases: Aliases) -> bool:
    """Whether one of `ops`, or an op inside one, may write to the field."""
    for op in (inner for outer in ops for inner in outer.walk()):
        if isinstance(op, stencil.StoreOp):
            if aliases.may_alias(field, op.field):
                return True
        elif not isinstance(op, _NEVER_WRITE) and any(map(is_buffer, op.operands)):
            return True
    return False
