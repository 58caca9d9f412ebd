"""How long a new process takes to have a kernel ready, from the cache and without it.

    python -m benchmarks.startup [MODEL.mlir ...]

Each figure is the least wall time of a whole process, Python's own start included. With no file, it
takes three of the kernels, beside `iree-compile`, which needs the `bench` extra.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.kernels import FOLDER, OPTIONS

NAMES = "matmul_1024", "conv2d", "softmax"
READY = f"""
import pathlib, sys, tilesat
tilesat.optimize(pathlib.Path(sys.argv[1]), **{OPTIONS}).compile()
"""


def seconds(command, runs=5, **environment):
    def once():
        start = time.perf_counter()
        subprocess.run(command, check=True, env=os.environ | environment)
        return time.perf_counter() - start

    return min(once() for _ in range(runs))


def iree_seconds(path):
    from benchmarks import kernels_iree

    return min(took for _, took in kernels_iree.compile_all(path, lambda line: seconds(line, 3)))


def main(*models):
    print(
        "| Program | First time, s | From the cache, s | IREE, s | Ratio |\n|---|---|---|---|---|"
    )
    for path in map(Path, models) if models else (FOLDER / f"{name}.mlir" for name in NAMES):
        with tempfile.TemporaryDirectory() as cache:
            command = [sys.executable, "-c", READY, path]
            first, again = (seconds(command, runs, TILESAT_CACHE=cache) for runs in (1, 5))
        peer = " | " if models else f"{(iree := iree_seconds(path)):.2f} | {again / iree:.2f}"
        print(f"| {path.stem} | {first:.2f} | {again:.2f} | {peer} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
