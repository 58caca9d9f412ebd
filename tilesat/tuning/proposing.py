"""Which program to measure next.

A pool of untried candidates is ranked afresh before each trial. It starts as the cost model's
shortlist, and grows by variations of the fastest programs so far and by random programs. The cost
model completes every variation, so that none is spent on a program that it knows to be poor.
Records of the same or a near shape add their schedules to the pool, and stand in for trials.
"""

import random
from collections.abc import Iterator, Sequence
from statistics import median
from typing import NamedTuple

import numpy as np

from tilesat.api.space import Candidate, Space
from tilesat.errors import Infeasible, InputError
from tilesat.options import Choice, Config
from tilesat.records.log import Trial
from tilesat.tuning.bench import Program
from tilesat.tuning.ranking import Point, Ranking, Rumour

_SHORTLIST = 16
_SINGLE_PINS = 96  # at most this many knob values get the best program that has them
_VARIATIONS = 16  # new in the pool before each trial
_PARENTS = 3
_REMEMBERED = 256  # the ranking is fitted to at most this many trials, the fastest


class Expectation(NamedTuple):
    """What records say of the program with some pins."""

    pins: Config
    miss: float  # the log of how much slower it was than predicted
    distance: float  # of the shape that was measured


_Key = frozenset[tuple[str, Choice]]


class Proposer:
    def __init__(
        self, space: Space, first: Candidate, expectations: Sequence[Expectation], seed: int
    ) -> None:
        self._space, self._first, self._random = space, first, random.Random(seed)
        self._expectations, self._rumours = expectations, list[Rumour]()
        self._knobs = space.knobs
        self._free = [name for name, choices in self._knobs.items() if len(choices) > 1]
        self._ranking = Ranking(dict.fromkeys(self._free, 0.0))
        self._pool: list[Candidate] = []
        self._seen: set[_Key] = set()  # every config that has been in the pool or tried
        self._recalled: dict[_Key, Candidate | None] = {}
        self._programs: set[str] = set()  # digests of those tried or being tried
        self._listed = 0  # how far down the model's ranking the pool has been filled

    def recall(self, config: Config) -> Candidate | None:
        """What a logged config gives today, or None if it is outside this space.

        Another release may have had other knobs, so the candidate's own config can differ.
        """
        if (key := _key(config)) not in self._recalled:
            try:
                self._recalled[key] = self._space.best(config)
            except (Infeasible, InputError):
                self._recalled[key] = None
        return self._recalled[key]

    def propose(
        self, trials: Sequence[Trial], running: Sequence[Trial]
    ) -> tuple[Candidate, Program] | None:
        """A program that has been neither tried nor proposed, or None if there is no other."""
        self._programs.update(trial.program for trial in trials)
        known = [(c, t.measured) for t in trials if (c := self.recall(t.config))]
        known.sort(key=lambda pair: (pair[1] is None, pair[1]))
        self._seen.update(_key(candidate.config) for candidate, _ in known)
        if not self._listed:
            self._start()
        parents = [candidate.config for candidate, time in known[:_PARENTS] if time is not None]
        self._vary([*parents, *(rumour.point.config for rumour in self._rumours[:1])])
        pending = [c for trial in running if (c := self.recall(trial.config))]
        while self._pool or self._list_more():
            for candidate in self._ranked(known[:_REMEMBERED], pending):
                self._pool.remove(candidate)
                program = Program.of(candidate)
                if program.digest() not in self._programs:  # two configs may give one program
                    self._programs.add(program.digest())
                    return candidate, program
        return None

    def _ranked(
        self, tried: Sequence[tuple[Candidate, float | None]], running: Sequence[Candidate]
    ) -> list[Candidate]:
        pool = sorted(self._pool, key=lambda each: (each is not self._first, each.cost))
        rates = [time / max(candidate.cost, 1) for candidate, time in tried if time is not None]
        if not pool or not (tried or running) or pool[0] is self._first:
            return pool
        if not rates and not running:  # all have failed, so look anywhere
            return self._random.sample(pool, len(pool))
        # A trial that is still running is taken to be ordinary, which steers the next elsewhere.
        rate = median(rates) if rates else 1.0
        timed = [*tried, *((each, rate * max(each.cost, 1)) for each in running)]
        promise = self._ranking.promise(
            [_point(candidate) for candidate, _ in timed],
            [time for _, time in timed],
            list(map(_point, pool)),
            self._rumours,
        )
        return [pool[i] for i in np.argsort(-promise, kind="stable")]

    def _start(self) -> None:
        """The cheapest programs, which are much alike, and the cheapest with each knob value."""
        self._add(best := self._first)
        self._list_more()
        for recorded, miss, distance in self._expectations:
            if candidate := self._complete(recorded):
                self._rumours.append(Rumour(_point(candidate), miss, distance))
        pins = [(name, value) for name in self._free for value in self._knobs[name]]
        rises: dict[str, list[float]] = {}
        for name, value in self._random.sample(pins, min(len(pins), _SINGLE_PINS)):
            if value != best.config.get(name) and (found := self._complete({name: value})):
                rises.setdefault(name, []).append(found.cost / max(best.cost, 1) - 1)
        self._ranking = Ranking({name: median(rises.get(name, [0.0])) for name in self._free})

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
        if (key := _key(candidate.config)) not in self._seen:
            self._seen.add(key)
            self._pool.append(candidate)


def _key(config: Config) -> _Key:
    """A log's config may hold anything, even a list."""
    return frozenset((k, v if isinstance(v, str | int) else repr(v)) for k, v in config.items())


def _point(candidate: Candidate) -> Point:
    return Point(candidate.config, candidate.cost, candidate._chosen.causes)
