"""What is chosen from the `stencils` graph: a stage's results as terms."""

import zlib
from dataclasses import dataclass
from typing import Any

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.stencils.expressions import READ, Expressions
from tilesat.egraph.stencils.program import Kernel

SCALAR, HOISTED = "scalar", "hoisted"


@dataclass(frozen=True, eq=False)
class Term:
    """A chosen node. Within one selection, equal terms are the same object."""

    op: str
    """A key of `ARITHMETIC`, or READ, SCALAR or HOISTED."""
    operands: tuple["Term", ...]
    number: int
    """The expression of a READ or a SCALAR."""
    level: int
    """Where an op or a SCALAR is computed, and where the operand of HOISTED is."""
    on_arrival: bool
    digest: int
    """Stands for the whole structure, and breaks ties."""
    source: tuple[str, Row] | None
    """The table and row of the graph that it was made from."""


class Terms:
    """Makes terms, each once."""

    def __init__(self) -> None:
        self._made: dict[tuple[Any, ...], Term] = {}

    def make(
        self,
        op: str,
        *operands: Term,
        number: int = 0,
        level: int = 0,
        on_arrival: bool = False,
        source: tuple[str, Row] | None = None,
    ) -> Term:
        key = (op, operands, number, level, on_arrival)
        if key not in self._made:
            text = f"{op} {[operand.digest for operand in operands]} {key[2:]}"
            self._made[key] = Term(*key, zlib.crc32(text.encode()), source)
        return self._made[key]


def as_written(table: Expressions, kernel: Kernel, on_arrival: bool) -> list[Term]:
    """The stage's results, op for op as the input has them."""
    terms, level = Terms(), len(kernel.enclosing)
    made: dict[int, Term] = {}
    for number in table.reachable(*kernel.results):
        entry = table[number]
        if entry.op == READ or not entry.is_column:
            made[number] = terms.make(
                READ if entry.is_column else SCALAR, number=number, level=level
            )
        else:
            operands = [made[operand] for operand in entry.operands]
            made[number] = terms.make(entry.op, *operands, level=level, on_arrival=on_arrival)
    return [made[result] for result in kernel.results]
