"""Choosing which schedules of a kernel to time, and timing them."""

import math
import random
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from tilesat.calibration.probes import quickest
from tilesat.calibration.problems import Problem
from tilesat.errors import Infeasible
from tilesat.extract.nests.search import Schedule, Schedules

_DRAWS = 12  # for each schedule wanted, before a small space counts as exhausted
_DEAREST = 2.5  # times the price of the first choice
_TURN_SECONDS, _FEWEST_ROUNDS = 0.002, 3
_MALLOCS_OFFSET = 16  # where a large NumPy array starts in its cache line


def rivals(search: Schedules, count: int, rng: random.Random) -> list[Schedule]:
    """The model's first choice, and schedules that could beat it if the model were wrong.

    Each is the cheapest with a few knobs pinned at random, so that it differs in a few ways only.
    """
    found = {search.cheapest.nest: search.cheapest}
    knobs = sorted(search.knobs)
    for _ in range(_DRAWS * count):
        if len(found) >= count:
            break
        names = rng.sample(knobs, min(len(knobs), rng.choice((1, 2, 3, 5, 8))))
        names += ["registers"] * (rng.random() < 0.4)
        with suppress(Infeasible):
            schedule = search.best({name: rng.choice(search.knobs[name]) for name in names})
            if schedule.cost < _DEAREST * search.cheapest.cost:
                found.setdefault(schedule.nest, schedule)
    return list(found.values())


def timed(kernels: Sequence[Callable[..., Any]], problem: Problem, seconds: float) -> list[float]:
    """A compiler cannot know how its arguments are aligned, so this is the mean over two ways."""
    aligned, shifted = (
        _in_turns(kernels, problem.arrays(offset), seconds / 2) for offset in (0, _MALLOCS_OFFSET)
    )
    return [math.sqrt(one * other) for one, other in zip(aligned, shifted, strict=True)]


def _in_turns(
    kernels: Sequence[Callable[..., Any]], arrays: Sequence[Any], seconds: float
) -> list[float]:
    """The least seconds of each kernel. By taking turns, all meet the same disturbances."""
    calls = [partial(kernel, *arrays) for kernel in kernels]
    least = [math.inf] * len(calls)

    def one_round() -> None:
        for number, call in enumerate(calls):
            least[number] = min(least[number], quickest(call, _TURN_SECONDS, 1))

    quickest(one_round, seconds, _FEWEST_ROUNDS)
    return least
