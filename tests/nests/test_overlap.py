"""Without `noalias`, arguments that overlap give what the op's plain loops give."""

import numpy as np
import pytest

import tilesat
from tests.native.support import build

OPS = {
    "matmul": "linalg.matmul ins(%a, %b : M, M) outs(%c : M)",
    "transpose": "linalg.transpose ins(%a : M) outs(%c : M) permutation = [1, 0]",
    "add": "linalg.add ins(%a, %b : M, M) outs(%c : M)",
}


@pytest.mark.parametrize("name", OPS)
@pytest.mark.parametrize("size", ["64", "?"])
@pytest.mark.parametrize("tile", [None, (8, 16)])
@pytest.mark.parametrize("shift", [0, 3])
def test_an_input_may_be_the_output(name, size, tile, shift):
    text = f"func.func @f(%a: M, %b: M, %c: M) {{ {OPS[name]}\n return }}"
    text = text.replace("M", f"memref<{size}x{size}xi32>")
    outcomes = []
    for kernel in build(text), tilesat.optimize(text, tile=tile).compile():
        memory = np.random.default_rng(0).integers(0, 9, 3 * 4096, np.int32)
        kernel(*(memory[start : start + 4096].reshape(64, 64) for start in (0, 8192, shift)))
        outcomes.append(memory)
    assert np.array_equal(*outcomes)
