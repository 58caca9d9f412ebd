"""How much of each temporary has to exist at once. An axis that a loop has fixed needs one cell."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from tilesat.egraph.affine.constraints import Bounds, Form, bounds, eliminated, tidy
from tilesat.egraph.affine.pieces import start_of
from tilesat.egraph.affine.reading import Temporary
from tilesat.egraph.affine.steps import Step
from tilesat.extract.affine.trees import Tree


@dataclass(frozen=True)
class Axis:
    """Either a tile's `size` cells from `start` on, or all that `limits` allow for its dim."""

    dim: int
    limits: Bounds
    start: Form | None = None
    size: int = 0


@dataclass(frozen=True, eq=False)
class Storage:
    temporary: Temporary
    axes: tuple[Axis, ...]  # those that are left
    owner: Tree | None  # the parallel loop of whose threads each has a copy


def storages(tree: Tree) -> Iterator[Storage]:
    arrays = dict.fromkeys(cell.array for piece in tree.pieces for cell in piece.cells)
    return (_contracted(array, tree) for array in arrays if isinstance(array, Temporary))


def _contracted(temporary: Temporary, tree: Tree) -> Storage:
    """Go inward for as long as each loop's variable follows from the cell.

    No value then outlives one iteration of those loops, so all iterations may use the same cells.
    """
    system, dims = (
        tidy(f for loop in temporary.loops for f in loop.bounds),
        range(len(temporary.loops)),
    )
    axes = {d: Axis(d, bounds(eliminated(system, (o for o in dims if o != d)), d)) for d in dims}
    owner = None
    while tree.node.steps:
        loops = [step for step in tree.node.steps if step.row is not None]
        along = [found for step in loops if (found := _axis_along(temporary, step))]
        if len(along) < len(loops):  # a wavefront's two loops count together, or not at all
            break
        for step, size, (dim, sign, shift) in zip(loops, tree.sizes or (0,), along, strict=False):
            if not size:
                axes.pop(dim, None)
            elif dim in axes:
                start = Form.atom(start_of(step.name)) * sign + shift - (size - 1) * (sign < 0)
                axes[dim] = Axis(dim, axes[dim].limits, start, size)
            owner = tree if tree.node.kind in ("Forall", "Wavefront") else owner
        users = [
            c
            for c in tree.children
            if any(cell.array is temporary for p in c.pieces for cell in p.cells)
        ]
        if len(users) > 1:
            break
        (tree,) = users
    return Storage(temporary, tuple(axes.values()), owner)


def _axis_along(temporary: Temporary, step: Step) -> tuple[int, int, int] | None:
    """The axis whose index is the row times a sign, plus a shift, in every access."""
    users = [p for p in step.before if any(cell.array is temporary for cell in p.cells)]
    for dim in range(len(temporary.loops)):
        for sign in (1, -1):
            gaps = {p.at(Form.atom(dim) - step.row.of(p.statement) * sign).static for p in users}  # type: ignore[union-attr]
            if len(gaps) == 1 and (shift := gaps.pop()) is not None:
                return dim, sign, shift
    return None
