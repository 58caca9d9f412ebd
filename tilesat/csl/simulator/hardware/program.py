"""A compiled PE program, as the PEs that run it see it."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cached_property
from types import TracebackType
from typing import Any

from tilesat.csl.simulator.datatypes import Type
from tilesat.csl.simulator.hardware.dsd import Loaded, Register
from tilesat.csl.simulator.hardware.memory import Memory, Variable
from tilesat.csl.simulator.problems import Where
from tilesat.targets.wse import Machine

Thread = Generator[bool | None, None, Any]
"""Running CSL code. It yields None to let other events catch up, and True to sleep until woken."""


@dataclass(frozen=True)
class Entry:
    """A task or an exported function."""

    name: str
    where: Where
    code: str
    """The key of its translation in `Program.namespace`."""
    parameters: tuple[Type, ...]


@dataclass(eq=False)
class Program:
    machine: Machine
    file: str
    variables: list[Variable] = field(default_factory=list)
    code_bytes: int = 0
    tasks: dict[int, Entry] = field(default_factory=dict)
    data_tasks: dict[int, int] = field(default_factory=dict)
    """The color of each data task, by task ID."""
    control_tasks: dict[int, Entry] = field(default_factory=dict)
    teardown_handlers: dict[int, Entry] = field(default_factory=dict)
    """By color."""
    registers: dict[Register, Loaded] = field(default_factory=dict)
    activated: dict[int, Where] = field(default_factory=dict)
    blocked: set[int] = field(default_factory=set)
    input_queues: dict[int, int] = field(default_factory=dict)
    """The color of each initialized queue."""
    output_queues: dict[int, int] = field(default_factory=dict)
    exports: dict[str, Entry | Variable] = field(default_factory=dict)
    uses_memcpy: bool = False
    namespace: dict[str, Any] = field(default_factory=dict)
    """The globals of the Python translation."""
    lines: list[Where] = field(default_factory=list)
    """The source of each line of the translation."""

    @property
    def data_bytes(self) -> int:
        return self.variables[-1].end if self.variables else 0

    @property
    def bytes(self) -> int:
        return self.data_bytes + self.code_bytes + self.machine.runtime_bytes

    @cached_property
    def image(self) -> Memory:
        return Memory.holding(self.variables, self.data_bytes)

    def code(self, entry: Entry) -> Callable[..., Thread]:
        function: Callable[..., Thread] = self.namespace[entry.code]
        return function

    def locate(self, traceback: TracebackType | None) -> Where | None:
        """The innermost line of CSL that a traceback passes through."""
        where = None
        while traceback:
            if traceback.tb_frame.f_globals is self.namespace:
                where = self.lines[traceback.tb_lineno - 1]
            traceback = traceback.tb_next
        return where
