"""A user's rule fires where it should and nowhere else, and the program computes the same."""

from itertools import product

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerType

import tilesat
from tests.support import matrices, shorthand
from tests.support.pairs import function, pair
from tilesat.analysis.indices import signed
from tilesat.egraph.program.folding import fold
from tilesat.egraph.program.pairs import lanes

AND_OR = "addi(andi(a, b), ori(a, b)) -> addi(a, b)"
NEGATED = "xori(cmpi.slt(a, b), True) -> cmpi.sge(a, b)"
SHIFT = "divsi(a, 8) -> shrsi(a, 3) if cmpi.sge(a, 0)"
MASK = "remsi(a, b) -> andi(a, subi(b, 1)) if andi(cmpi.eq(ctpop(b), 1), cmpi.sge(ori(a, b), 0))"
NUMBERS = (-(2**31), -17, -8, 0, 5, 2**31 - 1)


def computes_the_same(text, best):
    before, after = tilesat.optimize(text, rules=["-all"]).compile(), best.compile()
    return all(before(*pair) == after(*pair) for pair in product(NUMBERS, (3, 6, -9)))


@pytest.mark.parametrize(
    ("rule", "program", "census"),
    [
        (AND_OR, "addi(ori(b, a), andi(a, b))", "andi 0, ori 0"),  # in either order
        (AND_OR, "addi.nsw(andi(muli(b, b), 1), ori(muli(b, b), 1))", "andi 0, muli 1"),
        (AND_OR, "addi(andi(a, b), ori(addi(a, 0), b))", "andi 0"),  # after one of our rules
        (AND_OR, "subi(addi(andi(a, b), ori(a, b)), b)", "addi 0, subi 0"),  # and before one
        (AND_OR, "addi(andi(a, b), ori(a, a))", "andi 1"),
        ("divsi(muli.nsw(a, b), b) -> a", "divsi(muli.nsw(andi(a, 7), b), b)", "divsi 0"),
        ("divsi(muli.nsw(a, b), b) -> a", "divsi(muli(a, b), b)", "divsi 1"),
        ("subi(a, b) -> addi(a, muli(b, -1))", "subi(a, b)", "subi 1"),  # it costs more
        (NEGATED, "xori(cmpi.sgt(a, b), True)", "xori 0"),  # b < a
        (NEGATED, "xori(cmpi.ult(a, b), True)", "xori 1"),
        (SHIFT, "divsi(a, 8)", "divsi 1"),
        (SHIFT, "divsi(andi(a, 255), 8)", "divsi 0"),
        (SHIFT, "divsi(maxsi(a, 0), 8)", "divsi 0"),
        (SHIFT, "divsi(maxsi(a, -1), 8)", "divsi 1"),
        (SHIFT, "divsi(absi(a), 8)", "divsi 1"),  # negative for one number only
        (SHIFT, "divsi(andi(a, 255), 4)", "divsi 1"),
        (MASK, "remsi(shrui(a, 1), 16)", "remsi 0, subi 0"),
        (MASK, "remsi(shrui(a, 1), 12)", "remsi 1"),
    ],
)
def test_scalars(rule, program, census):
    text = function("f", program)
    best = tilesat.optimize(text, rules=[pair(rule)])
    assert shorthand.meets(best.mlir, census), best.mlir
    assert computes_the_same(text, best)


def test_ops_that_none_of_our_rules_know():
    def complex(name, formula):
        return function(name, formula, "complex<f32>").replace("arith.", "complex.")

    rule = complex("mine.before", "add(a, neg(b))") + complex("mine.after", "sub(a, b)")
    best = tilesat.optimize(complex("f", "add(mul(a, a), neg(b))"), rules=[rule])
    assert shorthand.meets(best.mlir, "complex.sub 1, complex.neg 0")


def test_a_rule_is_for_its_own_type():
    text = function("f", "addi(andi(a, b), ori(a, b))", "i64")
    assert "arith.andi" in tilesat.optimize(text, rules=[pair(AND_OR, "i32")]).mlir


@pytest.mark.parametrize(("lower", "divisions"), [("%c0", 0), ("%cm1", 1), ("%m", 1)])
def test_a_side_condition_knows_the_bounds_of_a_loop(lower, divisions):
    body = f"scf.for %i = {lower} to %n step %c1 {{ %q = divsi %i, %c8 : index; store %x, %B[%q] }}"
    best = tilesat.optimize(shorthand.function(body), rules=[pair(SHIFT, "index")])
    assert shorthand.meets(best.mlir, f"divsi {divisions}")


