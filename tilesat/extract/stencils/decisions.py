"""A plan in words, for reports and errors."""

from collections import Counter
from typing import Any

from tilesat.egraph.stencils.ops import ARITHMETIC
from tilesat.errors import Infeasible
from tilesat.extract.stencils.plan import PePlan, StagePlan
from tilesat.extract.stencils.routes import SIDES
from tilesat.extract.stencils.sweep import Sweep
from tilesat.extract.wafer.steps import BACKWARD, FORWARD, Link
from tilesat.ir.location import where
from tilesat.options import Config


def knob(stage: int, name: str) -> str:
    return f"stage{stage}.{name}"


def decisions(pe: PePlan, config: Config, rules: list[list[str]]) -> tuple[dict[str, Any], ...]:
    """One for each stage, given the rules behind it, and one for the memory."""
    found = [{**_stage(i, stage, config), "rules": rules[i]} for i, stage in enumerate(pe.stages)]
    width, height, _ = pe.program.grid.shape
    used, limit = sum(pe.memory.values()), pe.machine.memory_bytes
    memory = {
        "round": "wse",
        "at": _at(pe),
        "what": f"runs on {width}×{height} PEs, and takes {used} of the {limit} bytes of each",
        "table": [{"part": part, "bytes": size} for part, size in pe.memory.items()],
        "grid": {"width": width, "height": height, "routes": _routes(pe)},
    }
    return (*found, memory)


def too_large(pe: PePlan, is_pinned: bool) -> Infeasible:
    parts = ", ".join(f"{size} for {part}" for part, size in pe.memory.items() if size)
    return Infeasible(
        f"{_at(pe)}: needs {sum(pe.memory.values())} bytes on each PE, and "
        f"{pe.machine.name} has {pe.machine.memory_bytes}: {parts}; "
        f"make the fields shorter in z{', or loosen the pins' if is_pinned else ''}"
    )


def _routes(pe: PePlan) -> list[dict[str, Any]]:
    """Those that carry words, as `explain` draws them."""
    sweeps = [sweep for stage in pe.stages for sweep in stage.sweeps]
    used = {move.side for sweep in sweeps for hop in sweep.hops for move in hop}
    links = [
        Link(int(dy != 0), FORWARD if dx + dy < 0 else BACKWARD)
        for (dx, dy), side in SIDES.items()
        if side in used
    ]
    return [{"name": link.name, **link._asdict()} for link in links]


def _at(pe: PePlan) -> str:
    function = pe.program.function
    return ": ".join(filter(None, (where(function), f"@{function.sym_name.data}")))


def _stage(index: int, stage: StagePlan, config: Config) -> dict[str, Any]:
    assignment = stage.kernel.stage.assignments[0]
    op = assignment.apply or assignment.op
    level = len(stage.kernel.enclosing)
    parts = [
        ("before the loop, " if sweep.level < level else "") + _describe(sweep)
        for sweep in stage.sweeps
    ]
    return {
        "round": "wse",
        "at": ": ".join(filter(None, (where(op), op.name))),
        "what": f"stage{index}: " + "; then ".join(parts),
        "knobs": [name for name in config if name.startswith(knob(index, ""))],
        "table": [{"part": part, "cycles": cycles} for part, cycles in stage.cycles.items()],
    }


def _describe(sweep: Sweep) -> str:
    parts = []
    if moves := sum(map(len, sweep.hops)):
        chunks = -(-sweep.depth // sweep.chunk)
        pieces = "whole" if chunks == 1 else f"in {chunks} chunks of up to {sweep.chunk}"
        moves, how = moves * (sweep.radius or 1), " by multicast" * bool(sweep.radius)
        parts.append(f"receives {moves} column{'s' * (moves > 1)}{how} {pieces}")
    for steps, when in (sweep.on_arrival, " on arrival"), (sweep.at_end, ""):
        counts = Counter(ARITHMETIC[step.op].builtin or step.op for step in steps)
        if counts:
            parts.append("runs " + " + ".join(f"{n} {op}" for op, n in counts.items()) + when)
    return ", ".join(parts)
