"""Choosing a function, and calling it rightly and wrongly."""

import re
import time

import numpy as np
import pytest

from tests.native.support import build
from tilesat import Error, InputError, optimize
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read
from tilesat.native.kernel import compile_kernel, llvm_text
from tilesat.options import Options

SCALE = """
func.func @scale(%x: memref<?x4xf32>, %y: memref<?x4xf32>, %n: i8) {
  linalg.add ins(%x, %x : memref<?x4xf32>, memref<?x4xf32>) outs(%y : memref<?x4xf32>)
  return
}"""


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


def read_only(array):
    array.flags.writeable = False
    return array


@pytest.fixture(scope="module")
def scale():
    return build(SCALE)


def test_a_memref_is_updated_in_place(scale):
    y = ones(3, 4)
    assert scale(read_only(ones(3, 4)), y, 0) is None
    assert (y == 2).all()
    assert scale(ones(0, 4), ones(0, 4), np.int8(0)) is None


def test_a_kernel_describes_itself(scale):
    described = [(p.kind, p.shape, p.dtype, p.written) for p in scale.parameters]
    assert described == [
        ("memref", (None, 4), np.float32, False),
        ("memref", (None, 4), np.float32, True),
        ("scalar", (), np.int8, False),
    ]
    assert scale.results == ()


MISALIGNED = np.zeros(49, np.uint8)[1:].view(np.float32).reshape(3, 4)


@pytest.mark.parametrize(
    ("y", "n", "message"),
    [
        (ones(3, 5), 0, r"argument 1 of @scale: expected shape \(\?, 4\), got \(3, 5\)"),
        (ones(12), 0, r"expected shape \(\?, 4\), got \(12\)"),
        (ones(3, 4, dtype=float), 0, "expected float32, got float64"),
        (ones(3, 4, dtype=">f4"), 0, "expected float32, got >f4"),
        (ones(4, 3).T, 0, "not C-contiguous"),
        (read_only(ones(3, 4)), 0, "read-only"),
        (MISALIGNED, 0, "not aligned"),
        ([[1.0] * 4] * 3, 0, "expected a NumPy or DLPack array of float32, got a list"),
        (ones(2, 4), 0, r":3: linalg.add: dimension 0 of operand 2 does not fit"),
        (ones(3, 4), 1.5, "argument 2 of @scale: expected an integer, got a float"),
        (ones(3, 4), 256, "256 does not fit int8"),
    ],
)
def test_a_wrong_argument_is_an_error(scale, y, n, message):
    scale(ones(3, 4), ones(3, 4), 0)  # a call like the last takes a shortcut, which must see it too
    with pytest.raises(InputError, match=message):
        scale(ones(3, 4), y, n)


def test_a_wrong_number_of_arguments_is_an_error(scale):
    with pytest.raises(InputError, match="@scale takes 3 arguments, not 1"):
        scale(ones(3, 4))


def test_arguments_may_overlap_unless_noalias(scale):
    x = ones(4, 4)
    scale(x[:3], x[1:], 0)
    assert x[:, 0].tolist() == [1, 2, 4, 8]
    marked = SCALE.replace("%x: memref<?x4xf32>", "%x: memref<?x4xf32> {llvm.noalias}")
    for kernel in build(SCALE, noalias=True), build(marked):
        kernel(x[:2], x[2:], 0)
        with pytest.raises(InputError, match="arguments 0 and 1 of @scale overlap"):
            kernel(x[:3], x[1:], 0)


def test_a_strided_memref_takes_and_returns_views():
    any_strides, rows = (
        "memref<?xi64, strided<[?], offset: ?>>",
        "memref<?xi64, strided<[2], offset: 3>>",
    )
    kernel = build(
        f"""func.func @f(%x: {any_strides}, %y: {rows}) -> {rows} {{
          memref.copy %x, %y : {any_strides} to {rows}
          return %y : {rows}
        }}""",
        noalias=True,
    )
    table = np.arange(8).reshape(4, 2)
    result = kernel(table[::-1, 0], table[:, 1])
    assert table[:, 1].tolist() == result.tolist() == [6, 4, 2, 0]
    assert np.shares_memory(result, table)
    with pytest.raises(InputError, match=r"expected element strides \(2\), got \(1\)"):
        kernel(table[:, 0], np.arange(4))
    with pytest.raises(InputError, match=r"memref\.copy: the source and the target differ"):
        kernel(np.arange(3), table[:, 1])


