"""How the time and memory of a compile grow with a network's layers and weights.

    python -m benchmarks.layers

Each figure is from a fresh process, and leaves out what starting and importing take.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.kernels import COMPILE, usage_of


def network(layers, width, rows=64):
    """Each layer is max(x W + b, 0), with weights of its own."""
    x, w, b = (f"tensor<{sizes}{width}xf32>" for sizes in (f"{rows}x", f"{width}x", ""))
    maps = ", ".join(f"affine_map<(i, j) -> ({each})>" for each in ("i, j", "j", "i, j"))
    rng, lines = np.random.default_rng(0), []
    for n in range(layers):
        weights, bias = (rng.random(size, np.float32).tobytes().hex() for size in (width**2, width))
        lines.append(f"""
          %w{n} = arith.constant dense<"0x{weights}"> : {w}
          %b{n} = arith.constant dense<"0x{bias}"> : {b}
          %p{n} = linalg.matmul ins(%x{n}, %w{n} : {x}, {w}) outs(%zeros : {x}) -> {x}
          %x{n + 1} = linalg.generic {{indexing_maps = [{maps}],
                                      iterator_types = ["parallel", "parallel"]}}
              ins(%p{n}, %b{n} : {x}, {b}) outs(%zeros : {x}) {{
          ^bb0(%p: f32, %b: f32, %old: f32):
            %sum = arith.addf %p, %b : f32
            %y = arith.maximumf %sum, %zero : f32
            linalg.yield %y : f32
          }} -> {x}""")
    return f"""func.func @f(%x0: {x}) -> {x} {{
          %zero = arith.constant 0.0 : f32
          %zeros = arith.constant dense<0.0> : {x}{"".join(lines)}
          return %x{layers} : {x}\n}}"""


def usage(layers, width):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "network.mlir"
        path.write_text(network(layers, width))
        return usage_of([sys.executable, "-c", COMPILE, path])


def main():
    os.environ["TILESAT_CACHE"] = "off"
    print("| Equal layers | Seconds | × 4 layers |\n|---|---|---|")
    base = usage(4, 128)
    for layers in (4, 16, 64):
        seconds = (usage(layers, 128) if layers > 4 else base).working_seconds
        print(f"| {layers} | {seconds:.2f} | {seconds / base.working_seconds:.1f} |", flush=True)
    weights = 16 * 1024**2 * 4 / 2**20
    more = usage(16, 1024).megabytes - base.megabytes
    print(f"\n{weights:.0f} MB of weights add {more:.0f} MB to the peak, or {more / weights:.1f}×.")


if __name__ == "__main__":
    main()
