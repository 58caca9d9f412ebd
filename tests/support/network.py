"""A small network with constant weights, and the same in NumPy."""

from itertools import pairwise

import numpy as np

_ELEMENTWISE = """{indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (j)>,
    affine_map<(i, j) -> (i, j)>], iterator_types = ["parallel", "parallel"]}"""


def _constant(array):
    shape = "x".join(map(str, array.shape))
    return f'arith.constant dense<"0x{array.tobytes().hex().upper()}"> : tensor<{shape}xf32>'


def perceptron(rows=24, widths=(48, 64, 64, 64, 40), seed=0):
    """Dense layers with tanh between them, and a softmax. Returns the text and the reference."""
    random, lines, layers = np.random.default_rng(seed), [], []
    for n, (before, after) in enumerate(pairwise(widths)):
        weights = (random.standard_normal((before, after)) / before**0.5).astype(np.float32)
        bias = random.standard_normal(after, np.float32)
        layers.append((weights, bias))
        x, y = f"tensor<{rows}x{before}xf32>", f"tensor<{rows}x{after}xf32>"
        lines.append(f"""
  %w{n} = {_constant(weights)}
  %b{n} = {_constant(bias)}
  %e{n} = tensor.empty() : {y}
  %z{n} = linalg.fill ins(%zero : f32) outs(%e{n} : {y}) -> {y}
  %m{n} = linalg.matmul ins(%x{n}, %w{n} : {x}, tensor<{before}x{after}xf32>)
      outs(%z{n} : {y}) -> {y}
  %x{n + 1} = linalg.generic {_ELEMENTWISE}
      ins(%m{n}, %b{n} : {y}, tensor<{after}xf32>) outs(%e{n} : {y}) {{
  ^bb0(%v: f32, %b: f32, %o: f32):
    %s = arith.addf %v, %b : f32
    %t = math.tanh %s : f32
    linalg.yield %t : f32
  }} -> {y}""")
    text = f"""func.func @main(%x0: tensor<{rows}x{widths[0]}xf32>) -> {y} {{
  %zero = arith.constant 0.0 : f32{"".join(lines)}
  %out = linalg.softmax dimension(1) ins(%x{n + 1} : {y}) outs(%e{n} : {y}) -> {y}
  return %out : {y}
}}
"""

    def reference(x):
        for weights, bias in layers:
            x = np.tanh(x.astype(np.float64) @ weights + bias)
        return np.exp(x) / np.exp(x).sum(1, keepdims=True)

    return text, reference
