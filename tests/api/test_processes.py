"""Forks never hang, a long-lived process does not grow, and the host does not change the output."""

import subprocess
import sys

import pytest

from tests.support.command import ENVIRONMENT, matmul

PRELUDE = f"import os, sys, threading\nSOURCE = {matmul()!r}\n"
FORK = """
if not os.fork():
    import tilesat
    tilesat.optimize(SOURCE, rules=["-interchange"]).compile()
    assert "vector" in tilesat.optimize(SOURCE).mlir
    sys.exit()
assert os.wait()[1] == 0
"""
KEEP_COMPILING = """
import tilesat
best = tilesat.optimize(SOURCE)
best.compile()
def work():
    while going:
        best.compile()
going = True
threading.Thread(target=work).start()
for _ in range(5):
    threading.Event().wait(0.03)
    if not os.fork():
        best.compile()
        os._exit(0)
    assert os.wait()[1] == 0
going = False
"""
ABLATION = """
import multiprocessing, tilesat
def cost(rule):
    return tilesat.optimize(SOURCE, rules=[rule]).cost
here = [cost("vectorize"), cost("-vectorize")]
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(cost, ["vectorize", "-vectorize"]) == here
"""
GROWTH = """
import ctypes, gc, tilesat
class Usage(ctypes.Structure):
    _fields_ = [("words", ctypes.c_size_t * 10)]
libc = ctypes.CDLL(None)
libc.mallinfo2.restype = Usage
def allocated_after(count):
    for _ in range(count):
        tilesat.optimize("func.func @f(%a: f32) -> f32 { return %a : f32 }").compile()
    gc.collect()
    return libc.mallinfo2().words[7]
warm = allocated_after(140)
print((allocated_after(128) - warm) / 128)
"""
CHOICES = """
import pathlib, tilesat
for name in "softmax", "matmul_odd", "conv2d":
    space = tilesat.explore(pathlib.Path(f"benchmarks/kernels/{name}.mlir"), target="avx2")
    print(space.knobs, [(each.cost, each.config) for each in space.top(5)])
"""


def run(script, **environment):
    words = [sys.executable, "-W", "ignore", "-c", PRELUDE + script]
    done = subprocess.run(
        words, env=ENVIRONMENT | environment, cwd=ENVIRONMENT["PYTHONPATH"], timeout=200,
        capture_output=True, text=True,
    )  # fmt: skip
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.parametrize(
    "script",
    [
        "import egglog" + FORK,
        "import tilesat; tilesat.optimize(SOURCE)" + FORK,
        KEEP_COMPILING,
        ABLATION,
    ],
    ids=["egglog was imported", "tilesat was used", "a thread compiles", "a pool"],
)
def test_a_forked_child_works_and_ends(script):
    run(script)


def test_compiling_keeps_next_to_nothing():
    """llvmlite never frees 1.5 kB of each pass builder."""
    assert float(run(GROWTH)) < 3000


def test_numpys_routines_do_not_decide_what_a_named_target_gets():
    plain = run(CHOICES, NPY_DISABLE_CPU_FEATURES="X86_V4 AVX512_ICL AVX512_SPR")
    assert run(CHOICES) == plain
