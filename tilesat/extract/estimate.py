"""The predicted cycles of IR as it stands: each op's price times how often it runs."""

import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, SymbolRefAttr, TensorType
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis import effects, loops
from tilesat.analysis.structured import structured
from tilesat.analysis.trips import typical_trip_count
from tilesat.extract import details
from tilesat.ir.forall import ForallOp
from tilesat.ir.location import name_of
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.options import Options
from tilesat.rules.forms import type_before_casts
from tilesat.rules.reading import functions_of
from tilesat.targets import Costs, costs_of

# So that sums stay finite in the deepest nest that we read, a loop beyond this only doubles.
_HUGE_FREQUENCY, _MAX_FACTOR = 1e80, 1e20
_BRANCHES = ("scf.if", "affine.if", "scf.index_switch")
_COPY_NOTHING = ("arith.constant", "tensor.empty", "tensor.cast", "tensor.insert")
_INSERTS = ("tensor.insert_slice", "tensor.parallel_insert_slice", "vector.transfer_write")
# A scheduled kernel moves so many elements a cycle, and does so many cycles' worth of scalar ops.
_LANES, _SPEED_UP = 8, 64


class Prices:
    """What ops cost in the `program` graph, after the user's `cost` has had its say.

    A call also costs what its callee does, if that is among `functions`. With `as_kernels`, an op
    on tensors is priced as it will be once it is scheduled, and not as the plain loops that it is
    now. That is needed only to compare two ways of computing a tensor, as a user's rule may offer.
    """

    def __init__(
        self,
        options: Options,
        functions: Mapping[str, Operation],
        as_kernels: bool = False,
        skip: Container[Operation] = (),
    ) -> None:
        self.options, self.costs = options, costs_of(options)
        self._functions, self._as_kernels, self._skip = functions, as_kernels, skip
        self._callees: dict[tuple[str, int], float] = {}

    def named(
        self, name: str, count: float = 1, describe: Callable[[], dict[str, Any]] = details.blank
    ) -> float:
        """The cycles of one op that works on so many elements."""
        cycles = effects.info(name).cycles * (max(1, count / _LANES) if self._as_kernels else count)
        return self._repriced(name, count, describe, cycles)

    def op(self, op: Operation) -> float:
        """The cycles of one run of `op`, with all that it holds or calls."""
        return math.fsum(self.terms([op]))

    def terms(self, ops: Sequence[Operation]) -> Iterator[float]:
        """What each of `ops`, and each op inside them, adds to an estimate."""
        return self._terms(ops, self.costs, 0)

    def _terms(self, ops: Sequence[Operation], costs: Costs, counted: int) -> Iterator[float]:
        """The callee of each call has been `counted` so often already."""
        pending = [(op, 1.0) for op in ops]
        while pending:
            op, times = pending.pop()
            if op in self._skip:
                continue
            if op.name == "func.call":
                yield times * self._call(op, costs, max(0, 1 - counted / times) if times else 0)
            elif not op.regions:
                count = elements_touched(op, costs)
                yield times * self.named(name_of(op), count, lambda op=op: details.of(op))  # type: ignore[misc]
            elif op.name.startswith("linalg.") and (self._as_kernels or self.options.cost):
                yield times * self._linalg(op, costs)
            else:
                within = inside(op, times, costs)
                yield times * self._entering(op, costs) + within * _iterating(op, costs)
                pending += [(inner, within) for inner in _held(op)]

    def _linalg(self, op: Operation, costs: Costs) -> float:
        """As one price, which is how the user's `cost` sees it."""
        points, count = inside(op, 1, costs), elements_touched(op, costs)
        body = math.fsum(self._terms(_held(op), costs, 0))
        cycles = effects.info(op.name).cycles + costs.carried_value * len(op.results)
        if self._as_kernels:
            traffic = sum(elements(type, costs) for type in op.operand_types)
            cycles += points * body / _SPEED_UP + traffic / _LANES
        else:
            cycles += points * (body + _iterating(op, costs))
        return self._repriced(op.name, count, lambda: details.of(op), cycles)

    def _call(self, op: Operation, costs: Costs, share: float) -> float:
        name = cast(SymbolRefAttr, op.properties["callee"]).string_value()
        sizes = [
            size
            for value in op.operands
            for written, size in zip(
                _shape(value.type), _shape(type_before_casts(value)), strict=True
            )
            if written == DYNAMIC_INDEX and size > 0
        ]
        # The callee's `?`s are taken to be the mean of the sizes that they have here.
        extent = (
            round(math.prod(size ** (1 / len(sizes)) for size in sizes))
            if sizes
            else costs.unknown_extent
        )
        if share and name in self._functions and (name, extent) not in self._callees:
            self._callees[name, extent] = 0  # for a recursive call
            body = self._terms(
                _held(self._functions[name]), replace(costs, unknown_extent=extent), 0
            )
            self._callees[name, extent] = min(math.fsum(body), _MAX_FACTOR)
        cycles = effects.info(op.name).cycles + share * self._callees.get((name, extent), 0)
        count = max([1, *(elements(type_before_casts(value), costs) for value in op.operands)])
        return self._repriced(op.name, count, lambda: details.of(op), cycles)

    def _entering(self, op: Operation, costs: Costs) -> float:
        if op.name in ("builtin.module", "func.func"):
            return 0
        dynamic = 0
        if isinstance(op, ForallOp):
            static = sum(effects.has_static_shape(out.type) for out in op.outputs)
            dynamic = len(op.operands) - static + op.rank
        own = self.named(name_of(op), 1, lambda: details.of(op))
        return own + costs.dynamic_bound * dynamic + costs.carried_value * len(op.results)

    def _repriced(
        self, name: str, count: float, describe: Callable[[], dict[str, Any]], cycles: float
    ) -> float:
        if self.options.cost is not None:
            cycles = self.options.price(name, {"elements": count, **describe()}, cycles)
        return min(cycles, _MAX_FACTOR)


