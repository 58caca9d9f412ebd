"""Constant operands are packed when compiling, and never during a call."""

import random

import numpy as np
import pytest

from tests.support.structured_ops import (
    einsum,
    matmul,
    random_program,
    random_schedule,
    results,
    same_bits,
    scheduled,
    schedules_of,
    tiny_target,
    with_packed,
)
from tilesat.extract.nests.nest import Pack
from tilesat.ir.reading import read

WINDOW = {"c": 5, "r": 3, "s": 3}
LAYERS = {
    "matmul": (matmul(37, 43, 29), 1),
    "left": (matmul(37, 43, 29), 0),
    "left, transposed": (einsum("k,m;k,n->m,n", m=37, n=43, k=29), 0),
    "transposed": (einsum("m,k;n,k->m,n", m=37, n=43, k=29), 1),
    "one row": (einsum("m,k;n,k->m,n", m=1, n=100, k=64), 1),
    "any rows": (einsum("m,k;n,k->m,n", dynamic="m", m=9, n=100, k=64), 1),
    "nchw": (einsum("c,y+r,x+s;f,c,r,s->f,y,x", f=35, y=7, x=7, **WINDOW), 1),
    "nhwc": (einsum("y*2+r,x*2+s,c;f,r,s,c->y,x,f", y=7, x=7, f=35, r=3, s=3, c=5), 1),
    "depthwise": (einsum("y+r,x+s,c;c,r,s->y,x,c", y=9, x=9, c=20, r=3, s=3), 1),
}


def run_packed(program, schedule, threads=1):
    """The original of a packed operand is zeroed, to show that the nest does not read it."""
    arrays = with_packed(program.arrays, schedule)
    for number in schedule.prepacked:
        arrays[number] = np.zeros_like(arrays[number])
    after = results(scheduled(program.text, schedule), arrays, threads)
    return [after[number] for number in schedule.kernel.outputs]


def run_plain(program, kernel):
    after = results(read(program.text), program.arrays)
    return [after[number] for number in kernel.outputs]


@pytest.mark.parametrize("name", LAYERS)
def test_weights_are_stored_packed(name):
    program, weights = LAYERS[name]
    schedules = schedules_of(program.text, [weights])
    best = schedules.best({})
    assert best.prepacked == (weights,)
    assert best.cost < schedules_of(program.text).best({}).cost
    assert same_bits(run_packed(program, best), run_plain(program, best.kernel))
    copies = (step for s in schedules.top(50) for step in s.nest.steps if isinstance(step, Pack))
    assert all(weights not in step.operands for step in copies)


@pytest.mark.parametrize("seed", range(200, 230))
def test_random_ops_with_constant_inputs(seed, tmp_path):
    rng = random.Random(seed)
    while True:
        program = random_program(rng)
        if "subview" in program.text:
            continue
        options = {"target": tiny_target(tmp_path, "avx2"), "threads": rng.choice([1, 3])}
        schedules = schedules_of(program.text, range(4), fast_math=program.fast_math, **options)
        if (schedule := random_schedule(schedules, rng)).prepacked:
            break
    got, want = run_packed(program, schedule, 3), run_plain(program, schedule.kernel)
    assert all(map(np.array_equal, got, want))


@pytest.mark.parametrize(("rows", "others"), [(4096, 0), (256, 2**30)])
def test_a_one_row_product_on_weights_beyond_the_caches_waits_for_memory(rows, others):
    text = einsum("k;n,k->n", n=rows, k=4096).text
    streaming = rows * 4096 * 4 / 7.5  # bytes, over the target's bytes a cycle
    cost = schedules_of(text, [1], others, fast_math=True).best({}).cost
    assert 0.7 * streaming < cost < 1.3 * streaming
