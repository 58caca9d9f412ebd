"""The tuning loop: propose, measure, record."""

from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tilesat.api import report
from tilesat.api.space import Space
from tilesat.errors import Error
from tilesat.progress import hidden
from tilesat.tuning import executors, log, worker
from tilesat.tuning.log import Trial
from tilesat.tuning.measuring import Method
from tilesat.tuning.progress import Progress
from tilesat.tuning.proposing import Proposer


def run(
    space: Space,
    method: Method,
    budget: int,
    path: Path | None,
    executor: Executor | None,
    seed: int,
    show: bool,
) -> tuple[Trial, list[Trial]]:
    """The fastest trial that is in `space`, and all of them."""
    runner = executors.as_executor(executor)
    header = report.setting(space._source, space._options) | {"measure": method.describe()}
    trials = log.read(path, header) if path else []
    proposer = Proposer(space, seed)
    if len(trials) < budget:
        with hidden(), Progress(trials, budget, method.unit, show) as progress:
            try:
                method = method.rehearsed(progress.warn)
                if path:
                    log.prepare(path, header)
                _Loop(runner, trials, path, progress).run(proposer, method, budget)
            finally:
                worker.close_idle()
    winner = log.fastest([trial for trial in trials if proposer.fits(trial.config)])
    if winner is None:
        failed = [trial.message for trial in trials if trial.message]
        cause = f"the first failed so: {failed[0]}" if failed else "raise the budget"
        raise Error(f"none of the {len(trials)} trials found a program of this space; {cause}")
    return winner, trials


class _Loop:
    def __init__(
        self, executor: Executor, trials: list[Trial], path: Path | None, progress: Progress
    ) -> None:
        self._executor, self._trials, self._path, self._progress = executor, trials, path, progress
        self._running: dict[Future[Trial], Trial] = {}

    def run(self, proposer: Proposer, method: Method, budget: int) -> None:
        running, exhausted = self._running, False
        try:
            while True:
                wanted = 0 if exhausted else budget - len(self._trials)
                if len(running) < min(wanted, executors.capacity(self._executor)):
                    exhausted = not self._submit(proposer, method)
                elif running:
                    wait(running, timeout=5, return_when=FIRST_COMPLETED)
                else:
                    break
                self._collect()
        except BaseException:  # Ctrl-C, above all: keep what has finished, and start no more
            for future in running:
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
        try:
            self._running[self._executor.submit(job)] = blank
        except RuntimeError as error:  # it is broken, or shut down
            raise self._stopped(error) from error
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
            self._progress.show(trial)

    def _stopped(self, error: Exception) -> Error:
        kept = f"; {self._path} has {len(self._trials)} trials to resume from" if self._path else ""
        return Error(f"the executor could not run a trial: {type(error).__name__}: {error}{kept}")
