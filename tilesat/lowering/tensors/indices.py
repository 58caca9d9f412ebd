"""Computing sizes and testing them, in a copy of the module."""

from collections.abc import Iterable
from typing import Any

from xdsl.dialects.builtin import StringAttr, UnitAttr, i1
from xdsl.ir import SSAValue

from tilesat.egraph.tensors.access import Quotient, atoms
from tilesat.egraph.tensors.checks import Check
from tilesat.egraph.tensors.sizes import Size, write_size
from tilesat.ir.build import make
from tilesat.ir.builder import Builder, Index
from tilesat.ir.location import where
from tilesat.ir.marks import BAD_SIZES
from tilesat.ir.mixed import Mixed


class Indices:
    """`values` has the copy of each value of the input, and the value of each other atom."""

    def __init__(self, code: Builder, values: dict[Any, SSAValue]) -> None:
        self.code, self.values = code, values

    def value(self, size: Size) -> SSAValue:
        for atom in atoms([size]):
            if isinstance(atom, Quotient):
                dividend = Index(self.value(atom.dividend))
                quotient = self.code.function_of(dividend, lambda d, by=atom.divisor: d // by)  # type: ignore[misc]
                self.values[atom] = self.code.index(quotient)
        return write_size(self.code, size, self.values)

    def mixed(self, sizes: Iterable[Size]) -> list[Mixed]:
        return [self.value(size) if size.terms else size.constant for size in sizes]

    def compare(self, predicate: str, left: Size, right: Size) -> SSAValue:
        return self.code.compare(predicate, self.value(left), self.value(right))

    def require(self, checks: Iterable[Check]) -> None:
        """A `cf.assert` for each check that is not known to hold."""
        distinct: dict[object, Check] = {}
        for check in (check for check in checks if not check.is_known):
            distinct.setdefault(
                (check.right - check.left, check.is_equality, check.unless_empty), check
            )
        for check in distinct.values():
            holds = self.compare("eq" if check.is_equality else "sle", check.left, check.right)
            for extent in check.unless_empty:
                holds = self.code.value(
                    "arith.ori", [holds, self.compare("eq", extent, Size())], i1
                )
            line = where(check.op).rpartition(":")[2]
            message = (
                f"the sizes do not fit {check.op.name}{line and ' of line ' + line}: {check.what}"
            )
            op = self.code.add(make("cf.assert", [holds], [], {"msg": StringAttr(message)}))
            op.attributes[BAD_SIZES], op.location = UnitAttr(), check.op.location
