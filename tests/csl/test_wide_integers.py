"""On a PE, `i64` and `index` give what they give on a CPU."""

import random

import numpy as np
import pytest

import tilesat
from tests.support.command import ROOT

EDGES = [0, 1, -1, 7, 50_000, 2**31, -(2**31) - 1, 2**40 + 2**16 + 1, 2**63 - 1, -(2**63) + 1]
OPS = ["addi", "subi", "muli", "divsi", "remsi", "andi", "ori", "xori", "minsi", "maxsi"]


def program(body, type="i64"):
    """`body` makes %r of %a and %b. The field gets %r as a float, and each 16 bits of it."""
    lines = [body, "%all = arith.sitofp %r : i64 to f32", "%v0 = arith.addi %r, %zero : i64"]
    for n in range(4):
        lines += [
            f"%low{n} = arith.andi %v{n}, %mask : i64",
            f"%f{n} = arith.sitofp %low{n} : i64 to f32",
            f"%v{n + 1} = arith.divsi %v{n}, %base : i64",
        ]
    for z, name in enumerate(["f0", "f1", "f2", "f3", "all"]):
        lines += [
            f"%t{z} = stencil.apply(%y = %{name} : f32) -> (!T) {{ stencil.return %y : f32 }}",
            f"stencil.store %t{z} to %out(<[0, 0, {z}], [1, 1, {z + 1}]>) : !T to !F",
        ]
    body = "\n".join(lines)
    return f"""!F = !stencil.field<[0,1]x[0,1]x[0,5]xf32>
    !T = !stencil.temp<?x?x?xf32>
    func.func @f(%out: !F, %a: {type}, %b: {type}) {{
      %zero = arith.constant 0 : i64
      %mask = arith.constant 65535 : i64
      %base = arith.constant 65536 : i64
      {body}
      return
    }}"""


def assert_as_on_a_cpu(text, pairs):
    kernels = [tilesat.optimize(text, target=target).compile() for target in ("wse3", "cpu")]
    for pair in pairs:
        got, want = np.zeros((2, 1, 1, 5), "f")
        kernels[0](got, *pair), kernels[1](want, *pair)
        assert got.tolist() == want.tolist(), pair


def pairs(seed):
    rng = random.Random(seed)
    return [(50_000, 50_000), *((rng.choice(EDGES), rng.choice(EDGES[1:])) for _ in range(8))]


@pytest.mark.parametrize("op", OPS)
def test_arithmetic(op):
    assert_as_on_a_cpu(program(f"%r = arith.{op} %a, %b : i64"), pairs(op))


@pytest.mark.parametrize("predicate", ["eq", "ne", "slt", "sle", "sgt", "sge"])
def test_comparisons(predicate):
    body = f"%c = arith.cmpi {predicate}, %a, %b : i64\n%r = arith.select %c, %a, %base : i64"
    assert_as_on_a_cpu(program(body), pairs(predicate))


def test_conversion_from_a_float():
    assert_as_on_a_cpu(program("%r = arith.fptosi %a : f32 to i64", "f32"), [(-3e12, 0), (2.5, 0)])


@pytest.mark.parametrize(
    ("type", "end"), [("index", 2**40), ("i32", 2**31 - 1), ("i16", 2**15 - 1)]
)
def test_a_loop_counter_does_not_wrap(type, end):
    cast = "index_cast" if type == "index" else "extsi"
    body = f"""%r = scf.for %i = %a to %b step %a iter_args(%sum = %zero) -> i64 : {type} {{
      %wide = arith.{cast} %i : {type} to i64
      %next = arith.addi %sum, %wide : i64
      scf.yield %next : i64
    }}"""
    assert_as_on_a_cpu(program(body, type), [(end // 3 + 1, end)])


def test_a_small_range_needs_no_library():
    heat = tilesat.optimize(ROOT / "examples/heat.mlir", target="wse3")
    assert "wide.csl" not in heat.csl
