"""One scalar op of `arith`, `math` or `index`, with its poison and its traps."""

from collections.abc import Collection, Sequence

import z3
from xdsl.ir import Attribute

from tilesat.smt import floats, integers
from tilesat.smt.integers import Outcome
from tilesat.smt.values import (
    Formula,
    OutOfReach,
    Scalar,
    all_of,
    any_of,
    choice,
    from_bits,
    settled,
    sort_of,
)


class Arithmetic:
    """Evaluates ops, and collects the conditions under which one of them traps."""

    def __init__(self, reals: bool = False) -> None:
        self.reals = reals  # whether floats are real numbers
        self.traps: list[Formula] = []
        self.reached: Formula = True  # the condition under which the current op runs
        self.opaque: set[str] = set()  # the functions that z3 was told nothing about
        self.summed: list[Scalar] = []  # the known floats that were added or subtracted

    def trap(self, condition: Formula) -> None:
        if condition is not False:
            self.traps.append(all_of(self.reached, condition))

    def apply(
        self, op: str, flags: Collection[str], xs: Sequence[Scalar], type: Attribute
    ) -> Scalar:
        """`op` is a name such as "arith.addi" or "arith.cmpi slt", and `type` is the result's."""
        name, is_known = op.partition(".")[2], all(x.is_known for x in xs)
        if name == "select":
            picked = choice(settled(xs[0].term == 1), xs[1], xs[2])
            return Scalar(picked.term, any_of(xs[0].poison, picked.poison), picked.bits)
        (term, poison, trap), bits = self._outcome(name, flags, list(xs), type, is_known)
        if trap is not False:  # a divisor that is poison may be any number, zero too
            may_overflow = name.endswith("si") and all_of(xs[0].poison, xs[1].term == -1)
            trap = any_of(trap, xs[1].poison, may_overflow)
            self.trap(settled(trap) if is_known else trap)
        tests = [
            test for flag, test in (("nnan", z3.fpIsNaN), ("ninf", z3.fpIsInf)) if flag in flags
        ]
        terms = [t for t in (term, *(x.term for x in xs)) if tests and z3.is_fp(t)]
        excluded = [test(t) for test in tests for t in terms]
        result = Scalar(term, any_of(poison, *excluded, *(x.poison for x in xs)), bits)
        if is_known:
            result = result.simplified()
            self.summed += xs if name in ("addf", "subf", "fma") else ()
        return result

    def uninterpreted(self, name: str, xs: Sequence[Scalar], type: Attribute) -> Scalar:
        self.opaque.add(name.partition(" ")[0])
        function = z3.Function(name, *(x.term.sort() for x in xs), sort_of(type, self.reals))
        return Scalar(function(*(x.term for x in xs)), any_of(*(x.poison for x in xs)))

    def _outcome(
        self, name: str, flags: Collection[str], xs: list[Scalar], type: Attribute, is_known: bool
    ) -> tuple[Outcome, Formula | None]:
        """Also the bits of a float result, if they are known."""
        terms, sort = [x.term for x in xs], sort_of(type, self.reals)
        outcome = None
        if name == "bitcast" and not self.reals:
            moved = from_bits(floats.bits_of(xs[0]) if z3.is_fp(terms[0]) else terms[0], type)
            return Outcome(moved.term), moved.bits
        if z3.is_bv_sort(sort) and z3.is_bv(terms[0]):
            outcome = integers.apply(name, flags, terms, sort.size())
        elif self.reals:
            outcome = floats.on_reals(name, terms)
            outcome = outcome or Outcome(self.uninterpreted(name, xs, type).term)
        elif (bits := floats.move_bits(name, xs)) is not None:
            plain = {"negf": z3.fpNeg, "absf": z3.fpAbs}.get(name)
            return Outcome(plain(terms[0]) if plain else z3.fpBVToFP(bits, sort)), bits
        elif name in floats.LIBRARY and is_known:
            outcome = Outcome(floats.evaluate(name, xs, sort))
        elif name in floats.LIBRARY:
            outcome = Outcome(self.uninterpreted(name, xs, type).term)
        else:
            outcome = floats.apply(name, terms, sort)
        if outcome is None:
            raise OutOfReach(f"z3 is not told what {name} does")
        return outcome, None
