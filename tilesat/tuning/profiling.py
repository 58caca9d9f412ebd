"""The time of each kernel where it runs, from a copy of the program that reads the clock."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any, NamedTuple, cast

from xdsl.dialects.builtin import (
    IntegerAttr,
    MemRefType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    f64,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilesat.api.space import Candidate
from tilesat.ir.build import make
from tilesat.ir.builder import Builder
from tilesat.ir.location import where
from tilesat.ir.printing import to_text
from tilesat.native.entries import entry_function, module_of
from tilesat.native.ops.functions import signature
from tilesat.native.translation import symbols
from tilesat.native.types import attribute
from tilesat.records.kernels import Planned, kernels_of
from tilesat.targets import CpuTarget
from tilesat.tuning.bench import Program

ENTRY = "tilesat.profiled"
"""It calls the entry, and has one more result: the seconds of each kernel in all calls so far."""

_TIMES = "tilesat.times"
_ADD = IntegerAttr(0, i64)  # the kind of `memref.atomic_rmw` that adds floats
_OPERATIONS = {"math.fma": 2, "outer": 0, "linalg.index": 0}  # any other step of a body is one


class Row(NamedTuple):
    kernel: str
    lines: list[str]  # each as `file:line`
    seconds: float
    predicted: float | None  # seconds; unknown for dynamic sizes, and so is the share
    share_of_peak: float | None


class Profile:
    def __init__(self, candidate: Candidate, entry: str | None) -> None:
        self._kernels: defaultdict[str, list[Planned]] = defaultdict(list)
        for kernel in kernels_of(candidate._chosen):
            self._kernels[kernel.name].append(kernel)
        self._numbers = {name: number for number, name in enumerate(self._kernels)}
        self._table = MemRefType(f64, [len(self._numbers)])
        self.program: Program | None = None  # if there are no kernels to time
        if self._kernels:
            lower: Any = candidate._space._saturated.lower
            module = lower(candidate._chosen, self._probe).module
            self._add_entry(entry_function(module, entry))
            self.program = Program(to_text(module), {})

    def rows(self, times: Sequence[float], target: CpuTarget, hertz: float) -> list[Row]:
        """Slowest first. A kernel that the call never reached is left out."""
        rows = []
        for (name, kernels), summed in zip(self._kernels.items(), times, strict=True):
            first, loops = kernels[0], kernels[0].schedule.kernel
            threads = first.step.threads if first.step else 1  # each adds up its own time
            if seconds := summed / threads:
                is_known = not any(kernel.schedule.kernel.dynamic for kernel in kernels)
                cycles = sum(kernel.cycles for kernel in kernels)
                least = sum(_least_cycles(kernel, target) for kernel in kernels) / loops.threads
                rows.append(
                    Row(
                        name,
                        sorted(
                            set(filter(None, map(where, first.ops))), key=lambda at: (len(at), at)
                        ),
                        seconds,
                        cycles / hertz if is_known else None,
                        least / hertz / seconds if is_known else None,
                    )
                )
        return sorted(rows, key=lambda row: -row.seconds)

    @contextmanager
    def _probe(self, code: Builder, name: str) -> Iterator[None]:
        start = _call(code, "rtclock", [], [f64])[0]
        yield
        elapsed = code.value("arith.subf", [_call(code, "rtclock", [], [f64])[0], start], f64)
        place = [elapsed, self._times(code), [code.number(self._numbers[name])]]
        code.value("memref.atomic_rmw", place, f64, kind=_ADD)  # type: ignore[arg-type]

    def _times(self, code: Builder) -> SSAValue:
        return code.value("memref.get_global", [], self._table, name=SymbolRefAttr(_TIMES))

    def _add_entry(self, function: Operation) -> None:
        inputs, outputs = signature(function)
        code = Builder(block=(body := Block(arg_types=inputs)))
        results = _call(code, attribute(function, "sym_name").data, body.args, outputs)
        code.add(ReturnOp(*results, self._times(code)))
        entry = FuncOp(ENTRY, (inputs, [*outputs, self._table]), Region(body))
        if marks := attribute(function, "arg_attrs"):
            entry.properties["arg_attrs"] = marks
        module_of(function).body.block.add_op(entry)
        top = cast(Operation, function.get_toplevel_object())
        for module in [op for op in top.walk() if op.name == "builtin.module"]:
            declared = {"sym_name": StringAttr(_TIMES), "sym_visibility": StringAttr("private")}
            properties = {**declared, "type": self._table, "initial_value": UnitAttr()}
            module.regions[0].block.add_op(make("memref.global", [], [], properties))
            if "rtclock" not in symbols(cast(Any, module), "func.func"):
                module.regions[0].block.add_op(FuncOp.external("rtclock", [], [f64]))


def _call(
    code: Builder, name: str, arguments: Sequence[SSAValue], types: Sequence[Attribute]
) -> Sequence[SSAValue]:
    return code.add(make("func.call", [arguments], types, {"callee": SymbolRefAttr(name)})).results


def _least_cycles(kernel: Planned, target: CpuTarget) -> float:
    """For its arithmetic at the core's peak: a multiply-add in every lane of every FMA port."""
    loops = kernel.schedule.kernel
    each_lane = target.fma_ports * (1 + target.fma)
    cycles = sum(
        _OPERATIONS.get(step.name, 1) * step.bytes / target.vector_bytes / each_lane
        for step in loops.body.steps
    )
    return kernel.runs * prod(loops.extents) * cycles
