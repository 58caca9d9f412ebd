"""One trial: check a candidate, and measure it. This is what an executor runs."""

from __future__ import annotations

import math
import platform
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from tilesat.api import pipeline
from tilesat.api.space import Candidate
from tilesat.errors import Error, InputError
from tilesat.records.log import Trial
from tilesat.tuning import command, lock
from tilesat.tuning.arguments import Guesses
from tilesat.tuning.bench import Bench, Program, Workload
from tilesat.worker import Failure, Worker, borrowed


@dataclass(frozen=True)
class Method:
    """How the candidates of one space are checked and measured."""

    workload: Workload
    measure: Callable[[Candidate], float] | str | None
    simulated: bool
    check: bool
    timeout: float
    lock: bool

    @staticmethod
    def of(
        workload: Workload,
        measure: Callable[[Candidate], float] | str | None,
        check: bool,
        timeout: float,
        lock: bool,
    ) -> Method:
        if isinstance(measure, str):
            command.check(measure)
        elif measure is not None and not callable(measure):
            raise InputError(f"measure must be a function or a command, not {measure!r}")
        simulated = pipeline.is_wse(workload.options)
        return Method(workload, measure, simulated, check, timeout, lock)

    @property
    def unit(self) -> str:
        return pipeline.time_unit(self.workload.options) if self.measure is None else "seconds"

    @property
    def is_noisy(self) -> bool:
        """Whether it reads the clock itself, so that it can time programs in turns."""
        return self.measure is None and not self.simulated

    def describe(self) -> dict[str, Any]:
        """For the log: measurements that differ in any of these cannot be compared."""
        own = "simulator" if self.simulated else "native"
        return {
            "measure": own if self.measure is None else "custom",
            "unit": self.unit,
            "entry": self.workload.entry,
            "arguments": self.workload.argument_shapes(),
            "sizes": self.workload.sizes,
        }

    def rehearsed(self, warn: Callable[[str], None], is_network: bool) -> Method:
        """Run the input program first, so that its faults are not taken for failed trials.

        A network only gets its arguments checked, since its trials are of single kernels.
        """
        try:
            if self.check or self.measure is None:
                with borrowed(Bench) as worker, self._machine(alone=False):
                    if self.measure is None:
                        _require_sizes(worker.call("load", self.workload), warn)
                    if not is_network:
                        self._load(worker)
        except Error as error:
            if self.measure is None or self.workload.entry or self.workload.arguments:
                raise
            warn(f"results are not checked, since the input cannot be run here: {error}")
            return replace(self, check=False)
        return self

    def job(self, blank: Trial, candidate: Candidate, program: Program) -> Callable[[], Trial]:
        """The trial, to be run anywhere. Only a user's function is sent the candidate itself."""
        return partial(self._trial, blank, program, candidate if callable(self.measure) else None)

    def race(self, programs: Sequence[Program]) -> list[list[float]]:
        """The seconds of each program in each of several rounds, in which they take turns."""
        with borrowed(Bench) as worker, self._machine(alone=True):
            worker.call("load", self.workload)
            timeout = 20 * len(programs) * self.timeout
            rounds: list[list[float]] = worker.call("race", programs, timeout=timeout)
        return rounds

    def _trial(self, blank: Trial, program: Program, candidate: Candidate | None) -> Trial:
        trial = replace(blank, checked=self.check, host=platform.node())
        try:
            if self.measure is None:
                with borrowed(Bench) as worker:
                    self._prepare(worker, program)
                    with self._machine(alone=not self.simulated):
                        return replace(trial, measured=self._call(worker, "time"))
            if self.check:
                with borrowed(Bench) as worker:
                    self._prepare(worker, program)
            with self._machine(alone=True):
                if isinstance(self.measure, str):
                    time = command.measure(self.measure, program, trial.config, self.timeout)
                else:
                    time = _call_users(self.measure, candidate)
            return replace(trial, measured=time)
        except Failure as failure:
            return replace(trial, status=failure.status, message=failure.message)

    def _load(self, worker: Worker) -> None:
        worker.call("load", self.workload)
        if self.check:
            try:
                worker.call("expect", timeout=10 * self.timeout)  # it is not optimized
            except Failure as failure:
                raise Error(f"running the input program: {failure}") from None

    def _prepare(self, worker: Worker, program: Program) -> None:
        with self._machine(alone=False):
            self._load(worker)
            self._call(worker, "compile", program)
            if self.check and (difference := self._call(worker, "check")):
                raise Failure("wrong", difference)

    def _call(self, worker: Worker, method: str, *arguments: object) -> Any:
        try:
            return worker.call(method, *arguments, timeout=self.timeout)
        except Failure:
            raise
        except Error as error:
            raise Failure("error", str(error)) from None

    def _machine(self, *, alone: bool) -> AbstractContextManager[None]:
        return lock.machine(alone=alone) if self.lock else nullcontext()


def _require_sizes(guesses: Guesses, warn: Callable[[str], None]) -> None:
    """The fastest schedule depends on the sizes, so those are never made up."""
    if guesses.sizes:
        names = ", ".join(guess.split()[0] for guess in guesses.sizes)
        raise InputError(
            f"the sizes of {names} are dynamic, and the fastest program depends on them; "
            "give them with --sizes or sizes=, or the arrays with --arg or arguments="
        )
    if guesses.numbers:
        warn(f"timing with made-up numbers: {', '.join(guesses.numbers)}; --arg gives others")


def _call_users(measure: Callable[[Any], float], candidate: Candidate | None) -> float:
    try:
        result = measure(candidate)
    except Exception as error:
        raise Failure("error", f"{type(error).__name__}: {error}") from None
    try:
        time = float(result)
    except (TypeError, ValueError):
        time = math.nan
    if not 0 <= time < math.inf:
        raise Failure("error", f"measure must return seconds, not {result!r}")
    return time
