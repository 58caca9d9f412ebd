"""The frozen `stencils` graph, indexed for choosing from it and for explaining the choice."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import networkx as nx

from tilesat.egraph.engine.graph import Graph, Row, Shown
from tilesat.egraph.stencils.expressions import READ
from tilesat.egraph.stencils.facts import STEPS, use_counts
from tilesat.egraph.stencils.ops import ARITHMETIC
from tilesat.egraph.stencils.program import Kernel, Program
from tilesat.extract.stencils.cost import WseCost, frequencies
from tilesat.extract.stencils.terms import SCALAR, Term


class Node(NamedTuple):
    op: str
    operands: tuple[int, ...]
    number: int
    source: tuple[str, Row]


class StencilGraph:
    def __init__(self, graph: Graph) -> None:
        self.frozen = graph
        self.class_of: dict[int, int] = dict(graph["Node"])
        self.on_arrival = {value for _, value in graph["OnArrival"]}
        self.levels: dict[int, set[int]] = defaultdict(set)
        for level, _, value in graph["Before"]:
            self.levels[value].add(level)
        self.chunks: dict[int, list[int]] = defaultdict(list)
        for stage, size, _ in sorted(graph["Exchange"]):
            self.chunks[stage].append(size)
        self.radius = max((radius for radius, _ in graph["Multicast"]), default=0)
        """Of a multicast, or 0 if the program cannot have one."""
        self.nodes: dict[int, list[Node]] = defaultdict(list)
        for table, op in ("Read", READ), ("Uniform", SCALAR):
            for number, value in graph[table]:
                self.nodes[value].append(Node(op, (), number, (table, (number, value))))
        for table in "Op1", "Op2", "Op3":
            for row in graph[table]:
                self.nodes[row[-1]].append(Node(row[0], row[2:-1], 0, (table, row)))
        self.steps: dict[int, list[tuple[str, Row]]] = defaultdict(list)
        """The weighted sums that each class was built from, if the run was traced."""
        for table in filter(graph.tables.__contains__, STEPS):
            for row in graph[table]:
                self.steps[row[-1]].append((table, row))

    def components(self, roots: Iterable[int]) -> list[list[int]]:
        """The classes under `roots`, operands first. Those on a cycle share a list."""
        needs: nx.DiGraph[int] = nx.DiGraph()
        pending = list(roots)
        needs.add_nodes_from(pending)
        while pending:
            value = pending.pop()
            for operand in (operand for node in self.nodes[value] for operand in node.operands):
                if operand not in needs:
                    pending.append(operand)
                needs.add_edge(value, operand)
        order = nx.condensation(needs)
        return [list(order.nodes[n]["members"]) for n in nx.topological_sort(order)][::-1]


class StageGraph:
    """The part of the graph that one stage can use."""

    def __init__(self, graph: StencilGraph, program: Program, kernel: Kernel) -> None:
        self.graph, self.kernel, self.table = graph, kernel, program.expressions
        self.roots = [graph.class_of[result] for result in kernel.results]
        self.components = graph.components(self.roots)
        self.frequencies = frequencies(program, kernel.enclosing)
        self.shares: dict[int, int] = {}
        """Among how many users the cost of a class is divided."""
        for number, uses in use_counts(self.table, kernel).items():
            if self.table[number].is_column:
                value = graph.class_of[number]
                self.shares[value] = max(uses, self.shares.get(value, 1))
        values = [value for component in self.components for value in component]
        self.reduces = not graph.on_arrival.isdisjoint(values)
        outer = {level for value in values for level in graph.levels.get(value, ())}
        self.levels = sorted({*outer, len(kernel.enclosing)})

    def rules_behind(self, terms: Sequence[Term], index: int, chunk: int, radius: int) -> list[str]:
        """The rules that made the chosen nodes. Empty unless the run was traced."""
        graph, table = self.graph, self.table
        given = {
            (entry.op, *(graph.class_of[operand] for operand in entry.operands))
            for entry in map(table.__getitem__, table.reachable(*self.kernel.results))
            if entry.is_column
        }
        rows = [("Exchange", row) for row in graph.frozen["Exchange"] if row[:2] == (index, chunk)]
        rows += [("Multicast", row) for row in graph.frozen["Multicast"] if radius]
        pending, seen = list(terms), set(terms)
        while pending:
            term = pending.pop()
            pending += [operand for operand in term.operands if operand not in seen]
            seen.update(term.operands)
            if term.source is None:
                continue
            name, row = term.source
            rows.append(term.source)
            value = row[-1]
            if term.on_arrival:
                rows.append(("OnArrival", (value, value)))
            if (
                term.op == SCALAR
                and term.level < self.levels[-1]
                and table.value(term.number) is None
            ):
                rows.append(("Before", (term.level, value, value)))
            if name.startswith("Op") and (row[0], *row[2:-1]) not in given:
                rows += graph.steps.get(value, ())
        return graph.frozen.provenance.rules_behind(rows)


def for_export(graph: StencilGraph, program: Program, cost: WseCost) -> Graph:
    """The graph with its roots, and a label and a price for each node, on the longest column."""
    table, depth = program.expressions, max(kernel.depth for kernel in program.kernels)

    def describe(name: str, row: Row) -> Shown:
        if name == "Read":
            entry = table[row[0]]
            label = f"{entry.leaf.buffer.name_hint or 'field'}{list(entry.leaf.offset)}"
            return Shown(label, cost.move(depth, depth) if entry.is_remote else 0.0)
        if name == "Uniform":
            value = table.value(row[0])
            label = f"scalar {row[0]}" if value is None else str(value)
            return Shown(label, cost.coefficient(table, row[0]))
        if name == "Exchange":
            stage, chunk, _ = row
            cycles = cost.exchange(program.kernels[stage].depth, chunk)
            return Shown(f"stage{stage} in chunks of {chunk}", cycles)
        if name in ("Hops", "Multicast"):
            return Shown(name.lower(), 0.0)
        if name in ("OnArrival", "Before"):
            return Shown(f"before level {row[0]}" if name == "Before" else "on arrival", 0.0)
        return Shown(ARITHMETIC[row[0]].builtin or row[0], cost.column_op(row[0], depth, depth))

    tables = {n: rows for n, rows in graph.frozen.tables.items() if n not in ("Node", *STEPS)}
    roots = [graph.class_of[result] for kernel in program.kernels for result in kernel.results]
    return replace(graph.frozen, tables=tables, roots=tuple(roots), describe=describe)
