"""Long sequences stay small in memory, and a function of dynamic size holds several schedules."""

import numpy as np
import pytest

import tilesat
from tests.networks.test_tm_tensor import program
from tests.support.programs import Program
from tests.support.tensors import largest_allocation


@pytest.mark.parametrize("fast_math", [False, True])
def test_attention_never_stores_its_scores(fast_math):
    x = np.zeros((2, 4096, 64), np.float32)
    best = tilesat.optimize(program("attention", [x] * 3, [x]), target="avx2", fast_math=fast_math)
    assert largest_allocation(best) < 10_000_000  # the scores of one head take 67 MB


@pytest.mark.parametrize("expect", [None, [1, 16, 200]])
def test_each_version_of_a_dynamic_product_is_right(expect):
    p = Program()
    x, w, out = p.input("?", 96), p.input(96, 160), p.input("?", 160)
    text = p.text(
        p.op(f"linalg.matmul ins({p.typed(x, w)}) outs({out[0]} : {{}}) -> {{}}", *out[1])
    )
    best = tilesat.optimize(text, target="avx2", **({"expect": expect} if expect else {}))
    assert any("at most" in each["what"] for each in best.report["decisions"])
    kernel, rng = best.compile(), np.random.default_rng(0)
    for rows in (0, 1, 3, 4, 5, 16, 57, 200):
        arrays = [rng.integers(-3, 4, s).astype("f") for s in [(rows, 96), (96, 160), (rows, 160)]]
        assert np.array_equal(kernel(*arrays), arrays[0] @ arrays[1] + arrays[2])
