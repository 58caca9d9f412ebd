"""Which program to measure next.

A pool of untried candidates is ranked afresh before each trial. It starts as the cost model's
shortlist, and grows by variations of the fastest programs so far and by random programs. The cost
model completes every variation, so that none is spent on a program that it knows to be poor.
"""

import random
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from tilesat.api.space import Candidate, Space
from tilesat.errors import Infeasible
from tilesat.options import Choice, Config
from tilesat.records.log import Trial
from tilesat.tuning.bench import Program
from tilesat.tuning.ranking import Point, Ranking

_SHORTLIST = 16
_SINGLE_PINS = 96  # at most this many knob values get the best program that has them
_VARIATIONS = 16  # new in the pool before each trial
_PARENTS = 3
_REMEMBERED = 256  # the ranking is fitted to at most this many trials, the fastest


class Proposer:
    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._random = space, random.Random(seed)
        self._knobs = space.knobs
        self._free = [name for name, choices in self._knobs.items() if len(choices) > 1]
        self._ranking = Ranking(self._knobs, {})
        self._pool: list[Candidate] = []
        # For every config that has been in the pool or tried:
        self._causes: dict[tuple[Choice, ...], Mapping[str, float]] = {}
        self._programs: set[str] = set()  # digests of those tried or being tried
        self._listed = 0  # how far down the model's ranking the pool has been filled

    def propose(
        self, trials: Sequence[Trial], running: Sequence[Trial]
    ) -> tuple[Candidate, Program] | None:
        """A program that has been neither tried nor proposed, or None if there is no other."""
        self._programs.update(trial.program for trial in trials)
        known = [trial for trial in trials if self.fits(trial.config)]
        for trial in known:
            self._recall(trial.config)
        known.sort(key=lambda trial: (trial.measured is None, trial.measured))
        if not self._listed:
            self._start()
        self._vary([trial.config for trial in known[:_PARENTS] if trial.status == "ok"])
        while self._pool or self._list_more():
            for candidate in self._ranked(known[:_REMEMBERED], running):
                self._pool.remove(candidate)
                program = Program.of(candidate)
                if program.digest() not in self._programs:  # two configs may give one program
                    self._programs.add(program.digest())
                    return candidate, program
        return None

    def _ranked(self, trials: Sequence[Trial], running: Sequence[Trial]) -> list[Candidate]:
        pool = sorted(self._pool, key=lambda candidate: candidate.cost)
        rates = [t.measured / max(t.predicted, 1) for t in trials if t.measured is not None]
        if not pool or not (trials or running):
            return pool
        if not rates and not running:  # all have failed, so look anywhere
            return self._random.sample(pool, len(pool))
        # A trial that is still running is taken to be ordinary, which steers the next elsewhere.
        rate = median(rates) if rates else 1.0
        promise = self._ranking.promise(
            [self._point(trial) for trial in (*trials, *running)],
            [t.measured for t in trials] + [rate * max(t.predicted, 1) for t in running],
            [Point(each.config, each.cost, self._causes[self._key(each.config)]) for each in pool],
        )
        return [pool[i] for i in np.argsort(-promise, kind="stable")]

    def _start(self) -> None:
        """The cheapest programs, which are much alike, and the cheapest with each knob value."""
        self._list_more()
        best = self._space.best()
        pins = [(name, value) for name in self._free for value in self._knobs[name]]
        rises: dict[str, list[float]] = {}
        for name, value in self._random.sample(pins, min(len(pins), _SINGLE_PINS)):
            if value != best.config[name] and (found := self._complete({name: value})):
                rises.setdefault(name, []).append(found.cost / max(best.cost, 1) - 1)
        self._ranking = Ranking(self._knobs, {name: median(each) for name, each in rises.items()})

    def _list_more(self) -> bool:
        """Go further down the model's ranking, and tell whether there was more of it."""
        found = self._space.top(max(_SHORTLIST, 2 * self._listed))
        for candidate in found:
            self._add(candidate)
        more, self._listed = len(found) > self._listed, len(found)
        return more

    def _vary(self, parents: Sequence[Config]) -> None:
        if not self._free:
            return
        for _ in range(_VARIATIONS):
            is_random = not parents or self._random.random() < 0.2
            # The faster a parent, the likelier.
            parent = {} if is_random else parents[int(len(parents) * self._random.random() ** 2)]
            count = min(len(self._free), self._random.choice((2, 3) if is_random else (1, 1, 2)))
            names = self._random.sample(self._free, count)
            change = {name: self._random.choice(self._knobs[name]) for name in names}
            for kept in self._less_and_less(parent):
                if self._complete({**kept, **change}):
                    break

    def _less_and_less(self, parent: Config) -> Iterator[Config]:
        """Ever smaller parts of `parent`, since a change may rule out the whole of it."""
        kept = self._random.sample(sorted(parent), len(parent))
        for share in self._random.choice(((1.0, 0.8, 0.5), (0.7, 0.4))) if kept else (0.0,):
            yield {name: parent[name] for name in kept[: int(share * len(kept))]}

    def _complete(self, pins: Config) -> Candidate | None:
        try:
            candidate = self._space.best(pins)
        except Infeasible:
            return None
        self._add(candidate)
        return candidate

    def _add(self, candidate: Candidate) -> None:
        key = self._key(candidate.config)
        if key not in self._causes:
            self._causes[key] = candidate._plan.causes if candidate._plan else {}
            self._pool.append(candidate)

    def _recall(self, config: Config) -> None:
        """Note a config that an earlier run tried."""
        if (key := self._key(config)) not in self._causes:
            try:
                self._causes[key] = self._space._plan({n: config[n] for n in self._free}).causes
            except Infeasible:  # under another cost model
                self._causes[key] = {}

    def _point(self, trial: Trial) -> Point:
        return Point(trial.config, trial.predicted, self._causes[self._key(trial.config)])

    def _key(self, config: Config) -> tuple[Choice, ...]:
        return tuple(config[name] for name in self._free)

    def fits(self, config: Config) -> bool:
        """A log may hold trials from outside this space, if that was pinned otherwise."""
        return all(config.get(name) in choices for name, choices in self._knobs.items())
