"""Conversions to 16-bit floats and multiply-adds round once, and keep subnormal numbers."""

from fractions import Fraction

import numpy as np
import pytest

import tilesat
from tests.native.support import build
from tilesat.ir.reading import read
from tilesat.native import jit
from tilesat.native.code import Unit
from tilesat.native.kernel import llvm_text
from tilesat.options import Options

FORMATS = {"bf16": (8, -133), "f16": (11, -24), "f32": (24, -149)}  # digits, and the least exponent


def rounded(number, type):
    digits, least = FORMATS[type]
    unit = Fraction(2) ** least
    while abs(number) >= unit * 2**digits:
        unit *= 2
    return float(round(Fraction(number) / unit) * unit)


@pytest.mark.parametrize(
    ("op", "type", "numbers"),
    [
        ("truncf", "f32", np.array([1e-39, -3e-40, 1 + 2**-8, 1 + 3 * 2**-8], "f")),
        ("truncf", "f64", np.array([1e-39, 1 + 2**-8 + 2**-40, -1 - 3 * 2**-8 + 2**-40, 0.1])),
        ("sitofp", "i32", np.array([2**30 + 2**22 + 1, -(2**30) - 2**22 - 1, 257, 0], "i")),
        ("sitofp", "i64", np.array([2**62 + 2**54 + 1, -(2**62) - 2**54 - 1, 257, -(2**63)])),
    ],
)
def test_conversions_to_bf16(op, type, numbers):
    kernel = build(f"""func.func @f(%x: vector<4x{type}>) -> vector<4xf64> {{
      %narrow = arith.{op} %x : vector<4x{type}> to vector<4xbf16>
      %wide = arith.extf %narrow : vector<4xbf16> to vector<4xf64>
      return %wide : vector<4xf64>
    }}""")
    assert kernel(numbers).tolist() == [rounded(n, "bf16") for n in numbers.tolist()]


@pytest.mark.parametrize(
    ("type", "a", "b", "c"),
    [
        ("bf16", 1 + 2**-4, 1 + 2**-4, 2**-100),
        ("bf16", 2**-100, 2**-30, 2**-131),
        ("f16", 32 + 1, 64 + 1, 2**-24),
        ("f32", 1 + 2**-12, 1 + 2**-12, -1),
    ],
)
def test_a_multiply_add_rounds_once(type, a, b, c):
    narrow = "".join(f"%n{x} = arith.truncf %{x} : W to vector<1x{type}>\n" for x in "abc")
    text = f"""func.func @f(%a: W, %b: W, %c: W) -> W {{
      {narrow}
      %r = vector.fma %na, %nb, %nc : vector<1x{type}>
      %wide = arith.extf %r : vector<1x{type}> to W
      return %wide : W
    }}""".replace("W", "vector<1xf64>")
    (got,) = build(text)(*(np.array([x], float) for x in (a, b, c)))
    assert got == rounded(Fraction(a) * Fraction(b) + Fraction(c), type)
    assert "fmuladd" not in llvm_text(read(text), Options())


def test_a_missing_symbol_is_named():
    unit = Unit(is_standalone=False)
    unit.definitions += [
        "declare void @absent()",
        "define void @f() { call void @absent() ret void }",
    ]
    with pytest.raises(tilesat.Error, match="it has no absent"):
        jit.Library(jit.build(unit, ["f"]))
