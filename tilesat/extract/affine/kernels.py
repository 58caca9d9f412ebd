"""A box as jobs, which `nests` schedules like any other kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.constraints import Bounds, Form, replaced
from tilesat.egraph.affine.pieces import end_of, start_of
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.tensors.access import axes
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.affine.trees import Tree
from tilesat.extract.tensors.jobs import Buffer, Job, Use


class First(NamedTuple):
    """An atom for the first value of a dim of the box that is running."""

    dim: int


class Extent(NamedTuple):
    dim: int
    of: str = "box"  # so that it differs from `First`


def first_of(dim: int, limits: Bounds) -> Size:
    is_plain = len(limits.lower) == 1 and limits.lower[0].terms[dim] == 1
    return Form.atom(dim) - limits.lower[0] if is_plain else Size.atom(First(dim))


def extent_of(dim: int, limits: Bounds) -> Size:
    is_single = len(limits.lower) == len(limits.upper) == 1
    return (
        Size(length)
        if is_single and (length := longest(dim, limits, {}))
        else Size.atom(Extent(dim))
    )


def longest(dim: int, limits: Bounds, tiles: Mapping[str, int]) -> int | None:
    """The most values that a dim can take, inside tile loops of these names and sizes."""
    ends = {end_of(name): Form.atom(start_of(name)) + size for name, size in tiles.items()}
    pairs = (a + b for a, b in product(*limits) if a.terms[dim] == 1)
    gaps = (gap.substitute(lambda atom: ends.get(atom) or Form.atom(atom)) for gap in pairs)
    return min((gap.constant + 1 for gap in gaps if not gap.terms), default=None)


def boxes_of(tree: Tree, tiles: Mapping[str, int]) -> Iterator[tuple[Tree, Mapping[str, int]]]:
    """Each box, with the size of each tile loop around it."""
    if tree.node.is_kernel:
        yield tree, tiles
    own = {step.name: size for step, size in zip(tree.node.steps, tree.sizes, strict=False)}
    for child in tree.children:
        yield from boxes_of(child, {**tiles, **own})


def jobs_of(
    box: Tree, name: str, use: Callable[[Cell], Use]
) -> Iterator[tuple[Job, tuple[int, ...]]]:
    """Each job, with the box's dim along each of its loops. `use` gives a cell's address."""
    piece, along = box.pieces[0], box.node.along
    steps, written = boxes.merged(box.pieces, box.node.reciprocals)
    extents = {dim: extent_of(dim, piece.hull[dim]) for dim in piece.free}
    stored: dict[int, Buffer] = {}  # the steps whose values an earlier job has left in a buffer
    layouts: dict[Buffer, tuple[int, ...]] = {}

    def value(dim: int, count: Size) -> Size:
        is_backward = dim == along and boxes.direction(piece, dim) < 0
        return first_of(dim, piece.hull[dim]) + (extents[dim] - 1 - count if is_backward else count)

    def job(dims: tuple[int, ...], results: Mapping[Cell | Buffer, int], name: str) -> Job:
        shape, body = tuple(extents[dim] for dim in dims), Table[Step]()
        counts = dict(zip(dims, axes(shape), strict=True))
        values = {dim: value(dim, counts.get(dim, Size())) for dim in piece.free}

        def placed(cell: Cell | Buffer) -> Use:
            if isinstance(cell, Buffer):
                return Use(cell, tuple(counts[dim] for dim in layouts[cell]))
            buffer, indices = (found := use(cell)).buffer, found.indices
            return Use(buffer, tuple(replaced(index, values) for index in indices))

        def copied(number: int, made: dict[int, int]) -> int:
            if number not in made:
                step = steps[number]
                if number in stored:
                    step = Step("read", (), step.element, stored[number])
                if step.op == "read" and step.data in results:
                    step = step._replace(op="old", data=list(results).index(step.data))
                elif step.op in ("read", "index"):
                    is_read = step.op == "read"
                    step = step._replace(
                        data=placed(step.data) if is_read else replaced(step.data, values)
                    )
                arguments = tuple(copied(n, made) for n in step.arguments)
                made[number] = body.number(step._replace(arguments=arguments))
            return made[number]

        made: dict[int, int] = {}
        yields = tuple(copied(number, made) for number in results.values())
        writes = tuple(map(placed, results))
        return Job(-1, shape, tuple(body.items), writes, yields, name=name)

    def storing(numbers: Sequence[int], dims: tuple[int, ...], name: str) -> Job:
        own = {n: Buffer(steps[n].element, tuple(extents[dim] for dim in dims)) for n in numbers}
        layouts.update(dict.fromkeys(own.values(), dims))
        first = job(dims, {buffer: number for number, buffer in own.items()}, name)
        stored.update(own)
        return first

    factors = boxes.factors(steps, list(written), piece.free) if box.node.factors else []
    for count, number in enumerate(factors):
        changes = boxes.varying(steps)[number]
        dims = tuple(sorted(changes, key=lambda dim: _walks_rows(steps, number, dim)))
        yield storing([number], dims, f"{name}_part{count + 1 if count else ''}"), dims
    results = dict[Cell | Buffer, int](written.items())
    if along is not None and (carried := boxes.carried(box.pieces, along)):
        reads = {s.data: n for n, s in enumerate(steps) if s.op == "read" and s.data in carried}
        dims, newest = tuple(dim for dim in piece.free if dim != along), reads | written
        yield storing(list(reads.values()), dims, f"{name}_init"), dims
        results |= {stored[number]: newest[carried[cell]] for cell, number in reads.items()}
    yield job(piece.free, results, name), piece.free


def _walks_rows(steps: tuple[Step, ...], number: int, dim: int) -> tuple[bool, int]:
    """Whether a value that the step reads has its rows along this dim. Such a dim goes last."""
    step = steps[number]
    own = step.op == "read" and any(dim in index.terms for index in step.data.indices[-1:])
    return own or any(_walks_rows(steps, n, dim)[0] for n in step.arguments), dim
