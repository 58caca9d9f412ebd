"""Whether a rule's side conditions hold of what it matched, wherever that is computed."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import z3
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tilesat.analysis import loops
from tilesat.ir.shapes import shape
from tilesat.rules.context import DEPTH, is_looked_into
from tilesat.rules.equations import PREDICATES
from tilesat.rules.literals import literal_bits
from tilesat.rules.patterns import Rule
from tilesat.smt.arithmetic import Arithmetic
from tilesat.smt.interpreter import Interpreter, Undefined, Value
from tilesat.smt.values import (
    LOCK,
    Formula,
    OutOfReach,
    Scalar,
    any_of,
    from_bits,
    settled,
    variable,
)

_EFFORT = 2_000_000  # z3's own count of its steps, since a clock would make the output vary
_STEPS = 2000


class Known(NamedTuple):
    """What is known of a value, without its identity, so that like values share one query."""

    kind: str  # "constant", "any", "iv", "tensor", or the name of an op
    type: Attribute
    data: int = 0  # the bits of a constant; for "any" and "iv", which of them it is
    operands: tuple["Known", ...] = ()  # of an "iv": its lower bound, upper bound and step


def describe(value: SSAValue, leaves: dict[Hashable, int], depth: int = DEPTH) -> Known:
    """`leaves` numbers the values of which nothing more is known."""
    op = value.owner
    if isinstance(op, Operation) and (bits := literal_bits(op)) is not None:
        return Known("constant", value.type, bits)
    if isinstance(op, Operation) and depth and is_looked_into(op):
        name = op.name
        if name in PREDICATES:
            name += " " + PREDICATES[name][op.properties["predicate"].value.data]  # type: ignore[attr-defined]
        operands = tuple(describe(operand, leaves, depth - 1) for operand in op.operands)
        return Known(name, value.type, 0, operands)
    number = leaves.setdefault(value, len(leaves))
    if isinstance(value, BlockArgument) and (loop := value.block.parent_op()) is not None:
        for lower, upper, step in loops.ranges(loop)[value.index : value.index + 1]:
            bounds = tuple(_bound(b, value.type, leaves) for b in (lower[0], upper[0], step))
            return Known("iv", value.type, number, bounds if len(lower) == 1 else ())
    return Known("any", value.type, number)


def _bound(bound: loops.Bound, type: Attribute, leaves: dict[Hashable, int]) -> Known:
    if (number := loops.constant(bound)) is not None:
        return Known("constant", type, number)
    return Known("any", type, leaves.setdefault(bound, len(leaves)))


@lru_cache(maxsize=1024)
def conditions_of(rule: Rule) -> "Conditions":
    """Each pass asks much the same, so the answers are kept."""
    return Conditions(rule)


class Conditions:
    """The side conditions of one rule."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._hold = lru_cache(maxsize=4096)(self._prove)

    def hold(
        self,
        types: Mapping[SSAValue, Attribute],
        scalars: Mapping[SSAValue, SSAValue | int],
    ) -> bool:
        """Each argument that the conditions use has its type. A scalar has a value or bits too."""
        known = {argument: Known("tensor", type) for argument, type in types.items()}
        leaves: dict[Hashable, int] = {}
        for argument, match in scalars.items():
            if isinstance(match, int):
                known[argument] = Known("constant", argument.type, match)
            else:
                known[argument] = describe(match, leaves)
        return self._hold(*map(known.get, self._rule.arguments))

    def _prove(self, *known: Known | None) -> bool:
        """`known` has an entry for each argument that the conditions use."""
        with LOCK:
            facts: list[Formula] = []
            interpreter = _WithOpenSizes(self._rule.callees, False, _STEPS)
            try:
                pairs = zip(self._rule.arguments, known, strict=True)
                given = {a: _formula(each, facts, a.index) for a, each in pairs if each}  # type: ignore[attr-defined]
                tests = [interpreter.value(value, given) for value in self._rule.conditions]
            except (OutOfReach, Undefined):
                return False
            wrong = (any_of(test.poison, test.term == 0) for test in tests)
            fails = settled(any_of(*interpreter.traps, *wrong))
            if isinstance(fails, bool):
                return not fails
            solver = z3.Solver()
            solver.set("rlimit", _EFFORT)
            solver.add(*facts, *interpreter.facts, fails)
            return bool(solver.check() == z3.unsat)


class _Tensor(NamedTuple):
    """A tensor of which only the static sizes are known."""

    number: int
    sizes: Sequence[int | None]


class _WithOpenSizes(Interpreter):
    def __init__(self, functions: Mapping[str, Operation], reals: bool, steps: int) -> None:
        super().__init__(functions, reals, steps)
        self.facts: list[Formula] = []

    def _results(self, op: Operation, xs: list[Value]) -> Sequence[Value]:
        if not any(isinstance(x, _Tensor) for x in xs):
            return super()._results(op, xs)
        axis = xs[1].integer("an axis") if op.name == "tensor.dim" else -1
        if not 0 <= axis < len(xs[0].sizes):
            raise OutOfReach("the elements of a tensor are not known")
        if (size := xs[0].sizes[axis]) is not None:
            return [from_bits(size, op.results[0].type)]
        size = variable(f"size {xs[0].number} {axis}", op.results[0].type)
        self.facts.append(size.term >= 0)
        return [size]


def _formula(known: Known, facts: list[Formula], argument: int) -> Value:
    if known.kind == "tensor":
        return _Tensor(argument, shape(known.type))
    if known.kind == "constant":
        return from_bits(known.data, known.type)
    operands = [_formula(operand, facts, argument) for operand in known.operands]
    if known.kind not in ("any", "iv"):
        arithmetic = Arithmetic()
        try:  # if the value is poison, so is what the rule matched
            return Scalar(arithmetic.apply(known.kind, (), operands, known.type).term)
        except OutOfReach:
            return variable(repr(known), known.type)
    value = variable(f"value {known.data}", known.type)
    if operands:
        # This must not imply that the loop runs: the matched code may turn out not to need it.
        lower, upper, step, iv = (x.term for x in (*operands, value))
        facts.append(z3.Or(iv == lower, z3.And(lower < iv, iv < upper)))
        if known.operands[2].kind == "constant" and known.operands[2].data > 1:
            facts.append(z3.URem(iv - lower, step) == 0)
    return value
