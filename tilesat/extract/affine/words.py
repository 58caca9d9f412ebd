"""What a report says of an affine nest."""

from collections.abc import Iterator

from tilesat.egraph.affine.constraints import Form, dims_of
from tilesat.egraph.affine.steps import Step
from tilesat.extract.affine.search import AffinePick, AffineSearch
from tilesat.extract.affine.trees import Tree
from tilesat.extract.search import Decision
from tilesat.extract.tensors.names import place_of
from tilesat.ir.location import where


def decisions(part: AffineSearch, pick: AffinePick) -> Iterator[Decision]:
    nest, about = part.nest, {"round": "affine", "at": place_of(part.nest.root)}
    knobs = [knob for knob in part.knobs if knob.startswith(f"{part.name}.")]
    if pick.program is None:
        obstacle = nest.obstacle()
        why = "; ".join(filter(None, ["no other legal order is cheaper", obstacle]))
        yield {
            **about,
            "what": f"{part.name}: left as it is written: {why}",
            "blocked": True,
            "knobs": knobs,
        }
        return
    tree, names = (
        pick.program.tree,
        {box: k[-1].job.name for box, k in pick.program.kernels.items()},
    )
    rules = nest.graph.provenance.rules_behind(
        (each.node.kind, each.node.row) for each in tree.walk()
    )
    table = list(_rows(tree, names, 0))
    what = f"{part.name}: reordered, around {len(names)} kernel{'s' * (len(names) != 1)}"
    yield {**about, "what": what, "rules": rules, "table": table, "knobs": knobs}
    for kernel, schedule in zip(pick.program.every_kernel, pick.schedules, strict=True):
        name = kernel.job.name
        yield {
            **about,
            "what": f"{name}: {schedule.summary}",
            "rules": list(schedule.rules),
            "table": list(schedule.table),
            "knobs": [knob for knob in part.knobs if knob.startswith(f"{name}.")],
        }


def _rows(tree: Tree, names: dict[Tree, str], depth: int) -> Iterator[dict[str, object]]:
    node = tree.node
    if node.kind != "Sequence":
        yield {"loop": "  " * depth + _label(tree, names), "cycles": round(tree.cost)}
    for child in tree.children:
        yield from _rows(child, names, depth + (node.kind != "Sequence"))


def _label(tree: Tree, names: dict[Tree, str]) -> str:
    if not tree.node.steps:
        lines = (where(p.statement.place.op).rpartition(":")[2] for p in tree.pieces)
        what = f"line {', '.join(dict.fromkeys(lines))}"
        if tree.node.kind == "Point":
            return what
        piece = tree.pieces[0]
        over = ", ".join(_variable(tree, dim) for dim in piece.free)
        return f"{names[tree]} over {over}: {what}"
    loops = (
        _row(tree, step) + f" by {size}" * bool(size)
        for step, size in zip(tree.node.steps, tree.sizes or (0,), strict=True)
    )
    kind = {"Forall": "forall", "Wavefront": "wavefront"}.get(tree.node.kind, "for")
    return f"{kind} {' and '.join(loops)}"


def _variable(tree: Tree, dim: int) -> str:
    statement = max(tree.estimates, key=lambda each: each.iterations).piece.statement
    return statement.place.loops[dim].op.regions[0].block.args[0].name_hint or f"d{dim}"


def _row(tree: Tree, step: Step) -> str:
    statement = max(tree.estimates, key=lambda each: each.iterations).piece.statement
    form = step.row.of(statement) if step.row else Form()
    terms = []
    for dim in dims_of(form):
        factor = abs(form.terms[dim])
        terms += ["-" if form.terms[dim] < 0 else "+", *[str(factor)] * (factor > 1)]
        terms.append(_variable(tree, dim))
    return " ".join(terms).removeprefix("+ ") or "0"
