"""`tilesat equal`: ask whether the rules make two functions equal."""

from argparse import Namespace
from dataclasses import asdict

from tilesat.api import pipeline
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.errors import Error
from tilesat.proofs.equality import compare


def main(args: Namespace) -> None:
    options = inputs.options(args)
    answer = compare(pipeline.read(inputs.source(args), options), args.first, args.second, options)
    if args.json:
        emit_json(asdict(answer))
    else:
        emit(f"{answer}\n")
    if not answer:
        raise Error("no chain of rules makes the two functions equal")
