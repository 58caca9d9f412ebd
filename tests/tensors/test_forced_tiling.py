import json
import random
import re
from pathlib import Path

import pytest

import tilesat
from tests.support import run_main
from tests.support.structured_ops import random_program
from tests.support.tensors import arguments_for, assert_same, assert_same_on_llvm, generic

CASES = sorted((Path(__file__).parents[1] / "cases" / "tile").glob("*.mlir"))

MATMUL = """
func.func @f(%a: tensor<?x7xf32>, %b: tensor<7x6xf32>, %c: tensor<?x6xf32>, %size: index)
    -> tensor<?x6xf32> {
  %r = linalg.matmul ins(%a, %b : tensor<?x7xf32>, tensor<7x6xf32>)
      outs(%c : tensor<?x6xf32>) -> tensor<?x6xf32>
  return %r : tensor<?x6xf32>
}
"""


def function(signature, body):
    return f"func.func @f({signature}) {{\n{body}return\n}}"


def total(element="f32", op="addf %x1, %x0"):
    ins = [("%a", f"memref<4x6x{element}>", "i, j")]
    outs = [("%t", f"memref<{element}>", "")]
    body = f"%s = arith.{op} : {element}\nlinalg.yield %s : {element}"
    return function(f"%a: {ins[0][1]}, %t: {outs[0][1]}", generic("", ins, outs, body, "rr"))


def indexed_by(expr):
    ins = [("%a", "memref<40xf32>", expr), ("%w", "memref<3xf32>", "j")]
    body = "%p = arith.mulf %x0, %x1 : f32\n%s = arith.addf %x2, %p : f32\nlinalg.yield %s : f32"
    op = generic("", ins, [("%o", "memref<11xf32>", "i")], body, "pr")
    return function("%a: memref<40xf32>, %w: memref<3xf32>, %o: memref<11xf32>", op)


@pytest.mark.llvm
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    text = path.read_text()
    tile = tuple(map(int, run_main.header(text, "TILE").split(",")))
    if run_main.header(text, "WANT"):
        tiled = tilesat.optimize(text, tile=tile).mlir
        assert tiled.count("scf.for") == sum(size > 0 for size in tile)
        assert run_main.run(tiled) == json.loads(run_main.header(text, "EXPECT"))
    else:
        with pytest.raises(
            tilesat.Infeasible, match=r":\d+: linalg.generic: cannot tile dimension"
        ):
            tilesat.optimize(text, tile=tile)


def test_the_op_keeps_its_name_and_only_the_loops_asked_for():
    tiled = tilesat.optimize(MATMUL, tile=(0, 3))
    assert tiled.mlir.count("scf.for") == 1
    assert re.search(r"linalg.matmul ins\(.* tensor<7x3xf32>\) outs\(.*<\?x3xf32>", tiled.mlir)
    assert tiled.config == {}
    assert tilesat.optimize(MATMUL, tile=(0, 3, 0, 5)).mlir == tiled.mlir
    assert "scf.for" not in tilesat.optimize(MATMUL, tile=(0,)).mlir


@pytest.mark.llvm
@pytest.mark.parametrize("name", ["%size", "%arg3"])
def test_a_size_may_be_an_argument(name):
    tiled = tilesat.optimize(MATMUL, tile=(name, 4, name))
    assert tiled.mlir.count("scf.for") == 3
    sizes = (2, 7, 100, 0, -3, 2**63 - 1)
    calls = [arguments_for(MATMUL, 0, (rows,), [size]) for rows in (5, 0) for size in sizes]
    assert_same(MATMUL, {"tiled": tiled}, *calls)
    if name == "%size":
        assert_same_on_llvm(MATMUL, tiled, calls[0])


@pytest.mark.parametrize("name", ["%nothing", "%a", "%arg9"])
def test_a_size_must_name_an_index_argument(name):
    with pytest.raises(tilesat.InputError, match=f"index argument {name}"):
        tilesat.optimize(MATMUL, tile=(name,))


