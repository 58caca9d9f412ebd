"""Order a chain of matrix products by your own associativity rule, with the built-in ones off."""

import timeit
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

import tilesat

RULE = Path(__file__).with_name("associate.mlir")
SIZES = [480, 560, 240, 16, 160, 320, 400]  # the best order is (A (B C)) ((D E) F)


def chain(sizes):
    """The product of matrices with these sizes, from left to right."""
    types = [f"tensor<{rows}x{columns}xf32>" for rows, columns in pairwise(sizes)]
    lines, left, result = ["%zero = arith.constant 0.0 : f32"], "%m0", types[0]
    for n in range(1, len(types)):
        operands = f"{left}, %m{n} : {result}, {types[n]}"
        left, result = f"%p{n}", f"tensor<{sizes[0]}x{sizes[n + 1]}xf32>"
        lines += [
            f"%e{n} = tensor.empty() : {result}",
            f"%z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : {result}) -> {result}",
            f"{left} = linalg.matmul ins({operands}) outs(%z{n} : {result}) -> {result}",
        ]
    arguments = ", ".join(f"%m{n}: {type}" for n, type in enumerate(types))
    body = "\n".join([*lines, f"return {left} : {result}"])
    return f"func.func @chain({arguments}) -> {result} {{\n{body}\n}}"


print("associate:", tilesat.prove(RULE, fast_math=True)["associate"])

random = np.random.default_rng(0)
matrices = [random.random(shape, np.float32) for shape in pairwise(SIZES)]
for name, rules in {"as written": ["-algebra"], "with the rule": ["-algebra", RULE]}.items():
    best = tilesat.optimize(chain(SIZES), fast_math=True, rules=rules)
    run = partial(best.compile(), *matrices)
    np.testing.assert_allclose(run(), np.linalg.multi_dot(matrices), rtol=1e-3)
    seconds = min(timeit.repeat(run, number=1, repeat=20))
    print(f"{name:14}{best.cost:14,.0f} cycles predicted{seconds * 1e3:8.2f} ms measured")