def test_trials_refute_only_what_z3_would_not_prove(monkeypatch):
    from benchmarks.rules import conditional, program

    rules = [pair(each, name=f"r{n}", arguments="a b c") for n, each in enumerate(conditional())]
    text, rules = program(150), ["".join(rules[24:40])]
    with_trials = tilesat.optimize(text, rules=rules).report["matches"]
    monkeypatch.setattr(lanes, "apply", lambda *_: None)
    assert tilesat.optimize(text, rules=rules).report["matches"] == with_trials
    assert any(with_trials.get(f"r{n}") for n in range(24, 40))


@pytest.mark.parametrize("width", [1, 8, 64])
def test_trials_compute_as_the_folder_does(width):
    type, ends = IntegerType(width), (2 ** (width - 1), 2 ** (width - 1) - 1)
    numbers = sorted({signed(n, width) for n in (0, 1, -1, 3, -7, width - 1, *ends)})
    for name in {*lanes._SIGNED, *lanes._UNSIGNED, "shrsi"} - {"select"}:
        is_unary = name in ("absi", "ctpop") or "ext" in name or "cast" in name or "trunc" in name
        pairs = [
            (a, b) for a, b in product(numbers, numbers) if b or name[:3] not in ("div", "rem")
        ]
        result = IntegerType(1 if "cmp" in name else 64 if "ext" in name else width)
        got = lanes.apply(name, np.array(pairs).T.copy()[: 2 - is_unary], width, result.bitwidth)
        full = f"{'math' if name in ('absi', 'ctpop') else 'arith'}.{name}"
        for (a, b), bits in zip(pairs, got.tolist(), strict=True):
            assert fold(full, result, type, a, b) in (None, bits), (name, a, b)


def test_what_may_trap_stays_under_its_condition():
    rule = pair("subi(a, muli(divsi(a, b), b)) -> remsi(a, b)")
    text = """func.func @f(%a: i32, %b: i32) -> i32 {
      %zero = arith.constant 0 : i32
      %divides = arith.cmpi sgt, %b, %zero : i32
      %r = scf.if %divides -> i32 {
        %q = arith.divsi %a, %b : i32
        %p = arith.muli %q, %b : i32
        %d = arith.subi %a, %p : i32
        scf.yield %d : i32
      } else {
        scf.yield %a : i32
      }
      return %r : i32
    }"""
    best = tilesat.optimize(text, rules=[rule])
    assert shorthand.meets(best.mlir, "remsi 1, divsi 0, if 1, select 0")
    assert [best.compile()(17, b) for b in (5, 0)] == [2, 17]


def test_a_rule_that_asks_for_reassociation_waits_for_leave():
    rule = pair("mulf.reassoc(exp(a), exp(b)) -> exp(addf(a, b))", "f32")
    plain, flagged = (function("f", f"mulf{flag}(exp(a), exp(b))", "f32") for flag in ("", ".fast"))
    runs = [(plain, False), (plain, True), (flagged, False)]
    outputs = [tilesat.optimize(text, rules=[rule], fast_math=fast).mlir for text, fast in runs]
    assert [text.count("math.exp") for text in outputs] == [2, 1, 1]


def test_scalar_rules_reach_the_body_of_a_loop_and_of_a_generic_op():
    rule, type = pair(AND_OR), "tensor<8xi32>"
    body = "%p = andi %e, %y; %q = ori %e, %y; %v = addi %p, %q"
    maps = "[affine_map<(i) -> (i)>, affine_map<(i) -> (i)>]"
    text = shorthand.function(
        f"for %i to %n {{ %e = load %A[%i]; {body}; store %v, %B[%i] }};"
        f'%t = linalg.generic {{indexing_maps = {maps}, iterator_types = ["parallel"]}}'
        f" ins(%T : {type}) outs(%T : {type}) {{ ^bb0(%e: i32, %o: i32):; {body};"
        f"linalg.yield %v : i32 }} -> {type}"
    )
    assert "arith.ori" not in tilesat.optimize(text, rules=[rule]).mlir


@pytest.mark.parametrize(
    ("rule", "program", "shapes", "gains"),
    [
        ("(a @ b) @ c -> a @ (b @ c)", "a @ b @ c", [(90, 80), (80, 70), (70, 2)], True),
        ("(a @ b) @ c -> a @ (b @ c)", "a @ b @ c", [("?", "?"), ("?", "?"), ("?", 1)], True),
        ("(a @ b) @ c -> a @ (b @ c)", "a @ b @ c", [(2, 80), (80, 70), (70, 90)], False),
        ("a @ b + a @ c -> a @ (b + c)", "a @ c + a @ b", [(64, 32), (32, 48), (32, 48)], True),
        ("a.T.T -> a", "a.T.T", [("?", 32)], True),
    ],
)
def test_matrices(rule, program, shapes, gains):
    named = dict(zip("abc", shapes, strict=False))
    text, off = matrices.function("f", program, **named), ["-algebra", "-views"]
    best = tilesat.optimize(text, rules=[*off, matrices.pair(rule)])
    assert best.report["matches"]["mine"]
    assert (best.cost < 0.7 * tilesat.optimize(text, rules=off).cost) == gains
    draw = np.random.default_rng(0).integers
    arrays = {k: draw(-9, 9, [7 if n == "?" else n for n in s], np.int32) for k, s in named.items()}
    assert np.array_equal(best.compile()(*arrays.values()), eval(program, arrays.copy()))


