"""The program before and after, and which lines of each differ.

Ops are compared, and not lines, so that neither a new name nor another syntax counts as a change,
while an op that has left a loop does.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from itertools import takewhile

from xdsl.ir import Operation

from tilesat.ir.location import name_of, where
from tilesat.ir.syntax.printer import ModulePrinter

_LONGEST_LINE = 400  # a longer one holds the elements of a constant
_END_OF_OP = re.compile(r"\s*($|//|[#!]\w+ =|\}(?!\s*(ins|outs)\b))")
_LOOPS = ("scf.for", "scf.while", "scf.forall", "scf.parallel", "affine.for", "affine.parallel")


@dataclass(frozen=True)
class Listing:
    text: str
    marks: dict[int, str]  # "changed" or "hoisted", by the number of the line


def compare(written: str, before: Operation, after: Operation) -> tuple[Listing, Listing]:
    """`written` is the text that `before` was read from, whose lines the decisions name."""
    old, new = ([op for op in root.walk() if op is not root] for root in (before, after))
    for key in _shape_and_origin, _shape:
        same = {op for pair in _paired(old, new, key) for op in pair}
        old, new = ([op for op in ops if op not in same] for ops in (old, new))
    pairs = [pair for key in (_origin, _operand_names) for pair in _paired(old, new, key)]
    hoisted = {op for a, b in pairs if _depth(b) < _depth(a) for op in (a, b)}
    marks = {op: "hoisted" if op in hoisted else "changed" for op in (*old, *new)}

    printer = _NumberingPrinter()
    printer.print_op(after)
    printer.print_string("\n")
    starts = {op: int(where(op).rpartition(":")[2]) for op in before.walk() if where(op)}
    shortened = (_shortened(line) for line in written.split("\n"))
    return _listing("\n".join(shortened), starts, marks), _listing(
        printer.text, printer.lines, marks
    )


class _NumberingPrinter(ModulePrinter):
    def __init__(self) -> None:
        super().__init__(elide=True)
        self.lines: dict[Operation, int] = {}
        self._line, self._counted = 1, 0

    def print_op(self, op: Operation) -> None:
        self._line += sum(piece.count("\n") for piece in self._pieces[self._counted :])
        self.lines[op], self._counted = self._line, len(self._pieces)
        super().print_op(op)


def _listing(text: str, starts: dict[Operation, int], marks: dict[Operation, str]) -> Listing:
    """An op's lines end where the next op begins, or at a gap, a comment or a closing brace."""
    lines, taken, found = ["", *text.split("\n")], set(starts.values()), {}

    def goes_on(number: int) -> bool:
        return number not in taken and not _END_OF_OP.match(lines[number])

    for op, start in starts.items():
        if op in marks:
            for number in start, *takewhile(goes_on, range(start + 1, len(lines))):
                found[number] = marks[op]
    return Listing(text, dict(sorted(found.items())))


def _shortened(line: str) -> str:
    half = _LONGEST_LINE // 2
    return line if len(line) <= _LONGEST_LINE else f"{line[:half]} … {line[-half:]}"


def _paired(
    old: list[Operation], new: list[Operation], key: Callable[[Operation], Hashable]
) -> Iterator[tuple[Operation, Operation]]:
    waiting = defaultdict(list)
    for op in reversed(old):
        waiting[key(op)].append(op)
    for op in new:
        if twins := waiting.get(key(op)):
            yield twins.pop(), op


def _origin(op: Operation) -> Hashable:
    return where(op) or op, op.name


def _operand_names(op: Operation) -> Hashable:
    """A load or a store that has left a loop is a new op, on the same operands but for a value."""
    names = [value.name_hint for value in op.operands[op.name.endswith(".store") :]]
    return (op.name, *names) if names and all(names) else op


def _shape_and_origin(op: Operation) -> Hashable:
    return _shape(op), where(op)


def _shape(op: Operation) -> Hashable:
    sources = [
        value.owner.name if isinstance(value.owner, Operation) else "" for value in op.operands
    ]
    depth = 0 if op.name == "arith.constant" else _depth(op)  # where a constant stands is no change
    return name_of(op), op.result_types, frozenset(op.properties.items()), tuple(sources), depth


def _depth(op: Operation) -> int:
    depth = 0
    while (parent := op.parent_op()) is not None:
        depth, op = depth + (parent.name in _LOOPS or parent.name.startswith("linalg.")), parent
    return depth