@pytest.mark.parametrize(
    ("expr", "tile"),
    [("2 * i + 1", (4, 2)), ("3 * i + 2 * j", (4, 2)), ("i + 2 - j", (4,)), ("i mod 4", (11, 2))],
)
def test_windows(expr, tile):
    text = indexed_by(expr)
    assert_same(text, {expr: tilesat.optimize(text, tile=tile)}, arguments_for(text))


@pytest.mark.parametrize(
    ("expr", "reason"),
    [("10 - i", "runs backwards"), ("i mod 4", "differs from tile"), ("i floordiv 2", "differs")],
)
def test_a_map_that_does_not_serve_on_a_slice_is_refused(expr, reason):
    with pytest.raises(tilesat.Infeasible, match=f"dimension 0: operand 0 .* {reason}"):
        tilesat.optimize(indexed_by(expr), tile=(3,))


@pytest.mark.parametrize(
    ("text", "tile", "options", "is_allowed"),
    [
        (total(), (2, 2), {}, False),
        (total(), (0, 2), {}, False),
        (total(), (1, 2), {}, True),
        (total(), (2, 6), {}, True),
        (total(), (2, 2), {"fast_math": True}, True),
        (total(op="addf %x1, %x0 fastmath<reassoc>"), (2, 2), {}, True),
        (total(op="subf %x0, %x1"), (2, 2), {"fast_math": True}, False),
        (total("i32", "addi %x1, %x0"), (2, 2), {}, True),
        (total("i32", "addi %x1, %x0 overflow<nsw>"), (2, 2), {}, False),
    ],
)
def test_a_reduction_is_reordered_only_where_that_is_allowed(text, tile, options, is_allowed):
    if is_allowed:
        assert tilesat.optimize(text, tile=tile, **options).mlir.count("scf.for") == 2
    else:
        with pytest.raises(tilesat.Infeasible, match="would reorder its reduction"):
            tilesat.optimize(text, tile=tile, **options)


def test_an_op_on_no_elements_is_left_alone():
    assert "scf.for" not in tilesat.optimize(MATMUL.replace("?", "0"), tile=(2, 2)).mlir


def test_without_its_rules_there_is_no_forced_tiling():
    with pytest.raises(tilesat.Infeasible, match="switched off"):
        tilesat.optimize(MATMUL, tile=(2,), rules=["-forced-tiling"])


@pytest.mark.parametrize(("threads", "loop"), [(1, "scf.for"), (3, "scf.forall")])
def test_random_shapes_maps_and_sizes(threads, loop):
    tiled = 0
    for seed in range(30):
        rng = random.Random(seed)
        program = random_program(rng)
        tile = tuple(rng.choice([0, 1, 2, 3, 5, 16, 200]) for _ in range(rng.randint(1, 4)))
        try:
            candidate = tilesat.optimize(program.text, tile=tile, threads=threads)
        except tilesat.Infeasible:
            continue
        tiled += loop in candidate.mlir
        assert_same(program.text, {tile: candidate}, program.arrays)
    assert tiled >= 10


@pytest.mark.llvm
def test_threads_share_the_parallel_tiles_in_one_forall():
    tiled = tilesat.optimize(MATMUL, tile=("%size", 4, 3), threads=2)
    assert (tiled.mlir.count("scf.forall ("), tiled.mlir.count("scf.for ")) == (1, 1)
    calls = [arguments_for(MATMUL, 0, (rows,), [size]) for rows in (5, 0) for size in (2, 0, 9)]
    assert_same(MATMUL, {"tiled": tiled}, *calls)
    assert_same_on_llvm(MATMUL, tiled, calls[0])


def test_threads_never_share_a_reduction():
    assert "forall" not in tilesat.optimize(total(), tile=(2, 2), threads=2, fast_math=True).mlir
