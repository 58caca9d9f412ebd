"""The state of a compilation.

One set of handlers serves both of CSL's stages. A handler folds what is known and emits Python
for the rest. At compile time there is nowhere to emit to, so everything has to be known.
"""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from tilesat.csl.simulator.datatypes import VOID, Int, Number, Type, aligned, pointer_to
from tilesat.csl.simulator.hardware.memory import Pointer, Variable
from tilesat.csl.simulator.hardware.program import Program
from tilesat.csl.simulator.language.emitting import Emitter, Line
from tilesat.csl.simulator.language.layout import Layout, Route
from tilesat.csl.simulator.language.syntax import File, Node
from tilesat.csl.simulator.language.values import (
    Code,
    Comptime,
    InMemory,
    Known,
    Local,
    Meaning,
    Stored,
    Value,
)
from tilesat.csl.simulator.problems import Problem, Where
from tilesat.errors import InputError
from tilesat.targets.wse import Machine

Handler = Callable[..., Meaning]
_Handler = TypeVar("_Handler", bound=Handler)
MAX_STEPS = 20_000_000
"""How many expressions and statements one layout or PE program may evaluate at compile time."""


class Table(dict[str, Handler]):
    """Handlers by node kind or builtin name. Used as a decorator, it adds one."""

    def __call__(self, *names: str) -> Callable[[_Handler], _Handler]:
        def add(handler: _Handler) -> _Handler:
            self.update(dict.fromkeys(names, handler))
            return handler

        return add


@dataclass(eq=False)
class Scope:
    file: File
    parent: "Scope | None" = None
    names: dict[str, Meaning | Callable[[], Meaning]] = field(default_factory=dict)
    """A global is a function until it is first used, since globals may come in any order."""

    def find(self, name: str) -> Meaning | None:
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        if scope is None:
            return None
        meaning = scope.names[name]
        if callable(meaning):
            meaning = scope.names[name] = meaning()
        return meaning

    def declare(self, name: str, meaning: Meaning | Callable[[], Meaning]) -> None:
        if name in self.names:
            raise Problem(f"{name!r} is declared twice")
        self.names[name] = meaning


