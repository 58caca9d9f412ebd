"""The values of integers as linear forms, and proofs about their ranges.

In `scf.for %i = 0 to 64 step 8`, the value `%i + 7` has the form `i + 7`, and the atom `i` has the
bounds 0 and 56. So `at_most` proves that `%i + 7 < 64`.

A form equals its value modulo the type's width. Only `exact` forms, which provably do not wrap, may
be compared.
"""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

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
from tilesat.analysis.linear import Linear
from tilesat.analysis.loops import Applied, Bound, Range
from tilesat.ir.shapes import element_type

_MAX_TERMS = 8
_MAX_RECURSION = 60  # a value at the end of a longer chain is simply an unknown
_PROOF_STEPS = 64

Form = Linear[int]
"""Its atoms are numbered in the order that they were made."""
ZERO: Form = Linear()
Quotient = tuple[Form, int]


@dataclass(frozen=True)
class _Atom:
    """An unknown integer. All its bounds hold, and they use only earlier atoms."""

    depth: int  # of the innermost block on which it depends
    lower: tuple[Quotient, ...]
    upper: tuple[Quotient, ...]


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
        self._atoms: list[_Atom] = []
        self._named: dict[Hashable, Form] = {}
        self._forms: dict[SSAValue, Form] = {}
        self._depths: dict[Block, int] = {}
        self._truncated: dict[int, tuple[Form, int]] = {}  # atoms that are `divsi(form, n)`
        self._recursion = 0

    def form(self, value: Bound) -> Form:
        """For a value that is no integer, an atom that identifies it."""
        if isinstance(value, int):
            return Linear(value)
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

    def exact(self, value: Bound) -> Form:
        """The form of `value` if that cannot wrap, and else an atom."""
        width = width_of(value.type) if isinstance(value, SSAValue) else 64
        return self._exact(self.form(value), width)

    def at_most(self, low: Form, high: Form, gap: int = 0) -> bool:
        """Whether `low + gap <= high` can be proved."""
        return self._is_at_most_zero(low - high + gap)

    def depth(self, forms: Iterable[Form]) -> int:
        """The depth of the innermost block on whose run any of `forms` depends."""
        return max((self._atoms[atom].depth for f in forms for atom in f.terms), default=0)

    def depth_of_block(self, block: Block | None) -> int:
        if block is None:
            return 0
        if block not in self._depths:
            self._depths[block] = self.depth_of_block(block.parent_block()) + 1
        return self._depths[block]

    def always_runs(self, loop: Range) -> bool:
        pairs = [(lower, upper) for lower in loop.lower for upper in loop.upper]
        return all(self.at_most(self.exact(lower), self.exact(upper), 1) for lower, upper in pairs)

    def is_within(self, start: Form, last: Form, extent: int) -> bool:
        """Whether `start` and `last` provably lie in a dimension of this static extent."""
        if extent == DYNAMIC_INDEX:
            return False
        return self.at_most(ZERO, start) and self.at_most(last, Linear(extent - 1))

    def are_disjoint(
        self,
        a: Sequence[Form],
        a_extents: Sequence[int | None],
        b: Sequence[Form],
        b_extents: Sequence[int | None],
    ) -> bool:
        """Whether two boxes, given by their offsets, lie apart in some dimension."""
        at_most, fits = self.at_most, self.fits
        for x, x_extent, y, y_extent in zip(a, a_extents, b, b_extents, strict=True):
            if x_extent is None or y_extent is None:
                continue
            is_apart = at_most(x, y, x_extent) or at_most(y, x, y_extent)
            if is_apart and (fits(x - y) or (fits(x) and fits(y))):
                return True
        return False

    def fits(self, form: Form, width: int = 64) -> bool:
        half = 1 << (width - 1)
        return self._is_at_most_zero(form - (half - 1)) and self._is_at_most_zero(-form - half)

    def _is_at_most_zero(self, form: Form) -> bool:
        """Try to prove it by putting bounds in place of atoms, the latest atom first."""
        goals = [form]  # it is enough that one of them is at most zero
        for _ in range(_PROOF_STEPS):
            if not goals:
                break
            goal = goals.pop()
            if not goal.terms:
                if goal.constant <= 0:
                    return True
                continue
            latest = max(goal.terms)
            factor, atom = goal.terms[latest], self._atoms[latest]
            rest = Linear(goal.constant, {**goal.terms, latest: 0})
            for bound, divisor in reversed(atom.upper if factor > 0 else atom.lower):
                scaled = rest if divisor == 1 else rest * divisor + (1 - divisor)
                goals.append(scaled.plus(bound, factor))  # an integer below 1 is at most 0
        return False

    def _exact(self, form: Form, width: int) -> Form:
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
    ) -> Form:
        if key not in self._named:
            half = 1 << (width - 1)
            least, greatest = (ZERO - half, 1), (ZERO + (half - 1), 1)
            self._named[key] = Linear.atom(len(self._atoms))
            self._atoms.append(_Atom(depth, (*lower, least), (*upper, greatest)))
        return self._named[key]

    def _derive(self, value: SSAValue) -> Form | None:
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
            return Linear(signed(number, width))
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

    def _arithmetic(self, op: Operation, forms: tuple[Form, ...], width: int) -> Form | None:
        if len(forms) != 2:
            return None
        a, b = forms
        match op.name:
            case "arith.addi" | "index.add":
                return a + b
            case "arith.subi" | "index.sub":
                return a - b
            case "arith.muli" | "index.mul" if not (a.terms and b.terms):
                return b * a.constant if b.terms else a * b.constant
            case "arith.shli" if not b.terms and 0 <= b.constant < width:
                return a * (1 << b.constant)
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

    def _quotient(self, a: Form, n: int, rounding: str, width: int) -> Form:
        if (whole := a.divided(n)) is not None:
            return whole
        if not a.terms and rounding != "to zero":
            return Linear(a.constant // n + (rounding == "up"))
        lower = a if rounding == "up" else a - (n - 1)
        upper = a if rounding == "down" else a + (n - 1)
        half = 1 << (width - 1)
        least = 0 if self.at_most(ZERO, a) else -half // n if rounding == "down" else -(half // n)
        most = (half - 1 + (n - 1) * (rounding == "up")) // n
        key = (rounding, a, n, width)
        quotient = self._atom(
            key,
            self.depth([a]),
            width,
            [(lower, n), (Linear(least), 1)],
            [(upper, n), (Linear(most), 1)],
        )
        if rounding == "to zero":
            self._truncated[max(quotient.terms)] = (a, n)
        return quotient

    def _bounds(self, op: Operation) -> tuple[list[Form], list[Form]]:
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

    def _affine(self, applied: Applied) -> Form:
        expression, dimensions, operands = applied
        if isinstance(expression, AffineConstantExpr):
            return Linear(expression.value)
        if isinstance(expression, AffineDimExpr):
            return self.form(operands[expression.position])
        if isinstance(expression, AffineSymExpr):
            return self.form(operands[dimensions + expression.position])
        assert isinstance(expression, AffineBinaryOpExpr)
        a = self._affine(Applied(expression.lhs, dimensions, operands))
        b = self._affine(Applied(expression.rhs, dimensions, operands))
        kind = expression.kind
        if kind is AffineBinaryOpKind.Add:
            return a + b
        if kind is AffineBinaryOpKind.Mul and not (a.terms and b.terms):
            return b * a.constant if b.terms else a * b.constant
        if b.terms or not 0 < b.constant < 1 << 63:
            return self._atom((kind, a, b), self.depth([a, b]), 64)
        a, rounding = self._exact(a, 64), "up" if kind is AffineBinaryOpKind.CeilDiv else "down"
        quotient = self._quotient(a, b.constant, rounding, 64)
        return a.plus(quotient, -b.constant) if kind is AffineBinaryOpKind.Mod else quotient

    def _induction(self, variable: BlockArgument, loop: Range) -> Form:
        lower = [self.exact(bound) for bound in loop.lower]
        ends = [self.exact(bound) for bound in loop.upper]
        step, width = loops.constant(loop.step) or 1, width_of(variable.type)
        upper = []
        for end in ends:
            last = end - 1
            if len(lower) == 1 and step > 0:
                end = self._floored(end, lower[0], width)
                span = end - lower[0]
                if all(factor % step == 0 for factor in span.terms.values()):
                    last = end - ((span.constant - 1) % step + 1)
            upper.append(last)
        depth = self.depth_of_block(variable.block)
        return self._atom(variable, depth, width, _whole(lower), _whole(upper))

    def _floored(self, end: Form, start: Form, width: int) -> Form:
        """A loop from zero or more up to `k * divsi(a, n)` runs only if that rounds down."""
        if len(end.terms) == 1 and end.constant == 0 and self.at_most(ZERO, start):
            ((atom, factor),) = end.terms.items()
            if factor > 0 and atom in self._truncated:
                return self._quotient(*self._truncated[atom], "down", width) * factor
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


def _whole(forms: Iterable[Form]) -> list[Quotient]:
    return [(form, 1) for form in forms]


def _wrapped(form: Form, width: int) -> Form:
    """The same form with its numbers in range, so that equal values have equal forms."""
    if width == 1 and form.terms:  # the coefficient 1 would be -1, which is no help
        return Linear(-(form.constant % 2), {atom: c % 2 for atom, c in form.terms.items()})
    terms = {atom: signed(factor, width) for atom, factor in form.terms.items()}
    return Linear(signed(form.constant, width), terms)


def _block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


def _static_extent(type: Attribute, dimension: int) -> Form | None:
    if isinstance(type, TensorType | MemRefType) and 0 <= dimension < type.get_num_dims():
        extent = type.get_shape()[dimension]
        return None if extent == DYNAMIC_INDEX else Linear(extent)
    return None
