"""What a linalg program may contain on a wafer, and what is refused."""

import json

import numpy as np
import pytest

import tilesat
from tests.support.wafer_programs import product_of
from tilesat.csl import simulator
from tilesat.ir.reading import parse

RNG = np.random.default_rng(0)
ON_SIX = {"target": "wse3", "grid": (3, 2), "pins": {"grid.x": 3, "grid.y": 2}}

CONVERGING = """
!V = tensor<21xf32>
func.func @jacobi(%a: tensor<21x21xf32>, %b: !V, %tolerance: f32) -> (!V, index, f32) {
  %zero = arith.constant 0.0 : f32
  %one = arith.constant 1.0 : f32
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r:3 = scf.while (%x = %b, %n = %c0, %e = %one) : (!V, index, f32) -> (!V, index, f32) {
    %more = arith.cmpf ogt, %e, %tolerance : f32
    scf.condition(%more) %x, %n, %e : !V, index, f32
  } do {
  ^bb0(%x: !V, %n: index, %e: f32):
    %square = arith.mulf %a, %a : tensor<21x21xf32>
    %y = linalg.matvec ins(%square, %x : tensor<21x21xf32>, !V) outs(%b : !V) -> !V
    %d = arith.subf %y, %x : !V
    %size = math.absf %d : !V
    %none = tensor.from_elements %zero : tensor<f32>
    %most = linalg.reduce { arith.maximumf } ins(%size : !V) outs(%none : tensor<f32>)
        dimensions = [0]
    %error = tensor.extract %most[] : tensor<f32>
    %m = arith.addi %n, %c1 : index
    scf.yield %y, %m, %error : !V, index, f32
  }
  return %r#0, %r#1, %r#2 : !V, index, f32
}"""


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


@pytest.mark.parametrize("fast_math", [False, True])
def test_a_loop_runs_until_it_converges(fast_math):
    a, b = normal(21, 21) / 10, normal(21)
    x, steps, error = b, 0, 1
    while error > 1e-3:
        y = (a * a).astype(float) @ x + b
        x, steps, error = y, steps + 1, abs(y - x).max()
    kernel = tilesat.optimize(CONVERGING, fast_math=fast_math, **ON_SIX).compile()
    got = kernel(a, b, 1e-3, seed=3)
    np.testing.assert_allclose(got[0], x, atol=1e-5)
    assert got[1] == steps > 2
    assert got[2] == pytest.approx(error, rel=0.01)


def test_what_a_loop_does_not_change_is_computed_once():
    def cycles(**options):
        kernel = tilesat.optimize(CONVERGING, fast_math=True, **ON_SIX, **options).compile()
        kernel(np.full((21, 21), 0.2, np.float32), np.ones(21, np.float32), 1e-3)
        return kernel.statistics.compute_cycles.max()

    assert cycles() < cycles(rules=["-hoist"]) - 500


def unary(body, shape="13x10xf32", result=None):
    given, result = f"tensor<{shape}>", f"tensor<{result or shape}>"
    return f"""!X = {given}
!Y = {result}
func.func @f(%x: !X) -> !Y {{
  %e = tensor.empty() : !Y
  {body}
  return %y : !Y
}}"""


def softmax(x):
    return (e := np.exp(x - x.max(1, keepdims=True))) / e.sum(1, keepdims=True)


UNARY = {
    "softmax": (
        unary("%y = linalg.softmax dimension(1) ins(%x : !X) outs(%e : !Y) -> !Y"),
        softmax,
    ),
    "math": (
        unary("%s = math.sin %x : !X\n%p = math.exp %s : !X\n%y = math.log %p : !X"),
        np.sin,
    ),
    "transpose": (
        unary(
            "%y = linalg.transpose ins(%x : !X) outs(%e : !Y) permutation = [1, 0]",
            result="10x13xf32",
        ),
        np.transpose,
    ),
    "narrowing": (unary("%y = arith.truncf %x : !X to !Y", result="13x10xf16"), np.float16),
    "constant": (
        unary(f"""%c = arith.constant dense<{[float(n) for n in range(10)]}> : tensor<10xf32>
        %b = linalg.broadcast ins(%c : tensor<10xf32>) outs(%e : !Y) dimensions = [0]
        %y = linalg.add ins(%x, %b : !X, !X) outs(%e : !Y) -> !Y"""),
        lambda x: x + np.arange(10),
    ),
    "collapse": (
        unary("%y = tensor.collapse_shape %x [[0, 1]] : !X into !Y", result="130xf32"),
        np.ravel,
    ),
    "pad": (
        unary(
            """%z = arith.constant 2.0 : f32
            %y = tensor.pad %x low[1, 0] high[2, 3] {
            ^bb0(%i: index, %j: index): tensor.yield %z : f32 } : !X to !Y""",
            result="16x13xf32",
        ),
        lambda x: np.pad(x, [(1, 2), (0, 3)], constant_values=2),
    ),
    "concat": (
        unary("%y = tensor.concat dim(0) %x, %x : (!X, !X) -> !Y", result="26x10xf32"),
        lambda x: np.concatenate([x, x]),
    ),
    "element": (
        unary("""%i = arith.constant 11 : index
        %j = arith.constant 7 : index
        %s = tensor.extract %x[%i, %j] : !X
        %t = tensor.splat %s : !X
        %y = arith.divf %x, %t : !X"""),
        lambda x: x / x[11, 7],
    ),
}


