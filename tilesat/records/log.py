"""The tuning log: JSON Lines, with a header and then one line for each finished trial or race.

Each line reaches the disk in one write before the next trial is counted, so a kill can tear only
the last one. Resuming drops such a fragment; no whole line is ever changed.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from tilesat import stored
from tilesat.errors import InputError
from tilesat.options import Choice
from tilesat.text import decode, read_bytes, read_text, require_writable, write_text

KIND = "tilesat-tuning-log"
_HEADER_START = json.dumps({"kind": KIND})[:-1]


@dataclass(frozen=True)
class Trial:
    config: dict[str, Choice]
    program: str  # a digest of its text
    predicted: float  # cycles
    measured: float | None  # in the header's unit; None unless the status is "ok"
    status: str  # "ok", "wrong", "crash", "timeout" or "error"
    message: str = ""
    checked: bool = False  # whether its results were compared with the input's
    host: str = ""


@dataclass(frozen=True)
class Race:
    """The fastest trials, timed again in turns with the cost model's choice."""

    winner: int  # a position among the trials
    times: list[tuple[int, float]]  # for each such position; the model's choice comes first


@dataclass
class Log:
    header: dict[str, Any]
    trials: list[Trial]
    race: Race | None = None  # if no trial has come after it

    def best(self) -> Trial | None:
        """The winner of the race, with its time there, or else the fastest trial."""
        if self.race is None:
            return fastest(self.trials)
        return replace(
            self.trials[self.race.winner], measured=dict(self.race.times)[self.race.winner]
        )


def fastest(trials: Iterable[Trial]) -> Trial | None:
    """The first of the good trials that measured least."""
    good = [trial for trial in trials if trial.status == "ok"]
    return min(good, key=lambda trial: trial.measured or 0.0, default=None)


def is_log(text: str) -> bool:
    first = _json(text.lstrip().partition("\n")[0])
    return isinstance(first, dict) and first.get("kind") == KIND


def parse(text: str, path: Path) -> Log:
    if not is_log(text):
        raise InputError(f"{path}:1: this is not a tuning log; name another file")
    (_, first), *rest = [
        (n, line) for n, line in enumerate(_whole(text).split("\n"), 1) if line.strip()
    ]
    log = Log(stored.log_header(json.loads(first), f"{path}:1: the log"), [])
    for number, line in rest:
        if (race := _race(line, log.trials)) is None:
            log.trials.append(_trial(line, f"{path}:{number}"))
        log.race = race
    return log


def read(path: Path | None) -> Log | None:
    """What the log holds, if it has been started."""
    text = read_text(path) if path and path.exists() else ""
    return None if path is None or _is_unstarted(text) else parse(text, path)


def prepare(path: Path, header: Mapping[str, Any]) -> None:
    """Make a log that `read` accepted ready for more trials."""
    require_writable(path)
    data = read_bytes(path) if path.exists() else b""
    text = decode(data, str(path))
    if _is_unstarted(text):
        write_text(path, json.dumps({"kind": KIND, "format": stored.FORMAT, **header}) + "\n")
    elif _whole(text).encode() != data:  # torn, or saved again by an editor in its own encoding
        write_text(path, _whole(text))


def append(path: Path, record: Trial | Race) -> None:
    try:
        with path.open("ab") as file:
            file.write(json.dumps(asdict(record)).encode() + b"\n")
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None


def require_same(
    path: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any], way_out: str
) -> None:
    """Refuse a log whose trials were of something else. Only what `wanted` holds is compared."""
    try:
        theirs = _identity(saved)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path}:1: the header is damaged") from None
    ours = _identity(json.loads(json.dumps(wanted)))
    if theirs["program"] != ours["program"]:
        raise InputError(
            f"{path}: it was made for another program than {wanted['source']['name']} is now"
        )
    differences = [
        f"{name}={theirs.get(name)!r}, not {value!r}"
        if len(repr(value)) < 40
        else f"another {name}"
        for name, value in ours.items()
        if theirs.get(name) != value
    ]
    if differences:
        raise InputError(f"{path}: it was made with {'; '.join(differences)}: {way_out}")


def _identity(header: Mapping[str, Any]) -> dict[str, Any]:
    """What decides which program a config names and what a measurement means. No path does."""
    options, files, target = header["options"], header["rule_files"], header["target"]
    # Fitted constants only move prices. The host's name stands for its caches.
    kept = {
        name: target.get(name) for name in ("name", "vector_bytes", "registers", "fma", "masks")
    }
    if not target["name"].startswith("cpu ("):
        kept["caches"] = [cache["size"] for cache in target.get("caches", ())]
    return {
        "program": header["source"]["sha256"],
        "target": kept,
        **{name: options[name] for name in ("fast_math", "noalias", "tile", "threads")},
        "rules": [files.get(entry, entry) for entry in options["rules"]],
        **header.get("measure", {}),
    }


def _is_unstarted(text: str) -> bool:
    """Whether the file is empty, or holds only a torn header."""
    starts_so = text.startswith(_HEADER_START) or _HEADER_START.startswith(text.strip())
    return starts_so and not _whole(text).strip()


def _whole(text: str) -> str:
    """`text` without a torn last line, and with a line end after a last line that is whole."""
    lines, end, last = text.rstrip().rpartition("\n")
    is_edited = text.endswith("\n") and last.endswith(("}", "},"))  # so a fault in it is no tear
    return lines + end + (last + "\n" if is_edited or isinstance(_json(last), dict) else "")


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _trial(line: str, where: str) -> Trial:
    record = _json(line)
    names = [field.name for field in fields(Trial)]
    match record:
        case {
            "config": dict(),
            "program": str(),
            "predicted": float() | int(),
            "status": str(status),
            "measured": measured,
        } if _is_time(measured) if status == "ok" else measured is None:
            trial = Trial(**{name: record[name] for name in names if name in record})
            return replace(trial, config=dict(stored.config(trial.config)))
    raise InputError(f"{where}: this line is not a trial; mend or delete it")


def _race(line: str, trials: list[Trial]) -> Race | None:
    match _json(line):
        case {"winner": int(winner), "times": list(pairs)}:
            times = [(p[0], p[1]) for p in pairs if isinstance(p, list) and len(p) == 2]
            known = [at for at, time in times if at in range(len(trials)) and _is_time(time)]
            if winner in known and len(known) == len(pairs):
                return Race(winner, times)
    return None


def _is_time(value: object) -> bool:
    return isinstance(value, float | int) and 0 <= value < math.inf
