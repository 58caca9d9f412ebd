"""The one program that the `tile` option leaves."""

from typing import Any, cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilesat.analysis.effects import only_computes
from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.engine.run import saturate
from tilesat.egraph.tensors.forced import Request, facts, requests, why_not_tiled
from tilesat.egraph.tensors.regions import is_in_parallel_loop
from tilesat.egraph.tensors.sizes import estimated
from tilesat.egraph.tensors.stages import is_tensor, strides_of
from tilesat.errors import Infeasible
from tilesat.extract.estimate import estimate, frequency
from tilesat.extract.search import Decision, NoChoice, Output, Plan
from tilesat.extract.tensors.forced import TABLES, tiled_dims
from tilesat.extract.tensors.names import place_of
from tilesat.ir.location import error_at
from tilesat.lowering.nests import overlap
from tilesat.lowering.tensors.forced import Loops, tile_op
from tilesat.options import Options
from tilesat.targets import costs_of

_SWITCHED_OFF = "a forced-tiling rule is switched off, or saturation stopped at a limit"


class ForcedTiling(NoChoice):
    """Raises `Infeasible` unless the rules give every op exactly the loops asked for."""

    def __init__(self, module: ModuleOp, options: Options) -> None:
        self.module, self._noalias = module, options.noalias
        self.requests = requests(module, options.tile or ())
        independent = [
            (number, dim)
            for number, request in enumerate(self.requests)
            for dim in _independent_dims(request, options)
        ]
        known = {**facts(self.requests, options.fast_math), "Independent": independent}
        graph = saturate("tensors", known, options, keep=(*TABLES, "Forall"))
        dims, shared = tiled_dims(graph), {row[:2] for row in graph["Forall"]}
        self.loops = [
            Loops(
                [dim for dim in dims[number] if (number, dim) in shared],
                [dim for dim in dims[number] if (number, dim) not in shared],
            )
            for number in range(len(self.requests))
        ]
        for number, request in enumerate(self.requests):
            for dim, size in enumerate(request.sizes):
                if size != 0 and dim not in dims[number]:
                    reason = why_not_tiled(request, dim) or _SWITCHED_OFF
                    cause = f"cannot tile dimension {dim}: {reason}"
                    raise Infeasible(str(error_at(request.op, cause)))
        before = estimate(module, options)
        overhead = sum(_overhead(request, options) for request in self.requests)
        super().__init__(before + overhead, tuple(map(_decision, self.requests)))
        self.graphs, self.untouched_cost = [graph], before

    def lower(self, plan: Plan) -> Output:
        values: dict[Any, SSAValue] = {}
        module = self.module.clone(values)
        ops = dict(zip(self.module.walk(), module.walk(), strict=True))
        for number, request in enumerate(self.requests):
            tile_op(ops[request.op], request, self.loops[number], values, self._noalias)
        return Output(module)


def _independent_dims(request: Request, options: Options) -> list[int]:
    """The dimensions whose tiles threads may run at once."""
    view, stage = cast(Structured, structured(request.op)), request.stage
    may_race = (
        not all(map(only_computes, stage.body.ops))
        or (overlap.may_overlap(view, options.noalias) and not overlap.can_check(view))
        or any(0 in (strides_of(output) or ()) for output in view.outputs if not is_tensor(output))
    )
    if options.threads == 1 or may_race or is_in_parallel_loop(request.op):
        return []
    dims = range(len(stage.extents))
    return [
        dim
        for dim in dims
        if dim not in stage.ordered_dims
        and stage.extents[dim].static != 1
        and not request.covers(dim)
    ]


def _overhead(request: Request, options: Options) -> float:
    tiles, costs = 1, costs_of(options)
    for size, extent in zip(request.sizes, request.stage.extents, strict=True):
        if isinstance(size, int) and size > 0:
            tiles *= -(-estimated(extent, costs.unknown_extent) // size)
    cycles = options.price("For", {"trips": tiles}, tiles * costs.tile_start)
    return frequency(request.op, costs) * cycles


def _decision(request: Request) -> Decision:
    sizes = [s if isinstance(s, int) else f"%{s.name_hint or 'argument'}" for s in request.sizes]
    return {
        "round": "tensors",
        "at": place_of(request.op),
        "what": f"tiled by {', '.join(map(str, sizes))}, as the tile option asks",
        "rules": ["forced-tiling"],
    }
