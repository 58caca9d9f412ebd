"""`tilesat explain`: say what changed and why."""

from argparse import Namespace

from tilesat.api.space import Candidate
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, note
from tilesat.errors import Error
from tilesat.explain.views import Explained
from tilesat.records import log
from tilesat.text import read_text
from tilesat.tuning.bench import Bench, Program, Workload
from tilesat.worker import Failure, Worker


def main(args: Namespace) -> None:
    best = inputs.best(args, trace=True)
    tuning = log.parse(read_text(args.log), args.log) if args.log else None
    explained = Explained(best, tuning, _time(best, args) if args.bench else None)
    if args.json:
        emit(explained.json(), args.output)
    else:
        emit(explained.as_suits(args.output) if args.output else str(explained), args.output)


def _time(best: Candidate, args: Namespace) -> float:
    workload = Workload.of(best._space, args.entry, inputs.arguments(args), args.sizes)
    with Worker(Bench, stdout=2) as worker:  # what the program prints is no part of the explanation
        if guesses := [guess for kind in worker.call("load", workload) for guess in kind]:
            note(f"{', '.join(guesses)}; --arg and --sizes give other arguments")
        try:
            worker.call("compile", Program.of(best))
            return float(worker.call("time"))
        except Failure as failure:
            raise Error(str(failure)) from None
