"""A scheduled op computes what the op did, by our own compiler and by LLVM's pipelines."""

import random

import numpy as np
import pytest

from tests.support import mlir_run, run_main
from tests.support.structured_ops import (
    SUM,
    einsum,
    matmul,
    random_program,
    random_schedule,
    results,
    same_bits,
    scheduled,
    schedules_of,
    tiny_target,
)
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options


def random_case(seed, folder):
    rng = random.Random(seed)
    program = random_program(rng)
    target = tiny_target(folder, rng.choice(["avx2", "avx512", "neon"]))
    threads = rng.choice([1, 1, 3])
    schedules = schedules_of(
        program.text, fast_math=program.fast_math, threads=threads, target=target
    )
    return program, scheduled(program.text, random_schedule(schedules, rng))


def agree(program, got, want):
    if program.fast_math:  # the sums are exact, but a zero's sign may differ
        return all(map(np.array_equal, got, want))
    return same_bits(got, want)


@pytest.mark.parametrize("seed", range(40))
def test_random_ops_under_random_configs(seed, tmp_path):
    program, module = random_case(seed, tmp_path)
    want = results(read(program.text), program.arrays)
    assert agree(program, results(module, program.arrays, threads=3), want)


@pytest.mark.llvm
@pytest.mark.parametrize("seed", range(100, 106))
def test_random_ops_on_llvm(seed, tmp_path):
    program, module = random_case(seed, tmp_path)
    _, want = mlir_run.run(program.text, "f", program.arrays, opt=0)
    _, got = mlir_run.run(to_text(module), "f", program.arrays, opt=0, checks=True)
    assert agree(program, got, want)


MAIN = """
func.func @main() -> f32 {
  %x = arith.constant 1.5 : f32
  %a = memref.alloc() : memref<13x40xf32>
  %b = memref.alloc() : memref<40x27xf32>
  %c = memref.alloc() : memref<13x27xf32>
  linalg.fill ins(%x : f32) outs(%a : memref<13x40xf32>)
  linalg.fill ins(%x : f32) outs(%b : memref<40x27xf32>)
  linalg.fill ins(%x : f32) outs(%c : memref<13x27xf32>)
  func.call @f(%a, %b, %c) : (memref<13x40xf32>, memref<40x27xf32>, memref<13x27xf32>) -> ()
  %i = arith.constant 12 : index
  %j = arith.constant 26 : index
  %r = memref.load %c[%i, %j] : memref<13x27xf32>
  func.return %r : f32
}"""


@pytest.mark.llvm
def test_the_output_needs_no_vector_lowering_passes(tmp_path):
    text = matmul(13, 27, 40).text + MAIN
    schedules = schedules_of(text, fast_math=True, target=tiny_target(tmp_path, "avx2"))
    masked = schedules.best({"leftover": "masked", "pack.in1": "l1"})
    assert run_main.run(to_text(scheduled(text, masked))) == [1.5 + 40 * 2.25]

    text = text.replace("(k, n)>", "(n, k)>").replace("40x27", "27x40")
    schedules = schedules_of(text, fast_math=True)
    dotted = next(name for name in schedules.knobs["registers"] if name.endswith("d2:8v"))
    module = scheduled(text, schedules.best({"registers": dotted}))
    assert run_main.run(to_text(module)) == [1.5 + 40 * 2.25]


@pytest.mark.parametrize("leftover", ["peeled", "masked"])
def test_one_dynamic_nest_serves_every_shape(leftover):
    text = matmul(1, 1, 1, dynamic="mnk").text
    schedules = schedules_of(text, threads=3)
    pins = {"parallel": "d1", "pack.in1": "l1", "leftover": leftover}
    compiled = compile_kernel(scheduled(text, schedules.best(pins)), None, Options(threads=3))
    data = np.random.default_rng(0)
    for m, n, k in [(0, 5, 5), (5, 0, 5), (5, 5, 0), (1, 1, 1), (7, 23, 3), (65, 700, 600)]:
        a, b, c = (data.integers(-3, 4, s).astype(np.float32) for s in ((m, k), (k, n), (m, n)))
        want = c + a @ b
        compiled(a, b, c)
        assert np.array_equal(c, want)


