import random
import re
from pathlib import Path

import pytest

import tilesat
from tests.support import run_main
from tests.support.random_pipelines import random_pipeline
from tests.support.tensors import (
    arguments_for,
    assert_same,
    assert_same_on_llvm,
    fusions,
    generic,
    rules_behind,
    variants,
)

KERNELS = Path(__file__).parents[2] / "benchmarks" / "kernels"
NEGATE = "%r = arith.negf %x0 : f32\nlinalg.yield %r : f32"
SUBTRACT = "%r = arith.subf %x0, %x1 : f32\nlinalg.yield %r : f32"


def shrunk(name, *replacements):
    """A benchmark program as @f, with other sizes."""
    text = (KERNELS / f"{name}.mlir").read_text().replace(f"@{name}", "@f")
    for old, new in replacements:
        text = text.replace(old, new)
    return text


SOFTMAX = shrunk("softmax", ("2048x2048", "37x24"), ("2048", "37"))


def two_memref_ops(second_reads):
    kind = "memref<32x32xf32>"
    first = generic("", [("%a", kind, "i, j")], [("%b", kind, "i, j")], NEGATE)
    second = generic("", [("%b", kind, second_reads)], [("%c", kind, "i, j")], SUBTRACT)
    return f"func.func @f(%a: {kind}, %b: {kind}, %c: {kind}) {{\n{first}{second}return\n}}"


def test_the_steps_of_a_softmax_share_a_loop_and_small_temporaries():
    best = tilesat.optimize(KERNELS / "softmax.mlir", target="avx2", fast_math=True)
    (loop,) = {best.config[f"{name}.fuse"] for name in ("max", "sum", "out")}
    assert re.fullmatch(r"out@d0:\d+", loop)
    whole = re.findall(r"memref.alloc.* memref<2048x2048xf32>", best.mlir)
    assert len(whole) == 1  # the result


def test_switching_fusion_off_loses_only_fusion():
    options = {"target": "avx2", "fast_math": True}
    path = KERNELS / "softmax.mlir"
    off = tilesat.optimize(path, rules=["-fusion"], **options)
    assert not any(knob.endswith(".fuse") for knob in off.config)
    assert "vector" in off.mlir
    assert off.cost > tilesat.optimize(path, **options).cost


@pytest.mark.parametrize(
    ("rule", "choice"),
    [("inline-producer", "inline"), ("share-tile-loop", "@"), ("join-readers", "joined")],
)
def test_each_rule_adds_its_own_choices(rule, choice, target):
    text = PROGRAMS["matvec_pair"][0] if choice == "joined" else SOFTMAX
    assert choice in fusions(text, target=target, noalias=True)
    assert choice not in fusions(text, target=target, noalias=True, rules=[f"-{rule}"])


def test_memrefs_that_may_overlap_are_not_fused(target):
    text = two_memref_ops("i, j")
    assert not fusions(text, target=target)
    said = [d["what"] for d in tilesat.optimize(text, target=target).report["decisions"]]
    assert any(re.search("not fused: .* may overlap", what) for what in said)


def test_a_transposed_read_is_fused_along_its_own_axis(target):
    text = two_memref_ops("j, i")
    pins = dict.fromkeys(["generic_1.fuse", "generic_2.fuse"], "generic_2@d0:8")
    fused = tilesat.optimize(text, target=target, noalias=True, pins=pins)
    assert "share-tile-loop" in rules_behind(fused)
    assert_same(text, {"fused": fused}, arguments_for(text))


def test_a_consumer_of_all_of_its_producer_shares_no_loop_with_it(target):
    kind = "memref<32x32xf32>"
    first = generic("", [("%a", kind, "i, j")], [("%b", kind, "i, j")], NEGATE)
    ins = [("%b", kind, "i, j"), ("%b", kind, "j, i")]
    second = generic("", ins, [("%c", kind, "i, j")], SUBTRACT)
    text = f"func.func @f(%a: {kind}, %b: {kind}, %c: {kind}) {{\n{first}{second}return\n}}"
    assert "@" not in fusions(text, target=target, noalias=True)


def test_nothing_is_fused_across_an_effect(target):
    store = "%z = arith.constant 0 : index\nmemref.store %s, %b[%z, %z] : memref<32x32xf32>\n"
    text = two_memref_ops("i, j").replace("}\nlinalg", f"}}\n{store}linalg")
    assert not fusions(text.replace("@f(", "@f(%s: f32, "), target=target, noalias=True)


