"""True rules are proved or tested, and false ones are refuted with inputs that show it."""

import json

import numpy as np
import pytest

import tilesat
from tests.support import matrices
from tests.support.command import cli
from tests.support.pairs import function, pair

PROVED = [
    ("addi(andi(a, b), ori(a, b)) -> addi(a, b)", "i32"),
    ("muli(addi(a, b), subi(a, b)) -> subi(muli(a, a), muli(b, b))", "i64"),
    ("divsi(muli.nsw(a, 2), 2) -> a", "i32"),
    ("cmpi.sgt(addi.nsw(a, 1), a) -> True", "i32"),
    ("divsi(a, -1) -> subi(0, a)", "i32"),  # it may trap less
    ("divsi(a, 8) -> shrsi(a, 3) if cmpi.sge(a, 0)", "index"),
    ("subf(-0.0, a) -> negf(a)", "f32"),
    ("subf.nnan(a, a) -> 0.0", "f32"),
    ("mulf(a, 2.0) -> addf(a, a)", "bf16"),
    ("addf.reassoc(addf.reassoc(a, b), a) -> addf(addf(a, a), b)", "f32"),
    ("divf.arcp(a, b) -> mulf(a, 0.2) if cmpf.oeq(b, 5.0)", "f16", "tested"),
    ("addi(andi(a, b), ori(a, b)) -> addi(a, b)", "tensor<?x512xi32>"),
    ("mulf(exp(a), 1.0) -> exp(a)", "f16"),  # whatever exp is
    ("cos(negf(a)) -> cos(a)", "f32", "tested"),
]
REFUTED = [
    ("divsi(muli(a, 2), 2) -> a", "i32", ""),
    ("cmpi.sgt(addi(a, 1), a) -> True", "i32", "%a = 2147483647"),
    ("cmpi.eq(muli(a, 1234577), 987654323) -> False", "i32", "`before` gives true"),
    ("addi(a, b) -> addi.nsw(a, b)", "i32", "`after` gives poison"),
    ("select(cmpi.eq(a, 0), 0, b) -> andi(b, select(cmpi.eq(a, 0), 0, -1))", "i8", "%b = poison"),
    ("subi(0, a) -> divsi(a, -1)", "i32", "it traps"),
    ("divsi(a, 8) -> shrsi(a, 3) if cmpi.sge(b, 0)", "i32", "%a = -"),
    ("addf(a, 0.0) -> a", "f32", "`before` gives 0.0 and `after` gives -0.0"),
    ("cmpf.oeq(a, a) -> True", "f64", "%a = nan"),
    ("divf(a, 3.0) -> mulf(a, 0.33333334)", "f32", ""),
    ("mulf(exp(a), exp(b)) -> exp(addf(a, b))", "f32", ""),
    ("divsi(a, 8) -> shrsi(a, 3)", "tensor<512x512xi32>", "%a = -"),
]


def verdict(text, **options):
    return tilesat.prove(text, **options)["mine"]


@pytest.mark.parametrize("case", PROVED, ids=str)
def test_a_true_rule(case):
    equation, type, status = (*case, "proved")[:3]
    assert verdict(pair(equation, type)).status == status


@pytest.mark.parametrize(("equation", "type", "words"), REFUTED)
def test_a_false_rule(equation, type, words):
    found = verdict(pair(equation, type))
    assert found.status == "refuted"
    assert words in found.reason


def test_a_counterexample_is_one_in_compiled_code():
    text = pair("divsi(muli(a, 6), 3) -> addi(a, a)")
    found, plain = verdict(text), tilesat.optimize(text, rules=["-all"])
    arguments = [int(value) for value in found.inputs.values()]
    results = [str(plain.compile(f"mine.{side}")(*arguments)) for side in ("before", "after")]
    assert results == [found.before, found.after]
    assert found.before != found.after


