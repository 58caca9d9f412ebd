"""The op's body, once for each point of a register tile."""

from collections.abc import Hashable, Mapping
from math import prod

from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import MemRefType
from xdsl.dialects.utils import FastMathFlag
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.analysis.structured import Structured
from tilesat.egraph.nests.body import COMBINERS, FMA, OUTER, BodyReader, adds_last, identity
from tilesat.egraph.nests.kernel import Kernel, Step
from tilesat.ir.builder import Builder
from tilesat.lowering.nests import vectors
from tilesat.lowering.nests.box import Box, Offsets
from tilesat.lowering.nests.views import View

Partials = dict[Hashable, SSAValue]
"""The results that registers hold, by output and place in the tile."""

Views = Mapping[int, View]


class BodyWriter:
    def __init__(self, code: Builder, op: Structured, kernel: Kernel, vector: int | None) -> None:
        self._code, self._op, self._kernel, self._vector = code, op, kernel, vector
        self._origins = BodyReader(op, kernel.body.fast_math, kernel.body.has_fma).origins
        self._operands = (*op.inputs, *op.outputs)
        self._in_lanes = vector in kernel.held  # the lanes hold parts of one result
        # These outputs' partial results start afresh, and meet the stored value at the end.
        self._regrouped = [o for o in kernel.accumulated if self._in_lanes or adds_last(kernel, o)]
        # In another order, a sum may overflow where the original did not.
        self._wrapping = {
            value
            for output, value in zip(kernel.outputs, kernel.body.yields, strict=True)
            if kernel.reduced(output) and kernel.combiner(output)
        }

    def begin(self, box: Box, views: Views) -> Partials:
        """The partial results before the reduction loops. `box` has their first tile too."""
        kernel, partials = self._kernel, Partials()
        dims = [*kernel.free, *(dim for dim in kernel.held if dim == self._vector)]
        for output in kernel.accumulated:
            for point in box.points(dims):
                if output in self._regrouped and (neutral := identity(kernel, output)) is not None:
                    start = self._code.scalar_constant(self._origins[output].type, neutral)
                else:
                    start = box.load(views[output], point)
                width = box.width(point) or (2 if self._in_lanes else None)
                partials[self._key(output, point)] = vectors.widen(self._code, start, width)
        return partials

    def end(self, box: Box, views: Views, partials: Partials) -> None:
        for output in self._kernel.accumulated:
            for point in box.points(self._kernel.free):
                value = partials[self._key(output, point)]
                if self._in_lanes:
                    value = self._combine(output, partials, point, box.load(views[output], point))
                elif output in self._regrouped:
                    operands = [box.load(views[output], point), value]
                    value = self._code.value(self._kernel.combiner(output), operands, value.type)
                box.store(views[output], point, value)

    def _key(self, output: int, point: Offsets) -> tuple[int, ...]:
        lane = point.get(self._vector, 0) if self._in_lanes and self._vector is not None else 0
        return (output, *(point[dim] for dim in self._kernel.free), lane)

    def _combine(
        self, output: int, partials: Partials, point: Offsets, start: SSAValue
    ) -> SSAValue:
        """Fold the vectors of one result into its value from before."""
        code, name = self._code, self._kernel.combiner(output)
        place = self._key(output, point)[:-1]
        by_type: dict[Attribute, SSAValue] = {}
        for key, value in partials.items():
            if isinstance(key, tuple) and key[:-1] == place:
                other = by_type.get(value.type)
                by_type[value.type] = (
                    value if other is None else code.value(name, [other, value], value.type)
                )
        flags = [] if COMBINERS[name].is_exact else [FastMathFlag.REASSOC]
        kind = CombiningKindAttr(CombiningKindFlag(COMBINERS[name].kind))
        for vector in by_type.values():
            start = code.value(
                "vector.reduction",
                [vector, start],
                start.type,
                kind=kind,
                fastmath=FastMathFlagsAttr(flags),
            )
        return start

    def run(self, box: Box, views: Views, partials: Partials) -> Partials:
        """One round of the tile. Points go in the reduction's order, so results keep their bits."""
        kernel, partials = self._kernel, dict(partials)
        order = [*kernel.held, *self._free_order(box)]
        written: dict[tuple[int, ...], SSAValue] = {}  # to store at the last point of its cell
        last_points = {
            self._cell(output, point): point
            for point in box.points(order)
            for output in kernel.outputs
        }
        for point in box.points(order):
            values: list[SSAValue | None] = []
            for number, operand in enumerate(kernel.operands):
                if not operand.is_read:
                    values.append(None)
                elif not isinstance(self._operands[number].type, MemRefType):
                    values.append(self._operands[number])
                elif number in kernel.accumulated:
                    values.append(self._part(partials[self._key(number, point)], box.width(point)))
                elif (cell := self._cell(number, point)) in written:
                    values.append(written[cell])
                else:
                    values.append(box.load(views[number], point))
            for step in kernel.body.steps:
                arguments = [value for n in step.arguments if (value := values[n]) is not None]
                values.append(self._step(len(values), step, arguments, box, point))
            for output, number in zip(kernel.outputs, kernel.body.yields, strict=True):
                result = values[number] or self._operands[number]
                if output in kernel.accumulated:
                    key = self._key(output, point)
                    partials[key] = self._update(partials[key], result, box.width(point))
                elif last_points[cell := self._cell(output, point)] == point:
                    box.store(views[output], point, result)
                else:
                    written[cell] = result
        return partials

    def _free_order(self, box: Box) -> list[int]:
        """Outermost go the dims of the input with the most values, so that each is soon dead."""
        unrolled = {dim: n for dim in self._kernel.free if (n := len(box.offsets(dim))) > 1}
        inputs = (o.dims & unrolled.keys() for o in self._kernel.operands if not o.is_output)
        shared = (dims for dims in inputs if len(dims) < len(unrolled))
        most = max(shared, key=lambda dims: prod(unrolled[dim] for dim in dims), default=())
        return sorted(self._kernel.free, key=lambda dim: (dim not in most, dim == self._vector))

    def _cell(self, number: int, point: Offsets) -> tuple[int, ...]:
        dims = self._kernel.operands[number].dims
        return (number, *(offset for dim, offset in point.items() if dim in dims))

    def _part(self, partial: SSAValue, width: int | None) -> SSAValue:
        """A leftover of the reduction works on the first lanes of a partial result."""
        if not self._in_lanes:
            return partial
        if width is None:
            return vectors.extract(self._code, partial, 0)
        return vectors.resize(self._code, partial, width)

    def _update(self, partial: SSAValue, result: SSAValue, width: int | None) -> SSAValue:
        code, whole = self._code, vectors.width_of(partial)
        result = vectors.widen(code, result, width)
        if whole is None or whole == width:
            return result
        if width is None:
            return vectors.insert(code, result, partial, 0)
        lanes = (lane if lane < width else whole + lane for lane in range(whole))
        return vectors.shuffle(code, vectors.resize(code, result, whole), partial, lanes)

    def _step(
        self, number: int, step: Step, arguments: list[SSAValue], box: Box, point: Offsets
    ) -> SSAValue:
        code, origin = self._code, self._origins[number]
        source = origin.owner
        if step.dim is not None:
            return box.position(step.dim, point)
        if not isinstance(source, Operation) or source.parent is not self._op.body:
            return origin
        if step.name == OUTER:
            return code.invariant(origin, lambda: code.add(source.clone()).results[0])
        width = max((vectors.width_of(value) or 0 for value in arguments), default=0) or None
        operands = [vectors.widen(code, value, width) for value in arguments]
        kind = origin.type if width is None else vectors.vector_type(origin.type, width)

        def build() -> SSAValue:
            if step.name != source.name:  # a part of a fused multiply-add
                name = "vector.fma" if step.name == FMA and width else step.name
                return code.value(name, operands, kind)
            properties = dict(source.properties)
            if number in self._wrapping:
                properties.pop("overflowFlags", None)
            return code.value(step.name, operands, kind, **properties)

        return code.once(("step", number, *operands), build)
