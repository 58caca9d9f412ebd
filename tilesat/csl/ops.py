"""Writing the ops of a PE program with a `Builder`."""

from collections.abc import Sequence

from xdsl.dialects import csl
from xdsl.dialects.builtin import IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.egraph.stencils.ops import PREDICATES
from tilesat.ir.builder import Builder

MEM1D, MEM4D = csl.DsdType(csl.DsdKind.mem1d_dsd), csl.DsdType(csl.DsdKind.mem4d_dsd)
BUILTINS = "<builtins>"
"""A module whose members are the builtins that xDSL has no op for. It is not imported in CSL."""
ACTIVATES = "tilesat.activates"
"""The attribute of an asynchronous DSD operation: the ID of the task that it starts when done."""

_DSD_OPS = {op.name.removeprefix("csl."): op for op in csl.CSL.operations}


def arithmetic(code: Builder, key: str, type_: Attribute, *operands: SSAValue) -> SSAValue:
    """The op that has this key in `ARITHMETIC`."""
    name, _, variant = key.partition(" ")
    properties = {}
    if name in PREDICATES:
        properties["predicate"] = IntegerAttr(PREDICATES[name].index(variant), i64)
    return code.value(name, operands, type_, **properties)


def member_call(
    code: Builder,
    module: SSAValue,
    function: str,
    arguments: Sequence[SSAValue] = (),
    result: Attribute | None = None,
) -> Operation:
    properties = {"field": StringAttr(function)}
    operands: list[SSAValue | Sequence[SSAValue]] = [module, arguments]
    return code.add(
        csl.MemberCallOp.build(operands=operands, result_types=[result], properties=properties)
    )


def dsd_operation(code: Builder, builtin: str, *operands: SSAValue) -> Operation:
    return code.add(_DSD_OPS[builtin].create(operands=operands))


def moved(code: Builder, dsd: SSAValue, offset: SSAValue, element: Attribute) -> SSAValue:
    """The DSD, so many elements further on."""
    op = csl.IncrementDsdOffsetOp.build(
        operands=[dsd, offset], result_types=[dsd.type], properties={"elem_type": element}
    )
    return code.add(op).results[0]
