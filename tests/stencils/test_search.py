"""What the `stencils` graph chooses, and what the wse targets refuse."""

import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tests.support.stencil_inputs import BOX, TIMED, function, step
from tests.support.stencil_programs import random_program, time_loop
from tests.support.stencil_reference import assert_close, assert_same_bits, evaluate, random_fields
from tilesat.csl import simulator
from tilesat.csl.writing import write_columns
from tilesat.egraph.stencils.program import Program
from tilesat.extract.stencils.search import StencilSearch
from tilesat.ir.reading import parse
from tilesat.options import Options

STAR = "u[1, 0, 0] + u[-1, 0, 0] + u[0, 1, 0] + u[0, -1, 0] + u[0, 0, 1] + u[0, 0, -1]"


def dsd_ops(candidate):
    return Counter(re.findall(r"@(f[a-z]+s)\(", candidate.csl["pe.csl"]))


def checked(formula, shape=(1, 1, 64), flags="", **options):
    """The best program for a formula, once it is seen to compute the formula."""
    text = time_loop(formula, shape, steps=3, flags=flags)
    candidate = tilesat.optimize(text, target="wse3", **options)
    given = [*random_fields(text), np.float32(0.7)]
    wanted = evaluate(text, given, np.float64)
    candidate.compile()(*given)
    assert_close(given, wanted)
    return candidate


RULES = {
    # rule or family: formula, the ops with it, the ops without it
    "fold-coefficients": (
        "0.3 * (s * u[1, 0, 0] + u[1, 0, 0] / 7)", {"fmuls": 1}, {"fmuls": 1, "fmacs": 1},
    ),
    "factor-coefficients": (
        "0.3 * u[1, 0, 0] + 0.7 * u[0, 0, 0] - 0.3 * u[0, 0, 1]",
        {"fsubs": 1, "fmuls": 1, "fmacs": 1},
        {"fmuls": 1, "fmacs": 2},
    ),
    "double-by-adding": ("2 * u[1, 0, 0]", {"fadds": 1}, {"fmuls": 1}),
    "wse-multiply-add": (
        "u[1, 0, 0] - 0.3 * u[0, 0, 0]", {"fmacs": 1}, {"fmuls": 1, "fadds": 1},
    ),
}  # fmt: skip


@pytest.mark.parametrize("rule", RULES)
def test_a_rule_gives_its_ops_and_only_when_it_is_on(rule):
    formula, with_it, without_it = RULES[rule]
    assert dsd_ops(checked(formula, fast_math=True)) == with_it
    assert dsd_ops(checked(formula, fast_math=True, rules=[f"-{rule}"])) == without_it


def test_a_term_is_added_twice_where_a_multiply_add_is_dear():
    def ops(*rules):
        def cost(name, details, cycles):
            return cycles * (2 if name == "fmacs" else 1)

        formula = "0.3 * u[1, 0, 0] + 0.6 * u[0, 0, 0]"
        return dsd_ops(checked(formula, fast_math=True, cost=cost, rules=rules))

    assert ops() == {"fadds": 2, "fmuls": 1}
    assert ops("-add-next-group-twice") != ops()


@pytest.mark.parametrize(
    ("flags", "ops"),
    [
        ("", {"fmuls": 2, "fadds": 1}),
        ("fastmath<nnan>", {"fmuls": 2, "fadds": 1}),
        ("fastmath<contract>", {"fmuls": 1, "fmacs": 1}),
        ("fastmath<fast>", {"fmuls": 1, "fadds": 1}),
    ],
)
def test_an_ops_own_flags_say_what_may_change(flags, ops):
    assert dsd_ops(checked("0.3 * u[1, 0, 0] + 0.3 * u[0, 0, 0]", flags=flags)) == ops


def test_only_a_power_of_two_is_inverted_without_fast_math():
    assert dsd_ops(checked("u[1, 0, 0] / 4")) == {"fmuls": 1}
    assert " / 3.0" in checked("u[1, 0, 0] / 3").csl["pe.csl"]


def test_coefficients_are_not_folded_past_what_f32_holds():
    text = time_loop("1e-30 * (1e-30 * u[1, 0, 0])", (1, 1, 1), steps=1)
    u, v, k = (np.full((3, 3, 3), 1e36, np.float32) for _ in range(3))
    tilesat.optimize(text, target="wse3", fast_math=True).compile()(u, v, k, 1.0)
    assert v[1, 1, 1] == pytest.approx(1e-24, abs=0, rel=1e-5)


def exchanges_in_the_loop(candidate):
    """The moves of the last exchange, which is the loop's."""
    hops = re.findall(r"fn exchange\d+_on_hop.*?\n}", candidate.csl["pe.csl"], re.DOTALL)
    return hops[-1].count("exchange.from_")


