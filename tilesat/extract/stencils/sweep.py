"""One sweep over a box: an exchange, what is computed as chunks arrive, and what comes after."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.ir import SSAValue

from tilesat.egraph.stencils.boxes import Box
from tilesat.egraph.stencils.expressions import READ, Column, Expressions
from tilesat.egraph.stencils.ops import COPY
from tilesat.extract.stencils.liveness import Cell, allocate
from tilesat.extract.stencils.routes import SIDES, Slot, route
from tilesat.extract.stencils.terms import HOISTED, SCALAR, Term, Terms

Buffer = SSAValue | Term | Cell
"""A field or a kept temp, a hoisted column, or part of the sweep's own scratch memory."""


@dataclass(frozen=True)
class View:
    """Where the values for the box's points are."""

    buffer: Buffer
    start: int
    """Of the first point: the word within a Cell, and otherwise the z coordinate."""
    is_whole: bool = True
    """Whether it has room for all points. If not, each chunk in turn begins at `start`."""


@dataclass(frozen=True)
class Move:
    """Every PE sends `source` to one neighbour, and gets `target` from the one at `side`."""

    side: str
    source: View
    target: View
    margin: int
    """How many more points than the chunk's are needed, for reads at an offset in z."""
    pitch: int
    """In a multicast, the column of each PE further away goes so many words after `target`."""


@dataclass(frozen=True)
class Step:
    op: str
    result: View
    operands: tuple[View | Term, ...]
    """A Term is a scalar."""


@dataclass(frozen=True)
class Sweep:
    box: Box
    level: int
    chunk: int
    radius: int
    """Of its multicasts, or 0."""
    hops: tuple[tuple[Move, ...], ...]
    on_arrival: tuple[Step, ...]
    at_end: tuple[Step, ...]
    scratch_words: int

    @property
    def depth(self) -> int:
        return self.box.shape[2]

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.on_arrival + self.at_end

    def views(self) -> list[View]:
        found = [view for hop in self.hops for move in hop for view in (move.source, move.target)]
        found += [v for s in self.steps for v in (s.result, *s.operands) if isinstance(v, View)]
        return found

    def scalars(self) -> list[Term]:
        operands = (operand for step in self.steps for operand in step.operands)
        return list(dict.fromkeys(operand for operand in operands if isinstance(operand, Term)))


def is_leaf(term: Term) -> bool:
    return term.op in (READ, SCALAR, HOISTED)


def in_order(roots: Sequence[Term]) -> list[Term]:
    """Operands before their users, and the deepest operand first, which keeps the fewest alive."""
    heights: dict[Term, int] = {}

    def height(term: Term) -> int:
        if term not in heights:
            heights[term] = 0 if is_leaf(term) else 1 + max(map(height, term.operands))
        return heights[term]

    ordered: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in ordered:
            for operand in () if is_leaf(term) else sorted(term.operands, key=height, reverse=True):
                visit(operand)
            ordered[term] = None

    for root in roots:
        visit(root)
    return list(ordered)


