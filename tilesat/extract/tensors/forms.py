"""A job as a `linalg.generic` on memrefs. Jobs with one form share a search, and a function."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    UnitAttr,
    i64,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.ir.affine import AffineConstantExpr, AffineDimExpr, AffineExpr, AffineMap

from tilesat.analysis.structured import make_generic
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import ONE, ZERO, Axis, Quotient, axes_in, axis, plain_axis
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.tensors.jobs import FINISH, START, Buffer, Job
from tilesat.extract.tensors.windows import Window, window_for
from tilesat.ir import marks
from tilesat.ir.build import make
from tilesat.ir.builder import INDEX, Builder
from tilesat.ir.dots import DOTS, write_dot
from tilesat.ir.shapes import row_major

SHAPE_ONLY = Buffer("i1", (ONE,), is_constant=True)
"""An operand of this buffer is never read. It gives linalg the extents that no other one does."""


class Memref(NamedTuple):
    element: str
    shape: tuple[int | None, ...]
    strides: tuple[int | None, ...]

    def type(self, offset: int | None = None, space: Attribute | None = None) -> MemRefType:
        is_plain = (
            offset == 0 and self.strides == row_major(self.shape) and None not in self.strides
        )
        layout = NoneAttr() if is_plain else StridedLayoutAttr(self.strides, offset)
        sizes = [DYNAMIC_INDEX if size is None else size for size in self.shape]
        return MemRefType(scalars.type_named(self.element), sizes, layout, space or NoneAttr())


@dataclass(frozen=True)
class Form:
    operands: tuple[Memref, ...]  # the inputs, then the outputs
    maps: tuple[tuple[Size, ...], ...]
    is_reduction: tuple[bool, ...]
    captures: tuple[str | Memref, ...]  # the types of what the body takes from around it
    steps: tuple[
        Step, ...
    ]  # an "operand" or a "capture" has its number, and so has an index's atom
    yields: tuple[int, ...]
    constants: frozenset[int]
    echoes: frozenset[int]  # the operands that follow a later one through the same buffer

    def parameter_types(self) -> list[Attribute]:
        kinds = (*self.operands, *self.captures)
        return [
            scalars.type_named(kind) if isinstance(kind, str) else kind.type() for kind in kinds
        ]


@dataclass(frozen=True)
class Call:
    """A form, and what a job gives it."""

    form: Form
    windows: tuple[Window, ...]
    captures: tuple[Any, ...]  # values of the program, atoms of indices, and buffers


def call_of(job: Job) -> Call:
    outputs = [window for use in job.writes if (window := window_for(use, job.extents, True))]
    inputs, captures = Table[Window](), Table[Any]()
    updated = {use: n for n, use in enumerate(job.writes) if not job.reduced(use)}

    def closed(index: Size) -> Size:
        """With the number of a capture for each atom from outside."""
        return index.substitute(
            lambda atom: Size.atom(
                atom
                if isinstance(atom, Axis)
                else Quotient(closed(atom.dividend), atom.divisor)
                if isinstance(atom, Quotient)
                else captures.number(atom)
            )
        )

    steps = []
    for step in job.steps:
        if step.op == "read" and step.data in updated:
            step = step._replace(op="old", data=updated[step.data])
        elif step.op == "read" and (window := window_for(step.data, job.extents, False)):
            step = step._replace(op="operand", data=inputs.number(window))
        elif step.op == "read":
            place = captures.number(step.data.buffer), *map(closed, step.data.indices)
            step = step._replace(op="load", data=place)
        elif step.op == "gather":
            step = step._replace(data=captures.number(step.data.buffer))
        elif step.op == "scalar":
            step = step._replace(op="capture", data=captures.number(step.data))
        elif step.op == "index":
            step = step._replace(data=closed(step.data))
        steps.append(step)
    windows = _spanning(job, inputs.items, outputs)
    first_output = len(windows) - len(outputs)
    form = Form(
        tuple(Memref(w.buffer.element, w.shape, w.strides) for w in windows),
        tuple(window.map for window in windows),
        tuple(any(loop in job.reduced(w) for w in job.writes) for loop in range(len(job.extents))),
        tuple(map(_type_of, captures.items)),
        tuple(
            s._replace(op="operand", data=first_output + s.data) if s.op == "old" else s
            for s in steps
        ),
        job.yields,
        frozenset(n for n, w in enumerate(inputs.items) if w.buffer.is_constant and _is_fixed(w)),
        frozenset(
            n
            for n, w in enumerate(windows)
            if any(_echoes(w, later) for later in windows[n + 1 :])
            or (job.ends and first_output == n < len(windows) - 1)  # the sum is never stored
        ),
    )
    return Call(form, tuple(windows), tuple(captures.items))


def _type_of(capture: Any) -> str | Memref:
    if isinstance(capture, Buffer):
        return Memref(capture.element, capture.sizes, capture.layout[0])
    return str(capture.type) if isinstance(capture, SSAValue) else "index"


def _is_fixed(window: Window) -> bool:
    return not any(size.terms for size in (*window.offsets, *window.sizes))


def _echoes(one: Window, other: Window) -> bool:
    walks = [([index.terms for index in w.map], w.strides) for w in (one, other)]
    return one.buffer is other.buffer and not one.buffer.is_constant and walks[0] == walks[1]


def _spanning(job: Job, inputs: list[Window], outputs: list[Window]) -> list[Window]:
    """The operands, such that each loop has an axis of its own in one of them."""
    windows = [*inputs, *outputs]
    given = {plain_axis(index) for window in windows for index in window.map}
    missing = []
    for loop in (loop for loop in range(len(job.extents)) if loop not in given):
        places = [
            (n, at)
            for n, w in reversed(list(enumerate(windows)))
            for at, index in enumerate(w.map)
            if job.extents[loop] == ONE and index == ZERO and w.shape[at] == 1
        ]
        for n, at in places[:1]:
            windows[n] = replace(
                windows[n], map=(*windows[n].map[:at], axis(loop), *windows[n].map[at + 1 :])
            )
        missing += [] if places else [loop]
    if missing:
        sizes = tuple(job.extents[loop] for loop in missing)
        only = Window(
            SHAPE_ONLY,
            "reinterpret_cast",
            (ZERO,),
            sizes,
            (0,) * len(sizes),
            tuple(map(axis, missing)),
        )
        windows.insert(len(inputs), only)
    return windows


def generic_of(form: Form, values: Sequence[SSAValue]) -> Operation:
    """`values` are the operands and then the captures."""
    count, rank = len(form.operands), len(form.is_reduction)
    body = Block(arg_types=[scalars.type_named(operand.element) for operand in form.operands])
    code, captures, made = Builder(block=body), values[count:], list[SSAValue]()

    def index(size: Size) -> SSAValue:
        total = code.number(size.constant) if size.constant or not size.terms else None
        for atom, factor in size.terms.items():
            if isinstance(atom, Axis):
                value = code.value("linalg.index", [], INDEX, dim=IntegerAttr(atom.number, i64))
            elif isinstance(atom, Quotient):
                value = code.value(
                    "arith.floordivsi", [index(atom.dividend), code.number(atom.divisor)], INDEX
                )
            else:
                value = captures[atom]
            value = (
                value
                if factor == 1
                else code.value("arith.muli", [value, code.number(factor)], INDEX)
            )
            total = value if total is None else code.value("arith.addi", [total, value], INDEX)
        return total or code.number(0)

    for op, arguments, element, data in form.steps:
        type_ = scalars.type_named(element)
        if op in ("operand", "capture"):
            made.append((body.args if op == "operand" else captures)[data])
        elif op == "number":
            made.append(code.constant(scalars.number_attribute(data, element), type_))
        elif op == "index":
            made.append(index(data))
        elif op == "gather":
            indices = [made[argument] for argument in arguments]
            made.append(code.value("memref.load", [captures[data], indices], type_))
        elif op == "cf.assert":
            check = code.add(make(op, [made[arguments[0]]], [], {"msg": data.message}))
            check.location = data.op.location
            made.append(made[arguments[1]])
        elif op in (START, FINISH):
            select = code.add(make("arith.select", [made[n] for n in arguments], [type_]))
            select.attributes[marks.START if op == START else marks.FINISH] = UnitAttr()
            made.append(select.results[0])
        elif op in DOTS:
            made.append(write_dot(code, op, *(made[argument] for argument in arguments)))
        elif op == "load":
            made.append(
                code.value("memref.load", [captures[data[0]], [*map(index, data[1:])]], type_)
            )
        else:
            operands = [made[argument] for argument in arguments]
            made.append(
                code.value(scalars.op_name(op), operands, type_, **scalars.properties_of(op))
            )
    code.effect("linalg.yield", [made[number] for number in form.yields])
    maps = [AffineMap(rank, 0, tuple(map(_affine, exprs))) for exprs in form.maps]
    first_output = count - len(form.yields)
    return make_generic(
        values[:first_output], values[first_output:count], maps, form.is_reduction, Region(body)
    )


def _affine(index: Size) -> AffineExpr:
    total: AffineExpr = AffineConstantExpr(0)
    for atom, factor in sorted(index.terms.items(), key=lambda term: axes_in([Size.atom(term[0])])):
        total += (
            AffineDimExpr(atom.number)
            if isinstance(atom, Axis)
            else _affine(atom.dividend) // atom.divisor
        ) * factor
    return total + index.constant
