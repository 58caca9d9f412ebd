"""The predicted cycles of IR as it stands: each op's price times how often it runs."""

import math
from collections.abc import Container, Iterator

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType
from xdsl.ir import Attribute, Operation
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis import effects, loops
from tilesat.analysis.structured import structured
from tilesat.ir.forall import ForallOp
from tilesat.options import Options
from tilesat.targets import Costs, costs_of

# So that sums stay finite in the deepest nest that we read, a loop beyond this only doubles.
_HUGE_FREQUENCY, _MAX_FACTOR = 1e80, 1e20
_BRANCHES = ("scf.if", "affine.if", "scf.index_switch")
_COPY_NOTHING = ("arith.constant", "tensor.empty", "tensor.cast", "tensor.insert")
_INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice", "vector.transfer_write")


def runs(op: Operation, costs: Costs) -> float:
    """How often each region of `op` runs when `op` runs once."""
    if op.name in _BRANCHES:
        return 1 / len(op.regions)
    if ranges := loops.ranges(op):
        counts = map(loops.trip_count, ranges)
        return math.prod(costs.unknown_extent if count is None else count for count in counts)
    if op.name in ("scf.while", "scf.for", "affine.parallel"):
        return costs.unknown_extent
    if view := structured(op):
        extents = [costs.unknown_extent] * len(view.is_reduction)
        for operand, indexing in zip(op.operands, view.maps, strict=True):
            for size, index in zip(_shape(operand.type), indexing.results, strict=False):
                if isinstance(index, AffineDimExpr) and size != DYNAMIC_INDEX:
                    extents[index.position] = size
        return math.prod(extents)
    return (
        elements(op.results[0].type, costs) if op.name in ("tensor.generate", "tensor.pad") else 1
    )


def inside(op: Operation, frequency: float, costs: Costs) -> float:
    """How often the regions of `op` run, if `op` runs `frequency` times."""
    return frequency * min(runs(op, costs), 2 if frequency > _HUGE_FREQUENCY else _MAX_FACTOR)


def frequency(op: Operation, costs: Costs) -> float:
    """How often `op` runs in one call of its function."""
    times = 1.0
    while (parent := op.parent_op()) is not None:
        times, op = inside(parent, times, costs), parent
    return times


def price(name: str, options: Options, count: float = 1) -> float:
    """The cycles of one op that works on so many elements."""
    cycles = options.price(name, {"elements": count}, effects.info(name).cycles * count)
    return min(cycles, _MAX_FACTOR)


def elements_touched(op: Operation, costs: Costs) -> float:
    """How many elements an op without regions works on."""
    if op.name == "memref.copy" or op.name in _INSERTS:
        return elements(op.operands[0].type, costs)
    if op.name.startswith("linalg.") and op.operands:
        return max(elements(type, costs) for type in op.operand_types)
    if op.results and isinstance(op.results[0].type, TensorType) and op.name not in _COPY_NOTHING:
        return elements(op.results[0].type, costs)
    return 1


def estimate(root: Operation, options: Options, skip: Container[Operation] = ()) -> float:
    """The cycles of one run of `root`, less those of the ops in `skip` and all that they hold."""
    return math.fsum(terms([root], options, skip))


def terms(
    ops: list[Operation], options: Options, skip: Container[Operation] = ()
) -> Iterator[float]:
    """What each of `ops`, and each op inside them, adds to an estimate."""
    costs, pending = costs_of(options), [(op, 1.0) for op in ops]
    while pending:
        op, times = pending.pop()
        if op in skip:
            continue
        if not op.regions:
            yield times * price(op.name, options, elements_touched(op, costs))
            continue
        within = inside(op, times, costs)
        yield times * _entering(op, options, costs) + within * _iterating(op, options, costs)
        for region in op.regions:
            pending.extend((inner, within) for block in region.blocks for inner in block.ops)


def _entering(op: Operation, options: Options, costs: Costs) -> float:
    if op.name in ("builtin.module", "func.func"):
        return 0
    dynamic = 0
    if isinstance(op, ForallOp):
        dynamic = len(op.operands) - sum(effects.has_static_shape(out.type) for out in op.outputs)
        dynamic += op.rank
    return (
        price(op.name, options)
        + costs.dynamic_bound * dynamic
        + costs.carried_value * len(op.results)
    )


def _iterating(op: Operation, options: Options, costs: Costs) -> float:
    if op.name.startswith("linalg."):
        return price(op.name, options) * len(op.operands)
    if op.name in ("scf.for", "scf.while", "scf.forall", "scf.parallel", "affine.for"):
        return costs.iteration + costs.carried_value * len(op.regions[0].block.args)
    return 0


def _shape(type: Attribute) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, TensorType | MemRefType) else ()


def elements(type: Attribute, costs: Costs) -> float:
    """Of a tensor or a memref; anything else counts as one."""
    return math.prod(costs.unknown_extent if n == DYNAMIC_INDEX else n for n in _shape(type))
