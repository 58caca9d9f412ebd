"""Scans, scatters and sorts, as loops over memrefs."""

from collections.abc import Hashable, Sequence
from typing import Any, cast

from xdsl.dialects.builtin import MemRefType, i1, i64
from xdsl.ir import Operation, SSAValue

from tilesat.ir.builder import INDEX, ZERO, Builder, Index
from tilesat.ir.mixed import integers, segments
from tilesat.ir.shapes import element_type
from tilesat.lowering.tm_tensor.arrays import (
    as_results,
    check,
    check_sizes,
    load,
    new_array,
    readable,
    sizes_of,
    store,
    writable,
)

Carried = dict[Hashable, SSAValue]
Place = Sequence[Index]
_ONE = Index(None, 1)


class _Lines:
    """An op that works on each line of its arrays, along its `dimension`."""

    def __init__(self, code: Builder, op: Operation) -> None:
        inputs, self._given = segments(op)
        self._code, self.axis = code, _number(op, "dimension")
        self.inputs = [readable(code, each) for each in inputs]
        self.outputs = [writable(code, each) for each in self._given]

    def across(self, array: SSAValue) -> list[Index]:
        sizes = sizes_of(self._code, array)
        return sizes[: self.axis] + sizes[self.axis + 1 :]

    def length(self, array: SSAValue) -> Index:
        return sizes_of(self._code, array)[self.axis]

    def at(self, line: Place, position: Index) -> list[Index]:
        return [*line[: self.axis], position, *line[self.axis :]]

    def results(self) -> list[SSAValue]:
        return as_results(self._code, self._given, self.outputs)


def _number(op: Operation, name: str) -> int:
    return cast(int, cast(Any, op.properties[name]).value.data)


def _body(code: Builder, op: Operation, *arguments: SSAValue) -> SSAValue:
    """What the op's region yields for these arguments."""
    block = op.regions[0].block
    values: dict[SSAValue, SSAValue] = dict(zip(block.args, arguments, strict=True))
    *inner, end = block.ops
    for each in inner:
        code.add(each.clone(values))
    return values.get(end.operands[0], end.operands[0])


def _select(code: Builder, flag: SSAValue, one: SSAValue, other: SSAValue) -> SSAValue:
    return code.value("arith.select", [flag, one, other], one.type)


def scan(code: Builder, op: Operation) -> list[SSAValue]:
    """out[i] = f(out[i - 1], x[i]). If exclusive, out[0] is the accumulator, and x lags by one."""
    lines, is_inclusive = _Lines(code, op), bool(_number(op, "inclusive"))
    (x,), (out, total) = lines.inputs, lines.outputs
    check_sizes(code, op, sizes_of(code, x), sizes_of(code, out))
    check_sizes(code, op, lines.across(x), sizes_of(code, total))
    length = lines.length(x)

    def first(line: Place) -> None:
        start = lines.at(line, ZERO)
        store(code, load(code, x, start) if is_inclusive else load(code, total, line), out, start)

    def step(place: Place) -> None:
        position, line = place[lines.axis], [*place[: lines.axis], *place[lines.axis + 1 :]]
        term = load(code, x, lines.at(line, position.plus(is_inclusive)))
        value = _body(code, op, load(code, out, place), term)
        store(code, value, out, lines.at(line, position.plus(1)))

    def last(line: Place) -> None:
        store(code, load(code, out, lines.at(line, length.plus(-1))), total, line)

    with code.when([code.compare("sgt", code.index(length), code.number(0))]):
        code.nest(lines.across(x), first, False)
        code.nest(lines.at(lines.across(x), length.plus(-1)), step, False)
    with code.when([code.compare("sgt", code.index(length), code.number(1))]):
        code.nest(lines.across(x), last, False)
    return lines.results()


def scatter(code: Builder, op: Operation) -> list[SSAValue]:
    """Each update in turn is combined with a window that starts at its row of indices."""
    inputs, outputs = segments(op)
    (updates, indices), out = (readable(code, each) for each in inputs), writable(code, outputs[0])
    (count, *window), sizes = sizes_of(code, updates), sizes_of(code, out)
    check_sizes(code, op, [count], sizes_of(code, indices)[:1])
    missing = len(sizes) - len(window)

    def update(row: Place) -> None:
        starts = [ZERO] * len(sizes)
        for column, axis in enumerate(integers(op.properties["dimension_map"])):
            index = load(code, indices, [*row, Index(None, column)])
            starts[axis] = Index(code.value("arith.index_cast", [index], INDEX))
        for start, extent, size in zip(starts, [_ONE] * missing + window, sizes, strict=True):
            begin, room = code.index(start), code.index(code.difference(size, extent))
            is_inside = [
                code.compare("sge", begin, code.number(0)),
                code.compare("sle", begin, room),
            ]
            check(code, code.all(is_inside), "an index of tm_tensor.scatter is out of bounds")

        def element(place: Place) -> None:
            at = [
                offset if start == ZERO else _sum(code, start, offset)
                for start, offset in zip(starts, [*[ZERO] * missing, *place], strict=True)
            ]
            value = _body(code, op, load(code, updates, [*row, *place]), load(code, out, at))
            store(code, value, out, at)

        code.nest(window, element, False)

    code.nest([count], update, False)
    return as_results(code, outputs, [out])