@pytest.mark.parametrize(
    ("equation", "status"),
    [
        ("addf(mulf(a, b), mulf(a, a)) -> mulf(a, addf(a, b))", "proved"),
        ("mulf(exp(a), exp(b)) -> exp(addf(a, b))", "tested"),
        ("mulf(exp(a), exp(b)) -> exp(mulf(a, b))", "refuted"),
        ("sqrt(mulf(a, a)) -> a", "refuted"),
        ("mulf(a, 0.0) -> 0.0", "refuted"),
    ],
)
def test_fast_math_forgives_rounding_but_not_a_lost_nan(equation, status):
    assert verdict(pair(equation, "f32"), fast_math=True).status == status


@pytest.mark.parametrize(("mask", "status"), [(2**31 - 1, "proved"), (2**30 - 1, "refuted")])
def test_the_bits_of_a_float(mask, status):
    before = f"""func.func @mine.before(%a: f32) -> f32 {{
      %bits = arith.bitcast %a : f32 to i32
      %mask = arith.constant {mask} : i32
      %low = arith.andi %bits, %mask : i32
      %r = arith.bitcast %low : i32 to f32
      return %r : f32
    }}"""
    assert verdict(before + function("mine.after", "absf(a)", "f32", "a")).status == status


def test_a_side_condition_that_never_holds_is_pointed_out():
    assert "no input at all" in verdict(pair("addi(a, 1) -> a if cmpi.slt(a, a)")).reason


@pytest.mark.parametrize(
    ("equation", "element", "size", "status"),
    [
        ("(a @ b) @ c -> a @ (b @ c)", "i32", 3, "proved"),
        ("(a @ b) @ c -> a @ (b @ c)", "i32", "?", "tested"),
        ("(a @ b) @ c -> a @ (b @ c)", "i8", 100, "tested"),
        ("(a @ b) @ c -> a @ (b @ c)", "f32", "?", "refuted"),
        ("a @ b -> b @ a", "i32", "?", "refuted"),
    ],
)
def test_matrices(equation, element, size, status):
    assert verdict(matrices.pair(equation, element, size=size)).status == status


def test_large_tensors_are_tested_on_negative_numbers_too():
    text = matrices.pair("a @ b -> a @ b", size=100)
    before, after = text.rsplit("return %v2", 1)
    clamped = "%w = math.absi %v2 : tensor<100x100xi32>\nreturn %w"
    found = verdict(before + clamped + after)
    assert (found.status, found.before[0]) == ("refuted", "-")


PDL = """pdl.pattern @mine : benefit(1) {{
  %type = pdl.type
  %x = pdl.operand : %type
  %any = pdl.attribute
  %constant = pdl.operation "arith.constant" {{"value" = %any}} -> (%type : !pdl.type)
  %c = pdl.result 0 of %constant
  %inner = pdl.operation "arith.addi"(%x, %c : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  %y = pdl.result 0 of %inner
  %root = pdl.operation "arith.{}"(%y, %c : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %root {{ pdl.replace %root with (%x : !pdl.value) }}
}}"""


def test_a_pattern_is_checked_for_several_types_and_any_constant():
    assert "proved for i8, i32, i64, i1" in verdict(PDL.format("subi")).reason
    assert verdict(PDL.format("xori")).status == "refuted"


def test_a_call_of_a_declaration_is_neither_proved_nor_tested():
    text = pair("addi(a, b) -> subi(a, b)").replace(
        "arith.subi %a, %b : i32", "func.call @add(%a, %b) : (i32, i32) -> i32"
    )
    assert verdict(text + "func.func private @add(i32, i32) -> i32").status == "unknown"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_command(tmp_path, encoding):
    path, good = tmp_path / "rules.mlir", pair("muli(a, 2) -> addi(a, a)", name="good")
    path.write_bytes(good.replace("\n", "\r\n").encode(encoding))
    assert cli("prove", path) == (0, "good: proved: z3 shows it for all inputs\n", "")
    path.write_text(good + pair("muli(a, 2) -> a", name="bad"))
    done = cli("prove", path, "--json")
    bad = json.loads(done.out)["bad"]
    assert (done.status, bad["status"]) == (1, "refuted")
    assert np.int32(bad["before"]) == np.int32(bad["after"]) * 2
