"""Running, checking and timing programs on one set of arguments. A worker holds one `Bench`."""

from __future__ import annotations

import copy
import math
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from time import perf_counter
from typing import Any

import numpy as np

from tilesat.api import pipeline
from tilesat.api.source import Source, digest
from tilesat.api.space import Candidate, Space
from tilesat.api.values import whole_numbers
from tilesat.egraph.stencils.timers import is_timer_pointer
from tilesat.errors import Error
from tilesat.native.entries import entry_function
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options
from tilesat.tuning import comparing
from tilesat.tuning.arguments import Arguments, Guesses
from tilesat.tuning.comparing import Outcome

_OWN_FAST_MATH = re.compile(r"fastmath<(?!none>)")
_VALUE = re.compile(r"%[\w$.-]+")
_TIMING_SECONDS = 0.25  # spent on one program, unless its fewest runs take longer
_PROFILE_SECONDS = 0.5
_FEWEST_RUNS = 3
_RACE_ROUNDS, _RACE_SECONDS = 9, 0.04  # for one program in one round
_QUICK_INPUT = 0.05  # seconds. A slower input program is checked on fewer sets of arguments.
_FEWEST_CASES, _MOST_CASES = 3, 16
_MOST_NUDGES = 12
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
    sizes: tuple[int, ...] | None  # of the dynamic axes of made-up arrays
    token: str  # tells a worker whether it has this workload already
    copies: int = 1  # of the code and its constants, which take turns when it is timed

    @staticmethod
    def of(
        space: Space, entry: str | None, arguments: Sequence[Any], sizes: Any = None
    ) -> Workload:
        # A user's functions have done their part by now, and might not pickle.
        options = replace(space._options, cost=None, extractor="greedy")
        entry = entry and entry.removeprefix("@")
        sizes = None if sizes is None else whole_numbers("sizes", sizes)
        return Workload(space._source, options, entry, tuple(arguments), sizes, uuid.uuid4().hex)

    def argument_shapes(self) -> list[Any]:
        """The shape of each array that was given, and the value of each number."""
        arrays = [np.asarray(value) for value in self.arguments]
        return [list(array.shape) if array.ndim else str(array) for array in arrays]


@dataclass
class _Case:
    """One set of arguments, and what the input program makes of them."""

    arguments: Arguments
    expected: Outcome
    noise: Outcome = field(default_factory=dict)  # how far nudged arguments have moved each float
    nudges: int = 0