def test_a_library_call_brings_its_function_along():
    type = "tensor<?x?xi32>"
    call = f"%r = func.call @gemm(%a, %b) : ({type}, {type}) -> {type}\nreturn %r : {type}"
    rule = matrices.function("mine.before", "a @ b", a="??", b="??")
    rule += f"func.func @mine.after(%a: {type}, %b: {type}) -> {type} {{\n{call}\n}}\n"
    rule += matrices.function("gemm", "a @ b", a="??", b="??")

    def cost(name, details, cycles):
        return 0 if name == "func.call" and details["shapes"][0] == (5, 6) else cycles

    text = matrices.function("f", "a @ b @ c", a=(5, 6), b=(6, 7), c=(7, 3))
    best = tilesat.optimize(text, rules=[rule], cost=cost)
    assert best.mlir.count("call @gemm") == 1
    a, b, c = (np.arange(m * n, dtype=np.int32).reshape(m, n) for m, n in ((5, 6), (6, 7), (7, 3)))
    assert np.array_equal(best.compile("f")(a, b, c), a @ b @ c)


PDL = """pdl.pattern @mine : benefit(1) {
  %type = pdl.type
  %a = pdl.operand
  %b = pdl.operand
  %min = pdl.operation "arith.minsi"(%a, %b : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  %x = pdl.result 0 of %min
  %root = pdl.operation "arith.maxsi"(%x, %a : !pdl.value, !pdl.value) -> (%type : !pdl.type)
  pdl.rewrite %root { pdl.replace %root with (%a : !pdl.value) }
}"""


@pytest.mark.parametrize("type", ["i8", "index", "vector<4xi64>", "tensor<?xi32>"])
def test_a_pdl_pattern_is_for_any_type(type):
    best = tilesat.optimize(function("f", "maxsi(b, minsi(a, b))", type), rules=[PDL])
    assert "si %" not in best.mlir
    assert "return %b" in best.mlir


@pytest.mark.parametrize(
    ("before", "after", "fires"),
    [([], ["-mine"], False), ([], ["-pairs"], False), ([], ["-all"], False), (["-all"], [], True)],
)
def test_switches(before, after, fires):
    text = function("f", AND_OR.partition(" -> ")[0])
    best = tilesat.optimize(text, rules=[*before, pair(AND_OR), *after])
    assert ("arith.andi" not in best.mlir) == fires


def test_a_rule_may_have_the_name_of_one_of_ours():
    text = function("f", "addi(muli(addi(andi(a, b), ori(a, b)), a), muli(b, a))")
    best = tilesat.optimize(text, rules=[pair(AND_OR, name="factor")])
    assert shorthand.meets(best.mlir, "andi 0, muli 1")


@pytest.mark.parametrize(
    "rules",
    [
        ["addi(a, b) -> addi(addi(a, 1), addi(b, -1))"],
        ["addi(addi(a, b), c) -> addi(a, addi(c, b))"],
    ],
    ids=["constants", "orders"],
)
@pytest.mark.parametrize("limits", [None, {"nodes": 2000}, {"iterations": 4}], ids=str)
def test_a_rule_that_never_ends_is_stopped(rules, limits):
    program = "b"
    for number in range(14):
        program = f"addi({program}, xori(a, muli(b, {2 * number + 3})))"
    text = function("f", program)
    pairs = [pair(rule, name=f"r{n}", arguments="a b c") for n, rule in enumerate(rules)]
    best = tilesat.optimize(text, rules=pairs, limits=limits)
    assert best.report["stop_reason"].endswith("limit")
    assert best.cost <= best.report["cost_before"]
    assert computes_the_same(text, best)


def test_the_cost_before_is_that_of_the_input_whichever_rules_are_on():
    text = shorthand.function(
        "for %i to %n { %p = andi %x, %y; %q = ori %x, %y; %v = addi %p, %q; store %v, %B[%i] }"
    )
    text += matrices.function("g", "a @ b @ c", a=(90, 80), b=(80, 70), c=(70, 2))
    runs = [[], ["-all"], ["-hoist"], [pair(AND_OR)], [matrices.pair("a.T.T -> a")]]
    reports = [tilesat.optimize(text, rules=rules).report for rules in runs]
    assert len({report["cost_before"] for report in reports}) == 1
    assert len({report["cost_after"] for report in reports}) > 2
