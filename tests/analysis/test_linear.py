"""Linear forms agree with integer arithmetic."""

import pickle
import random

from xdsl.ir.affine import AffineExpr

from tilesat.analysis.linear import Linear, from_affine

POINT = {"i": 7, "j": -3, ("size", 0): 11}


def value(form):
    return form.constant + sum(POINT[atom] * factor for atom, factor in form.terms.items())


def test_arithmetic_matches_that_of_the_values():
    draw = random.Random(0).randint
    for _ in range(200):
        a, b = (Linear(draw(-2, 2), {atom: draw(-2, 2) for atom in POINT}) for _ in "ab")
        assert value(a * 3 - b + 5) == 3 * value(a) - value(b) + 5
        assert value(-a - 2) == -value(a) - 2
        assert (a * 4).divided(4) == a and (a * 4 + 2).divided(4) is None
        assert value(a.substitute(lambda atom, b=b: b + POINT[atom] - value(b))) == value(a)
        assert (a - a).static == 0


def test_the_order_of_terms_is_kept_but_does_not_count():
    i, j = Linear.atom("i"), Linear.atom("j")
    assert list((j + i).terms) == ["j", "i"]
    assert {i + j, j + i, pickle.loads(pickle.dumps(i + j))} == {i + j}


def test_an_affine_expression_is_linear_without_divisions():
    d0, s0 = AffineExpr.dimension(0), AffineExpr.symbol(0)
    operands = [Linear.atom("i") + 1, Linear.atom("j")]
    assert from_affine(d0 * 2 - s0, operands, 1) == Linear(2, {"i": 2, "j": -1})
    assert from_affine(d0 // 2 + s0, operands, 1) is None
