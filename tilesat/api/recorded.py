"""The `records` option: measured schedules take the place of the cost model's."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilesat.api import report
from tilesat.api.advice import pins_for
from tilesat.api.source import Source, digest
from tilesat.errors import Infeasible, InputError
from tilesat.extract.nests.pins import KNOB
from tilesat.extract.search import Decision, Plan, Search
from tilesat.extract.tensors.names import place_of
from tilesat.ir.printing import to_text
from tilesat.options import Choice, Config, Options
from tilesat.records import log
from tilesat.records.kernels import Planned, kernels_of
from tilesat.records.matching import Records
from tilesat.records.signatures import Signature
from tilesat.stored import Advice
from tilesat.text import read_text

_OF_A_SCHEDULE = re.compile(rf".*\.(?:{KNOB})")


def log_header(source: Source, options: Options) -> dict[str, Any]:
    """What a log says of its program. The outline leaves out comments, layout and weights."""
    header = report.setting(source, options)
    header["source"]["outline"] = digest(to_text(source.parse(options), elide=True))
    return header


class Recorded:
    def __init__(self, source: Source, options: Options, search: Search) -> None:
        self._search, self._notes, logs = search, list[Decision](), []
        self._own: Config = {}  # from a log of this very program
        header = log_header(source, options)
        for path in map(Path, options.records):
            if not read_text(path).strip() or (found := log.read(path)) is None:
                continue
            differences = log.differences(path, found.header, header)
            if "target" in differences:
                self._unused(path, "it was measured for another target")
                continue
            logs.append(found)
            has_kernels = any(trial.kernels for trial in found.trials)
            if not differences and (best := found.best()):
                self._take_own(best.config, has_kernels)
            elif differences and not has_kernels:
                self._unused(path, "it names no kernels, and is of another program or options")
        self.records = Records(logs)
        self._found: dict[Signature, tuple[Config, Signature] | None] = {}

    def _unused(self, path: Path, why: str) -> None:
        what = f"its records are not used: {why}"
        self._notes.append({"round": "records", "at": str(path), "what": what, "blocked": True})

    def _take_own(self, config: Config, has_kernels: bool) -> None:
        """Kernels' records say nothing of fusion, and an early log has no such records."""
        kept = Advice(
            (k, v) for k, v in config.items() if not (has_kernels and _OF_A_SCHEDULE.fullmatch(k))
        )
        with suppress(Infeasible, InputError):
            self._own = pins_for(self._search, kept)

    def best(self, pins: Config) -> Plan:
        """The plan under `pins`, in which each kernel that they leave free has its record."""
        plan = self._search.best(pins := pins or self._own)
        more: dict[str, Choice] = {}
        notes = list(self._notes)
        for kernel, schedule, measured in self._matches(plan, pins):
            more |= kernel.pins(schedule)
            shape = "×".join(str(extent or "?") for extent in measured.extents)
            whose = "it" if measured == kernel.signature else f"the near shape {shape}"
            what = f"{kernel.name}: its schedule is the fastest that was measured for {whose}"
            notes.append({"round": "records", "at": place_of(kernel.ops[0]), "what": what})
        plan = self._search.best({**pins, **more}) if more else plan
        return replace(plan, decisions=(*plan.decisions, *notes))

    def _matches(self, plan: Plan, pins: Config) -> Iterator[tuple[Planned, Config, Signature]]:
        for kernel in kernels_of(plan):
            if kernel.has_knobs and not kernel.own(pins):
                if (key := kernel.signature) not in self._found:
                    self._found[key] = self.records.schedule(key, kernel.search)
                if found := self._found[key]:
                    yield kernel, *found
