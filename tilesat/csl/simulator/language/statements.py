"""Blocks, declarations, assignments and choices."""

from typing import Any

from tilesat.csl.simulator.datatypes import BOOL, NORETURN, VOID, Array, Enum, Int, Struct, Type
from tilesat.csl.simulator.language.coercion import coerce, constant, known, peer, type_of, typed
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.emitting import Line
from tilesat.csl.simulator.language.expressions import PREDEFINED
from tilesat.csl.simulator.language.lanes import OneAtATime
from tilesat.csl.simulator.language.operators import binary
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import (
    NEVER,
    NOTHING,
    Code,
    Comptime,
    InMemory,
    Known,
    Local,
    Meaning,
    Stored,
    Value,
)
from tilesat.csl.simulator.problems import Problem

HANDLERS = Table()


@HANDLERS("block")
def _block(cx: Context, *statements: Node) -> Value:
    inner = cx.inner()
    for statement in statements:
        if run(inner, statement) is NEVER:
            return NEVER
    return NOTHING


def run(cx: Context, statement: Node) -> Value:
    """Evaluate a statement, and charge for it if it leaves any code."""
    build, start = cx.build, len(cx.out or ())
    outer, build.cycles = build.cycles, cx.machine.statement_cycles
    result = cx.meaning(statement)
    if cx.out and len(cx.out) > start and statement.kind != "block":
        cx.out.insert(start, Line(f"pe.clock += {build.cycles}", statement.where))
        build.program.code_bytes += cx.machine.statement_bytes
    build.cycles = outer
    return NEVER if result.type == NORETURN else NOTHING


@HANDLERS("comptime")
def _comptime(cx: Context, node: Node) -> Value:
    return cx.at_compile_time().value(node)


@HANDLERS("variable")
def _variable(
    cx: Context,
    export: str | None,
    kind: str,
    name: str,
    spelled: Node | None,
    placements: list[Node],
    initializer: Node | None,
) -> Value:
    if export or kind == "param":
        raise Problem(f"{export or kind} is allowed only at the top level of a file")
    declare(cx, name, initial_value(cx, kind, spelled, initializer), mutable=kind == "var")
    return NOTHING


def initial_value(cx: Context, kind: str, spelled: Node | None, initializer: Node | None) -> Value:
    if initializer is None:
        if kind != "var" or spelled is None:
            raise Problem(f"this {kind} needs a value")
        type = type_of(cx, spelled)
        if type.size is None and type.zero is None:
            raise Problem(f"a variable of type {type} needs a value")
        return Known(type, type.zero)
    return typed(cx, initializer, type_of(cx, spelled)) if spelled else cx.value(initializer)


def check_name(name: str) -> None:
    if name in PREDEFINED:
        raise Problem(f"{name!r} is a reserved name")


def declare(cx: Context, name: str, value: Value, mutable: bool = False) -> None:
    """Give a local name its first value."""
    check_name(name)
    type = value.type
    aggregate = isinstance(type, Array | Struct)
    meaning: Meaning
    if isinstance(value, Known) and not mutable:
        addressable = isinstance(type, Array) or name in cx.scope.file.addressed
        meaning = Stored(type, name, value.lanes, const=True) if addressable else value
    elif cx.out is None or cx.frame is None:
        meaning = _comptime_variable(cx, known(value))
    elif type.size is None and (mutable or not aggregate):
        raise Problem(
            f"{name!r} has type {type}, which exists only at compile time; give it a type"
        )
    elif name in cx.scope.file.addressed or (aggregate and mutable) or isinstance(type, Array):
        cx.frame.has_variables_in_memory = True
        place = cx.in_memory(Stored(type, name, type.zero, const=False))
        store(cx, place, value)
        meaning = InMemory(type, place.pointer, const=not mutable)
    elif mutable:
        meaning = Local(type, cx.build.emitter.fresh())
        store(cx, meaning, value)
    else:
        meaning = cx.keep(value)
    cx.scope.declare(name, meaning)


def _comptime_variable(cx: Context, value: Known) -> Comptime:
    held, lanes = [value.lanes], cx.lanes

    def set(new: Any) -> None:
        if cx.lanes > lanes:
            raise OneAtATime(lanes)
        held[0] = new

    return Comptime(value.type, lambda: held[0], set)


@HANDLERS("assign")
def _assign(cx: Context, target: Node, symbol: str, node: Node) -> Value:
    if symbol == "=" and target.kind == "name" and target.parts == ("_",):
        cx.keep(cx.value(node))
        return NOTHING
    place, value = cx.meaning(target), cx.value(node)
    if symbol != "=":
        value = binary(cx, cx.read(place), symbol[:-1], value)
    store(cx, place, value)
    return NOTHING