class Bench:
    """`load` a workload once. Then `compile` each program, and `run`, `check` or `time` it."""

    def __init__(self) -> None:
        self._token = ""

    def load(self, workload: Workload) -> Guesses:
        """Make the arguments, and tell which sizes and numbers had to be made up."""
        if workload.token != self._token:
            self._workload = workload
            self._input = pipeline.read(workload.source, workload.options)
            body = entry_function(self._input, workload.entry).regions[0].blocks[0]
            self._timers = [f"arg{arg.index}" for arg in body.args if is_timer_pointer(arg)]
            pipeline.lower_stencils(self._input)
            self._arguments = Arguments(
                self._input, workload.entry, workload.arguments, workload.sizes
            )
            self._cases: list[_Case] = []
            self._token = workload.token
        return self._arguments.guesses

    def expect(self) -> None:
        """Run the input program, on the arguments and on variations of those that were made up."""
        if self._cases:
            return
        # Default options, which give no licence to change a bit.
        self._reference = compile_kernel(self._input, self._workload.entry, Options())
        start = perf_counter()
        cases = [_Case(self._arguments, _outcome(self._reference, self._arguments))]
        self._is_input_quick = perf_counter() - start < _QUICK_INPUT
        is_cheap = self._is_input_quick and not pipeline.is_wse(self._workload.options)
        variations = self._arguments.variations(self.is_exact())
        for arguments in islice(variations, (_MOST_CASES if is_cheap else _FEWEST_CASES) - 1):
            with suppress(Error):  # the program does not allow these
                cases.append(_Case(arguments, _outcome(self._reference, arguments)))
        self._cases = cases

    def compile(self, program: Program) -> None:
        self._kernel = self._compiled(program)
        self._cycles: float | None = None

    def _compiled(self, program: Program, entry: str | None = None) -> Callable[..., Any]:
        work = self._workload
        output = pipeline.reread(program.mlir, program.files, work.options)
        return pipeline.compile_output(output, entry or work.entry, work.options)

    def run(self) -> Outcome:
        """The results, and the arguments that the call changed."""
        outcome = self._run_program(self._arguments)
        before = self._arguments.named(self._arguments.values)
        return {
            name: value
            for name, value in outcome.items()
            if name not in before or value.tobytes() != before[name].tobytes()
        }

    def check(self) -> str | None:
        """How the program's outcome differs from the input's, or None if it does not."""
        self.expect()
        for number, case in enumerate(self._cases):
            try:
                difference = self._difference(case)
            except Error as error:
                if not number:
                    raise
                difference = f"it fails, where the input does not: {error}"
            if difference:
                return difference + (f", on {case.arguments.summary()}" if number else "")
        return None

    def _difference(self, case: _Case) -> str | None:
        want, got = case.expected, self._run_program(case.arguments)
        timers = {name: want[name] for name in self._timers}  # no two runs take the same time
        if self.is_exact():
            return comparing.difference(got | timers, want, None)
        # An element may be a sum that cancels. Nudging the arguments shows how much it can move.
        if not self._is_input_quick and not pipeline.is_wse(self._workload.options):
            # A program that gives the same twice can show that itself, and much sooner.
            is_steady = not comparing.difference(self._run_program(case.arguments), got, None)
            own = _Case(case.arguments, got)
            if is_steady and not _beyond_noise(got, want, own, self._kernel):
                return None
        return _beyond_noise(got | timers, want, case, self._reference)

    def is_exact(self) -> bool:
        """Whether the output must compute the very bits that the input does."""
        workload = self._workload
        return not (workload.options.fast_math or _OWN_FAST_MATH.search(workload.source.text))

    def time(self) -> float:
        """The seconds of the quickest call, or on the simulator the cycles of one."""
        if not pipeline.is_wse(self._workload.options):
            arguments = self._arguments.fresh()
            return self._quickest(
                self._copies(self._kernel), arguments, _TIMING_SECONDS, _FEWEST_RUNS
            )
        if self._cycles is None:  # the simulator is slow, and counts the same each time
            self._run_program(self._arguments)
        return float(self._cycles or 0)

    def profile(self, program: Program, entry: str) -> list[float]:
        """The least seconds that each kernel took in a call of a program that counts them."""
        kernel, arguments = self._compiled(program, entry), self._arguments.fresh()
        totals, end = list[Any](), perf_counter() + _PROFILE_SECONDS
        while len(totals) <= _FEWEST_RUNS or perf_counter() < end:
            returned = kernel(*arguments)
            totals.append(returned[-1] if isinstance(returned, tuple) else returned)
            self._arguments.restore(arguments)
        return list(map(float, np.diff(totals, axis=0).min(axis=0)))

    def race(self, programs: Sequence[Program]) -> list[list[float]]:
        """The seconds of each program in each round. In turns, all meet the same disturbances."""
        kernels = [self._copies(self._compiled(program)) for program in programs]
        arguments = self._arguments.fresh()
        return [
            [self._quickest(kernel, arguments, _RACE_SECONDS, 2) for kernel in kernels]
            for _ in range(_RACE_ROUNDS)
        ]

    def _copies(self, kernel: Callable[..., Any]) -> list[Callable[..., Any]]:
        return [kernel, *(copy.deepcopy(kernel) for _ in range(self._workload.copies - 1))]

    def _quickest(
        self,
        copies: Sequence[Callable[..., Any]],
        arguments: list[Any],
        seconds: float,
        fewest_runs: int,
    ) -> float:
        best, calls, runs, end = math.inf, 1, 0, perf_counter() + seconds
        while runs < fewest_runs or perf_counter() < end:
            turns, start = [*copies] * calls, perf_counter()
            for kernel in turns:
                kernel(*arguments)
            elapsed = perf_counter() - start
            best, runs = min(best, elapsed / len(turns)), runs + 1
            calls *= 2 if elapsed < _SHORTEST_SAMPLE else 1
            self._arguments.restore(arguments)  # or values could drift to slow denormals
        return best

    def _run_program(self, arguments: Arguments) -> Outcome:
        outcome = _outcome(self._kernel, arguments)
        if arguments is self._arguments:
            self._cycles = getattr(self._kernel, "cycles", None)
        return outcome


def _beyond_noise(
    got: Outcome, want: Outcome, case: _Case, kernel: Callable[..., Any]
) -> str | None:
    """The difference that is left once `kernel` has shown the noise of `case`."""
    while (found := comparing.difference(got, want, case.noise)) and case.nudges < _MOST_NUDGES:
        case.nudges += 1
        with suppress(Error):
            nudged = _outcome(kernel, case.arguments.nudged(case.nudges))
            case.noise = comparing.widened(case.noise, nudged, case.expected)
    return found


def _outcome(kernel: Callable[..., Any], arguments: Arguments) -> Outcome:
    values = arguments.fresh()
    returned = kernel(*values)
    results = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return {f"result{i}": np.array(r) for i, r in enumerate(results)} | arguments.named(values)
