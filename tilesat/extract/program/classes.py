"""The classes of a frozen `program` graph, with an order that owes nothing to their numbers."""

from collections import defaultdict
from typing import Any

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.program.nodes import Nodes

Member = tuple[str, Row]  # a constructor and its arguments
_NO_WAY_TO_COMPUTE = ("Input", "At", "Wrote")


class Classes:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.of_input: dict[int, int] = dict(graph["Input"])
        self.home: dict[int, int] = dict(graph["home"])
        self.floor: dict[int, int] = dict(graph["Floor"])
        self.next_state: dict[int, int] = {row[1]: row[3] for row in graph["CellTheta"]}
        self.thetas = {row[:-1] for row in graph["Theta"]}
        self.nexts = {(s, next) for s, _, next in self.thetas}
        self.single = set(graph["Single"])
        self.outermost: dict[int, int] = {}  # how far out a class may be computed
        self.outermost.update((at, scope) for scope, _, at in sorted(graph["At"], reverse=True))
        self.members: dict[int, list[Member]] = defaultdict(list)
        self._columns: dict[str, list[int]] = {}
        for name, table in graph.tables.items():
            if table.is_constructor and name not in _NO_WAY_TO_COMPUTE:
                self._columns[name] = [i for i, s in enumerate(table.sorts[:-1]) if s == "Value"]
                for row in table.rows:
                    self.members[row[-1]].append((name, row[:-1]))
        self._first_input = {at: id for id, at in sorted(self.of_input.items(), reverse=True)}
        self._names: dict[int, Any] = {}

    def inputs(self, nodes: Nodes) -> dict[Member, int]:
        """The members that the input has, each with its first id."""
        found: dict[Member, int] = {}
        of_input = self.of_input
        for id, (kind, row) in nodes.defined.items():
            if columns := self._columns[kind]:
                mapped = list(row)
                for column in columns:
                    mapped[column] = of_input[row[column]]
                row = tuple(mapped)
            found.setdefault((kind, row), id)
        return found

    def key(self, member: Member) -> Any:
        """Orders members by their structure."""
        kind, row = member
        columns = self._columns[kind][kind == "Becomes" :]
        plain = [item for i, item in enumerate(row) if i not in self._columns[kind]]
        return (
            kind,
            plain,
            [self._name(row[i]) for i in columns[: 1 if kind == "Theta" else None]],
        )

    def _name(self, at: int) -> Any:
        if at in self._first_input:
            return (0, self._first_input[at])
        if at not in self._names:
            self._names[at] = (2,)
            keys = [self.key(member) for member in self.members[at]]
            self._names[at] = (1, min(keys)) if keys else (2,)
        return self._names[at]

    def only(self, at: int) -> Member:
        """The member of a class of lists, addresses or inserts, which rules leave with one."""
        members = self.members[at]
        return members[0] if len(members) == 1 else min(members, key=self.key)

    def items(self, at: int) -> list[int]:
        found = []
        while (member := self.only(at))[0] == "Cons":
            first, at = member[1]
            found.append(first)
        return found