class Scheduler:
    """Plans the sweep that assigns each of `outputs` its term."""

    def __init__(
        self,
        table: Expressions,
        box: Box,
        chunk: int,
        radius: int,
        outputs: Sequence[tuple[Buffer, Term]],
        overwritten: Sequence[SSAValue] = (),
    ) -> None:
        self._table, self._box, self._overwritten = table, box, overwritten
        self._depth = box.shape[2]
        terms = in_order([term for _, term in outputs])
        self._reads = {term: self._column(term) for term in terms if term.op == READ}
        self._radius, self._routes = radius, route(self._reads.values(), radius)
        self._chunk = chunk if self._routes.hops else self._depth
        self._views: dict[Term, View] = {}
        self._cells: list[Cell] = []
        roots = [self._assign(buffer, term) for buffer, term in outputs]
        ops = [term for term in in_order(roots) if not is_leaf(term)]
        self._ops = sorted(ops, key=lambda term: not self._arrives(term))
        self._time = {op: len(self._routes.hops) + index for index, op in enumerate(self._ops)}
        self._end_of_chunk = len(self._routes.hops) + sum(map(self._arrives, ops)) - 1
        self._last_use = {operand: self._time[op] for op in self._ops for operand in op.operands}
        if not overwritten:
            self._accumulate_in_outputs(roots)

    def sweep(self, level: int) -> Sweep:
        hops = self._moves()
        steps = [self._step(op) for op in self._ops]
        arriving = sum(map(self._arrives, self._ops))
        first, rest = tuple(steps[:arriving]), tuple(steps[arriving:])
        words = allocate(self._cells)
        return Sweep(self._box, level, self._chunk, self._radius, hops, first, rest, words)

    def _column(self, read: Term) -> Column:
        column: Column = self._table[read.number].leaf
        return column

    def _arrives(self, term: Term) -> bool:
        return term.on_arrival and self._chunk < self._depth

    def _assign(self, buffer: Buffer, term: Term) -> Term:
        """The op that writes to the output: the term's own if it can, and otherwise a copy."""
        if self._clobbers(term):
            if is_leaf(term):
                term = Terms().make(COPY, term, on_arrival=self._is_remote(term))
            term = Terms().make(COPY, term)
        elif is_leaf(term) or term in self._views:
            term = Terms().make(COPY, term, on_arrival=self._is_remote(term))
        self._views[term] = View(buffer, self._box.low[2])
        return term

    def _is_remote(self, term: Term) -> bool:
        return term in self._reads and not Slot.of(self._reads[term]).is_own

    def _clobbers(self, root: Term) -> bool:
        """Whether the last op would overwrite points that it or a later chunk has yet to read."""
        shifted = {
            term
            for term, column in self._reads.items()
            if column.buffer in self._overwritten and column.offset[2]
        }
        if self._arrives(root) or is_leaf(root):
            return bool(shifted)
        return not shifted.isdisjoint(root.operands)

    def _accumulate_in_outputs(self, roots: list[Term]) -> None:
        """An output is free until its last op, so the values that lead up to it can live there."""
        uses = Counter(operand for op in self._ops for operand in set(op.operands))
        for term in roots:
            view = self._views[term]
            while free := [
                t
                for t in term.operands
                if t in self._time and uses[t] == 1 and t not in self._views
            ]:
                term = min(free, key=self._time.__getitem__)
                self._views[term] = view

    def _cell(self, margin: int, first: int, last: int, columns: int = 1) -> View:
        """Scratch memory. What is still read after the last chunk needs a whole column."""
        is_chunked = self._chunk < self._depth
        is_whole = not is_chunked or last > self._end_of_chunk
        if is_chunked and is_whole and first <= self._end_of_chunk:
            first = 0
        cell = Cell(((self._depth if is_whole else self._chunk) + margin) * columns, first, last)
        self._cells.append(cell)
        return View(cell, 0, is_whole)

    def _moves(self) -> tuple[tuple[Move, ...], ...]:
        reach, columns = self._routes.reach, self._radius or 1

        def holder(slot: Slot) -> Slot:
            return slot.nearest if self._radius else slot

        filled = {slot: time for time, hop in enumerate(self._routes.hops) for slot in hop}
        last = dict(filled)
        needs = [(slot.source, time) for slot, time in filled.items()]
        needs += [(holder(Slot.of(c)), self._last_use[term]) for term, c in self._reads.items()]
        for slot, time in needs:
            last[slot] = max(time, last.get(slot, time))
        slots = {s: self._cell(len(reach[s]) - 1, filled[s], last[s], columns) for s in filled}
        pitches = {slot: cast(Cell, slots[slot].buffer).words // columns for slot in slots}

        def view(slot: Slot, dz: int) -> View:
            if slot.is_own:
                return View(slot.buffer, self._box.low[2] + dz)
            held = holder(slot)
            behind = abs(slot.dx - held.dx + slot.dy - held.dy) * pitches[held]
            return View(slots[held].buffer, behind + dz - reach[held].start, slots[held].is_whole)

        def move(slot: Slot) -> Move:
            source, margin = view(slot.source, reach[slot][0]), len(reach[slot]) - 1
            return Move(SIDES[slot.last_step], source, slots[slot], margin, pitches[slot])

        for term, column in self._reads.items():
            self._views[term] = view(Slot.of(column), column.offset[2])
        return tuple(tuple(map(move, hop)) for hop in self._routes.hops)

    def _step(self, op: Term) -> Step:
        operands = tuple(map(self._operand, op.operands))
        if op not in self._views:
            now, last = self._time[op], self._last_use[op]
            self._views[op] = self._reused(operands, now, last) or self._cell(0, now, last)
        return Step(op.op, self._views[op], operands)

    def _operand(self, term: Term) -> View | Term:
        if term.op == HOISTED:
            return View(term, self._box.low[2])
        return term if term.op == SCALAR else self._views[term]

    def _reused(self, operands: Sequence[View | Term], now: int, last: int) -> View | None:
        """An operand that dies here, if the result can take its place point for point."""
        views = [operand for operand in operands if isinstance(operand, View)]
        for view in views:
            cell = view.buffer
            if not isinstance(cell, Cell) or cell.last != now:
                continue
            is_alone = all(other == view for other in views if other.buffer is cell)
            if is_alone and (view.is_whole or last <= self._end_of_chunk):
                cell.last = last
                return view
        return None
