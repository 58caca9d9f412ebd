"""One kernel of a network as a program of its own, with a space of its schedules."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray
from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue

from tilesat.api.pipeline import Saturated
from tilesat.api.source import Source
from tilesat.api.space import Space
from tilesat.egraph.tensors.scalars import type_named
from tilesat.extract.nests.pins import check_pin
from tilesat.extract.nests.search import Schedule, Schedules
from tilesat.extract.search import Output, Plan
from tilesat.extract.tensors.forms import Form, Memref
from tilesat.ir.build import make
from tilesat.ir.builder import Builder
from tilesat.ir.mixed import SLICE_ARRAYS, split_lists
from tilesat.ir.printing import to_text
from tilesat.lowering.nests.constants import pack
from tilesat.lowering.tensors.symbols import Symbols, write_kernel
from tilesat.native.signatures import dtype_of
from tilesat.native.types import Unsupported
from tilesat.options import Choice, Config, Options
from tilesat.records.kernels import Planned
from tilesat.tuning.samples import usual


def can_run_alone(kernel: Planned) -> bool:
    """Whether arguments can be made up for it: it has fixed sizes, and gathers nothing."""
    if (form := kernel.form) is None or not kernel.has_knobs:
        return False
    numbers = [n for operand in form.operands for n in (*operand.shape, *operand.strides)]
    try:
        for operand in form.operands:
            dtype_of(type_named(operand.element))
    except Unsupported:
        return False
    gathers = any(isinstance(capture, Memref) for capture in form.captures)
    return not gathers and all(number is not None and number >= 0 for number in numbers)


def constant_bytes(kernel: Planned) -> int:
    operands = kernel.schedule.kernel.operands
    return sum(
        operand.bytes * math.prod(axis.size or 1 for axis in operand.axes)
        for operand in operands
        if operand.is_constant
    )


def space_of(kernel: Planned, options: Options, pins: Config) -> Space:
    """Its input is the kernel without a schedule, and its knobs lack the kernel's name."""
    search = _Search(cast(Form, kernel.form), kernel.search)
    plain = to_text(search.module(replace(kernel.schedule, nest=None)))
    saturated = Saturated(search, search.lower, (), (), search.untouched_cost)
    own = replace(options, noalias=True, records=(), rules=(), dialects=())
    return Space(Source.from_text(plain, f"<{kernel.name}>"), own, pins, saturated)


@dataclass(frozen=True)
class _Plan(Plan):
    schedule: Schedule | None = None


class _Search:
    def __init__(self, form: Form, schedules: Schedules) -> None:
        self._form, self._schedules = form, schedules
        self.knobs, self.untouched_cost = schedules.knobs, schedules.untouched_cost
        self.graphs = ()

    def check(self, knob: str, value: object) -> Choice:
        return check_pin(knob, knob, value)

    def best(self, pins: Config) -> Plan:
        return self.top(1, pins)[0]

    def top(self, count: int, pins: Config) -> list[Plan]:
        return [_Plan(s.config, s.cost, (), s.causes, s) for s in self._schedules.top(count, pins)]

    def lower(self, plan: Plan) -> Output:
        return Output(self.module(cast(Schedule, cast(_Plan, plan).schedule)))

    def module(self, schedule: Schedule) -> ModuleOp:
        """Constant operands are globals with made-up values, and all else is an argument."""
        form, module, types = self._form, ModuleOp([]), self._form.parameter_types()
        body = Block(arg_types=[type for n, type in enumerate(types) if n not in form.constants])
        code, symbols, arguments = Builder(block=body), Symbols(module), iter(body.args)
        values = [
            _constant(code, symbols, form.operands[n], n, schedule)
            if n in form.constants
            else next(arguments)
            for n in range(len(types))
        ]
        write_kernel(code, form, schedule, values)
        code.add(ReturnOp())
        module.body.block.add_op(FuncOp("kernel", (body.arg_types, []), Region(body)))
        return module


def _constant(
    code: Builder, symbols: Symbols, operand: Memref, number: int, schedule: Schedule
) -> SSAValue:
    element = type_named(operand.element)
    shape, strides = cast(Sequence[int], operand.shape), cast(Sequence[int], operand.strides)
    span = 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
    flat = usual(np.random.default_rng(number), [span], dtype_of(element))
    flat = flat.view(np.int16) if flat.dtype.kind == "V" else flat  # as a constant stores bf16
    if schedule.nest and number in schedule.prepacked:
        values: NDArray[Any] = as_strided(flat, shape, [s * flat.itemsize for s in strides])
        packed = pack(values, schedule.kernel, schedule.nest, number)
        return symbols.constant(code, number, element, lambda: packed)
    whole = symbols.constant(code, number, element, lambda: flat)
    properties, dynamic = split_lists(SLICE_ARRAYS, [0], shape, strides)
    type: MemRefType = operand.type(0)
    return code.add(make("memref.reinterpret_cast", [whole, *dynamic], [type], properties)).results[
        0
    ]
