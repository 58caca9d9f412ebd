"""The command line's grammar. Values stay text here: the library checks them."""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn

from tilesat.errors import unknown
from tilesat.version import VERSION

_EPILOG = """\
examples:
  tilesat opt matmul.mlir --fast-math --noalias -o fast.mlir
  tilesat run matmul.mlir --fast-math --noalias --check --bench
  tilesat opt heat.mlir --target wse3 --emit csl -o heat/

exit status: 0 done, 1 a check or a run failed, 2 bad input, 3 infeasible"""

_DASHED_VALUES = ("--rules", "--arg", "--tile")  # their values may start with "-"


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"tilesat: error: {message}\nTry '{self.prog} --help'.\n")


def parse(argv: Sequence[str]) -> Namespace:
    parser = _Parser(
        prog="tilesat",
        description="Optimize MLIR by equality saturation, for this CPU or a Cerebras wafer.",
        epilog=_EPILOG,
        formatter_class=RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"tilesat {VERSION}")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, (summary, add_options) in _COMMANDS.items():
        searches = add_options not in _WITHOUT_A_SEARCH
        command = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            usage="%(prog)s FILE [options]" if searches else None,
            allow_abbrev=False,  # or a later option could make a script's abbreviation ambiguous
        )
        if searches:
            _add_file(command)
            _add_search_options(command)
        add_options(command)
    if not argv:
        parser.print_help(sys.stderr)
        parser.exit(2)
    if argv[0] not in _COMMANDS and not argv[0].startswith("-"):
        parser.error(str(unknown("command", argv[0], _COMMANDS)))
    args, extra = parser.parse_known_args(list(_join_dashed_values(argv)))
    if extra:
        command = commands.choices[args.command]
        if extra[0].startswith("-"):
            known = command._option_string_actions
            command.error(str(unknown("option", extra[0].partition("=")[0], known)))
        command.error(f"unexpected argument {extra[0]!r}; quote a value that holds spaces")
    return args


def _join_dashed_values(argv: Sequence[str]) -> Iterator[str]:
    """`--rules -hoist` as `--rules=-hoist`, which argparse would take for two options."""
    words = iter(argv)
    for word in words:
        value = next(words, None) if word in _DASHED_VALUES else None
        yield word if value is None else f"{word}={value}"


def _add_search_options(command: ArgumentParser) -> None:
    add = command.add_argument_group("what to search").add_argument
    add("--target", metavar="T", default="cpu", help="cpu (default), wse2, wse3 or a target file")
    add("--fast-math", action="store_true", help="allow floats to be contracted and reassociated")
    add("--noalias", action="store_true", help="promise that memref arguments do not overlap")
    add("--threads", metavar="N", default=1, help="threads for the compiled code (default 1)")
    add("--expect", metavar="1,128", help="likely sizes of each `?`; 1x16,8x128 if they differ")
    add("--grid", metavar="8x8", help="on a wafer, the most columns and rows of PEs")
    add(
        "--records",
        metavar="LOG",
        action="append",
        default=[],
        help="give each kernel its best schedule in this tuning log of any program",
    )
    add("--tile", metavar="4,0,3", help="force one level of tiling; 0 leaves a loop alone")
    add("--set", metavar="KNOB=V", action="append", default=[], help="pin a knob")
    add("--config", metavar="FILE", type=Path, help="pin knobs from a config, report or tuning log")
    _add_rules(add)
    _add_dialect(add)
    add("--cost", metavar="FILE.py:F", help="reprice nodes with F(name, details, cycles)")
    add("--extractor", metavar="E", default="greedy", help="greedy (default), ilp or FILE.py:F")
    add(
        "--limit",
        metavar="NAME=N",
        action="append",
        default=[],
        help="stop saturating at so many iterations, nodes or seconds",
    )
    add(
        "--allow-unregistered",
        "--allow-unregistered-dialect",
        action="store_true",
        help="keep ops of unknown dialects, given in generic form",
    )


def _add_rules(add: Callable[..., object]) -> None:
    help = "-NAME turns a rule or family off, NAME turns it on, FILE.mlir or FILE.egg adds your own"
    add("--rules", metavar="LIST", action="append", default=[], help=help)


def _add_dialect(add: Callable[..., object]) -> None:
    help = "an xDSL dialect of your own; FILE.py:NAME works too"
    add("--dialect", metavar="MODULE:NAME", action="append", default=[], help=help)


def _add_file(command: ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="an MLIR file, or - for standard input")


def _add_output(command: ArgumentParser, help: str) -> None:
    command.add_argument("-o", "--output", metavar="OUT", type=Path, help=help)


