"""The bodies that named linalg ops imply, op for op as MLIR builds them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import (
    AnyFloat,
    ArrayAttr,
    ComplexType,
    FloatAttr,
    IntegerAttr,
    IntegerType,
    f64,
    i1,
    i32,
    i64,
)
from xdsl.ir import Attribute, Block, Region, SSAValue

from tilesat.ir.ops import arith
from tilesat.ir.ops.definition import Definition
from tilesat.ir.ops.fields import Fields, require
from tilesat.ir.ops.properties import I64
from tilesat.ir.ops.types import ANY, INDEX

# Any structured op may hold these two, so they are defined with the bodies.
YIELD = Definition(
    "linalg.yield", "(? {values}?){attrs}(? : {values:type}?)", {"values*": ANY}, inside=["linalg"]
)


def _check_index(op: Fields) -> None:
    parent, dim = op.op.parent_op(), op.property("dim").value.data
    is_placed = parent is None or parent.dialect_name() in ("linalg", "builtin")
    require(is_placed, "must be directly inside a structured op")
    loops = parent.properties.get("iterator_types") if parent else None
    fits = not isinstance(loops, ArrayAttr) or dim < len(loops)
    require(dim >= 0 and fits, "there is no loop {}", dim)


LOOP_INDEX = Definition(
    "linalg.index", " {dim}{attrs} : {r:type}", {}, {"r": INDEX}, {"dim": I64}, [_check_index]
)
_SCALAR_OPS = {definition.name: definition for definition in (*arith.OPS, LOOP_INDEX)}

# The op for floats, integers, i1 and complex numbers.
_FUNCTIONS: Mapping[str, tuple[str | None, ...]] = {
    "add": ("arith.addf", "arith.addi", "arith.ori", "complex.add"),
    "sub": ("arith.subf", "arith.subi", None, "complex.sub"),
    "mul": ("arith.mulf", "arith.muli", "arith.andi", "complex.mul"),
    "div": ("arith.divf", "arith.divsi", None, "complex.div"),
    "div_unsigned": (None, "arith.divui", None, None),
    "max_signed": ("arith.maximumf", "arith.maxsi", "arith.maxsi", None),
    "min_signed": ("arith.minimumf", "arith.minsi", "arith.minsi", None),
    "max_unsigned": ("arith.maximumf", "arith.maxui", "arith.maxui", None),
    "min_unsigned": ("arith.minimumf", "arith.minui", "arith.minui", None),
    "powf": ("math.powf", None, None, None),
}
BINARY = tuple(_FUNCTIONS)
_FLOAT_FUNCTIONS = {
    **{
        name: f"math.{name}"
        for name in ["exp", "log", "ceil", "floor", "round", "sqrt", "rsqrt", "tanh", "erf"]
    },
    "abs": "math.absf",
    "negf": "arith.negf",
}
UNARY = (*_FLOAT_FUNCTIONS, "reciprocal", "square")


class Body:
    """Appends ops to the block of a structured op, whose last argument is its output."""

    def __init__(self, types: Sequence[Attribute], unsigned: bool = False) -> None:
        self.block = Block(arg_types=types)
        self._unsigned = unsigned

    def emit(
        self, name: str, *operands: SSAValue, type: Attribute | None = None, **properties: Attribute
    ) -> SSAValue:
        groups = [[operand] for operand in operands]
        op = _SCALAR_OPS[name].create(groups, [type] if type else None, properties)
        self.block.add_op(op)
        return op.results[0]

    def finish(self, result: SSAValue) -> Region:
        self.block.add_op(YIELD.create([[result]]))
        return Region(self.block)

    def constant(self, value: Any, type: Any) -> SSAValue:
        attribute = (
            FloatAttr(value, type) if isinstance(type, AnyFloat) else IntegerAttr(value, type)
        )
        return self.emit("arith.constant", type=type, value=attribute)

    def cast(self, value: SSAValue, to: Attribute | None = None) -> SSAValue:
        """Convert `value`, by default to the type of the output."""
        source, to = value.type, to or self.block.args[-1].type
        if source == to:
            return value
        if isinstance(to, ComplexType):
            return self._make_complex(value, to)
        sign, name = "u" if self._unsigned else "s", None
        if isinstance(to, IntegerType) and source == INDEX:
            name = "index_cast"
        elif isinstance(source, IntegerType) and isinstance(to, IntegerType):
            name = f"ext{sign}i" if source.bitwidth < to.bitwidth else "trunci"
        elif isinstance(source, AnyFloat) and isinstance(to, AnyFloat):
            name = "extf" if source.bitwidth < to.bitwidth else "truncf"
        elif isinstance(source, AnyFloat) and isinstance(to, IntegerType):
            name = f"fpto{sign}i"
        elif isinstance(source, IntegerType) and isinstance(to, AnyFloat):
            name = f"{sign}itofp"
        require(name, "cannot convert {} to {}", source, to)
        return self.emit(f"arith.{name}", value, type=to)

    def _make_complex(self, value: SSAValue, to: ComplexType) -> SSAValue:
        if isinstance(value.type, ComplexType):
            parts = [self.emit("complex.re", value), self.emit("complex.im", value)]
            parts = [self.cast(part, to.element_type) for part in parts]
        else:
            parts = [self.cast(value, to.element_type), self.constant(0, to.element_type)]
        return self.emit("complex.create", *parts, type=to)

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        """One of `UNARY`, `BINARY` and "select"."""
        first = operands[0]
        if function == "select":
            return self.emit("arith.select", *operands)
        if function in UNARY:
            require(isinstance(first.type, AnyFloat), "needs floats, not {}", first.type)
        if function == "reciprocal":
            return self.emit("arith.divf", self.constant(1.0, first.type), first)
        if function == "square":
            return self.emit("arith.mulf", first, first)
        if function in UNARY:
            return self.emit(_FLOAT_FUNCTIONS[function], first)
        kinds = (
            isinstance(first.type, AnyFloat),
            isinstance(first.type, IntegerType) and first.type != i1,
            first.type == i1,
            isinstance(first.type, ComplexType),
        )
        name = _FUNCTIONS[function][kinds.index(True)] if any(kinds) else None
        require(name, "has no {} for {}", function, first.type)
        return self.emit(name or "", *operands)


# The value that a body yields, from its builder and its arguments.
Formula = Callable[..., SSAValue]


def elementwise(function: str) -> Formula:
    return lambda body, *arguments: body.apply(function, *arguments[:-1])


def converted(body: Body, value: SSAValue, _: SSAValue) -> SSAValue:
    return body.cast(value)


def forwarded(_: Body, value: SSAValue, __: SSAValue) -> SSAValue:
    return value


def multiply_add(body: Body, lhs: SSAValue, rhs: SSAValue, total: SSAValue) -> SSAValue:
    return body.apply("add", total, body.apply("mul", body.cast(lhs), body.cast(rhs)))


def quantized_multiply_add(body: Body, *arguments: SSAValue) -> SSAValue:
    lhs, rhs, lhs_zero, rhs_zero, total = arguments
    lhs = body.apply("sub", body.cast(lhs), body.cast(lhs_zero))
    rhs = body.apply("sub", body.cast(rhs), body.cast(rhs_zero))
    return body.apply("add", total, body.apply("mul", lhs, rhs))


def pooled(function: str) -> Formula:
    return lambda body, value, _, total: body.apply(function, total, body.cast(value))


def random_number(body: Body, *arguments: SSAValue) -> SSAValue:
    """A linear congruential step for each of the two indices, scaled into the range."""
    low, high, state, _ = arguments

    def integer(value: int, type: Attribute) -> SSAValue:
        return body.cast(body.constant(value, i64), type)

    def index(dim: int) -> SSAValue:
        return body.cast(body.emit("linalg.index", dim=IntegerAttr(dim, i64)), i32)

    middle, column, row = integer(2**31 - 1, f64), index(1), index(0)
    for position in (row, column):
        scaled = body.apply("mul", body.apply("add", position, state), integer(1103515245, i32))
        state = body.apply("add", scaled, integer(12345, i32))
    unsigned = body.apply("add", middle, body.cast(state, f64))
    scale = body.apply("mul", body.apply("sub", high, low), body.constant(2.3283064e-10, f64))
    return body.cast(body.apply("add", body.apply("mul", unsigned, scale), low))
