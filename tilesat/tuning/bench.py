"""Running, checking and timing programs on one set of arguments. A worker holds one `Bench`."""

from __future__ import annotations

import math
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np

from tilesat.api import pipeline
from tilesat.api.source import Source, digest
from tilesat.api.space import Candidate, Space
from tilesat.egraph.stencils.timers import is_timer_pointer
from tilesat.native.entries import entry_function
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options
from tilesat.tuning import comparing
from tilesat.tuning.arguments import Arguments
from tilesat.tuning.comparing import Outcome

_OWN_FAST_MATH = re.compile(r"fastmath<(?!none>)")
_VALUE = re.compile(r"%[\w$.-]+")
_TIMING_SECONDS = 0.25  # spent on one program, unless its fewest runs take longer
_FEWEST_RUNS = 3
_SHORTEST_SAMPLE = 200e-6  # a quicker kernel is timed in batches, to outlast the clock's grain


@dataclass(frozen=True)
class Program:
    """A candidate as text."""

    mlir: str
    files: Mapping[str, str]

    @staticmethod
    def of(candidate: Candidate) -> Program:
        return Program(candidate.mlir, candidate.csl)

    def digest(self) -> str:
        """The same for programs that differ only in the names of their values."""
        numbers: dict[str, str] = {}
        mlir = _VALUE.sub(lambda name: numbers.setdefault(name[0], f"%{len(numbers)}"), self.mlir)
        return digest("\0".join([mlir, *self.files.values()]))


@dataclass(frozen=True)
class Workload:
    """A call of the input program."""

    source: Source
    options: Options
    entry: str | None
    arguments: tuple[Any, ...]
    token: str  # tells a worker whether it has this workload already

    @staticmethod
    def of(space: Space, entry: str | None, arguments: Sequence[Any]) -> Workload:
        # A user's functions have done their part by now, and might not pickle.
        options = replace(space._options, cost=None, extractor="greedy")
        entry = entry and entry.removeprefix("@")
        return Workload(space._source, options, entry, tuple(arguments), uuid.uuid4().hex)

    def argument_shapes(self) -> list[Any]:
        """The shape of each array that was given, and the value of each number."""
        arrays = [np.asarray(value) for value in self.arguments]
        return [list(array.shape) if array.ndim else str(array) for array in arrays]


class Bench:
    """`load` a workload once. Then `compile` each program, and `run`, `check` or `time` it."""

    def __init__(self) -> None:
        self._token = ""

    def load(self, workload: Workload) -> list[str]:
        """Make the arguments, and tell which sizes and numbers had to be made up."""
        if workload.token != self._token:
            self._workload = workload
            self._input = pipeline.read(workload.source, workload.options)
            body = entry_function(self._input, workload.entry).regions[0].blocks[0]
            self._timers = [f"arg{arg.index}" for arg in body.args if is_timer_pointer(arg)]
            pipeline.lower_stencils(self._input)
            self._arguments = Arguments(self._input, workload.entry, workload.arguments)
            self._reference: Callable[..., Any] | None = None
            self._expected: Outcome | None = None
            self._noise: dict[str, float] | None = None
            self._token = workload.token
        return self._arguments.guesses

    def expect(self) -> None:
        """Run the input program."""
        self._expected = self._expected or self._run_input(self._arguments)

    def compile(self, program: Program) -> None:
        work = self._workload
        output = pipeline.reread(program.mlir, program.files, work.options)
        self._kernel = pipeline.compile_output(output, work.entry, work.source, work.options)
        self._has_run = False

    def run(self) -> Outcome:
        """The results, and the arguments that the call changed."""
        outcome = self._run_program()
        before = self._arguments.named(self._arguments.values)
        return {
            name: value
            for name, value in outcome.items()
            if name not in before or value.tobytes() != before[name].tobytes()
        }

    def check(self) -> str | None:
        """How the program's outcome differs from the input's, or None if it does not."""
        self.expect()
        want = self._expected or {}
        got = self._run_program()
        got |= {timer: want[timer] for timer in self._timers}  # no two runs take the same time
        if self.is_exact():
            return comparing.difference(got, want, None)
        if comparing.difference(got, want, {}) is None:
            return None
        if self._noise is None:  # perhaps the program magnifies rounding errors
            nudged = [self._run_input(self._arguments.nudged(seed)) for seed in range(3)]
            self._noise = comparing.spread(nudged, want)
        return comparing.difference(got, want, self._noise)

    def is_exact(self) -> bool:
        """Whether the output must compute the very bits that the input does."""
        workload = self._workload
        return not (workload.options.fast_math or _OWN_FAST_MATH.search(workload.source.text))

    def time(self) -> float:
        """The seconds of the quickest call, or on the simulator the cycles of one."""
        kernel: Any = self._kernel
        arguments = self._arguments.fresh()
        if pipeline.is_wse(self._workload.options):
            if not self._has_run:  # the simulator is slow, and counts the same each time
                kernel(*arguments)
            return float(kernel.cycles)
        best, calls, runs, end = math.inf, 1, 0, perf_counter() + _TIMING_SECONDS
        while runs < _FEWEST_RUNS or perf_counter() < end:
            start = perf_counter()
            for _ in range(calls):
                kernel(*arguments)
            elapsed = perf_counter() - start
            best, runs = min(best, elapsed / calls), runs + 1
            calls *= 2 if elapsed < _SHORTEST_SAMPLE else 1
            self._arguments.restore(arguments)  # or values could drift to slow denormals
        return best

    def _run_program(self) -> Outcome:
        self._has_run = True
        return _outcome(self._kernel, self._arguments)

    def _run_input(self, arguments: Arguments) -> Outcome:
        if self._reference is None:  # default options, which give no licence to change a bit
            self._reference = compile_kernel(self._input, self._workload.entry, Options())
        return _outcome(self._reference, arguments)


def _outcome(kernel: Callable[..., Any], arguments: Arguments) -> Outcome:
    values = arguments.fresh()
    returned = kernel(*values)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return {f"result{i}": np.array(r) for i, r in enumerate(results)} | arguments.named(values)
