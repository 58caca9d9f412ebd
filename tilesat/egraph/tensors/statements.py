"""The statements of a loop nest, and the proof that each can have the loops to itself.

A statement is a store, or the update of what a loop carries. A carried value gets a home in memory
(the cell that it is stored to anyway, or else a scratch buffer), so every statement reads cells and
writes cells. Running one statement over all its iterations before the next is loop distribution.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, product

from xdsl.ir import Block, Operation, OpResult, SSAValue

from tilesat.analysis.linear import Linear
from tilesat.egraph.tensors.access import steps_are_distinct
from tilesat.egraph.tensors.loops import (
    Access,
    Cell,
    Condition,
    Loop,
    Nest,
    NotRaisable,
    all_run,
)
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.stages import Array, Scratch

_MOST_STATEMENTS = 24


@dataclass(frozen=True)
class Statement:
    loops: tuple[Loop, ...]
    time: int
    writes: tuple[Cell, ...]
    values: tuple[SSAValue, ...]  # what is written to each
    reads: Mapping[SSAValue, Cell]  # the values that it takes from memory
    ops: tuple[Operation, ...]  # that compute `values` from those, in order


def statements(nest: Nest) -> list[Statement]:
    """The statements in program order. Raises `NotRaisable` if they cannot be distributed."""
    if sum(access.is_store for access in nest.accesses.values()) > _MOST_STATEMENTS:
        raise NotRaisable("it has too many statements")
    found = _Splitter(nest).statements
    if not 0 < len(found) <= _MOST_STATEMENTS:
        raise NotRaisable("it has too many statements" if found else "it writes nothing")
    for first, second in combinations(found, 2):
        _check_order(nest, first, second)
    return found


@dataclass(frozen=True)
class _Draft:
    loops: tuple[Loop, ...]
    time: int
    writes: tuple[Cell, ...]
    values: tuple[SSAValue, ...]
    carried: tuple[SSAValue, ...] = ()  # the values that stand for what `writes` hold


class _Splitter:
    def __init__(self, nest: Nest) -> None:
        self._nest = nest
        self._drafts: list[_Draft] = []
        self._loaded: dict[SSAValue, Access] = {
            op.results[0]: at for op, at in nest.accesses.items() if op.results
        }
        self._valid_if: dict[SSAValue, Condition] = {}
        self._stores = [op for op in nest.accesses if not op.results]
        self._accesses: defaultdict[Array, list[Access]] = defaultdict(list)
        for access in nest.accesses.values():
            self._accesses[access.cell.array].append(access)
        chained: set[Loop] = set()
        for loop in nest.loops.values():
            if loop.inits and loop not in chained:
                chained.update(self._add_reduction(loop))
        for store in self._stores:
            self._add_store(store)
        self._add_hoisted()
        self._drafts.sort(key=lambda draft: draft.time)
        self.statements = [self._finish(draft) for draft in self._drafts]

    def _add_store(self, store: Operation) -> None:
        at, value = self._nest.accesses[store], self._nest.resolve(store.operands[0])
        if not self._condition(store) <= all_run(at.loops):
            raise NotRaisable("it holds a store under scf.if")
        self._drafts.append(_Draft(at.loops, at.time, (at.cell,), (value,)))
        # Later statements read the value back instead of computing it again.
        is_computed = isinstance(value, OpResult) and value.op in self._nest.start
        if is_computed and value not in self._loaded and self._covers(at.cell, at.loops):
            stores = (self._nest.accesses[other].cell.array for other in self._stores)
            if sum(array is at.cell.array for array in stores) == 1:
                self._loaded[value] = at

    def _add_reduction(self, loop: Loop) -> list[Loop]:
        """Draft the loop's carried values, and return the loops that pass them straight through."""
        nest, around = self._nest, self._nest.around[loop.op]
        chain = [loop]
        while inner := self._passes_to(chain[-1]):
            chain.append(inner)
        homes = []
        for init, result in zip(loop.inits, loop.op.results, strict=True):
            home = self._home(chain, init, result)
            homes.append(home)
            self._loaded[result] = Access(home, nest.end[loop], around)
            if self._holds(home, init, chain):
                self._valid_if[result] = self._needs(nest.resolve(init))
            else:
                self._drafts.append(_Draft(around, nest.start[loop.op], (home,), (init,)))
        last = chain[-1]
        carried = tuple(last.body.args[1:])
        loops = (*around, *chain)
        self._drafts.append(_Draft(loops, nest.end[last], tuple(homes), last.yielded, carried))
        return chain

    def _passes_to(self, loop: Loop) -> Loop | None:
        yielded = tuple(map(self._nest.resolve, loop.yielded))
        owner = yielded[0].owner
        inner = self._nest.loops.get(owner) if isinstance(owner, Operation) else None
        if inner and inner.inits == loop.body.args[1:] and tuple(inner.op.results) == yielded:
            return inner
        return None

    def _home(self, chain: Sequence[Loop], init: SSAValue, result: SSAValue) -> Cell:
        """The cell that the result is stored to, if it is free meanwhile; else a scratch one."""
        nest, loop = self._nest, chain[0]
        around = nest.around[loop.op]
        for store in self._stores:
            at = nest.accesses[store]
            if nest.resolve(store.operands[0]) is not result or at.loops != around:
                continue
            undisturbed = not any(
                nest.start[loop.op] < other.time < at.time
                and not other.cell.is_apart_from(at.cell, nest.variables)
                for other in self._accesses[at.cell.array]
            )
            condition = self._condition(store) - all_run(around)
            if self._holds(at.cell, init, chain):
                # It must store when the loops run, and else store nothing but what was there.
                is_loaded = self._needs(nest.resolve(init)) <= condition | all_run(around)
                is_home = is_loaded and condition <= all_run(chain)
            else:
                is_home = not condition and self._covers(at.cell, around)
            if undisturbed and is_home:
                self._stores.remove(store)
                return at.cell
        if not self._has_room(around):
            raise NotRaisable("no buffer of a fair size could hold an accumulator")
        return _scratch_cell(result, around, is_result=loop.op is nest.root)

    def _has_room(self, loops: Sequence[Loop]) -> bool:
        """Whether a scratch cell for each iteration takes no more memory than some array does."""
        cells = (access.cell for access in self._nest.accesses.values())
        is_covered = not loops or any(self._covers(cell, loops) for cell in cells)
        return is_covered and all(loop.step == 1 for loop in loops)

    def _add_hoisted(self) -> None:
        """Compute `alpha * a[i, k]` once into scratch, so that a contraction need not redo it."""
        nest = self._nest
        values = {op.results[0] for op in nest.accesses if op.results and op not in nest.conditions}
        for op, around in nest.around.items():
            inner = [value for value in op.operands if nest.is_inside(value)]
            if op.regions or op in nest.accesses or op in nest.conditions or len(op.results) != 1:
                continue
            if not inner or not values.issuperset(inner):
                continue
            values.add(value := op.results[0])
            is_hoisted = any(
                len(nest.around.get(use.operation, ())) > len(around) for use in value.uses
            )
            if (
                is_hoisted
                and len(around) > 1
                and value not in self._loaded
                and self._has_room(around)
            ):
                cell = _scratch_cell(value, around)
                self._drafts.append(_Draft(around, nest.start[op], (cell,), (value,)))
                self._loaded[value] = Access(cell, nest.start[op], around)

    def _condition(self, op: Operation | Block) -> Condition:
        return (
            self._nest.conditions.get(op, frozenset()) if isinstance(op, Operation) else frozenset()
        )

    def _needs(self, value: SSAValue) -> Condition:
        """What must hold for `value` to be what it is read as, not a stand-in from an `else`."""
        return self._valid_if.get(value) or self._condition(value.owner)

    def _holds(self, cell: Cell, value: SSAValue, chain: Sequence[Loop]) -> bool:
        """Whether `value` is what `cell` holds whenever the loops of `chain` begin to run."""
        value, start = self._nest.resolve(value), self._nest.start[chain[0].op]
        at, around = self._loaded.get(value), self._nest.around[chain[0].op]
        if at is None or at.cell != cell or at.loops != around:
            return False
        if not self._needs(value) <= all_run((*around, *chain)):
            return False
        return not any(
            at.time < other.time < start
            and other.is_store
            and not other.cell.is_apart_from(cell, self._nest.variables)
            for other in self._accesses[cell.array]
        )

    @staticmethod
    def _covers(cell: Cell, loops: Sequence[Loop]) -> bool:
        return all(any(loop.variable in index.terms for index in cell.indices) for loop in loops)

    def _finish(self, draft: _Draft) -> Statement:
        """Find what the statement reads and computes."""
        nest = self._nest
        reads = dict(zip(draft.carried, draft.writes, strict=False))
        variables = {loop.variable for loop in draft.loops}
        ops: set[Operation] = set()
        values = tuple(map(nest.resolve, draft.values))
        pending = list(reversed(values))
        while pending:
            value = nest.resolve(pending.pop())
            if value in reads or value in variables or not nest.is_inside(value):
                continue
            if not self._needs(value) <= all_run(draft.loops):
                raise NotRaisable("it uses a value from an scf.if")
            at = self._loaded.get(value)
            if at and at.time < draft.time and at.loops == draft.loops[: len(at.loops)]:
                self._check_unchanged(at, draft)
                reads[value] = at.cell
            elif not isinstance(value, OpResult) or value.op.regions or value.op in nest.accesses:
                raise NotRaisable("a carried value is used while it is being accumulated")
            elif value.op not in ops:
                ops.add(value.op)
                pending.extend(reversed(value.op.operands))
        ordered = tuple(sorted(ops, key=nest.start.__getitem__))
        return Statement(draft.loops, draft.time, draft.writes, values, reads, ordered)

    def _check_unchanged(self, read: Access, draft: _Draft) -> None:
        """The statement will read the cell itself, so it must still hold the same then."""
        deeper = draft.loops[len(read.loops) :]
        until = self._nest.end[deeper[0]] + 1 if deeper else draft.time
        for other in self._drafts:
            if read.time < other.time < until and not all(
                cell.is_apart_from(read.cell, self._nest.variables) for cell in other.writes
            ):
                raise NotRaisable("a cell is overwritten between its load and the use of it")