RUNNING_SUM = """
!backward = memref<ROWSx19xf32, strided<[19, -1], offset: 18>>
func.func @f(%a: memref<ROWSx19xf32>, %b: memref<ROWSx19xf32>, %sum: memref<ROWSxf32>) {
  %x = memref.subview %a[0, 18] [ROWS, 19] [1, -1] : memref<ROWSx19xf32> to !backward
  linalg.generic {
      indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i, j)>,
                       affine_map<(i, j) -> (i)>],
      iterator_types = ["parallel", "reduction"]}
      ins(%x : !backward) outs(%b, %sum : memref<ROWSx19xf32>, memref<ROWSxf32>) {
  ^bb0(%next: f32, %unused: f32, %before: f32):
    %after = arith.addf %before, %next : f32
    linalg.yield %after, %after : f32, f32
  }
  return
}"""


@pytest.mark.llvm
@pytest.mark.parametrize("rows", [16, 13, 11])
def test_squares_are_transposed_from_reversed_rows_and_into_rows(rows):
    text = RUNNING_SUM.replace("ROWS", str(rows))
    schedule = schedules_of(text, fast_math=True, noalias=True).best({"registers": "d0:8v,d1:8"})
    module = scheduled(text, schedule)
    a = np.random.default_rng(0).random((rows, 19), np.float32)
    arrays = [a, np.zeros_like(a), np.zeros(rows, np.float32)]
    want = np.cumsum(a[:, ::-1], axis=1)
    assert to_text(module).count("vector.shuffle") >= 48
    for got in (results(module, arrays), mlir_run.run(to_text(module), "f", arrays, opt=0)[1]):
        assert same_bits(got, [a, want, want[:, -1]])


BODIES = {
    "argument of a comparison": "%c = arith.cmpf ogt, %a0, %a1 : T\n"
    "%r = arith.select %c, %a0, %a1 : T",
    "wider values": "%w = arith.extf %a0 : T to f64\n%s = arith.mulf %w, %w : f64\n"
    "%n = arith.truncf %s : f64 to T\n%r = arith.addf %n, %a1 : T",
    "math": "%e = math.exp %a0 : T\n%s = math.sqrt %e : T\n%r = arith.divf %a1, %s : T",
    "maximum": "%r = arith.maximumf %a0, %a1 : T",
    "constant": "%r = arith.constant -0.0 : T",
    "index": "%i = linalg.index 1 : index\n%n = arith.index_cast %i : index to i64\n"
    "%f = arith.sitofp %n : i64 to T\n%r = arith.subf %a1, %f : T",
}


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("spec", ["j,i->i,j", "i,j->i"])
def test_bodies_keep_their_bits_with_special_values(body, spec):
    program = einsum(spec, BODIES[body], i=19, j=27)
    arrays = list(program.arrays)
    arrays[0][:4, 5] = [np.nan, np.inf, -0.0, -np.inf]
    schedules = schedules_of(program.text)
    module = scheduled(program.text, schedules.best({"registers": schedules.knobs["registers"][0]}))
    got, want = results(module, arrays)[1], results(read(program.text), arrays)[1]
    assert np.array_equal(got, want, equal_nan=True)
    assert np.array_equal(np.signbit(got[got == 0]), np.signbit(want[want == 0]))


def test_a_reduction_may_write_into_its_own_input():
    text = einsum("k,j->j", SUM, k=40, j=50).text
    schedules = schedules_of(text)
    kernel = compile_kernel(scheduled(text, schedules.best({})), None, Options())
    matrix, apart = np.ones((40, 50), np.float32), np.zeros(50, np.float32)
    kernel(matrix, apart)
    kernel(matrix, matrix[7])
    assert (apart == 40).all()
    assert (matrix[7] == 2 * (1 + 7) + 32).all()  # at row 7, the sum so far is added to itself
    assert "scf.if" not in to_text(scheduled(text, schedules_of(text, noalias=True).best({})))


def test_a_regrouped_integer_sum_may_wrap():
    text = einsum("i->", "%r = arith.addi %a1, %a0 overflow<nsw> : T", "i32", i=500).text
    output = to_text(scheduled(text, schedules_of(text, noalias=True).best({})))
    assert "vector.reduction" in output
    assert "nsw" not in output


def test_a_location_survives():
    text = matmul(9, 9, 9).text.replace("}\n      func.return", '} loc("mine.py":7:1)\nfunc.return')
    output = to_text(scheduled(text, schedules_of(text).best({})))
    assert all("mine.py" in line for line in output.splitlines() if "vector." in line)
