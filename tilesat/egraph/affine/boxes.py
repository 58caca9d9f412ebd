"""A box: pieces over one rectangle, whose iterations depend on each other only through sums.

That makes it a structured op, so `nests` can give it cache tiles, packing and vectors. A scan is
one too. Each of its iterations needs only the last few along one dim, and registers carry those.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

from tilesat.egraph.affine.constraints import Form, dims_of, replaced
from tilesat.egraph.affine.dependences import Dependences
from tilesat.egraph.affine.pieces import Piece
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.terms import Step, Table


def is_box(pieces: Sequence[Piece], dependences: Dependences) -> bool:
    if not _is_one_rectangle(pieces):
        return False
    for piece in pieces:
        if summed := summed_dims(piece):
            write = piece.cells[0]
            is_updated = write in map(piece.cell, piece.statement.reads)
            is_shared = any(write in other.cells for other in pieces if other is not piece)
            is_forward = all(direction(piece, dim) > 0 for dim in summed)
            if not is_updated or is_shared or not is_forward or not _is_unskewed(piece):
                return False
    return next(collisions(pieces, dependences), None) is None


def scan_dim(pieces: Sequence[Piece], dependences: Dependences) -> int | None:
    """The dim along which the pieces are a scan, if another is left for the lanes."""
    first, written = pieces[0], {piece.cells[0] for piece in pieces}
    if len(first.free) < 2 or not _is_one_rectangle(pieces) or not _is_unskewed(first):
        return None
    summed = {dim for piece in pieces for dim in summed_dims(piece)}
    for dim in (dim for dim in first.free if summed <= {dim}):
        before = carried(pieces, dim)
        if (before or summed) and written.isdisjoint(before):
            found = collisions(pieces, dependences)
            if all(other.cell(c) in _history(w.cells[0], pieces, dim) for w, other, c in found):
                return dim
    return None


def carried(pieces: Sequence[Piece], dim: int) -> dict[Cell, Cell]:
    """Each cell that holds what an earlier step along `dim` wrote, and its name one step before."""
    writes = (piece.cells[0] for piece in pieces)
    chains = ([write, *_history(write, pieces, dim)] for write in writes)
    return {older: newer for chain in chains for newer, older in pairwise(chain)}


def _history(write: Cell, pieces: Sequence[Piece], dim: int) -> list[Cell]:
    """What it wrote one step ago, two steps ago and so on, for as long as the pieces read that."""
    back, cells = {dim: Form.atom(dim) - direction(pieces[0], dim)}, [write]
    while True:
        cell = Cell(write.array, tuple(replaced(index, back) for index in cells[-1].indices))
        if cell == write or not any(cell in piece.cells for piece in pieces):
            return cells[1:]
        cells.append(cell)


def direction(piece: Piece, dim: int) -> int:
    return piece.statement.place.loops[dim].direction


def _is_one_rectangle(pieces: Sequence[Piece]) -> bool:
    """Whether they share their iterations, and each axis of a write has a dim of its own."""
    shapes = {(p.statement.place.loops, p.position, p.constraints) for p in pieces}
    if len(shapes) > 1 or not pieces[0].free or not pieces[0].is_rectangular:
        return False
    for indices in (piece.cells[0].indices for piece in pieces):
        moving = [dim for index in indices for dim in dims_of(index)]
        if len(moving) > len({*moving}) or any(len(dims_of(index)) > 1 for index in indices):
            return False
    return True


def summed_dims(piece: Piece) -> list[int]:
    moving = {dim for index in piece.cells[0].indices for dim in dims_of(index)}
    return [dim for dim in piece.free if dim not in moving]


def _is_unskewed(piece: Piece) -> bool:
    return all(not dims_of(form) or n in piece.free for n, form in enumerate(piece.position))


def collisions(
    pieces: Sequence[Piece], dependences: Dependences
) -> Iterator[tuple[Piece, Piece, Cell]]:
    """Each piece that writes what a piece reaches through another cell, and that cell."""
    for writer, other in product(pieces, pieces):
        write = writer.statement.write
        for cell in (cell for cell in other.statement.cells if cell.array is write.array):
            is_same = other.cell(cell) == writer.cells[0]
            if not is_same and dependences.may_meet(writer, write, other, cell):
                yield writer, other, cell


def crossings(piece: Piece, dependences: Dependences) -> list[Form]:
    """Where a statement overwrites what all of its iterations read, as d[i, j] does d[i, k]."""
    found = []
    for _, _, cell in collisions([piece], dependences):
        pairs = zip(piece.cells[0].indices, piece.cell(cell).indices, strict=True)
        gaps = [(mine, theirs) for mine, theirs in pairs if mine != theirs]
        if len(gaps) != 1 or dims_of(gaps[0][1]) or len(dims_of(gaps[0][0])) != 1:
            return []
        found.append(gaps[0][0] - gaps[0][1])
    return list(dict.fromkeys(found))


def merged(pieces: Sequence[Piece], reciprocals: bool) -> tuple[tuple[Step, ...], dict[Cell, int]]:
    """The steps of one iteration, and the one that ends up in each cell."""
    steps, written = Table[Step](), dict[Cell, int]()
    for piece in pieces:
        numbers: list[int] = []
        divisions = invariant_divisions(piece) if reciprocals else ()
        for at, step in enumerate(piece.statement.steps):
            step = step._replace(arguments=tuple(numbers[n] for n in step.arguments))
            if step.op in ("read", "index"):
                step = step._replace(
                    data=(piece.cell if step.op == "read" else piece.at)(step.data)
                )
            if at in divisions:
                one = steps.number(Step("number", (), step.element, "1.0"))
                inverse = steps.number(step._replace(arguments=(one, step.arguments[1])))
                step = Step("arith.mulf", (step.arguments[0], inverse), step.element)
            is_known = step.op == "read" and step.data in written
            numbers.append(written[step.data] if is_known else steps.number(step))
        written[piece.cells[0]] = numbers[-1]
    return tuple(steps.items), written


def varying(steps: Sequence[Step]) -> list[frozenset[int]]:
    """For each step, the dims along which its value changes."""
    found: list[frozenset[int]] = []
    for step in steps:
        forms = step.data.indices if step.op == "read" else [step.data] * (step.op == "index")
        own = frozenset(dim for form in forms for dim in dims_of(form))
        found.append(own.union(*(found[n] for n in step.arguments)))
    return found


def invariant_divisions(piece: Piece) -> list[int]:
    """The steps whose divisor is the same throughout the nest, or else throughout the piece."""
    steps, found = piece.statement.steps, []
    changes = varying(steps)
    moving = {dim for dim, form in enumerate(piece.position) if dims_of(form)}
    for number, step in enumerate(steps):
        if step.op == "arith.divf" and scalars.bytes_of(step.element) >= 4:
            above, below = (changes[n] for n in step.arguments)
            if above and (not below or (above & moving and not below & moving)):
                found.append(number)
    return found


def factors(steps: Sequence[Step], writes: Sequence[Cell], free: Sequence[int]) -> list[int]:
    """The steps that are worth storing first, as alpha * a[i, k] is for a sum over i, j and k."""
    changes, found = varying(steps), set[int]()
    is_ready: list[bool] = []
    for step in steps:
        is_output = step.op == "read" and step.data in writes
        is_ready.append(not is_output and all(is_ready[n] for n in step.arguments))
    is_partial = [
        ready and 1 < len(dims) < len(free) for ready, dims in zip(is_ready, changes, strict=True)
    ]
    for number, step in enumerate(steps):
        if not is_partial[number]:
            found.update(n for n in step.arguments if is_partial[n] and steps[n].arguments)
    return sorted(found)
