"""A `Compute` step as loops over one PE's points, with DSD operations for its tile."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property, reduce
from itertools import count
from typing import cast

from xdsl.dialects import arith, csl, memref
from xdsl.dialects.builtin import IndexType, i16, i32
from xdsl.ir import Operation, SSAValue

from tilesat.analysis.linear import Linear
from tilesat.csl.ops import BUILTINS, arithmetic, dsd_operation, member_call
from tilesat.csl.wafer.pe import Number, Pe
from tilesat.egraph.wafer.kernels import loop_of
from tilesat.egraph.wafer.vectors import MAP, Adjusted, Step, Vectorized
from tilesat.extract.wafer.steps import Compute, Loop, Operand
from tilesat.ir.builder import Builder

PRODUCT = "product.csl"


def offset_of(pe: Pe, operand: Operand, indices: Sequence[Number]) -> Number:
    """Where in its buffer the operand's element is, given the index of each loop."""
    storage, total = operand.buffer.storage, Linear[SSAValue]()
    for axis, form in enumerate(operand.position):
        index, cut = form.substitute(indices.__getitem__), storage.cuts[axis]
        if cut:
            index = index - pe.block_start(cut) + storage.lows[axis]
        total += index * storage.strides[axis]
    return total


class Computer:
    """Writes one step. `numbers` tell apart the functions that a program passes to `@map`."""

    def __init__(self, pe: Pe, step: Compute, numbers: "count[int]") -> None:
        self._pe, self._code, self._step, self._numbers = pe, pe.code, step, numbers
        self._arguments = dict[SSAValue, Operand](
            zip(step.kernel.body.args, step.operands, strict=True)
        )
        self._values = dict(pe.values)
        self._indices: list[Number] = []
        """Of each loop, in the whole op. For the tile's loops, that of its first point."""
        self._lengths: dict[int, Number] = {}
        self._descriptors: dict[object, SSAValue] = {}
        self._adjusted: dict[Adjusted, SSAValue] = {}

    def write(self) -> None:
        pe, step = self._pe, self._step
        with ExitStack() as stack:
            stack.enter_context(self._code.when([pe.is_first(step.firsts)] if step.firsts else []))
            bounds = [self._bounds(loop, stack) for loop in step.loops]
            self._indices = [first + low for first, low, _ in bounds]
            self._lengths = {n: self._length(*bounds[n][1:]) for n in step.inner}
            if step.body and not step.strip:
                self._prepare(step.body)
            for n in step.outer:
                first, low, high = bounds[n]
                if (high - low).static != 1:
                    self._indices[n] = first + stack.enter_context(pe.counting(f"d{n}", low, high))
            for n in step.inner if step.strip else ():
                stack.enter_context(self._strips(n, *bounds[n]))
            if step.body is None:
                self._point()
            elif step.is_product:
                self._product()
            else:
                self._tile(step.body)

    def _bounds(self, loop: Loop, stack: ExitStack) -> tuple[Number, Number, Number]:
        """The index at which this PE's block starts, and the bounds of its points in the block.

        If a PE may have no points, what follows on `stack` runs only where it has some.
        """
        pe, points = self._pe, loop.points
        if not loop.cuts:
            return Linear(points.start), Linear(0), Linear(len(points))
        first, *others = map(pe.block_start, loop.cuts)
        lows, highs = [Linear[SSAValue](0)], [Linear[SSAValue](loop.cuts[0].block)]
        if not loop.is_ragged:
            return first, lows[0], highs[0]
        lows += [-first + points.start] * (points.start > 0)
        highs += [-first + points.stop] * (points.stop < loop.cuts[0].block * loop.cuts[0].parts)
        for start, cut in zip(others, loop.cuts[1:], strict=True):
            lows.append(start - first)
            highs.append(start - first + cut.block)
        low, high = pe.extreme("arith.maxsi", lows), pe.extreme("arith.minsi", highs)
        has_points = pe.compare("slt", pe.integer(low, i32), pe.integer(high, i32))
        stack.enter_context(self._code.when([has_points]))
        return first, self._named(low, "low"), self._named(high, "high")

    def _named(self, number: Number, name: str) -> Number:
        if not number.terms:
            return number
        value = self._pe.integer(number)
        value.name_hint = value.name_hint or name
        return Linear.atom(value)

    def _length(self, low: Number, high: Number) -> Number:
        return self._named(high - low, "length")

    @contextmanager
    def _strips(self, loop: int, first: Number, low: Number, high: Number) -> Iterator[None]:
        pe, size = self._pe, self._step.strip
        with pe.counting("strip", Linear(0), high - low, size) as done:
            self._indices[loop] = first + low + done
            self._lengths[loop] = pe.extreme("arith.minsi", [Linear(size), high - low - done], i16)
            yield

    def _prepare(self, body: Vectorized) -> None:
        """Make before the loops what they do not change."""
        step = self._step
        for value in (v for each in body.steps for v in each.operands):
            if isinstance(value, Adjusted) and not step.kernel.body.is_ancestor(value.value.owner):
                self._operand(value)
        if not step.is_product:
            for value, operand in self._arguments.items():
                if value in body.varying:
                    self._descriptor(operand)

    def _element(self, operand: Operand) -> tuple[SSAValue, SSAValue]:
        return self._pe.index(operand.buffer, offset_of(self._pe, operand, self._indices))

    def _load(self, operand: Operand) -> SSAValue:
        array, index = self._element(operand)
        return self._code.add(memref.LoadOp.get(array, [index])).results[0]

    def _scalar_ops(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if op.name != "linalg.index":
                self._code.add(op.clone(self._values))
                continue
            index = self._indices[loop_of(op)] - self._step.kernel.loops[loop_of(op)].start
            number = self._pe.integer(index, i32)
            self._values[op.results[0]] = arithmetic(
                self._code, "arith.index_cast", IndexType(), number
            )

    def _point(self) -> None:
        kernel = self._step.kernel
        for value, operand in self._arguments.items():
            if value.first_use:
                self._values[value] = self._load(operand)
        self._scalar_ops(list(kernel.body.ops)[:-1])
        array, index = self._element(self._step.operands[-1])
        self._code.add(memref.StoreOp.get(self._values[kernel.result], array, [index]))

    def _descriptor(self, operand: Operand, loops: Sequence[tuple[Number, int]] = ()) -> SSAValue:
        step = self._step
        loops = loops or [(self._lengths[n], operand.step(n)) for n in step.inner]
        few = [n for n in step.inner if len(step.loops[n].cuts) < 2]
        lengths = {self._lengths[n]: step.loops[n].lengths for n in few}
        return self._pe.descriptor(operand.buffer, loops, lengths, self._descriptors)

    def _dsd(self, operand: Operand, loops: Sequence[tuple[Number, int]] = ()) -> SSAValue:
        offset = offset_of(self._pe, operand, self._indices)
        return self._pe.at(self._descriptor(operand, loops), operand.buffer, offset)

    def _product(self) -> None:
        """Whole rows, padding included, since the matrix's DSR steps from one to the next."""
        step = self._step
        matrix, scalar = (step.operands[n] for n in step.product)
        output, outer = step.operands[-1], step.covers[0]
        row = [(Linear[SSAValue](matrix.step(outer)), 1)]
        column = [(self._lengths.get(outer, Linear(1)), scalar.step(outer))]
        dsds = [self._dsd(output, row), self._dsd(matrix, row), self._dsd(scalar, column)]
        function = f"add_rows_{output.buffer.array.element}"
        member_call(self._code, self._pe.top.imported(PRODUCT), function, dsds)

    def _tile(self, body: Vectorized) -> None:
        for value, operand in self._arguments.items():
            is_total = body.total is not None and value is body.total.operands[0]
            if value.first_use and value not in body.varying and not is_total:
                self._values[value] = self._load(operand)
        self._scalar_ops(body.scalars)
        for each in body.steps:
            operands = list(map(self._operand, each.operands))
            self._values[each.result] = result = self._place(body.places[each.result])
            if each.op == MAP:
                self._map(each, operands, result)
            else:
                dsd_operation(self._code, each.builtin, result, *operands)
        if body.total:
            terms = self._operand(body.total.operands[1])
            arguments = [*self._element(self._step.operands[-1]), terms]
            member_call(self._code, self._pe.top.imported(BUILTINS), body.total.builtin, arguments)

    def _place(self, temporary: int | None) -> SSAValue:
        if temporary is None:
            return self._dsd(self._step.operands[-1])
        pe, buffer = self._pe, self._step.temporaries[temporary]
        return pe.at(
            pe.descriptor(buffer, [(self._points, 1)], {}, self._descriptors), buffer, Linear()
        )

    @cached_property
    def _points(self) -> Number:
        """How many the tile has."""

        def times(a: Number, b: Number) -> Number:
            values = map(self._pe.integer, (a, b))
            return a.times(b) or Linear.atom(arithmetic(self._code, "arith.muli", i16, *values))

        return reduce(times, self._lengths.values(), Linear[SSAValue](1))

    def _operand(self, value: SSAValue | Adjusted) -> SSAValue:
        if not isinstance(value, Adjusted):
            return self._values.get(value) or self._dsd(self._arguments[value])
        if value not in self._adjusted:
            scalar = self._values[value.value]
            one = [self._code.scalar_constant(scalar.type, 1.0)] * (value.op == "arith.divf")
            self._adjusted[value] = arithmetic(self._code, value.op, scalar.type, *one, scalar)
        return self._adjusted[value]

    def _map(self, step: Step, operands: Sequence[SSAValue], result: SSAValue) -> None:
        """Constants go into the function. Other scalars are passed to it, as the DSDs are."""
        given = dict(zip(cast(Sequence[SSAValue], step.operands), operands, strict=True))
        passed = [old for old, new in given.items() if not isinstance(new.owner, arith.ConstantOp)]
        name = f"{self._step.kernel.name}_point{next(self._numbers)}"
        function = csl.FuncOp(name, ([value.type for value in passed], step.result.type))
        inner = Builder(block=function.body.block)
        values = dict[SSAValue, SSAValue](zip(passed, function.body.block.args, strict=True))
        for old in (old for old in given if old not in values):
            values[old] = inner.add(cast(Operation, given[old].owner).clone()).results[0]
        for op in step.ops:
            inner.add(op.clone(values))
        inner.add(csl.ReturnOp(values[step.result]))
        self._pe.top.add(function)
        arguments = [
            *self._code.add(csl.AddressOfFnOp(function)).results,
            *map(given.__getitem__, passed),
            result,
        ]
        member_call(self._code, self._pe.top.imported(BUILTINS), "map", arguments)
