"""Raising, fusion and scheduling, searched together for all the sites of a module."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.engine.run import saturate
from tilesat.egraph.sites.facts import openings
from tilesat.egraph.sites.survey import Survey
from tilesat.extract.nests.search import Schedule
from tilesat.extract.sites.paths import TABLES, Paths, Piece, Step
from tilesat.lowering.nests.nest import lower_nest
from tilesat.lowering.sites.account import Account
from tilesat.lowering.sites.groups import Group, Member, Rewriter
from tilesat.lowering.sites.prices import Pricer, as_structured
from tilesat.lowering.sites.segments import Pick, Segment
from tilesat.options import Options
from tilesat.targets import cpu_target


class Sites:
    """The segments of a module, which are its choices, and the way to write a pick of each."""

    def __init__(self, module: ModuleOp, options: Options) -> None:
        self.survey = survey = Survey(module, options.noalias)
        caches = [cache.size for cache in cpu_target(options).caches]
        self._openings = openings(survey, caches, options.fast_math)
        self._pricer = pricer = Pricer(survey, self._openings, options)
        self.account = account = Account(survey, self._openings, pricer)
        self.segments: list[Segment] = []
        self.graphs: list[Graph] = []
        if survey.sites:
            graph = saturate("sites", self._openings.facts, options, keep=TABLES)
            self.graphs.append(account.described(graph))
            paths = Paths(graph, pricer)
            for run in survey.runs:
                sites = [survey.site_of[stage].stages for stage in run.stages]
                for forms in paths.segments(run.stages, sites):
                    labelled = {account.label(form): form for form in forms}
                    self.segments.append(Segment(labelled, account.names, pricer))
        self.untouched_cost = sum(pricer.as_written(site.stages) for site in survey.sites)
        self.graphs += filter(None, (search.graph for search, _ in pricer.searches.values()))

    def lower(
        self,
        picks: Sequence[Pick],
        ops: Mapping[Operation, Operation],
        copies: dict[SSAValue, SSAValue],
    ) -> None:
        """Rewrite the copy of the module that `ops` and `copies` map to."""
        groups = [
            self._group(step, pick.schedules)
            for pick in picks
            for step in pick.form
            if not self._is_left_alone(step, pick.schedules)
        ]
        Rewriter(self.survey, ops, copies).rewrite(groups)

    def _is_left_alone(self, step: Step, schedules: Mapping[Piece, Schedule]) -> bool:
        if len(step.stages) > 1 or not self.survey.site_of[step.stages[0]].is_structured:
            return not step.pieces
        return schedules[step.pieces[0]].is_untouched

    def _group(self, step: Step, schedules: Mapping[Piece, Schedule]) -> Group:
        members = tuple(
            Member(
                self._openings.bodies[piece.stages],
                partial(_finish, schedules[piece]),
                partial(_finish, self._pricer[piece].leftover),
            )
            for piece in step.pieces
        )
        return Group(step.stages, members, self._openings.cuts.get(step.cut), step.threads > 1)


def _finish(schedule: Schedule | None, op: Operation) -> None:
    if schedule is not None and schedule.nest is not None:
        lower_nest(as_structured(op), schedule.kernel, schedule.nest)
