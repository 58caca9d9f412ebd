"""Stencils whose fields are cut into blocks, and the ops that only those have."""

import numpy as np
import pytest

import tilesat
from tests.support.stencil_inputs import INPUTS, TIMED, arguments, function, step
from tests.support.stencil_programs import random_program, time_loop
from tests.support.stencil_reference import assert_same_bits, evaluate, random_fields


@pytest.mark.parametrize("name", INPUTS)
def test_each_kind_of_input_keeps_its_bits_on_fewer_pes(name):
    text, scalars = INPUTS[name]
    given = arguments(scalars)
    wanted = evaluate(text, given)
    pins = {"grid.x": 2, "grid.y": 1}
    tilesat.optimize(text, target="wse3", grid=(2, 2), pins=pins).compile()(*given)
    assert_same_bits(given, wanted)


@pytest.mark.parametrize("seed", [1, 6])
def test_random_programs_keep_their_bits(seed):
    text, given = random_program(seed)
    wanted = evaluate(text, given)
    tilesat.optimize(text, target="wse2", grid=(2, 1), pins={"grid.x": 2}).compile()(*given, seed=1)
    assert_same_bits(given, wanted)


def test_corners_and_halos_that_are_wider_than_a_block_arrive():
    text = time_loop("u[3, -3, 0] + u[-2, 2, 1] * k[1, 1, 0]", (2, 2, 3), halo=3)
    given = [*random_fields(text), np.float32(1)]
    wanted = evaluate(text, given)
    pins = {"grid.x": 4, "grid.y": 4, "generic.pes": "d0,d1", "u0.layout": "d0,d1:d2"}
    tilesat.optimize(text, target="wse2", grid=(4, 4), pins=pins).compile()(*given, seed=2)
    assert_same_bits(given, wanted)


@pytest.mark.parametrize("shape", [(751, 2, 4), (1, 1, 10**5)])
def test_fields_that_no_grid_of_columns_holds_are_cut_into_blocks(shape):
    best = tilesat.optimize(time_loop("u[1, 0, 0]", shape), target="wse2")
    assert best.compile().bytes <= 48 * 1024


def test_a_timer_gets_the_modelled_seconds():
    seconds, kernel = np.zeros(1), tilesat.optimize(TIMED, target="wse3", grid=(2, 1)).compile()
    kernel(*arguments(), seconds)
    assert seconds[0] * 850e6 == pytest.approx(kernel.cycles, abs=100)


PLANE = """
!F = !stencil.field<[-1,10]x[-1,8]xf32>
!T = !stencil.temp<?x?xf32>
func.func @f(%u: !F, %v: !F, %c: !stencil.field<[0,7]xf32>, %total: memref<f32>) {
  %in = stencil.load %u : !F -> !T
  %row = stencil.load %c : !stencil.field<[0,7]xf32> -> !stencil.temp<?xf32>
  %out = stencil.apply(%f = %in : !T, %w = %row : !stencil.temp<?xf32>OPERAND) -> (!T) {
    %a = stencil.access %f[-1, 0] : !T
    %b = stencil.access %f[0, 1] : !T
    %k = stencil.access %w[_, 0] : !stencil.temp<?xf32>
    %i = stencil.index 0 <[0, 0]>
    %n = arith.index_cast %i : index to i32
    %x = arith.sitofp %n : i32 to f32
    %m = math.fma %a, %k, %b : f32
    %r = arith.addf %m, %x : f32
    %init = arith.constant 0.5 : f32
    stencil.reduce %r init %init {
    ^bb0(%s: f32, %t: f32):
      %sum = COMBINE %s, %t : f32
      stencil.yield %sum : f32
    } : f32
    stencil.return %r : f32
  }
  stencil.store %out to %v(<[0, 0], [9, 7]>) : !T to !F
  return
}"""


@pytest.mark.parametrize("target", ["cpu", "wse3"])
@pytest.mark.parametrize(
    ("combine", "function", "fast_math"),
    [
        ("arith.addf", np.add, False),
        ("arith.maximumf", np.maximum, True),
        ("arith.addf", None, False),
    ],
)
def test_a_plane_with_coefficients_an_index_an_fma_and_a_reduction(
    target, combine, function, fast_math
):
    operand = ", %to = %total : memref<f32>" if function else ""
    text = PLANE.replace("OPERAND", operand).replace("COMBINE", combine)
    u, v, c = random_fields(text)
    total, wanted = np.array(7, np.float32), v.copy()
    fused = (u[:-2, 1:-1].astype(float) * c + u[1:-1, 2:]).astype(np.float32)
    wanted[1:-1, 1:-1] = terms = fused + np.arange(9, dtype=np.float32)[:, None]
    options = {"grid": (3, 2), "pins": {"grid.x": 3, "grid.y": 2}} if target != "cpu" else {}
    tilesat.optimize(text, target=target, fast_math=fast_math, **options).compile()(u, v, c, total)
    np.testing.assert_allclose(v, wanted, rtol=0, atol=1e-5 * fast_math)
    in_order = function.accumulate(np.append(np.float32(0.5), terms))[-1] if function else 7
    assert total == pytest.approx(in_order, abs=1e-5 * fast_math, rel=0)


def test_a_total_needs_a_memref_of_one_element():
    text = PLANE.replace("OPERAND", ", %to = %total : memref<f32>").replace("COMBINE", "arith.addf")
    with pytest.raises(tilesat.InputError, match=r"stencil.reduce: its total goes to a memref<2x"):
        tilesat.optimize(text.replace("memref<f32>", "memref<2xf32>"))


@pytest.mark.parametrize(
    ("op", "function_"),
    [
        ("math.exp %sum", np.exp),
        ("math.sin %sum", np.sin),
        ("math.fma %sum, %near, %far", None),
    ],
)
def test_a_column_has_the_routines_of_the_math_library(op, function_):
    text = function(step("a", "b")).replace("arith.mulf %sum, %half", op)
    a, b = arguments()
    near, far = a[1:4, 2:4, 2:7].astype(float), a[2:5, 3:5, 3:8].astype(float)
    total = (near + far).astype(np.float32).astype(float)
    best = tilesat.optimize(text, target="wse3")
    best.compile()(a, b)
    assert "exchange.csl" in best.csl
    wanted = function_(total) if function_ else total * near + far
    np.testing.assert_array_equal(b[2:5, 2:4, 2:7], wanted.astype(np.float32))
