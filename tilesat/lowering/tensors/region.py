"""Writing one region: its buffers, its kernels and its tile loops.

Tensors come in through `to_buffer read_only` and go out through `to_tensor restrict writable`,
beside the code that uses them, so that a later bufferization sees each access where it happens.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import reduce
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    IntegerAttr,
    MemRefType,
    NoneAttr,
    StridedLayoutAttr,
    TensorType,
    UnitAttr,
    i1,
    i8,
    i64,
)
from xdsl.ir import Attribute, SSAValue

from tilesat.egraph.tensors.scalars import type_named
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.stages import is_tensor
from tilesat.extract.nests.search import Schedule
from tilesat.extract.tensors.forms import SHAPE_ONLY, Form
from tilesat.extract.tensors.jobs import Buffer
from tilesat.extract.tensors.steps import Kernel, Step, Version
from tilesat.extract.tensors.tiles import REST, START
from tilesat.extract.tensors.windows import Window
from tilesat.ir import shapes
from tilesat.ir.build import make, subview
from tilesat.ir.builder import INDEX, Builder, Group, Index
from tilesat.ir.constants import from_array
from tilesat.ir.mixed import SLICE_ARRAYS, split_lists
from tilesat.ir.storage import ALIGNMENT
from tilesat.lowering.nests.constants import constant_layout, pack
from tilesat.lowering.tensors import memory
from tilesat.lowering.tensors.constants import Constants, cut_out
from tilesat.lowering.tensors.indices import Indices
from tilesat.lowering.tensors.symbols import Symbols, write_kernel

_ALIGNED = IntegerAttr(ALIGNMENT, i64)

Lives = Mapping[Buffer, tuple[int, int]]

Probe = Callable[[Builder, str], AbstractContextManager[object]]
"""Writes code before and after the kernel of this name, as a profile does to time it."""


def no_probe(code: Builder, name: str) -> AbstractContextManager[object]:
    return nullcontext()


class RegionWriter:
    def __init__(
        self,
        indices: Indices,
        symbols: Symbols,
        constants: Constants | None,
        is_called: Callable[[Form, Schedule], bool],
        probe: Probe = no_probe,
    ) -> None:
        """`is_called` tells which kernels get a function, and which are written in place."""
        self._indices, self._code = indices, indices.code
        self._symbols, self._is_called = symbols, is_called
        self._constants = cast(Constants, constants)  # only a loop nest has none
        self._probe = probe
        self._memrefs: dict[Buffer, SSAValue] = {}

    def write(
        self, steps: Sequence[Step], schedules: Sequence[Schedule], results: Sequence[Buffer] = ()
    ) -> None:
        if wanted := constants_in(steps, results):
            self._constants.prepare(wanted)
        self._placed(_lives(steps), results, lambda: self._steps(steps, schedules))

    def _steps(self, steps: Sequence[Step], schedules: Sequence[Schedule]) -> None:
        lives, remaining, position = _lives(steps), iter(schedules), 0
        for step in steps:
            mine = [b for b in dict.fromkeys(_buffers(step)) if b in lives and None in b.sizes]
            end = position + len(step.kernels)
            self._memrefs |= {b: self._new(b) for b in mine if lives[b][0] >= position}
            self._step(step, [next(remaining) for _ in step.every_kernel])
            for buffer in (b for b in mine if lives[b][1] < end):
                self._code.effect("memref.dealloc", self._memrefs[buffer])
            position = end

    def _placed(self, lives: Lives, results: Sequence[Buffer], write: Callable[[], object]) -> None:
        """Give each buffer of a static size its place in one arena, while `write` writes."""
        fixed = {buffer: life for buffer, life in lives.items() if None not in buffer.sizes}
        if len(fixed) > 1:
            offsets, size = memory.place(fixed)
            owned = [self._allocate(MemRefType(i8, [size]), [], "arena")]
            for buffer, offset in offsets.items():
                operands: list[Group] = [*owned, self._code.number(offset), []]
                self._memrefs[buffer] = self._code.value("memref.view", operands, _type(buffer))
        else:
            owned = [self._new(buffer) for buffer in fixed]
            self._memrefs.update(zip(fixed, owned, strict=True))
        self._memrefs |= {buffer: self._new(buffer) for buffer in results if buffer.is_result}
        write()
        for memref in owned:
            self._code.effect("memref.dealloc", memref)

    def result(self, buffer: Buffer, type_: Attribute) -> SSAValue:
        """A root's buffer as the tensor or the scalar that the program wants."""
        code = self._code
        if not isinstance(type_, TensorType):
            value = code.value("memref.load", [self._memrefs[buffer], []], type_)
            code.effect("memref.dealloc", self._memrefs[buffer])
            return value
        own = TensorType(type_.element_type, _type(buffer).get_shape())
        if buffer.is_constant:
            value = code.value(
                "arith.constant", [], own, value=from_array(self._constants[buffer.value], own)
            )
        else:
            flags: dict[str, Any] = {"restrict": UnitAttr(), "writable": UnitAttr()}
            value = code.value("bufferization.to_tensor", [self._memrefs[buffer]], own, **flags)
        return value if own == type_ else code.value("tensor.cast", [value], type_)

    def _allocate(
        self, type_: MemRefType, sizes: list[SSAValue], name: str | None = None
    ) -> SSAValue:
        memref = self._code.value("memref.alloc", [sizes, []], type_, alignment=_ALIGNED)
        memref.name_hint = name
        return memref

    def _new(self, buffer: Buffer) -> SSAValue:
        return self._allocate(
            _type(buffer), [self._indices.value(n) for n in buffer.shape if n.terms]
        )

    def _step(self, step: Step, schedules: list[Schedule]) -> None:
        if step.loop is None:
            self._kernel(step.kernels[0], schedules[0])
            return
        code, loop, values = self._code, step.loop, self._indices.values
        for buffer in (b for b in _buffers(step) if b.source is not None):
            self._memref(buffer)  # ahead of the loop
        extent, *outer = (self._index(size) for size in (loop.extent, *loop.outer_extents))
        rest = code.remainder(extent, loop.size)
        end = code.difference(extent, rest)

        def tile(start: Index, kernels: Sequence[Kernel], own: Sequence[Schedule]) -> None:
            values[START] = code.index(start)
            lives = _lives([Step((kernel,)) for kernel in kernels]) if step.threads > 1 else {}
            private = {b: life for b, life in lives.items() if b in loop.tile_buffers.values()}
            dynamic = {buffer: self._new(buffer) for buffer in private if None in buffer.sizes}
            self._memrefs |= dynamic
            self._placed(private, (), lambda: list(map(self._kernel, kernels, own)))
            for memref in dynamic.values():
                code.effect("memref.dealloc", memref)

        def over(counts: Sequence[Index], inner: Callable[[Sequence[Index]], None]) -> None:
            def body(indices: Sequence[Index]) -> None:
                values.update(
                    ((START, n), code.index(i)) for n, i in enumerate(indices[: len(outer)])
                )
                inner(indices)

            code.nest(counts, body, is_parallel=step.threads > 1)

        trips = code.function_of(extent, lambda d: d // loop.size)
        over(
            [*outer, trips],
            lambda at: tile(code.sum([(at[-1], loop.size)]), step.kernels, schedules),
        )
        if step.last_tile:
            values[REST] = code.index(rest)
            over(outer, lambda _: tile(end, step.last_tile, schedules[len(step.kernels) :]))

    def _index(self, size: Size) -> Index:
        return Index(self._indices.value(size)) if size.terms else Index(None, size.constant)

    def _kernel(self, kernel: Kernel, schedule: Schedule) -> None:
        """If it has versions for other sizes, and the usual schedule, a test picks one."""
        code, job, conditions = self._code, kernel.job, list[SSAValue]()
        if job.gate is not None:
            gate = self._memref(job.steps[job.gate].data.buffer)
            conditions.append(code.value("memref.load", [gate, []], i1))

        def call(chosen: Schedule) -> list[SSAValue]:
            self._call(kernel, chosen)
            return []

        def choose(versions: Sequence[Version]) -> list[SSAValue]:
            if not versions:
                return call(schedule)
            first, *others = versions
            points = reduce(
                lambda a, b: code.value("arith.muli", [a, b], INDEX),
                map(self._indices.value, first.sizes),
            )
            is_small = code.compare("ule", points, code.number(first.most))
            code.either([is_small], lambda: call(first.schedule), lambda: choose(others))
            return []

        with self._probe(code, job.name), code.when(conditions):
            choose(kernel.versions if schedule.nest == kernel.search.cheapest.nest else ())

    def _call(self, kernel: Kernel, schedule: Schedule) -> None:
        call, values = kernel.call, self._indices.values
        operands = [
            self._packed(window, schedule, number)
            if number in schedule.prepacked
            else self._window(window)
            for number, window in enumerate(call.windows)
        ]
        for capture in call.captures:
            if isinstance(capture, Buffer):
                operands.append(self._memref(capture))
            else:
                is_value = isinstance(capture, SSAValue)
                operands.append(
                    values.get(capture, capture)
                    if is_value
                    else self._indices.value(Size.atom(capture))
                )
        in_one_space = all(
            isinstance(getattr(v.type, "memory_space", NoneAttr()), NoneAttr) for v in operands
        )
        if in_one_space and self._is_called(call.form, schedule):
            stem = kernel.job.name.rpartition(".")[2]
            self._symbols.call(self._code, stem, call.form, schedule, operands)
        else:
            write_kernel(self._code, call.form, schedule, operands)

    def _packed(self, window: Window, schedule: Schedule, number: int) -> SSAValue:
        nest, buffer = cast(Any, schedule.nest), window.buffer
        layout = constant_layout(schedule.kernel, nest, number)
        return self._symbols.constant(
            self._code,
            (window, *map(tuple, (layout.dims, layout.cut.items(), layout.inner, layout.shape))),
            type_named(buffer.element),
            lambda: pack(
                cut_out(self._constants[buffer.value], window), schedule.kernel, nest, number
            ),
        )

    def _memref(self, buffer: Buffer) -> SSAValue:
        code, element = self._code, type_named(buffer.element)
        if buffer is SHAPE_ONLY:
            return self._symbols.constant(code, buffer, element, lambda: np.zeros(1, bool))
        if buffer.is_constant:
            return self._symbols.constant(
                code, buffer, element, lambda: self._constants[buffer.value]
            )
        if buffer.source is None:
            return self._memrefs[buffer]
        value = self._indices.values.get(buffer.source, buffer.source)
        if not is_tensor(value):
            return value
        type_ = _type(buffer)
        return code.once(
            buffer,
            lambda: code.value("bufferization.to_buffer", [value], type_, read_only=UnitAttr()),
        )

    def _window(self, window: Window) -> SSAValue:
        code, whole = self._code, self._memref(window.buffer)
        if window.kind == "whole":
            return whole
        offsets, sizes = self._indices.mixed(window.offsets), self._indices.mixed(window.sizes)
        source = cast(MemRefType, whole.type)
        start = window.buffer.layout[1]
        if window.kind == "subview":
            op = subview(whole, offsets, sizes, window.steps, rank=len(window.map))
            return code.add(op).results[0]
        if start is None:
            base = MemRefType(source.element_type, [], NoneAttr(), source.memory_space)
            types = [base, *[INDEX] * (1 + 2 * len(source.shape))]
            own = code.add(make("memref.extract_strided_metadata", [whole], types)).results[1]
            offsets = self._indices.mixed([window.offsets[0] + Size.atom(own)])
        else:
            offsets = self._indices.mixed([window.offsets[0] + start])
        layout = StridedLayoutAttr(window.steps, shapes.static(offsets)[0])
        type_ = MemRefType(source.element_type, _sizes(window.shape), layout, source.memory_space)
        properties, dynamic = split_lists(SLICE_ARRAYS, offsets, sizes, window.steps)
        return code.add(
            make("memref.reinterpret_cast", [whole, *dynamic], [type_], properties)
        ).results[0]


def _sizes(shape: Sequence[int | None]) -> list[int]:
    return [DYNAMIC_INDEX if size is None else size for size in shape]


def _type(buffer: Buffer) -> MemRefType:
    return MemRefType(type_named(buffer.element), _sizes(buffer.sizes))


def constants_in(steps: Sequence[Step], results: Sequence[Buffer]) -> list[int]:
    """The classes whose values some steps need."""
    every = (*(buffer for step in steps for buffer in _buffers(step)), *results)
    return [b.value for b in every if b.is_constant and b is not SHAPE_ONLY]


def _lives(steps: Sequence[Step]) -> Lives:
    """The first and the last kernel that needs each temporary, but for those of single threads.

    Within a tile loop, only a tile's own buffers come and go.
    """
    lives: dict[Buffer, tuple[int, int]] = {}
    start = 0
    for step in steps:
        own, end = (
            {*step.loop.tile_buffers.values()} if step.loop else (),
            start + len(step.kernels),
        )
        for position, kernel in enumerate(step.kernels, start):
            for buffer in (use.buffer for use in kernel.job.uses if use.buffer.is_temporary):
                first, last = (position, position) if buffer in own else (start, end - 1)
                if buffer not in own or step.threads == 1:
                    lives[buffer] = lives.get(buffer, (first,))[0], last
        start = end
    return lives


def _buffers(step: Step) -> Iterator[Buffer]:
    return (use.buffer for kernel in step.every_kernel for use in kernel.job.uses)
