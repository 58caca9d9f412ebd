"""What a class was chosen to be, as a formula on the input's named values."""

from functools import cached_property

from tilesat.egraph.program.translation import Unit
from tilesat.extract.program.selection import Selection
from tilesat.ir.shapes import element_type
from tilesat.rules import equations
from tilesat.rules.literals import literal_attribute

_DEEPEST = 3


class Formulas:
    def __init__(self, unit: Unit, selection: Selection) -> None:
        self._unit, self._selection, self._tables = unit, selection, unit.nodes.tables

    @cached_property
    def _names(self) -> dict[int, str]:
        """Of the first value in each class."""
        named = ((v.name_hint, id) for v, id in reversed(self._unit.ids.items()) if v.name_hint)
        return {self._selection.of_input.get(id, -1): f"%{name}" for name, id in named}

    def of(self, at: int, depth: int = _DEEPEST) -> str:
        """A part that is too deep, or is no plain op, is "…"."""
        kind, _, children, _, detail = self._selection.nodes[at]
        if kind == "Const":
            type = element_type(self._tables.types[detail.row[0]])
            return equations.literal(literal_attribute(type, detail.row[1]))
        if kind in ("Becomes", "Given"):
            return self.of(children[0], depth)
        if at in self._names and (detail.is_input or not depth):
            return self._names[at]
        if kind not in ("Un", "Bin", "Div", "Select", "Op") or not depth:
            return "…"
        operands = (self.of(child, depth - 1) for child in children[: detail.arity])
        if kind == "Op":
            return equations.call(equations.head(self._tables.ops[detail.row[0]]), operands)
        return equations.call("select" if kind == "Select" else detail.row[0], operands)
