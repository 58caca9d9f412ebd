"""Never replacing a file that the user would miss."""

import hashlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from tilesat.errors import InputError
from tilesat.text import read_bytes, require_writable, write_bytes, write_text

RECEIPT = ".tilesat-written"
"""In a folder of output, the SHA-256 of each file as we wrote it."""


def protect_inputs(args: Namespace) -> None:
    """Refuse, before any work is done, an output that is an input or another output."""
    outputs = {"-o": vars(args).get("output"), "--report": vars(args).get("report")}
    if vars(args).get("emit") == "object" and args.output and args.output.name:
        outputs["the header"] = args.output.with_suffix(".h")
    if args.command == "calibrate":
        outputs["--save"] = args.save
    if args.command == "tune":
        outputs["--log"] = args.log
    taken = list(_inputs(args))
    for flag, path in outputs.items():
        if path is None or str(path) == "-" or (path.exists() and not path.is_file()):
            continue
        if flag != "--log":  # a finished log is only read
            require_writable(path)
        for what, other in taken:
            if _same_file(path, other) and not _is_update(args, flag, what):
                raise InputError(f"{flag} {path} would replace {what}; name another file")
        taken.append((f"the file of {flag}", path))


def _inputs(args: Namespace) -> Iterator[tuple[str, Path | int]]:
    given = vars(args)
    if "file" in given:
        with suppress(OSError):  # standard input may be no file at all
            yield "the input program", sys.stdin.fileno() if args.file == "-" else Path(args.file)
    rules = given.get("rules", [])
    named = {
        "--config": [given.get("config")],
        "--log": [None if args.command == "tune" else given.get("log")],
        "--records": given.get("records", []),
        "--data": [given.get("data")],
        "--target": [given.get("target")],
        "--arg": given.get("arg", []),
        "--rules": [part.strip() for each in rules for part in (each, *each.split(","))],
        "--dialect": [each.rpartition(":")[0] for each in given.get("dialect", [])],
        "--cost": [(given.get("cost") or "").rpartition(":")[0]],
        "--extractor": [given.get("extractor", "").rpartition(":")[0]],
    }
    for flag, paths in named.items():
        yield from ((f"the file of {flag}", Path(p)) for p in paths if p and os.path.isfile(p))


def _is_update(args: Namespace, flag: str, what: str) -> bool:
    """Optimizing in place, adding to a log of records, or replacing the report that gave pins."""
    if (flag, what) == ("--log", "the file of --records"):
        return True
    if (flag, what) == ("--report", "the file of --config"):
        with suppress(ValueError, TypeError):
            return "decisions" in json.loads(read_bytes(args.config))
    writes_mlir = args.command in ("opt", "tune") and vars(args).get("emit", "mlir") == "mlir"
    return writes_mlir and (flag, what) == ("-o", "the input program")


def _same_file(path: Path, other: Path | int) -> bool:
    try:
        return os.path.samestat(path.stat(), os.stat(other))
    except OSError:
        return isinstance(other, Path) and os.path.realpath(path) == os.path.realpath(other)


def require_ours(path: Path, start: bytes) -> None:
    """Refuse to replace a file that the user did not name, unless it starts as ours do."""
    if path.exists() and not read_bytes(path).startswith(start):
        raise InputError(f"{path}: tilesat did not write it; move it away, or give another -o")


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Write all of `files`, or none if one would replace what we did not write."""
    contents = {name: text.encode() for name, text in files.items()}
    ours: set[str] = set()
    with suppress(OSError):
        ours = set((folder / RECEIPT).read_text("ascii", "replace").splitlines())
    for name, data in contents.items():
        if (path := folder / name).exists():
            require_writable(path)
            if (found := read_bytes(path)) != data and _entry(name, found) not in ours:
                raise InputError(
                    f"{path}: it has been edited, or tilesat did not write it; "
                    "move it away, or name another folder"
                )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot make this folder: {error.strerror}") from None
    new = {_entry(name, data) for name, data in contents.items()}
    write_text(folder / RECEIPT, "\n".join(sorted(ours | new)) + "\n")  # in case we are stopped
    for name, data in contents.items():
        write_bytes(folder / name, data)
    kept = {entry for entry in ours if entry.partition("  ")[2] not in contents}
    write_text(folder / RECEIPT, "\n".join(sorted(kept | new)) + "\n")


def _entry(name: str, data: bytes) -> str:
    return f"{hashlib.sha256(data).hexdigest()}  {name}"
