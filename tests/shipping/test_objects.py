"""C programs link what `--emit object` and `--emit llvm` write, here and on an emulated AArch64."""

import platform
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.support.command import cli, matmul
from tests.support.llvm import LLVM
from tests.support.network import perceptron

pytestmark = pytest.mark.llvm
CLANG = [f"{LLVM}/bin/clang", "-Wall", "-Werror"]
FOR_ARM = ["--target=aarch64-linux-gnu", "-static", "-fuse-ld=lld"]
FAST = ["--fast-math", "--noalias"]

START = r"""
#include <stdio.h>
#include <stdlib.h>
#include "k.h"
static inline tilesat_memref_2d_f32 matrix(int rows, int columns) {
  float *data = malloc(sizeof(float) * (rows * columns + 3));
  if (fread(data + 3, sizeof(float), rows * columns, stdin) != rows * columns) exit(9);
  return (tilesat_memref_2d_f32){data, data, 3, {rows, columns}, {columns, 1}};
}
static inline void print(tilesat_memref_2d_f32 m) {
  fwrite(m.aligned + m.offset, sizeof(float), m.sizes[0] * m.sizes[1], stdout);
}
"""
MATMUL = f"""{START} int main(void) {{
  tilesat_memref_2d_f32 a = matrix(200, 150), b = matrix(150, 130), c = matrix(200, 130);
  _mlir_ciface_matmul(&a, &b, &c);
  print(c);
}}"""
NETWORK = f"""{START} int main(void) {{
  tilesat_memref_2d_f32 x = matrix(24, 48), y;
  for (int call = 0; call < 3; call++) {{
    _mlir_ciface_main(&y, &x);
    if (call == 2) print(y);
    free(y.allocated);
  }}
  free(x.allocated);
}}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def emit(text, *flags, name="k.o", form="object"):
    Path("k.mlir").write_text(text)
    done = cli("opt", "k.mlir", *flags, "--emit", form, "-o", name)
    assert done.status == 0, done.err


def run(program, *arrays, files=("k.o",), flags=(), check=True):
    Path("main.c").write_text(program)
    if flags is FOR_ARM and not shutil.which("qemu-aarch64"):
        pytest.skip("needs qemu-user, lld-22, libc6-dev-arm64-cross and libgcc-12-dev-arm64-cross")
    compiler = ["gcc"] if "-fsanitize=address" in flags else CLANG
    subprocess.run([*compiler, *flags, "main.c", *files, "-lm", "-pthread"], check=True)
    command = ["qemu-aarch64", "./a.out"] if flags is FOR_ARM else ["./a.out"]
    data = b"".join(array.tobytes() for array in arrays)
    return subprocess.run(command, input=data, capture_output=True, check=check, timeout=100)


def assert_multiplies(**how):
    random = np.random.default_rng(0)
    a, b, c = (random.standard_normal(s, np.float32) for s in [(200, 150), (150, 130), (200, 130)])
    got = np.frombuffer(run(MATMUL, a, b, c, **how).stdout, np.float32)
    np.testing.assert_allclose(got.reshape(c.shape), c + a.astype(float) @ b, atol=1e-4)


def undefined(name="k.o"):
    return set(re.findall(r"U (\S+)", subprocess.check_output(["nm", name], text=True)))


def test_a_tuned_matmul_with_threads():
    Path("k.mlir").write_text(text := matmul(200, 130, 150))
    flags = [*FAST, "--threads", 2, "--set", "matmul.parallel=d0", "--log", "run.jsonl"]
    assert cli("tune", "k.mlir", *flags, "--budget", 2, "--no-lock").status == 0
    emit(text, *flags)
    assert "pthread_create" in undefined()
    assert_multiplies()


@pytest.mark.parametrize(("target", "flags"), [("cpu", ["-fsanitize=address"]), ("neon", FOR_ARM)])
def test_a_network(target, flags):
    """The sanitizer fails the program if a result is freed wrongly, or anything leaks."""
    text, reference = perceptron()
    emit(text, "--target", target, "--fast-math")
    x = np.random.default_rng(0).standard_normal((24, 48), np.float32)
    got = np.frombuffer(run(NETWORK, x, flags=flags).stdout, np.float32)
    np.testing.assert_allclose(got.reshape(24, 40), reference(x), rtol=1e-4)


def test_dot_products_on_aarch64():
    Path("dots.json").write_text('{"format": 2, "base": "neon", "dot_i8": true}')
    types = "memref<16x64xi8>", "memref<64x32xi8>", "memref<16x32xi32>"
    text = """func.func @f(%a: {0}, %b: {1}, %c: {2}) {{
        linalg.matmul ins(%a, %b : {0}, {1}) outs(%c : {2})\nreturn\n}}""".format(*types)
    emit(text, "--noalias", "--target", "dots.json", name="k.ll", form="llvm")
    assert "neon.sdot" in Path("k.ll").read_text()
    emit(text, "--noalias", "--target", "dots.json")
    program = """#include <stdio.h>\n#include "k.h"
    int8_t in[2][2048]; int32_t out[512]; int main(void) {
      if (fread(in, 1, sizeof in, stdin) != sizeof in) return 9;
      tilesat_memref_2d_i8 a = {in[0], in[0], 0, {16, 64}, {64, 1}};
      tilesat_memref_2d_i8 b = {in[1], in[1], 0, {64, 32}, {32, 1}};
      _mlir_ciface_f(&a, &b, &(tilesat_memref_2d_i32){out, out, 0, {16, 32}, {32, 1}});
      fwrite(out, 1, sizeof out, stdout);
    }"""
    a, b = np.random.default_rng(0).integers(-128, 128, (2, 2048), np.int8)
    got = np.frombuffer(run(program, a, b, flags=FOR_ARM).stdout, np.int32).reshape(16, 32)
    assert np.array_equal(got, a[:1024].reshape(16, 64).astype(int) @ b.reshape(64, 32))


def test_threads_on_aarch64():
    emit(matmul(200, 130, 150), *FAST, "--target=neon", "--threads=2", "--set=matmul.parallel=d0")
    assert_multiplies(flags=FOR_ARM)


@pytest.mark.parametrize(("target", "flags"), [("cpu", ()), ("neon", FOR_ARM)])
def test_llvm_ir_needs_nothing_else(target, flags):
    options = [*FAST, "--target", target, "--threads=2", "--set=matmul.parallel=d0"]
    emit(matmul(200, 130, 150), *options)
    emit(matmul(200, 130, 150), *options, name="k.ll", form="llvm")
    wanted = "aarch64" if target == "neon" else platform.machine()
    assert f'target triple = "{wanted}' in Path("k.ll").read_text()
    assert_multiplies(files=["-Wno-override-module", "k.ll"], flags=flags)


@pytest.mark.parametrize(
    ("target", "has", "lacks"),
    [("sse", "xmm", "ymm"), ("avx2", "ymm", "zmm"), ("avx512", "zmm", "$^")],
)
def test_the_code_is_for_the_target(target, has, lacks):
    emit(matmul(), *FAST, "--target", target)
    code = subprocess.check_output(["objdump", "-d", "k.o"], text=True)
    assert re.search(has, code) and not re.search(lacks, code)


RESULTS = """
memref.global "private" constant @table : memref<2xi32> = dense<[7, 8]>
func.func @several(%a: memref<?xi32, strided<[?], offset: ?>>, %flag: i1, %x: f64)
    -> (i8, memref<?xi32, strided<[?], offset: ?>>, f64, memref<4xi32>,
        memref<2xi32, strided<[1], offset: 1>>, memref<2xi32>, i1) {
  %c0 = arith.constant 0 : index
  %minus = arith.constant -5 : i8
  %first = memref.load %a[%c0] : memref<?xi32, strided<[?], offset: ?>>
  %new = memref.alloc() : memref<4xi32>
  linalg.fill ins(%first : i32) outs(%new : memref<4xi32>)
  %part = memref.subview %new[1] [2] [1] : memref<4xi32> to memref<2xi32, strided<[1], offset: 1>>
  %table = memref.get_global @table : memref<2xi32>
  %twice = arith.addf %x, %x : f64
  return %minus, %a, %twice, %new, %part, %table, %flag
    : i8, memref<?xi32, strided<[?], offset: ?>>, f64, memref<4xi32>,
      memref<2xi32, strided<[1], offset: 1>>, memref<2xi32>, i1
}
func.func @"a */ b.c"(%x: f32) -> f32 {
  %narrow = arith.truncf %x : f32 to bf16
  %wide = arith.extf %narrow : bf16 to f32
  return %wide : f32
}"""


def test_results_of_every_kind_and_two_objects_in_one_program():
    emit(RESULTS)
    emit(RESULTS.replace("several", "other").replace("b.c", "d"), name="other.o")
    done = run(
        r"""#include <stdio.h>
        #include <stdlib.h>
        #include "k.h"
        #include "other.h"
        int main(void) {
          int32_t data[] = {0, 11, 0, 12};
          tilesat_memref_1d_i32 a = {0, data, 1, {2}, {2}};
          tilesat_several_results r;
          _mlir_ciface_several(&r, &a, true, 1.5);
          printf("%d %d %g %d ", r.result0, r.result1.aligned[r.result1.offset + 2], r.result2,
                 r.result3.aligned[3]);
          printf("%d %d %d ", r.result4.aligned == r.result3.aligned && r.result4.offset == 1,
                 r.result5.aligned[1], r.result6);
          printf("%g %g", _mlir_ciface_a____b_c(257), _mlir_ciface_a____d(259));
          free(r.result1.allocated), free(r.result3.allocated);
          free(r.result4.allocated), free(r.result5.allocated);
        }""",
        files=["k.o", "other.o"],
        flags=["-fsanitize=address"],
    )
    assert done.stdout == b"-5 12 3 11 1 8 1 256 260"
    subprocess.run([*CLANG, "-fsyntax-only", "-xc++", "-include", "k.h", "/dev/null"], check=True)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("a.strides[0] = 1", "the strides of argument 0 do not fit memref<?x?xf32>"),
        ("a.sizes[0] = -1", "the sizes of argument 0 do not fit"),
        ("b.sizes[0] = 1", "the sizes do not fit linalg.matmul of line 2"),
    ],
)
def test_arguments_that_do_not_fit_end_the_program_with_the_cause(fault, message):
    emit(matmul("?", "?", "?"), *FAST)
    program = MATMUL.replace("  _mlir", f"{fault}; _mlir")
    done = run(program, np.zeros(10**5, np.float32), check=False)
    assert done.returncode == -signal.SIGABRT
    assert message in done.stderr.decode()


def test_a_header_of_the_users_is_kept():
    emit(matmul())
    emit(matmul(8, 8, 8))
    assert "memref<8x8xf32>" in Path("k.h").read_text()
    Path("k.h").write_text("mine")
    before = Path("k.o").read_bytes()
    done = cli("opt", "k.mlir", "--emit", "object", "-o", "k.o")
    assert (done.status, Path("k.h").read_text(), Path("k.o").read_bytes()) == (2, "mine", before)
    assert "give -o NAME.o" in cli("opt", "k.mlir", "--emit", "object").err
