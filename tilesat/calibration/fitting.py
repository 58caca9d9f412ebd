"""Fitting a target's constants to measured schedules.

It is a least-squares fit of the logarithms, by damped Gauss-Newton steps. What must come out right
is the order of the fastest schedules of each kernel. So those count the most, a whole batch may be
off by one factor at little cost, and an outlier counts for less. A constant that the measurements
say nothing about keeps its value.
"""

from collections.abc import Callable
from dataclasses import fields, replace
from math import inf
from typing import Any, NamedTuple

import numpy as np

from tilesat.calibration.measurements import Measurements
from tilesat.calibration.repricing import Repricer
from tilesat.extract.nests.footprint import Floats
from tilesat.targets import Costs, CpuTarget

_NOISE = 0.05  # the usual error in the log of a time, that no constant explains
_BATCH_NOISE = 0.1  # and in that of a whole batch
_REACH = 0.5  # a schedule that is slower than the best by this logarithm counts 1/e as much
_DOUBT, _PROBED_DOUBT = 0.35, 0.1  # the standard deviation of the log of a starting value
_NUDGE, _LONGEST_STEP, _STEPS = 0.05, 0.7, 4


class Constant(NamedTuple):
    name: str  # a field of the costs, of a cache or of the target
    doubt: float
    most: float = inf
    cache: int | None = None

    def of(self, target: CpuTarget) -> float:
        if self.cache is not None:
            return float(getattr(target.caches[self.cache], self.name))
        return float(getattr(target if hasattr(target, self.name) else target.costs, self.name))

    def changed(self, target: CpuTarget, value: float) -> CpuTarget:
        change: dict[str, Any] = {self.name: min(value, self.most)}
        if self.cache is not None:
            caches = list(target.caches)
            caches[self.cache] = replace(caches[self.cache], **change)
            return replace(target, caches=tuple(caches))
        if hasattr(target, self.name):
            return replace(target, **change)
        return replace(target, costs=replace(target.costs, **change))


def constants_of(target: CpuTarget) -> list[Constant]:
    fitted = [field for field in fields(Costs) if field.metadata["origin"] == "fitted"]
    outer = range(1, len(target.caches))
    return [
        *(Constant(field.name, _DOUBT, field.metadata["most"] or inf) for field in fitted),
        *(Constant("latency", _DOUBT, cache=level) for level in outer),
        *(Constant("bandwidth", _PROBED_DOUBT, cache=level) for level in outer),
        Constant("memory_latency", _DOUBT),
        Constant("memory_bandwidth", _PROBED_DOUBT),
    ]


class Accuracy(NamedTuple):
    """How well a target explains some batches."""

    error: float  # the mean share by which a time is off, beyond what its whole batch is
    regret: float  # by which the cheapest of a batch is slower than its fastest; a geometric mean


