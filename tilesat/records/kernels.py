"""The kernels of a plan, as records, tuning and profiles see them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from xdsl.ir import Operation

from tilesat.analysis.structured import structured
from tilesat.extract.affine.search import AffinePick
from tilesat.extract.nests.pins import KNOB
from tilesat.extract.nests.search import Schedule, Schedules
from tilesat.extract.search import Plan
from tilesat.extract.tensors.forms import Form
from tilesat.extract.tensors.names import owner_of
from tilesat.extract.tensors.regions import OpaqueSearch, Pick, RegionSearch
from tilesat.extract.tensors.search import CpuPlan
from tilesat.extract.tensors.steps import Step
from tilesat.options import Choice, Config
from tilesat.records.signatures import Signature, signature


@dataclass(frozen=True)
class Planned:
    """One kernel of a plan, with its schedule."""

    name: str  # that its knobs start with
    search: Schedules
    schedule: Schedule
    runs: float  # in one call of its function
    ops: tuple[Operation, ...]  # its own op, and then those that were fused into it
    form: Form | None = None  # None for an op that is scheduled where it stands
    step: Step | None = None
    is_last_tile: bool = False  # what a tile loop leaves over; it has the name of the whole tiles

    @cached_property
    def signature(self) -> Signature:
        return signature(self.schedule.kernel)

    @property
    def cycles(self) -> float:
        return self.runs * self.schedule.cost

    @property
    def has_knobs(self) -> bool:
        return bool(self.search.knobs) and not self.is_last_tile

    def pins(self, schedule: Config) -> dict[str, Choice]:
        """The pins of the program that give this kernel a schedule."""
        return {f"{self.name}.{knob}": value for knob, value in schedule.items()}

    def own(self, pins: Config) -> dict[str, Choice]:
        """The part of the program's pins that is about this kernel's schedule."""
        start = f"{self.name}."
        found = {k.removeprefix(start): v for k, v in pins.items() if k.startswith(start)}
        return {knob: value for knob, value in found.items() if re.fullmatch(KNOB, knob)}


def kernels_of(plan: Plan) -> list[Planned]:
    """In the order in which they run. A plan for a wafer, or of a forced tiling, has none."""
    picks = plan.picks if isinstance(plan, CpuPlan) else ()
    return [kernel for pick in picks for kernel in _of_pick(pick)]


def _of_pick(pick: Pick) -> Iterator[Planned]:
    part, schedules = pick.search, iter(pick.schedules)
    if isinstance(part, OpaqueSearch):
        yield Planned(part.names[0], part.schedules, next(schedules), part.runs, (part.ops[0],))
    if isinstance(pick, AffinePick) and pick.program:
        for box, schedule in zip(pick.program.every_kernel, schedules, strict=True):
            yield Planned(box.job.name, box.search, schedule, part.runs * box.runs, (part.ops[0],))
    if not isinstance(part, RegionSearch) or pick.layout is None:
        return
    origins = part.planner.origins
    names = {part.planner.class_of(name): name for name in reversed(origins)}
    for step in pick.layout.steps:
        for position, kernel in enumerate(step.every_kernel):
            job = kernel.job
            fused = [names.get(number, "") for number in (job.value, *job.inlined)]
            sources = [
                job.name,
                owner_of(job.name),
                *fused,
                *(other.name for other in (*job.joined, *job.ends)),
            ]
            ops = dict.fromkeys(origins[name].op for name in sources if name in origins)
            if any(kernel.call.form.is_reduction) and (product := _reduction_behind(ops)):
                ops = {product: None, **ops}
            yield Planned(
                job.name,
                kernel.search,
                next(schedules),
                part.runs * kernel.runs,
                tuple(ops) or (part.ops[-1],),
                kernel.call.form,
                step,
                position >= len(step.kernels),
            )


def _reduction_behind(ops: Iterable[Operation]) -> Operation | None:
    """The nearest reduction that `ops` are or read. One that takes in a bias is named after it."""
    pending = list(ops)
    for op in pending:
        if (view := structured(op)) and any(view.is_reduction):
            return op
        if view or op.name.startswith("tensor."):
            makers = (value.owner for value in op.operands)
            pending += [m for m in makers if isinstance(m, Operation) and m not in pending]
    return None