@dataclass(eq=False)
class Build:
    """The compilation of the layout, or of one PE program."""

    handlers: Mapping[str, Handler]
    files: Mapping[str, str]
    layout: Layout
    program: Program
    stage: str = "globals"
    """What is being evaluated: "globals", "layout", "comptime" blocks, or "code"."""
    steps: int = 0
    cycles: int = 0
    """What the statement that is being translated costs so far."""
    blocks: deque[Callable[[], object]] = field(default_factory=deque)
    bodies: deque[Callable[[], object]] = field(default_factory=deque)
    """Functions that are used, and not yet translated."""
    instances: dict[Any, str] = field(default_factory=dict)
    task_ids: dict[Any, list[Known]] = field(default_factory=dict)
    data_tasks: dict[int, Where] = field(default_factory=dict)
    routes: list[tuple[Route, Where]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.emitter = Emitter(self.program)


@dataclass(eq=False)
class Frame:
    """The function that is being evaluated or translated."""

    result: Type = VOID
    lanes: int = 0
    translated: bool = False
    has_variables_in_memory: bool = False


@dataclass(eq=False)
class Loop:
    label: str | None
    runtime: bool
    lanes: int = 0
    """How many loops run at once around this one."""
    left: bool = False
    """Whether any `break` leaves it."""
    flag: str | None = None
    """The Python variable through which inner loops ask it to break or continue."""


@dataclass(eq=False)
class Context:
    build: Build
    scope: Scope
    where: Where
    out: list[Line] | None = None
    """Where Python is emitted; None at compile time."""
    frame: Frame | None = None
    loops: tuple[Loop, ...] = ()

    @property
    def machine(self) -> Machine:
        return self.build.program.machine

    @property
    def lanes(self) -> int:
        return len(self.build.layout.lanes.counts)

    def inner(self, out: list[Line] | None = None) -> "Context":
        """A context with a scope of its own, which emits to `out` if that is given."""
        scope = Scope(self.scope.file, self.scope)
        out = self.out if out is None else out
        return Context(self.build, scope, self.where, out, self.frame, self.loops)

    def at_compile_time(self) -> "Context":
        return self if self.out is None else replace(self, out=None)

    def meaning(self, node: Node) -> Meaning:
        outer, self.where = self.where, node.where
        try:
            self.build.steps += 1
            if self.build.steps > MAX_STEPS:
                raise Problem(f"compile-time evaluation has not ended after {MAX_STEPS:,} steps")
            return self.build.handlers[node.kind](self, *node.parts)
        except Problem as problem:
            raise InputError(f"{node.where}: {problem}") from None
        finally:
            self.where = outer

    def value(self, node: Node) -> Value:
        return self.read(self.meaning(node))

    def read(self, meaning: Meaning) -> Value:
        if isinstance(meaning, Known | Code):
            return meaning
        if isinstance(meaning, Comptime):
            return Known(meaning.type, meaning.get())
        if isinstance(meaning, Stored) and meaning.const:
            return Known(meaning.type, meaning.initial)
        if isinstance(meaning, Local):
            return self.code(meaning.type, meaning.name)
        if self.out is None:
            raise Problem("this reads a variable, but its value is needed at compile time")
        place = self.in_memory(meaning)
        if direct := self.direct(place):
            exact = "int" if isinstance(place.type, Int) else ""
            return Code(place.type, f"{exact}({direct})")
        self.charge(self.machine.access_cycles)
        type = self.constant(place.type)
        return Code(place.type, f"memory.load({type}, {self.source(place.pointer)})")

    def charge(self, cycles: int) -> None:
        """Add to the price of the statement that is being translated."""
        self.build.cycles += cycles

    def direct(self, place: InMemory) -> str | None:
        """A scalar at a known address that is in range, as a Python subscript."""
        type = place.type
        if not isinstance(place.pointer, Known) or place.pointer.value is None:
            return None
        variable, address = place.pointer.value
        if not variable.start <= address <= variable.end - (type.size or 0):
            return None
        if isinstance(type, Number):
            return f"views[{type.dtype!r}][{address // type.alignment}]"
        return None if isinstance(type.zero, tuple) else f"memory.objects[{address}]"

    def in_memory(self, meaning: Meaning) -> InMemory:
        if isinstance(meaning, InMemory):
            return meaning
        if isinstance(meaning, Known):
            meaning = Stored(meaning.type, "a constant", meaning.value, const=True)
        if not isinstance(meaning, Stored):
            raise Problem("this has no address; keep it in a global or a local `var`")
        if meaning.variable is None:
            if meaning.type.size is None:
                raise Problem(f"a {meaning.type} exists only at compile time, so has no address")
            program = self.build.program
            start = aligned(program.data_bytes, max(meaning.type.alignment, meaning.alignment))
            end = start + meaning.type.size
            meaning.variable = Variable(meaning.name, meaning.type, start, end, meaning.initial)
            program.variables.append(meaning.variable)
        pointer = Pointer(meaning.variable, meaning.variable.start)
        return InMemory(meaning.type, Known(pointer_to(meaning.type), pointer), meaning.const)

    def constant(self, value: Any) -> str:
        return self.build.emitter.constant(value)

    def source(self, value: Value) -> str:
        return value.source if isinstance(value, Code) else self.constant(value.value)

    def code(self, type: Type, source: str) -> Code:
        if self.out is None:
            raise Problem("this is known only at run time, but is needed at compile time")
        return Code(type, source)

    def apply(self, type: Type, function: Callable[..., Any], *arguments: Value) -> Value:
        """A pure Python function's result: now if the arguments are known, else at run time."""
        if all(isinstance(argument, Known) for argument in arguments):
            return Known(type, function(*(a.value for a in arguments if isinstance(a, Known))))
        sources = ", ".join(map(self.source, arguments))
        return Code(type, f"{self.constant(function)}({sources})")

    def emit(self, text: str, body: list[Line] | None = None) -> None:
        if self.out is None:
            raise Problem("this can happen only at run time, not at compile time")
        self.out.append(Line(text, self.where, body))

    def keep(self, value: Value) -> Value:
        """The value as it is now, whatever is assigned later."""
        if isinstance(value, Known):
            return value
        name = self.build.emitter.fresh()
        self.emit(f"{name} = {value.source}")
        parts = value.parts and tuple(
            part if isinstance(part, Known) else Code(part.type, f"{name}[{i}]")
            for i, part in enumerate(value.parts)
        )
        return Code(value.type, name, parts)
