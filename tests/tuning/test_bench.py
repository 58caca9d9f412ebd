import numpy as np
import pytest

import tilesat
from tilesat.ir.reading import parse
from tilesat.native.entries import entry_function
from tilesat.tuning.arguments import Arguments
from tilesat.tuning.bench import Bench, Program, Workload
from tilesat.tuning.samples import delicate_arguments

SUM = """\
func.func @sum(%x: memref<?xf32>, %s: memref<f32>) {
  linalg.generic {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>],
                  iterator_types = ["reduction"]} ins(%x : memref<?xf32>) outs(%s : memref<f32>) {
  ^bb0(%a: f32, %b: f32):
    %c = arith.addf %b, %a : f32
    linalg.yield %c : f32
  }
  return
}
"""
BACKWARDS = """\
func.func @sum(%x: memref<?xf32>, %s: memref<f32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %last = arith.subi %n, %c1 : index
  scf.for %i = %c0 to %n step %c1 {
    %at = arith.subi %last, %i : index
    %a = memref.load %x[%at] : memref<?xf32>
    %b = memref.load %s[] : memref<f32>
    %c = arith.addf %b, %a : f32
    memref.store %c, %s[] : memref<f32>
  }
  return
}
"""


@pytest.mark.parametrize(
    ("source", "fast_math", "program", "passes"),
    [
        (SUM, False, SUM, True),
        (SUM, False, BACKWARDS, False),
        (SUM, True, BACKWARDS, True),
        (SUM.replace("%a : f32\n", "%a fastmath<reassoc> : f32\n"), False, BACKWARDS, True),
        (SUM, True, BACKWARDS.replace("%c0 to", "%c1 to"), False),
    ],
    ids=["same", "strict", "fast", "own flags", "a term lost"],
)
def test_a_sum_that_cancels_may_be_reordered_only_under_fast_math(
    source, fast_math, program, passes
):
    terms = np.random.default_rng(0).standard_normal(20_000)
    terms[-1] = 1
    arguments = [(terms - terms.mean()).astype("f"), np.zeros((), "f")]
    bench = Bench()
    bench.load(Workload.of(tilesat.explore(source, fast_math=fast_math), None, arguments))
    bench.compile(Program(program, {}))
    assert (bench.check() is None) == passes


def binary(type, op, size=""):
    whole = f"tensor<{size}x{type}>" if size else type
    return f"""func.func @f(%a: {whole}, %b: {whole}, %unused: memref<1xf32>) -> {whole} {{
      %one = arith.constant {"dense<1>" if size else "1"} : {whole}
      {op.replace("T", whole)}
      return %r : {whole}
    }}""".replace("constant 1 : f", "constant 1.0 : f")


@pytest.mark.parametrize(
    ("source", "program"),
    [
        (binary("i32", "%r = arith.addi %a, %b : T"), binary("i32", "%r = arith.subi %a, %b : T")),
        (
            binary("i8", "%r = arith.minsi %a, %b : T", 4),
            binary("i8", "%r = arith.minui %a, %b : T", 4),
        ),
        (
            binary("i64", "%r = arith.addi %a, %one : T", 4),
            binary("i64", "%s = arith.addi %a, %one : T\n%r = arith.maxsi %s, %a : T", 4),
        ),
        (
            binary("f32", "%r = arith.maximumf %a, %b : T"),
            binary("f32", "%r = arith.maxnumf %a, %b : T"),
        ),
    ],
    ids=["a scalar of 0", "negative", "overflow", "not a number"],
)
def test_a_difference_on_unusual_values_is_found(source, program):
    bench = Bench()
    bench.load(Workload.of(tilesat.explore(source), None, ()))
    bench.compile(Program(source, {}))
    assert bench.check() is None
    bench.compile(Program(program, {}))
    assert "but the input gives" in bench.check()


def test_only_harmless_arguments_get_wild_values():
    module = parse("""
      func.func private @at(%m: memref<8xf32>, %i: i32) -> f32 {
        %j = arith.index_cast %i : i32 to index
        %x = memref.load %m[%j] : memref<8xf32>
        return %x : f32
      }
      func.func @f(%m: memref<8xf32>, %places: memref<i32>, %n: i32, %d: i32, %w: i32, %p: i32)
          -> (f32, i32, i32) {
        memref.store %p, %places[] : memref<i32>
        %i = memref.load %places[] : memref<i32>
        %x = func.call @at(%m, %i) : (memref<8xf32>, i32) -> f32
        %q = arith.divsi %n, %d : i32
        %s = arith.addi %w, %w overflow<nsw> : i32
        return %x, %q, %s : f32, i32, i32
      }""")
    assert delicate_arguments(entry_function(module, "f")) == {1, 3, 4, 5}


@pytest.mark.parametrize(
    ("type", "shape", "strides"),
    [
        ("memref<3x4xf32>", (3, 4), (16, 4)),
        ("tensor<?x2xi8>", (24, 2), (2, 1)),
        ("memref<3x4xf64, strided<[1, 8], offset: 5>>", (3, 4), (8, 64)),
        ("memref<3x4xi1, strided<[?, 2], offset: ?>>", (3, 4), (7, 2)),
        ("memref<4xf32, strided<[-1], offset: 3>>", (4,), (-4,)),
        ("memref<f16>", (), ()),
    ],
)
def test_made_up_arrays_are_laid_out_as_their_types_ask(type, shape, strides):
    arguments = Arguments(parse(f"func.func @f(%a: {type}) {{ return }}"), None, ())
    (array,) = arguments.fresh()
    assert (array.shape, array.strides) == (shape, strides)
    assert np.array_equal(array, arguments.values[0])
