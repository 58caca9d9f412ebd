"""`tilesat run`: optimize a program, and run, check or time it in a worker process."""

import io
import sys
from argparse import Namespace
from itertools import chain
from typing import Any

import numpy as np

from tilesat.api import pipeline
from tilesat.api.space import Candidate
from tilesat.cli import inputs
from tilesat.cli.blame import blame_check
from tilesat.cli.outputs import emit, emit_json, note
from tilesat.errors import Error, InputError
from tilesat.text import write_bytes
from tilesat.tuning.bench import Bench, Program, Workload
from tilesat.tuning.comparing import Outcome, computable, describe
from tilesat.tuning.progress import duration
from tilesat.worker import Failure, Worker

_LISTED = 1000  # JSON holds the values of an array up to this size


def main(args: Namespace) -> None:
    arguments = inputs.arguments(args)
    # What the program itself prints must not get into the JSON.
    with Worker(Bench, stdout=2 if args.json else None) as worker:
        best = inputs.best(args)
        if args.profile and pipeline.is_wse(best._space._options):
            raise InputError("--profile needs a cpu target; --bench gives a wafer's cycles")
        workload = Workload.of(best._space, args.entry, arguments, args.sizes)
        if guesses := [*chain(*worker.call("load", workload))]:
            note(f"{', '.join(guesses)}; --arg and --sizes give other arguments")
        summary: dict[str, Any] = {}
        try:
            worker.call("compile", Program.of(best))
            outcome = worker.call("run")
            if args.check:
                if difference := worker.call("check"):
                    difference += blame_check(best, workload)
                exact = worker.call("is_exact")
                summary["check"] = {"passed": not difference, "exact": exact}
                summary["check"]["difference"] = difference
            if args.bench or args.profile:
                summary[pipeline.time_unit(best._space._options)] = worker.call("time")
            if args.profile:
                summary["kernels"] = _profile(best, workload, worker)
        except Failure as failure:
            hint = "; the arguments that were made up may not suit it" if guesses else ""
            blamed = blame_check(best, workload) if args.check else ""
            raise Error(f"{failure}{blamed or hint}") from None

    if args.json:
        emit_json({"outputs": _listed(outcome), **summary})
    else:
        emit("".join(f"{line}\n" for line in _lines(outcome, summary)))
    if args.check and difference:
        raise Error(f"the check failed: {difference}")
    if args.output:
        archive = io.BytesIO()
        np.savez(archive, **outcome)
        write_bytes(args.output, archive.getvalue())


def _profile(best: Candidate, workload: Workload, worker: Worker) -> list[dict[str, Any]]:
    from tilesat.calibration.probes import hertz
    from tilesat.targets import cpu_target
    from tilesat.tuning.profiling import ENTRY, Profile

    profile = Profile(best, workload.entry)
    if profile.program is None:
        return []
    times = worker.call("profile", profile.program, ENTRY)
    return [row._asdict() for row in profile.rows(times, cpu_target(workload.options), hertz())]


def _table(kernels: list[dict[str, Any]], whole: float) -> str:
    from tilesat.explain.tables import table_text

    whole = max(whole, sum(row["seconds"] for row in kernels))  # reading the clock takes time too
    rows = [
        {
            "kernel": row["kernel"],
            "lines": ", ".join(place.rpartition(":")[2] for place in row["lines"]),
            "time": duration(row["seconds"], "seconds"),
            "of all": f"{row['seconds'] / whole:.1%}",
            "predicted": row["predicted"] and duration(row["predicted"], "seconds"),
            "of peak": "" if (share := row["share_of_peak"]) is None else f"{share:.0%}",
        }
        for row in kernels
    ]
    return table_text(rows).rstrip() or "no op of the program runs as a kernel of its own"


def _lines(outcome: Outcome, summary: dict[str, Any]) -> list[str]:
    lines = []
    for name, array in outcome.items():
        values = np.array2string(array, threshold=64, edgeitems=2, max_line_width=sys.maxsize)
        separator = "\n" if "\n" in values else " "
        lines.append(f"{name}: {describe(array)} ={separator}{values}")
    if (check := summary.get("check")) and check["passed"]:
        how = "bit for bit" if check["exact"] else "to within rounding"
        lines.append(f"check: the same as the input, {how}")
    if "seconds" in summary:
        lines.append(f"time: {duration(summary['seconds'], 'seconds')}")
    if "cycles" in summary:
        lines.append(f"time: {duration(summary['cycles'], 'cycles')}, modelled")
    if "kernels" in summary:
        lines += ["", _table(summary["kernels"], summary["seconds"])]
    return lines


def _listed(outcome: Outcome) -> dict[str, Any]:
    listed = {}
    for name, array in outcome.items():
        listed[name] = {"dtype": str(array.dtype), "shape": list(array.shape)}
        if array.size <= _LISTED:  # JSON has no NaN or infinity, so those become strings
            array = computable(array)
            plain = np.where(np.isfinite(array), array.astype(object), array.astype(str))
            listed[name]["values"] = plain.tolist()
    return listed
