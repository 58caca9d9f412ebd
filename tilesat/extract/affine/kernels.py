"""A box as jobs, which `nests` schedules like any other kernel."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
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
    if tree.node.kind == "Box":
        yield tree, tiles
    own = {step.name: size for step, size in zip(tree.node.steps, tree.sizes, strict=False)}
    for child in tree.children:
        yield from boxes_of(child, {**tiles, **own})


def jobs_of(
    box: Tree, name: str, use: Callable[[Cell], Use]
) -> Iterator[tuple[Job, tuple[int, ...]]]:
    """Each job, with the box's dim along each of its loops. `use` gives a cell's address."""
    piece = box.pieces[0]
    steps, written = boxes.merged(box.pieces, box.node.reciprocals)
    extents = {dim: extent_of(dim, piece.hull[dim]) for dim in piece.free}
    changes, stored = boxes.varying(steps), dict[int, tuple[Buffer, tuple[int, ...]]]()

    def job(dims: tuple[int, ...], results: Mapping[Cell | Buffer, int], name: str) -> Job:
        shape, body = tuple(extents[dim] for dim in dims), Table[Step]()
        counts = dict(zip(dims, axes(shape), strict=True))
        values = {dim: first_of(dim, piece.hull[dim]) + counts[dim] for dim in dims}

        def placed(cell: Cell) -> Use:
            buffer, indices = (found := use(cell)).buffer, found.indices
            return Use(buffer, tuple(replaced(index, values) for index in indices))

        def copied(number: int, made: dict[int, int]) -> int:
            if number not in made:
                step = steps[number]
                if number in stored:
                    buffer, own = stored[number]
                    step = Step(
                        "read", (), step.element, Use(buffer, tuple(counts[d] for d in own))
                    )
                elif step.op == "read" and step.data in results:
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
        writes = (Use(r, axes(shape)) if isinstance(r, Buffer) else placed(r) for r in results)
        return Job(-1, shape, tuple(body.items), tuple(writes), yields, name=name)

    for count, number in enumerate(
        boxes.factors(steps, list(written), piece.free) if box.node.factors else ()
    ):
        dims = tuple(sorted(changes[number], key=lambda dim: _walks_rows(steps, number, dim)))
        buffer = Buffer(steps[number].element, tuple(extents[dim] for dim in dims))
        yield job(dims, {buffer: number}, f"{name}_part{count + 1 if count else ''}"), dims
        stored[number] = buffer, dims
    yield job(piece.free, dict[Cell | Buffer, int](written.items()), name), piece.free


def _walks_rows(steps: tuple[Step, ...], number: int, dim: int) -> tuple[bool, int]:
    """Whether a value that the step reads has its rows along this dim. Such a dim goes last."""
    step = steps[number]
    own = step.op == "read" and any(dim in index.terms for index in step.data.indices[-1:])
    return own or any(_walks_rows(steps, n, dim)[0] for n in step.arguments), dim
