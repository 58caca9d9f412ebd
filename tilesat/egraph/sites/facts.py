"""What the raising and fusion rules need to know about a module."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.run import Facts
from tilesat.egraph.sites.cuts import LONGEST_BAND, Cut, agree, cuts, is_cuttable, why_apart
from tilesat.egraph.sites.inlining import Body, chains
from tilesat.egraph.sites.survey import Run, Survey


@dataclass(frozen=True)
class Openings:
    """The facts, with the bodies and the cuts that their numbers stand for."""

    facts: Facts
    bodies: dict[range, Body]
    cuts: dict[int, Cut]  # from 1
    unfused: dict[int, str]  # why a stage cannot fuse with the one before, whose array it shares


def openings(survey: Survey, cache_sizes: Sequence[int], fast_math: bool) -> Openings:
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    found = Openings(rows, {}, {}, {})
    for number, site in enumerate(survey.sites):
        rows["Site"].append((number, site.stages[0], site.stages[-1]))
        kind = "Written" if site.is_structured else "Statement" if site.is_nest else "SoftmaxStep"
        rows[kind] += [(stage,) for stage in site.stages]
    for run in survey.runs:
        rows["Remaining"] += [(stage, run.stages[-1]) for stage in run.stages]
        inlined = list(chains(survey, run))
        for body in inlined:
            last = body.stages[-1]
            rows["Pointwise"] += [(first, last) for first in body.stages[:-1]]
            rows["Maximal"].append((body.stages[0], last))
        bodies = [*(Body.of(survey, number) for number in run.stages), *inlined]
        found.bodies.update((body.stages, body) for body in bodies)
        for cut in cuts(survey, run, cache_sizes) if len(run.stages) > 1 else ():
            found.cuts[number := len(found.cuts) + 1] = cut
            rows["Agree"] += [(number, *pair) for pair in _agreeing(survey, run, cut)]
            rows["Cuttable"] += [
                (number, body.stages[0], body.stages[-1])
                for body in bodies
                if (dim := cut.dim_of(body)) is not None and is_cuttable(body.stage, dim, fast_math)
            ]
    joined = {first + 1 for first, _ in rows["Pointwise"]} | {b for _, _, b in rows["Agree"]}
    for run in survey.runs:
        for stage in run.stages[1:]:
            if stage not in joined and (reason := why_apart(survey, run, stage, cache_sizes)):
                found.unfused[stage] = reason
    return found


def _agreeing(survey: Survey, run: Run, cut: Cut) -> list[tuple[int, int]]:
    pairs = []
    for first in cut.dims:
        for last in range(first + 1, first + LONGEST_BAND):
            if last not in cut.dims or not agree(survey, run, cut, first, last):
                break
            pairs.append((first, last))
    return pairs