def test_the_exchange_of_a_field_that_never_changes_leaves_the_loop():
    formula = "k[1, 0, 0] * u[-1, 0, 0] + (k[0, 1, 0] + k[0, 0, 0]) * u[0, 0, 0]"
    hoisted, left = checked(formula), checked(formula, rules=["-wse-hoisting"])
    assert (exchanges_in_the_loop(hoisted), exchanges_in_the_loop(left)) == (1, 3)
    assert hoisted.cost < left.cost
    assert checked(formula, pins={"stage0.hoist": False}).csl == left.csl


def test_unchanging_terms_are_gathered_only_under_fast_math():
    formula = "k[0, 0, 1] + u[0, 0, 0] + k[0, 0, -1]"
    assert "stage0.hoist" not in checked(formula).config
    assert checked(formula, fast_math=True).config["stage0.hoist"]


def test_a_coefficient_leaves_the_loop():
    def entry(**options):
        text = checked("u[1, 0, 0] * (1 / s)", **options).csl["pe.csl"]
        return re.search(r"fn compute.*?\n}", text, re.DOTALL)[0]

    assert "1.0 / " in entry()
    assert "1.0 / " not in entry(rules=["-hoist-coefficient"])


def test_hoisting_gives_way_to_memory():
    def config(depth):
        text = time_loop("(k[1, 0, 0] + k[0, 0, 0]) * u[0, 1, 0]", (1, 1, depth), steps=50)
        return tilesat.optimize(text, target="wse3").config

    assert config(100)["stage0.hoist"]
    assert not config(3000)["stage0.hoist"]


def test_a_long_column_is_cut_into_the_fewest_chunks_that_fit():
    space = tilesat.explore(time_loop(STAR, (1, 1, 2501)), target="wse2")
    best = space.best()
    assert best.config["stage0.chunk"] == 1251
    assert simulator.check(best.csl, "wse2").bytes <= 48 * 1024
    with pytest.raises(tilesat.Infeasible, match=r"for receive buffers.*or loosen the pins"):
        space.best({"stage0.chunk": 2501})


@pytest.mark.parametrize("family", ["wse-chunks", "wse-arrival"])
def test_chunks_save_memory_only_with_both_families(family):
    with pytest.raises(tilesat.Infeasible, match=r"needs \d+ bytes on each PE, and wse2 has 49152"):
        tilesat.optimize(time_loop(STAR, (1, 1, 2501)), target="wse2", rules=[f"-{family}"])


def test_neighbours_are_reduced_on_arrival_and_the_rest_waits():
    def on_arrival(reduce):
        pins = {"stage0.chunk": 20, "stage0.reduce": reduce}
        text = checked(f"u[0, 0, 0] + {STAR}", fast_math=True, pins=pins).csl["pe.csl"]
        return re.search(r"fn exchange0_on_chunk.*?\n}", text, re.DOTALL)[0].count("@fadds")

    assert [on_arrival(reduce) for reduce in ("all", "neighbours", "nothing")] == [6, 3, 0]


def test_temporaries_are_reused():
    products = " + ".join(f"u[0, 0, {dz}] * k[0, 0, {-dz}]" for dz in (-1, 0, 1) * 2)
    text = checked(products.replace("+", "-", 1) + " + u[0, 0, 0] * u[0, 0, 1]").csl["pe.csl"]
    assert int(re.search(r"scratch_\d+ = @zeros\(\[(\d+)\]", text)[1]) == 3 * 64


def test_two_stencils_on_the_same_neighbours_share_one_exchange():
    body = step("a", "b") + "\n" + step("a", "c", "y", second="[0, 1, 0]")
    text = tilesat.optimize(function(body, "%a: !F, %b: !F, %c: !F"), target="wse3").csl["pe.csl"]
    assert (text.count("exchange.start"), text.count("exchange.from_")) == (1, 2)


def test_the_model_agrees_with_the_simulator():
    candidate = checked(STAR, (3, 3, 100), pins={"stage0.chunk": 40})
    kernel = candidate.compile()
    kernel(*random_fields(time_loop(STAR, (3, 3, 100))), 1.0)
    assert kernel.cycles == pytest.approx(candidate.cost, rel=0.15)


@pytest.mark.parametrize("seed", range(20, 28))
def test_a_plan_costs_no_more_than_the_input_and_takes_no_more_bytes_than_it_says(seed):
    search = StencilSearch(
        Program(parse(random_program(seed)[0]), True), Options("wse3", fast_math=True)
    )
    plan = search.best({})
    assert plan.cost <= search.untouched_cost
    said = sum(row["bytes"] for row in plan.decisions[-1]["table"])
    assert simulator.check(write_columns(search.pe_plan(plan))[1], "wse3").bytes <= said


def test_top_gives_distinct_programs_that_their_configs_name():
    text = time_loop(f"{STAR} + k[1, 0, 0]", (1, 1, 12))
    space = tilesat.explore(text, target="wse3")
    top = space.top(6)
    assert len({candidate.csl["pe.csl"] for candidate in top}) == 6
    assert [c.cost for c in top] == sorted(c.cost for c in top)
    assert top[0].csl == tilesat.optimize(text, target="wse3").csl
    assert all(space.best(candidate.config).csl == candidate.csl for candidate in top)