def store(cx: Context, place: Meaning, value: Value) -> None:
    if isinstance(place, Known | Code) or (isinstance(place, InMemory | Stored) and place.const):
        raise Problem("this is constant, and cannot be assigned to")
    value = coerce(cx, value, place.type)
    if isinstance(place, Comptime):
        place.set(known(value).lanes)
    elif isinstance(place, Local):
        cx.emit(f"{place.name} = {cx.source(value)}")
    else:
        place = cx.in_memory(place)
        if direct := cx.direct(place):
            cx.emit(f"{direct} = {cx.source(value)}")
        else:
            cx.charge(cx.machine.access_cycles)
            type, pointer = cx.constant(place.type), cx.source(place.pointer)
            cx.emit(f"memory.store({type}, {pointer}, {cx.source(value)})")


@HANDLERS("if")
def _if(cx: Context, condition: Node, then: Node, otherwise: Node | None = None) -> Meaning:
    choice = _Choice(cx)
    while True:  # a long chain of `else if` must not become deep recursion
        if (result := choice.add(typed(choice.tests, condition, BOOL), then)) is not None:
            return result
        if otherwise is None or otherwise.kind != "if":
            return choice.finish(otherwise)
        condition, then, *rest = otherwise.parts
        otherwise = rest[0] if rest else None


@HANDLERS("switch")
def _switch(cx: Context, node: Node, *cases: Node) -> Meaning:
    subject = cx.keep(cx.value(node))
    type = subject.type
    if not isinstance(type, Enum | Int) or type.size is None:
        raise Problem(f"a switch needs an enum or an integer of a fixed width, not a {type}")
    defaults = [case.parts[1] for case in cases if case.parts[0] == "else"]
    arms = [
        ([constant(cx, label, type) for label in case.parts[0]], case.parts[1])
        for case in cases
        if case.parts[0] != "else"
    ]
    labels = [label for listed, _ in arms for label in listed]
    if len(set(labels)) < len(labels) or len(defaults) > 1:
        raise Problem("this switch has the same case twice")
    if not defaults:
        count = len(type.members) if isinstance(type, Enum) else type.high - type.low + 1
        if not arms or len(labels) != count:
            raise Problem("this switch needs an `else` case")
        defaults = [arms.pop()[1]]
    choice = _Choice(cx)
    for listed, body in arms:
        if (result := choice.add(cx.apply(BOOL, listed.__contains__, subject), body)) is not None:
            return result
    return choice.finish(defaults[0])


class _Choice:
    """The branches of an `if` chain or a `switch`. Those that cannot be taken are not compiled."""

    def __init__(self, cx: Context) -> None:
        self.cx = cx
        self.tests = cx
        """Where the next condition is evaluated."""
        self._chain = cx
        self._branches: list[tuple[Context, Value]] = []

    def add(self, condition: Value, body: Node) -> Meaning | None:
        """Add a branch. If no later one can be taken, return the result of the whole choice."""
        if isinstance(condition, Known):
            return self.finish(body) if condition.value else None
        keyword = "elif" if self._branches else "if"
        if self._branches and self.tests.out:  # the condition needs statements of its own
            self._chain.emit("else:", self.tests.out)
            self._chain, keyword = self.tests, "if"
        self._chain.emit(f"{keyword} {condition.source}:", self._branch(self.cx.inner([]), body))
        self.tests = self.cx.inner([])
        return None

    def finish(self, otherwise: Node | None) -> Meaning:
        if not self._branches:
            return self.cx.meaning(otherwise) if otherwise else NOTHING
        self._chain.emit("else:", self._branch(self.tests, otherwise))
        types = [value.type for _, value in self._branches]
        if VOID in types:
            return NOTHING
        type: Type = NORETURN
        for other in types:
            type = peer(type, other)
        if type == NORETURN:
            return NEVER
        if type.size is None and type.zero is None:
            raise Problem(f"a {type} cannot depend on a condition that is known only at run time")
        name = self.cx.build.emitter.fresh()
        for branch, value in self._branches:
            branch.emit(f"{name} = {branch.source(coerce(branch, value, type))}")
        return Code(type, name)

    def _branch(self, cx: Context, body: Node | None) -> list[Line] | None:
        self._branches.append((cx, cx.value(body) if body else NOTHING))
        return cx.out
