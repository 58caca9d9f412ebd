"""What a calibration measured, as JSON Lines: a header, and then a line for each batch."""

import json
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tilesat import stored
from tilesat.calibration.problems import Problem
from tilesat.errors import InputError
from tilesat.extract.nests.pins import KNOB, check_pin
from tilesat.options import Config
from tilesat.targets import CpuTarget
from tilesat.targets.files import target_from
from tilesat.text import read_text

KIND = "tilesat-measurements"


@dataclass(frozen=True)
class Batch:
    """Schedules of one kernel that were timed in turns."""

    problem: Problem
    configs: list[Config]
    cycles: list[float]


@dataclass
class Measurements:
    target: CpuTarget  # as probed, with the constants that a fit starts from
    batches: list[Batch] = field(default_factory=list)

    def text(self) -> str:
        lines: list[object] = [
            {"kind": KIND, "format": stored.FORMAT, "target": self.target.to_json()}
        ]
        for batch in self.batches:
            pairs = zip(map(_words, batch.configs), map(round, batch.cycles), strict=True)
            lines.append({"kernel": batch.problem.line, "cycles": dict(pairs)})
        return "".join(f"{json.dumps(line)}\n" for line in lines)


def read(path: Path) -> Measurements:
    found = None
    for number, line in enumerate(read_text(path).split("\n"), 1):
        try:
            if line.strip() and found is None:
                found = _header(json.loads(line))
            elif line.strip() and found:
                found.batches.append(_batch(json.loads(line)))
        except json.JSONDecodeError as error:
            raise InputError(f"{path}:{number}: not JSON: {error.msg}") from None
        except InputError as error:
            raise InputError(f"{path}:{number}: {error}") from None
    if found is None or not found.batches:
        raise InputError(f"{path}: it holds no measurements")
    return found


def _header(record: Any) -> Measurements:
    if not isinstance(record, dict) or record.get("kind") != KIND:
        raise InputError("this is not what `tilesat calibrate --save` writes")
    stored.check_format(record.get("format"), "the file")
    return Measurements(target_from(record.get("target"), "measured"))


def _batch(record: Any) -> Batch:
    match record:
        case {"kernel": str(line), "cycles": dict(cycles)} if cycles and all(
            type(time) in (int, float) and 0 < time < math.inf for time in cycles.values()
        ):
            return Batch(Problem(line), list(map(_config, cycles)), list(cycles.values()))
    raise InputError('a batch has a "kernel", and the "cycles" of each schedule')


def _words(config: Config) -> str:
    """Such as "l1.d0=32 registers=d0:4,d1:16v". A knob that adds nothing is left out."""
    return " ".join(f"{k}={v}" for k, v in config.items() if v not in (0, "none", "peeled"))


def _config(words: str) -> Config:
    pairs = dict(word.partition("=")[::2] for word in words.split())
    if "registers" not in pairs or not all(re.fullmatch(KNOB, knob) for knob in pairs):
        raise InputError(f"{words!r} is not a schedule")
    return {knob: check_pin(knob, knob, value) for knob, value in pairs.items()}
