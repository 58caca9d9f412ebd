"""What the `wafer` graph offers, and what the search makes of it."""

import re

import numpy as np
import pytest

import tilesat
from tests.support.wafer_programs import product_of
from tilesat.csl import simulator
from tilesat.extract.wafer.elimination import Table, minimize

MATVEC = product_of("ik,k->i", {"i": 61, "k": 90})
MATMUL = product_of("ik,kj->ij", {"i": 14, "k": 23, "j": 19})


def cycles(program, **options):
    """The simulated cycles of the best choice, once it is seen to be right and well predicted."""
    best = tilesat.optimize(program.text, **{"target": "wse3", "fast_math": True, **options})
    kernel, arguments = best.compile(), program.arguments(whole=True)
    np.testing.assert_array_equal(kernel(*arguments), *program.expected(arguments))
    assert kernel.cycles == pytest.approx(best.cost, rel=0.15)
    return kernel.cycles


SUM = product_of("i,i->", {"i": 36})
ON_A_ROW = {"grid": (36, 1), "pins": {"grid.x": 36, "v3.pes": "d0,all"}}
SPREAD = {"grid": (6, 1), "pins": {"grid.x": 6, "v3.pes": "d0,all", "a1.layout": "first,all"}}
RULES = {
    "tile-over-pes": (product_of("i,j->ij", {"i": 40, "j": 50}), {"grid": (2, 2)}),
    "split-reduction-over-pes": (product_of("i,i->", {"i": 900}), {"grid": (3, 1)}),
    "tile-over-whole-grid": (product_of("i,i->", {"i": 900}), {"grid": (2, 2)}),
    "keep-product-in-dsrs": (MATMUL, {"grid": (2, 2)}),
    "cover-block-with-dsd": (product_of("ij,ij->ij", {"i": 20, "j": 20}), {"grid": (1, 1)}),
    "cover-row-with-dsd": (SUM, {"grid": (1, 1)}),
    "reduce-by-tree": (SUM, ON_A_ROW),
    "broadcast-by-multicast": (MATVEC, SPREAD),
    "use-fewer-pes": (SUM, {"grid": (36, 1), "rules": ["-reduce-by-tree"]}),
}


@pytest.mark.parametrize("rule", RULES)
def test_without_a_rule_the_program_is_slower(rule):
    program, options = RULES[rule]
    rules = [*options.get("rules", ()), f"-{rule}"]
    if rule == "use-fewer-pes":  # or else it would compute on one of the 36
        options = options | {"pins": {"v3.pes": "d0,all"}}
    assert cycles(program, **options) < 0.95 * cycles(program, **options | {"rules": rules})


@pytest.mark.parametrize("way", ["relay", "shift"])
def test_a_product_streams_both_operands_in_blocks_of_different_sizes(way):
    pins = {"grid.x": 3, "grid.y": 2, "v3.pes": "d1,d0/d2", "stream.x": way, "stream.y": way}
    assert cycles(MATMUL, grid=(3, 2), pins=pins, fast_math=False)


def test_streaming_is_what_makes_a_large_product_fit():
    text = product_of("ik,kj->ij", dict.fromkeys("ijk", 200)).text
    options = {"target": "wse2", "grid": (4, 4), "fast_math": True}
    assert "/" in tilesat.optimize(text, **options).config["v3.pes"]
    rules = ["-stream-along-rows", "-stream-along-columns"]
    with pytest.raises(
        tilesat.Infeasible, match=r"needs \d+ bytes on each of 4×4 PEs.* larger grid"
    ):
        tilesat.optimize(text, rules=rules, **options)


def test_strips_are_what_makes_a_long_row_fit():
    text = product_of("i,i->", {"i": 5000}).text
    best = tilesat.optimize(text, target="wse3", grid=(1, 1))
    x = np.ones(5000, np.float32)
    assert (best.config["v3.tile"], best.compile()(x, x)) == ("strips:d0,1024", 5000)


def test_without_fast_math_no_reduction_is_split():
    nests = tilesat.explore(MATVEC.text, target="wse3", grid=(2, 2)).knobs["v3.pes"]
    assert not any("d1" in nest.partition("/")[0] for nest in nests)


def test_top_gives_distinct_programs_that_their_configs_name():
    space = tilesat.explore(MATVEC.text, target="wse3", grid=(2, 2), fast_math=True)
    top = space.top(6)
    assert len({(c.csl["pe.csl"], c.csl["layout.csl"], c.csl["program.json"]) for c in top}) == 6
    assert [c.cost for c in top] == sorted(c.cost for c in top)
    assert top[0].config == space.best().config
    assert all(space.best(c.config).cost == c.cost for c in top)


def test_a_users_cost_model_chooses():
    def shuns_reductions(name, details, cycles):
        return cycles + 1e6 * (name == "reduce")

    def reduces(**options):
        best = tilesat.optimize(SUM_OF_MANY, target="wse3", grid=(2, 2), fast_math=True, **options)
        return "westward" in best.csl["pe.csl"]

    assert (reduces(), reduces(cost=shuns_reductions)) == (True, False)


SUM_OF_MANY = product_of("i,i->", {"i": 900}).text


def test_an_explanation_names_the_rules_and_draws_the_routes(tmp_path):
    best = tilesat.optimize(SUM_OF_MANY, target="wse3", grid=(2, 2), fast_math=True)
    explanation = best.explain()
    assert "split-reduction-over-pes" in str(explanation)
    explanation.save(tmp_path / "page.html")
    assert re.search(r"<svg.*westward.*northward", (tmp_path / "page.html").read_text(), re.DOTALL)


def test_a_product_fills_a_whole_wafer():
    text = product_of("ik,k->i", {"i": 60000, "k": 79520}).text
    best = tilesat.optimize(text, target="wse2", fast_math=True)
    compiled = simulator.check(best.csl, "wse2")
    assert compiled.width * compiled.height > 700_000
    assert "--channels=16 " in best.csl["commands.sh"]


@pytest.mark.parametrize("seed", range(5))
def test_elimination_finds_the_least_sum(seed):
    rng, sizes = np.random.default_rng(seed), (3, 4, 2, 3, 4)
    pairs = [(0, 1), (1, 2), (2, 3), (0, 3), (1, 4), (3, 4)]
    tables = [Table((a, b), rng.random((sizes[a], sizes[b]))) for a, b in pairs]

    def total(values):
        return sum(
            table.values[values[a], values[b]] for (a, b), table in zip(pairs, tables, strict=True)
        )

    assert total(minimize(sizes, tables)) == min(map(total, np.ndindex(sizes)))
