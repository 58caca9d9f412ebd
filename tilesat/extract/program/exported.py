"""The graph as our extractors see it, for the extractors and viewers of others."""

from tilesat.egraph.engine.graph import Row, Shown
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.translation import Unit
from tilesat.extract.program.classes import Member
from tilesat.extract.program.selection import Selection
from tilesat.ir.location import name_of
from tilesat.ir.shapes import element_type
from tilesat.rules.equations import literal
from tilesat.rules.literals import literal_attribute


class Exported:
    """Other extractors allow no cycle, so what the chosen loops carry becomes a root."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._nodes: dict[Member, Shown] = {}
        self.roots: set[int] = set()

    def add(self, unit: Unit, selection: Selection) -> None:
        problem, in_graph = selection.problem, selection.graph_class.__getitem__
        carried = (child for at in selection.live for child in selection.nodes[at].carried)
        self.roots.update(map(in_graph, (*problem.roots, *carried)))
        names = {id: f"%{value.name_hint}" for value, id in unit.ids.items() if value.name_hint}
        for at, nodes in enumerate(problem.classes):
            for node in nodes:
                member, children = (node.op, node.detail.row), tuple(map(in_graph, node.children))
                label = self._label(*member, unit, names)
                is_chosen = at in selection.live and node is selection.nodes[at]
                self._nodes[member] = Shown(label, node.cost, children, is_chosen)

    def describe(self, table: str, row: Row) -> Shown | None:
        return self._nodes.get((table, row[:-1]))

    def _label(self, table: str, row: Row, unit: Unit, names: dict[int, str]) -> str:
        if table == "Arg":
            return names.get(row[0], table)
        if table in ("Whole", "Needed", "Inlined", "Skipped"):
            return f"{table} {name_of(unit.outline.statements[row[0]].op)}"
        if table in ("Un", "Bin", "Div"):
            return f"{row[0]} : {self._tables.types[row[1]]}"
        if table == "Const":
            type = self._tables.types[row[0]]
            return f"{literal(literal_attribute(element_type(type), row[1]))} : {type}"
        return self._tables.ops[row[0]].name if table == "Op" else table
