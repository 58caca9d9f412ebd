"""Showing trials on standard error: a bar on a terminal, and elsewhere a line for each."""

import sys
from collections.abc import Sequence
from typing import Self

from rich import progress
from rich.console import Console

from tilesat.records.log import Trial, fastest


def duration(value: float, unit: str) -> str:
    """A measurement, for people."""
    if unit != "seconds":
        return f"{value:,.0f} {unit}"
    for name, scale in ("s", 1.0), ("ms", 1e-3), ("us", 1e-6):
        if value >= scale:
            return f"{value / scale:.4g} {name}"
    return f"{value / 1e-9:.4g} ns"


def say(message: str) -> None:
    print(f"tilesat: {message}", file=sys.stderr)


class Progress:
    def __init__(self, trials: Sequence[Trial], budget: int, unit: str, show: bool) -> None:
        """`trials` is the tuner's own list, which grows."""
        self._trials, self._budget, self._unit, self._show = trials, budget, unit, show
        self._console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
        self._bar = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(),
            progress.TextColumn("{task.description}"),
            console=self._console,
            auto_refresh=False,  # a thread that redraws would disturb the timing
            transient=True,
            redirect_stdout=False,
            disable=not (show and self._console.is_terminal),
        )
        self._task = self._bar.add_task("", total=budget, completed=len(trials))

    def __enter__(self) -> Self:
        if self._trials:
            self.note(f"resuming after {len(self._trials)} trials")
        if not self._bar.disable:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def note(self, message: str) -> None:
        if self._show:
            self.warn(message)

    def warn(self, message: str) -> None:
        self._console.print(f"tilesat: {message}")

    def show(self, trial: Trial) -> None:
        best = fastest(other for other in self._trials if other.alone == trial.alone)
        so_far = f"best {duration(best.measured or 0, self._unit)}" if best else ""
        if trial.measured is None:
            line = f"{trial.status}: {trial.message}"
        else:
            line = (
                f"{duration(trial.measured, self._unit)}, {'new best' if trial is best else so_far}"
            )
        if trial.alone:
            line, so_far = f"{trial.alone}: {line}", trial.alone
        # Above the bar, only news is worth a line.
        if self._show and (self._bar.disable or trial is best or trial.measured is None):
            self._console.print(f"trial {len(self._trials)}/{self._budget}: {line}")
        self._bar.update(self._task, completed=len(self._trials), description=so_far, refresh=True)
