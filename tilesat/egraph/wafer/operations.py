"""What each op on tensors or memrefs becomes: a view of an array, a splat, or kernels."""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.dialects import memref
from xdsl.dialects.builtin import ArrayAttr, IntegerAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilesat.analysis.aliases import Aliases
from tilesat.analysis.effects import integer_constant, is_memref, is_tensor
from tilesat.analysis.linear import Linear, from_affine
from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.wafer.arrays import Recorder, Splat, View, shape_of
from tilesat.egraph.wafer.bodies import (
    Values,
    append,
    body_of,
    constant,
    copy_scalar_op,
    needed_for,
)
from tilesat.egraph.wafer.kernels import NEUTRAL, Access, Index, Kernel, Program, identity, span
from tilesat.ir.build import make
from tilesat.ir.constants import to_array
from tilesat.ir.location import error_at
from tilesat.ir.mixed import Mixed, integers, slice_of
from tilesat.ir.shapes import element_type


class Translator(Recorder):
    """Reads the ops of the input that have no control flow."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.values: Values = {}
        """The copy of each scalar."""
        self.tensors: dict[SSAValue, View | Splat] = {}
        """Memrefs too."""
        self.owners: set[SSAValue] = set()
        """The tensors that are a whole array which no other value has a claim to."""
        self._aliases = Aliases(noalias=True)  # a call refuses arguments that overlap

    def translate(self, op: Operation) -> None:
        types = (*op.operand_types, *op.result_types)
        if not any(is_tensor(type_) or is_memref(type_) for type_ in types):
            copy_scalar_op(op, self.block, self.values)
        elif view := structured(op):
            self._structured(view)
        elif op.name in _HANDLERS:
            _HANDLERS[op.name](self, op)
        elif op.dialect_name() in ("arith", "math") and len(op.results) == 1:
            self._elementwise(op)
        else:
            raise error_at(op, "is not supported on a wafer; docs/cerebras.md lists what is")

    def own(self, value: SSAValue, view: View) -> None:
        self.tensors[value] = view
        self.owners.add(value)

    def is_spent(self, value: SSAValue, op: Operation) -> bool:
        """Whether `op` may overwrite the tensor, since nothing reads it afterwards."""
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        return value in self.owners and value.has_one_use() and home is op.parent

    def writable(self, value: SSAValue, op: Operation, like: SSAValue | None = None) -> View:
        """An array that holds the tensor and may be overwritten."""
        if self.is_spent(value, op):
            return cast(View, self.tensors[value])
        view = self.allocate(like or value, op)
        self.assign(f"{_stem(op)}_init", op, view, self.tensors[value])
        return view

    def stored(self, value: SSAValue, op: Operation) -> View:
        view = self.tensors[value]
        return view if isinstance(view, View) else self.writable(value, op)

    def _structured(self, view: Structured) -> None:
        op, loops = view.op, identity(len(view.is_reduction))
        indices, extents = [], [0] * len(loops)
        for operand, map_ in zip(op.operands, view.maps, strict=True):
            index = [from_affine(result, loops, len(loops)) for result in map_.results]
            if None in index:
                raise error_at(op, f"has the map {map_}; a wafer takes only sums of loops")
            indices.append(cast(Index, tuple(index)))
            for form, size in zip(index, shape_of(operand, op) if index else (), strict=True):
                if form in loops:
                    extents[loops.index(form)] = size
        for number, output in enumerate(view.outputs):
            self._one_result(view, number, extents, indices)
            others = [v for v in op.operands if is_memref(v.type) and v is not output]
            if len(view.outputs) > 1 and any(self._aliases.may_alias(output, v) for v in others):
                raise error_at(op, "writes several results over its operands; split it")

    def _one_result(
        self, view: Structured, number: int, extents: list[int], indices: list[Index]
    ) -> None:
        op, position = view.op, len(view.inputs) + number
        output, total = op.operands[position], view.body.args[position]
        result = cast(Operation, view.body.last_op).operands[number]
        ops = needed_for(result, view.body)
        used = {result, *(operand for each in ops for operand in each.operands)}
        body, values, inputs = Block(), dict(self.values), []
        for argument in (each for each in view.body.args if each in used and each is not total):
            operand = op.operands[argument.index]
            if argument.index >= len(view.inputs):
                raise error_at(op, "one of its results depends on another; a wafer cannot do that")
            if isinstance(source := self.tensors.get(operand), View):
                inputs.append(source.access.through(indices[argument.index]))
                values[argument] = body.insert_arg(argument.type, len(body.args))
                if is_memref(output.type) and self._aliases.may_alias(operand, output):
                    written = cast(View, self.tensors[output]).access.through(indices[position])
                    _check_overlap(op, inputs[-1], written, extents, any(view.is_reduction))
            else:
                values[argument] = self._scalar(operand, argument)
        values[total] = body.insert_arg(total.type, len(body.args))
        for each in ops:
            copy_scalar_op(each, body, values)
        body.add_op(make("linalg.yield", [[values[result]]], []))

        target, start = self.tensors[output], None
        if is_tensor(output.type):
            index, loops = indices[position], identity(len(extents))
            covers = len(set(index)) == len(index) and all(form in loops for form in index)
            if covers and not (ops or inputs or result is total):
                self.tensors[op.results[number]] = Splat(values[result])
                return
            if covers and total not in used and not self.is_spent(output, op):
                target = self.allocate(op.results[number], op)
            elif isinstance(target, Splat):
                start, target = target.value, self.allocate(op.results[number], op)
            else:
                target = self.writable(output, op, op.results[number])
            self.own(op.results[number], target)
        written = cast(View, target).access.through(indices[position])
        self.kernel(_stem(op), op, extents, inputs, written, body, start)

    def _scalar(self, operand: SSAValue, like: SSAValue) -> SSAValue:
        """A scalar operand, or the element of a splat."""
        if operand not in self.tensors:
            return self.values[operand]
        return cast(Splat, self.tensors[operand]).value or constant(
            self.block, 0.0, element_type(like.type)
        )

    def _elementwise(self, op: Operation) -> None:
        (result,), values = op.results, dict(self.values)
        target, body, inputs = self.allocate(result, op), Block(), []
        for operand in dict.fromkeys(op.operands):
            if isinstance(source := self.tensors.get(operand), View):
                inputs.append(source.access)
                values[operand] = body.insert_arg(element_type(operand.type), len(body.args))
            else:
                values[operand] = self._scalar(operand, operand)
        body.insert_arg(element_type(result.type), len(body.args))
        operands = [values[operand] for operand in op.operands]
        scalar = make(op.name, operands, [element_type(result.type)], op.properties)
        scalar.location = op.location
        copies = {operand: operand for operand in operands}
        copy_scalar_op(scalar, body, copies)
        scalar.erase()
        body.add_op(make("linalg.yield", [cast(Operation, body.last_op).results], []))
        self.kernel(_stem(op), op, target.shape, inputs, target.access, body)
        self.own(result, target)

    def _constant(self, op: Operation) -> None:
        (result,), elements = op.results, to_array(op.properties["value"])
        shape_of(result, op)
        if elements is None:
            raise error_at(op, "its elements are missing")
        bits = elements.view(f"u{elements.itemsize}")
        if np.all(bits == bits.flat[0]) and not np.isnan(elements.flat[0]):
            scalar = constant(self.block, float(elements.flat[0]), element_type(result.type))
            self.tensors[result] = Splat(scalar)
            return
        view = self.tensors[result] = self.allocate(result, op)
        allocation = cast(Operation, view.access.buffer.owner)
        allocation.detach()  # the host fills it once, before any loop
        Rewriter.insert_op(allocation, InsertPoint.at_start(self.program.function.body.block))
        view.access.array.is_given = True
        self.program.constants[view.access.buffer] = elements

    def _empty(self, op: Operation) -> None:
        is_filled = op.name == "tensor.splat"
        self.tensors[op.results[0]] = Splat(self.values[op.operands[0]] if is_filled else None)

    def _from_elements(self, op: Operation) -> None:
        target = self.allocate(op.results[0], op)
        for point, operand in zip(np.ndindex(target.shape), op.operands, strict=True):
            element = target.part([Linear(int(n)) for n in point], ())
            self.assign("element", op, element, Splat(self.values[operand]))
        self.own(op.results[0], target)

    def _alloc(self, op: Operation) -> None:
        self.tensors[op.results[0]] = self.allocate(op.results[0], op)

    def _cast(self, op: Operation) -> None:
        self.tensors[op.results[0]] = self.tensors[op.operands[0]]

    def _copy(self, op: Operation) -> None:
        source, target = (cast(View, self.tensors[operand]) for operand in op.operands)
        if self._aliases.may_alias(*op.operands):
            _check_overlap(op, source.access, target.access, target.shape, False)
        self.assign("copy", op, target, source)

    def _slice(self, op: Operation) -> None:
        source, shape = self.tensors[op.operands[0]], shape_of(op.results[0], op)
        part = source.part(_slice_index(op, shape), shape) if isinstance(source, View) else source
        self.tensors[op.results[0]] = part

    def _insert_slice(self, op: Operation) -> None:
        target, shape = self.writable(op.operands[1], op), shape_of(op.operands[0], op)
        part = target.part(_slice_index(op, shape), shape)
        self.assign(_stem(op), op, part, self.tensors[op.operands[0]])
        self.own(op.results[0], target)

    def _expand(self, op: Operation) -> None:
        source, shape = self.tensors[op.operands[0]], shape_of(op.results[0], op)
        part = source.part(_merged(op, shape), shape) if isinstance(source, View) else source
        self.tensors[op.results[0]] = part

    def _collapse(self, op: Operation) -> None:
        target, shape = self.allocate(op.results[0], op), shape_of(op.operands[0], op)
        self.assign(
            _stem(op), op, target.part(_merged(op, shape), shape), self.tensors[op.operands[0]]
        )
        self.own(op.results[0], target)

    def _pad(self, op: Operation) -> None:
        *ops, end = op.regions[0].block.ops
        if op.operands[1:] or any(each.name != "arith.constant" for each in ops):
            raise error_at(op, "a wafer pads only by constant amounts, and with one value")
        for each in ops:
            self.translate(each)
        target, shape = self.allocate(op.results[0], op), shape_of(op.operands[0], op)
        low = integers(op.properties["static_low"])
        inside = [axis + offset for axis, offset in zip(identity(len(low)), low, strict=True)]
        self.assign("pad_init", op, target, Splat(self.values[end.operands[0]]))
        self.assign("pad", op, target.part(inside, shape), self.tensors[op.operands[0]])
        self.own(op.results[0], target)

    def _concat(self, op: Operation) -> None:
        target = self.allocate(op.results[0], op)
        axis, index = _number(op.properties["dim"]), list(identity(len(target.shape)))
        for operand in op.operands:
            shape = shape_of(operand, op)
            self.assign("concat", op, target.part(index, shape), self.tensors[operand])
            index[axis] += shape[axis]
        self.own(op.results[0], target)

    def _load(self, op: Operation) -> None:
        """Every PE gets the element. A known one is fetched alone, and else the whole array is."""
        (result,), (source, *indices) = op.results, op.operands
        view, point = self.tensors[source], [integer_constant(index) for index in indices]
        if isinstance(view, Splat):
            self.values[result] = self._scalar(source, result)
            return
        if None not in point and view.access.array.shape:
            picked = view.access.through([Linear(cast(int, n)) for n in point])
            view, indices = self.allocate(source, op, ()), []
            self._pick(op, picked, view.access)
        elif not view.is_whole:
            whole = self.allocate(source, op)
            self.assign("extract", op, whole, view)
            view = whole
        load = memref.LoadOp.get(view.access.buffer, [self.values[index] for index in indices])
        self.block.add_op(load)
        self.values[result] = load.res
        body = body_of([result.type] * 2, lambda block, value, old: value)
        read = view.access._replace(position=())
        self.program.kernels.append(Kernel("load", load, op, (), (read,), None, body))

    def _pick(self, op: Operation, element: Access, target: Access) -> None:
        """As a sum with one term, so that the element can stay on its PE until it is sent."""
        type_, rank = element.array.element, len(element.position)
        position = tuple(a + b for a, b in zip(identity(rank), element.position, strict=True))
        body = body_of([type_] * 2, lambda block, x, total: append(block, "arith.addf", total, x))
        start = constant(self.block, NEUTRAL["arith.addf"], type_)
        source = element._replace(position=position)
        self.kernel("extract", op, [1] * rank, [source], target, body, start).is_exact = True

    def _store(self, op: Operation) -> None:
        value, container, *indices = op.operands
        point = [Linear[int](n) for n in _constants(op, indices)]
        target = self.writable(container, op) if op.results else self.stored(container, op)
        self.assign(_stem(op), op, target.part(point, ()), Splat(self.values[value]))
        for result in op.results:
            self.own(result, target)

    def _softmax(self, op: Operation) -> None:
        """top = max(x); e = exp(x - top); total = sum(e); out = e / total."""
        source, output = self.stored(op.operands[0], op), op.operands[1]
        out = self.allocate(op.results[0], op) if op.results else self.stored(output, op)
        axis, type_ = _number(op.properties["dimension"]), out.access.array.element
        others = [n for n in range(len(out.shape)) if n != axis]

        def stage(name: str, inputs: list[Access], to: Access, compute: Any, start: Any) -> None:
            body = body_of([type_] * (len(inputs) + 1), compute)
            self.kernel(f"softmax_{name}", op, out.shape, inputs, to, body, start)

        def reduction(name: str, combiner: str, of: Access) -> Access:
            rows = self.allocate(output, op, [out.shape[n] for n in others])
            row = rows.access.through([Linear.atom(n) for n in others])
            start = constant(self.block, NEUTRAL[combiner], type_)
            stage(name, [of], row, lambda b, x, total: append(b, combiner, total, x), start)
            return row

        def power(block: Block, x: SSAValue, top: SSAValue, old: SSAValue) -> SSAValue:
            return append(block, "math.exp", append(block, "arith.subf", x, top))

        top = reduction("max", "arith.maximumf", source.access)
        stage("exp", [source.access, top], out.access, power, None)
        total = reduction("sum", "arith.addf", out.access)
        stage("div", [total], out.access, lambda b, t, e: append(b, "arith.divf", e, t), None)
        for result in op.results:
            self.own(result, out)


_HANDLERS: dict[str, Callable[[Translator, Operation], None]] = {
    name: handler
    for names, handler in (
        ("arith.constant", Translator._constant),
        ("tensor.empty tensor.splat", Translator._empty),
        ("tensor.from_elements", Translator._from_elements),
        ("memref.alloc memref.alloca", Translator._alloc),
        ("memref.dealloc", lambda translator, op: None),
        ("tensor.cast memref.cast", Translator._cast),
        ("memref.copy", Translator._copy),
        ("tensor.extract_slice memref.subview", Translator._slice),
        ("tensor.insert_slice", Translator._insert_slice),
        ("tensor.expand_shape memref.expand_shape", Translator._expand),
        ("tensor.collapse_shape", Translator._collapse),
        ("tensor.pad", Translator._pad),
        ("tensor.concat", Translator._concat),
        ("tensor.extract memref.load", Translator._load),
        ("tensor.insert memref.store", Translator._store),
        ("linalg.softmax", Translator._softmax),
    )
    for name in names.split()
}


def _stem(op: Operation) -> str:
    """The op's name, or for a generic that of its result."""
    stem = op.name.partition(".")[2]
    return (op.results[0].name_hint or stem) if stem == "generic" and op.results else stem


