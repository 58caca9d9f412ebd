"""Contractions of narrow numbers are exact on every target, with or without its instructions."""

import json

import ml_dtypes
import numpy as np
import pytest

import tilesat
from tests.support.tensors import generic, largest_allocation, rules_behind, traced
from tilesat.ir.dots import DOTS

RNG = np.random.default_rng(0)


def target_with(folder, *dots):
    path = folder / "target.json"
    path.write_text(json.dumps({"format": 1, "base": "avx2"} | {n: n in dots for n in DOTS}))
    return str(path)


def product(m, k, n, narrow, wide, body):
    a, b, c = (f"tensor<{x}x{y}x{e}>" for x, y, e in [(m, k, narrow), (k, n, narrow), (m, n, wide)])
    operands = [("%a", a, "i, k"), ("%b", b, "k, j")], [("%c", c, "i, j")]
    op = generic("%r", *operands, body, "ppr").replace("%x0: f16", "%x0: " + narrow)
    op = op.replace("%x1: f16", "%x1: " + narrow)
    return f"func.func @f(%a: {a}, %b: {b}, %c: {c}) -> {c} {{\n{op}return %r : {c}\n}}"


def bytes_product(m, k, n, left, zero):
    body = f"""%p = arith.ext{left}i %x0 : i8 to i32\n%q = arith.extsi %x1 : i8 to i32
        %zero = arith.constant {zero} : i32\n%d = arith.subi %p, %zero : i32
        %m = arith.muli %d, %q : i32\n%s = arith.addi %x2, %m : i32\nlinalg.yield %s : i32"""
    return product(m, k, n, "i8", "i32", body)


@pytest.mark.parametrize(
    ("dot", "left", "zero", "k"),
    [
        ("dot_u8i8", "u", 0, 128),
        ("dot_u8i8", "s", 0, 128),
        ("dot_u8i8", "u", 131, 128),
        ("dot_i8", "s", -7, 132),
        ("dot_i16", "u", 255, 66),
        ("dot_u8i8", "u", 0, 67),
    ],
)
def test_bytes(tmp_path, dot, left, zero, k):
    a, b = (
        RNG.choice([-128, -1, 0, 5, 127], shape).astype(np.int8) for shape in [(45, k), (k, 70)]
    )
    c = RNG.integers(-(2**31), 2**31, (45, 70)).astype(np.int32)
    text, target = bytes_product(45, k, 70, left, zero), target_with(tmp_path, dot)
    on, off = (traced(text, target=target, rules=rules) for rules in ([], ["-dots"]))
    want = c + (a.view(np.uint8 if left == "u" else np.int8).astype(np.int32) - zero) @ b
    assert np.array_equal(on.compile()(a, b, c), want)
    if k % 2 == 0:
        assert "dot-product" in rules_behind(on) - rules_behind(off)
        assert on.cost < 0.7 * off.cost


def test_bytes_on_the_host():
    a, b = RNG.integers(-128, 128, (2, 64, 64)).astype(np.int8)
    kernel = tilesat.optimize(bytes_product(64, 64, 64, "s", 3)).compile()
    assert np.array_equal(kernel(a, b, np.zeros((64, 64), np.int32)), (a.astype(int) - 3) @ b)


@pytest.mark.parametrize("fast_math", [False, True])
def test_bf16_takes_its_instruction_only_under_fast_math(tmp_path, fast_math):
    body = """%p = arith.extf %x0 : bf16 to f32\n%q = arith.extf %x1 : bf16 to f32
        %m = arith.mulf %p, %q : f32\n%s = arith.addf %x2, %m : f32\nlinalg.yield %s : f32"""
    text = product(64, 64, 64, "bf16", "f32", body)
    best = traced(text, target=target_with(tmp_path, "dot_bf16"), fast_math=fast_math)
    assert ("dot-product" in rules_behind(best)) == fast_math
    a, b = RNG.integers(-9, 10, (2, 64, 64))
    narrow = (each.astype(ml_dtypes.bfloat16) for each in (a, b))
    assert np.array_equal(best.compile()(*narrow, np.zeros((64, 64), np.float32)), a @ b)


def four_bit_product(rows, packed, scales):
    """x times weights that are two to a byte, with a scale for each group of 32."""
    n, groups, _ = packed.shape
    x, y = f"tensor<{rows}x{groups * 32}xf32>", f"tensor<{rows}x{n}xf32>"
    w, s = f"tensor<{n}x{groups}x16xi8>", f"tensor<{n}x{groups}xf32>"
    full, flat = f"tensor<{n}x{groups}x16x2xf32>", f"tensor<{n}x{groups * 32}xf32>"
    decode = """%half = linalg.index 3 : index\n%h = arith.index_cast %half : index to i8
        %four = arith.constant 4 : i8\n%by = arith.muli %h, %four : i8
        %high = arith.shrui %x0, %by : i8\n%mask = arith.constant 15 : i8
        %bits = arith.andi %high, %mask : i8\n%u = arith.uitofp %bits : i8 to f32
        %eight = arith.constant 8.0 : f32\n%v = arith.subf %u, %eight : f32
        %y = arith.mulf %v, %x1 : f32\nlinalg.yield %y : f32"""
    inputs = [("%w", w, "i, j, k"), ("%s", s, "i, j")]
    add = "%m = arith.mulf %x0, %x1 : f32\n%t = arith.addf %x2, %m : f32\nlinalg.yield %t : f32"
    factors = [("%x", x, "i, k"), ("%flat", flat, "j, k")]
    return f"""func.func @f(%x: {x}) -> {y} {{
        %w = arith.constant dense<"0x{packed.tobytes().hex()}"> : {w}
        %s = arith.constant dense<"0x{scales.tobytes().hex()}"> : {s}
        %e = tensor.empty() : {full}
        {generic("%full", inputs, [("%e", full, "i, j, k, l")], decode, "pppp")}
        %flat = tensor.collapse_shape %full [[0], [1, 2, 3]] : {full} into {flat}
        %zero = arith.constant dense<0.0> : {y}
        {generic("%r", factors, [("%zero", y, "i, j")], add, "ppr")}
        return %r : {y}\n}}"""


def test_four_bit_weights_are_decoded_as_they_are_read():
    packed = RNG.integers(0, 256, (256, 8, 16)).astype(np.uint8)
    scales, x = RNG.integers(1, 5, (256, 8)).astype(np.float32), RNG.integers(-3, 4, (1, 256))
    best = tilesat.optimize(four_bit_product(1, packed, scales), target="avx2", fast_math=True)
    weights = (np.stack([packed & 15, packed >> 4], -1) - 8.0) * scales[..., None, None]
    assert np.array_equal(best.compile()(x.astype(np.float32)), x @ weights.reshape(256, -1).T)
    assert largest_allocation(best) < weights.size
    assert len(best.mlir) < 3 * weights.size
