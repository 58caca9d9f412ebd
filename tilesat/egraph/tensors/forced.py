"""The facts of the tiling that the `tile` option forces."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import IndexType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.structured import structured
from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.run import Facts
from tilesat.egraph.tensors.sizes import Sizes
from tilesat.egraph.tensors.slicing import commutes, why_not_sliceable
from tilesat.egraph.tensors.stages import Stage, stage_of
from tilesat.errors import InputError
from tilesat.ir.location import error_at
from tilesat.ir.shapes import shape


@dataclass(frozen=True)
class Request:
    """One op, with a tile size for each of its dimensions."""

    op: Operation
    stage: Stage
    sizes: tuple[int | SSAValue, ...]

    def covers(self, dim: int) -> bool:
        """Whether one tile is known to hold all of a dimension."""
        size, extent = self.sizes[dim], self.stage.extents[dim].static
        return isinstance(size, int) and (size == 0 or (extent is not None and size >= extent))


def requests(module: ModuleOp, tile: Sequence[int | str]) -> list[Request]:
    """Every op that `tile` gives a loop, an op in another's body before that other."""
    ops = [(op, view) for op in module.walk(region_first=True) if (view := structured(op))]
    for name in tile:
        if isinstance(name, str) and ops and not any(_argument(op, name) for op, _ in ops):
            raise InputError(
                f"tile: no function with a linalg op has an index argument {name}; "
                "give its position instead, as in %arg3, if its name ends in _ and a number"
            )
    found = []
    for op, view in ops:
        rank = len(view.is_reduction)
        sizes = [s if isinstance(s, int) else _argument(op, s) or 0 for s in tile[:rank]]
        is_empty = any(0 in shape(operand.type) for operand in op.operands)  # and has no slices
        if any(size != 0 for size in sizes) and not is_empty:
            if (stage := stage_of(view, Sizes())) is None:
                raise error_at(op, "cannot tile it: its tensors or memrefs do not span its loops")
            found.append(Request(op, stage, (*sizes, *[0] * (rank - len(sizes)))))
    return found


def facts(wanted: Sequence[Request], fast_math: bool) -> Facts:
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    for number, request in enumerate(wanted):
        stage = request.stage
        rows["Loops"].append((number, len(request.sizes)))
        ordered = [] if commutes(stage, fast_math) else stage.ordered_dims
        for dim, size in enumerate(request.sizes):
            rows["Spread"].append((number, dim, int(dim in ordered and size != 1)))
            if size == 0:
                rows["Untiled"].append((number, dim))
            elif request.covers(dim):
                rows["OneTile"].append((number, dim))
            elif why_not_sliceable(stage, dim) is None:
                rows["OrderedTiles" if dim in ordered else "FreeTiles"].append((number, dim))
    return rows


def why_not_tiled(request: Request, dim: int) -> str | None:
    """What stops the rules at a dimension that they did not tile, if the op does."""
    if request.covers(dim):
        return None
    if reason := why_not_sliceable(request.stage, dim):
        return f"{reason}; give this dimension the size 0"
    ordered = request.stage.ordered_dims
    earlier = [d for d in ordered if d < dim and request.sizes[d] != 1]
    if dim not in ordered or not earlier:
        return None
    return (
        f"that would reorder its reduction over dimensions {earlier[0]} and {dim}; give dimension "
        f"{earlier[0]} the size 1, or set fast_math if it is a float sum or product"
    )


def _argument(op: Operation, name: str) -> SSAValue | None:
    """The index argument called `name` of the function around `op`."""
    function = op.parent_op()
    while function is not None and not isinstance(function, FuncOp):
        function = function.parent_op()
    if function is None:
        return None
    arguments = function.body.blocks[0].args
    found = [argument for argument in arguments if f"%{argument.name_hint}" == name]
    if not found and (position := re.fullmatch(r"%arg(\d+)", name)):
        found = list(arguments[int(position[1]) :][:1])
    return found[0] if len(found) == 1 and isinstance(found[0].type, IndexType) else None
