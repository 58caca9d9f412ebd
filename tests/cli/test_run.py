import json

import numpy as np
import pytest

from tests.support.command import ROOT, cli, matmul
from tilesat.tuning.bench import Program

SCALE = """\
func.func @scale(%m: memref<?xf32>, %by: f32, %at: index) -> (f32, index) {
  %x = memref.load %m[%at] : memref<?xf32>
  %y = arith.mulf %x, %by : f32
  memref.store %y, %m[%at] : memref<?xf32>
  return %y, %at : f32, index
}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "scale.mlir").write_text(SCALE)
    np.save("m.npy", np.array([1, 2, np.inf], "f"))
    return tmp_path


def test_results_and_changed_arguments_are_printed_and_saved():
    arguments = ["--arg", "m.npy", "--arg", "-1e1", "--arg", 1]
    done = cli("run", "scale.mlir", *arguments, "--check", "--json", "-o", "out.npz")
    assert (done.status, done.err) == (0, "")
    printed = json.loads(done.out)
    assert {name: out["values"] for name, out in printed["outputs"].items()} == {
        "result0": -20.0,
        "result1": 1,
        "arg0": [1.0, -20.0, "inf"],
    }
    assert printed["check"] == {"passed": True, "exact": True, "difference": None}
    with np.load("out.npz") as saved:
        assert saved["arg0"].tolist() == [1, -20, np.inf]
    assert np.load("m.npy")[1] == 2


def test_a_kernel_is_checked_and_timed_on_random_data():
    done = cli("run", "-", "--fast-math", "--check", "--bench", stdin=matmul().encode())
    assert (done.status, done.err) == (0, "")
    assert done.out.startswith("arg2: float32[48, 64] =")
    assert "check: the same as the input, to within rounding\ntime: " in done.out


def test_a_wse_program_is_checked_against_native_code_of_the_input():
    done = cli("run", ROOT / "examples/heat.mlir", "--target", "wse3", "--check", "--bench")
    assert done.status == 0
    assert "check: the same" in done.out
    assert done.out.endswith("cycles, modelled\n")


def test_a_wrong_program_fails_the_check(folder, monkeypatch):
    monkeypatch.setattr(Program, "of", lambda _: Program(SCALE.replace("mulf", "addf"), {}))
    done = cli("run", "scale.mlir", "--check", "-o", "out.npz")
    assert done.status == 1
    assert "arg0 is float32[24], arg2 is 23" in done.err
    assert "the check failed: result0 is" in done.err
    assert not (folder / "out.npz").exists()


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (f"--arg _ --arg _ --arg {2**50}", 1, "the program crashed"),
        ("--arg 1.5", 2, "argument 0 of @scale: expected float32"),
        ("--arg _ --arg _ --arg _ --arg _", 2, "takes 3 arguments"),
        ("--arg missing.npy", 2, "missing.npy: cannot read it"),
        ("--arg scale.mlir", 2, "not an array saved by numpy.save"),
    ],
)
def test_a_bad_run_is_one_message(words, status, message):
    done = cli("run", "scale.mlir", *words.split())
    assert (done.status, done.out) == (status, "")
    assert message in done.err


def test_a_profile_lists_each_kernel_with_its_lines_slowest_first():
    flags = ["--fast-math", "--noalias", "--target=avx2", "--profile", "--json"]
    done = cli("run", "-", *flags, stdin=TWO_KERNELS.encode())
    product, copy = json.loads(done.out)["kernels"]
    assert (product["kernel"], product["lines"]) == ("matmul", ["<stdin>:5"])
    assert (copy["kernel"], copy["lines"]) == ("transpose", ["<stdin>:4"])
    assert product["predicted"] > 10 * copy["predicted"] > 0
    assert product["share_of_peak"] > copy["share_of_peak"] == 0


TWO_KERNELS = """
func.func @f(%a: memref<256x256xf32>, %c: memref<256x256xf32>, %p: memref<40x24xf32>,
             %q: memref<24x40xf32>) {
  linalg.transpose ins(%p : memref<40x24xf32>) outs(%q : memref<24x40xf32>) permutation = [1, 0]
  linalg.matmul ins(%a, %a : memref<256x256xf32>, memref<256x256xf32>)
      outs(%c : memref<256x256xf32>)
  return
}"""
