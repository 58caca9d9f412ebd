"""From CSL files to a layout and its distinct PE programs: what `cslc` would do."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np

from tilesat.csl.simulator.builtins import (
    colors,
    descriptors,
    general,
    operations,
    placing,
    registers,
    resources,
)
from tilesat.csl.simulator.datatypes import COLOR, COMPTIME_INT
from tilesat.csl.simulator.hardware.program import Program
from tilesat.csl.simulator.language import expressions, functions, loops, operators, statements
from tilesat.csl.simulator.language.context import Build, Context, Handler
from tilesat.csl.simulator.language.layout import Layout, TileCode
from tilesat.csl.simulator.language.modules import load_module
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import Known, Meaning
from tilesat.csl.simulator.libraries import importing
from tilesat.csl.simulator.problems import Problem, Where
from tilesat.errors import Infeasible, InputError, unknown
from tilesat.targets.wse import Machine, machine_named
from tilesat.text import normalize

BUILTINS: dict[str, Handler] = {
    name: handler
    for module in (
        general,
        resources,
        placing,
        colors,
        descriptors,
        operations,
        registers,
        importing,
    )
    for name, handler in module.BUILTINS.items()
}
_signature = cache(inspect.signature)


def _builtin(cx: Context, name: str, arguments: list[Node]) -> Meaning:
    if name[1:] not in BUILTINS:
        raise Problem(
            f"{unknown('builtin', name, ('@' + n for n in BUILTINS))} (or it is not modelled)"
        )
    handler = BUILTINS[name[1:]]
    try:
        _signature(handler).bind(cx, *arguments)
    except TypeError:
        raise Problem(f"{name} does not take {len(arguments)} arguments") from None
    return handler(cx, *arguments)


HANDLERS: dict[str, Handler] = {"builtin": _builtin} | {
    kind: handler
    for module in (expressions, operators, statements, loops, functions, descriptors)
    for kind, handler in module.HANDLERS.items()
}


@dataclass(frozen=True)
class Compiled:
    """A program that has passed every check that can be made without running it."""

    machine: Machine
    layout: Layout
    programs: tuple[Program, ...]
    """The distinct PE programs, which `layout.tiles` refers to."""

    @property
    def width(self) -> int:
        return self.layout.width

    @property
    def height(self) -> int:
        return self.layout.height

    @property
    def data_bytes(self) -> int:
        """The variables of the PE that has the most."""
        return max(program.data_bytes for program in self.programs)

    @property
    def bytes(self) -> int:
        """The variables, estimated code and runtime of the PE that has the most."""
        return max(program.bytes for program in self.programs)


def check(
    files: Mapping[str, str],
    arch: str,
    params: Mapping[str, int] | None = None,
    layout: str = "layout.csl",
    colors: Mapping[str, int] | None = None,
) -> Compiled:
    """Compile `files`, a text for each name, without making any PE.

    `params` and `colors` are the layout's, as for `cslc`. Raises InputError for what the SDK
    would refuse or the simulator does not model, and Infeasible for a program that does not fit.
    """
    machine = machine_named(arch)
    if layout not in files:
        raise unknown("file", layout, files)
    texts = _Normalized(files)
    given = tuple((name, Known(COMPTIME_INT, int(value))) for name, value in (params or {}).items())
    given += tuple((name, Known(COLOR, color)) for name, color in (colors or {}).items())
    plan = Layout(layout, given)
    with _guarded(layout):
        _evaluate_layout(Build(HANDLERS, texts, plan, Program(machine, layout)))
    programs = []
    for number, (code, where) in enumerate(plan.codes.items()):
        build = Build(HANDLERS, texts, plan, Program(machine, code.file))
        with _guarded(code.file):
            _compile_program(build, code, where)
        for route, at in build.routes:
            ys, xs = np.nonzero(plan.tiles == number)
            plan.set_route(xs, ys, route, at)
        programs.append(build.program)
    return Compiled(machine, plan, tuple(programs))


class _Normalized(Mapping[str, str]):
    def __init__(self, files: Mapping[str, str]) -> None:
        self._files = files

    def __getitem__(self, name: str) -> str:
        return normalize(self._files[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


@contextmanager
def _guarded(file: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (
        RecursionError,
        SyntaxError,
        MemoryError,
    ):  # the last two are Python's limits on nesting
        raise InputError(
            f"{file}:1: imports, calls, loops or expressions nest too deeply for the simulator"
        ) from None


def _evaluate_layout(build: Build) -> None:
    layout = build.layout
    scope = load_module(build, layout.file, dict(layout.params), Where("--params", 0))
    blocks = [item for item in scope.file.items if item.kind == "layout"]
    if len(blocks) != 1:
        raise InputError(f"{layout.file}:1: expected one layout block, found {len(blocks)}")
    build.stage = "layout"
    Context(build, scope, blocks[0].where).meaning(blocks[0].parts[0])
    layout.finish(blocks[0].where)


def _compile_program(build: Build, code: TileCode, where: Where) -> None:
    load_module(build, code.file, dict(code.params), where)
    while build.blocks or build.bodies:
        build.stage = "comptime" if build.blocks else "code"
        (build.blocks or build.bodies).popleft()()
        if build.program.code_bytes > 16 * build.program.machine.memory_bytes:
            break  # a generic function that keeps calling new instances of itself
    _check_size(build.program, where)
    _connect_tasks(build)
    if build.layout.memcpy and not build.program.uses_memcpy:
        raise InputError(f"{where}: {code.file} has to import <memcpy/memcpy>, as every PE does")
    build.emitter.finish()


def _connect_tasks(build: Build) -> None:
    program = build.program
    for task, where in program.activated.items():
        if task not in program.tasks:
            raise InputError(f"{where}: task ID {task} is activated, but no task is bound to it")
    for task, where in build.data_tasks.items():
        if not program.machine.queues_own_colors:
            program.data_tasks[task] = task
        elif task in program.input_queues:
            program.data_tasks[task] = program.input_queues[task]
        else:
            raise InputError(
                f"{where}: input queue {task} of this data task is not initialized; "
                "use @initialize_queue"
            )


def _check_size(program: Program, where: Where) -> None:
    machine = program.machine
    if program.bytes > machine.memory_bytes:
        largest = sorted(program.variables, key=lambda variable: variable.start - variable.end)
        listed = "".join(f"{v.name} {v.end - v.start:,}, " for v in largest[:5])
        raise Infeasible(
            f"{where}: {program.file} needs {program.bytes:,} bytes, but a PE has "
            f"{machine.memory_bytes:,}: {listed}all variables {program.data_bytes:,}, "
            f"estimated code {program.code_bytes:,} and runtime {machine.runtime_bytes:,}"
        )