PROGRAMS = {
    "softmax": (SOFTMAX, {f"{name}.fuse": "out@d0:4" for name in ("max", "exp", "sum")}),
    "dense_layer": (
        shrunk("dense_layer", ("512", "20"), ("1024", "136")),
        {"matmul.fuse": "relu@d1:32", "biased.fuse": "inline"},
    ),
    "matvec_pair": (shrunk("matvec_pair", ("4096", "43")), {"generic_1.fuse": "joined"}),
}


@pytest.mark.llvm
@pytest.mark.parametrize(("name", "threads"), [*((name, 1) for name in PROGRAMS), ("softmax", 2)])
def test_fused_programs_compute_the_same(name, threads, target):
    text, pins = PROGRAMS[name]
    fused = tilesat.optimize(text, target=target, noalias=True, threads=threads, pins=pins)
    assert rules_behind(fused) & {"share-tile-loop", "join-readers"}
    if threads == 1:
        assert_same_on_llvm(text, fused, arguments_for(text))
    else:
        assert_same(text, {name: fused}, arguments_for(text))


def test_threads_share_the_tile_loop():
    best = tilesat.optimize(KERNELS / "softmax.mlir", target="avx2", fast_math=True, threads=2)
    assert "@d0" in best.config["max.fuse"]
    assert best.mlir.count("scf.forall (") == 1


@pytest.mark.llvm
def test_a_scheduled_op_leaves_its_tensor_operands_as_they_were():
    """Upstream bufferization writes in place wherever it sees no later read."""
    kind = "tensor<16x16xf32>"
    text = f"""
    func.func @main() -> (f32, f32, f32) {{
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      %two = arith.constant 2.0 : f32
      %empty = tensor.empty() : {kind}
      %ones = linalg.fill ins(%one : f32) outs(%empty : {kind}) -> {kind}
      %first = linalg.matmul ins(%ones, %ones : {kind}, {kind}) outs(%ones : {kind}) -> {kind}
      %changed = tensor.insert %two into %first[%c0, %c0] : {kind}
      %second = linalg.matmul ins(%first, %changed : {kind}, {kind}) outs(%first : {kind}) -> {kind}
      %a = tensor.extract %ones[%c0, %c0] : {kind}
      %b = tensor.extract %changed[%c0, %c0] : {kind}
      %c = tensor.extract %second[%c0, %c0] : {kind}
      return %a, %b, %c : f32, f32, f32
    }}"""
    scheduled = tilesat.optimize(text, target="avx2")
    assert "bufferization.to_tensor" in scheduled.mlir
    want = [1.0, 2.0, 17 + 17 * (2 + 15 * 17)]
    assert run_main.run(scheduled.mlir) == want
    assert list(scheduled.compile()()) == want


def test_random_pipelines(target):
    fused = 0
    for seed in range(6):
        rng = random.Random(seed)
        text = random_pipeline(rng)
        found = variants(tilesat.explore(text, target=target, noalias=True))
        if len(found) > 1:
            fused += 1
            chosen = dict(rng.sample(list(found.items()), min(2, len(found))))
            assert_same(text, chosen, *(arguments_for(text, 0, (n, n)) for n in (37, 1)))
    assert fused >= 3


@pytest.mark.parametrize(
    ("kind", "axis"), [("tensor<?x24xf32>", 1), ("memref<3x20x16xf64>", 1), ("tensor<200xf32>", 0)]
)
def test_a_softmax_op_is_its_steps(kind, axis, target):
    op = f"linalg.softmax dimension({axis}) ins(%x : {kind}) outs(%y : {kind})"
    text = f"func.func @f(%x: {kind}, %y: {kind}) {{\n{op}\nreturn\n}}"
    if kind.startswith("tensor"):
        body = f"%r = {op} -> {kind}\nreturn %r : {kind}"
        text = f"func.func @f(%x: {kind}, %y: {kind}) -> {kind} {{\n{body}\n}}"
    space = tilesat.explore(text, target=target, noalias=True)
    kept, steps = (space.best({"softmax_1.raise": value}) for value in (False, True))
    assert "linalg.softmax" in kept.mlir
    assert "linalg.softmax dimension" not in steps.mlir
    assert_same(text, {"steps": steps}, arguments_for(text))
    off = tilesat.optimize(text, target=target, noalias=True, rules=["-decompose-softmax"])
    assert "linalg.softmax" in off.mlir
