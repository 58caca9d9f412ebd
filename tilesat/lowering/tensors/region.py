"""Writing one region: its buffers, its kernels and its tile loops.

Tensors come in through `to_buffer read_only` and go out through `to_tensor restrict writable`,
beside the code that uses them, so that a later bufferization sees each access where it happens.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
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
from tilesat.extract.tensors.plans import Kernel, Step
from tilesat.extract.tensors.tiles import REST, START
from tilesat.extract.tensors.windows import Window
from tilesat.ir import shapes
from tilesat.ir.build import make, subview
from tilesat.ir.builder import INDEX, ZERO, Builder, Index
from tilesat.ir.constants import from_array
from tilesat.ir.mixed import SLICE_ARRAYS, split_lists
from tilesat.ir.storage import ALIGNMENT
from tilesat.lowering.nests.constants import pack
from tilesat.lowering.tensors import memory
from tilesat.lowering.tensors.constants import Constants, cut_out
from tilesat.lowering.tensors.indices import Indices
from tilesat.lowering.tensors.symbols import Symbols, write_kernel

_ALIGNED = IntegerAttr(ALIGNMENT, i64)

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
        used = [list(_buffers(step)) for step in steps]
        every = [*(buffer for each in used for buffer in each), *results]
        if wanted := [b.value for b in every if b.is_constant and b is not SHAPE_ONLY]:
            self._constants.prepare(wanted)
        lives: dict[Buffer, tuple[int, int]] = {}
        for position, (step, buffers) in enumerate(zip(steps, used, strict=True)):
            own = step.loop.tile_buffers.values() if step.loop and step.threads > 1 else ()
            for buffer in (b for b in buffers if b.is_temporary and b not in own):
                lives[buffer] = lives.get(buffer, (position,))[0], position
        fixed = {buffer: life for buffer, life in lives.items() if None not in buffer.sizes}
        offsets, size = memory.place(fixed) if len(fixed) > 1 else ({}, 0)
        arena = [self._allocate(MemRefType(i8, [size]), [], "arena")] if offsets else []
        for buffer in (b for b in results if b.is_result):
            self._memrefs[buffer] = self._new(buffer)
        remaining = iter(schedules)
        for position, step in enumerate(steps):
            mine = [buffer for buffer in dict.fromkeys(used[position]) if buffer in lives]
            for buffer in (b for b in mine if lives[b][0] == position):
                if buffer in offsets:
                    operands = [*arena, self._code.number(offsets[buffer]), []]
                    self._memrefs[buffer] = self._code.value("memref.view", operands, _type(buffer))  # type: ignore[arg-type]
                else:
                    self._memrefs[buffer] = self._new(buffer)
            self._step(step, [next(remaining) for _ in step.every_kernel])
            for buffer in (b for b in mine if lives[b][1] == position and b not in offsets):
                self._code.effect("memref.dealloc", self._memrefs[buffer])
        for whole in arena:
            self._code.effect("memref.dealloc", whole)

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
        extent = (
            Index(self._indices.value(loop.extent))
            if loop.extent.terms
            else Index(None, loop.extent.constant)
        )
        rest = code.remainder(extent, loop.size)
        end = code.difference(extent, rest)

        def tile(
            start: Index, kernels: Sequence[Kernel], own: Sequence[Schedule]
        ) -> dict[Any, SSAValue]:
            values[START] = code.index(start)
            private = list(loop.tile_buffers.values()) if step.threads > 1 else []
            self._memrefs.update((buffer, self._new(buffer)) for buffer in private)
            for kernel, schedule in zip(kernels, own, strict=False):
                self._kernel(kernel, schedule)
            for buffer in private:
                code.effect("memref.dealloc", self._memrefs[buffer])
            return {}

        if step.threads > 1:
            trips = code.function_of(extent, lambda d: d // loop.size)
            with code.forall(trips.offset if trips.base is None else code.index(trips)) as trip:
                tile(code.sum([(trip, loop.size)]), step.kernels, schedules)
        else:
            code.loop(
                "tile", (ZERO, end, loop.size), {}, lambda at, _: tile(at, step.kernels, schedules)
            )
        if step.last_tile:
            values[REST] = code.index(rest)
            tile(end, step.last_tile, schedules[len(step.kernels) :])

    def _kernel(self, kernel: Kernel, schedule: Schedule) -> None:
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
        with self._probe(self._code, kernel.job.name):
            if in_one_space and self._is_called(call.form, schedule):
                stem = kernel.job.name.rpartition(".")[2]
                self._symbols.call(self._code, stem, call.form, schedule, operands)
            else:
                write_kernel(self._code, call.form, schedule, operands)

    def _packed(self, window: Window, schedule: Schedule, number: int) -> SSAValue:
        nest, buffer = cast(Any, schedule.nest), window.buffer
        return self._symbols.constant(
            self._code,
            (window, schedule.kernel, nest.tile, number in nest.prefetched, number),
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


def _buffers(step: Step) -> Iterator[Buffer]:
    return (use.buffer for kernel in step.every_kernel for use in kernel.job.uses)
