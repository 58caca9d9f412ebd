"""The cost model's ranking, refitted to what has been measured.

A Gaussian process models log time. Before any trial, it expects log time to follow the log of the
predicted cost. Each trial then corrects the slope, the weight of each term of the cost model, the
effect of each knob on its own, and the neighbourhood of the config that was measured.
Records of near shapes count as trials with more noise, and with a level of their own.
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
_WHOLE = 1024  # the size that a loop which is left whole is taken to be like
_RUMOUR_NOISE = 0.03  # of a record, and as much again for each doubling between the shapes


class Point(NamedTuple):
    config: Config
    cycles: float  # predicted
    causes: Mapping[str, float]  # as `Plan.causes`


class Rumour(NamedTuple):
    """A point whose like was measured on another shape, or at another time."""

    point: Point
    miss: float  # the log of measured over predicted time, up to a constant
    distance: float  # in doublings


class Ranking:
    def __init__(self, effects: Mapping[str, float]) -> None:
        """`effects` has, for each knob, the share by which another value usually raises the cost.

        The model is taken to miss more of what matters more.
        """
        weights = np.sqrt(np.clip(list(effects.values()), *_EFFECTS))
        self._weights = dict(zip(effects, weights / weights.sum(), strict=True))

    def promise(
        self,
        tried: Sequence[Point],
        times: Sequence[float | None],
        untried: Sequence[Point],
        rumours: Sequence[Rumour] = (),
    ) -> Floats:
        """How much each of `untried` is expected to gain on the best of `times`, if any is good."""
        good = np.array([time is not None for time in times])
        logs = np.log([max(time or 0.0, 1e-30) for time in times])
        known = [*tried, *(rumour.point for rumour in rumours)]
        model, new_model = (np.log([max(p.cycles, 1) for p in side]) for side in (known, untried))
        misses = logs - model[: len(tried)]
        level = float(np.median(misses[good]))
        misses = np.append(np.where(good, misses - level, _FAILED), [r.miss for r in rumours])
        doubts = [0.0] * len(tried) + [_RUMOUR_NOISE * (1 + r.distance) for r in rumours]

        centre = model[: len(tried)][good].mean()
        # Bounded, since no doubt about the slope makes a far costlier program worth a trial.
        slopes = _SLOPE_DOUBT * np.tanh(np.concatenate([model, new_model]) - centre)
        shares = _CAUSE_DOUBT * _shares([*known, *untried])
        is_rumour = np.append(np.sign(doubts), np.zeros(len(untried)))
        features = np.column_stack([np.ones(len(slopes)), is_rumour, slopes, shares])
        old, new = np.split(features, [len(known)])
        alike, fixed = self._alike(known, known), old @ old.T + np.diag(np.square(doubts))

        def covariance(miss: float, noise: float) -> Floats:
            return np.asarray(fixed + miss**2 * alike + noise**2 * np.eye(len(known)))

        miss, noise = max(
            product(_MISSES, _NOISES), key=lambda pair: _likelihood(covariance(*pair), misses)
        )
        inverse = np.linalg.inv(covariance(miss, noise))
        cross = new @ old.T + miss**2 * self._alike(untried, known)
        mean = new_model + level + cross @ inverse @ misses
        variance = np.sum(new**2, axis=1) + miss**2 - np.sum(cross @ inverse * cross, axis=1)
        # With records there is less to explore, and a smaller gain is worth having.
        margin = logs[good].min() - _WORTHWHILE / (2 if rumours else 1) - mean
        return _expected_gain(margin, np.sqrt(np.maximum(variance, 1e-12)))

    def _alike(self, rows: Sequence[Point], columns: Sequence[Point]) -> Floats:
        """From 0 to 1: half for how many knobs agree, and half for nearly all agreeing."""
        distance = np.zeros((len(rows), len(columns)))
        for name, weight in self._weights.items():
            index: dict[Choice | None, int] = {}
            a, b = (
                [index.setdefault(point.config.get(name), len(index)) for point in side]
                for side in (rows, columns)
            )
            distance += weight * (1 - _likeness(tuple(index))[np.ix_(a, b)])
        return np.asarray(0.5 * (1 - distance) + 0.5 * np.exp(-5 * distance))


def _shares(points: Sequence[Point]) -> Floats:
    """[point, cause]: the share of the predicted cycles."""
    causes = sorted({cause for point in points for cause in point.causes})
    cycles = np.array([[point.causes.get(cause, 0.0) for cause in causes] for point in points])
    return np.asarray(cycles / [[max(point.cycles, 1)] for point in points])


def _likeness(values: tuple[Choice | None, ...]) -> Floats:
    """How alike each two values of one knob are. Only sizes are more or less so."""
    if not all(type(value) is int for value in values):
        return np.eye(len(values))
    sizes = np.array(values, dtype=float)
    doublings = np.log2(np.where(sizes == 0, _WHOLE, sizes))
    return np.asarray(np.exp(-np.abs(doublings[:, None] - doublings) / _SIZE_REACH))


def _likelihood(covariance: Floats, values: Floats) -> float:
    return -float(values @ np.linalg.solve(covariance, values) + np.linalg.slogdet(covariance)[1])


def _expected_gain(margin: Floats, deviation: Floats) -> Floats:
    """The mean of max(x, 0), for each normal x of mean `margin`."""
    z = margin / deviation
    below = np.array([0.5 * math.erfc(-value / math.sqrt(2)) for value in z])
    return np.asarray(margin * below + deviation * np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
