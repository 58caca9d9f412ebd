"""`tilesat prove`: check the rules in a file."""

import sys
from argparse import Namespace
from dataclasses import asdict

from tilesat.api.values import check_options
from tilesat.cli import inputs
from tilesat.cli.outputs import emit, emit_json
from tilesat.errors import Error
from tilesat.proofs.sources import prove_source
from tilesat.rules import entries
from tilesat.text import decode


def main(args: Namespace) -> None:
    options = check_options(fast_math=args.fast_math, dialects=inputs.dialects(args))
    if args.file == "-":
        text = decode(sys.stdin.buffer.read(), "<stdin>")
        source = entries.RuleSource("<stdin>", text, entries.is_egglog(text))
    else:
        source = entries.read_file(args.file)
    verdicts = {}
    for name, verdict in prove_source(source, options):
        verdicts[name] = verdict
        if not args.json:  # at once, since the next may take a while
            emit(f"{name}: {verdict}\n")
    if args.json:
        emit_json({name: asdict(verdict) for name, verdict in verdicts.items()})
    if refuted := [name for name, verdict in verdicts.items() if verdict.status == "refuted"]:
        raise Error(f"refuted: {', '.join(refuted)}")
