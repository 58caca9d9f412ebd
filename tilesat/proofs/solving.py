"""Asking z3 for inputs on which a replacement is wrong."""

from collections.abc import Sequence

import z3

from tilesat.smt.values import Formula, OutOfReach, Scalar, all_of, any_of, negation


def differs(before: Scalar, after: Scalar, ignores_signs_of_zeros: bool) -> Formula:
    """When `after` may not replace `before`. Anything may replace poison."""
    a, b = before.term, after.term
    if z3.is_fp(a):
        # z3's `==` on floats is identity: a NaN is a NaN, and 0.0 is not -0.0.
        unequal = z3.Not(z3.Or(a == b, ignores_signs_of_zeros and z3.fpEQ(a, b)))
    else:
        # z3 is quick to expand polynomials, and hopeless at multiplying bit by bit.
        expanded = z3.simplify(a - b, som=True, som_blowup=1000, sort_sums=True, bv_sort_ac=True)
        unequal = not z3.is_true(z3.simplify(expanded == 0)) and a != b
    return all_of(negation(before.poison), any_of(after.poison, unequal))


def solve(wrong: Formula, poisons: Sequence[Formula], seconds: float) -> z3.ModelRef | None:
    """Values for which `wrong` holds, with none of `poisons` if that is possible, or None."""
    for formula in z3.And(wrong, *map(z3.Not, poisons)), z3.And(wrong, z3.Or(poisons)):
        solver = z3.Solver()
        solver.set("timeout", int(1000 * seconds))
        solver.add(formula)
        answer = solver.check()
        if answer == z3.sat:
            return solver.model()
        if answer == z3.unknown:
            raise OutOfReach(f"z3 found no proof in {seconds:g} s")
    return None
