"""Calling the CSL that was written, on NumPy arrays, in the simulator."""

import json
from collections.abc import Mapping
from itertools import combinations
from typing import Any, Protocol

import numpy as np

from tilesat.csl import simulator
from tilesat.csl.writing.files.run import launch
from tilesat.errors import Error, InputError, unknown
from tilesat.native.parameters import Parameter, encode
from tilesat.options import Options


class Written(Protocol):
    @property
    def files(self) -> Mapping[str, str]: ...


def compile_kernel(output: Written, entry: str | None, options: Options) -> "Kernel":
    if not output.files:
        raise InputError(
            "only a program of linalg or stencil ops can be run on this target; "
            "PE code that is given as input just gets the async split"
        )
    kernel = Kernel(output.files)
    if entry is not None and kernel.name not in (entry, entry.removeprefix("@")):
        raise unknown("function", entry, [kernel.name])
    return kernel


class Kernel:
    """A program on a simulated grid of PEs. A call updates fields and memrefs in place."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files
        self._program = json.loads(files["program.json"])
        self.name: str = self._program["name"]
        self.parameters = tuple(map(_describe, self._program["parameters"]))
        self.results = tuple(map(_describe, self._program.get("results", ())))
        self._statistics: Any = None

    def __repr__(self) -> str:
        return f"<tilesat kernel @{self.name} for {self._program['target']}, simulated>"

    def __call__(self, *arguments: Any, seed: int | None = None) -> Any:
        """A `seed` shuffles the order of events, which must not change the result."""
        values = self._checked(arguments)
        runtime = simulator.load(self._files, self._program["target"], seed=seed)
        results = launch(runtime, simulator, self._program, values)
        self._statistics = runtime.statistics()
        return tuple(results) if len(results) > 1 else next(iter(results), None)

    @property
    def statistics(self) -> Any:
        """The simulator's figures for the last call, for each PE."""
        if self._statistics is None:
            raise Error(f"@{self.name} has not run yet; call it first")
        return self._statistics

    @property
    def cycles(self) -> int:
        """The modelled cycles of the last call, on the PE that took longest."""
        return int(self.statistics.cycles.max())

    @property
    def bytes(self) -> int:
        """The memory of one PE, with an estimate for code."""
        return int(simulator.check(self._files, self._program["target"]).bytes)

    def _checked(self, arguments: tuple[Any, ...]) -> list[Any]:
        count = len(self.parameters)
        if len(arguments) != count:
            raise InputError(
                f"@{self.name} takes {count} argument{'s' * (count != 1)}, not {len(arguments)}"
            )
        values = []
        for position, (parameter, value) in enumerate(zip(self.parameters, arguments, strict=True)):
            try:
                values.append(_accepted(parameter, value))
            except InputError as error:
                raise InputError(f"argument {position} of @{self.name}: {error}") from None
        for one, other in combinations(range(count), 2):
            is_written = self.parameters[one].written or self.parameters[other].written
            if is_written and np.may_share_memory(values[one], values[other]):
                raise InputError(
                    f"arguments {one} and {other} of @{self.name} overlap, but the PEs get each "
                    "as an array of its own; pass a copy of one"
                )
        return values


def _describe(parameter: Mapping[str, Any]) -> Parameter:
    dtype = np.dtype(parameter["dtype"])
    if parameter["kind"] == "scalar":
        return Parameter("scalar", (), dtype)
    if parameter["kind"] == "tensor":
        return Parameter("tensor", tuple(parameter["shape"]), dtype)
    return Parameter("memref", tuple(parameter["shape"]), dtype, written=parameter["written"])


def _accepted(parameter: Parameter, value: Any) -> Any:
    """An array as it is, or a scalar as a NumPy one, after the checks that native code makes."""
    bits, *_ = encode(parameter, value)
    if parameter.kind != "scalar":
        return value
    return np.frombuffer((bits % 2**64).to_bytes(8, "little"), parameter.dtype, 1)[0]
