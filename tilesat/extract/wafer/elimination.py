"""Minimizing a sum of tables over a few variables each, by eliminating one variable at a time.

It is exact while the tables that this makes stay small, as they do for programs that are nearly
chains. Beyond that, a variable's tables are minimized in groups (Dechter's mini-buckets).
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_LARGEST_TABLE = 400_000


class Table(NamedTuple):
    variables: tuple[int, ...]
    """In rising order, one for each axis."""
    values: NDArray[np.float64]


def minimize(sizes: Sequence[int], tables: Sequence[Table]) -> list[int]:
    """A value below its size for each variable. Among equals, the lowest."""
    touching: dict[int, dict[int, Table]] = {variable: {} for variable in range(len(sizes))}

    def add(table: Table) -> None:
        for variable in table.variables:
            touching[variable][id(table)] = table

    def size(group: Sequence[Table]) -> int:
        return prod(sizes[v] for v in {v for table in group for v in table.variables})

    for table in tables:
        add(table)
    buckets = []
    while touching:
        variable = min(touching, key=lambda v: size(list(touching[v].values())))
        bucket = list(touching.pop(variable).values())
        buckets.append((variable, bucket))
        groups: list[list[Table]] = []
        for table in bucket:
            for other in set(table.variables) - {variable}:
                del touching[other][id(table)]
            fitting = next((g for g in groups if size([*g, table]) <= _LARGEST_TABLE), None)
            if fitting is None:
                groups.append([table])
            else:
                fitting.append(table)
        for group in groups:
            add(_eliminated(variable, group, sizes))

    chosen = [0] * len(sizes)
    for variable, bucket in reversed(buckets):
        rows = [
            table.values[
                tuple(slice(None) if v == variable else chosen[v] for v in table.variables)
            ]
            for table in bucket
        ]
        chosen[variable] = int(np.argmin(sum(rows, np.zeros(sizes[variable]))))
    return chosen


def _eliminated(variable: int, group: Sequence[Table], sizes: Sequence[int]) -> Table:
    every = sorted({v for table in group for v in table.variables})
    shaped = [t.values.reshape([sizes[v] if v in t.variables else 1 for v in every]) for t in group]
    least = sum(shaped[1:], shaped[0]).min(axis=every.index(variable))
    return Table(tuple(v for v in every if v != variable), least)
