"""Files as modules: their parameters, globals, functions and comptime blocks."""

import posixpath
from collections.abc import Callable, Mapping
from functools import partial

from tilesat.csl.simulator.datatypes import ANYTYPE, FUNCTION, TASK, U16
from tilesat.csl.simulator.language.coercion import coerce, constant, known, type_of
from tilesat.csl.simulator.language.context import Build, Context, Scope
from tilesat.csl.simulator.language.functions import Function
from tilesat.csl.simulator.language.statements import check_name, initial_value
from tilesat.csl.simulator.language.syntax import Node, parse
from tilesat.csl.simulator.language.values import Known, Meaning, Stored
from tilesat.csl.simulator.problems import Problem, Where
from tilesat.errors import InputError, unknown


def resolve(cx: Context, path: str) -> str:
    """The file that `path` means where it is written."""
    name = posixpath.normpath(posixpath.join(posixpath.dirname(cx.where.file), path))
    if name not in cx.build.files:
        raise Problem(str(unknown("file", name, cx.build.files)))
    return name


def load_module(
    build: Build, name: str, params: Mapping[str, Known], importer: Where, text: str | None = None
) -> Scope:
    """Evaluate a file's globals, and queue its comptime blocks. Each import is a new instance."""
    file = parse(build.files[name] if text is None else text, name)
    scope = Scope(file)
    declared = []
    for item in file.items:
        cx = Context(build, scope, item.where)
        try:
            if item.kind == "comptime":
                build.blocks.append(partial(cx.meaning, item))
            elif item.kind == "function":
                word, function, *rest = item.parts
                check_name(function)
                meaning = Known(TASK if word == "task" else FUNCTION, Function(cx, function, *rest))
                scope.declare(function, meaning)
            elif item.kind == "variable":
                check_name(item.parts[2])
                scope.declare(item.parts[2], _lazily(cx, item, params, importer))
                declared.append(item.parts[1:3])
        except Problem as problem:
            raise InputError(f"{item.where}: {problem}") from None

    taken = [variable for kind, variable in declared if kind == "param"]
    for param in params:
        if param not in taken:
            raise InputError(f"{importer}: {name}: {unknown('param', param, taken)}")
    for kind, variable in declared:
        if kind != "param" or variable in params:  # a param that is never used needs no value
            scope.find(variable)
    return scope


def _lazily(
    cx: Context, item: Node, params: Mapping[str, Known], importer: Where
) -> Callable[[], Meaning]:
    export, kind, name, spelled, placements, initializer = item.parts
    started = False

    def define() -> Meaning:
        if kind == "param" and name in params:
            value = known(coerce(cx, params[name], type_of(cx, spelled) if spelled else ANYTYPE))
        elif kind == "param" and initializer is None:
            raise Problem(f"param {name!r} has no value; give it one at {importer}")
        else:
            value = known(initial_value(cx, kind, spelled, initializer))
        if value.type.size is None:
            if kind == "var":
                raise Problem(f"{name!r} has type {value.type}, which exists only at compile time")
            return value
        stored = Stored(value.type, name, value.value, const=kind != "var")
        for placement in placements:
            if placement.kind == "align":
                stored.alignment = constant(cx, placement.parts[0], U16)
        if export:
            cx.in_memory(stored)
        return stored

    def evaluate() -> Meaning:
        nonlocal started
        if started:
            raise Problem(f"the value of {name!r} depends on itself")
        started = True
        try:
            return define()
        except Problem as problem:
            raise InputError(f"{item.where}: {problem}") from None

    return evaluate
