"""`mlir-opt` runs what `--emit transform` writes, and the result computes what the input does."""

import re
import subprocess
from itertools import chain

import numpy as np
import pytest

from tests.support import mlir_run
from tests.support.command import ROOT, cli, matmul
from tests.support.llvm import LLVM
from tests.support.structured_ops import COPY, SUM, einsum
from tests.support.tensors import arguments_for

pytestmark = pytest.mark.llvm
FLAGS = ["--target", "avx2", "--noalias"]
PROGRAMS = ROOT / "tests/released/programs"
IMAGE, FILTER, RESULT = (f"tensor<{s}xf32>" for s in ("1x8x17x5", "3x3x5x24", "1x6x15x24"))
CONVOLUTION = f"""func.func @f(%i: {IMAGE}, %w: {FILTER}, %o: {RESULT}) -> {RESULT} {{
  %r = linalg.conv_2d_nhwc_hwcf ins(%i, %w : {IMAGE}, {FILTER}) outs(%o : {RESULT}) -> {RESULT}
  return %r : {RESULT}
}}"""


def named_f(text):
    return re.sub(r"func.func @\w+", "func.func @f", text, count=1)


def script(text, *flags):
    done = cli("opt", "-", *FLAGS, *flags, "--emit", "transform", stdin=text.encode())
    assert done.status == 0, done.err
    return done.out


def applied(text):
    words = ["--transform-interpreter", "--test-transform-dialect-erase-schedule"]
    done = subprocess.run(
        [f"{LLVM}/bin/mlir-opt", *words], input=text, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def transformed(text, *flags, tolerance=0.0):
    """The program that the script gives, which has been run beside the input."""
    text = named_f(text)
    result, arguments = applied(script(text, *flags)), arguments_for(text, dynamic=(37, 37))
    want, got = (chain(*mlir_run.Kernel(t, "f", opt=0).run(arguments)) for t in (text, result))
    for wanted, found in zip(want, got, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=tolerance, atol=tolerance)
    return result


def test_the_pinned_tiles_become_loops_and_vectors():
    pins = ["--set=matmul.l1.d2=16", "--set=matmul.registers=d0:4,d1:16v", "--set=matmul.l1.d0=0"]
    result = transformed(matmul(50, 70, 40), *pins)
    assert re.findall(r"step %c(\d+)", result)[0] == "16"
    assert "step %c4" in result and "vector<16xf32>" in result and "linalg." not in result


@pytest.mark.parametrize(
    "text",
    [
        matmul("?", "?", "?"),
        einsum("j,i->i,j", COPY, i=70, j=90).text,
        einsum("i,j->i", SUM, i=33, j=100).text,
        CONVOLUTION,
    ],
    ids=["dynamic", "transpose", "sum", "convolution"],
)
@pytest.mark.parametrize("fast_math", [False, True])
def test_one_op(text, fast_math):
    result = transformed(text, *["--fast-math"] * fast_math, tolerance=1e-4 * fast_math)
    assert "scf.for" in result and ("vector<" in result or not fast_math)


def test_a_producer_moves_into_its_readers_loop():
    text = (PROGRAMS / "dense_layer.mlir").read_text()
    pins = [f"--set={op}.fuse=relu@d0:8" for op in ("fill", "matmul", "relu")]
    assert "fuse_into_containing_op" in script(text, *pins)
    result = transformed(text, *pins)
    assert len(re.findall(r"(?m)^    %\S+ = scf.for", result)) == 1


@pytest.mark.parametrize("name", ["softmax", "layer_norm", "matvec_pair"])
def test_programs_of_several_ops(name):
    transformed((PROGRAMS / f"{name}.mlir").read_text(), "--fast-math", tolerance=1e-4)


def test_threads_and_forced_tiles():
    assert "scf.forall" in transformed(matmul(), "--threads=2", "--set=matmul.parallel=d0")
    result = transformed(matmul(), "--threads=2", "--tile=16,0,8")
    assert (result.count("scf.forall"), result.count("scf.for ")) == (1, 1)


def test_what_a_script_cannot_express_is_said():
    assert "// Not expressed: packing in1" in script(matmul(), "--set=matmul.pack.in1=l1")
    assert "only on tensors" in script(einsum("x+s;s->x", x=640, s=3).text)
    for name in "gemm_loops", "softmax_op":
        text = script((PROGRAMS / f"{name}.mlir").read_text())
        assert "No linalg op of the input has its loops" in text and applied(text)
    text = cli("opt", "-", "--emit", "transform", stdin=matmul().encode()).out
    assert "checking that its operands do not overlap" in text


def test_an_input_with_a_script_is_refused():
    text = "module attributes {transform.with_named_sequence} {" + matmul() + "}"
    done = cli("opt", "-", "--emit", "transform", stdin=text.encode())
    assert done.status == 2 and "has a transform script already" in done.err
