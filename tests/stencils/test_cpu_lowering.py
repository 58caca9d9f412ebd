"""Stencil programs on the cpu, against NumPy."""

import copy

import numpy as np
import pytest

import tilesat
from tests.support.run_main import mlir_opt
from tests.support.stencil_inputs import BOX, INPUTS, TIMED, arguments, function, step
from tests.support.stencil_programs import random_program
from tests.support.stencil_reference import assert_same_bits, evaluate, random_fields
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse
from tilesat.lowering.stencils import stencils_to_loops


def assert_computes(text, given, real=np.float32):
    got = copy.deepcopy(given)
    tilesat.optimize(text).compile()(*got)
    assert_same_bits(got, evaluate(text, given, real))


def lowered(text):
    module = parse(text)
    stencils_to_loops(module)
    return to_text(module)


@pytest.mark.parametrize("name", INPUTS)
def test_each_kind_of_input_keeps_its_bits(name):
    text, scalars = INPUTS[name]
    assert_computes(text, arguments(scalars))


@pytest.mark.parametrize("seed", range(4))
def test_random_programs(seed):
    assert_computes(*random_program(seed))


@pytest.mark.llvm
def test_mlir_opt_accepts_the_result():
    for text in TIMED, *(text for text, _ in INPUTS.values()):
        assert "linalg.generic" in mlir_opt(lowered(text))


def test_a_step_writes_straight_to_its_field_unless_it_reads_that():
    assert "memref.alloc" not in lowered(function(step("a", "b")))
    assert "memref.alloc" in lowered(function(step("a", "a")))


def test_two_dimensions_doubles_indices_and_branches():
    text = """
    !F = !stencil.field<[-1,5]x[2,9]xf64>
    !T = !stencil.temp<?x?xf64>
    func.func @f(%a: !F, %b: !F) {
      %t = stencil.load %a : !F -> !T
      %r = stencil.apply(%in = %t : !T) -> (!T) {
        %j = stencil.index 1 <[0, 1]>
        %integer = arith.index_cast %j : index to i64
        %y = arith.sitofp %integer : i64 to f64
        %always = arith.constant true
        %x = scf.if %always -> (f64) {
          %near = stencil.access %in[-1, 1] : !T
          scf.yield %near : f64
        } else {
          scf.yield %y : f64
        }
        %sum = arith.addf %x, %y : f64
        stencil.return %sum : f64
      }
      stencil.store %r to %b(<[0, 3], [4, 8]>) : !T to !F
      func.return
    }"""
    a, b = (field.astype(np.float64) for field in random_fields(text))
    wanted = b.copy()
    wanted[1:5, 1:6] = a[0:4, 2:7] + np.arange(4, 9)
    tilesat.optimize(text).compile()(a, b)
    assert_same_bits([b], [wanted])


@pytest.mark.parametrize("target", ["cpu", "wse3"])
def test_an_apply_on_fields(target):
    text = function("""stencil.apply(%in = %a : !F) outs (%b : !F) {
      %x = stencil.access %in[1, 0, -1] : !F
      stencil.return %x : f32
    } to <[0, 0, 0], [3, 2, 5]>""")
    a, b = arguments()
    wanted = b.copy()
    wanted[2:5, 2:4, 2:7] = a[3:6, 2:4, 1:6]
    tilesat.optimize(text, target=target).compile()(a, b)
    assert_same_bits([b], [wanted])


def test_a_timer_gets_the_seconds():
    seconds = np.full(1, -1.0)
    tilesat.optimize(TIMED).compile()(*arguments(), seconds)
    assert 0 <= seconds[0] < 5


def test_fields_must_have_their_shape_and_not_overlap():
    kernel = tilesat.optimize(INPUTS["a cast of fields without bounds"][0]).compile()
    a, b = arguments()
    for wrong in (a, a), (a[1:], b), (a, b[1:]):
        with pytest.raises(tilesat.InputError):
            kernel(*wrong)


def test_a_carried_temp_is_refused():
    body = f"""%t = stencil.load %a : !F -> !T
    %u = arith.select %c, %t, %t : !T
    stencil.store %u to %b{BOX} : !T to !F"""
    with pytest.raises(tilesat.InputError, match=r"arith.select: carries a stencil.temp"):
        tilesat.optimize(function(body, "%a: !F, %b: !F, %c: i1"))