def _apply(code: Builder, name: str, left: Index, right: Index) -> Index:
    return Index(code.value(f"arith.{name}", [code.index(left), code.index(right)], INDEX))


def _sum(code: Builder, left: Index, right: Index) -> Index:
    return _apply(code, "addi", left, right)


def sort(code: Builder, op: Operation) -> list[SSAValue]:
    """A stable merge sort of each line. Its passes go back and forth between two copies."""
    lines = _Lines(code, op)
    arrays, length = lines.outputs, lines.length(lines.outputs[0])
    check_sizes(code, op, *(sizes_of(code, each) for each in arrays))
    copies = [
        new_array(code, MemRefType, element_type(a.type), [Index(None, 2), length]) for a in arrays
    ]
    last = code.maximum(length.plus(-1), ZERO)
    zeros = code.value("math.ctlz", [code.value("arith.index_cast", [code.index(last)], i64)], i64)
    passes = _apply(
        code, "subi", Index(None, 64), Index(code.value("arith.index_cast", [zeros], INDEX))
    )

    def is_before(ones: Sequence[SSAValue], others: Sequence[SSAValue]) -> SSAValue:
        return _body(code, op, *(v for pair in zip(ones, others, strict=True) for v in pair))

    def merge(source: Index, low: Index, width: Index) -> None:
        middle = code.minimum(_sum(code, low, width), length)
        high, target = (
            code.minimum(_sum(code, middle, width), length),
            _apply(code, "xori", source, _ONE),
        )

        def take(position: Index, heads: Carried) -> Carried:
            left, right = (
                [load(code, copy, [source, code.minimum(Index(head), last)]) for copy in copies]
                for head in heads.values()
            )
            wins = code.compare("ugt", is_before(right, left), is_before(left, right))
            is_spent = code.compare("sge", heads["left"], code.index(middle))
            is_there = code.compare("slt", heads["right"], code.index(high))
            is_right = code.all([is_there, code.value("arith.ori", [is_spent, wins], i1)])
            for copy, one, other in zip(copies, right, left, strict=True):
                store(code, _select(code, is_right, one, other), copy, [target, position])
            moved = {name: code.index(Index(head, 1)) for name, head in heads.items()}
            return {
                "left": _select(code, is_right, heads["left"], moved["left"]),
                "right": _select(code, is_right, moved["right"], heads["right"]),
            }

        code.loop("k", (low, high, 1), {"left": code.index(low), "right": code.index(middle)}, take)

    def one_pass(place: Place) -> None:
        source, width = _apply(code, "andi", place[0], _ONE), _apply(code, "shli", _ONE, place[0])
        span = _sum(code, width, width)
        count = _apply(code, "ceildivui", length, span)
        code.nest(
            [count], lambda at: merge(source, _apply(code, "muli", at[0], span), width), False
        )

    def one_line(line: Place) -> None:
        def fetch(at: Place) -> None:
            for array, copy in zip(arrays, copies, strict=True):
                store(code, load(code, array, lines.at(line, *at)), copy, [ZERO, *at])

        def deliver(at: Place) -> None:
            for array, copy in zip(arrays, copies, strict=True):
                store(code, load(code, copy, [final, *at]), array, lines.at(line, *at))

        final = _apply(code, "andi", passes, _ONE)
        for count, body in ((length, fetch), (passes, one_pass), (length, deliver)):
            code.nest([count], body, False)

    code.nest(lines.across(arrays[0]), one_line, False)
    for copy in copies:
        code.effect("memref.dealloc", copy)
    return lines.results()


def topk(code: Builder, op: Operation) -> list[SSAValue]:
    """Each element passes along the best so far, and changes places with those that it beats."""
    lines = _Lines(code, op)
    (x, *numbers), (values, indices) = lines.inputs, lines.outputs
    check_sizes(code, op, *(sizes_of(code, each) for each in lines.inputs))
    check_sizes(code, op, *(sizes_of(code, each) for each in lines.outputs))
    check_sizes(code, op, lines.across(x), lines.across(values))

    def insert(place: Place) -> None:
        *line, position = place
        if numbers:
            index = load(code, numbers[0], lines.at(line, position))
        else:
            index = code.value(
                "arith.index_cast", [code.index(position)], element_type(indices.type)
            )

        def meet(rank: Index, own: Carried) -> Carried:
            at, passed = lines.at(line, rank), Carried()
            held = {array: load(code, array, at) for array in (values, indices)}
            wins = _body(code, op, own[values], held[values])
            is_tie = code.compare("eq", wins, _body(code, op, held[values], own[values]))
            is_first = code.all([is_tie, code.compare("slt", own[indices], held[indices])])
            for array, flag in (
                (values, wins),
                (indices, code.value("arith.ori", [wins, is_first], i1)),
            ):
                store(code, _select(code, flag, own[array], held[array]), array, at)
                passed[array] = _select(code, flag, held[array], own[array])
            return passed

        start: Carried = {values: load(code, x, lines.at(line, position)), indices: index}
        code.loop("rank", (ZERO, lines.length(values), 1), start, meet)

    code.nest([*lines.across(x), lines.length(x)], insert, False)
    return lines.results()
