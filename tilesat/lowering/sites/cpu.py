"""The search of the cpu targets: which structured ops there are, and how each one runs."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilesat.egraph.engine.graph import Graph
from tilesat.extract.estimate import estimate
from tilesat.extract.search import Decision, Output, Plan, added
from tilesat.extract.sites.ranking import cheapest_combinations
from tilesat.lowering.sites.forced_search import ForcedTiling
from tilesat.lowering.sites.search import Sites
from tilesat.lowering.sites.segments import Pick, Segment, Shortlists
from tilesat.options import Choice, Config, Options


@dataclass(frozen=True)
class _Part:
    """What one segment adds to a plan."""

    pick: Pick
    config: Config
    decisions: tuple[Decision, ...]
    causes: Mapping[str, float]


@dataclass(frozen=True)
class _Plan(Plan):
    picks: tuple[Pick, ...] = ()


class CpuSearch:
    """Segments are independent, so a plan is a pick for each and its cost is their sum.

    The `tile` option leaves nothing to choose: the ops stay as they are, inside the forced loops.
    """

    def __init__(self, module: ModuleOp, options: Options) -> None:
        self._module = module
        self._forced = ForcedTiling(module, options.tile, options) if options.tile else None
        self._sites = sites = Sites(ModuleOp([]) if self._forced else module, options)
        self._rest = estimate(module, options, {site.op for site in sites.survey.sites})
        self.untouched_cost = self._rest + sites.untouched_cost
        self.graphs: Sequence[Graph] = [self._forced.graph] if self._forced else sites.graphs
        self._owners = {knob: segment for segment in sites.segments for knob in segment.knobs}
        self.knobs: Mapping[str, tuple[Choice, ...]] = {
            knob: segment.knobs[knob] for knob, segment in self._owners.items()
        }
        self._cheapest = {s: self._part(s, s.cheapest, {}) for s in sites.segments}

    def best(self, pins: Config) -> Plan:
        parts = dict(self._cheapest)
        for segment, own in self._split(pins).items():
            parts[segment] = self._part(segment, segment.best(own), own)
        return self._plan(list(parts.values()))

    def top(self, count: int, pins: Config) -> list[Plan]:
        split, shortlists = self._split(pins), Shortlists(count)
        ranked = [
            [(pick.cost, (segment, pick)) for pick in segment.top(split[segment], shortlists)]
            for segment in self._sites.segments
        ]
        plans = [
            self._plan([self._part(segment, pick, split[segment]) for segment, pick in picks])
            for _, picks in cheapest_combinations(ranked, count)
        ]
        return sorted(plans, key=lambda plan: plan.cost)  # sums in another order round otherwise

    def lower(self, plan: Plan) -> Output:
        if not isinstance(plan, _Plan):
            return self.lower(self.best(plan.config))
        copies: dict[SSAValue, SSAValue] = {}
        module = self._module.clone(copies)
        ops = dict(zip(self._module.walk(), module.walk(), strict=True))
        if self._forced:
            self._forced.lower(ops, copies)
        else:
            self._sites.lower(plan.picks, ops, copies)
        return Output(module)

    def _split(self, pins: Config) -> defaultdict[Segment, dict[str, Choice]]:
        split: defaultdict[Segment, dict[str, Choice]] = defaultdict(dict)
        for knob, value in pins.items():
            split[self._owners[knob]][knob] = value
        return split

    def _part(self, segment: Segment, pick: Pick, pins: Config) -> _Part:
        decisions = tuple(self._sites.account.decisions(segment, pick))
        return _Part(pick, segment.config(pick, pins), decisions, segment.causes(pick))

    def _plan(self, parts: Sequence[_Part]) -> Plan:
        if self._forced:
            return _Plan({}, self._rest + self._forced.overhead, self._forced.decisions)
        return _Plan(
            {knob: value for part in parts for knob, value in part.config.items()},
            self._rest + sum(part.pick.cost for part in parts),
            (
                *(decision for part in parts for decision in part.decisions),
                *self._sites.account.blocked,
            ),
            added((1.0, part.causes) for part in parts),
            tuple(part.pick for part in parts),
        )
