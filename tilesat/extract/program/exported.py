"""The graph as our extractors see it, for the extractors and viewers of others."""

from tilesat.egraph.engine.graph import Row, Shown
from tilesat.egraph.program.nodes import Tables
from tilesat.extract.program.classes import Member
from tilesat.extract.program.selection import Selection


class Exported:
    """Other extractors allow no cycle, so what the chosen loops carry becomes a root."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._nodes: dict[Member, Shown] = {}
        self.roots: set[int] = set()

    def add(self, selection: Selection) -> None:
        problem, in_graph = selection.problem, selection.graph_class.__getitem__
        carried = (child for at in selection.live for child in selection.nodes[at].carried)
        self.roots.update(map(in_graph, (*problem.roots, *carried)))
        for node in (node for nodes in problem.classes for node in nodes):
            member, children = (node.op, node.detail.row), tuple(map(in_graph, node.children))
            self._nodes[member] = Shown(self._label(*member), node.cost, children)

    def describe(self, table: str, row: Row) -> Shown | None:
        return self._nodes.get((table, row[:-1]))

    def _label(self, table: str, row: Row) -> str:
        if table in ("Un", "Bin", "Div"):
            return f"{row[0]} : {self._tables.types[row[1]]}"
        if table == "Const":
            return f"bits {row[1]} : {self._tables.types[row[0]]}"
        return self._tables.ops[row[0]].name if table == "Op" else table
