"""The tuning loop: propose, measure, record, and at the end race the finalists."""

import time
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from tilesat import worker
from tilesat.api import report
from tilesat.api.space import Space
from tilesat.errors import Error
from tilesat.progress import hidden
from tilesat.records import log
from tilesat.records.log import Log, Trial
from tilesat.tuning import executors, lock, racing
from tilesat.tuning.bench import Bench, Program
from tilesat.tuning.measuring import Method
from tilesat.tuning.progress import Progress, say
from tilesat.tuning.proposing import Proposer

T = TypeVar("T")


def run(
    space: Space,
    method: Method,
    budget: int,
    path: Path | None,
    executor: Executor | None,
    seed: int,
    show: bool,
) -> tuple[Trial, float | None, list[Trial]]:
    """The best trial that is in `space`, the time of the model's choice, and all the trials."""
    runner, proposer = executors.as_executor(executor), Proposer(space, seed)
    record, method = _resumed(space, method, path)
    if len(record.trials) < budget:
        waiting = partial(say, f"waiting for another tuner to finish with {path}")
        with lock.log(path, waiting) if path else nullcontext():
            record, method = _resumed(space, method, path)  # the other tuner may have added some
            with hidden(), Progress(record.trials, budget, method.unit, show) as progress:
                try:
                    if len(record.trials) < budget:
                        method = method.rehearsed(progress.warn)
                        if path:
                            log.prepare(path, record.header)
                        _Loop(runner, record, path, progress).run(space, proposer, method, budget)
                finally:
                    worker.close_idle(Bench)
    trials, winner = record.trials, record.best()
    if winner is not None and not proposer.fits(winner.config):
        winner = log.fastest([trial for trial in trials if proposer.fits(trial.config)])
    if winner is None:
        failed = [trial.message for trial in trials if trial.message]
        cause = f"the first failed so: {failed[0]}" if failed else "raise the budget"
        raise Error(f"none of the {len(trials)} trials found a program of this space; {cause}")
    times = dict(record.race.times) if record.race else {}
    models = _models_choice(space, trials)
    return winner, None if models is None else times.get(models, trials[models].measured), trials


def _resumed(space: Space, method: Method, path: Path | None) -> tuple[Log, Method]:
    """The log so far, and the method with the log's sizes if it was given none."""
    found = log.read(path)
    measure = found.header.get("measure") if found else None
    if isinstance(measure, dict) and measure.get("sizes") and method.workload.sizes is None:
        method = replace(method, workload=replace(method.workload, sizes=tuple(measure["sizes"])))
    header = report.setting(space._source, space._options) | {"measure": method.describe()}
    if found and path:
        log.require_same(path, found.header, header, "tune with the same ones, or name another log")
    return found or Log(header, []), method


def _models_choice(space: Space, trials: list[Trial]) -> int | None:
    config = space.best().config
    return next((n for n, t in enumerate(trials) if t.config == config and t.status == "ok"), None)


class _Loop:
    def __init__(
        self, executor: Executor, record: Log, path: Path | None, progress: Progress
    ) -> None:
        self._executor, self._log, self._path, self._progress = executor, record, path, progress
        self._trials = record.trials
        self._running: dict[Future[Trial], Trial] = {}
        self._is_waiting = False

    def run(self, space: Space, proposer: Proposer, method: Method, budget: int) -> None:
        self._try_programs(proposer, method, budget)
        if method.is_noisy:
            self._race(space, proposer, method)

    def _race(self, space: Space, proposer: Proposer, method: Method) -> None:
        eligible = [n for n, trial in enumerate(self._trials) if proposer.fits(trial.config)]
        entrants = racing.entrants(self._trials, eligible, _models_choice(space, self._trials))
        if len(entrants) > 1:
            self._progress.note(f"timing the {len(entrants)} finalists in turns")
            programs = [Program.of(space.best(self._trials[n].config)) for n in entrants]
            future = self._guarded(partial(self._executor.submit, method.race, programs))
            self._log.race = racing.verdict(entrants, self._guarded(future.result))
            if self._path:
                log.append(self._path, self._log.race)

    def _capacity(self) -> int:
        capacity = self._guarded(partial(executors.capacity, self._executor))
        if not capacity and not self._is_waiting:
            self._progress.warn("the Dask cluster has no workers; waiting for one to join")
        self._is_waiting = not capacity
        return capacity

    def _try_programs(self, proposer: Proposer, method: Method, budget: int) -> None:
        running, exhausted = self._running, False
        try:
            while True:
                wanted = 0 if exhausted else budget - len(self._trials)
                if len(running) < min(wanted, self._capacity()):
                    exhausted = not self._submit(proposer, method)
                elif wanted and not running:
                    time.sleep(0.5)
                elif running:
                    wait(running, timeout=5, return_when=FIRST_COMPLETED)
                else:
                    break
                self._collect()
        except BaseException:  # Ctrl-C, above all: keep what has finished, and start no more
            for future in running:
                with suppress(Exception):  # its scheduler may be gone
                    future.cancel()
            while any(future.done() for future in running):
                with suppress(Error, KeyboardInterrupt):
                    self._collect()
            raise
        if exhausted:
            self._progress.note("every program of the space has been tried")

    def _submit(self, proposer: Proposer, method: Method) -> bool:
        proposal = proposer.propose(self._trials, list(self._running.values()))
        if proposal is None:
            return False
        candidate, program = proposal
        blank = Trial(candidate.config, program.digest(), candidate.cost, None, "ok")
        job = method.job(blank, candidate, program)
        self._running[self._guarded(partial(self._executor.submit, job))] = blank
        return True

    def _collect(self) -> None:
        for future in [future for future in self._running if future.done()]:
            blank = self._running.pop(future)
            try:
                trial = future.result()
            except Error:
                raise
            except Exception as error:
                if not executors.killed_its_workers(error):
                    raise self._stopped(error) from error
                trial = replace(blank, status="crash", message="each worker that ran it died")
            if self._path:
                log.append(self._path, trial)
            self._trials.append(trial)
            self._log.race = None
            self._progress.show(trial)

    def _guarded(self, call: Callable[[], T]) -> T:
        """A call to the executor, which may be broken, shut down or out of reach."""
        try:
            return call()
        except Error:
            raise
        except Exception as error:
            raise self._stopped(error) from error

    def _stopped(self, error: Exception) -> Error:
        way_out = "give a log, so that a run can be resumed"
        if self._path:
            way_out = (
                f"run this again to resume from the {len(self._trials)} trials in {self._path}"
            )
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        return Error(f"the executor could not run a trial: {cause}; {way_out}")
