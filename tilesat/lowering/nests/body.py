"""The op's body, once for each point of a register tile."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from math import prod

from xdsl.dialects.arith import FastMathFlagsAttr
from xdsl.dialects.builtin import MemRefType, i1
from xdsl.dialects.utils import FastMathFlag
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.analysis.structured import Structured
from tilesat.egraph.nests.body import COMBINERS, FMA, LOAD, OUTER, BodyReader, adds_last, identity
from tilesat.egraph.nests.kernel import Kernel
from tilesat.ir.builder import Builder
from tilesat.ir.dots import DOTS, write_dot
from tilesat.lowering.nests import vectors
from tilesat.lowering.nests.box import Box, Offsets
from tilesat.lowering.nests.views import View

Partials = dict[Hashable, SSAValue]
"""The results that registers hold, by output and place in the tile."""

Views = Mapping[int, View]
Values = Mapping[int, SSAValue]
Conditions = Sequence[SSAValue]
"""All of them hold. There are none if that is known."""


class BodyWriter:
    def __init__(self, code: Builder, op: Structured, kernel: Kernel, vector: int | None) -> None:
        self._code, self._op, self._kernel, self._vector = code, op, kernel, vector
        body = kernel.body
        self._origins = BodyReader(op, body.fast_math, body.has_fma, body.is_generated).origins
        self._starts, self._finishes = (
            {o: value for o, value in zip(kernel.outputs, ends, strict=False) if value is not None}
            for ends in (body.starts, body.finishes)
        )
        self._operands = (*op.inputs, *op.outputs)
        self._in_lanes = vector in kernel.held  # the lanes hold parts of one result
        # These outputs' partial results start afresh, and meet the stored value at the end.
        self._regrouped = [o for o in kernel.accumulated if self._in_lanes or adds_last(kernel, o)]
        # In another order, a sum may overflow where the original did not.
        self._wrapping = {
            value
            for output, value in kernel.updated.items()
            if kernel.reduced(output) and kernel.combiner(output)
        }

    def begin(self, box: Box, views: Views, is_first: Conditions) -> Partials:
        """The partial results before the reduction loops. `box` has their first tile too.

        `is_first` holds if no earlier tile of the reduction has run.
        """
        kernel, partials = self._kernel, Partials()
        dims = [*kernel.free, *(dim for dim in kernel.held if dim == self._vector)]
        for output in kernel.accumulated:
            neutral = identity(kernel, output) if output in self._regrouped else None
            before = self._before(output, box, views, is_first) if neutral is None else {}
            for point in box.points(dims):
                if neutral is None:
                    start = before[self._key(output, point)[:-1]]
                else:
                    start = self._code.scalar_constant(self._op.body.args[output].type, neutral)
                width = box.width(point) or (2 if self._in_lanes else None)
                partials[self._key(output, point)] = vectors.widen(self._code, start, width)
        return partials

    def end(
        self, box: Box, views: Views, partials: Partials, is_first: Conditions, is_last: Conditions
    ) -> None:
        kernel, code, points = self._kernel, self._code, list(box.points(self._kernel.free))
        sums: list[dict[int, SSAValue]] = [{} for _ in points]  # by the number of each value
        for output in kernel.accumulated:
            before = self._before(output, box, views, is_first) if output in self._regrouped else {}
            for point, own in zip(points, sums, strict=True):
                value = partials[key := self._key(output, point)]
                if self._in_lanes:
                    value = self._combine(output, partials, point, before[key[:-1]])
                elif before:
                    operands = [before[key[:-1]], value]
                    value = code.value(kernel.combiner(output), operands, value.type)
                own[kernel.updated[output]] = value

        def store(wanted: Mapping[int, int]) -> list[SSAValue]:
            own = Box(code, box.spans, box.lanes)
            for point, known in zip(points, sums, strict=True):
                values = self._values(wanted.values(), own, views, point, known)
                for output, number in wanted.items():
                    own.store(views[output], point, values[number])
            return []

        plain = {output: kernel.updated[output] for output in kernel.accumulated}
        if self._finishes:
            code.either(is_last, lambda: store(self._finishes), lambda: store(plain))
        else:
            store(plain)

    def _before(
        self, output: int, box: Box, views: Views, is_first: Conditions
    ) -> dict[tuple[int, ...], SSAValue]:
        """For each place in the tile, what an output is before this tile of the reduction."""
        code, points = self._code, list(box.points(self._kernel.free))

        def get(number: int) -> list[SSAValue]:
            own = Box(code, box.spans, box.lanes)
            found = (self._values([number], own, views, point, {})[number] for point in points)
            pairs = zip(found, points, strict=True)
            return [vectors.widen(code, value, box.width(point)) for value, point in pairs]

        start = self._starts.get(output)
        values = (
            get(output)
            if start is None
            else code.either(is_first, lambda: get(start), lambda: get(output))
        )
        return {self._key(output, p)[:-1]: v for p, v in zip(points, values, strict=True)}

    def _values(
        self, wanted: Iterable[int], box: Box, views: Views, point: Offsets, known: Values
    ) -> Values:
        """`known`, and the values that it takes to get those `wanted` at a point."""
        kernel, values = self._kernel, dict(known)
        for number in kernel.needed(wanted, known):
            if number >= len(kernel.operands):
                values[number] = self._step(number, values, box, point)
            elif isinstance(self._operands[number].type, MemRefType):
                values[number] = box.load(views[number], point)
            else:
                values[number] = self._operands[number]
        return values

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
            for output in kernel.updated
        }
        inner = sorted(kernel.inner)
        for point in box.points(order):
            values: dict[int, SSAValue] = {}
            for number in inner:
                if number >= len(kernel.operands):
                    values[number] = self._step(number, values, box, point)
                elif not isinstance(self._operands[number].type, MemRefType):
                    values[number] = self._operands[number]
                elif number in kernel.accumulated:
                    partial = partials[self._key(number, point)]
                    values[number] = self._part(partial, box.width(point))
                else:
                    cell = self._cell(number, point) if written else ()
                    values[number] = written.get(cell) or box.load(views[number], point)
            for output, number in kernel.updated.items():
                result = values[number]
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
        operands = (o for n, o in enumerate(self._kernel.operands) if n in self._kernel.inner)
        inputs = (o.dims & unrolled.keys() for o in operands if not o.is_output)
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

    def _check(self, check: Operation, holds: SSAValue) -> SSAValue:
        code = self._code
        if vectors.width_of(holds):
            every = CombiningKindAttr(CombiningKindFlag.AND)
            holds = code.value("vector.reduction", [holds], i1, kind=every)
        code.add(check.clone({check.operands[0]: holds})).location = check.location
        return holds

    def _step(self, number: int, values: Values, box: Box, point: Offsets) -> SSAValue:
        code, origin = self._code, self._origins[number]
        step = self._kernel.body.steps[number - len(self._kernel.operands)]
        arguments = [values[argument] for argument in step.arguments]
        if isinstance(origin, Operation):
            return code.once((origin, *arguments), lambda: self._check(origin, *arguments))
        source = origin.owner
        if step.dim is not None:
            return box.position(step.dim, point)
        if not isinstance(source, Operation) or source.parent is not self._op.body:
            return origin
        if step.name == OUTER:
            return code.invariant(origin, lambda: code.add(source.clone()).results[0])
        if step.name == LOAD:
            is_row = self._vector is not None and self._kernel.reads_rows(step, self._vector)
            table = source.operands[0]
            return code.once((origin, *arguments), lambda: box.gather(table, arguments, is_row))
        width = max((vectors.width_of(value) or 0 for value in arguments), default=0) or None
        operands = [vectors.widen(code, value, width) for value in arguments]
        kind = origin.type if width is None else vectors.vector_type(origin.type, width)

        def build() -> SSAValue:
            if step.name in DOTS:
                return write_dot(code, step.name, *operands)
            if step.name != source.name:  # a part of a fused multiply-add
                name = "vector.fma" if step.name == FMA and width else step.name
                return code.value(name, operands, kind)
            properties = dict(source.properties)
            if number in self._wrapping:
                properties.pop("overflowFlags", None)
            return code.value(step.name, operands, kind, **properties)

        return code.once(("step", number, *operands), build)
