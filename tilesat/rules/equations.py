"""A value as a formula on one line, such as `addi(andi(a, b), ori(a, b))`."""

from collections.abc import Iterable

from xdsl.ir import Attribute, BlockArgument, Operation, OpResult, SSAValue

from tilesat.ir.ops.arith import FLOAT_PREDICATES, INTEGER_PREDICATES
from tilesat.rules.forms import flag_names

PREDICATES = {"arith.cmpi": INTEGER_PREDICATES.split(), "arith.cmpf": FLOAT_PREDICATES.split()}
_DEEPEST = 6


def argument_name(argument: BlockArgument) -> str:
    return argument.name_hint or f"arg{argument.index}"


def formula(value: SSAValue, depth: int = _DEEPEST) -> str:
    if not isinstance(value, OpResult):
        return argument_name(value) if isinstance(value, BlockArgument) else "_"
    op = value.op
    if op.name == "arith.constant":
        return literal(op.properties["value"])
    if op.name in ("tensor.empty", "linalg.fill"):
        return f"fill({formula(op.operands[0])})" if op.name == "linalg.fill" else "empty"
    if not depth:
        return "…"
    operands = (formula(operand, depth - 1) for operand in op.operands)
    flags = f"<{', '.join(sorted(found))}>" if (found := flag_names(op.properties)) else ""
    return call(head(op) + flags, operands) + (f"#{value.index}" if len(op.results) > 1 else "")


def literal(value: Attribute) -> str:
    """Without its type."""
    number = getattr(getattr(value, "value", None), "data", None)
    return repr(number) if isinstance(number, float) else str(value).partition(" : ")[0][:24]


def call(name: str, operands: Iterable[str]) -> str:
    stem = name.partition(".")[2] if name.startswith(("arith.", "math.", "linalg.")) else name
    return f"{stem}({', '.join(operands)})"


def head(op: Operation) -> str:
    """Its name, with the predicate of a comparison; of a call, the callee."""
    if op.name in PREDICATES:
        return f"{op.name} {PREDICATES[op.name][op.properties['predicate'].value.data]}"  # type: ignore[attr-defined]
    return str(op.properties["callee"]) if op.name == "func.call" else op.name
