"""What the `program` round did, and what stood in its way, in words."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import cast

from xdsl.ir import Block, Operation

from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.program.translation import Unit
from tilesat.extract.program.selection import Selection
from tilesat.extract.search import Decision
from tilesat.ir.location import name_of, where
from tilesat.lowering.program.formulas import Formulas
from tilesat.lowering.program.unit import Draft

_MOST = 200  # decisions of one kind for one unit; the rest are only counted


def changes(unit: Unit, selection: Selection, new: Draft, graph: Graph) -> list[Decision]:
    def rules(at: int, *more: tuple[str, Row]) -> list[str]:
        node, own = selection.nodes[at], selection.graph_class[at]
        return graph.provenance.rules_behind([(node.op, (*node.detail.row, own)), *more])

    found: list[tuple[Operation, str, list[str]]] = []
    places, formulas = defaultdict(list), Formulas(unit, selection)
    for row in graph["At"] if graph.provenance.made else ():
        places[row[-1]].append(row)
    hoisted = {at for at, _ in new.hoisted}
    for step in unit.outline.steps.values():
        at = selection.of_input.get(cast(int, step.node))
        if step.op.name == "arith.constant" or step.scope.id not in selection.frequency:
            continue
        if at is None or at not in selection.live:
            if step.accesses:
                found.append((step.op, "is no longer needed there", []))
            continue
        node, own = selection.nodes[at], selection.graph_class[at]
        was = unit.nodes.defined[cast(int, step.node)][0]
        if at in hoisted:
            rows = [("At", row) for row in places.get(own, ())]
            found.append((step.op, "is hoisted", rules(at, *rows)))
        elif node.op == "Needed":
            dropped = sum(selection.of_input.get(id) not in selection.live for id in step.members)  # type: ignore[attr-defined]
            if dropped:
                found.append((step.op, f"no longer has {dropped} unused results", rules(at)))
        elif (node.op != was or not node.detail.is_input) and node.op != "Store":
            formula = "…" if node.op in _BECOMES or len(found) > _MOST else formulas.of(at)
            what = _BECOMES.get(node.op, "is simplified" + f" to {formula}" * (formula != "…"))
            found.append((step.op, what, rules(at)))
    for at in sorted(selection.live):
        if selection.nodes[at].op == "Sunk":
            loop = unit.outline.statements[selection.nodes[at].detail.row[0]].op
            found.append((loop, "stores to a cell once, after its last iteration", rules(at)))
    return _listed(_decision(op, what, rules=names) for op, what, names in found)


_BECOMES = {
    "Const": "is folded to a constant",
    "Theta": "becomes a value that its loop carries",
    "Inlined": "is replaced by the one region that runs",
    "Skipped": "never runs",
    "Keep": "stores what is already there",
}


def blocked(unit: Unit) -> list[Decision]:
    def decisions() -> Iterator[Decision]:
        for op, blocker in {access.op: other for access, other in unit.blocked}.items():
            verb = "write" if blocker.is_write else "read"
            hint = ""
            if blocker.buffer.kind.name == "ARGUMENT":
                hint = "; if the arguments do not overlap, say so with noalias"
            why = f"stays in its loop, since {_name(blocker.op)} may {verb} the same memory{hint}"
            yield _decision(op, why, blocked=True)

    return _listed(decisions())


def restructured(op: Operation, what: str, rule: str) -> Decision:
    return _decision(op, what, rules=[rule])


def abandoned(block: Block) -> Decision:
    why = "is left as it was, since no order was found for the program that was extracted"
    return _decision(cast(Operation, block.parent_op()), why, blocked=True)


def _name(op: Operation) -> str:
    return f"{name_of(op)} at {where(op)}" if where(op) else name_of(op)


def _decision(op: Operation, what: str, **more: object) -> Decision:
    return {"round": "program", "at": _name(op), "what": f"{name_of(op)} {what}", **more}


def _listed(decisions: Iterable[Decision]) -> list[Decision]:
    found = list(decisions)
    if len(found) <= _MOST:
        return found
    return [
        *found[:_MOST],
        {"round": "program", "at": "", "what": f"and {len(found) - _MOST} more"},
    ]
