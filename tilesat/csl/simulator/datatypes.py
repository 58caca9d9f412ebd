"""CSL's types, and how their values are held in Python.

An integer is an `int` and an f32 a `numpy.float32`. An array is a flat tuple and a struct a
tuple of its fields. A color, queue, task ID or enum is its number. Nothing is mutable.
"""

from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Type:
    name: str
    size: int | None
    """The bytes of a value, or None if values exist only at compile time."""

    def __str__(self) -> str:
        return self.name

    @property
    def alignment(self) -> int:
        return 2

    @property
    def zero(self) -> Any:
        """The value of a variable that has no initializer; None if there is no such value."""
        return False if self == BOOL else None


@dataclass(frozen=True)
class Number(Type):
    dtype: str = ""
    """NumPy's name for the type, unless it is comptime_int or comptime_float."""

    @property
    def alignment(self) -> int:
        return self.size or 1


@dataclass(frozen=True)
class Int(Number):
    low: int = -(1 << 4096)  # comptime_int is unbounded in CSL; this keeps evaluation finite
    high: int = 1 << 4096

    @property
    def zero(self) -> int:
        return 0

    def wrap(self, value: int) -> int:
        return (value - self.low) % (self.high - self.low + 1) + self.low


@dataclass(frozen=True)
class Float(Number):
    @property
    def zero(self) -> Any:
        return self.round(0)

    def round(self, value: Any) -> Any:
        return np.dtype(self.dtype or "float64").type(value)


@dataclass(frozen=True)
class Array(Type):
    shape: tuple[int, ...]
    element: Type

    @property
    def count(self) -> int:
        return prod(self.shape)

    @property
    def alignment(self) -> int:
        return max(self.element.alignment, 4)

    @property
    def zero(self) -> tuple[Any, ...]:
        return (self.element.zero,) * self.count


@dataclass(frozen=True)
class Range(Type):
    element: Int


@dataclass(frozen=True)
class PointerType(Type):
    target: Type
    many: bool
    const: bool


@dataclass(frozen=True)
class Struct(Type):
    names: tuple[str, ...]
    """Those of a tuple are "0", "1" and so on."""
    types: tuple[Type, ...]
    offsets: tuple[int, ...]
    origin: object = None
    """The declaration of a named struct, which sets it apart from others with the same fields."""
    defaults: dict[str, Any] = field(default_factory=dict, compare=False)

    @property
    def alignment(self) -> int:
        return max((type.alignment for type in self.types), default=2)

    @property
    def zero(self) -> tuple[Any, ...]:
        return tuple(type.zero for type in self.types)


@dataclass(frozen=True)
class Enum(Type):
    base: Int
    members: tuple[tuple[str, int], ...]
    origin: object


@dataclass(frozen=True)
class FunctionType(Type):
    parameters: tuple[Type, ...]
    result: Type


def aligned(offset: int, alignment: int) -> int:
    return -(-offset // alignment) * alignment


def array_of(shape: tuple[int, ...], element: Type) -> Array:
    size = None if element.size is None else prod(shape) * element.size
    return Array(f"[{', '.join(map(str, shape))}]{element}", size, shape, element)


def pointer_to(target: Type, many: bool = False, const: bool = False) -> PointerType:
    name = f"{'[*]' if many else '*'}{'const ' if const else ''}{target}"
    return PointerType(name, 2, target, many, const)


def struct_of(
    fields: dict[str, Type], origin: object = None, defaults: dict[str, Any] | None = None
) -> Struct:
    offsets, end = [], 0
    for type in fields.values():
        offsets.append(aligned(end, type.alignment))
        end = offsets[-1] + (type.size or 0)
    types = tuple(fields.values())
    end = aligned(end, max((type.alignment for type in types), default=2))
    size = None if any(type.size is None for type in types) else end
    name = f"struct {{{', '.join(fields)}}}"
    return Struct(name, size, tuple(fields), types, tuple(offsets), origin, defaults or {})


def function_of(parameters: tuple[Type, ...], result: Type) -> FunctionType:
    return FunctionType(f"fn({', '.join(map(str, parameters))}){result}", None, parameters, result)


def _integer(dtype: str) -> Int:
    limits = np.iinfo(dtype)
    return Int(f"{dtype[0]}{limits.bits}", limits.bits // 8, dtype, limits.min, limits.max)


I8, I16, I32, I64 = (_integer(f"int{bits}") for bits in (8, 16, 32, 64))
U8, U16, U32, U64 = (_integer(f"uint{bits}") for bits in (8, 16, 32, 64))
F16, F32 = Float("f16", 2, "float16"), Float("f32", 4, "float32")
COMPTIME_INT, COMPTIME_FLOAT = Int("comptime_int", None), Float("comptime_float", None)
BOOL = Type("bool", 2)
VOID, TYPE, ANYTYPE = Type("void", None), Type("type", None), Type("anytype", None)
STRING, MODULE = Type("comptime_string", None), Type("imported_module", None)
COLOR, DIRECTION = Type("color", 2), Type("direction", 2)
INPUT_QUEUE, OUTPUT_QUEUE = Type("input_queue", 2), Type("output_queue", 2)
LOCAL_TASK_ID, DATA_TASK_ID = Type("local_task_id", 2), Type("data_task_id", 2)
CONTROL_TASK_ID, UT_ID = Type("control_task_id", 2), Type("ut_id", 2)
IDENTIFIERS = (
    COLOR,
    INPUT_QUEUE,
    OUTPUT_QUEUE,
    LOCAL_TASK_ID,
    DATA_TASK_ID,
    CONTROL_TASK_ID,
    UT_ID,
)
DSR_DEST, DSR_SRC0, DSR_SRC1 = DSRS = tuple(
    Type(f"dsr_{n}", None) for n in ("dest", "src0", "src1")
)
FIFO = Type("fifo_dsd", None)
MEM1D, MEM4D = Type("mem1d_dsd", 6), Type("mem4d_dsd", 20)
FABIN, FABOUT = Type("fabin_dsd", 6), Type("fabout_dsd", 6)

PRIMITIVES = {
    type.name: type
    for type in (
        I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, COMPTIME_INT, COMPTIME_FLOAT, BOOL, VOID,
        TYPE, ANYTYPE, STRING, MODULE, COLOR, DIRECTION, INPUT_QUEUE, OUTPUT_QUEUE, LOCAL_TASK_ID,
        DATA_TASK_ID, CONTROL_TASK_ID, UT_ID, MEM1D, MEM4D, FABIN, FABOUT, FIFO, *DSRS,
    )
}  # fmt: skip

# Types that a program cannot spell.
NORETURN = Type("noreturn", None)
FUNCTION = Type("function", None)
TASK = Type("task", None)
MEMCPY_PARAMS = Type("memcpy parameters", None)
