"""Sizes that do not fit are an error wherever they come from, and a size of 0 is none."""

import numpy as np
import pytest

import tilesat
from tests.native.support import build

T = "tensor<?x?xf32>"
SOURCES = {  # each makes %p, with two rows more than %b
    "pad": f"""tensor.pad %b low[1, 0] high[1, 0] {{
        ^bb0(%i: index, %j: index):\ntensor.yield %one : f32\n}} : {T} to {T}""",
    "concat": f"tensor.concat dim(0) %b, %two : ({T}, {T}) -> {T}",
    "branch": f"""scf.execute_region -> {T} {{
        %q = tensor.concat dim(0) %b, %two : ({T}, {T}) -> {T}\nscf.yield %q : {T}\n}}""",
}


def ones(*shapes):
    return [np.ones(shape, np.float32) for shape in shapes]


@pytest.mark.parametrize("source", SOURCES)
def test_a_product_checks_sizes_that_another_op_made(source):
    text = f"""func.func @f(%a: {T}, %b: {T}, %two: {T}, %c: {T}) -> {T} {{
        %one = arith.constant 1.0 : f32\n%p = {SOURCES[source]}
        %r = linalg.matmul ins(%a, %p : {T}, {T}) outs(%c : {T}) -> {T}\nreturn %r : {T}\n}}"""
    for kernel in (tilesat.optimize(text, target="sse").compile(), build(text, "f")):
        assert (kernel(*ones((8, 12), (10, 64), (2, 64), (8, 64))) == 13).all()
        for depth in (100_000, 10, 13):
            with pytest.raises(tilesat.InputError, match="matmul"):
                kernel(*ones((8, depth), (10, 64), (2, 64), (8, 64)))


@pytest.mark.parametrize(("m", "k"), [(0, 24), (24, 0)])
def test_an_empty_op_beside_a_large_one(m, k):
    a, x, y, b = (f"tensor<{sizes}xf32>" for sizes in (f"{m}x{k}", k, m, 4096))
    text = f"""func.func @f(%a: {a}, %x: {x}, %y: {y}, %b: {b}) -> ({y}, {b}) {{
        %v = linalg.matvec ins(%a, %x : {a}, {x}) outs(%y : {y}) -> {y}
        %r = linalg.add ins(%b, %b : {b}, {b}) outs(%b : {b}) -> {b}
        return %v, %r : {y}, {b}\n}}"""
    product, total = tilesat.optimize(text).compile()(*ones((m, k), k, m, 4096))
    assert (product.tolist(), total.tolist()) == ([1] * m, [2] * 4096)
