"""`tilesat tune`: find the fastest program by measuring."""

from argparse import Namespace
from collections import Counter
from contextlib import nullcontext

from tilesat.api import pipeline
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.explain.tables import table_text
from tilesat.tuning import tune
from tilesat.tuning.executors import dask_client
from tilesat.tuning.progress import duration


def main(args: Namespace) -> None:
    space = inputs.space(args)
    with dask_client(args.scheduler) if args.scheduler else nullcontext() as executor:
        best = tune(
            space,
            args.measure,
            args.budget,
            args.log,
            executor,
            entry=args.entry,
            arguments=inputs.arguments(args),
            sizes=args.sizes,
            check=not args.no_check,
            timeout=args.timeout,
            lock=not args.no_lock,
            seed=args.seed,
            progress=not args.quiet,
        )
    if args.output:
        emit(best.mlir, args.output)
    unit = pipeline.time_unit(space._options) if args.measure is None else "seconds"
    statuses = Counter(trial.status for trial in best.trials)
    if args.json:
        summary = {"measured": best.measured, "unit": unit, "predicted": best.cost}
        emit_json(summary | {"config": best.config, "trials": statuses})
        return
    counts = ", ".join(f"{count} {status}" for status, count in statuses.most_common())
    line = f"best of {len(best.trials)} trials ({counts}): {duration(best.measured, unit)}"
    models = space.best().config
    untuned = "the choice with these records" if args.records else "the cost model's choice"
    if best.config == models:
        line += f"; it is {untuned}"
    elif best.untuned is not None:
        line += f"; {untuned} took {duration(best.untuned, unit)}"
    rows = [
        {"knob": name, "tuned": str(value), "model": str(models.get(name, ""))}
        for name, value in best.config.items()
        if value != models.get(name) or not best.trials[0].alone  # a network has thousands
    ]
    emit(f"{line}\n" + (f"\n{table_text(rows)}" if rows else ""))
