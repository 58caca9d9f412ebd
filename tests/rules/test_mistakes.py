"""A mistake in a rule is an error that names it, and a false rule is blamed."""

import pytest

import tilesat
from tests.support.command import cli
from tests.support.pairs import function, pair

PROGRAM = function("f", "addi(andi(a, b), ori(a, b))")
GOOD = pair("addi(andi(a, b), ori(a, b)) -> addi(a, b)")
STORE = "%m = memref.alloca() : memref<i32>\n  %v1 ="
PDL = """pdl.pattern @mine : benefit(1) {
  %type = pdl.type
  %a = pdl.operand
  %b = pdl.operand
  %root = pdl.operation "arith.andi"(%a, %b : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %root {
    %new = pdl.operation "NEW"(%a, %b : !pdl.value, !pdl.value) -> (%type : !pdl.type)
    pdl.replace %root with %new
  }
}"""


def egg(action, query='(= x (Bin "arith.addi" ty f (Bin "arith.andi" t g a b) c))'):
    return f'; mine\n(rule ({query}) ({action}) :ruleset own :name "mine")'


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (GOOD.replace("arith.ori", "arith.orr"), 3, "did you mean 'arith.ori'"),
        (GOOD.replace("arith.ori", "toy.or"), 3, "--dialect"),
        (GOOD.replace("mine.after", "mine.afer"), 1, "is @mine.afer meant"),
        (GOOD.replace("mine.", "mine_"), 1, "must be spelled @mine.before"),
        (
            GOOD.replace("mine", "ok") + GOOD.replace(".before", ".l").replace(".after", ".r"),
            11,
            "",
        ),
        (GOOD.replace("addi %a, %b : i32", "addi %a, %b : i64"), 8, "is used as i64"),
        (function("mine.before", "addi(a, b)") + function("mine.after", "a", "i8"), 5, "signature"),
        (GOOD.replace("%v1 =", STORE), 2, "only pure ops"),
        (pair("a -> addi(a, 0)"), 1, "would match every value"),
        (pair("addi(a, 0) -> b"), 1, "a match gives it no value"),
        (pair("subi(a, b) -> a").replace("return %a", 'cf.assert %a, ""\nreturn %a'), 6, "i1"),
        (f"{GOOD}// -----\n{GOOD}", 12, "has that name too"),
        (PDL.replace("NEW", "arith.adi"), 7, "unknown op 'arith.adi'"),
        (PDL.replace("NEW", "arith.addf"), 7, "arith.addf on (i32, i32) is not valid"),
        (egg("(union x ty)"), 2, "Value"),
        (egg('(union x (Bin "arith.adi" ty f a b))'), 2, "unknown op 'arith.adi'"),
        (egg("(union x a)", '(= x (Bin "addi" ty f a b))'), 2, "did you mean 'arith.addi'"),
        (egg("(union x a)", '(= x (Bin "arith.cmpi" ty f a b))'), 2, "unknown comparison"),
        (egg("(union x a)", '(= x (Bin "arith.divsi" ty f a b))'), 2, "never a Bin"),
        (egg('(union x (Bin "arith.addf" ty f a b))'), 2, "made the program invalid"),
        (egg("(union x (Const 99 0))"), 2, "made the program invalid"),
        (egg("(union x (Const ty 0)) (union x (Const ty 1))"), 2, "0 and 1 equal"),
    ],
    ids=lambda value: value if len(str(value)) < 50 else "",
)
def test_the_error_has_the_file_the_line_and_the_name(tmp_path, text, line, cause):
    path = tmp_path / ("rules.egg" if text[0] == ";" else "rules.mlir")
    path.write_text(text)
    with pytest.raises(tilesat.InputError) as raised:
        tilesat.optimize(PROGRAM, rules=[path]).mlir  # noqa: B018
    for part in f"{path}:{line}", "'mine'", cause:
        assert part in str(raised.value)


@pytest.mark.parametrize("text", [PROGRAM, "// nothing yet\n"])
def test_a_source_without_a_rule_is_an_error(text):
    with pytest.raises(tilesat.InputError, match="there is no rule here"):
        tilesat.optimize(PROGRAM, rules=[text])


def test_a_failed_check_blames_the_rule_that_made_the_difference(tmp_path):
    program, rules = tmp_path / "program.mlir", tmp_path / "rules.mlir"
    program.write_text(function("f", "divsi(addi(andi(a, b), ori(a, b)), 8)"))
    rules.write_text(GOOD + pair("divsi(a, 8) -> shrsi(a, 3)", name="shift"))
    done = cli("run", program, "--rules", rules, "--check", "--arg", "-3", "--arg", "0")
    assert done.status == 1
    assert f"it passes without the rule 'shift' ({rules}:11)" in done.err
    assert "'mine'" not in done.err
