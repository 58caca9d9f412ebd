"""`tilesat explain`: say what changed and why."""

from argparse import Namespace
from dataclasses import asdict

from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.explain import page, prose
from tilesat.explain.facts import gather
from tilesat.records import log
from tilesat.text import read_text


def main(args: Namespace) -> None:
    best = inputs.best(args, trace=True)
    tuning = log.parse(read_text(args.log), args.log) if args.log else None
    as_page = args.output is not None and args.output.suffix.lower() in (".html", ".htm")
    facts = gather(best, tuning, pictures=as_page or args.json)
    if args.json:
        emit_json(asdict(facts), args.output)
    else:
        emit((page if as_page else prose).render(facts), args.output)
