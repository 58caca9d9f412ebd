"""torch-mlir's own ops give NumPy's results."""

import ml_dtypes
import numpy as np
import pytest

import tilesat
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read

NAMES = {"float32": "f32", "float64": "f64", "bfloat16": "bf16", "bool": "i1"}
NAMES |= {"int32": "i32", "int64": "i64"}
RNG = np.random.default_rng(0)


def program(op, inputs, outputs, body="", is_dynamic=False, kind="tensor"):
    def type_of(array):
        sizes = ["?" if is_dynamic else n for n in array.shape]
        if "scatter" in op and array is inputs[1]:
            sizes[1] = array.shape[1]
        return f"{kind}<{''.join(f'{n}x' for n in sizes)}{NAMES[array.dtype.name]}>"

    def group(word, arrays):
        names = ", ".join(f"%{word}{n}" for n in range(len(arrays)))
        return f"{word}({names} : {', '.join(map(type_of, arrays))})" if arrays else ""

    groups = ("ins", inputs), ("outs", outputs)
    head = ", ".join(f"%{w}{n}: {type_of(a)}" for w, arrays in groups for n, a in enumerate(arrays))
    line = f"tm_tensor.{op} {group('ins', inputs)} {group('outs', outputs)} {body}"
    if kind == "memref":
        return f"func.func @f({head}) {{\n{line}\nreturn\n}}"
    types, count = ", ".join(map(type_of, outputs)), len(outputs)
    results = ", ".join(f"%r#{n}" for n in range(count))
    return (
        f"func.func @f({head}) -> ({types}) {{\n%r:{count} = {line} -> {types}\n"
        f"return {results} : {types}\n}}"
    )


def run(op, inputs, outputs, body="", is_dynamic=False, **options):
    text = program(op, inputs, outputs, body, is_dynamic)
    assert to_text(read(to_text(read(text)))) == to_text(read(text))
    before = [array.copy() for array in outputs]
    results = tilesat.optimize(text, **options).compile()(*inputs, *outputs)
    assert all(map(np.array_equal, before, outputs))
    return results


def region(op, result, *elements):
    arguments = ", ".join(f"%a{n}: {element}" for n, element in enumerate(elements))
    return (
        f"{{\n^bb0({arguments}):\n%y = {op} %a0, %a1 : {elements[0]}\n"
        f"tm_tensor.yield %y : {result}\n}}"
    )


SUBTRACT = region("arith.subi", "i64", "i64", "i64")


@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize("inclusive", ["true", "false"])
def test_scan(inclusive, axis, is_dynamic):
    x = RNG.integers(-9, 9, (37, 70))
    start = RNG.integers(-9, 9, x.shape[1 - axis])
    op = f"scan dimension({axis}) inclusive({inclusive})"
    got, total = run(op, [x], [np.zeros_like(x), start], SUBTRACT, is_dynamic)
    terms = x if inclusive == "true" else np.delete(np.insert(x, 0, start, axis), -1, axis)
    want = np.subtract.accumulate(terms, axis)
    assert np.array_equal(got, want) and np.array_equal(total, want.take(-1, axis))


def test_scan_of_nothing_and_on_memrefs():
    op, x = "scan dimension(1) inclusive(true)", np.arange(6).reshape(2, 3)
    out, total = np.zeros_like(x), np.full(2, 7)
    kernel = tilesat.optimize(program(op, [x], [out, total], SUBTRACT, True, "memref")).compile()
    kernel(x[:, :0].copy(), out[:, :0].copy(), total)
    assert total.tolist() == [7, 7]
    kernel(x, out, total)
    assert out.tolist() == [[0, -1, -3], [3, -1, -6]]
    with pytest.raises(tilesat.Error, match="differ in size"):
        kernel(x, out[:1].copy(), total)


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_scatter_of_rows_adds_repeated_ones(is_dynamic):
    whole, rows, updates = RNG.integers(0, 9, (5, 40)), [1, 4, 1], RNG.integers(0, 9, (3, 1, 40))
    op = "scatter {dimension_map = array<i64: 0>} unique_indices(false)"
    add, indices = (
        region("arith.addi", "i64", "i64", "i64"),
        np.array(rows, np.int32)[:, None].copy(),
    )
    got = run(op, [updates, indices], [whole], add, is_dynamic)
    np.add.at(whole, rows, updates[:, 0])
    assert np.array_equal(got, whole)


