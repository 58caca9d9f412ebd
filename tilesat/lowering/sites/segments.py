"""A segment: a few neighbouring stages whose form and schedules are chosen together.

Its knobs are `<first stage>.form`, and `<stage>.<knob>` for the knobs of each stage's schedules. A
body answers to the knobs of its last stage, whose loops it has. So a stage has the same knobs
whether it runs whole or on tiles, and a size that one of these lacks means the nearest that it has.
A knob that the chosen form has no use for changes nothing.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tilesat.errors import Infeasible
from tilesat.extract.nests.search import Schedule
from tilesat.extract.search import added
from tilesat.extract.sites.paths import Form, Piece
from tilesat.extract.sites.ranking import cheapest_combinations
from tilesat.lowering.sites.prices import Priced, Pricer
from tilesat.options import Choice, Config


@dataclass(frozen=True)
class Pick:
    """A form of a segment, with a schedule for each of its pieces."""

    label: str
    form: Form
    schedules: Mapping[Piece, Schedule]
    cost: float


class Shortlists:
    """The `count` cheapest schedules of each kernel, found once for all that one query asks."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._found: dict[object, Sequence[Schedule]] = {}

    def of(self, priced: Priced, pins: Config) -> Sequence[Schedule]:
        if self.count == 1 and not pins:
            return [priced.best]
        key = (priced.schedules, *pins.items())
        if key not in self._found:
            self._found[key] = priced.schedules.top(self.count, pins)
        return self._found[key]


class Segment:
    def __init__(self, forms: Mapping[str, Form], names: Sequence[str], pricer: Pricer) -> None:
        self._forms, self._names = forms, names
        first = next(iter(forms.values()))
        self.stages = range(first[0].stages.start, first[-1].stages.stop)
        pieces = [piece for form in forms.values() for step in form for piece in step.pieces]
        self._priced = {piece: pricer[piece] for piece in sorted(pieces, key=_whole_first)}
        self.form_knob = f"{names[self.stages[0]]}.form"
        self.knobs: dict[str, tuple[Choice, ...]] = {}
        self._idle: dict[str, Choice] = {}
        if len(forms) > 1:
            self.knobs[self.form_knob] = tuple(forms)
        for piece, priced in self._priced.items():
            for knob, choices in priced.schedules.knobs.items():
                name = self._knob(piece, knob)
                self.knobs[name] = _united(self.knobs.get(name, ()), choices)
                self._idle.setdefault(name, priced.best.config[knob])
        self.cheapest = self.best({})

    def best(self, pins: Config) -> Pick:
        return self.top(pins, Shortlists(1))[0]

    def top(self, pins: Config, shortlists: Shortlists) -> list[Pick]:
        """The cheapest picks under `pins`, of which there is at least one, or `Infeasible`."""
        labels = [str(pins[self.form_knob])] if self.form_knob in pins else self._forms
        picks: list[Pick] = []
        refusals = []
        for label in labels:
            try:
                picks += self._picks(label, pins, shortlists)
            except Infeasible as refusal:
                refusals.append(refusal)
        if not picks:
            raise refusals[0]
        return sorted(picks, key=lambda pick: pick.cost)[: shortlists.count]

    def config(self, pick: Pick, pins: Config) -> dict[str, Choice]:
        chosen = {self.form_knob: pick.label, **self._idle}
        for piece, schedule in pick.schedules.items():
            chosen.update((self._knob(piece, knob), v) for knob, v in schedule.config.items())
        return {name: pins.get(name, chosen[name]) for name in self.knobs}

    def causes(self, pick: Pick) -> dict[str, float]:
        return added(
            (self._priced[piece].runs / step.threads, pick.schedules[piece].causes)
            for step in pick.form
            for piece in step.pieces
        )

    def knobs_of(self, piece: Piece) -> list[str]:
        return [self._knob(piece, knob) for knob in self._priced[piece].schedules.knobs]

    def _picks(self, label: str, pins: Config, shortlists: Shortlists) -> list[Pick]:
        form = self._forms[label]
        choices = []
        for step in form:
            for piece in step.pieces:
                priced = self._priced[piece]
                try:
                    schedules = shortlists.of(priced, self._own_pins(piece, pins))
                except Infeasible as refusal:
                    raise Infeasible(f"{self._names[piece.stages[-1]]}: {refusal}") from None
                choices.append([(priced.cost(s) / step.threads, (piece, s)) for s in schedules])
        overhead = sum(step.overhead for step in form)
        combinations = cheapest_combinations(choices, shortlists.count)
        return [Pick(label, form, dict(chosen), overhead + cost) for cost, chosen in combinations]

    def _own_pins(self, piece: Piece, pins: Config) -> dict[str, Choice]:
        own = {}
        for knob, choices in self._priced[piece].schedules.knobs.items() if pins else ():
            wanted = pins.get(self._knob(piece, knob))
            if wanted is not None and (value := _nearest(wanted, choices)) is not None:
                own[knob] = value
        return own

    def _knob(self, piece: Piece, knob: str) -> str:
        return f"{self._names[piece.stages[-1]]}.{knob}"


def _whole_first(piece: Piece) -> tuple[int, ...]:
    return piece.stages[-1], piece.cut, len(piece.stages)


def _united(known: Sequence[Choice], more: Sequence[Choice]) -> tuple[Choice, ...]:
    choices = tuple(dict.fromkeys((*known, *more)))
    return tuple(sorted(choices)) if known and all(type(c) is int for c in choices) else choices


def _nearest(wanted: Choice, choices: Sequence[Choice]) -> Choice | None:
    if wanted in choices:
        return wanted
    sizes = [choice for choice in choices if type(choice) is int]
    if type(wanted) is not int or not sizes:
        return None
    return min(sizes, key=lambda size: abs(size - wanted))
