"""A plan in words, for reports and errors."""

from collections import Counter
from typing import Any

from tilesat.egraph.wafer.facts import SIDES
from tilesat.errors import Infeasible
from tilesat.extract.wafer.layouts import Cut
from tilesat.extract.wafer.plan import LONGEST_LOOP, Part, WaferPlan
from tilesat.extract.wafer.steps import Broadcast, Compute, Load, Reduce, Shift, Step, Stream
from tilesat.ir.location import where
from tilesat.options import Config


def decisions(plan: WaferPlan, config: Config) -> tuple[dict[str, Any], ...]:
    """One for each kernel, and one for the grid."""
    model, choice, found = plan.model, plan.choice, []
    for number, (kernel, part) in enumerate(zip(plan.program.kernels, plan.parts, strict=True)):
        runs, chosen = model.frequencies[number], (choice.nests[number], choice.tiles[number])
        found.append(
            {
                "round": "wafer",
                "at": ": ".join(filter(None, (where(kernel.source), kernel.source.name))),
                "what": f"{kernel.name}: {_describe(part, plan)}",
                "knobs": [n for n in (f"{kernel.name}.pes", f"{kernel.name}.tile") if n in config],
                "rules": model.graph.rules_behind((number, each) for each in chosen),
                "table": [{"part": n, "cycles": runs * each} for n, each in part.cycles.items()],
            }
        )
    (width, height), used = plan.grid, sum(plan.memory.values())
    methods = zip(model.graph.methods, choice.methods, strict=True)
    grid = {
        "round": "wafer",
        "at": _at(plan),
        "what": f"runs on {width}×{height} PEs, and takes {used} of the "
        f"{plan.machine.memory_bytes} bytes of each",
        "rules": model.graph.rules_behind([*enumerate(plan.grid), *methods]),
        "table": [{"part": part, "bytes": size} for part, size in plan.memory.items()],
        "grid": {
            "width": width,
            "height": height,
            "routes": [{"name": link.name, **link._asdict()} for link in plan.links],
        },
    }
    return (*found, grid)


def too_large(plan: WaferPlan, is_pinned: bool, is_bounded: bool) -> Infeasible:
    machine, (width, height) = plan.machine, plan.grid
    ways = ["allow a larger grid"] * is_bounded + ["loosen the pins"] * is_pinned
    if not plan.program.fast_math:
        ways.append("allow fast_math, so that a sum can be split over PEs")
    advice = ", or ".join([*ways, "make the arrays smaller"])
    if (size := sum(plan.memory.values())) > machine.memory_bytes:
        parts = ", ".join(f"{size} for {part}" for part, size in plan.memory.items() if size)
        cause = (
            f"needs {size} bytes on each of {width}×{height} PEs, and {machine.name} has "
            f"{machine.memory_bytes}: {parts}"
        )
    elif plan.missing_queues:
        routes = ", ".join(link.name for link in plan.links)
        cause = f"needs the routes {routes}, and {machine.name} has too few queues for them"
    else:
        cause = f"has a loop of more than {LONGEST_LOOP} points on one PE"
    return Infeasible(f"{_at(plan)}: {cause}; {advice}")


def _at(plan: WaferPlan) -> str:
    function = plan.program.function
    return ": ".join(filter(None, (where(function), f"@{function.sym_name.data}")))


def _describe(part: Part, plan: WaferPlan) -> str:
    words = [_step(step, plan) for step in part.steps]
    return "; ".join(w for n, w in enumerate(words) if w and w not in words[n - 1 : n])


def _step(step: Step, plan: WaferPlan) -> str:
    match step:
        case Broadcast():
            return f"broadcasts {step.buffer.array.name} along {SIDES[step.link.side]}"
        case Reduce():
            return f"reduces {step.buffer.array.name} along {SIDES[step.link.side]}"
        case Shift():
            name = step.source.buffer.array.name
            return f"exchanges the halo of {name} along {SIDES[step.link.side]}"
        case Stream():
            return f"streams d{step.loop} in {step.rounds} rounds of {_step(step.compute, plan)}"
        case Load():
            return f"every PE reads {step.buffer.array.name}"
        case Compute() if step.kernel not in plan.program.kernels:
            return f"copies {step.operands[0].buffer.array.name} to another layout"
        case Compute():
            cuts = [_cut(n, c) for n, loop in enumerate(step.loops) for c in loop.cuts if c.sides]
            where_ = f"an scf.forall over {' and '.join(cuts)}" if cuts else "all points"
            return f"{where_}, with {_operations(step)}"
    return ""


def _cut(loop: int, cut: Cut) -> str:
    return f"blocks of {cut.block} of d{loop} along {' and '.join(SIDES[s] for s in cut.sides)}"


def _operations(step: Compute) -> str:
    if step.body is None:
        return "scalar loops"
    steps = [*step.body.steps, *filter(None, [step.body.total])]
    counts = Counter("map" if each.ops else each.builtin for each in steps)
    listed = " + ".join(f"{count} @{name}" for name, count in counts.items())
    loops = ", ".join(f"d{loop}" for loop in step.covers)
    return f"{listed} over {loops}" + " in DSRs" * (step.is_product)