def test_a_users_cost_model_chooses():
    def likes_short_chunks(name, details, cycles):
        return (
            cycles + 1e4 * abs(details["chunk"] - 3) * (name == "exchange")
            if "chunk" in details
            else cycles
        )

    text = time_loop(STAR, (1, 1, 12))
    assert (
        tilesat.optimize(text, target="wse3", cost=likes_short_chunks).config["stage0.chunk"] == 3
    )


def test_a_trace_names_the_rules_behind_a_stage():
    text = time_loop("0.3 * u[1, 0, 0] + 0.3 * u[0, 0, 1] + 0.7 * u[0, 1, 0]")
    search = StencilSearch(Program(parse(text), True), Options("wse3", fast_math=True, trace=True))
    rules = search.best({"stage0.chunk": 4, "stage0.reduce": "all"}).decisions[0]["rules"]
    assert {"exchange-in-chunks", "reduce-on-arrival", "factor-coefficients"} <= set(rules)
    assert "hoist-column" not in rules


def test_a_reached_limit_still_gives_a_right_program():
    assert dsd_ops(
        checked(f"0.3 * ({STAR}) + u[0, 0, 0]", fast_math=True, limits={"iterations": 1})
    )


def test_pe_code_only_gets_the_async_split():
    path = Path(__file__).parents[1] / "cases" / "async" / "single_loop.mlir"
    candidate = tilesat.optimize(path, target="wse3")
    assert "csl.task" in candidate.mlir
    assert (candidate.config, candidate.csl) == ({}, {})
    with pytest.raises(tilesat.InputError, match="only a program of linalg or stencil ops"):
        candidate.compile()


PLAIN = function(step("a", "b"))
CALL = "\nfunc.call @g(%a) : (!F) -> ()"
REFUSED = {
    "must have the same rank": PLAIN.replace(BOX, "(<[0, 0], [3, 2]>)"),
    r"<input>:4: func.func: has a .*f64.*arrays of f32 and f16": PLAIN.replace("f32", "f64"),
    r"stencil.access: reaches \[-3,0\]x.* outside its field's": PLAIN.replace(
        "[-1, 0, 0]", "[-3, 0, 0]"
    ),
    "stencil.store: reaches": PLAIN.replace(BOX, "(<[0, 0, 0], [3, 2, 8]>)"),
    "math.atan2: a PE has no such op": PLAIN.replace("arith.mulf", "math.atan2"),
    "takes a f64": function(step("a", "b"), "%a: !F, %b: !F, %x: f64"),
    "is a second program": PLAIN + "func.func @g(%a: !F) { func.return }",
    "computes no array": function("%t = stencil.load %a : !F -> !T"),
    "is recursive": function(
        step("a", "b") + CALL, rest=f"func.func private @g(%a: !F) {{ {CALL}\nfunc.return }}"
    ),
    "a PE counts cycles": TIMED.replace(
        '"llvm.store"(%seconds', '%x = arith.addf %seconds, %start : f64\n"llvm.store"(%x'
    ),
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_a_pe_cannot_do_is_an_error_at_the_op(message):
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.optimize(REFUSED[message], target="wse3")


def test_columns_that_leave_no_room_for_code_are_infeasible():
    with pytest.raises(tilesat.Infeasible, match=r"48000 for fields.* shorter in z$"):
        tilesat.optimize(time_loop("u[1, 0, 0]", (1, 1, 6000)), target="wse2")


FAR = "u[3, 0, 1] + u[-2, 0, 0] * u[-3, 0, -1] + u[0, 1, 0] + k[0, -3, 0] * u[0, 0, 0]"


@pytest.mark.parametrize("target", ["wse2", "wse3"])
@pytest.mark.parametrize(("shape", "chunk"), [((1, 1, 7), 7), ((4, 2, 7), 3)])
def test_a_multicast_gives_the_same_bits_in_any_order_of_events(target, shape, chunk):
    text, pins = time_loop(FAR, shape, halo=3), {"exchange": "multicast", "stage0.chunk": chunk}
    given = [*random_fields(text), np.float32(1)]
    wanted = evaluate(text, given)
    tilesat.optimize(text, target=target, pins=pins).compile()(*given, seed=chunk)
    assert_same_bits(given, wanted)


def test_a_multicast_is_chosen_where_it_is_faster_and_possible():
    def cycles(**options):
        candidate = tilesat.optimize(text, target="wse3", **options)
        kernel = candidate.compile()
        kernel(*random_fields(text), 1.0)
        assert kernel.cycles == pytest.approx(candidate.cost, rel=0.15)
        return kernel.cycles

    text = time_loop("u[4, 0, 0] + u[-4, 0, 0]", (3, 1, 300), halo=4)
    assert cycles() < 0.8 * cycles(rules=["-multicast-through-switches"])
    assert "exchange" not in tilesat.explore(time_loop("u[2, 1, 0]", halo=2), target="wse3").knobs
