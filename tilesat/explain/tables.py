"""Tables, as lists of rows that have the same keys."""

import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from tilesat.api.space import Candidate, Space

Rows = Sequence[Mapping[str, Any]]
WIDTH = 100
_NUMBER = re.compile(r"[-+e0-9.,]*(%| [mun]?s)?")
_IN_CYCLES = re.compile(r"work|L\d misses")


def knob_rows(space: Space, chosen: Candidate) -> list[dict[str, Any]]:
    config = chosen.config
    return [
        {"knob": name, "chosen": str(config.get(name, "")), "choices": " ".join(map(str, choices))}
        for name, choices in space.knobs.items()
    ]


def ranking(top: Sequence[Candidate], chosen: Candidate) -> list[dict[str, Any]]:
    """The cheapest programs, each by how it differs from the chosen one."""
    best, least = chosen.config, max(chosen.cost, 1e-9)
    return [
        {
            "rank": rank,
            "cycles": candidate.cost,
            "vs chosen": f"{max(candidate.cost, 1e-9) / least - 1:+.2%}",
            "differs in": " ".join(
                f"{knob}={value}"
                for knob, value in candidate.config.items()
                if value != best.get(knob)
            )
            or "(chosen)",
        }
        for rank, candidate in enumerate(top, 1)
    ]


def columns(rows: Rows) -> dict[str, bool]:
    """Each column's name, and whether it holds numbers."""
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: all(_NUMBER.fullmatch(cell(row.get(name))) for row in rows) for name in names}


def heading(column: str) -> str:
    """The name of a column, and on a second line its unit, if the name does not say."""
    return f"{column}\n(cycles)" if _IN_CYCLES.fullmatch(column) else column


def cell(value: object) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    if isinstance(value, float) and abs(value) < 100:
        return f"{value:.3g}"
    return f"{value:,.0f}" if _is_number(value) else "" if value is None else str(value)


def table_text(rows: Rows, indent: int = 0) -> str:
    if not rows:
        return ""
    table = Table(box=None, pad_edge=False)
    names = columns(rows)
    for name, is_number in names.items():
        table.add_column(
            Text(heading(name)), justify="right" if is_number else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(cell(row.get(name))) for name in names))
    out = io.StringIO()
    Console(file=out, width=WIDTH - indent, color_system=None).print(table)
    return "".join(f"{' ' * indent}{line.rstrip()}\n" for line in out.getvalue().splitlines())


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
