"""Let Kernel Tuner search three knobs. Needs `pip install kernel_tuner`, and g++.

Each point becomes an object file, which Kernel Tuner links into a C function that times it.
"""

from pathlib import Path

import kernel_tuner
import numpy as np

import tilesat

TIMER = """
#include <time.h>
extern "C" float timed(float *a, float *b, float *c) {
  tilesat_memref_2d_f32 A = {a, a, 0, {256, 256}, {256, 1}}, B = A, C = A;
  B.aligned = b, C.aligned = c;
  struct timespec start, end;
  clock_gettime(CLOCK_MONOTONIC, &start);
  _mlir_ciface_matmul(&A, &B, &C);
  clock_gettime(CLOCK_MONOTONIC, &end);
  return (end.tv_sec - start.tv_sec) * 1e3f + (end.tv_nsec - start.tv_nsec) / 1e6f;
}
"""

space = tilesat.explore(Path(__file__).with_name("matmul.mlir"), fast_math=True, noalias=True)
knobs = {"tile": "matmul.registers", "depth": "matmul.l1.d2", "pack": "matmul.pack.in1"}
a, b = np.random.default_rng(0).standard_normal((2, 256, 256), dtype=np.float32)


def candidate(point):
    """The cost model fills in the other knobs."""
    return space.best({knob: point[name] for name, knob in knobs.items()})


def is_feasible(point):
    try:
        candidate(point)
    except tilesat.Infeasible:
        return False
    return True


def source(point):
    code, header = candidate(point).object_file()
    Path("candidate.o").write_bytes(code)
    return header + TIMER


results, summary = kernel_tuner.tune_kernel(
    "timed",
    source,
    problem_size=1,
    arguments=[a, b, np.zeros_like(a)],
    tune_params={name: list(space.knobs[knob]) for name, knob in knobs.items()},
    restrictions=is_feasible,
    answer=[None, None, a @ b],
    atol=1e-3,
    lang="C",
    compiler_options=["candidate.o"],
    defines={},
    strategy="random_sample",
    strategy_options={"max_fevals": 4},
    quiet=True,
)
best = summary["best_config"]
print(f"{best['time'] * 1e3:.0f} us with {candidate(best).config}")
