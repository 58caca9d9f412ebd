"""Writing LLVM IR as text: values, functions, loops and run-time checks.

llvmlite's own IR builder is several times slower, and lacks vector constants and most flags.
What a loop or a branch carries goes through a stack slot, which LLVM turns into a phi.
"""

import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any

from numpy.typing import NDArray

from tilesat.errors import Error


@dataclass(frozen=True, slots=True)
class Value:
    """A register or a constant. It prints as an operand does: `i64 %v3`."""

    type: str
    name: str

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    @property
    def known(self) -> int | None:
        """The value of an integer literal."""
        return int(self.name) if self.name[0] in "-0123456789" else None


NULL = Value("ptr", "null")
TRUE = Value("i1", "1")
FALSE = Value("i1", "0")
CALL = Value("ptr", "%call")
"""Every function's first parameter: the list of what this call of the kernel has allocated."""

Index = Value | int
_NEAR = 2**20  # a displacement up to this cannot make a product with a stride overflow


def index(value: Index) -> Value:
    return value if isinstance(value, Value) else Value("i64", str(value))


def lanes(type: str) -> int | None:
    """The length of a vector type, or None for a scalar type."""
    return int(type[1 : type.index(" ")]) if type[0] == "<" else None


def lane_type(type: str) -> str:
    return type[type.rindex(" ") + 1 : -1] if type[0] == "<" else type


def shaped_like(type: str, lane: str) -> str:
    """`lane`, as a vector if `type` is one."""
    return f"<{lanes(type)} x {lane}>" if type[0] == "<" else lane


def splat(type: str, literal: int | str) -> Value:
    """The constant that has `literal` in every lane."""
    return Value(type, f"splat ({lane_type(type)} {literal})" if lanes(type) else str(literal))


