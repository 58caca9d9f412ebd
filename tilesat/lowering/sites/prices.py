"""What each way to run a stage costs. Equal kernels share one search of the `nests` graph."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from xdsl.ir import Operation

from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.nests.kernel import Kernel
from tilesat.egraph.sites.facts import Openings
from tilesat.egraph.sites.stages import assumed
from tilesat.egraph.sites.survey import FEWEST_POINTS, Survey
from tilesat.extract.estimate import frequency
from tilesat.extract.nests.search import Schedule, Schedules, describe
from tilesat.extract.sites.paths import Piece, Step
from tilesat.extract.sites.streaming import loop_cycles
from tilesat.lowering.sites.groups import draft
from tilesat.options import Options
from tilesat.targets import cpu_target

TOO_SMALL = "it is too small for a schedule to pay"


@dataclass(frozen=True)
class Priced:
    """The schedules of a piece. Its cycles are `runs` times a schedule's, plus `fixed`."""

    schedules: Schedules
    best: Schedule
    runs: float
    fixed: float = 0.0
    leftover: Schedule | None = None  # of a last, shorter tile, which has no knobs

    def cost(self, schedule: Schedule) -> float:
        return self.runs * schedule.cost + self.fixed


class Pricer:
    def __init__(self, survey: Survey, openings: Openings, options: Options) -> None:
        self._survey, self._openings, self._options = survey, openings, options
        self._target = cpu_target(options)
        self._priced: dict[Piece, Priced] = {}
        self._kernels: dict[range, Kernel] = {}
        self._frequencies = {site: frequency(site.op, self._target.costs) for site in survey.sites}
        self.searches: dict[Kernel, tuple[Schedules, Schedule]] = {}

    def __getitem__(self, piece: Piece) -> Priced:
        if piece not in self._priced:
            self._priced[piece] = self._on_tiles(piece) if piece.cut else self._whole(piece.stages)
        return self._priced[piece]

    def piece(self, piece: Piece) -> float:
        priced = self[piece]
        return priced.cost(priced.best)

    def kept(self, stages: range) -> Step | None:
        if self._survey.site_of[stages[0]].is_structured:
            return None
        return Step(stages, overhead=self.as_written(stages))

    def as_written(self, stages: range) -> float:
        """The cycles of a site that is left alone, by the model that prices its schedules."""
        kernels = (self._kernel(range(stage, stage + 1)) for stage in stages)
        return self._frequency(stages) * sum(self._search(k)[0].untouched_cost for k in kernels)

    def loop(self, pieces: tuple[Piece, ...]) -> Step:
        stages = range(pieces[0].stages.start, pieces[-1].stages.stop)
        cut = self._openings.cuts[pieces[0].cut]
        bodies = [self._openings.bodies[piece.stages] for piece in pieces]
        is_parallel = all(
            cut.dims[body.stages[-1]] not in body.stage.ordered_dims for body in bodies
        )
        trips = assumed(bodies[0].stage.extents[cut.dims[bodies[0].stages[-1]]]) // cut.size
        threads = min(self._threads(stages), trips) if is_parallel else 1
        speedup = trips / -(-trips // threads) if threads > 1 else 1.0
        cycles = loop_cycles(self._survey, cut, bodies, self._target, speedup)
        details = {"trips": trips, "size": cut.size, "stages": len(stages), "threads": threads}
        overhead = self._frequency(stages) * self._options.price("Loop", details, cycles)
        return Step(stages, pieces, overhead, speedup)

    def _whole(self, stages: range) -> Priced:
        return Priced(*self._search(self._kernel(stages)), self._frequency(stages))

    def _on_tiles(self, piece: Piece) -> Priced:
        cut, stage = self._openings.cuts[piece.cut], self._openings.bodies[piece.stages].stage
        dim, weight = cut.dims[piece.stages[-1]], self._frequency(piece.stages)
        with draft(stage, dim, cut.size) as op:
            kernel = self._describe(op, piece.stages, 1)
        if cut.extent is None:  # weigh it by the lengths that the whole stage is assumed to have
            runs = prod(self._kernel(piece.stages).extents) / max(1, prod(kernel.extents))
            over = None
        else:
            runs, over = divmod(cut.extent, cut.size)
        if over == 0:
            return Priced(*self._search(kernel), weight * runs)
        with draft(stage, dim, over) as op:
            _, leftover = self._search(self._describe(op, piece.stages, 1))
        fixed = weight * leftover.cost if over else 0.0
        return Priced(*self._search(kernel), weight * runs, fixed, leftover)

    def _kernel(self, stages: range) -> Kernel:
        if stages not in self._kernels:
            with draft(self._openings.bodies[stages].stage) as op:
                self._kernels[stages] = self._describe(op, stages, self._threads(stages))
        return self._kernels[stages]

    def _describe(self, op: Operation, stages: range, threads: int) -> Kernel:
        kernel = describe(as_structured(op), replace(self._options, threads=threads))
        if prod(kernel.extents) < FEWEST_POINTS or self._survey.is_negligible(stages):
            return replace(kernel, refusal=kernel.refusal or TOO_SMALL)
        return kernel

    def _search(self, kernel: Kernel) -> tuple[Schedules, Schedule]:
        if kernel not in self.searches:
            schedules = Schedules(kernel, replace(self._options, threads=kernel.threads))
            self.searches[kernel] = schedules, schedules.best({})
        return self.searches[kernel]

    def _frequency(self, stages: range) -> float:
        return self._frequencies[self._survey.site_of[stages[0]]]

    def _threads(self, stages: range) -> int:
        return 1 if self._survey.site_of[stages[0]].is_in_parallel_loop else self._options.threads


def as_structured(op: Operation) -> Structured:
    if (view := structured(op)) is None:
        raise TypeError(f"{op.name} is not a structured op")
    return view