def test_compiled_code_checks_a_window_a_slice_and_a_step():
    kernel = build("""
    func.func @f(%x: memref<?xf32>, %w: memref<?xf32>, %y: memref<?xf32>, %n: index, %step: index) {
      %c0 = arith.constant 0 : index
      scf.forall (%i) = (0) to (%n) step (%step) {
        %part = memref.subview %y[%i] [2] [1]
          : memref<?xf32> to memref<2xf32, strided<[1], offset: ?>>
        linalg.conv_1d ins(%x, %w : memref<?xf32>, memref<?xf32>)
                       outs(%part : memref<2xf32, strided<[1], offset: ?>>)
      }
      return
    }""")
    kernel(ones(4), ones(3), y := ones(4), 4, 2)
    assert y.tolist() == [4] * 4
    with pytest.raises(InputError, match="conv_1d: dimension 0 of operand 0 does not fit"):
        kernel(ones(3), ones(3), y, 4, 2)
    with pytest.raises(InputError, match="subview: the slice is out of bounds"):
        kernel(ones(4), ones(3), y, 5, 2)
    with pytest.raises(InputError, match="the step is not positive"):
        kernel(ones(4), ones(3), y, 4, 0)


def test_a_view_must_have_a_possible_size():
    kernel = build("""func.func @f(%m: memref<8xi8>, %words: index, %bytes: index)
        -> (memref<?xi32>, memref<?xi8, strided<[1]>>) {
      %c0 = arith.constant 0 : index
      %v = memref.view %m[%c0][%words] : memref<8xi8> to memref<?xi32>
      %s = memref.subview %m[0] [%bytes] [1] : memref<8xi8> to memref<?xi8, strided<[1]>>
      return %v, %s : memref<?xi32>, memref<?xi8, strided<[1]>>
    }""")
    raw = ones(8, dtype=np.int8)
    assert [view.tolist() for view in kernel(raw, 1, 2)] == [[0x01010101], [1, 1]]
    for words, size, message in (
        (3, 0, "does not fit"),
        (-1, 0, "does not fit"),
        (0, -1, "negative"),
    ):
        with pytest.raises(Error, match=message):
            kernel(raw, words, size)


def test_scalars_of_every_kind_go_in_and_out():
    types = "i1, i8, i32, index, f16, f32, f64"
    listed = ", ".join(f"%a{n}: {type}" for n, type in enumerate(types.split(", ")))
    names = ", ".join(f"%a{n}" for n in range(7))
    kernel = build(f"func.func @f({listed}) -> ({types}) {{ return {names} : {types} }}")
    results = kernel(True, 255, -3, -(2**63), 0.5, 2, np.array(-0.1))
    assert results == (True, -1, -3, -(2**63), 0.5, 2.0, -0.1)
    assert [result.dtype for result in results] == [p.dtype for p in kernel.parameters]
    with pytest.raises(InputError, match="does not fit float32"):
        kernel(True, 0, 0, 0, 0, 1e300, 0)


def test_a_vector_goes_in_and_out_as_an_array():
    kernel = build("""func.func @f(%x: vector<2x3xf32>, %y: vector<2x3xf32>) -> vector<2x3xi1> {
      %less = arith.cmpf olt, %x, %y : vector<2x3xf32>
      return %less : vector<2x3xi1>
    }""")
    x, y = np.random.default_rng(0).random((2, 2, 3), np.float32)
    assert np.array_equal(kernel(x, y), x < y)


def constant_function(name, value, visibility=""):
    body = f"%c = arith.constant {value} : i32\nreturn %c : i32"
    return f"func.func {visibility} @{name}() -> i32 {{\n{body}\n}}\n"


def test_the_entry_is_the_only_public_function_or_main():
    one, two = constant_function("one", 1), constant_function("malloc", 2)
    assert build(one + constant_function("main", 2, "private"))() == 1
    assert build(one + constant_function("main", 3))() == 3
    assert build(one + two, "malloc")() == 2
    assert build(constant_function(r'"a\22 b"', 4))() == 4
    with pytest.raises(InputError, match="name the function to compile; there are: one, malloc"):
        build(one + two)
    with pytest.raises(InputError, match="unknown function 'on'; did you mean 'one'"):
        build(one + two, "on")
    with pytest.raises(InputError, match="no function with a body"):
        build("func.func private @f()")


