"""A dialect of your own, with its rules and its costs: fewer rotations of encrypted vectors."""

from xdsl import irdl
from xdsl.ir import Dialect
from xdsl.traits import Commutative, Pure, SameOperandsAndResultType

import tilesat


@irdl.irdl_op_definition
class Add(irdl.IRDLOperation):
    name = "he.add"
    lhs, rhs, result = irdl.operand_def(), irdl.operand_def(), irdl.result_def()
    traits = irdl.traits_def(Pure(), Commutative(), SameOperandsAndResultType())


@irdl.irdl_op_definition
class Rotate(irdl.IRDLOperation):
    name = "he.rotate"
    vector, by, result = irdl.operand_def(), irdl.operand_def(), irdl.result_def()
    traits = irdl.traits_def(Pure())


RULES = """!v = tensor<?xi64>
func.func @rotate_once.before(%a: !v, %b: !v, %k: i32) -> !v {
  %x = "he.rotate"(%a, %k) : (!v, i32) -> !v
  %y = "he.rotate"(%b, %k) : (!v, i32) -> !v
  %r = "he.add"(%x, %y) : (!v, !v) -> !v
  return %r : !v
}
func.func @rotate_once.after(%a: !v, %b: !v, %k: i32) -> !v {
  %s = "he.add"(%a, %b) : (!v, !v) -> !v
  %r = "he.rotate"(%s, %k) : (!v, i32) -> !v
  return %r : !v
}"""
PROGRAM = """!v = tensor<4096xi64>
func.func @sum(%a: !v, %b: !v, %c: !v, %k: i32) -> !v {
  %x = "he.rotate"(%a, %k) : (!v, i32) -> !v
  %y = "he.rotate"(%b, %k) : (!v, i32) -> !v
  %z = "he.rotate"(%c, %k) : (!v, i32) -> !v
  %s = "he.add"(%x, %y) : (!v, !v) -> !v
  %r = "he.add"(%z, %s) : (!v, !v) -> !v
  return %r : !v
}"""


def cost(name, details, cycles):
    """A rotation costs fifty additions. `details` has the op's shapes and attributes too."""
    return {"he.add": 1, "he.rotate": 50}.get(name, 0) * details["elements"] or cycles


dialect = Dialect("he", [Add, Rotate])
best = tilesat.optimize(PROGRAM, dialects=[dialect], rules=[RULES], cost=cost)
print(best.mlir)
print(f"{best.report['cost_before']:,.0f} cycles before, {best.cost:,.0f} after")
