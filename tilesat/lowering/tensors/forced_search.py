"""The one program that the `tile` option leaves."""

from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import SSAValue

from tilesat.egraph.engine.run import saturate
from tilesat.egraph.tensors.forced import Request, facts, requests, why_not_tiled
from tilesat.egraph.tensors.sizes import estimated
from tilesat.errors import Infeasible
from tilesat.extract.estimate import estimate, frequency
from tilesat.extract.search import Decision, NoChoice, Output, Plan
from tilesat.extract.tensors.forced import TABLES, tiled_dims
from tilesat.extract.tensors.names import place_of
from tilesat.ir.location import error_at
from tilesat.lowering.tensors.forced import tile_op
from tilesat.options import Options
from tilesat.targets import costs_of

_SWITCHED_OFF = "a forced-tiling rule is switched off, or saturation stopped at a limit"


class ForcedTiling(NoChoice):
    """Raises `Infeasible` unless the rules give every op exactly the loops asked for."""

    def __init__(self, module: ModuleOp, options: Options) -> None:
        self._module, self._noalias = module, options.noalias
        self._requests = requests(module, options.tile or ())
        graph = saturate("tensors", facts(self._requests, options.fast_math), options, keep=TABLES)
        self._dims = tiled_dims(graph)
        for number, request in enumerate(self._requests):
            for dim, size in enumerate(request.sizes):
                if size != 0 and dim not in self._dims[number]:
                    reason = why_not_tiled(request, dim) or _SWITCHED_OFF
                    cause = f"cannot tile dimension {dim}: {reason}"
                    raise Infeasible(str(error_at(request.op, cause)))
        before = estimate(module, options)
        overhead = sum(_overhead(request, options) for request in self._requests)
        super().__init__(before + overhead, tuple(map(_decision, self._requests)))
        self.graphs, self.untouched_cost = [graph], before

    def lower(self, plan: Plan) -> Output:
        values: dict[Any, SSAValue] = {}
        module = self._module.clone(values)
        ops = dict(zip(self._module.walk(), module.walk(), strict=True))
        for number, request in enumerate(self._requests):
            tile_op(ops[request.op], request, self._dims[number], values, self._noalias)
        return Output(module)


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
