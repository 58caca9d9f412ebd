"""Which measured schedules a kernel can use: its own from any program, or a near shape's."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tilesat.errors import Infeasible, InputError
from tilesat.extract.nests.pins import KNOB, check_pin
from tilesat.extract.nests.search import Schedule, Schedules
from tilesat.options import Choice, Config
from tilesat.records.log import Log, Scheduled, Trial
from tilesat.records.signatures import Signature

_NEAR = 3.0  # doublings, summed over the loops
_MOST_NEIGHBOURS, _MOST_HINTS = 3, 24  # shapes that one kernel learns from, and schedules of each
_CLEAR_GAIN = 0.95  # a near shape's schedule must promise less than this share of the time
_LEAST_SHARE = 0.15  # of a program's time. A smaller kernel's changes drown in the noise.


@dataclass(frozen=True)
class Record:
    """What one log measured of one kernel."""

    signature: Signature
    best: Config
    time: float  # of one run; in a program of several kernels, its predicted share
    is_native: bool  # or did a user's measure give the time?
    # Each schedule that was tried, fastest first, with the log of measured over predicted time.
    # That is 0 for the one with the least predicted time.
    misses: tuple[tuple[Config, float], ...]


@dataclass(frozen=True)
class Hint:
    """A schedule of this kernel like one that was measured, and how much slower than predicted."""

    schedule: Schedule
    miss: float  # a logarithm, and 0 for the cost model's choice
    distance: float


class Records:
    def __init__(self, logs: Iterable[Log]) -> None:
        self._records: defaultdict[str, list[Record]] = defaultdict(list)
        for log in logs:
            for record in _records_in(log):
                self._records[record.signature.computes].insert(0, record)

    def schedule(self, signature: Signature, search: Schedules) -> tuple[Config, Signature] | None:
        """The best known schedule and the kernel that it was measured on, if there is one."""
        for record in self._nearest(signature):
            if record.signature == signature and (found := _adapted(record.best, search)):
                return found.config, signature
        for record in self._nearest(signature)[:_MOST_NEIGHBOURS]:
            miss = next((miss for tried, miss in record.misses if tried == record.best), None)
            if miss is not None and (found := _adapted(record.best, search)):
                promise = found.cost * math.exp(miss)
                if promise < _CLEAR_GAIN * search.cheapest.cost:
                    return found.config, record.signature
        return None

    def hints(self, signature: Signature, search: Schedules) -> Iterator[Hint]:
        """What a tuner should expect, before it has measured anything."""
        for record in self._nearest(signature)[:_MOST_NEIGHBOURS]:
            distance = signature.distance(record.signature)
            for tried, miss in record.misses[:_MOST_HINTS]:
                if found := _adapted(tried, search):
                    yield Hint(found, miss, distance)

    def _nearest(self, signature: Signature) -> list[Record]:
        """Of one kernel's records, the fastest comes first. At dynamic sizes, the last does."""

        def rank(record: Record) -> tuple[float, bool, float]:
            time = 0.0 if None in signature.extents else record.time
            return signature.distance(record.signature), not record.is_native, time

        ranked = sorted(self._records.get(signature.computes, ()), key=rank)
        return [record for record in ranked if signature.distance(record.signature) <= _NEAR]


def _adapted(schedule: Config, search: Schedules) -> Schedule | None:
    """The cheapest schedule with as much of the recorded one as this kernel allows."""
    pins: dict[str, Choice] = {}
    try:
        for knob, value in schedule.items():
            if re.fullmatch(KNOB, knob):
                pins[knob] = check_pin(knob, knob, value)
        return search.best(search.nearest(pins))
    except (Infeasible, InputError):
        return None


def _records_in(log: Log) -> Iterator[Record]:
    measure = log.header.get("measure")
    is_native = isinstance(measure, dict) and measure.get("measure") == "native"
    winners = [log.winner(alone) for alone in dict.fromkeys(trial.alone for trial in log.trials)]
    good = sorted((t for t in log.trials if t.status == "ok"), key=lambda t: t.measured or 0.0)
    samples: defaultdict[Signature, list[tuple[Trial, Scheduled]]] = defaultdict(list)
    for trial in (*filter(None, winners), *good):
        for kernel in trial.kernels:
            samples[kernel.signature].append((trial, kernel))
    for signature, found in samples.items():
        (winner, best), misses = found[0], list[tuple[Config, float]]()
        usual = min((trial for trial, _ in found), key=lambda trial: trial.predicted)
        for trial, kernel in found:
            if (excess := _excess(trial, kernel, usual)) is not None:
                misses.append((kernel.schedule, excess))
        time = best.predicted * math.exp(_miss(winner))
        yield Record(signature, best.schedule, time, is_native, tuple(misses))


def _excess(trial: Trial, kernel: Scheduled, usual: Trial) -> float | None:
    """How much more the model missed of a kernel than in the `usual` trial, if the trial tells.

    It does if this kernel is most of what differs between the two.
    """
    if trial.program == usual.program:
        return 0.0
    same = [(each.signature, each.schedule) for each in usual.kernels]
    changed = [each for each in trial.kernels if (each.signature, each.schedule) not in same]
    share = sum(each.share for each in changed)
    if kernel not in changed or kernel.share < max(_LEAST_SHARE, share / 2):
        return None
    return (_miss(trial) - _miss(usual)) / min(share, 1.0)


def _miss(trial: Trial) -> float:
    return math.log(max(trial.measured or 0.0, 1e-30) / max(trial.predicted, 1))
