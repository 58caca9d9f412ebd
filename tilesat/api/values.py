"""Checking option values and pins, however a person or a tuning library spells them."""

import math
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from tilesat.errors import InputError, unknown
from tilesat.options import Choice, Limits, Options
from tilesat.rules import entries
from tilesat.spelling import as_integer, truth

EXTRACTORS = ("greedy", "ilp")
_LARGEST = 2**63 - 1  # sizes end up as MLIR's index and egglog's i64
_ARGUMENT = re.compile(r"%[\w$.-]+")
_TILE_SEPARATOR = re.compile(r"\s*[,;]\s*|(?<=[0-9])\s*[xX×]\s*|\s+")


def check_options(**given: Any) -> Options:
    """`Options` from what the caller wrote, or an `InputError` that names the option."""
    checks = {
        "target": _target,
        "fast_math": lambda value: truth("fast_math", value),
        "noalias": lambda value: truth("noalias", value),
        "allow_unregistered": lambda value: truth("allow_unregistered", value),
        "tile": _tile,
        "threads": lambda value: whole_number("threads", value, least=1),
        "grid": _grid,
        "expect": _expect,
        "records": _records,
        "dialects": _dialects,
        "rules": entries.split,
        "cost": _cost,
        "extractor": _extractor,
        "limits": _limits,
    }
    checked: dict[str, Any] = {name: checks[name](value) for name, value in given.items()}
    return Options(**checked)


def check_pins(pins: object, check: Callable[[str, object], Choice]) -> dict[str, Choice]:
    """`pins`, with each value as its knob has it. `check` is that of a search."""
    if pins is None:
        return {}
    if not isinstance(pins, Mapping):
        raise InputError(f"pins must map knob names to values, not be a {type(pins).__name__}")
    return {name: check(str(name), value) for name, value in pins.items()}


def whole_number(what: str, value: object, least: int) -> int:
    number = as_integer(value)
    if number is None or number < least:
        raise InputError(f"{what} must be a whole number, {least} or more, not {value!r}")
    if number > _LARGEST:
        raise InputError(f"{what} must fit in 64 bits, which {value!r} does not")
    return number


def seconds(what: str, value: Any) -> float:
    try:
        number = float(value.strip().removesuffix("s") if isinstance(value, str) else value)
    except (TypeError, ValueError):
        number = math.nan
    if isinstance(value, bool) or not 0 < number < math.inf:
        raise InputError(f"{what} must be a number of seconds above 0, not {value!r}")
    return number


def _target(value: object) -> str:
    if isinstance(value, os.PathLike):
        return str(Path(value).absolute())
    if not isinstance(value, str) or not value.strip():
        raise InputError(f"target must be a name such as 'cpu' or 'wse3', or a file, not {value!r}")
    name = value.strip()
    if re.fullmatch(r"[\w -]+", name):
        return re.sub(r"^wse[-_ ]", "wse", name.lower())
    return str(Path(name).expanduser().absolute())


def whole_numbers(what: str, value: object) -> tuple[int, ...]:
    """One number or several, as a sequence or as text such as "64,32" or "64x32"."""
    return tuple(whole_number(f"each of {what}", entry, least=0) for entry in _entries(value))


def _entries(value: object) -> list[object]:
    if isinstance(value, str):
        return [*_TILE_SEPARATOR.split(value.strip().strip("()[]").strip().removesuffix(","))]
    if isinstance(value, Iterable) and not isinstance(value, Mapping | set | frozenset | bytes):
        return list(value)
    return [value]


def _tile(value: object) -> tuple[int | str, ...] | None:
    if value is None:
        return None
    given = _entries(value)
    if given in ([], [""]):
        raise InputError("tile needs at least one size, as in 4,0,3")
    return tuple(
        entry.strip()
        if isinstance(entry, str) and _ARGUMENT.fullmatch(entry.strip())
        else whole_number(f"each size of tile {value!r}", entry, least=0)
        for entry in given
    )


def _grid(value: object) -> tuple[int, ...] | None:
    if value is None:
        return None
    given = _entries(value)
    if len(given) != 2:
        raise InputError(f"grid must be columns and rows, as in 8x8, not {value!r}")
    return tuple(whole_number("each side of grid", entry, least=1) for entry in given)


def _expect(value: object) -> tuple[tuple[int, ...], ...]:
    """Calls are parted by commas, and the sizes of one call by an x: "1x16,8x128"."""
    if value is None:
        return ()
    calls = value.strip().strip("[]").split(",") if isinstance(value, str) else _entries(value)
    sizes = ((whole_number("each size of expect", n, least=1) for n in _entries(c)) for c in calls)
    return tuple(call for call in dict.fromkeys(map(tuple, sizes)) if call)


def _records(value: Any) -> tuple[str, ...]:
    paths = [value] if isinstance(value, str) else _entries(value or ())
    if not all(isinstance(path, str | os.PathLike) for path in paths):
        raise InputError(f"records must be the paths of tuning logs, not {value!r}")
    return tuple(str(Path(str(path)).expanduser().absolute()) for path in paths)


def _dialects(value: Any) -> tuple[object, ...]:
    if not value:
        return ()

    from xdsl.ir import Dialect

    dialects = tuple(value) if isinstance(value, list | tuple) else (value,)
    for dialect in dialects:
        if not isinstance(dialect, Dialect):
            raise InputError(f"each of dialects must be an xdsl.ir.Dialect, not {dialect!r}")
    return dialects


def _cost(value: object) -> object:
    if value is not None and not callable(value):
        raise InputError(f"cost must be a function (name, details, cycles) -> cycles: {value!r}")
    return value


def _extractor(value: object) -> object:
    if callable(value):
        return value
    name = str(value).strip().lower()
    if name not in EXTRACTORS:
        raise unknown("extractor", str(value), EXTRACTORS)
    return name


def _limits(value: object) -> Limits:
    if value is None or isinstance(value, Limits):
        return value or Limits()
    if not isinstance(value, Mapping):
        raise InputError(f"limits must be a mapping such as {{'nodes': 50_000}}, not {value!r}")
    names = [field.name for field in fields(Limits)]
    checked: dict[str, Any] = {}
    for key, limit in value.items():
        name = str(key).strip().lower()
        if name not in names:
            raise unknown("limit", str(key), names)
        if limit is not None:
            what = f"the limit on {name}"
            checked[name] = (
                seconds(what, limit) if name == "seconds" else whole_number(what, limit, least=0)
            )
    return Limits(**checked)
