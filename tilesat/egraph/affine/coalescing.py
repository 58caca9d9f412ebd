"""Removing the temporaries that only stand in for a cell of an array.

An accumulator in `iter_args`, whether the input has it or promotion made it, then gives the same
statements as one in memory.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from tilesat.egraph.affine.constraints import System, dims_of, eliminated, tidy
from tilesat.egraph.affine.reading import Cell, Temporary
from tilesat.egraph.affine.solver import Solver
from tilesat.egraph.affine.statements import Statement


def coalesced(
    given: Sequence[Statement], results: Iterable[Cell], solver: Solver
) -> list[Statement]:
    """`results` are read after the nest."""
    kept = {cell.array for cell in results}
    found = [_with_cases(s, [c for c in s.place.cases if not solver.is_empty(c)]) for s in given]
    cells = [s.write for s in given if isinstance(s.write.array, Temporary)]
    cells = [cell for cell in dict.fromkeys(cells) if cell.array not in kept]
    for cell in reversed(cells):
        found = [each for each in _narrowed(found, cell, solver) if each.place.cases]
    for cell in cells:
        if home := _mirrored(found, cell, solver):
            found = [each for each in found if each.write != cell]
        home = home or _source(found, cell, solver) or _destination(found, cell, solver)
        found = [each for each in (_moved(s, cell, home) for s in found) if each] if home else found
    return [replace(each, number=number) for number, each in enumerate(found)]


def _with_cases(statement: Statement, cases: Iterable[System]) -> Statement:
    return replace(statement, place=replace(statement.place, cases=tuple(cases)))


def _reached(statements: Iterable[Statement], depth: int) -> list[System]:
    """The iterations of so many outer loops in which the statements may run."""
    return [eliminated(c, range(depth, s.depth)) for s in statements for c in s.place.cases]


def _contains(outer: System, systems: Iterable[System], solver: Solver) -> bool:
    return all(solver.implies(system, form) for system in systems for form in outer)


def _narrowed(statements: Sequence[Statement], cell: Cell, solver: Solver) -> list[Statement]:
    """Write a temporary only in the iterations that read it, if those have one set of bounds."""
    wanted = _reached((s for s in statements if cell in s.reads), len(cell.indices))
    widest = next((each for each in wanted if _contains(each, wanted, solver)), ())

    def cases(writer: Statement) -> Iterable[System]:
        narrowed = (tidy([*case, *widest]) for case in writer.place.cases if wanted)
        return (case for case in narrowed if not solver.is_empty(case))

    return [_with_cases(s, cases(s)) if s.write == cell else s for s in statements]


def _may_touch(statement: Statement, own: Cell, home: Cell, solver: Solver) -> bool:
    """Within one iteration of the loops that `home` depends on."""
    if own.array is not home.array:
        return False
    gaps = [a - b for a, b in zip(own.indices, home.indices, strict=True)]
    same = [*gaps, *(-gap for gap in gaps)]
    return not all(solver.is_empty([*case, *same]) for case in statement.place.cases)


def _life(statements: Sequence[Statement], cell: Cell) -> range:
    """From its first statement to its last, or to the end of the inner loop that holds that."""
    users, depth = [n for n, s in enumerate(statements) if cell in s.cells], len(cell.indices)
    if not users:
        return range(0)
    around = statements[users[-1]].place.loops[: depth + 1]
    inside = (n for n, s in enumerate(statements) if s.place.loops[: depth + 1] == around)
    return range(users[0], 1 + (max(inside) if len(around) > depth else users[-1]))


def _source(statements: Sequence[Statement], cell: Cell, solver: Solver) -> Cell | None:
    """The cell of which a temporary is a copy, if that keeps its value for as long."""
    writers = [s for s in statements if s.write == cell]
    if len(writers) != 1 or len(writers[0].steps) != 1 or not writers[0].reads:
        return None
    (home,), life = writers[0].reads, [statements[n] for n in _life(statements, cell)]
    if writers[0].depth > len(cell.indices):
        return None
    is_changed = (
        _may_touch(s, s.write, home, solver)
        for s in life[: -1 if life[-1].depth == len(cell.indices) else None]
    )
    return None if any(is_changed) else home


def _destination(statements: Sequence[Statement], cell: Cell, solver: Solver) -> Cell | None:
    """The cell that a temporary's last reader overwrites, if nothing needs that cell meanwhile."""
    life, depth = [statements[n] for n in _life(statements, cell)], len(cell.indices)
    if (
        not life
        or life[-1].depth != depth
        or life[-1].write == cell
        or len(life[-1].place.cases) > 1
    ):
        return None
    home, writers = life[-1].write, [s for s in life if s.write == cell]
    if cell.array.element != life[-1].steps[-1].element:  # type: ignore[union-attr]
        return None
    if not _contains(life[-1].place.cases[0], _reached(writers, depth), solver):
        return None
    touches = [(s, own) for s in life[1:] for own in s.reads] + [(s, s.write) for s in life[:-1]]
    if life[0].depth > depth:
        touches += [(life[0], own) for own in life[0].reads]
    return None if any(_may_touch(s, own, home, solver) for s, own in touches) else home


def _mirrored(statements: Sequence[Statement], cell: Cell, solver: Solver) -> Cell | None:
    """The cell that a temporary equals whenever it is read, as a sum does that each step stores."""
    writers, depth = [n for n, s in enumerate(statements) if s.write == cell], len(cell.indices)
    if not writers or len(statements[writers[-1]].steps) > 1 or not statements[writers[-1]].reads:
        return None
    (home,) = statements[writers[-1]].reads
    if home == cell or any(dim >= depth for index in home.indices for dim in dims_of(index)):
        return None
    stores = [n for n, s in enumerate(statements) if _may_touch(s, s.write, home, solver)]

    def gets_the_same(writer: int) -> bool:
        own = statements[writer]
        if len(own.steps) == 1 and own.reads == (home,):
            return True
        store = max((n for n in stores if n < writer), default=writer)
        changed = {each.write.array for each in statements[store:writer]}
        return (
            (statements[store].write, statements[store].steps) == (home, own.steps)
            and changed.isdisjoint(read.array for read in own.reads)
            and _runs_with(own, statements[store], solver)
        )

    def is_followed(store: int) -> bool:
        user = next((each for each in statements[store + 1 :] if cell in each.cells), None)
        if user is None:
            return statements[store].depth == depth
        return user.write == cell and _runs_with(statements[store], user, solver)

    in_life = (n for n in _life(statements, cell) if n in stores)
    return home if all(map(gets_the_same, writers)) and all(map(is_followed, in_life)) else None


def _runs_with(one: Statement, other: Statement, solver: Solver) -> bool:
    """Whether `other` runs in each iteration in which `one` does."""
    covers = (_contains(case, one.place.cases, solver) for case in other.place.cases)
    return one.place.loops == other.place.loops and any(covers)


def _moved(statement: Statement, cell: Cell, home: Cell) -> Statement | None:
    """The statement with `home` in place of `cell`. None if it then copies a cell to itself."""
    steps = tuple(
        s._replace(data=home) if s.op == "read" and s.data == cell else s for s in statement.steps
    )
    write = home if statement.write == cell else statement.write
    if len(steps) == 1 and steps[0].op == "read" and steps[0].data == write:
        return None
    readers = {home if own == cell else own: op for own, op in statement.readers.items()}
    return replace(statement, write=write, steps=steps, readers=readers)