class Fit:
    def __init__(self, found: Measurements) -> None:
        self._start = start = found.target
        self._constants = constants_of(start)
        batches = sorted(found.batches, key=lambda batch: batch.problem.line)
        self._repricers = []
        for line in dict.fromkeys(batch.problem.line for batch in batches):
            own = [batch for batch in batches if batch.problem.line == line]
            configs = [config for batch in own for config in batch.configs]
            self._repricers.append(Repricer(own[0].problem.kernel(start), start, configs))
        self._measured = np.log([cycles for batch in batches for cycles in batch.cycles])
        self._batch = np.repeat(np.arange(len(batches)), [len(b.cycles) for b in batches])
        self._firsts = np.flatnonzero(np.diff(self._batch, prepend=-1))
        self._doubts = np.array([constant.doubt for constant in self._constants])
        self._room = np.log([constant.most / constant.of(start) for constant in self._constants])

    def best(self, rounds: int, advance: Callable[[float], None] = lambda _: None) -> CpuTarget:
        """Each round finds how every price depends on every constant, and takes a few steps.

        `advance` is told each share of the work that is done.
        """
        moves = np.zeros(len(self._constants))  # the log of each value over its starting one
        predicted = self._predicted(self._target(moves))
        for _ in range(rounds):
            slopes = []
            for nudge in _NUDGE * np.eye(len(moves)):
                slopes.append((predicted - self._predicted(self._target(moves - nudge))) / _NUDGE)
                advance(1 / rounds / len(moves))
            moves, predicted = self._improved(moves, predicted, np.array(slopes).T)
        return self._target(moves, digits=3)

    def accuracy(self, target: CpuTarget) -> Accuracy:
        predicted = self._predicted(target)
        misses = np.split(self._measured - predicted, self._firsts[1:])
        error = np.abs(np.concatenate([each - np.median(each) for each in misses])).mean()
        cheapest = self._behind(predicted) == 0
        regrets = np.minimum.reduceat(
            np.where(cheapest, self._behind(self._measured), inf), self._firsts
        )
        return Accuracy(float(np.expm1(error)), float(np.expm1(regrets.mean())))

    def _improved(self, moves: Floats, predicted: Floats, slopes: Floats) -> tuple[Floats, Floats]:
        batches = np.eye(len(self._firsts))[self._batch]  # a batch's offset is fitted too
        design = np.hstack([slopes, batches])
        stiffness = np.append(self._doubts, [_BATCH_NOISE] * batches.shape[1]) ** -2.0
        for _ in range(_STEPS):
            weights = self._weights(predicted)
            loss, offsets, pulls = self._loss(moves, predicted, weights)
            misses = self._measured - predicted - offsets[self._batch]
            step = np.linalg.solve(
                design.T @ (pulls[:, None] * design) + np.diag(stiffness),
                design.T @ (pulls * misses) - stiffness * np.append(moves, offsets),
            )[: len(moves)]
            step *= min(1.0, _LONGEST_STEP / max(np.abs(step).max(), 1e-9))
            for length in 1.0, 0.4, 0.15:
                further = np.minimum(moves + length * step, self._room)
                prices = self._predicted(self._target(further))
                if self._loss(further, prices, weights)[0] < loss:
                    moves, predicted = further, prices
                    break
            else:
                break
        return moves, predicted

    def _weights(self, predicted: Floats) -> Floats:
        """A schedule matters if it is fast, or if the model thinks so."""
        return np.exp(-np.minimum(self._behind(self._measured), self._behind(predicted)) / _REACH)

    def _loss(
        self, moves: Floats, predicted: Floats, weights: Floats
    ) -> tuple[float, Floats, Floats]:
        """The loss, the best offset of each batch, and how hard each error pulls."""
        misses, pulls = self._measured - predicted, weights / _NOISE**2
        for _ in range(5):
            sums = np.bincount(self._batch, pulls * misses)
            offsets = sums / (np.bincount(self._batch, pulls) + _BATCH_NOISE**-2)
            softened = np.sqrt(1 + ((misses - offsets[self._batch]) / _NOISE) ** 2)
            pulls = weights / _NOISE**2 / softened
        prior = np.sum((moves / self._doubts) ** 2) + np.sum((offsets / _BATCH_NOISE) ** 2)
        return float(weights @ softened + prior / 2), offsets, pulls

    def _behind(self, logs: Floats) -> Floats:
        """How far each lies above the least of its batch."""
        return np.asarray(logs - np.minimum.reduceat(logs, self._firsts)[self._batch])

    def _predicted(self, target: CpuTarget) -> Floats:
        cycles = np.concatenate([repricer.cycles(target) for repricer in self._repricers])
        return np.asarray(np.log(cycles.clip(1)))

    def _target(self, moves: Floats, digits: int = 17) -> CpuTarget:
        target = self._start
        for constant, move in zip(self._constants, moves, strict=True):
            value = constant.of(self._start) * np.exp(move)
            target = constant.changed(target, float(f"{value:.{digits}g}"))
        return target
