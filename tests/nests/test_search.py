"""Knobs, pins and top-k over the schedules of one op."""

import gc
import itertools
import json
import random
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.support.structured_ops import (
    COPY,
    einsum,
    matmul,
    results,
    same_bits,
    scheduled,
    schedules_of,
)
from tilesat.errors import Infeasible
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read
from tilesat.options import Limits

MATMUL = matmul(1000, 997, 1013).text


@pytest.fixture(scope="module")
def schedules():
    return schedules_of(MATMUL, fast_math=True, threads=2)


def random_configs(schedules, count):
    rng = random.Random(0)
    for _ in range(count):
        yield {name: rng.choice(choices) for name, choices in schedules.knobs.items()}


def best_or_none(schedules, pins):
    try:
        return schedules.best(pins)
    except Infeasible:
        return None


def test_the_knobs_of_a_matmul(schedules):
    sizes = [f"{level}.{part}" for level in ("l2", "l1") for part in ("d0", "d1", "d2", "order")]
    rest = ["registers.order", "registers", "leftover", "prefetch", "pack.in0", "pack.in1"]
    assert list(schedules.knobs) == ["parallel", *sizes, *rest]
    assert json.loads(json.dumps(schedules.knobs)) == {
        k: list(v) for k, v in schedules.knobs.items()
    }


def test_most_random_configs_are_legal_and_each_names_one_program(schedules):
    configs = list(random_configs(schedules, 60))
    legal = [config for config in configs if best_or_none(schedules, config)]
    assert len(legal) >= 0.8 * len(configs)
    for config in legal:
        (only,) = schedules.top(2, config)
        assert only.config == config


def test_top_is_sorted_distinct_and_replays(schedules):
    top = schedules.top(30)
    assert top[0] == schedules.best({})
    assert [s.cost for s in top] == sorted(s.cost for s in top)
    assert len({s.nest for s in top}) == 30
    assert all(schedules.best(s.config) == s for s in top)
    assert len({to_text(scheduled(MATMUL, s)) for s in top[:6]}) == 6


def test_top_and_pins_agree_with_trying_every_config():
    schedules = schedules_of(einsum("j,i->i,j", COPY, i=96, j=128).text)
    every = [
        found
        for choices in itertools.product(*schedules.knobs.values())
        if (found := best_or_none(schedules, dict(zip(schedules.knobs, choices, strict=True))))
    ]
    cheapest = {}
    for schedule in sorted(every, key=lambda s: -s.cost):
        cheapest[schedule.nest] = schedule.cost
    assert len(cheapest) > 50
    assert [s.cost for s in schedules.top(10**6)] == pytest.approx(sorted(cheapest.values()))
    for name, choices in schedules.knobs.items():
        for choice in choices:
            lowest = min(s.cost for s in every if s.config[name] == choice)
            assert schedules.best({name: choice}).cost == pytest.approx(lowest)


def test_a_pinned_size_is_a_loop_of_the_program(schedules):
    for size in schedules.knobs["l1.d2"][1:]:
        assert f"d2 by {size}," in schedules.best({"l1.d2": size}).summary


def test_infeasible_names_the_pins_that_conflict(schedules):
    with pytest.raises(
        Infeasible, match=r"has l1.d0=64 and registers=untouched: an op that is left"
    ):
        schedules.best({"registers": "untouched", "l1.d0": 64, "pack.in0": "none"})
    dynamic = schedules_of(matmul(512, 512, 512, dynamic="k").text)
    with pytest.raises(Infeasible, match="needs a tile size along each of its dynamic dims"):
        dynamic.best({"pack.in1": "l2", "l2.d2": 0})


def test_the_op_left_alone_is_always_a_candidate(schedules):
    untouched = schedules.best({"registers": "untouched"})
    assert untouched.cost == schedules.untouched_cost > 10 * schedules.best({}).cost
    assert to_text(scheduled(MATMUL, untouched)) == to_text(read(MATMUL))


def test_the_table_adds_up_to_the_cost(schedules):
    best = schedules.best({})
    assert sum(row["cycles"] for row in best.table) == pytest.approx(best.cost, abs=20)
    assert list(best.table[0]) == ["loop", "work", "L1 misses", "L2 misses", "L3 misses", "cycles"]


def test_threads_may_share_a_search_and_it_does_not_grow(schedules):
    configs = list(random_configs(schedules, 20))
    alone = [best_or_none(schedules, config) for config in configs]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda config: best_or_none(schedules, config), configs)) == alone
    tracemalloc.start()
    for config in random_configs(schedules, 60):
        best_or_none(schedules, config)
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 30_000


def test_another_process_gives_the_same_bytes():
    script = (
        "from tests.support.structured_ops import *; from tilesat.ir.printing import to_text\n"
        "text = matmul(200, 300, 400).text\n"
        "print(to_text(scheduled(text, schedules_of(text).top(3)[2])), end='')"
    )
    root = Path(__file__).parents[2]
    other = subprocess.run([sys.executable, "-c", script], cwd=root, capture_output=True, text=True)
    text = matmul(200, 300, 400).text
    assert other.stdout == to_text(scheduled(text, schedules_of(text).top(3)[2]))


@pytest.mark.parametrize("limits", [Limits(nodes=10), Limits(iterations=1), Limits(iterations=3)])
def test_a_limit_still_gives_a_right_program(limits):
    program = matmul(150, 140, 130)
    schedules = schedules_of(program.text, limits=limits)
    module = scheduled(program.text, schedules.best({}))
    assert schedules.graph.saturation.stop_reason.endswith("limit")
    assert same_bits(results(module, program.arrays), results(read(program.text), program.arrays))


def test_a_user_cost_model_decides():
    def no_vectors(name, details, cycles):
        return cycles * 100 if name == "Registers" and details["vector"] is not None else cycles

    assert schedules_of(matmul(64, 64, 64).text, cost=no_vectors).best({}).nest.tile.vector is None