def _add_json(command: ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print JSON")


def _add_log(command: ArgumentParser, help: str) -> None:
    command.add_argument("--log", metavar="FILE", type=Path, help=help)


def _add_call(command: ArgumentParser) -> None:
    command.add_argument("--entry", metavar="F", help="the function to run")
    command.add_argument(
        "--arg",
        metavar="X",
        action="append",
        default=[],
        help="the next argument: a .npy file, a number, or _ for random data, as the rest get",
    )
    command.add_argument(
        "--sizes",
        metavar="N,...",
        help="the size of every ? in the random arrays, or of each in turn",
    )


def _opt(command: ArgumentParser) -> None:
    _add_output(command, "write to this file, or for csl this folder")
    command.add_argument(
        "--emit",
        type=str.lower,
        choices=("mlir", "llvm", "object", "transform", "csl", "egraph", "dot"),
        default="mlir",
        help="what to write (default mlir); an object comes with a C header, transform is the "
        "input with a transform-dialect script, and egraph and dot are the e-graph as JSON and DOT",
    )
    command.add_argument("--graph", metavar="NAME", help="which e-graph to emit (default all)")
    command.add_argument("--report", metavar="FILE", type=Path, help="also write a JSON report")
    _add_log(command, "apply the best config of this tuning log")
    command.add_argument(
        "--split-input-file",
        action="store_true",
        help="optimize each part between '// -----' lines on its own",
    )


def _run(command: ArgumentParser) -> None:
    _add_call(command)
    command.add_argument("--check", action="store_true", help="compare with the unoptimized input")
    command.add_argument("--bench", action="store_true", help="time it")
    command.add_argument("--profile", action="store_true", help="time each kernel, slowest first")
    _add_output(command, "save the results and the updated arguments in this .npz file")
    _add_log(command, "apply the best config of this tuning log")
    _add_json(command)


def _space(command: ArgumentParser) -> None:
    command.add_argument("--top", metavar="N", default=0, help="also list the N cheapest programs")
    _add_json(command)


def _tune(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--budget", metavar="N", default=50, help="trials in all, with the log's (default 50)")
    _add_log(command, "record each trial here, and resume from it")
    add(
        "--measure",
        metavar="'COMMAND {file}'",
        help="a shell command that prints the seconds that the MLIR in {file} takes",
    )
    add("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster")
    _add_call(command)
    add("--timeout", metavar="S", default=120, help="give up on a trial's step (default 120 s)")
    add("--seed", metavar="N", default=0, help="vary the search (default 0)")
    add("--no-check", action="store_true", help="do not compare results with the input's")
    add("--no-lock", action="store_true", help="let trials on one machine be timed at once")
    add("--quiet", action="store_true", help="show no progress")
    _add_output(command, "write the best program's MLIR to this file")
    _add_json(command)


def _explain(command: ArgumentParser) -> None:
    _add_output(command, "write to this file; a name in .html gets a page with pictures")
    _add_log(command, "explain the best config of this tuning log, and show its progress")
    command.add_argument("--bench", action="store_true", help="show its time beside the prediction")
    _add_call(command)
    _add_json(command)


def _calibrate(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_output(command, "write the target file here")
    add("--seconds", metavar="S", default=90, help="about how long to take (default 90)")
    add("--save", metavar="FILE", type=Path, help="also write the measurements")
    add("--data", metavar="FILE", type=Path, help="measure nothing, and fit to what --save wrote")


def _prove(command: ArgumentParser) -> None:
    add = command.add_argument
    _add_file(command)
    add("--fast-math", action="store_true", help="ask only that floats agree up to rounding")
    _add_dialect(add)
    _add_json(command)


def _rules(command: ArgumentParser) -> None:
    add = command.add_argument
    add("--graph", metavar="G", help="only those of this e-graph")
    _add_rules(add)
    _add_dialect(add)
    _add_json(command)


def _equal(command: ArgumentParser) -> None:
    command.add_argument("first", metavar="F", help="a function of the file")
    command.add_argument("second", metavar="G", help="another")
    _add_json(command)


_WITHOUT_A_SEARCH = (_calibrate, _prove, _rules)
_COMMANDS = {
    "opt": ("write the cheapest equal program", _opt),
    "run": ("optimize a program and run, check or time it", _run),
    "space": ("list the knobs and the cheapest programs", _space),
    "tune": ("find the fastest program by measuring", _tune),
    "explain": ("say what changed and why", _explain),
    "rules": ("list every rule with its equation", _rules),
    "prove": ("check the rules in a file with z3", _prove),
    "equal": ("ask whether the rules make two functions equal", _equal),
    "calibrate": ("measure this machine, and write a target file", _calibrate),
}
