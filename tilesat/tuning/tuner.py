"""The tuning loop: propose, measure, record, and at the end race the finalists."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple, TypeVar

from tilesat import worker
from tilesat.api.recorded import log_header
from tilesat.api.space import Candidate, Space
from tilesat.errors import Error
from tilesat.options import Config
from tilesat.progress import hidden
from tilesat.records import log
from tilesat.records.log import Assembly, Line, Log, Retrial, Trial
from tilesat.tuning import executors, lock, racing
from tilesat.tuning.bench import Bench, Program
from tilesat.tuning.measuring import Method
from tilesat.tuning.progress import Progress, say
from tilesat.tuning.standings import Standings
from tilesat.tuning.tasks import Task, tasks_for

T = TypeVar("T")

_LOYALTY = 1.5  # to the kernel of the last trial, whose reference results the worker still has


class Result(NamedTuple):
    config: Config
    measured: float
    untuned: float | None
    trials: list[Trial]


def run(
    space: Space,
    method: Method,
    budget: int,
    path: Path | None,
    executor: Executor | None,
    seed: int,
    show: bool,
) -> Result:
    runner = executors.as_executor(executor)
    header = log_header(space._source, space._options)
    record, method = _resumed(header, method, path)
    tasks = tasks_for(space, method, record.trials, seed)
    if len(record.trials) < budget or _is_unsettled(record, tasks):
        if path and len(record.trials) >= budget and not os.access(path, os.W_OK):
            path = None  # a finished log may be read-only, and is then checked anew each time
        waiting = partial(say, f"waiting for another tuner to finish with {path}")
        with lock.log(path, waiting) if path else nullcontext():
            if path:  # the other tuner may have added some trials
                record, method = _resumed(header, method, path)
                tasks = tasks_for(space, method, record.trials, seed)
            with hidden(), Progress(record.trials, budget, method.unit, show) as progress:
                try:
                    if len(record.trials) < budget or _is_unsettled(record, tasks):
                        is_network = bool(tasks[0].name)  # each kernel has a check of its own
                        method = method.rehearsed(progress.warn, is_network)
                        tasks = tasks if is_network else [Task(space, method, seed)]
                        if path:
                            log.prepare(path, record.header)
                        loop = _Loop(runner, record, path, progress)
                        loop.run(tasks, budget)
                        if is_network:
                            loop.assemble(space, method, tasks)
                finally:
                    worker.close_idle(Bench)
    return _result(record, tasks)


def _resumed(header: dict[str, object], method: Method, path: Path | None) -> tuple[Log, Method]:
    """The log so far, and the method with the log's sizes if it was given none."""
    found = log.read(path)
    measure = found.header.get("measure") if found else None
    if isinstance(measure, dict) and measure.get("sizes") and method.workload.sizes is None:
        method = replace(method, workload=replace(method.workload, sizes=tuple(measure["sizes"])))
    header = header | {"measure": method.describe()}
    if found and path:
        log.require_same(path, found.header, header, "tune with the same ones, or name another log")
    return found or Log(header), method


def _is_unsettled(record: Log, tasks: Sequence[Task]) -> bool:
    """Whether the result needs more measuring, however many trials there are."""
    if tasks[0].name and not (record.assembly and tasks[0].admits(record.assembly.assembled)):
        return True
    return any(Standings(record, task).outdated() is not None for task in tasks)


def _result(record: Log, tasks: Sequence[Task]) -> Result:
    trials = record.trials
    if tasks[0].name and (whole := record.assembly):
        return Result(whole.assembled, whole.measured, whole.untuned, trials)
    standings = Standings(record, tasks[0])
    if (winner := standings.winner()) is None:
        raise _no_program(trials)
    untuned = None if (start := standings.start()) is None else standings.time(start)
    return Result(trials[winner].config, standings.time(winner), untuned, trials)


def _no_program(trials: Sequence[Trial]) -> Error:
    failed = [trial.message for trial in trials if trial.message]
    cause = f"the first failed so: {failed[0]}" if failed else "raise the budget"
    return Error(f"none of the {len(trials)} trials found a program of this space; {cause}")


