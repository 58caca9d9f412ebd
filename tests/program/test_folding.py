"""Float constants fold to the bits that LLVM computes at run time."""

from itertools import product

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerType, f32, f64

from tests.support import mlir_run
from tilesat.egraph.program.folding import fold

VALUES = np.array(
    [0.0, -0.0, 1.0, -1.5, 2.5, 0.1, 3e38, 1e-40, 16777216.0, np.inf, -np.inf], np.float32
)
BINARY = [
    f"arith.{op}"
    for op in ("addf", "subf", "mulf", "divf", "remf", "minimumf", "maximumf", "minnumf", "maxnumf")
]
UNARY = [
    "arith.negf",
    *(f"math.{op}" for op in ("absf", "sqrt", "floor", "ceil", "trunc", "roundeven")),
]
OPS = [*BINARY, "math.copysign", *UNARY]


def bits(value):
    return int(np.asarray(value).view(f"i{np.asarray(value).itemsize}"))


@pytest.mark.llvm
def test_floats_fold_as_they_run():
    pairs = np.array(list(product(VALUES, VALUES)))
    given, out = f"memref<{len(pairs)}x2xf32>", f"memref<{len(pairs)}x{len(OPS)}xf32>"
    body = "".join(
        (
            f"%r{i} = {op} {'%a' if op in UNARY else '%a, %b'} : f32\n"
            f"affine.store %r{i}, %out[%i, {i}] : {out}\n"
        )
        for i, op in enumerate(OPS)
    )
    text = f"""func.func @f(%in: {given}, %out: {out}) {{
      affine.for %i = 0 to {len(pairs)} {{
        %a = affine.load %in[%i, 0] : {given}
        %b = affine.load %in[%i, 1] : {given}
        {body}
      }}
      return
    }}"""
    computed = mlir_run.run(text, "f", [pairs, np.zeros((len(pairs), len(OPS)), np.float32)])[1][1]
    for (a, b), row in zip(pairs, computed, strict=True):
        for op, result in zip(OPS, row, strict=True):
            is_open = np.isnan(result) or (
                op.startswith(("arith.min", "arith.max")) and a == b == 0
            )
            assert fold(op, f32, f32, bits(a), bits(b)) == (None if is_open else bits(result)), (
                op,
                a,
                b,
            )


def test_conversions_round_once():
    i8, i64 = IntegerType(8), IntegerType(64)
    just_over_half = 2**60 + 2**36 + 1  # by way of f64 it would be a tie, and round down
    assert fold("arith.sitofp", f32, i64, just_over_half) == bits(np.float32(2**60 + 2**37))
    assert fold("arith.uitofp", f64, i8, -1) == bits(255.0)
    assert fold("arith.truncf", f32, f64, bits(0.1)) == bits(np.float32(0.1))
    assert fold("arith.fptosi", i8, f64, bits(-128.9)) == -128


@pytest.mark.parametrize(
    ("name", "a", "b"),
    [
        ("arith.divsi", -128, -1),
        ("arith.remui", 1, 0),
        ("arith.shli", 1, 8),
        ("arith.shrui", 1, -1),
    ],
)
def test_what_is_undefined_is_left_to_run(name, a, b):
    assert fold(name, IntegerType(8), IntegerType(8), a, b) is None


def test_nans_and_library_functions_are_left_to_run():
    assert fold("arith.addf", f64, f64, bits(np.nan), bits(1.0)) is None
    assert fold("math.exp", f64, f64, bits(1.0)) is None
    assert fold("arith.fptoui", IntegerType(8), f64, bits(256.0)) is None
    assert fold("arith.cmpf uno", IntegerType(1), f64, bits(np.nan), bits(1.0)) == -1