def test_a_function_of_a_nested_module_is_an_entry():
    def module(name, factor):
        return f"""module @{name} {{
          func.func private @factor() -> i32 {{
            %k = arith.constant {factor} : i32
            return %k : i32
          }}
          func.func @f(%m: memref<?xi32>) {{
            %k = call @factor() : () -> i32
            linalg.fill ins(%k : i32) outs(%m : memref<?xi32>)
            return
          }}
        }}"""

    def filled(text, entry):
        array = np.zeros(3, np.int32)
        optimize(f"module {{ {text} }}").compile(entry)(array)
        return array.tolist()

    both = module("a", 2) + module("b", 3)
    assert filled(module("a", 2), None) == filled(module("a", 2), "f") == [2, 2, 2]
    assert filled(both, "@b::@f") == filled(both, "b::f") == [3, 3, 3]
    with pytest.raises(InputError, match="there are: a::f, b::f"):
        filled(both, "f")


def test_only_what_the_entry_reaches_must_compile():
    text = f"""func.func @odd() {{
      "other.op"() : () -> ()
      return
    }}
    func.func private @missing()
    func.func @caller() {{
      func.call @missing() : () -> ()
      return
    }}
    func.func @wide(%x: complex<f32>) {{ return }}
    {constant_function("fine", 1)}"""
    module = read(text, allow_unregistered=True)
    before = to_text(module)
    assert compile_kernel(module, "fine", Options())() == 1
    for entry, message in [
        ("odd", r":2: other\.op: cannot be compiled"),
        ("caller", r":7: func\.call: .*@missing has no body"),
        ("wide", r":10: func\.func: .*no values of type complex<f32>"),
    ]:
        with pytest.raises(InputError, match=message):
            compile_kernel(module, entry, Options())
    assert to_text(module) == before


def test_too_deep_a_recursion_is_an_error():
    kernel = build("""func.func @f(%x: f64) -> f64 {
      %one = arith.constant 1.0 : f64
      %go = arith.cmpf ogt, %x, %one : f64
      %r = scf.if %go -> f64 {
        %less = arith.subf %x, %one : f64
        %y = func.call @f(%less) : (f64) -> f64
        %sum = arith.addf %x, %y : f64
        scf.yield %sum : f64
      } else {
        scf.yield %one : f64
      }
      return %r : f64
    }""")
    assert kernel(10_000) == 50_005_000
    with pytest.raises(Error, match="the recursion needs more than 4 MiB of stack"):
        kernel(1e8)


def test_rtclock_tells_the_time():
    kernel = build("""func.func private @rtclock() -> f64
    func.func @f() -> f64 {
      %t = func.call @rtclock() : () -> f64
      return %t : f64
    }""")
    assert time.monotonic() <= kernel() <= time.monotonic()


@pytest.mark.parametrize("op", ["alloc", "alloca"])
@pytest.mark.parametrize(("size", "alignment"), [(3, None), (3, 4096), (10_000_000, 256)])
def test_allocations_are_aligned(op, size, alignment):
    asked = f"{{alignment = {alignment}}}" if alignment else ""
    kernel = build(f"""func.func @f() -> index {{
      %m = memref.{op}() {asked} : memref<{size}xi8>
      %p = memref.extract_aligned_pointer_as_index %m : memref<{size}xi8> -> index
      return %p : index
    }}""")
    assert kernel() % (alignment or 64) == 0


def test_llvm_text_is_optimized_and_repeatable():
    text = llvm_text(read(SCALE), Options(noalias=True))
    entry = re.search(r"(?ms)^define [^\n]*@entry.scale\(.*?^}", text)[0]
    assert "x float>" in entry and "alloca" not in entry
    assert text == llvm_text(read(SCALE), Options(noalias=True))


def test_the_accesses_of_a_register_tile_share_a_pointer():
    a, b = "memref<?x64xf32>", "vector<8xf32>"
    text = f"""func.func @f(%m: {a}, %n: index) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c8 = arith.constant 8 : index
      scf.for %i = %c0 to %n step %c1 {{
        %below = arith.addi %i, %c1 : index
        %v = vector.load %m[%below, %c8] : {a}, {b}
        vector.store %v, %m[%i, %c0] : {a}, {b}
      }}
      return
    }}"""
    assert "i64 288" in llvm_text(read(text), Options())  # a row and eight elements further
    array = np.arange(3 * 64, dtype=np.float32).reshape(3, 64)
    wanted = array[1:, 8:16].copy()
    compile_kernel(read(text), None, Options())(array, 2)
    assert np.array_equal(array[:2, :8], wanted)
