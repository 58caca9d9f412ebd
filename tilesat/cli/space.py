"""`tilesat space`: list the knobs, and the cheapest programs."""

from argparse import Namespace

from tilesat.api.values import whole_number
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.explain.tables import knob_rows, ranking, table_text


def main(args: Namespace) -> None:
    count = whole_number("--top", args.top, least=0)
    space = inputs.space(args)
    best, top = space.best(), space.top(count)
    if args.json:
        listed = [{"cost": candidate.cost, "config": candidate.config} for candidate in top]
        emit_json({"knobs": space.knobs, "chosen": best.config, "top": listed})
        return
    knobs = knob_rows(space, best)
    emit(table_text(knobs) if knobs else "This program has no knobs.\n")
    if top:
        emit("\n" + table_text(ranking(top, best)))
