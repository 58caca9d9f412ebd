"""What the rules made of a value, as an equation that a report can show."""

from collections.abc import Iterator
from typing import Any

from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.tensors.access import Access, Axis, Quotient
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.terms import Terms
from tilesat.extract.tensors.classes import Node
from tilesat.extract.tensors.jobs import Job
from tilesat.extract.tensors.plans import Planner
from tilesat.extract.tensors.selection import FOLDED, Selection

_DEEPEST = 4


class Equations:
    def __init__(self, planner: Planner, selection: Selection, graph: Graph | None) -> None:
        self._planner, self._selection, self._classes = planner, selection, planner.classes
        self._graph = graph
        self._names = {
            c: name
            for name in reversed(planner.origins)
            if (c := planner.class_of(name)) is not None
        }
        self._terms = {
            number: term for term, number in sorted(self._classes.of_term.items(), reverse=True)
        }

    def fused_names(self, job: Job) -> list[str]:
        """The other ops whose work the job does."""
        names = [self._names.get(number) for number in job.inlined] + [
            other.name for other in (*job.joined, *job.ends)
        ]
        return [name for name in dict.fromkeys(names) if name and name != job.name]

    def folded(self) -> Iterator[tuple[str, str, list[str]]]:
        for number, name in sorted(self._names.items()):
            if self._selection.nodes.get(number) == FOLDED:
                yield name, self._written(self._terms[number], 0), ["fold-constant"]

    def is_searched(self, term: int) -> bool:
        """Whether it is an argmax, or the like, that has become plain reductions."""
        node = self._selection.nodes.get(self._classes.of_term.get(term, -1))
        pairs = self._classes.terms.facts.get("Searchable", ())
        return node is not None and node.kind != "Generic" and any(term == t for t, _ in pairs)

    def rewritten(self, job: Job) -> tuple[str, list[str]] | None:
        """`as written = as computed` and the rules between, if a rule made the job's node."""
        term, node = self._terms.get(job.value), job.node
        if node is None or job.value not in self._selection.nodes:
            return None
        made = list(self._made(job.value, 0))
        if not any(each.kind != "View" for _, each in made):
            return None
        rows = [self._classes.rows[pair] for pair in made if pair in self._classes.rows]
        rules = self._graph.provenance.rules_behind(rows) if self._graph else []
        before = "it" if term is None else self._written(term, 0)
        return f"{before} = {self._computed(job.value, 0)}", rules

    def _made(self, number: int, depth: int) -> Iterator[tuple[int, Node]]:
        """The chosen nodes from here down to the next named value that the input does not have."""
        node, term = self._selection.nodes[number], self._terms.get(number)
        if (
            depth > _DEEPEST
            or node == FOLDED
            or (depth and number in self._names and number in self._selection.stored)
        ):
            return
        if term is None or node != self._classes.node_of(term):
            yield number, node
        for child in node.children:
            yield from self._made(child, depth + 1)

    def _written(self, term: int, depth: int) -> str:
        terms, number = self._classes.terms, self._classes.of_term.get(term)
        kind, arguments = terms.nodes[term]
        if kind == "AsWritten":
            return self._written(arguments[0], depth)
        if (
            depth
            and number in self._names
            and (depth > _DEEPEST or number in self._selection.stored)
        ):
            return self._names[number]
        children = terms.children(term) if kind != "Generic" else []
        data = tuple(
            arguments[-1:]
            if kind in ("View", "Insert")
            else arguments[: len(arguments) - len(children)]
        )
        return (
            "…"
            if depth > _DEEPEST
            else self._text(kind, data, [self._written(c, depth + 1) for c in children])
        )

    def _computed(self, number: int, depth: int) -> str:
        node = self._selection.nodes[number]
        if (
            depth
            and number in self._names
            and (depth > _DEEPEST or number in self._selection.stored)
        ):
            return self._names[number]
        return (
            "…"
            if depth > _DEEPEST
            else self._text(
                node.kind, node.data, [self._computed(c, depth + 1) for c in node.children]
            )
        )

    def _text(self, kind: str, data: tuple[object, ...], operands: list[str]) -> str:
        terms = self._classes.terms
        match kind, data:
            case (("Input" | "Constant"), _):
                return label(terms, kind, data)
            case "Number", _:
                return str(data[0])
            case "View", (int(access),):
                return operands[0] + _subscript(terms.accesses[access])
            case (("Reduce" | "Contract" | "Dot"), _):
                start = [] if operands[0] in ("0", "0.0") else [f"from {operands[0]}"]
                words = [
                    *(str(word).removeprefix("arith.") for word in data),
                    *operands[1:],
                    *start,
                ]
                return f"{kind.lower()}({', '.join(words)})"
            case "Folded", _:
                return "constant"
        name = str(data[0]).partition(".")[2] if kind.startswith("Map") else kind.lower()
        return f"{name}({', '.join(operands)})"


def label(terms: Terms, kind: str, data: tuple[Any, ...]) -> str:
    """A node without its operands."""
    if kind in ("Input", "Constant"):
        name = terms.sources[data[0]].name_hint
        return f"%{name}" if name else kind.lower()
    if kind in ("View", "Insert"):
        return kind + _subscript(terms.accesses[data[0]])
    return " ".join([kind, *map(str, data)])


def _subscript(access: Access) -> str:
    return f"[{', '.join(map(_index, access.indices))}]" if access.indices else ""


def _index(index: Size) -> str:
    parts = []
    for atom, factor in index.terms.items():
        name = f"d{atom.number}" if isinstance(atom, Axis) else "?"
        name = f"({_index(atom.dividend)})//{atom.divisor}" if isinstance(atom, Quotient) else name
        parts.append(name if factor == 1 else f"{factor}*{name}")
    return "+".join(
        [*parts, *([str(index.constant)] if index.constant or not parts else [])]
    ).replace("+-", "-")