class _Loop:
    def __init__(
        self, executor: Executor, record: Log, path: Path | None, progress: Progress
    ) -> None:
        self._executor, self._log, self._path, self._progress = executor, record, path, progress
        self._trials = record.trials
        self._running: dict[Future[Trial], Trial] = {}
        self._is_waiting = False

    def run(self, tasks: Sequence[Task], budget: int) -> None:
        for task in tasks:
            self._time_again(task)
        self._try_programs(list(tasks), budget)
        for task in tasks:
            self._time_again(task)
            if task.name not in self._log.races and Standings(self._log, task).good:
                self._race(task)

    def assemble(self, space: Space, method: Method, tasks: Sequence[Task]) -> None:
        """Time the network with each kernel's winner, in turns with the untuned one."""
        winners = [(task, Standings(self._log, task).winner()) for task in tasks]
        if all(winner is None for _, winner in winners):
            raise _no_program(self._trials)
        pins = {
            knob: value
            for task, winner in winners
            if winner is not None and winner != Standings(self._log, task).start()
            for knob, value in task.pins(task.own(self._trials[winner])).items()
        }
        self._progress.note("timing the whole program")
        untuned = space.best()
        entrants = [untuned, *([space.best(untuned.config | pins)] if pins else [])]
        times = racing.verdict(range(len(entrants)), self._timed(method, entrants)).times
        best, measured = min(times, key=lambda pair: pair[1])
        self._add(Assembly(entrants[best].config, measured, times[0][1]))

    def _add(self, line: Line) -> None:
        if self._path:
            log.append(self._path, line)
        self._log.add(line)

    def _time_again(self, task: Task) -> None:
        while (position := Standings(self._log, task).outdated()) is not None:
            self._progress.note(f"trial {position + 1} now gives another program; timing it again")
            found = task.candidate(self._trials[position])
            candidate = task.space.best(found.config if found else None)
            future, blank = self._start(task, candidate, Program.of(candidate))
            self._add(Retrial(position, self._outcome(future, blank)))

    def _race(self, task: Task) -> None:
        standings = Standings(self._log, task)
        entrants = racing.entrants(standings.good, standings.start())
        if len(entrants) > 1 and task.method.is_noisy:
            whose = f" of {task.name}" if task.name else ""
            self._progress.note(f"timing the {len(entrants)} finalists{whose} in turns")
            candidates = [task.space.best(task.own(self._trials[n])) for n in entrants]
            self._add(racing.verdict(entrants, self._timed(task.method, candidates)))

    def _timed(self, method: Method, candidates: Sequence[Candidate]) -> list[list[float]]:
        programs = list(map(Program.of, candidates))
        future = self._guarded(partial(self._executor.submit, method.race, programs))
        return self._guarded(future.result)

    def _capacity(self) -> int:
        capacity = self._guarded(partial(executors.capacity, self._executor))
        if not capacity and not self._is_waiting:
            self._progress.warn("the Dask cluster has no workers; waiting for one to join")
        self._is_waiting = not capacity
        return capacity

    def _try_programs(self, tasks: list[Task], budget: int) -> None:
        """A task leaves `tasks` when it has nothing more to try."""
        running = self._running
        try:
            while True:
                wanted = budget - len(self._trials) if tasks else 0
                if len(running) < min(wanted, self._capacity()):
                    if not self._submit(task := self._most_promising(tasks)):
                        tasks.remove(task)
                elif wanted > 0 and not running:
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
        if not tasks:
            self._progress.note("every program of the space has been tried")

    def _most_promising(self, tasks: Sequence[Task]) -> Task:
        """Each kernel gets trials in proportion to the time that it takes in the network."""
        rates = [t.measured / max(t.predicted, 1) for t in self._trials if t.measured]
        rate, begun = median(rates or [1.0]), [*self._trials, *self._running.values()]

        def claim(task: Task) -> float:
            own = [trial for trial in begun if trial.alone == task.name]
            times = [trial.measured for trial in own if trial.measured]
            spent = task.runs * min(times) if times else rate * task.cycles
            loyalty = _LOYALTY if begun and begun[-1].alone == task.name else 1.0
            return (
                loyalty * spent / max(len(own) + 1, 2)
            )  # a first trial is no use without a second

        return max(tasks, key=claim)

    def _submit(self, task: Task) -> bool:
        def own(trials: Sequence[Trial]) -> list[Trial]:
            ours = (trial for trial in trials if trial.alone == task.name)
            return [replace(trial, config=task.own(trial)) for trial in ours]

        proposal = task.proposer.propose(own(self._trials), own([*self._running.values()]))
        if proposal is not None:
            future, blank = self._start(task, *proposal)
            self._running[future] = blank
        return proposal is not None

    def _start(
        self, task: Task, candidate: Candidate, program: Program
    ) -> tuple[Future[Trial], Trial]:
        blank = task.blank(candidate, program)
        job = task.method.job(blank, candidate, program)
        return self._guarded(partial(self._executor.submit, job)), blank

    def _outcome(self, future: Future[Trial], blank: Trial) -> Trial:
        try:
            return future.result()
        except Error:
            raise
        except Exception as error:
            if not executors.killed_its_workers(error):
                raise self._stopped(error) from error
            return replace(blank, status="crash", message="each worker that ran it died")

    def _collect(self) -> None:
        for future in [future for future in self._running if future.done()]:
            self._add(trial := self._outcome(future, self._running.pop(future)))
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
