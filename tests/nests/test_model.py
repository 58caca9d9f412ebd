"""The choices follow from the target's description."""

import json
from math import prod

from tests.support.structured_ops import COPY, einsum, matmul, schedules_of
from tilesat.extract.nests.nest import Loop

LARGE = matmul(2048, 2048, 2048).text


def best_on(folder, text, **fields):
    path = folder / "target.json"
    path.write_text(json.dumps({"format": 1, **fields}))
    return schedules_of(text, fast_math=True, target=str(path)).best({})


def innermost_box(schedule):
    extents = list(schedule.kernel.extents)
    for step in schedule.nest.steps:
        if isinstance(step, Loop) and step.level < 3:
            extents[step.dim] = step.size
    return extents


def test_smaller_caches_give_smaller_tiles(tmp_path):
    small, large = (
        best_on(tmp_path, LARGE, caches=[{"size": kib * 1024} for kib in sizes])
        for sizes in ((8, 64, 1024), (64, 2048, 32768))
    )
    assert prod(innermost_box(small)) < prod(innermost_box(large))


def test_the_register_tile_fills_the_vector_unit():
    for target, lanes, registers in (("avx2", 8, 16), ("avx512", 16, 32), ("neon", 4, 32)):
        tile = schedules_of(LARGE, fast_math=True, target=target).best({}).nest.tile
        assert tile.lanes == lanes
        assert registers // 2 <= tile.sizes[0] * tile.sizes[1] // lanes < registers


def test_a_longer_latency_needs_more_partial_results(tmp_path):
    dot = einsum("i;i->", i=2000).text
    quick, slow = (best_on(tmp_path, dot, fma_latency=n).nest.tile.sizes[0] for n in (1, 8))
    assert quick < slow


def test_no_fma_is_used_on_a_target_without():
    assert "math.fma" not in str(schedules_of(LARGE, fast_math=True, target="sse").best({}).kernel)


def test_a_power_of_two_stride_costs_more_until_it_is_packed():
    def cost(n, pack):
        schedules = schedules_of(matmul(480, n, 512).text, fast_math=True)
        pins = {"pack.in1": pack, "l1.d2": 128, "l2.d2": 0}
        return schedules.best(pins).cost / n

    assert cost(1024, "none") > 1.05 * cost(1008, "none")
    assert cost(1024, "l2") < 1.05 * cost(1008, "l2")


def test_a_loop_that_llvm_vectorizes_is_priced_as_such():
    simple = schedules_of(einsum("i->i", COPY, i=2000).text)
    across = schedules_of(einsum("j,i->i,j", COPY, i=40, j=48).text)
    assert simple.untouched_cost < 1.5 * simple.best({}).cost
    assert across.untouched_cost > 2 * across.best({}).cost


def test_threads_are_used_only_where_they_pay():
    assert schedules_of(LARGE, threads=2).best({}).config["parallel"] != "none"
    assert schedules_of(matmul(40, 40, 40).text, threads=2).best({}).config["parallel"] == "none"
