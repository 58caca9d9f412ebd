"""`tilesat calibrate`: measure this machine, and write a target file."""

from argparse import Namespace
from time import monotonic

from rich import progress
from rich.console import Console

from tilesat.api.values import seconds
from tilesat.calibration import measurements, session
from tilesat.calibration.fitting import Fit
from tilesat.cli.outputs import emit, emit_json, note
from tilesat.targets.host import host_target
from tilesat.tuning import lock

_MEASURING = 0.8  # of the time. The rest is for the last fit.
_ROUNDS = 2


def main(args: Namespace) -> None:
    total, console = seconds("--seconds", args.seconds), Console(stderr=True)
    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=console,
        auto_refresh=False,  # a thread that redraws would disturb the timing
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )
    task, measured = bar.add_task("", total=1), 0.0 if args.data else _MEASURING

    def show(what: str) -> None:
        done = min(measured, (monotonic() - start) / total)
        bar.update(task, completed=done, description=what, refresh=True)

    def advance(share: float) -> None:
        bar.update(task, advance=share * (1 - measured), description="fitting", refresh=True)

    with bar:
        if args.data:
            found = measurements.read(args.data)
        else:
            note(f"measuring for about {total:g} s; keep the machine idle")
            with lock.machine(alone=True):
                start = monotonic()
                found = session.measure(host_target(), _MEASURING * total, show)
        if args.save:
            emit(found.text(), args.save)
        fit = Fit(found)
        target = fit.best(_ROUNDS, advance)
    emit_json(target.to_json(), args.output)
    before, after = fit.accuracy(found.target), fit.accuracy(target)
    count = sum(len(batch.cycles) for batch in found.batches)
    note(
        f"fitted to {count} schedules: the mean error went from {before.error:.1%} to "
        f"{after.error:.1%}, and the first choice from {before.regret:.1%} to {after.regret:.1%} "
        "behind the fastest"
    )