def test_scatter_of_elements_checks_its_indices():
    whole, updates, places = np.ones((2, 3), int), np.array([5, 9]), np.array([[2, 0], [0, 1]])
    op = "scatter {dimension_map = array<i64: 1, 0>} unique_indices(true)"
    kernel = tilesat.optimize(program(op, [updates, places], [whole], SUBTRACT)).compile()
    assert kernel(updates, places, whole).tolist() == [[1, 1, 4], [8, 1, 1]]
    for wrong in ([3, 0], [0, 2], [-1, 0], [2**62, 0]):
        with pytest.raises(tilesat.Error, match="out of bounds"):
            kernel(updates, np.array([wrong, [0, 0]]), whole)


@pytest.mark.parametrize(("test", "axis"), [("oge", 1), ("olt", 0)])
def test_sort_is_stable(test, axis):
    body, kernel = region(f"arith.cmpf {test},", "i1", "f32", "f32", "i64", "i64"), None
    for shape in [(3, 100), (65, 64), (1, 1), (0, 2), (2, 0)]:
        x, places = RNG.integers(0, 20, shape).astype(np.float32), np.indices(shape)[axis].copy()
        text = program(f"sort dimension({axis})", [], [x, places], body, True)
        kernel = kernel or tilesat.optimize(text).compile()
        values, order = kernel(x, places)
        want = np.argsort(-x if test == "oge" else x, axis, kind="stable")
        assert np.array_equal(order, want)
        assert np.array_equal(values, np.take_along_axis(x, want, axis))


@pytest.mark.parametrize("has_indices", [False, True])
def test_topk(has_indices):
    x = RNG.integers(0, 20, (3, 50)).astype(np.float32)
    inputs = [x, np.indices(x.shape, np.int32)[1] + 100][: 1 + has_indices]
    outputs = [np.full((3, 4), -np.inf, np.float32), np.zeros((3, 4), np.int32)]
    body = region("arith.cmpf ogt,", "i1", "f32", "f32")
    values, indices = run("topk dimension(1)", inputs, outputs, body, has_indices)
    want = np.argsort(-x, 1, kind="stable")[:, :4]
    assert np.array_equal(indices, want + 100 * has_indices)
    assert np.array_equal(values, np.take_along_axis(x, want, 1))


@pytest.mark.parametrize(
    ("element", "mask_type", "scale", "is_dynamic"),
    [
        (np.float32, None, None, False),
        (np.float32, bool, 0.5, False),
        (np.float64, np.float64, None, True),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, 0.5, False),
    ],
)
def test_attention(element, mask_type, scale, is_dynamic):
    shapes = (2, 33, 8), (2, 40, 8), (2, 40, 24)
    inputs = [RNG.standard_normal(shape).astype(element) for shape in shapes]
    q, k, v = (array.astype(float) for array in inputs)
    seen = np.ones((2, 33, 40), bool)
    if mask_type:
        seen = RNG.random(seen.shape) < 0.7
        seen[1, 5] = False
        inputs.append(seen if mask_type is bool else np.where(seen, 0, -np.inf).astype(mask_type))
    op, out = (
        f"attention {{scale = {scale} : f64}}" if scale else "attention",
        np.zeros((2, 33, 24)),
    )
    got = run(op, inputs, [out.astype(element)], "", is_dynamic, fast_math=True)
    powers = np.exp(q @ k.mT * (scale or 8**-0.5)) * seen
    want = powers @ v / np.maximum(powers.sum(2, keepdims=True), 1e-300)
    assert np.abs(got.astype(float) - want).max() < 8 * float(ml_dtypes.finfo(element).eps)


def test_a_wrong_op_is_named_with_its_line():
    x = np.zeros((2, 3), int)
    with pytest.raises(tilesat.InputError, match=r":2.*tm_tensor.scan.*accumulator"):
        tilesat.optimize(program("scan dimension(0) inclusive(true)", [x], [x, x[:, 0]], SUBTRACT))
