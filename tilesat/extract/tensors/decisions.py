"""Picks in words: the decisions of a report, and the labels of the exported graph."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import cast

from xdsl.ir import Operation

from tilesat.egraph.engine.graph import Graph, Row, Shown
from tilesat.egraph.tensors.loops import LoopOp
from tilesat.extract.affine import words
from tilesat.extract.affine.search import AffinePick, AffineSearch
from tilesat.extract.nests.search import Schedule
from tilesat.extract.search import Decision
from tilesat.extract.tensors.equations import Equations, label
from tilesat.extract.tensors.names import owner_of, place_of
from tilesat.extract.tensors.plans import Layout
from tilesat.extract.tensors.prices import TOO_SMALL
from tilesat.extract.tensors.regions import OpaqueSearch, Part, Pick, RegionSearch
from tilesat.extract.tensors.selection import REDUCTIONS
from tilesat.extract.tensors.steps import Kernel, Step


def _decision(op: Operation, what: str, **more: object) -> Decision:
    return {"round": "tensors", "at": place_of(op), "what": what, **more}


def left_alone(loops: Sequence[tuple[Operation, str]]) -> list[Decision]:
    return [_decision(op, why, blocked=True) for op, why in loops]


def causes(pick: Pick) -> Iterator[tuple[float, Mapping[str, float]]]:
    if isinstance(pick, AffinePick):
        kernels = pick.program.every_kernel if pick.program else []
        for kernel, schedule in zip(kernels, pick.schedules, strict=True):
            yield pick.search.runs * kernel.runs, schedule.causes
        return
    runs = (
        [k.runs for step in pick.layout.steps for k in step.every_kernel] if pick.layout else [1.0]
    )
    for count, schedule in zip(runs, pick.schedules, strict=False):
        yield pick.search.runs * count, schedule.causes
    if pick.layout:
        yield pick.search.runs, {"Loop": sum(step.overhead for step in pick.layout.steps)}


def of(picks: Sequence[Pick]) -> list[Decision]:
    found: list[Decision] = []
    for pick in picks:
        part = pick.search
        if isinstance(part, AffineSearch):
            found += words.decisions(part, cast(AffinePick, pick))
        elif isinstance(part, OpaqueSearch):
            found += _scheduled(
                part, part.ops[0], part.names[0], [], [], pick.schedules[0], part.schedules.blocked
            )
            found += _overlapping(part)
        elif isinstance(part, RegionSearch) and pick.layout is not None:
            found += _region(part, pick, pick.layout)
        elif not isinstance(part, RegionSearch) and part.names:
            found.append(_decision(part.ops[0], "left as it is written"))
    return found


def _overlapping(part: OpaqueSearch) -> Iterator[Decision]:
    if not part.options.noalias and not part.schedules.cheapest.kernel.refusal:
        what = (
            f"{part.names[0]}: not fused: a memref that it writes may overlap another; see noalias"
        )
        yield _decision(part.ops[0], what, blocked=True)


def _region(part: RegionSearch, pick: Pick, layout: Layout) -> Iterator[Decision]:
    planner, schedules = part.planner, iter(pick.schedules)
    equations = Equations(planner, layout.selection, part.graph)

    def op_of(name: str) -> Operation:
        origin = planner.origins.get(name) or planner.origins.get(owner_of(name))
        return origin.op if origin else part.ops[-1]

    for name, folded, rules in equations.folded():
        yield _decision(op_of(name), f"{name}: {folded} is computed when compiling", rules=rules)
    stages = (each.stage for each in part.translation.origins if equations.is_searched(each.term))
    for name in filter(None, map(part.context.names.get, dict.fromkeys(stages))):
        what = f"{name}: the best value is found first, and then its place"
        yield _decision(op_of(name), what, rules=["search-in-two-passes"])
    for step in layout.steps:
        if step.loop is not None:
            yield _loop(part, step, op_of(step.kernels[0].job.name))
        for kernel, schedule in zip(step.every_kernel, schedules, strict=False):
            if any(kernel is each for each in step.kernels):
                yield from _kernel(part, kernel, schedule, equations, op_of(kernel.job.name))


def _loop(part: Part, step: Step, op: Operation) -> Decision:
    names = [kernel.job.name for kernel in step.kernels]
    what = f"{', '.join(names)} take turns on tiles of {step.loop and step.loop.size}, in one loop"
    what += " within others" * bool(step.loop and step.loop.outer)
    knobs = [knob for name in names if (knob := f"{name}.fuse") in part.knobs]
    return _decision(
        op,
        what + " that threads share" * (step.threads > 1),
        rules=["share-tile-loop"],
        knobs=knobs,
    )


def _kernel(
    part: RegionSearch, kernel: Kernel, schedule: Schedule, equations: Equations, op: Operation
) -> Iterator[Decision]:
    job, made, rules = kernel.job, list[str](), list[str]()
    if isinstance(op, LoopOp):
        made, rules = ["raised from loops"], ["raise-loop-nest"]
    elif op.name == "linalg.softmax":
        rules = ["decompose-softmax"]
    if rewritten := equations.rewritten(job):
        yield _decision(op, f"{job.name}: {rewritten[0]}", rules=rewritten[1])
    if others := equations.fused_names(job):
        made.append(f"fused with {', '.join(others)}")
        rules += ["inline-producer"] * (len(others) > len(job.joined) + len(job.ends))
        rules += ["join-readers"] * bool(job.joined)
    rules += ["fuse-in-registers"] * bool(job.ends)
    if (order := job.writes[-1].buffer.order) is not None:
        made.append(f"stored as {order.words}")
        rules.append("block-channels" if order.block else "channels-last")
    if limits := " and ".join(str(version.most) for version in kernel.versions):
        made.append(f"with other schedules for at most {limits} steps of its dynamic loops")
    if schedule.kernel.refusal != TOO_SMALL:
        yield from _scheduled(part, op, job.name, made, rules, schedule, kernel.search.blocked)


def _scheduled(
    part: Part,
    op: Operation,
    name: str,
    made: list[str],
    rules: list[str],
    schedule: Schedule,
    blocked: Sequence[str],
) -> Iterator[Decision]:
    knobs = [
        knob
        for own in ("raise", "fuse", "layout", *schedule.config)
        if (knob := f"{name}.{own}") in part.knobs
    ]
    what = f"{name}: {', '.join([*made, schedule.summary])}"
    yield _decision(
        op, what, rules=[*rules, *schedule.rules], table=list(schedule.table), knobs=knobs
    )
    yield from (_decision(op, f"{name}: {reason}", blocked=True) for reason in blocked)


def described(part: Part) -> Graph | None:
    """The graph with the roots, labels and prices that exporting it needs."""
    if not isinstance(part, RegionSearch) or not part.is_whole or part.graph is None:
        return part.graph
    classes, prices = part.planner.classes, part.planner.prices
    selection = part.planner.cheapest.selection
    old = {new: old for old, new in classes.number.items()}
    nodes = {row: pair for pair, row in classes.rows.items()}

    def describe(table: str, row: Row) -> Shown | None:
        if (table, row) not in nodes:
            return (
                Shown(table, 0.0, ()) if table == "Folded" and row[-1] in classes.number else None
            )
        number, node = nodes[table, row]
        cycles = prices.reduction(number, node) if table in REDUCTIONS else 0.0
        if table.startswith("Map"):
            cycles = prices.size[number] * prices.per_point(node.data[0], classes[number].element)
        is_chosen = selection.nodes.get(number) == node
        children = tuple(old[child] for child in node.children)
        return Shown(label(classes.terms, table, node.data), cycles, children, is_chosen=is_chosen)

    roots = tuple(old[classes.of_term[root.term]] for root in part.translation.roots)
    return replace(part.graph, roots=roots, describe=describe)
