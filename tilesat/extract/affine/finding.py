"""The loop nests of the `affine` graph: the outermost that it can read and `tensors` cannot."""

from collections.abc import Iterator
from functools import partial

from xdsl.ir import Operation

from tilesat.egraph.affine.constraints import NotAffine
from tilesat.egraph.tensors.loops import LoopOp
from tilesat.egraph.tensors.regions import Region
from tilesat.extract.affine.nest import AffineNest, TooSmall
from tilesat.extract.affine.search import AffineSearch
from tilesat.extract.tensors.regions import Context, Part, part_of

_MOST_NESTS = 48  # each takes a good part of a second


def affine_nests(context: Context) -> tuple[list[AffineNest], list[tuple[Operation, str]]]:
    """The nests, and each other loop that stays as it is written, with the reason."""
    nests, left = list[AffineNest](), list[tuple[Operation, str]]()
    for op, why in context.survey.unraised:
        if nests and nests[-1].root.is_ancestor(op):
            continue
        is_nested = any(isinstance(inner, LoopOp) for inner in op.regions[0].walk())
        try:
            if len(nests) == _MOST_NESTS:
                raise NotAffine(f"{_MOST_NESTS} nests came before it")
            if not is_nested:
                raise TooSmall
            nests.append(AffineNest(op, context.options_at(op)))
        except TooSmall:
            left.append((op, f"not raised to a structured op: {why}"))
        except NotAffine as reason:
            left.append((op, f"not raised to a structured op: {why}; nor reordered: {reason}"))
    return nests, left


def parts(nests: list[AffineNest], context: Context) -> Iterator[Part]:
    """A search for each nest, and for each region that is in none."""
    survey, within = context.survey, dict[AffineNest, list[Region]]((nest, []) for nest in nests)
    for region in survey.regions:
        if nest := next((nest for nest in nests if nest.root.is_ancestor(region.ops[0])), None):
            within[nest].append(region)
        else:
            yield part_of(region, context)
    for number, (nest, regions) in enumerate(within.items()):
        stages = (s for region in regions for op in region.ops for s in survey.stages.get(op, ()))
        names = [context.names[stage] for stage in stages if stage in context.names]
        name = "nest" if len(nests) == 1 else f"nest_{number + 1}"
        yield AffineSearch(nest, name, partial(_searches, regions, context), names, context)


def _searches(regions: list[Region], context: Context) -> list[Part]:
    return [part_of(region, context) for region in regions]
