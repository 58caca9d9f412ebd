"""Finding the fastest program by measuring. `tuner` has the loop; start reading there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesat.api.space import Candidate, Space
from tilesat.api.values import seconds, whole_number
from tilesat.errors import InputError

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from tilesat.records.log import Trial


class Tuned(Candidate):
    """The fastest candidate that `tune` measured."""

    measured: float
    """Its time in seconds, or in modelled cycles if the simulator measured it."""

    untuned: float | None
    """The time of `space.best()`, if that was measured."""

    trials: list[Trial]
    """Every trial, in the order that they finished, with those that the log already held."""


def tune(
    space: Space,
    measure: Callable[[Candidate], float] | str | None = None,
    budget: int = 50,
    log: str | PathLike[str] | None = None,
    executor: Executor | None = None,
    *,
    entry: str | None = None,
    arguments: Sequence[Any] = (),
    sizes: int | Sequence[int] | None = None,
    check: bool = True,
    timeout: float = 120,
    lock: bool = True,
    seed: int = 0,
    progress: bool = True,
) -> Tuned:
    """Measure up to `budget` programs of `space`, and return the fastest.

    It starts with the cost model's shortlist, refits the ranking after each measurement, and
    explores beyond it. A crash, a hang or a wrong result is one failed trial. If it times native
    code itself, the fastest few then race the cost model's choice, which stays unless it loses.
    A network is tuned kernel by kernel: a trial then times one distinct kernel alone.

    Args:
        measure: `measure(candidate) -> seconds`, or a shell command that prints the seconds that
            the MLIR in `{file}` takes. By default, a worker process times the native code, or
            counts the simulator's cycles for a wse target.
        budget: How many trials there should be in all, with those that `log` already holds.
        log: A JSON Lines file that records each trial. Tuning again with it resumes.
        executor: Runs the trials: any `concurrent.futures.Executor`, or a Dask client.
        entry: The function to run, if the module has several.
        arguments: Its arguments. Those left out, or None, get seeded random data.
        sizes: The size of every `?` in those random arrays, or of each in turn. Timing needs it.
        check: Compare each candidate's results with those of the input program.
        timeout: Seconds after which compiling, checking, timing or a command is given up.
        lock: Time one trial at once on each machine. Turn it off if `measure` times elsewhere.
        seed: Varies the search.
        progress: Show the trials on standard error.

    Raises:
        InputError: An argument is wrong, or the log is of another program or target.
        Error: No trial succeeded.
    """
    from tilesat.tuning.bench import Workload
    from tilesat.tuning.measuring import Method
    from tilesat.tuning.tuner import run

    if not isinstance(space, Space):
        raise InputError(f"tune takes what tilesat.explore returns, not a {type(space).__name__}")
    workload = Workload.of(space, entry, arguments, sizes)
    method = Method.of(workload, measure, check, seconds("timeout", timeout), lock)
    config, measured, untuned, trials = run(
        space,
        method,
        whole_number("budget", budget, least=1),
        None if log is None else Path(log),
        executor,
        whole_number("seed", seed, least=0),
        progress,
    )
    tuned = Tuned(space, space._plan(config))
    tuned.measured, tuned.untuned, tuned.trials = measured, untuned, trials
    return tuned
