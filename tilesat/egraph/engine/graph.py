"""A saturated e-graph as plain data, which needs no egglog and can be pickled."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Row = tuple[Any, ...]
Node = tuple[str, Row]
"""A constructor's name and its arguments: a row of its table, less the class."""
PRIMITIVES = frozenset({"i64", "f64", "String", "bool", "Unit"})


@dataclass(frozen=True)
class Table:
    """A constructor, function or relation.

    A row holds the arguments and then, but for a relation, the result. A column whose sort is not
    in `PRIMITIVES` holds a class number. Those numbers and the order of rows mean nothing, so a
    tie must never be broken by them.
    """

    sorts: tuple[str, ...]
    rows: tuple[Row, ...]
    is_constructor: bool


@dataclass(frozen=True)
class Saturation:
    """How a run went."""

    stop_reason: str  # "saturated", "iteration limit", "node limit" or "time limit"
    growth: tuple[int, ...]  # nodes after loading, then after each iteration
    matches: Mapping[str, int]  # for each rule that was on


@dataclass(frozen=True)
class Provenance:
    """What each rule did. Empty unless the run was traced."""

    made: Mapping[Node, frozenset[str]] = field(default_factory=dict)  # but for the input's nodes
    merged: Mapping[int, frozenset[str]] = field(default_factory=dict)  # by rules that make none

    def rules_behind(self, rows: Iterable[tuple[str, Row]]) -> list[str]:
        """The rules that made these (table, row)s, or showed them equal to something else."""
        found: set[str] = set()
        for table, row in rows:
            found.update(self.made.get((table, row[:-1]), ()), self.merged.get(row[-1], ()))
        return sorted(found)


class Shown(NamedTuple):
    """A node, as `--emit egraph` writes it."""

    label: str
    cycles: float  # without those of its children
    children: tuple[int, ...] | None = None  # if they are not the classes in its row
    is_chosen: bool = False  # known only where one program is extracted, whatever the pins


@dataclass(frozen=True)
class Graph:
    name: str  # its folder in `egraph`
    tables: Mapping[str, Table]
    saturation: Saturation
    provenance: Provenance = field(default_factory=Provenance)
    # What the graph's round knows of it, for `--emit egraph`: the classes that are extracted, and
    # `describe(table, row)`, which is None for a node that cannot be chosen.
    roots: tuple[int, ...] = ()
    describe: Callable[[str, Row], Shown | None] | None = None

    def __getitem__(self, table: str) -> tuple[Row, ...]:
        return self.tables[table].rows
