"""Each family of `tensors` gains something, and loses it when it is off. So do a user's rules."""

import numpy as np
import pytest

from tests.support import random_graphs
from tests.support.programs import Program
from tests.support.tensors import arguments_for, assert_same, rules_behind, traced
from tilesat.egraph.tensors.einsum import merged, parse

OPTIONS = {"target": "avx2", "fast_math": True}


def chain(element="f32"):
    p = Program(element)
    return p.text(p.matmul(p.matmul(p.input(64, 64), p.input(64, 64)), p.input(64, 1)))


def shared_factor():
    p = Program()
    a = p.input(64, 64)
    return p.text(p.add(p.matmul(a, p.input(64, 64)), p.matmul(a, p.input(64, 64))))


def one_row():
    p = Program()
    return p.text(p.row(p.unary("math.absf", p.matmul(p.input(64, 64), p.input(64, 64))), 5))


def constant_product():
    p = Program()
    weights = p.transpose(p.matmul(p.constant(32, 64), p.constant(64, 32)))
    return p.text(p.add(p.input(32, 32), weights))


def interleaved():
    p = Program()
    x, y = p.input(512, 512), p.input(256, 512)
    for op in ("math.absf", "arith.negf", "math.floor"):
        x, y = p.unary(op, x), p.unary(op, y)
    return p.text(x, y)


def whole_numbers(text):
    return [np.round(2 * a).astype(a.dtype) for a in arguments_for(text)]


@pytest.mark.parametrize(
    ("family", "rule", "text", "gain"),
    [
        ("algebra", "reassociate-right", chain(), 4),
        ("algebra", "factor-left", shared_factor(), 1.5),
        ("views", "view-contraction", one_row(), 4),
        ("constants", "fold-constant", constant_product(), 4),
        ("fusion", "inline-producer", interleaved(), 1.5),
    ],
    ids=["chain", "factor", "row", "constants", "interleaved"],
)
def test_turning_a_family_off_loses_its_gain(family, rule, text, gain):
    on, off = (traced(text, rules=rules, **OPTIONS) for rules in ([], [f"-{family}"]))
    assert rule in rules_behind(on) - rules_behind(off)
    assert gain * on.cost < off.cost
    assert_same(text, {"on": on, "off": off}, whole_numbers(text))


def test_without_fast_math_only_integers_are_reassociated():
    floats, integers = (traced(chain(e), target="avx2") for e in ("f32", "i32"))
    assert "reassociate-right" in rules_behind(integers) - rules_behind(floats)
    assert_same(chain(), {"floats": floats}, arguments_for(chain()))


def test_a_constant_is_stored_packed_and_never_copied_in_a_call():
    p = Program()
    text = p.text(p.matmul(p.input(48, 96), p.transpose(p.constant(80, 96))))
    best = traced(text, **OPTIONS)
    assert "%packed" not in best.mlir
    assert "linalg.transpose" not in best.mlir
    assert_same(text, {"packed": best}, whole_numbers(text))


def test_many_contractions_that_share_an_operand_saturate():
    p = Program()
    x = p.input(16, 16)
    for _ in range(4):
        q, k, v = (p.matmul(x, p.constant(16, 16)) for _ in range(3))
        x = p.add(p.unary("math.absf", p.matmul(p.matmul(q, p.transpose(k)), v)), x)
    assert traced(p.text(x), **OPTIONS).report["growth"]["tensors"][-1] < 10_000


def test_arithmetic_on_uniform_tensors_saturates():
    """As in a batch norm that has not been trained."""
    p = Program()
    one, two = (p.op(f"arith.constant dense<{n}> : {{}}", 64, 64) for n in (1.0, 2.0))
    x = p.matmul(p.input(64, 64), p.input(64, 64))
    for other in (p.binary("div", one, p.add(one, two)), p.binary("sub", one, one)):
        x = p.binary("mul", p.binary("sub", x, other), two)
    assert len(traced(p.text(x), **OPTIONS).report["growth"]["tensors"]) < 30


def with_rule(folder, text, rule):
    path = folder / "mine.egg"
    path.write_text(f'; graph: tensors\n(ruleset mine)\n({rule} :ruleset mine :name "mine")')
    return [traced(text, rules=rules, **OPTIONS) for rules in ([], [path])]


def test_a_users_rule_enables_a_fusion(tmp_path):
    """With the negation moved to the input, the sum can start from the other product."""
    p = Program()
    a = p.input(64, 64)
    negated = p.unary("arith.negf", p.matmul(a, p.input(64, 64)))
    text = p.text(p.add(negated, p.matmul(a, p.input(64, 64))))
    rule = """rule ((= t (Map1 "arith.negf" (Contract spec zero x y))) (Zero zero))
                   ((union t (Contract spec zero x (Map1 "arith.negf" y))))"""
    plain, mine = with_rule(tmp_path, text, rule)
    assert "factor-left" in rules_behind(mine) - rules_behind(plain)
    assert mine.cost < 0.7 * plain.cost
    assert_same(text, {"mine": mine}, [np.abs(a) + 1 for a in whole_numbers(text)])


def test_a_users_rule_replaces_a_contraction(tmp_path):
    """A product with a matrix of zeros is its init, for inputs that are finite."""
    p = Program()
    zeros = p.op("arith.constant dense<0.0> : {}", 64, 64)
    text = p.text(p.add(p.input(64, 64), p.matmul(p.input(64, 64), zeros)))
    rule = "rule ((= t (Contract spec init x y)) (Zero y)) ((union t init))"
    plain, mine = with_rule(tmp_path, text, rule)
    assert "to_buffer %a1" in plain.mlir
    assert "to_buffer %a1" not in mine.mlir
    assert_same(text, {"mine": mine}, arguments_for(text))


@pytest.mark.parametrize("first", [1, 13])
def test_random_members_of_random_graphs_agree_with_numpy(first):
    rules = set().union(*map(random_graphs.check, range(first, first + 12)))
    assert len(rules) > 5


def test_a_view_that_starts_inside_a_pad_reads_the_unpadded_tensor():
    assert "view-inside-insert" in random_graphs.check(1307)


def test_a_sum_over_an_axis_that_a_product_only_repeats_is_not_regrouped_away():
    outer, inner = parse("ab,b->"), parse("c,cb->ab")
    assert merged(outer, 0, inner) is None
    assert "reassociate-across" in random_graphs.check(17436)


def test_a_copy_stays_if_a_later_value_takes_over_its_source():
    assert "vectorize-parallel" in random_graphs.check(17302)


@pytest.mark.parametrize(("seed", "rule"), [(5190, "fold-constant"), (5260, "compose-views")])
def test_a_constant_part_of_a_tensor_is_folded_without_the_rest(seed, rule):
    assert rule in random_graphs.check(seed)
