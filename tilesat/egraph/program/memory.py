"""Loads and stores as chains of states, one chain for each cell.

A cell is open while we know its state. An access that may touch it flushes it, which asks for its
stores to have really happened; a write that may touch it also closes it. A loop or a branch carries
the cells that only it writes, so each is its own chain and no rule has to look past other stores.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

from xdsl.ir import Operation

from tilesat.analysis.aliases import Buffer, Kind
from tilesat.analysis.indices import Indices
from tilesat.egraph.program.cells import Access, Cell, Cells
from tilesat.egraph.program.footprint import Footprint
from tilesat.egraph.program.nodes import ANYWHERE, Nodes
from tilesat.egraph.program.outline import Outline, Point, Scope, Statement, Step
from tilesat.egraph.program.places import Part
from tilesat.egraph.program.values import is_inside


@dataclass(frozen=True)
class _Open:
    access: Access
    state: int
    is_dirty: bool  # nothing has asked for its last stores yet
    safe: Point | None  # a point under which its address is known to be valid


@dataclass
class Carried:
    """A cell that a statement writes, and that nothing else in the statement may write."""

    access: Access
    number: int
    before: _Open
    guard: Point | None = None  # it is touched in the statement if, and only if, this is reached
    stores: Point | None = None  # the same for being stored to


class Memory:
    def __init__(self, nodes: Nodes, outline: Outline, indices: Indices, cells: Cells) -> None:
        self._nodes, self._outline, self._indices = nodes, outline, indices
        self._cells: dict[Cell, _Open] = {}
        self._open, self._dirty = Footprint(cells), Footprint(cells)
        self._trail: list[tuple[Cell, _Open | None]] = []  # to undo what an arm did
        self._addresses: dict[Operation, int] = {}
        self.found = nodes.add("Found")
        self.flushes: list[int] = []
        self.blocked: list[tuple[Access, Access]] = []  # an invariant access, and what pins it
        self._last_read: dict[Buffer, int] = {}
        self._freed: set[Buffer] = set()
        for step in outline.steps.values():
            for access in step.accesses:
                if not access.is_write:
                    self._last_read[access.buffer] = max(
                        step.id, self._last_read.get(access.buffer, 0)
                    )
                if step.op.name == "memref.dealloc":
                    self._freed.add(access.buffer)

    def load(self, step: Step, address: int) -> tuple[int, int]:
        """The node of a load, and its floor."""
        (access,), nodes = step.accesses, self._nodes
        before = self._reach(step, address)
        guard = ANYWHERE if self._is_always_safe(step) else step.point.id
        floor = self.floor(step, access)
        home = max(floor, nodes.foreseen[guard], nodes.home[address])
        value = nodes.add("Load", step.id, guard, before.state, address, home=home)
        nodes.fact("Floor", step.id, floor)
        state = nodes.add("Seen", step.id, before.state, value)
        self._set(replace(before, state=state, safe=before.safe or step.point))
        return value, floor

    def store(self, step: Step, address: int, value: int) -> int:
        before = self._reach(step, address)
        state = self._nodes.add("Store", step.id, before.state, address, value)
        self._set(replace(before, state=state, is_dirty=True, safe=before.safe or step.point))
        return state

    def floor(self, step: Step, access: Access) -> int:
        """The outermost scope that `step` can move to without passing a write to its cell."""
        scope = step.scope
        while (statement := scope.statement) is not None:
            if statement.writes and (blocker := statement.writes.touching(access)):
                is_loop = statement.form in ("for", "while")
                if (
                    is_loop
                    and self._is_invariant(access, statement)
                    and blocker.cell != access.cell
                ):
                    self.blocked.append((access, blocker))
                break
            scope = statement.scope
        return scope.id

    def touch(self, access: Access, at: Step, keeps_own: bool = True) -> None:
        """Flush the cells that `access` may touch, and close them if it writes."""
        found = list((self._open if access.is_write else self._dirty).others(access))
        if not keeps_own and access.cell in self._cells:
            found.append(access)
        for other in found:
            cell = cast(Cell, other.cell)
            self._flush(cell, at.id, at.scope)
            if access.is_write:
                self._put(cell, None)

    def enter(self, statement: Statement) -> list[Carried]:
        """Ready the open cells for a statement, and find those that it carries."""
        writes, owned = statement.writes, []
        for access in statement.reads or ():
            self.touch(access, statement)
        for access in writes or ():
            is_carried = statement.form in ("for", "while", "if")
            is_carried = is_carried and self._is_invariant(access, statement)
            if is_carried and writes and (blocker := next(writes.others(access), None)):
                is_carried = False
                if statement.form != "if":
                    self.blocked.append((access, blocker))
            self.touch(access, statement, keeps_own=is_carried)
            if is_carried:
                owned.append(access)
        carried = [Carried(a, next(self._nodes.tables.ids), self._current(a)) for a in owned]
        if carried and statement.form != "if":
            self._find_guards(statement, carried)
        return carried

    def begin(self, carried: list[Carried], states: list[int] | None = None) -> int:
        """Start an arm, in which the carried cells have `states`, or else those they had before."""
        mark = len(self._trail)
        for i, cell in enumerate(carried):
            state = cell.before.state if states is None else states[i]
            self._set(_Open(cell.access, state, True, cell.guard or cell.before.safe))
        return mark

    def states(self, carried: list[Carried]) -> list[int]:
        return [self._current(cell.access).state for cell in carried]

    def settle(self, mark: int, carried: list[Carried], at: int, scope: Scope) -> None:
        """Flush what an arm has stored to cells that its statement does not carry."""
        kept = {cell.access.cell for cell in carried}
        for cell in dict(self._trail[mark:]):
            if cell in self._cells and cell not in kept:
                self._flush(cell, at, scope)

    def end(self, mark: int, carried: list[Carried], at: int, scope: Scope) -> None:
        """Settle an arm, and forget all that it did."""
        self.settle(mark, carried, at, scope)
        for cell, old in dict(reversed(self._trail[mark:])).items():
            self._put(cell, old)
        del self._trail[mark:]

    def leave(self, statement: Statement, carried: list[Carried], states: list[int]) -> None:
        """Give the carried cells their states after a statement, and tell the rules about them."""
        for cell, state in zip(carried, states, strict=True):
            self._set(replace(cell.before, state=state, is_dirty=True))
            if statement.form == "if":
                continue
            step = self._outline.steps[cell.access.op]
            if self._is_always_safe(step):
                guard = ANYWHERE
            elif cell.guard is not None:
                guard = cell.guard.id
            else:
                continue
            self._nodes.fact("in-Carries", cell.number, guard, self._addresses[step.op])
            if statement.reads and (blocker := next(statement.reads.others(cell.access), None)):
                self.blocked.append((cell.access, blocker))
            elif (
                cell.stores
                and self._nodes.foreseen.get(cell.stores.id, statement.id) < statement.id
            ):
                self._nodes.fact("AlwaysStores", cell.number, cell.stores.id)
            else:
                self._nodes.fact("SometimesStores", cell.number)

    def _is_invariant(self, access: Access, statement: Statement) -> bool:
        depth = self._indices.depth_of_block(statement.op.parent)
        return access.cell is not None and access.cell.depth <= depth

    def _is_always_safe(self, step: Step) -> bool:
        buffer = step.accesses[0].buffer
        is_there = (
            buffer.kind in (Kind.PRIVATE, Kind.GLOBAL, Kind.CONSTANT) and buffer not in self._freed
        )
        part = cast(Part, step.part)
        return is_there and part.container is buffer.value and is_inside(part, self._indices)

    def _reach(self, step: Step, address: int) -> _Open:
        self._addresses[step.op] = address
        self.touch(step.accesses[0], step)
        return self._current(step.accesses[0])

    def _current(self, access: Access) -> _Open:
        return self._cells.get(cast(Cell, access.cell)) or _Open(access, self.found, False, None)

    def _flush(self, cell: Cell, at: int, scope: Scope) -> None:
        current = self._cells[cell]
        if not current.is_dirty:
            return
        self.flushes.append(self._nodes.add("Flush", at, current.state))
        self._set(replace(current, is_dirty=False))
        if cell.buffer.kind is Kind.PRIVATE:
            since = at  # a later iteration comes back to the start of any loop around it
            while scope.statement is not None:
                since = since if scope.statement.form == "if" else scope.statement.id
                scope = scope.statement.scope
            if self._last_read.get(cell.buffer, 0) < since:
                self._nodes.fact("in-Unread", self.flushes[-1])

    def _set(self, current: _Open) -> None:
        self._put(cast(Cell, current.access.cell), current)

    def _put(self, cell: Cell, new: _Open | None) -> None:
        old = self._cells.pop(cell, None)
        self._trail.append((cell, old))
        if new is None:
            self._open.discard(cell)
        else:
            self._cells[cell] = new
            self._open.add(new.access)
        if new is not None and new.is_dirty:
            self._dirty.add(new.access)
        elif old is not None and old.is_dirty:
            self._dirty.discard(cell)

    def _find_guards(self, statement: Statement, carried: list[Carried]) -> None:
        touched: dict[Cell | None, list[Point]] = defaultdict(list)
        stored: dict[Cell | None, list[Point]] = defaultdict(list)
        for step in _steps_in(statement):
            for access in step.accesses:
                touched[access.cell].append(step.point)
                if access.is_write:
                    stored[access.cell].append(step.point)
        for cell in carried:
            cell.guard = cell.before.safe or _common(touched[cell.access.cell])
            cell.stores = _common(stored[cell.access.cell])


def _steps_in(statement: Statement) -> Iterator[Step]:
    pending = [statement]
    while pending:
        for arm in pending.pop().arms:
            yield from arm.steps
            pending += [step for step in arm.steps if isinstance(step, Statement)]


def _common(points: list[Point]) -> Point | None:
    """A point that is reached exactly when one of `points` is."""
    found, pending = set(points), list(points)
    while pending:
        branch = pending.pop().scope.statement
        is_branch = branch is not None and branch.form == "if" and branch.point not in found
        if branch and is_branch and all(arm.entry in found for arm in branch.arms):
            found.add(branch.point)
            pending.append(branch.point)
    first = min(found, key=lambda point: point.id)
    return first if all(first.encloses(point.id) for point in found) else None
