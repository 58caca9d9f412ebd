"""The tuning log: JSON Lines, with a header and then one line for each finished measurement.

Each line reaches the disk in one write before the next trial is counted, so a kill can tear only
the last one. Resuming drops such a fragment; no whole line is ever changed.
"""

import json
import math
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from tilesat import stored
from tilesat.errors import InputError
from tilesat.options import Choice, Config
from tilesat.records.signatures import Signature
from tilesat.text import decode, read_bytes, read_text, require_writable, write_text

KIND = "tilesat-tuning-log"
_HEADER_START = json.dumps({"kind": KIND})[:-1]


@dataclass(frozen=True)
class Scheduled:
    """One distinct kernel of a trial. This is what other programs can use."""

    signature: Signature
    schedule: dict[str, Choice]  # its knobs, without its name
    predicted: float  # cycles of one run
    share: float  # of the trial's predicted cycles, in all its runs


@dataclass(frozen=True)
class Trial:
    config: Config
    program: str  # a digest of its text
    predicted: float  # cycles
    measured: float | None  # in the header's unit; None unless the status is "ok"
    status: str  # "ok", "wrong", "crash", "timeout" or "error"
    message: str = ""
    checked: bool = False  # whether its results were compared with the input's
    host: str = ""
    kernels: tuple[Scheduled, ...] = ()
    alone: str = ""  # the name of the kernel that was timed alone; "" for the whole program


@dataclass(frozen=True)
class Retrial:
    """Takes the place of a trial whose config gives another program than it did."""

    again: int  # a position among the trials
    trial: Trial


@dataclass(frozen=True)
class Race:
    """The fastest trials, timed again in turns with the cost model's choice."""

    winner: int  # a position among the trials
    times: list[tuple[int, float]]  # for each such position; the model's choice comes first


@dataclass(frozen=True)
class Assembly:
    """The whole program, timed with the winners of the kernels that were tuned alone."""

    assembled: dict[str, Choice]  # the pins that give it
    measured: float
    untuned: float


Line = Trial | Retrial | Race | Assembly


@dataclass
class Log:
    header: dict[str, Any]
    trials: list[Trial] = field(default_factory=list)
    # A later trial outdates a verdict. Races are by the `alone` of their trials.
    races: dict[str, Race] = field(default_factory=dict)
    assembly: Assembly | None = None

    def add(self, line: Line) -> None:
        if isinstance(line, Race):
            self.races[self.trials[line.winner].alone] = line
        elif isinstance(line, Trial):
            self.trials.append(line)
            self.races.pop(line.alone, None)
        elif isinstance(line, Retrial):
            self.trials[line.again] = line.trial
            self.races.pop(line.trial.alone, None)
        self.assembly = line if isinstance(line, Assembly) else None

    def winner(self, alone: str = "") -> Trial | None:
        """The winner of the race, with its time there, or else the fastest trial."""
        if (race := self.races.get(alone)) is None:
            return fastest(trial for trial in self.trials if trial.alone == alone)
        return replace(self.trials[race.winner], measured=dict(race.times)[race.winner])

    def best(self) -> Trial | None:
        """The best program. That of a network has the winner of each kernel."""
        if whole := self.assembly:
            return Trial(whole.assembled, "", 0.0, whole.measured, "ok")
        subjects = dict.fromkeys(trial.alone for trial in self.trials)
        winners = [trial for alone in subjects if (trial := self.winner(alone))]
        if len(winners) < 2:
            return next(iter(winners), None)
        config = {knob: value for trial in winners for knob, value in trial.config.items()}
        return replace(winners[0], config=config)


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
    log = Log(stored.log_header(written := json.loads(first), f"{path}:1: the log"))
    for number, line in rest:
        if (found := _line(_json(line), len(log.trials))) is None:
            raise InputError(f"{path}:{number}: this line is not a trial; mend or delete it")
        if isinstance(found, Trial):
            found = replace(found, config=stored.config(found.config, written["format"]))
        log.add(found)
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


def append(path: Path, record: Line) -> None:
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
    found = differences(path, saved, wanted)
    if "program" in found:
        raise InputError(
            f"{path}: it was made for another program than {wanted['source']['name']} is now; "
            "pass it with --records or records= to use it for the kernels that they share"
        )
    if found:
        raise InputError(f"{path}: it was made with {'; '.join(found.values())}: {way_out}")


def differences(path: Path, saved: Mapping[str, Any], wanted: Mapping[str, Any]) -> dict[str, str]:
    """Each part of the identity in which two headers differ, with the difference in words."""
    try:
        theirs = _identity(saved)
    except (KeyError, TypeError, AttributeError):
        raise InputError(f"{path}:1: the header is damaged") from None
    ours = _identity(json.loads(json.dumps(wanted)))
    if (outline := saved["source"].get("outline")) and outline == wanted["source"].get("outline"):
        del ours["program"]
    return {
        name: f"{name}={theirs.get(name)!r}, not {value!r}"
        if len(repr(value)) < 40
        else f"another {name}"
        for name, value in ours.items()
        if theirs.get(name) != value
    }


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
        "grid": options.get("grid"),
        "expect": options.get("expect") or None,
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


def _line(record: Any, count: int) -> Line | None:
    """`count` trials have come before it."""
    match record:
        case {"winner": int(winner), "times": list(pairs)}:
            times = [(p[0], p[1]) for p in pairs if isinstance(p, list) and len(p) == 2]
            known = [at for at, time in times if at in range(count) and _is_time(time)]
            return Race(winner, times) if winner in known and len(known) == len(pairs) else None
        case {"again": int(position), "trial": inner} if position in range(count):
            trial = _trial(inner)
            return trial and Retrial(position, trial)
        case {"assembled": dict(pins), "measured": measured, "untuned": untuned}:
            is_timed = _is_time(measured) and _is_time(untuned)
            return Assembly(pins, measured, untuned) if is_timed else None
    return _trial(record)


def _trial(record: Any) -> Trial | None:
    match record:
        case {
            "config": dict(),
            "program": str(),
            "predicted": float() | int(),
            "status": str(status),
            "measured": measured,
        } if _is_time(measured) if status == "ok" else measured is None:
            trial = Trial(**{f.name: record[f.name] for f in fields(Trial) if f.name in record})
            if isinstance(trial.alone, str) and isinstance(trial.kernels, list | tuple):
                kernels = tuple(filter(None, map(_scheduled, trial.kernels)))
                if len(kernels) == len(trial.kernels) and (kernels or not trial.alone):
                    return replace(trial, kernels=kernels)
    return None


def _scheduled(record: Any) -> Scheduled | None:
    match record:
        case {
            "signature": {"computes": str(computes), "extents": list(sizes), "strides": list(rows)},
            "schedule": dict(schedule),
            "predicted": predicted,
            "share": share,
        } if _is_time(predicted) and _is_time(share) and all(map(_is_sizes, [sizes, *rows])):
            signature = Signature(computes, tuple(sizes), tuple(map(tuple, rows)))
            if all(size is None or size > 0 for size in sizes):
                return Scheduled(signature, schedule, predicted, share)
    return None


def _is_sizes(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(size, int | None) for size in value)


def _is_time(value: object) -> bool:
    return isinstance(value, float | int) and 0 <= value < math.inf
