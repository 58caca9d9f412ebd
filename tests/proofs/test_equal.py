"""Asking whether two functions are equal."""

import json

import pytest

import tilesat
from tests.support import matrices
from tests.support.command import cli
from tests.support.pairs import function, pair


def both(first, second, type="i32"):
    return function("f", first, type) + function("g", second, type)


def test_the_chain_has_just_the_rules_that_are_needed():
    text = both("muli(subi(addi(andi(a, b), ori(a, b)), b), 2)", "shli(a, 1)")
    assert not tilesat.equal(text, "f", "g")
    rule = pair("addi(andi(a, b), ori(a, b)) -> addi(a, b)")
    answer = tilesat.equal(text, "f", "g", rules=[rule])
    assert answer
    assert {"mine", "multiply-by-shift"} < set(answer.rules)
    assert "mine: addi(andi(a, b), ori(a, b)) -> addi(a, b)" in str(answer)
    assert tilesat.equal(text, "f", "g", rules=[rule, "-all", *answer.rules])
    for dropped in answer.rules:
        assert not tilesat.equal(text, "f", "g", rules=[rule, "-all", *answer.rules, f"-{dropped}"])


def test_functions_that_differ_get_a_counterexample():
    answer = tilesat.equal(both("addf(a, 0.0)", "a", "f32"), "f", "g")
    assert not answer
    assert "@f gives 0.0 and @g gives -0.0" in answer.reason


def test_equal_functions_that_no_rules_connect_are_not_called_different():
    answer = tilesat.equal(both("addi(andi(a, b), ori(a, b))", "addi(a, b)"), "f", "g")
    assert not answer
    assert "proved" in answer.reason


@pytest.mark.parametrize(("element", "is_equal"), [("i32", True), ("f32", False)])
def test_tensors(element, is_equal):
    shapes = {"a": (2, 3), "b": (3, 4), "c": (4, 2)}
    text = matrices.function("f", "(a @ b) @ c", element, **shapes)
    text += matrices.function("g", "a @ (b @ c)", element, **shapes)
    answer = tilesat.equal(text, "f", "g")
    assert bool(answer) == is_equal == any("reassociate" in rule for rule in answer.rules)


def test_the_command(tmp_path):
    path = tmp_path / "two.mlir"
    path.write_text(both("muli(a, 4)", "shli(a, 2)") + function("h", "shli(a, 3)"))
    assert json.loads(cli("equal", path, "f", "@g", "--json").out)["rules"] == ["multiply-by-shift"]
    assert cli("equal", path, "f", "h").status == 1
    assert cli("equal", path, "f", "k").status == 2