def commas(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def symbol(name: str) -> str:
    """`name` as a global's name, whatever characters it has."""
    escaped = re.sub(rb"[^\w.$ -]", lambda m: b"\\%02X" % m[0][0], name.encode())
    return f'@"{escaped.decode()}"'


def _mangled(type: str) -> str:
    lane = lane_type(type)
    name = {"half": "f16", "bfloat": "bf16", "float": "f32", "double": "f64", "ptr": "p0"}
    return (f"v{lanes(type)}" if lanes(type) else "") + name.get(lane, lane)


class Unit:
    """One LLVM module."""

    def __init__(self, is_standalone: bool) -> None:
        self.is_standalone = is_standalone  # or is it loaded into this process?
        self.imports: dict[str, NDArray[Any]] = {}  # the memory behind each external global
        self.definitions: list[str] = []
        self.declarations: dict[str, str] = {}
        self.failures: list[Error] = []  # a function returns 0, or 1 + a position in this list
        self._numbers = count()

    def fresh(self, prefix: str) -> str:
        return f"{prefix}{next(self._numbers)}"

    def loop_hints(self, *hints: str) -> str:
        name = self.fresh("!")
        self.definitions.append(f"{name} = distinct !{{{commas([name, *hints])}}}")
        return f", !llvm.loop {name}"

    def text(self) -> str:
        return "\n".join([*self.declarations.values(), *self.definitions]) + "\n"


class Code:
    """The body of one function, which returns a status."""

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.stack_bytes = 0
        self.stack_base = CALL  # an address from where this thread's part of the call began
        self.distinct: set[Value] = set()  # pointers known not to alias one another
        self.unshared: set[Value] = set()  # owners known to have one reference
        self.is_scheduled = False  # of the innermost loop; see `loop`
        self._slots: list[str] = []
        self._lines: list[str] = []
        self._shared: dict[str, Value] = {}  # by instruction, within the current block
        self._displaced: dict[Value, tuple[Value, int]] = {}

    def define(
        self, name: str, parameters: Iterable[object], linkage: str, flags: str = ""
    ) -> None:
        """Add the finished function to the unit."""
        head = f"define {linkage} i32 {name}({commas(parameters)}) nounwind {flags} {{"
        self.unit.definitions.append("\n".join([head, *self._slots, *self._lines, "}"]))

    def parameter(self, value: Value) -> str:
        return f"ptr noalias {value.name}" if value in self.distinct else str(value)

    # Instructions

    def register(self, type: str) -> Value:
        return Value(type, self.unit.fresh("%v"))

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def let(self, type: str, instruction: str) -> Value:
        result = self.register(type)
        self._lines.append(f"{result.name} = {instruction}")
        return result

    def pure(self, type: str, instruction: str) -> Value:
        """Like `let`, for an instruction that a block needs only once."""
        if instruction not in self._shared:
            self._shared[instruction] = self.let(type, instruction)
        return self._shared[instruction]

    def binary(self, opcode: str, left: Value, right: Value | int) -> Value:
        right = splat(left.type, right) if isinstance(right, int) else right
        result = self.pure(left.type, f"{opcode} {left}, {right.name}")
        if left.type == "i64" and opcode.startswith("add"):
            (base, one), (other, two) = self.split(left), self.split(right)
            if 0 in (base.known, other.known) and abs(one + two) <= _NEAR:
                self._displaced[result] = (other if base.known == 0 else base, one + two)
        return result

    def opaque(self, pointer: Value) -> Value:
        """The same pointer, with its arithmetic hidden from loop passes but not alias analysis."""
        name = "llvm.strip.invariant.group.p0"
        self.unit.declarations[name] = f"declare ptr @{name}(ptr)"
        return self.pure("ptr", f"call ptr @{name}({pointer})")

    def split(self, value: Index) -> tuple[Value, int]:
        """An index as a value, and the small constant that has been added to it."""
        value = index(value)
        if value.known is not None and abs(value.known) <= _NEAR:
            return index(0), value.known
        return self._displaced.get(value, (value, 0))

    def compare(self, predicate: str, left: Value, right: Value | int) -> Value:
        """An integer comparison, folded where both sides are known."""
        right = splat(left.type, right) if isinstance(right, int) else right
        if predicate in ("eq", "ne") and (left == right or None not in (left.known, right.known)):
            return TRUE if (left == right) == (predicate == "eq") else FALSE
        if left.type == "i64" and left.known is not None and right.known is not None:
            numbers = (n % 2**64 if predicate[0] == "u" else n for n in (left.known, right.known))
            return TRUE if getattr(operator, predicate[1:])(*numbers) else FALSE
        return self.let(shaped_like(left.type, "i1"), f"icmp {predicate} {left}, {right.name}")

    def select(self, condition: Value, chosen: Value, otherwise: Value) -> Value:
        if chosen == otherwise or condition in (TRUE, FALSE):
            return otherwise if condition == FALSE else chosen
        return self.let(chosen.type, f"select {condition}, {chosen}, {otherwise}")

    def cast(self, opcode: str, value: Value, type: str) -> Value:
        return value if value.type == type else self.let(type, f"{opcode} {value} to {type}")

    def any(self, conditions: Iterable[Value]) -> Value:
        """Whether any of the conditions holds, in any lane."""
        result = FALSE
        for condition in conditions:
            if lanes(condition.type):
                condition = self.intrinsic("vector.reduce.or", condition, result="i1")
            if condition == TRUE:
                return TRUE
            if condition != FALSE:
                result = condition if result == FALSE else self.binary("or", result, condition)
        return result

    def call(
        self, type: str, name: str, *arguments: Value, flags: str = "", pure: bool = False
    ) -> Value:
        """Call a function from outside the unit. `type` may start with attributes."""
        effects = "memory(none) willreturn" if pure else ""
        types = commas(argument.type for argument in arguments)
        self.unit.declarations[name] = f"declare {type} @{name}({types}) nounwind {effects}"
        instruction = f"call {flags} {type} @{name}({commas(arguments)})"
        if type == "void":
            self.do(instruction)
            return NULL
        return self.let("ptr" if type.endswith(" ptr") else type, instruction)

    def intrinsic(
        self,
        name: str,
        *arguments: Value,
        result: str = "",
        on: Sequence[str] = (),
        flags: str = "",
    ) -> Value:
        """Call `llvm.<name>`, overloaded `on` some types: by default, the first argument's."""
        suffix = ".".join(map(_mangled, on or [arguments[0].type]))
        return self.call(
            result or arguments[0].type, f"llvm.{name}.{suffix}", *arguments, flags=flags
        )

    # Sizes and addresses, which never overflow. Folding them keeps static shapes static.

    def add(self, left: Index, right: Index) -> Value:
        left, right = index(left), index(right)
        if left.known is not None and right.known is not None:
            return index(left.known + right.known)
        if 0 in (left.known, right.known):
            return right if left.known == 0 else left
        return self.binary("add nsw", left, right)

    def multiply(self, left: Index, right: Index) -> Value:
        left, right = index(left), index(right)
        if left.known is not None and right.known is not None:
            return index(left.known * right.known)
        if 0 in (left.known, right.known):
            return index(0)
        if 1 in (left.known, right.known):
            return right if left.known == 1 else left
        return self.binary("mul nsw", left, right)

    def subtract(self, left: Index, right: Index) -> Value:
        return self.add(left, self.multiply(right, -1))

    def product(self, factors: Iterable[Index]) -> Value:
        result = index(1)
        for factor in factors:
            result = self.multiply(result, factor)
        return result

    def dot(self, left: Iterable[Index], right: Iterable[Index]) -> Value:
        result = index(0)
        for pair in zip(left, right, strict=True):
            result = self.add(result, self.multiply(*pair))
        return result

    # The stack

    def slot(self, type: str, alignment: int | None = None) -> Value:
        result = self.register("ptr")
        aligned = f", align {alignment}" if alignment else ""
        self._slots.append(f"{result.name} = alloca {type}{aligned}")
        return result

    def load(self, type: str, pointer: Value) -> Value:
        return self.let(type, f"load {type}, {pointer}")

    def store(self, value: Value, pointer: Value) -> None:
        self.do(f"store {value}, {pointer}")

    def write_record(self, record: Value, values: Sequence[Value]) -> None:
        fields = self._fields(record, [value.type for value in values])
        for value, field in zip(values, fields, strict=True):
            self.store(value, field)

    def read_record(self, record: Value, types: Sequence[str]) -> list[Value]:
        return list(map(self.load, types, self._fields(record, types)))

    def record(self, values: Sequence[Value]) -> Value:
        """A struct on the stack that holds `values`."""
        record = self.slot(f"{{{commas(value.type for value in values)}}}")
        self.write_record(record, values)
        return record

    def _fields(self, record: Value, types: Sequence[str]) -> list[Value]:
        start = f"getelementptr {{{commas(types)}}}, {record}, i32 0"
        return [self.let("ptr", f"{start}, i32 {field}") for field in range(len(types))]

    # Control flow

    def label(self) -> str:
        return self.unit.fresh("b")

    def start(self, label: str) -> None:
        self.do(f"{label}:")
        self._shared.clear()

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: Value, then: str, otherwise: str) -> None:
        self.do(f"br {condition}, label %{then}, label %{otherwise}")

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        then, done = self.label(), self.label()
        self.branch(condition, then, done)
        self.start(then)
        yield
        self.jump(done)
        self.start(done)

    @contextmanager
    def loop(
        self,
        lower: Index,
        upper: Index,
        step: Index = 1,
        *,
        unsigned: bool = False,
        is_scheduled: bool = False,
    ) -> Iterator[Value]:
        """A loop that `is_scheduled` has explicit vectors, and LLVM must leave its shape alone."""
        lower, upper, step = index(lower), index(upper), index(step)
        less = "ult" if unsigned else "slt"
        counter, body, done = self.slot(lower.type), self.label(), self.label()
        self.store(lower, counter)
        self.branch(self.compare(less, lower, upper), body, done)
        self.start(body)
        current = self.load(lower.type, counter)
        outside, self.is_scheduled = self.is_scheduled, is_scheduled
        yield current
        self.is_scheduled = outside
        if lower.type == "i64" and not unsigned:
            following = self.binary("add nsw", current, step)
            again = self.compare(less, following, upper)
        else:  # the last step may wrap around
            following = self.binary("add", current, step)
            again = self.compare("ugt", self.binary("sub", upper, current), step)
        self.store(following, counter)
        hints = self.unit.loop_hints('!{!"llvm.loop.unroll.disable"}') if is_scheduled else ""
        self.do(f"br {again}, label %{body}, label %{done}{hints}")
        self.start(done)

    @contextmanager
    def nest(self, sizes: Sequence[Index]) -> Iterator[list[Value]]:
        """One loop from zero for each size, the last innermost."""
        if not sizes:
            yield []
            return
        with self.loop(0, sizes[0]) as outer, self.nest(sizes[1:]) as inner:
            yield [outer, *inner]

    def fail_if(self, condition: Value, error: Error) -> None:
        """Where `condition` holds, end the kernel's call, which then raises `error`."""
        if condition != FALSE:
            self.unit.failures.append(error)
            self._return_if(condition, Value("i32", str(len(self.unit.failures))))

    def pass_on(self, status: Value) -> None:
        """Fail if a callee did."""
        self._return_if(self.compare("ne", status, 0), status)

    def _return_if(self, condition: Value, status: Value) -> None:
        failed, passed = self.label(), self.label()
        self.branch(self.intrinsic("expect", condition, FALSE), failed, passed)
        self.start(failed)
        self.do(f"ret {status}")
        self.start(passed)
