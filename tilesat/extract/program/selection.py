"""From a unit's part of the e-graph to a problem without cycles, and to a chosen program."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass

from tilesat.egraph.program.translation import Unit
from tilesat.errors import Error, InputError
from tilesat.extract.program.candidates import Candidates
from tilesat.extract.program.classes import Classes, Member
from tilesat.extract.program.cycles import untangle
from tilesat.extract.program.problem import Node, Problem

Extractor = Callable[[Problem], Sequence[int]]


@dataclass(frozen=True)
class Selection:
    """A node for each class that can be computed. Classes are numbered as in the problem."""

    problem: Problem
    nodes: Sequence[Node]
    live: set[int]
    of_input: dict[int, int]  # the class of an input node's id
    graph_class: Sequence[int]
    frequency: dict[int, float]  # of each scope that can run


def select(
    classes: Classes,
    unit: Unit,
    candidates: Candidates,
    banned: Container[Member],
    extractor: Extractor,
) -> Selection | None:
    """None if, without the banned members, something that must be computed cannot be."""
    roots = list(dict.fromkeys(classes.of_input[id] for id in unit.roots))
    conditions = [p.condition for p in unit.outline.points.values() if p.condition is not None]
    found = _explore(
        classes, candidates, [*roots, *(classes.of_input[c] for c in conditions)], banned
    )
    order = untangle(found)
    number = {at: i for i, at in enumerate(order)}
    if any(root not in number for root in roots):
        return None
    renumber = number.__getitem__
    problem = Problem(
        [
            [
                Node(
                    op, cost, tuple(map(renumber, children)), tuple(map(renumber, carried)), detail
                )
                for op, cost, children, carried, detail in found[at]
            ]
            for at in order
        ],
        [number[root] for root in roots],
    )
    choice = _checked(extractor(problem), problem)
    of_input = {
        id: number[at] for id in unit.nodes.defined if (at := classes.of_input[id]) in number
    }
    chosen = [nodes[i] for nodes, i in zip(problem.classes, choice, strict=True)]
    return Selection(problem, chosen, problem.live(choice), of_input, order, candidates.frequency)


def _explore(
    classes: Classes, candidates: Candidates, starts: list[int], banned: Container[Member]
) -> dict[int, list[Node]]:
    """The nodes of every class within reach, in an order that follows from structure alone."""
    found: dict[int, list[Node]] = {}
    pending = [(at, 1.0) for at in reversed(starts)]
    while pending:
        at, usual = pending.pop()
        if at in found:
            continue
        usual = candidates.usual.get(at, usual)
        nodes = candidates.nodes(at, usual)
        if len(nodes) > 1 and nodes[0].op == "Const":
            rows = " and ".join(str(node.detail.row[1]) for node in nodes)
            raise Error(f"a rule is wrong: it made the constants with bits {rows} equal")
        found[at] = [node for node in nodes if (node.op, node.detail.row) not in banned]
        for node in found[at]:
            pending += [(c, usual) for c in node.children + node.carried if c not in found]
    return found


def _checked(choice: Sequence[int], problem: Problem) -> Sequence[int]:
    if len(choice) != len(problem.classes):
        raise InputError(
            f"the extractor chose for {len(choice)} classes, not {len(problem.classes)}"
        )
    for at, (index, nodes) in enumerate(zip(choice, problem.classes, strict=True)):
        if not 0 <= index < len(nodes):
            raise InputError(
                f"the extractor chose node {index} of class {at}, which has {len(nodes)}"
            )
    return choice
