"""The search of the cpu targets. Regions are independent, so a plan has a pick for each."""

import re
import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilesat import progress, spelling
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.tensors.regions import Survey
from tilesat.errors import InputError, unknown
from tilesat.extract.affine.finding import affine_nests, parts
from tilesat.extract.affine.search import REORDER, TILE
from tilesat.extract.estimate import estimate
from tilesat.extract.nests.pins import KNOB, check_pin
from tilesat.extract.search import Plan, added
from tilesat.extract.tensors import decisions
from tilesat.extract.tensors.names import owner_of, stage_names
from tilesat.extract.tensors.orders import ORDER, PLAIN
from tilesat.extract.tensors.prices import Searches
from tilesat.extract.tensors.ranking import cheapest_combinations
from tilesat.extract.tensors.regions import FUSE, LAYOUT, RAISE, Context, Part, Pick
from tilesat.extract.tensors.steps import INLINE, JOINED, NONE, REGISTERS, TILE_LOOP
from tilesat.options import Choice, Config, Options
from tilesat.targets import cpu_target

_KNOB = re.compile(rf"(.+?)\.({FUSE}|{RAISE}|{LAYOUT}|{REORDER}|{TILE}\d+|{KNOB})")
_LARGEST_TILE = 2**30


@dataclass(frozen=True)
class CpuPlan(Plan):
    picks: tuple[Pick, ...] = ()


class CpuSearch:
    def __init__(self, module: ModuleOp, options: Options) -> None:
        self.module = module
        self.survey = survey = Survey(
            module, options.noalias, cpu_target(options).costs.unknown_extent, options.expect
        )
        context = Context(survey, stage_names(module, survey), Searches(options), options)
        self._parts: list[Part] = []
        with progress.step("Reordering loops"):
            nests, left = affine_nests(context)
        with progress.step("Choosing kernels", total=len(survey.regions) + len(nests)) as advance:
            for part in parts(nests, context):
                self._parts.append(part)
                advance()
        self._rest = estimate(module, options, {op for part in self._parts for op in part.ops})
        self.untouched_cost = self._rest + sum(part.written_cost for part in self._parts)
        self._owners = {name: part for part in self._parts for name in part.names}
        self.knobs = {knob: choices for part in self._parts for knob, choices in part.knobs.items()}
        self._cheapest = {part: part.best({}) for part in self._parts}
        self._decisions = {part: decisions.of(picks) for part, picks in self._cheapest.items()}
        self._blocked = decisions.left_alone(left)
        self.graphs: Sequence[Graph] = [
            *(graph for part in self._parts if (graph := decisions.described(part))),
            *(search.graph for search in context.searches.all.values() if search.graph),
        ]
        self._lock = threading.Lock()  # a pin may start a search, which fills shared tables

    def check(self, knob: str, value: object) -> Choice:
        found = _KNOB.fullmatch(knob)
        if found is None or not (found[1] in self._owners or owner_of(found[1]) in self._owners):
            raise unknown("knob", knob, self.knobs)
        if found[2] in (RAISE, REORDER):
            return spelling.truth(knob, value)
        if found[2].startswith(TILE):
            if not 0 < (size := spelling.as_integer(value) or 0) <= _LARGEST_TILE:
                raise InputError(f"{knob} cannot be {value!r}; it is from 1 to {_LARGEST_TILE}")
            return size
        if found[2] == LAYOUT:
            if (text := "".join(str(value).lower().split())) != PLAIN and not ORDER.fullmatch(text):
                raise InputError(f"{knob} cannot be {value!r}; it is {PLAIN}, or like d1 or d1:16")
            return text
        if found[2] != FUSE:
            return check_pin(knob, found[2], value)
        text = str(value).strip()
        if text.lower() in (NONE, INLINE, JOINED, REGISTERS):
            return text.lower()
        if not (loop := TILE_LOOP.fullmatch(text)):
            raise InputError(
                f"{knob} cannot be {value!r}; "
                f"it is {NONE}, {INLINE}, {JOINED}, {REGISTERS} or like relu@d1:128"
            )
        if loop[1] not in self._owners and owner_of(loop[1]) not in self._owners:
            raise InputError(f"{knob} cannot be {value!r}: {unknown('op', loop[1], self._owners)}")
        return text

    def best(self, pins: Config) -> Plan:
        with self._lock:
            changed = {part: part.best(own) for part, own in self._split(pins).items()}
        return self._plan(self._cheapest | changed, pins)

    def top(self, count: int, pins: Config) -> list[Plan]:
        split = self._split(pins)
        with self._lock:
            found = [part.top(count, split.get(part, {})) for part in self._parts]
        ranked = [[(sum(pick.cost for pick in picks), picks) for picks in each] for each in found]
        plans = [
            self._plan(dict(zip(self._parts, chosen, strict=True)), pins)
            for _, chosen in cheapest_combinations(ranked, count)
        ]
        return sorted(plans, key=lambda plan: plan.cost)  # sums in another order round otherwise

    def _split(self, pins: Config) -> dict[Part, defaultdict[str, dict[str, Choice]]]:
        split: dict[Part, defaultdict[str, dict[str, Choice]]] = {}
        for knob, value in pins.items():
            if found := _KNOB.fullmatch(knob):
                part = self._owners.get(found[1]) or self._owners[owner_of(found[1])]
                split.setdefault(part, defaultdict(dict))[found[1]][found[2]] = value
        return split

    def _plan(self, chosen: Mapping[Part, list[Pick]], pins: Config) -> Plan:
        picks = tuple(pick for each in chosen.values() for pick in each)
        told = (
            self._decisions[p] if each is self._cheapest[p] else decisions.of(each)
            for p, each in chosen.items()
        )
        return CpuPlan(
            {**{knob: value for pick in picks for knob, value in pick.config.items()}, **pins},
            self._rest + sum(pick.cost for pick in picks),
            (*(decision for each in told for decision in each), *self._blocked),
            added(cause for pick in picks for cause in decisions.causes(pick)),
            picks,
        )
