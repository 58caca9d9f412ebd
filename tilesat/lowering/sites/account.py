"""The search in words: the names of forms, the decisions of a report, and the exported graph."""

from collections.abc import Iterator
from dataclasses import replace

from xdsl.ir import Operation

from tilesat.egraph.engine.graph import Graph, Row, Shown
from tilesat.egraph.sites.facts import Openings
from tilesat.egraph.sites.survey import Survey
from tilesat.extract.nests.search import Schedule
from tilesat.extract.search import Decision
from tilesat.extract.sites.paths import Form, Piece, spans
from tilesat.lowering.sites.names import place_of, stage_names
from tilesat.lowering.sites.prices import Pricer
from tilesat.lowering.sites.segments import Pick, Segment


class Account:
    def __init__(self, survey: Survey, openings: Openings, pricer: Pricer) -> None:
        self._survey, self._openings, self._pricer = survey, openings, pricer
        self.names = stage_names(survey)
        self.blocked = tuple(self._blocked())

    def _blocked(self) -> Iterator[Decision]:
        for op, reason in self._survey.unraised:
            yield _decision(op, f"not raised to a structured op: {reason}", blocked=True)
        for stage, reason in self._openings.unfused.items():
            what = f"{self.names[stage]}: not fused with {self.names[stage - 1]}: {reason}"
            yield _decision(self._survey.site_of[stage].op, what, blocked=True)

    def described(self, graph: Graph) -> Graph:
        """The graph with the roots, labels and prices that exporting it needs."""
        stages_of, runs = spans(graph), {run.stages for run in self._survey.runs}

        def describe(table: str, row: Row) -> Shown | None:
            if table in ("Stage", "Inline", "Then"):
                return Shown(table if table == "Then" else f"{table} {self.names[row[0]]}", 0.0)
            stages = stages_of[row[-1]]
            label = f"{table} {'..'.join(dict.fromkeys(self.names[stages[n]] for n in (0, -1)))}"
            if table == "Keep":
                return Shown(label, self._pricer.as_written(stages))
            label += f" on tiles of {self._openings.cuts[row[0]].size}" if row[0] else ""
            if table == "Schedule":
                return Shown(label, self._pricer.piece(Piece(row[0], stages)))
            if table == "Loop":
                pieces = tuple(Piece(row[0], range(stage, stage + 1)) for stage in stages)
                return Shown(label, self._pricer.loop(pieces).overhead)
            return None  # `Stages` only names its class

        roots = [row[-1] for row in graph["Stages"] if row[0] == 0 and stages_of[row[-1]] in runs]
        return replace(graph, roots=tuple(roots), describe=describe)

    def label(self, form: Form) -> str:
        """The choice of the form knob, such as `separate` or `fill,matmul,bias+relu@d1:128`."""
        parts = []
        for step in form:
            bodies = ",".join(map(self._name, step.pieces))
            if not step.pieces:
                parts.append(f"keep:{self.names[step.stages[0]]}")
            elif step.cut:
                cut = self._openings.cuts[step.cut]
                parts.append(f"{bodies}@d{cut.dims[step.stages[-1]]}:{cut.size}")
            elif len(step.stages) > 1:
                parts.append(bodies)
        if not any(step.pieces for step in form):
            return "keep"
        is_raised = not all(self._survey.site_of[step.stages[0]].is_structured for step in form)
        return "/".join(parts) or ("raised" if is_raised else "separate")

    def _name(self, piece: Piece) -> str:
        return "+".join(self.names[stage] for stage in piece.stages)

    def decisions(self, segment: Segment, pick: Pick) -> Iterator[Decision]:
        for step in pick.form:
            site = self._survey.site_of[step.stages[0]]
            if not step.pieces:
                yield _decision(site.op, "left as it is written", knobs=_form_knob(segment))
            elif step.cut:
                cut = self._openings.cuts[step.cut]
                bodies = ", ".join(map(self._name, step.pieces))
                what = f"{bodies} take turns on tiles of {cut.size}, in one loop"
                what += " that threads share" if step.threads > 1 else ""
                yield _decision(site.op, what, rules=["share-tile-loop"], knobs=_form_knob(segment))
            for piece in step.pieces:
                yield from self._piece_decisions(segment, piece, pick.schedules[piece])

    def _piece_decisions(
        self, segment: Segment, piece: Piece, schedule: Schedule
    ) -> Iterator[Decision]:
        sites = [self._survey.site_of[stage] for stage in piece.stages]
        is_raised, name = any(site.is_nest for site in sites), self._name(piece)
        rules = ["raise-loop-nest"] * is_raised + ["inline-producer"] * (len(sites) > 1)
        if any(not site.is_nest and not site.is_structured for site in sites):
            rules.insert(0, "decompose-softmax")
        made = ["raised from loops"] * is_raised + ["fused into one op"] * (len(sites) > 1)
        yield _decision(
            sites[-1].op,
            f"{name}: {', '.join([*made, schedule.summary])}",
            rules=[*rules, *schedule.rules],
            table=list(schedule.table),
            knobs=segment.knobs_of(piece),
        )
        is_tiny = piece.cut and schedule.is_untouched
        for reason in () if is_tiny else self._pricer[piece].schedules.blocked:
            yield _decision(sites[-1].op, f"{name}: {reason}", blocked=True)


def _form_knob(segment: Segment) -> list[str]:
    return [segment.form_knob] if segment.form_knob in segment.knobs else []


def _decision(op: Operation, what: str, **more: object) -> Decision:
    return {"round": "sites", "at": place_of(op), "what": what, **more}
