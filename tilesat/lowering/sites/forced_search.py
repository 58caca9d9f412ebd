"""The one program that the `tile` option leaves."""

from collections.abc import Mapping, Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from tilesat.egraph.engine.run import saturate
from tilesat.egraph.sites.forced import Request, facts, requests, why_not_tiled
from tilesat.egraph.sites.stages import assumed
from tilesat.errors import Infeasible
from tilesat.extract.estimate import frequency
from tilesat.extract.search import Decision
from tilesat.extract.sites.forced import TABLES, tiled_dims
from tilesat.ir.location import error_at
from tilesat.lowering.sites.forced import tile_op
from tilesat.lowering.sites.names import place_of
from tilesat.options import Options
from tilesat.targets import costs_of

_CYCLES_TO_START_A_TILE = 10.0
_SWITCHED_OFF = "a forced-tiling rule is switched off, or saturation stopped at a limit"


class ForcedTiling:
    """Raises `Infeasible` unless the rules give every op exactly the loops asked for."""

    def __init__(self, module: ModuleOp, tile: Sequence[int | str], options: Options) -> None:
        self._requests = requests(module, tile)
        self.graph = saturate(
            "sites", facts(self._requests, options.fast_math), options, keep=TABLES
        )
        self._dims = tiled_dims(self.graph)
        for site, request in enumerate(self._requests):
            for dim, size in enumerate(request.sizes):
                if size != 0 and dim not in self._dims[site]:
                    reason = why_not_tiled(request, dim) or _SWITCHED_OFF
                    cause = f"cannot tile dimension {dim}: {reason}"
                    raise Infeasible(str(error_at(request.op, cause)))
        self.decisions = tuple(map(_decision, self._requests))
        self.overhead = sum(_overhead(request, options) for request in self._requests)

    def lower(self, ops: Mapping[Operation, Operation], copies: dict[SSAValue, SSAValue]) -> None:
        for site, request in enumerate(self._requests):
            tile_op(ops[request.op], request, self._dims[site], copies)


def _overhead(request: Request, options: Options) -> float:
    tiles = 1
    for size, extent in zip(request.sizes, request.stage.extents, strict=True):
        if isinstance(size, int) and size > 0:
            tiles *= -(-assumed(extent) // size)
    cycles = options.price("For", {"trips": tiles}, tiles * _CYCLES_TO_START_A_TILE)
    return frequency(request.op, costs_of(options)) * cycles


def _decision(request: Request) -> Decision:
    sizes = [s if isinstance(s, int) else f"%{s.name_hint or 'argument'}" for s in request.sizes]
    return {
        "round": "sites",
        "at": place_of(request.op),
        "what": f"tiled by {', '.join(map(str, sizes))}, as the tile option asks",
        "rules": ["forced-tiling"],
    }
