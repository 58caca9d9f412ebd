import itertools
import json
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tilesat.extract.tensors.ranking import cheapest_combinations

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels"
OPTIONS = {"target": "avx2", "fast_math": True, "noalias": True}


FUSIONS = [
    {},
    {"fill.fuse": "none", "matmul.fuse": "none", "biased.fuse": "none"},
    {"fill.fuse": "relu@d1:128", "matmul.fuse": "relu@d1:128", "biased.fuse": "inline"},
]


def matmuls(name, size, count=1, around=("", "")):
    kind = f"memref<{size}x{size}xf32>"
    op = f"linalg.matmul ins(%a, %b : {kind}, {kind}) outs(%c : {kind})\n"
    op += "func.call @other() : () -> ()\n"
    body = around[0] + op * count + around[1]
    return f"func.func @{name}(%a: {kind}, %b: {kind}, %c: {kind}) {{\n{body}return\n}}\n"


def explore(*functions, **options):
    return tilesat.explore("".join(functions) + "func.func private @other()", **OPTIONS | options)


def owners(space):
    return {knob.removesuffix(".registers") for knob in space.knobs if knob.endswith(".registers")}


@pytest.fixture(scope="module")
def dense():
    return tilesat.explore(KERNELS / "dense_layer.mlir", **OPTIONS)


def test_knobs_name_a_function_and_an_ordinal_only_as_needed():
    assert owners(explore(matmuls("f", 32))) == {"matmul"}
    assert owners(explore(matmuls("f", 32, 2))) == {"matmul_1", "matmul_2"}
    both = explore(matmuls("f", 32), matmuls('"g h"', 32, 2))
    assert owners(both) == {"f.matmul", "g_h.matmul_1", "g_h.matmul_2"}


def test_equal_ops_share_one_search_but_not_their_knobs():
    one, many = explore(matmuls("f", 32)), explore(matmuls("f", 32, 50))
    assert many.best().report["growth"]["nests"] == one.best().report["growth"]["nests"]
    assert many.best({"matmul_7.registers": "untouched"}).mlir.count("linalg.matmul") == 1


def test_an_op_in_a_loop_costs_once_for_each_iteration():
    once = explore(matmuls("f", 32)).best()
    looped = explore(matmuls("f", 32, around=("affine.for %i = 0 to 10 {\n", "}\n"))).best()
    assert "linalg" not in looped.mlir
    assert looped.cost == pytest.approx(10 * once.cost, rel=0.02)


def test_a_tiny_op_stays_as_it_is():
    space = explore(matmuls("f", 4))
    assert space.knobs == {}
    assert "linalg.matmul ins(%a, %b" in space.best().mlir
    assert len(space.top(5)) == 1


@pytest.mark.parametrize("tile", ["d0:2,d1:16v,d2:4", "d0:3,d1:8v", "d0:5,d2:8v"])
def test_a_legal_pin_need_not_be_on_the_menu(tile):
    text = matmuls("f", 32).replace("func.call @other() : () -> ()", "")
    space = explore(text, fast_math="d2:8v" in tile)
    pinned = space.best({"matmul.registers": tile, "matmul.l1.d0": 10})
    assert pinned.config["matmul.registers"] == tile
    assert 10 not in space.knobs.get("matmul.l1.d0", ())
    a, b, c = np.random.default_rng(0).integers(-9, 9, (3, 32, 32)).astype(np.float32)
    want = c + a @ b
    pinned.compile("f")(a, b, c)
    assert (c == want).all()


def test_a_pin_that_would_reorder_a_sum_is_refused():
    with pytest.raises(tilesat.Infeasible, match="matmul"):
        explore(matmuls("f", 32), fast_math=False).best({"matmul.registers": "d2:8v"})


def test_top_is_the_cheapest_of_all_combinations_of_regions():
    parts = [[c.cost for c in explore(matmuls("f", size)).top(12)] for size in (16, 24)]
    want = sorted(map(sum, itertools.product(*parts)))[:12]
    got = explore(matmuls("f", 16), matmuls("g", 24)).top(12)
    assert [candidate.cost for candidate in got] == pytest.approx(want)
    assert len({candidate.mlir for candidate in got}) == 12


def test_cheapest_combinations_match_brute_force():
    rng = random.Random(0)
    for _ in range(200):
        costs = [
            sorted(rng.choices(range(9), k=rng.randint(1, 4))) for _ in range(rng.randint(0, 5))
        ]
        count = rng.randint(1, 12)
        found = cheapest_combinations(
            [[(c, n) for n, c in enumerate(each)] for each in costs], count
        )
        assert [cost for cost, _ in found] == sorted(map(sum, itertools.product(*costs)))[:count]
        assert len({tuple(ranks) for _, ranks in found}) == len(found)
        for cost, ranks in found:
            assert cost == sum(each[rank] for each, rank in zip(costs, ranks, strict=True))


def test_a_config_replays_to_the_same_program_however_it_is_fused(dense):
    for candidate in [*map(dense.best, FUSIONS), *dense.top(4)]:
        assert candidate.config.keys() >= dense.knobs.keys()
        again = dense.best(json.loads(json.dumps(candidate.config)))
        assert (again.cost, again.mlir) == (candidate.cost, candidate.mlir)


def test_most_random_configs_are_legal_and_a_subset_of_pins_costs_no_more(dense):
    rng, legal = random.Random(0), 0
    for _ in range(40):
        config = {knob: rng.choice(choices) for knob, choices in dense.knobs.items()}
        try:
            full = dense.best(config)
        except tilesat.Infeasible:
            continue
        legal += 1
        assert full.config.items() >= config.items()
        fused = {knob: value for knob, value in config.items() if knob.endswith(".fuse")}
        assert dense.best(fused).cost <= full.cost
    assert legal > 20


def test_threads_may_share_a_space(dense):
    with ThreadPoolExecutor(4) as pool:
        texts = list(pool.map(lambda each: dense.best(each).mlir, FUSIONS))
    assert texts == [dense.best(each).mlir for each in FUSIONS]
    assert len(set(texts)) == len(FUSIONS)


def test_the_report_says_what_was_done(dense):
    decisions = json.loads(json.dumps(dense.best(FUSIONS[-1]).report["decisions"]))
    rules = {rule for decision in decisions for rule in decision.get("rules", ())}
    assert {"share-tile-loop", "inline-producer"} <= rules
    matmul = next(d for d in decisions if d["what"].startswith("matmul:") and "table" in d)
    assert matmul["at"].endswith("dense_layer.mlir:6 linalg.matmul")
    assert matmul["table"]