@pytest.mark.parametrize("name", UNARY)
def test_ops_on_tensors(name, tmp_path, capsys):
    (text, function), x = UNARY[name], normal(13, 10)
    best = tilesat.optimize(text, fast_math=True, **ON_SIX)
    np.testing.assert_allclose(best.compile()(x), function(x), rtol=1e-5, atol=1e-6)
    for file, body in best.csl.items():
        (tmp_path / file).write_text(body)
    assert simulator.run_folder(tmp_path) == 0
    assert "SUCCESS!" in capsys.readouterr().out


def test_run_py_notices_a_wrong_result(tmp_path, capsys):
    files = tilesat.optimize(CONVERGING, fast_math=True, **ON_SIX).csl
    files["commands.sh"] = files["commands.sh"].rstrip() + " --arg a.npy --arg - --arg 0.001\n"
    np.save(tmp_path / "a.npy", np.random.default_rng(0).normal(size=(21, 21)).astype("f") / 10)
    for status, old, new in (0, "", ""), (1, "@fabss", "@fmovs"):
        for file, body in files.items():
            (tmp_path / file).write_text(body.replace(old, new))
        assert simulator.run_folder(tmp_path) == status
    assert "FAILED: results [" in capsys.readouterr().out


def test_memrefs_are_updated_in_place_through_a_call():
    text = """
    func.func private @product(%a: memref<9x14xf16>, %x: memref<14xf16>, %y: memref<9xf16>) {
      linalg.matvec ins(%a, %x : memref<9x14xf16>, memref<14xf16>) outs(%y : memref<9xf16>)
      return
    }
    func.func @f(%a: memref<9x14xf16>, %x: memref<14xf16>, %y: memref<9xf16>, %twice: i1) {
      func.call @product(%a, %x, %y) : (memref<9x14xf16>, memref<14xf16>, memref<9xf16>) -> ()
      scf.if %twice {
        func.call @product(%a, %x, %y) : (memref<9x14xf16>, memref<14xf16>, memref<9xf16>) -> ()
      }
      return
    }"""
    kernel = tilesat.optimize(text, fast_math=True, **ON_SIX).compile()
    a, x = (RNG.integers(-3, 4, shape).astype(np.float16) for shape in ((9, 14), 14))
    for twice in False, True:
        y = np.ones(9, np.float16)
        assert kernel(a, x, y, twice) is None
        np.testing.assert_array_equal(y, 1 + (1 + twice) * (a @ x))


def test_simplifying_brings_in_no_op_that_a_pe_lacks():
    text = """func.func @f(%x: tensor<9xf32>, %n: i32, %wide: i64) -> (tensor<9xf32>, i32, i64) {
      %eight = arith.constant 8 : i32
      %m = arith.muli %n, %eight : i32
      %y = arith.negf %x : tensor<9xf32>
      return %y, %m, %wide : tensor<9xf32>, i32, i64
    }"""
    kernel = tilesat.optimize(text, **ON_SIX).compile()
    assert kernel(normal(9), -5, -(2**40) + 3)[1:] == (-40, -(2**40) + 3)


def test_a_sum_that_must_keep_its_order_is_streamed_through_the_pes():
    program = product_of("i,i->", {"i": 14000})
    best = tilesat.optimize(program.text, target="wse2", grid=(3, 2))
    x, y = program.arguments()
    assert best.config["v3.pes"].endswith("/d0")
    assert best.compile()(x, y) == np.add.accumulate(x * y)[-1]


def test_the_module_is_split_pe_code_that_came_from_a_forall():
    best = tilesat.optimize(CONVERGING, fast_math=True, **ON_SIX)
    names = {op.name for op in parse(best.mlir).walk()}
    assert "csl.task" in names
    assert names.isdisjoint({"scf.forall", "scf.while", "tilesat.await"})
    assert "scf.forall (%x, %y) in (3, 2)" in best.csl["forall.mlir"]
    assert json.loads(best.csl["program.json"])["format"] == 1


def test_names_from_the_program_cannot_break_out():
    text = (
        UNARY["math"][0]
        .replace("@f(", '@"a\\22 b"(')
        .replace("%x", "%const")
        .replace("%y", "%fn.1")
    )
    x = normal(13, 10)
    np.testing.assert_allclose(tilesat.optimize(text, **ON_SIX).compile()(x), np.sin(x), atol=1e-6)


REFUSED = {
    "<input>:3: func.func: has a tensor<.x10xf32>; a PE has no heap": unary(
        "%y = math.exp %x : !X", "?x10xf32"
    ).replace("%e = tensor.empty() : !Y", ""),
    "takes non-empty arrays of f32 and f16": unary("%y = math.exp %x : !X", "4xf64"),
    "<input>:5: math.erf: a PE has no such op": unary("%y = math.erf %x : !X"),
    "is a second program": UNARY["math"][0] + "func.func @g() { return }",
}


@pytest.mark.parametrize("message", REFUSED)
def test_what_a_pe_cannot_do_is_an_error_at_the_op(message):
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.optimize(REFUSED[message], target="wse3", grid=(2, 2))