def runs(op: Operation, costs: Costs) -> float:
    """How often each region of `op` runs when `op` runs once."""
    if op.name in _BRANCHES:
        return 1 / len(op.regions)
    if ranges := loops.ranges(op):
        counts = map(typical_trip_count, ranges)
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


def elements_touched(op: Operation, costs: Costs) -> float:
    """How many elements an op without regions works on."""
    if op.name == "memref.copy" or op.name in _INSERTS:
        return elements(op.operands[0].type, costs)
    if op.name.startswith("linalg.") and op.operands:
        return max(elements(type, costs) for type in op.operand_types)
    if op.results and isinstance(op.results[0].type, TensorType) and op.name not in _COPY_NOTHING:
        return _likely_elements(op.results[0], costs)
    return 1


def _likely_elements(value: SSAValue, costs: Costs) -> float:
    """In a rule, a user's op may not know its sizes. Those of its operands are the best guess."""
    type = type_before_casts(value)
    while not effects.has_static_shape(type) and isinstance(value, OpResult):
        tensors = [operand for operand in value.op.operands if _shape(operand.type)]
        if value.op.name in DEFINITIONS or not tensors:
            break
        value, type = tensors[0], type_before_casts(tensors[0])
    return elements(type, costs)


def estimate(root: Operation, options: Options, skip: Container[Operation] = ()) -> float:
    """The cycles of one run of `root`, less those of the ops in `skip` and all that they hold.

    Each function counts once, and again for each further time that a loop calls it.
    """
    prices = Prices(options, functions_of(root) if root.regions else {}, skip=skip)
    return math.fsum(prices._terms([root], prices.costs, counted=1))


def terms(
    ops: list[Operation], options: Options, skip: Container[Operation] = ()
) -> Iterator[float]:
    """What each of `ops`, and each op inside them, adds to an estimate."""
    return Prices(options, {}, skip=skip).terms(ops)


def _held(op: Operation) -> list[Operation]:
    return [inner for region in op.regions for block in region.blocks for inner in block.ops]


def _iterating(op: Operation, costs: Costs) -> float:
    if op.name.startswith("linalg."):
        return effects.info(op.name).cycles * len(op.operands)
    if op.name in ("scf.for", "scf.while", "scf.forall", "scf.parallel", "affine.for"):
        return costs.iteration + costs.carried_value * len(op.regions[0].block.args)
    return 0


def _shape(type: Attribute) -> tuple[int, ...]:
    return type.get_shape() if isinstance(type, TensorType | MemRefType) else ()


def elements(type: Attribute, costs: Costs) -> float:
    """Of a tensor or a memref; anything else counts as one."""
    return math.prod(costs.unknown_extent if n == DYNAMIC_INDEX else n for n in _shape(type))
