"""The entries of the `rules` option. Each is a switch, such as "-hoist", or a source of rules."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tilesat.errors import InputError
from tilesat.text import normalize, read_text

_SUFFIXES = (".egg", ".mlir", ".pdl")
_EGGLOG = re.compile(r"\s*[(;]")


class RuleSource(NamedTuple):
    name: str  # what errors call it
    text: str
    is_egglog: bool


def split(value: object) -> tuple[str, ...]:
    """The entries of what the caller wrote, with the path of each file made absolute."""
    if isinstance(value, str | os.PathLike):
        value = [value]
    if not isinstance(value, Iterable | None) or isinstance(value, Mapping | bytes):
        raise InputError(f"rules must be a list such as ['-hoist', 'mine.mlir'], not {value!r}")
    entries: list[str] = []
    for item in value or ():
        if not isinstance(item, str | os.PathLike):
            raise InputError(f"a rule is given by its name, its file or its text, not by {item!r}")
        entry = str(os.fspath(item))
        if isinstance(item, os.PathLike) and not is_file(entry):
            raise InputError(f"{entry}: the name of a rule file must end in .mlir, .pdl or .egg")
        is_whole = isinstance(item, os.PathLike) or _is_text(entry) or os.path.isfile(entry)
        entries += [entry] if is_whole else filter(None, map(str.strip, entry.split(",")))
    return tuple(dict.fromkeys(map(_absolute, reversed(entries))))[::-1]


def is_file(entry: str) -> bool:
    return entry.lower().endswith(_SUFFIXES) and "\n" not in entry


def switches(entries: Iterable[str]) -> list[str]:
    return [entry for entry in entries if not is_file(entry) and not _is_text(entry)]


def is_on(entries: Iterable[str], name: str, family: str, source: str = "") -> bool:
    """The last entry that names the rule, its family or "all" decides, or that is its `source`."""
    on = True
    for number, entry in enumerate(entries):
        if entry.lstrip("+-") in ("all", name, family):
            on = not entry.startswith("-")
        elif source in (entry, _name_of_text(number)):
            on = True
    return on


def sources(entries: Sequence[str]) -> list[RuleSource]:
    found = []
    for number, entry in enumerate(entries):
        if is_file(entry):
            found.append(read_file(entry))
        elif _is_text(entry):
            text = normalize(entry)
            found.append(RuleSource(_name_of_text(number), text, is_egglog(text)))
    return found


def _name_of_text(number: int) -> str:
    return f"<rules[{number}]>"


def read_file(path: str) -> RuleSource:
    return RuleSource(path, read_text(Path(path)), path.lower().endswith(".egg"))


def is_egglog(text: str) -> bool:
    return bool(_EGGLOG.match(text))


def _is_text(entry: str) -> bool:
    return not is_file(entry) and any(mark in entry.strip() for mark in ("\n", "(", "{", "// "))


def _absolute(entry: str) -> str:
    return os.path.abspath(os.path.expanduser(entry)) if is_file(entry) else entry
