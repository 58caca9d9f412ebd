"""How much of the program around a match its side condition may rely on."""

from xdsl.ir import Operation, OpResult

DEPTH = 3  # of the ops behind a matched value
_HARD = ("muli", "divsi", "divui", "remsi", "remui")


def is_looked_into(op: Operation) -> bool:
    """Scalar integer arithmetic is, but for products and quotients of two unknowns.

    Those take z3 a hundred times as long, and seldom tell it anything.
    """
    if not op.name.startswith(("arith.", "math.")) or not op.operands or len(op.results) != 1:
        return False
    if any(
        value.type.name not in ("index", "integer_type") for value in (*op.operands, *op.results)
    ):
        return False
    return not op.name.endswith(_HARD) or any(
        isinstance(value, OpResult) and value.op.name == "arith.constant" for value in op.operands
    )
