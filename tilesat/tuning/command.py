"""Measuring with a user's shell command."""

import json
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from tilesat.errors import InputError
from tilesat.options import Config
from tilesat.tuning.bench import Program
from tilesat.worker import Failure, ending

_PLACEHOLDER = re.compile(r"(?<!\$)\{(file|dir|config)\}")
_QUOTED_OR_NOT = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|(?:\\.|[^'"\\])+""", re.DOTALL)
_TIME = re.compile(r"([0-9]*\.?[0-9]+(?:e[+-]?[0-9]+)?)\s*(s|ms|us|µs|ns)?", re.IGNORECASE)
_SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "µs": 1e-6, "ns": 1e-9}
_CANNOT_START = (126, 127)  # the shell's statuses


def check(command: str) -> None:
    if not _PLACEHOLDER.search(command):
        raise InputError("the measure command must hold {file}, which stands for the candidate")


def substitute(command: str, paths: Mapping[str, str]) -> str:
    """`command` with each placeholder as one word, whether or not the user put it in quotes."""

    def fill(part: re.Match[str]) -> str:
        quote = part[0][0] if part[0][0] in "'\"" else ""
        return _PLACEHOLDER.sub(lambda name: quote + shlex.quote(paths[name[1]]) + quote, part[0])

    return _QUOTED_OR_NOT.sub(fill, command)


def measure(command: str, program: Program, config: Config, timeout: float) -> float:
    """Run `command` on the program, and read the seconds on the last line that it prints."""
    with tempfile.TemporaryDirectory(prefix="tilesat-") as folder:
        file, saved = Path(folder, "candidate.mlir"), Path(folder, "config.json")
        file.write_text(program.mlir, "utf-8")
        saved.write_text(json.dumps(dict(config)), "utf-8")
        for name, text in program.files.items():
            Path(folder, name).write_text(text, "utf-8")
        paths = {"file": str(file), "dir": folder, "config": str(saved)}
        status, printed, complaint = _shell(substitute(command, paths), timeout)
    if status in _CANNOT_START:  # no fault of the candidate, so it must not use up the budget
        raise InputError(f"the measure command cannot be run: {complaint}")
    if status != 0:
        cause = f"the command {ending(status)}" + (f": {complaint}" if complaint else "")
        raise Failure("crash" if status < 0 or status > 128 else "error", cause)
    if not (time := _TIME.fullmatch(printed)):
        raise Failure("error", f"the command's last line must be its seconds, not {printed!r}")
    return float(time[1]) * _SECONDS[(time[2] or "s").lower()]


def _shell(line: str, timeout: float) -> tuple[int, str, str]:
    """The exit status, and the last lines of standard output and standard error."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        process = subprocess.Popen(
            line, shell=True, stdin=subprocess.DEVNULL, stdout=out, stderr=err, process_group=0
        )
        try:
            status = process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise Failure("timeout", f"gave up after {timeout:g} s") from None
        finally:
            if process.returncode is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        ends = []
        for file in (out, err):
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            ends.append(file.read().decode("utf-8", "replace").strip().rpartition("\n")[2].strip())
    return status, ends[0], ends[1]
