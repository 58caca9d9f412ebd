"""The `cslc` and `cs_python` commands in a program's folder. They are read, never run."""

import argparse
import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from tilesat.csl.simulator.compiling import Compiled
from tilesat.errors import InputError
from tilesat.targets.wse import machine_named
from tilesat.text import read_text


@dataclass(frozen=True)
class Compilation:
    """One `cslc` command."""

    script: Path
    arch: str
    layout: str
    params: dict[str, int]
    colors: dict[str, int]
    output: str
    fabric: tuple[int, int] | None
    offsets: tuple[int, int]
    memcpy: bool
    channels: int

    def check(self, compiled: Compiled) -> None:
        """Refuse a `cslc` command whose fabric cannot hold the program."""
        if bool(compiled.layout.memcpy) and not self.memcpy:
            raise InputError(f"{self.script}: the program uses memcpy, so cslc needs --memcpy")
        machine = compiled.machine
        most = min(machine.memcpy_channels, compiled.height)
        if self.memcpy and not 1 <= self.channels <= most:
            raise InputError(f"{self.script}: --channels has to be from 1 to {most}")
        before = machine.memcpy_offsets if self.memcpy else (0, 0)
        margin = machine.memcpy_margin if self.memcpy else (0, 0)
        for axis, size in enumerate((compiled.width, compiled.height)):
            if self.offsets[axis] < before[axis]:
                raise InputError(f"{self.script}: memcpy needs --fabric-offsets of at least 4,1")
            needed = self.offsets[axis] + size + margin[axis] - before[axis]
            if self.fabric and not needed <= self.fabric[axis] <= machine.fabric[axis]:
                raise InputError(
                    f"{self.script}: the {('width', 'height')[axis]} in --fabric-dims has to be "
                    f"from {needed} to {machine.fabric[axis]}"
                )


Command = Compilation | list[str]
"""A list is a `cs_python` command: the host's Python file, and its arguments."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{self.prog}: cslc: {message}")


def pair(text: str) -> tuple[int, int]:
    first, second = text.split(",")
    return int(first), int(second)


def params(text: str) -> dict[str, int]:
    return {name: int(value, 0) for name, value in (item.split(":") for item in text.split(","))}


def read_commands(folder: Path, arch: str | None) -> list[Command]:
    """The commands of the folder's shell script; of the one for `arch`, if there are several."""
    if not folder.is_dir():
        raise InputError(f"{folder}: not a folder")
    wanted = machine_named(arch).name if arch else None
    found: dict[str, list[Command]] = {}
    for commands in map(_read, sorted(folder.glob("*.sh"))):
        if first := next((each for each in commands if isinstance(each, Compilation)), None):
            is_run = any(isinstance(each, list) for each in commands)
            default: list[Command] = [] if is_run else [["run.py", "--name", first.output]]
            found.setdefault(first.arch, commands + default)
    if not found:
        raise InputError(f"{folder}: no *.sh file here has a cslc command")
    if wanted and wanted not in found:
        raise InputError(f"{folder}: no cslc command here has --arch={wanted}")
    return found[wanted or max(found)]


def _read(script: Path) -> list[Command]:
    commands: list[Command] = []
    for line in read_text(script).replace("\\\n", " ").splitlines():
        if re.match(r"\s*(cslc|cs_python)\s+[^\s#]", line):
            try:
                command, *arguments = shlex.split(line, comments=True)
            except ValueError as error:
                raise InputError(f"{script}: {error}") from None
            commands.append(_compilation(script, arguments) if command == "cslc" else arguments)
    return commands


def _compilation(script: Path, arguments: list[str]) -> Compilation:
    parser = _Parser(str(script), add_help=False, allow_abbrev=False)
    parser.add_argument("--arch", default="wse2")
    parser.add_argument("--params", type=params, action="append", default=[])
    parser.add_argument("--colors", type=params, action="append", default=[])
    parser.add_argument("--fabric-dims", type=pair)
    parser.add_argument("--fabric-offsets", type=pair, default=(0, 0))
    parser.add_argument("--memcpy", action="store_true")
    parser.add_argument("-o", default="out")
    parser.add_argument("--channels", type=int, default=1)
    flags, others = parser.parse_known_args(arguments)
    layouts = [word for word in others if word.endswith(".csl")]
    if len(layouts) != 1:
        parser.error("expected one .csl file")
    return Compilation(
        script=script,
        arch=machine_named(flags.arch).name,
        layout=Path(layouts[0]).as_posix(),
        params={name: value for group in flags.params for name, value in group.items()},
        colors={name: value for group in flags.colors for name, value in group.items()},
        output=flags.o,
        fabric=flags.fabric_dims,
        offsets=flags.fabric_offsets,
        memcpy=flags.memcpy,
        channels=flags.channels,
    )
