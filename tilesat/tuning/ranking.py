"""The cost model's ranking, refitted to what has been measured.

A Gaussian process models log time. Before any trial, it expects log time to follow the log of the
predicted cost. Each trial then corrects the slope, the weight of each term of the cost model, the
effect of each knob on its own, and the neighbourhood of the config that was measured.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tilesat.options import Choice, Config

Floats = NDArray[np.float64]

_SLOPE_DOUBT = 0.4  # the standard deviation of the slope around 1
_CAUSE_DOUBT = 0.75  # and that of the weight of one term of the model
_WORTHWHILE = 0.04  # a gain counts only beyond this, or trials would go to the best's near twins
_SIZE_REACH = 1.5  # sizes that differ by this many doublings are only loosely alike
# The fit picks the likeliest of these: how much the model misses, and how noisy a timing is.
_MISSES, _NOISES = (0.04, 0.1, 0.25, 0.6), (0.01, 0.03, 0.1)
_EFFECTS = 0.003, 0.1  # no knob is taken to matter less, or more
_FAILED = math.log(2)  # a failed trial counts as this much slower than expected


class Point(NamedTuple):
    config: Config
    cycles: float  # predicted
    causes: Mapping[str, float]  # as `Plan.causes`


class Ranking:
    def __init__(
        self, knobs: Mapping[str, tuple[Choice, ...]], effects: Mapping[str, float]
    ) -> None:
        """`effects` is the share by which another value of a knob usually raises the model's cost.

        The model is taken to miss more of what matters more.
        """
        self._knobs = {name: choices for name, choices in knobs.items() if len(choices) > 1}
        weights = np.sqrt(np.clip([effects.get(name, 0.0) for name in self._knobs], *_EFFECTS))
        self._weights = weights / weights.sum()
        self._likeness = [_likeness(choices) for choices in self._knobs.values()]

    def promise(
        self, tried: Sequence[Point], times: Sequence[float | None], untried: Sequence[Point]
    ) -> Floats:
        """How much each of `untried` is expected to gain on the best of `times`, if any is good."""
        good = np.array([time is not None for time in times])
        logs = np.log([max(time or 0.0, 1e-30) for time in times])
        model, new_model = (np.log([max(p.cycles, 1) for p in side]) for side in (tried, untried))
        misses = logs - model
        level = float(np.median(misses[good]))
        misses = np.where(good, misses - level, _FAILED)

        centre = model[good].mean()
        # Bounded, since no doubt about the slope makes a far costlier program worth a trial.
        slopes = _SLOPE_DOUBT * np.tanh(np.concatenate([model, new_model]) - centre)
        shares = _CAUSE_DOUBT * _shares([*tried, *untried])
        old, new = np.split(np.column_stack([np.ones(len(slopes)), slopes, shares]), [len(tried)])
        alike, trend = self._alike(tried, tried), old @ old.T
        miss, noise = max(
            product(_MISSES, _NOISES),
            key=lambda s: _likelihood(
                trend + s[0] ** 2 * alike + s[1] ** 2 * np.eye(len(logs)), misses
            ),
        )
        inverse = np.linalg.inv(trend + miss**2 * alike + noise**2 * np.eye(len(logs)))
        cross = new @ old.T + miss**2 * self._alike(untried, tried)
        mean = new_model + level + cross @ inverse @ misses
        variance = np.sum(new**2, axis=1) + miss**2 - np.sum(cross @ inverse * cross, axis=1)
        margin = logs[good].min() - _WORTHWHILE - mean
        return _expected_gain(margin, np.sqrt(np.maximum(variance, 1e-12)))

    def _alike(self, rows: Sequence[Point], columns: Sequence[Point]) -> Floats:
        """From 0 to 1: half for how many knobs agree, and half for nearly all agreeing."""
        distance = np.zeros((len(rows), len(columns)))
        for knob, (name, choices) in enumerate(self._knobs.items()):
            index = {choice: i for i, choice in enumerate(choices)}
            a, b = ([index[point.config[name]] for point in side] for side in (rows, columns))
            distance += self._weights[knob] * (1 - self._likeness[knob][np.ix_(a, b)])
        return np.asarray(0.5 * (1 - distance) + 0.5 * np.exp(-5 * distance))


def _shares(points: Sequence[Point]) -> Floats:
    """[point, cause]: the share of the predicted cycles."""
    causes = sorted({cause for point in points for cause in point.causes})
    cycles = np.array([[point.causes.get(cause, 0.0) for cause in causes] for point in points])
    return np.asarray(cycles / [[max(point.cycles, 1)] for point in points])


def _likeness(choices: tuple[Choice, ...]) -> Floats:
    """How alike each two choices of one knob are. Only sizes are more or less so."""
    if not all(type(choice) is int and choice >= 0 for choice in choices):
        return np.eye(len(choices))
    sizes = np.array(choices, dtype=float)
    doublings = np.log2(np.where(sizes == 0, 2 * sizes.max(), sizes))  # 0 is the whole extent
    return np.asarray(np.exp(-np.abs(doublings[:, None] - doublings) / _SIZE_REACH))


def _likelihood(covariance: Floats, values: Floats) -> float:
    return -float(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1])


def _expected_gain(margin: Floats, deviation: Floats) -> Floats:
    """The mean of max(x, 0), for each normal x of mean `margin`."""
    z = margin / deviation
    below = np.array([0.5 * math.erfc(-value / math.sqrt(2)) for value in z])
    return np.asarray(margin * below + deviation * np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
