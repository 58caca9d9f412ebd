"""From the command line's words to sources, options, pins and arguments."""

import runpy
import sys
from argparse import Namespace
from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from tilesat.api.advice import pins_for
from tilesat.api.source import Source
from tilesat.api.space import Candidate, Space
from tilesat.api.values import check_options
from tilesat.cli.outputs import note
from tilesat.errors import InputError, unknown
from tilesat.options import Config, Options
from tilesat.stored import Advice
from tilesat.text import read_bytes
from tilesat.tuning.saved import load_config


def source(args: Namespace) -> Source:
    if args.file == "-":
        return Source.from_bytes(sys.stdin.buffer.read(), "<stdin>")
    return Source.from_bytes(read_bytes(Path(args.file)), args.file)


def options(args: Namespace) -> Options:
    return check_options(
        target=args.target,
        fast_math=args.fast_math,
        noalias=args.noalias,
        tile=args.tile,
        threads=args.threads,
        grid=args.grid,
        expect=args.expect,
        records=args.records,
        dialects=dialects(args),
        allow_unregistered=args.allow_unregistered,
        rules=args.rules,
        cost=args.cost and _named("--cost", args.cost),
        extractor=_named("--extractor", args.extractor)
        if ":" in args.extractor
        else args.extractor,
        limits=_assignments("--limit", args.limit),
    )


def dialects(args: Namespace) -> list[Any]:
    return [_named("--dialect", reference) for reference in args.dialect]


def _searched(
    args: Namespace, program: Source, checked: Options, log: Path | None
) -> tuple[Space, Config]:
    """The space, and the pins of `log`, `--config` and `--set`. A later one overrides."""
    saved = [load_config(path, program, checked) for path in (log, args.config) if path]
    chosen = _assignments("--set", args.set)
    found, pins = Space(program, checked), dict[str, Any]()
    for graph in found._saturated.graphs:
        if (stop := graph.saturation.stop_reason) != "saturated":
            note(f"the {graph.name} e-graph reached its {stop}; --limit raises it")
            break
    for config in saved:
        if isinstance(config, Advice):
            count, config = len(config), pins_for(found._saturated.search, config)
            if lost := count - len(config):
                note(f"{lost} of an earlier release's {count} pins no longer apply")
        pins |= config
    return found, pins | chosen


def space(args: Namespace) -> Space:
    checked, program = options(args), source(args)
    found, pins = _searched(args, program, checked, None)
    return Space(program, checked, pins, found._saturated) if pins else found


def best(args: Namespace, part: Source | None = None, *, trace: bool = False) -> Candidate:
    """The cheapest program under the pins, in a space that they do not narrow."""
    checked, program = replace(options(args), trace=trace), part or source(args)
    found, pins = _searched(args, program, checked, args.log)
    return found.best(pins)


def arguments(args: Namespace) -> list[Any]:
    """Each `--arg` as an array, a number, or None where it is to be made up."""
    return [_argument(word.strip()) for word in args.arg]


def _argument(word: str) -> Any:
    import numpy as np

    words = {"_": None, "true": True, "false": False}
    if word.lower() in words:
        return words[word.lower()]
    for number in (int, float):
        try:
            return number(word)
        except ValueError:
            continue
    try:
        with open(word, "rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except OSError as error:
        raise InputError(f"{word}: cannot read it: {error.strerror}") from None
    except (ValueError, EOFError, MemoryError) as error:
        raise InputError(f"{word}: not an array saved by numpy.save: {error}") from None


def _assignments(flag: str, words: Iterable[str]) -> dict[str, str]:
    found = {}
    for word in words:
        name, _, value = word.partition("=")
        if not name.strip() or not value.strip():
            raise InputError(f"{flag} takes NAME=VALUE, not {word!r}")
        found[name.strip()] = value.strip()
    return found


def _named(flag: str, reference: str) -> Any:
    """The object that `FILE.py:NAME` or `MODULE:NAME` names."""
    where, _, name = reference.rpartition(":")
    if not where or not name:
        raise InputError(f"{flag} takes FILE.py:NAME or MODULE:NAME, not {reference!r}")
    is_file = where.endswith(".py")
    try:
        if is_file and flag != "--dialect":
            names = runpy.run_path(where)
        else:  # as a module, so that a worker process can import a dialect's classes too
            sys.path.insert(0, str(Path(where).resolve().parent if is_file else Path.cwd()))
            names = vars(import_module(Path(where).stem if is_file else where))
    except Exception as error:
        raise InputError(f"{flag}: cannot load {where}: {type(error).__name__}: {error}") from None
    if name not in names:
        what = "name" if flag == "--dialect" else "function"
        raise InputError(f"{where}: {unknown(what, name, (n for n in names if n[0] != '_'))}")
    return names[name]
