"""Argmax and gathers run on vectors, and keep the results of their plain loops."""

import numpy as np
import pytest

import tilesat
from tests.support.tensors import assert_same, generic, rules_behind, traced

RNG = np.random.default_rng(0)


def search(shape, axis, test, element):
    """The best value and its place, along one axis of a matrix."""
    x = f"tensor<{shape[0]}x{shape[1]}x{element}>"
    best, place = (f"tensor<{shape[1 - axis]}x{e}>" for e in (element, "i64"))
    combine = {
        "f ogt": "arith.maximumf %x0, %x1",
        "f olt": "arith.minnumf %x0, %x1",
    }.get(test, "arith.select %wins, %x0, %x1")
    body = f"""%i = linalg.index {axis} : index\n%at = arith.index_cast %i : index to i64
        %wins = arith.cmp{test}, %x0, %x1 : {element}\n%new = {combine} : {element}
        %where = arith.select %wins, %at, %x2 : i64\nlinalg.yield %new, %where : {element}, i64"""
    outs = [("%b", best, "ji"[axis]), ("%p", place, "ji"[axis])]
    op = generic("%r:2", [("%x", x, "i, j")], outs, body, ["rp", "pr"][axis])
    return f"""func.func @f(%x: {x}, %b: {best}, %p: {place}) -> ({best}, {place}) {{
        {op}return %r#0, %r#1 : {best}, {place}\n}}"""


@pytest.mark.parametrize(
    ("shape", "axis", "test"),
    [
        ((3, 50257), 1, "f ogt"),
        ((2, 9000), 1, "f olt"),
        ((3, 9000), 1, "i sgt"),
        ((3, 3000), 1, "f oge"),
        ((3, "?"), 1, "f ogt"),
        ((3000, 3), 0, "f ogt"),
    ],
)
def test_a_search_keeps_ties_nans_and_signed_zeros(shape, axis, test):
    element, dtype = ("f32", np.float32) if test[0] == "f" else ("i32", np.int32)
    text = search(shape, axis, test, element)
    best, shape = traced(text, target="avx2"), [777 if n == "?" else n for n in shape]
    if axis:
        assert "search-in-two-passes" in rules_behind(best)
    sign, rows, calls = -1 if "lt" in test else 1, shape[1 - axis], []
    for values in [range(-500, 500), [1, 2], [-1.0, -0.0, 0.0], [1.0, 2.0, np.nan], [-np.inf]]:
        if dtype == np.float32 or isinstance(values[0], int):
            x = (sign * RNG.choice(values, shape)).astype(dtype)
            start = (sign * np.array([-1000, 2, 1000][:rows])).astype(dtype)
            calls.append([x, start, np.full(rows, -7)])
    calls[0][0][(0, -1) if axis else (-1, 0)] = sign * 600
    assert_same(text, {"best": best}, *calls)


GATHER = """func.func @f(%table: tensor<50x72xf32>, %ids: tensor<40xi64>) -> tensor<40x72xf32> {{
    %e = tensor.empty() : tensor<40x72xf32>\n{}return %r : tensor<40x72xf32>\n}}"""
LOOKUP = """%id = arith.index_cast %x0 : i64 to index\n%j = linalg.index 1 : index
    %size = arith.constant 50 : index\n%fits = arith.cmpi ult, %id, %size : index
    cf.assert %fits, "no such word"
    %y = tensor.extract %table[%id, %j] : tensor<50x72xf32>\nlinalg.yield %y : f32"""


def test_an_embedding_is_read_by_vectors_and_keeps_its_check():
    operands = [("%ids", "tensor<40xi64>", "i")], [("%e", "tensor<40x72xf32>", "i, j")]
    best = tilesat.optimize(GATHER.format(generic("%r", *operands, LOOKUP)), target="avx2")
    assert "vector.load" in best.mlir
    table, ids, kernel = RNG.random((50, 72), np.float32), RNG.integers(0, 50, 40), best.compile()
    assert np.array_equal(kernel(table, ids), table[ids])
    ids[-1] = 2**40
    with pytest.raises(tilesat.Error, match="no such word"):
        kernel(table, ids)
