"""What integer values are, as linear forms: for addresses, loop bounds and `min` and `max`.

A form equals its value modulo the type's width. Only `exact` forms, which provably do not wrap, may
be compared.
"""

from collections.abc import Hashable, Iterable

from xdsl.dialects.builtin import DYNAMIC_INDEX, IntegerType, MemRefType, TensorType
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineSymExpr,
)

from tilesat.analysis import effects, loops
from tilesat.analysis.loops import Applied, Bound, Range
from tilesat.egraph.program.linear import ZERO, Atom, Linear, Quotient, at_most
from tilesat.ir.shapes import element_type

_MAX_TERMS = 8
_MAX_RECURSION = 60  # a value at the end of a longer chain is simply an unknown


def width_of(type: Attribute) -> int:
    """Of an integer type, or of the integers in a vector or a tensor."""
    element = element_type(type)
    return max(element.bitwidth, 1) if isinstance(element, IntegerType) else 64


def signed(value: int, width: int) -> int:
    half = 1 << (width - 1)
    return (value + half) % (2 * half) - half


class Indices:
    """Forms of the values of one function. Pure ops on equal operands give equal forms."""

    def __init__(self) -> None:
        self._atoms: list[Atom] = []
        self._named: dict[Hashable, Linear] = {}
        self._forms: dict[SSAValue, Linear] = {}
        self._depths: dict[Block, int] = {}
        self._truncated: dict[int, tuple[Linear, int]] = {}  # atoms that are `divsi(form, n)`
        self._recursion = 0

    def form(self, value: Bound) -> Linear:
        """For a value that is no integer, an atom that identifies it."""
        if isinstance(value, int):
            return Linear((), value)
        if isinstance(value, Applied):
            return _wrapped(self._affine(value), 64)
        if value not in self._forms:
            self._recursion += 1
            form = self._derive(value) if self._recursion < _MAX_RECURSION else None
            self._recursion -= 1
            if form is None or len(form.terms) > _MAX_TERMS:
                form = self._atom(
                    value, self.depth_of_block(_block_of(value)), width_of(value.type)
                )
            self._forms[value] = _wrapped(form, width_of(value.type))
        return self._forms[value]

    def exact(self, value: Bound) -> Linear:
        """The form of `value` if that cannot wrap, and else an atom."""
        width = width_of(value.type) if isinstance(value, SSAValue) else 64
        return self._exact(self.form(value), width)

    def at_most(self, low: Linear, high: Linear, gap: int = 0) -> bool:
        """Whether `low + gap <= high` can be proved."""
        return at_most(low.minus(high), -gap, self._atoms)

    def depth(self, forms: Iterable[Linear]) -> int:
        """The depth of the innermost block on whose run any of `forms` depends."""
        return max((self._atoms[atom].depth for f in forms for atom, _ in f.terms), default=0)

    def depth_of_block(self, block: Block | None) -> int:
        if block is None:
            return 0
        if block not in self._depths:
            self._depths[block] = self.depth_of_block(block.parent_block()) + 1
        return self._depths[block]

    def always_runs(self, loop: Range) -> bool:
        pairs = [(lower, upper) for lower in loop.lower for upper in loop.upper]
        return all(self.at_most(self.exact(lower), self.exact(upper), 1) for lower, upper in pairs)

    def is_within(self, start: Linear, last: Linear, extent: int) -> bool:
        """Whether `start` and `last` provably lie in a dimension of this static extent."""
        if extent == DYNAMIC_INDEX:
            return False
        return self.at_most(ZERO, start) and self.at_most(last, Linear((), extent - 1))

    def fits(self, form: Linear, width: int = 64) -> bool:
        half = 1 << (width - 1)
        return at_most(form, half - 1, self._atoms) and at_most(form.times(-1), half, self._atoms)

    def _exact(self, form: Linear, width: int) -> Linear:
        if self.fits(form, width):
            return form
        return self._atom(("wrapped", form, width), self.depth([form]), width)

    def _atom(
        self,
        key: Hashable,
        depth: int,
        width: int,
        lower: Iterable[Quotient] = (),
        upper: Iterable[Quotient] = (),
    ) -> Linear:
        if key not in self._named:
            half = 1 << (width - 1)
            least, greatest = (Linear((), -half), 1), (Linear((), half - 1), 1)
            self._named[key] = Linear(((len(self._atoms), 1),), 0)
            self._atoms.append(Atom(depth, (*lower, least), (*upper, greatest)))
        return self._named[key]

    def _derive(self, value: SSAValue) -> Linear | None:
        if isinstance(value, BlockArgument):
            owner = value.block.parent_op()
            ranges = loops.ranges(owner) if owner else []
            return (
                self._induction(value, ranges[value.index]) if value.index < len(ranges) else None
            )
        if not isinstance(value, OpResult) or not effects.is_pure(value.op):
            return None
        op, width = value.op, width_of(value.type)
        if (number := effects.integer_constant(value)) is not None:
            return Linear((), signed(number, width))
        if op.name == "affine.apply":
            return self._affine(loops.applied(loops.affine_map(op), tuple(op.operands))[0])
        forms = tuple(self.form(operand) for operand in op.operands)
        if value.type.name in ("index", "integer_type"):
            if (form := self._arithmetic(op, forms, width)) is not None:
                return form
            lower, upper = self._bounds(op)
        else:
            lower, upper = [], []
        key = (op.name, value.index, value.type, forms, *op.properties.items())
        key += tuple(operand.type for operand in op.operands)
        return self._atom(key, self.depth(forms), width, _whole(lower), _whole(upper))

    def _arithmetic(self, op: Operation, forms: tuple[Linear, ...], width: int) -> Linear | None:
        if len(forms) != 2:
            return None
        a, b = forms
        match op.name:
            case "arith.addi" | "index.add":
                return a.plus(b)
            case "arith.subi" | "index.sub":
                return a.minus(b)
            case "arith.muli" | "index.mul" if not (a.terms and b.terms):
                return b.times(a.constant) if b.terms else a.times(b.constant)
            case "arith.shli" if not b.terms and 0 <= b.constant < width:
                return a.times(1 << b.constant)
            case "memref.dim" | "tensor.dim" if not b.terms:
                return _static_extent(op.operands[0].type, b.constant)
        n = None if op.name not in _DIVISIONS or b.terms else _divisor(op.name, b.constant)
        if n is None or not 0 < n < 1 << (width - 1):
            return None
        a = self._exact(a, width)
        rounding, is_remainder = _DIVISIONS[op.name]
        if rounding in ("unsigned", "to zero") and self.at_most(ZERO, a):
            rounding = "down"
        if rounding == "unsigned":
            return None
        quotient = self._quotient(a, n, rounding, width)
        return a.plus(quotient, -n) if is_remainder else quotient

    def _quotient(self, a: Linear, n: int, rounding: str, width: int) -> Linear:
        if a.is_multiple_of(n):
            return Linear(tuple((atom, factor // n) for atom, factor in a.terms), a.constant // n)
        if not a.terms and rounding != "to zero":
            return Linear((), a.constant // n + (rounding == "up"))
        lower = a if rounding == "up" else a.shifted(1 - n)
        upper = a if rounding == "down" else a.shifted(n - 1)
        half = 1 << (width - 1)
        least = 0 if self.at_most(ZERO, a) else -half // n if rounding == "down" else -(half // n)
        most = (half - 1 + (n - 1) * (rounding == "up")) // n
        key = (rounding, a, n, width)
        quotient = self._atom(
            key,
            self.depth([a]),
            width,
            [(lower, n), (ZERO.shifted(least), 1)],
            [(upper, n), (ZERO.shifted(most), 1)],
        )
        if rounding == "to zero":
            self._truncated[quotient.terms[0][0]] = (a, n)
        return quotient

    def _bounds(self, op: Operation) -> tuple[list[Linear], list[Linear]]:
        """What is known of an integer that is no linear form: its lower and its upper bounds."""
        match op.name:
            case "memref.dim" | "tensor.dim" | "linalg.index":
                return [ZERO], []
            case "arith.minsi" | "arith.maxsi":
                options = [self.exact(operand) for operand in op.operands]
            case "affine.min" | "affine.max":
                results = loops.applied(loops.affine_map(op), tuple(op.operands))
                options = [self.exact(result) for result in results]
            case "arith.index_cast" | "arith.extsi":
                if width_of(op.operands[0].type) > width_of(op.results[0].type):
                    return [], []
                return [self.exact(op.operands[0])], [self.exact(op.operands[0])]
            case _:
                return [], []
        if "max" in op.name:
            return options, []
        is_positive = all(self.at_most(ZERO, option) for option in options)
        return [ZERO] if is_positive else [], options

    def _affine(self, applied: Applied) -> Linear:
        expression, dimensions, operands = applied
        if isinstance(expression, AffineConstantExpr):
            return Linear((), expression.value)
        if isinstance(expression, AffineDimExpr):
            return self.form(operands[expression.position])
        if isinstance(expression, AffineSymExpr):
            return self.form(operands[dimensions + expression.position])
        assert isinstance(expression, AffineBinaryOpExpr)
        a = self._affine(Applied(expression.lhs, dimensions, operands))
        b = self._affine(Applied(expression.rhs, dimensions, operands))
        kind = expression.kind
        if kind is AffineBinaryOpKind.Add:
            return a.plus(b)
        if kind is AffineBinaryOpKind.Mul and not (a.terms and b.terms):
            return b.times(a.constant) if b.terms else a.times(b.constant)
        if b.terms or not 0 < b.constant < 1 << 63:
            return self._atom((kind, a, b), self.depth([a, b]), 64)
        a, rounding = self._exact(a, 64), "up" if kind is AffineBinaryOpKind.CeilDiv else "down"
        quotient = self._quotient(a, b.constant, rounding, 64)
        return a.plus(quotient, -b.constant) if kind is AffineBinaryOpKind.Mod else quotient

    def _induction(self, variable: BlockArgument, loop: Range) -> Linear:
        lower = [self.exact(bound) for bound in loop.lower]
        ends = [self.exact(bound) for bound in loop.upper]
        step, width = loops.constant(loop.step) or 1, width_of(variable.type)
        upper = []
        for end in ends:
            last = end.shifted(-1)
            if len(lower) == 1 and step > 0:
                end = self._floored(end, lower[0], width)
                span = end.minus(lower[0])
                if Linear(span.terms, 0).is_multiple_of(step):
                    last = end.shifted(-((span.constant - 1) % step + 1))
            upper.append(last)
        depth = self.depth_of_block(variable.block)
        return self._atom(variable, depth, width, _whole(lower), _whole(upper))

    def _floored(self, end: Linear, start: Linear, width: int) -> Linear:
        """A loop from zero or more up to `k * divsi(a, n)` runs only if that rounds down."""
        if len(end.terms) == 1 and end.constant == 0 and self.at_most(ZERO, start):
            atom, factor = end.terms[0]
            if factor > 0 and atom in self._truncated:
                return self._quotient(*self._truncated[atom], "down", width).times(factor)
        return end


_DIVISIONS = {
    "arith.floordivsi": ("down", False),
    "arith.ceildivsi": ("up", False),
    "arith.divsi": ("to zero", False),
    "arith.remsi": ("to zero", True),
    "arith.divui": ("unsigned", False),
    "arith.remui": ("unsigned", True),
    "arith.shrsi": ("down", False),
    "arith.shrui": ("unsigned", False),
    "arith.andi": ("down", True),
}


def _divisor(name: str, operand: int) -> int | None:
    """What an op of `_DIVISIONS` divides by: a shift and a mask stand for a power of two."""
    if name.startswith("arith.shr"):
        return 1 << operand if 0 <= operand < 64 else None
    if name == "arith.andi":
        return operand + 1 if operand & (operand + 1) == 0 else None
    return operand


def _whole(forms: Iterable[Linear]) -> list[Quotient]:
    return [(form, 1) for form in forms]


def _wrapped(form: Linear, width: int) -> Linear:
    """The same form with its numbers in range, so that equal values have equal forms."""
    if width == 1 and form.terms:  # the coefficient 1 would be -1, which is no help
        return Linear(
            tuple((atom, 1) for atom, factor in form.terms if factor % 2), -(form.constant % 2)
        )
    terms = ((atom, signed(factor, width)) for atom, factor in form.terms)
    return Linear(tuple(term for term in terms if term[1]), signed(form.constant, width))


def _block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def _static_extent(type: Attribute, dimension: int) -> Linear | None:
    if isinstance(type, TensorType | MemRefType) and 0 <= dimension < type.get_num_dims():
        extent = type.get_shape()[dimension]
        return None if extent == DYNAMIC_INDEX else Linear((), extent)
    return None