def _number(attribute: Any) -> int:
    return cast(IntegerAttr, attribute).value.data


def _constants(op: Operation, items: Sequence[Mixed]) -> list[int]:
    numbers = [item if isinstance(item, int) else integer_constant(item) for item in items]
    if None in numbers:
        raise error_at(
            op, "its position must be constant on a wafer; write the loop as a linalg op"
        )
    return cast(list[int], numbers)


def _slice_index(op: Operation, shape: Sequence[int]) -> list[Linear[int]]:
    """Where the points of a slice are in the whole. Its shape may lack axes of size 1."""
    index, axis = [], 0
    for offset, size, stride in zip(
        *(_constants(op, items) for items in slice_of(op)), strict=True
    ):
        is_kept = axis < len(shape) and shape[axis] == size
        index.append(Linear(offset, {axis: stride} if is_kept else {}))
        axis += is_kept
    return index


def _merged(op: Operation, shape: Sequence[int]) -> list[Linear[int]]:
    """Where the points of a reshape's expanded side, of that shape, are on its collapsed side."""
    groups = [list(map(_number, g)) for g in cast(ArrayAttr[Any], op.properties["reassociation"])]
    return [
        Linear(0, {a: prod(shape[a + 1 : group[-1] + 1]) for a in group if shape[a] > 1})
        for group in groups
    ]


def _check_overlap(
    op: Operation, read: Access, written: Access, extents: Sequence[int], reduces: bool
) -> None:
    """PEs work at the same time, so a point must not read what another point writes."""
    loops = list(map(range, extents))
    if read.position == written.position and not reduces:
        return
    for a, b in zip(read.position, written.position, strict=False):
        if span(a, loops)[1] < span(b, loops)[0] or span(b, loops)[1] < span(a, loops)[0]:
            return
    raise error_at(op, "reads elements that it also writes; give it an output of its own")