def _scratch_cell(value: SSAValue, loops: Sequence[Loop], is_result: bool = False) -> Cell:
    scratch = Scratch(
        value.type, tuple(loop.extent for loop in loops), value if is_result else None
    )
    return Cell(scratch, tuple(Linear.atom(loop.variable) - loop.lower for loop in loops))


def _check_order(nest: Nest, first: Statement, second: Statement) -> None:
    """Two statements may share a cell only within one iteration of the loops that they share."""
    shared = [loop for loop in first.loops if loop in second.loops]
    for one, other in _conflicts(first, second):
        if one.is_apart_from(other, nest.variables):
            continue
        fixed: set[SSAValue] = set()
        for mine, theirs in zip(one.indices, other.indices, strict=True):
            variables = [atom for atom in mine.terms if atom in nest.variables]
            loops = [loop for loop in shared if loop.variable in variables]
            if mine == theirs and len(loops) == len(variables) and is_injective(mine, loops):
                fixed.update(loop.variable for loop in loops)
        if any(loop.variable not in fixed for loop in shared):
            raise NotRaisable("its statements depend on each other across iterations")


def _conflicts(first: Statement, second: Statement) -> Iterator[tuple[Cell, Cell]]:
    yield from product(first.writes, (*second.writes, *second.reads.values()))
    yield from product(first.reads.values(), second.writes)


def is_injective(index: Size, loops: Sequence[Loop]) -> bool:
    """Whether `index` tells the iteration of each of `loops`."""
    return steps_are_distinct(
        [(abs(index.terms[loop.variable]) * loop.step, loop.extent.static) for loop in loops]
    )
