import random

import pytest

import tilesat
from tests.support.random_pipelines import RandomNest
from tests.support.tensors import arguments_for, assert_same, assert_same_on_llvm

ONLY_RAISING = ["-all", "raising"]
M, V = "memref<40x40xf32>", "memref<40xf32>"


def program(body, result=""):
    """`body` in @f. In it, `for %i` runs from 0 to 36, and `load` and `store` need no type."""
    lines = []
    for line in filter(None, map(str.strip, body.splitlines())):
        line = line.replace("for %", "scf.for %").replace("affine.scf.", "affine.")
        if "scf.for" in line:
            bounds = "" if " to " in line else " = %c0 to %c36"
            head, carried = line.removesuffix("{").partition(" iter_args")[::2]
            carried = carried and f" iter_args{carried} -> f32"
            line = f"{head.strip()}{bounds} step %c1{carried} {{"
        elif "load " in line or "store " in line:
            kind = "memref<1600xf32>" if "%flat" in line else V if "%v[" in line else M
            dialect = "" if "affine." in line else "memref."
            line = line.replace("load", dialect + "load").replace("store", dialect + "store")
            line += f" : {kind}"
        elif " : " not in line and ("arith." in line or "yield" in line):
            line += " : index" if "i %" in line else " : f32"
        lines.append(line)
    constants = [f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 36, 40)]
    signature = f"%A: {M}, %B: {M}, %C: {M}, %v: {V}, %flat: memref<1600xf32>, %n: index, %s: f32"
    head = f"func.func @f({signature}) -> f32 {{"
    return "\n".join([head, *constants, *lines, f"return {result or '%s'} : f32", "}"])


GEMM = """
for %i {
  for %j {
    for %k {
      %a = load %A[%i, %k]
      %b = load %B[%k, %j]
      %c = load %C[%i, %j]
      %p = arith.mulf %a, %b
      %t = arith.addf %c, %p
      store %t, %C[%i, %j]
    }
  }
}"""
SWEEP = """
for %i = %c1 to %c36 {
  for %j = %c1 to %c36 {
    %up = arith.subi %i, %c1
    %right = arith.addi %j, %c1
    %a = load %A[%up, %j]
    %b = load %A[%i, %right]
    %t = arith.subf %a, %b
    store %t, %B[%i, %j]
  }
}"""
RAISABLE = {
    "gemm": program(GEMM),
    "dynamic bounds": program(
        GEMM.replace("%j {", "%j = %c2 to %n {").replace("%k {", "%k = %c3 to %n {")
    ),
    "sweep": program(SWEEP),
    "alpha and beta": program("""
        for %i {
          for %j {
            %sum = for %k iter_args(%acc = %s) {
              %a = load %A[%i, %k]
              %b = load %B[%k, %j]
              %p = arith.mulf %a, %b
              %t = arith.addf %acc, %p
              scf.yield %t
            }
            %c = load %C[%i, %j]
            %old = arith.mulf %c, %s
            %new = arith.subf %sum, %old
            store %new, %C[%i, %j]
          }
        }"""),
    "scaled operand": program(GEMM.replace("%j {", "%swap {").replace("%k {", "%j {").replace(
        "%swap", "%k").replace("%p = arith.mulf %a,", "%h = arith.mulf %a, %s\n%p = arith.mulf %h,")
    ),
    "pooling": program("""
        for %i {
          for %j = %c0 to %c3 {
            for %k {
              %at = arith.addi %i, %j
              %a = load %A[%at, %k]
              %c = load %C[%i, %k]
              %t = arith.maximumf %c, %a
              store %t, %C[%i, %k]
            }
          }
        }"""),
    "flat array": program("""
        for %i {
          for %j {
            %row = arith.muli %j, %c40
            %at = arith.addi %row, %i
            %a = load %A[%i, %j]
            store %a, %flat[%at]
          }
        }"""),
    "scalar result": program("""
        %total = for %i iter_args(%outer = %s) {
          %row = for %j iter_args(%inner = %outer) {
            %a = load %A[%j, %i]
            %t = arith.maximumf %inner, %a
            scf.yield %t
          }
          scf.yield %row
        }""", "%total"),
    "affine": program("""
        affine.for %i = 2 to 38 step 2 {
          affine.for %j = 0 to 36 {
            affine.for %k = 0 to 3 {
              %a = affine.load %A[%i - 2 + %k, %j + 1]
              %w = affine.load %v[%k]
              %c = affine.load %C[%i, %j]
              %p = arith.mulf %a, %w
              %t = arith.addf %c, %p
              affine.store %t, %C[%i, %j]
            }
          }
        }"""),
}  # fmt: skip
NOT_RAISABLE = {
    "reads or writes what another one writes": program(SWEEP.replace("%B", "%A")),
    "not rectangular": program(SWEEP.replace("%j = %c1 to %c36", "%j = %c1 to %i")),
    "store to one cell": program(SWEEP.replace("%B[%i, %j]", "%B[%i, %c0]")),
    "out of bounds": program(SWEEP.replace("%j = %c1 to %c36", "%j = %c1 to %c40")),
    "not affine": program(SWEEP.replace("arith.addi %j, %c1", "arith.remui %j, %c3")),
    "depend on each other across iterations": program(
        SWEEP.replace("store %t", "store %t, %C[%i, %j]\n%old = load %C[%i, %right]\nstore %old")
    ),
    "used while it is being accumulated": program("""
        for %i {
          %last = for %j iter_args(%acc = %s) {
            %a = load %A[%i, %j]
            %t = arith.addf %acc, %a
            store %t, %B[%i, %j]
            scf.yield %t
          }
        }"""),
}


def calls(text):
    return [arguments_for(text, indices=[n]) for n in (36, 3, 0)]


def both_ways(text, **options):
    """The nest raised and kept, or nothing if it cannot be raised."""
    space = tilesat.explore(text, noalias=True, **options)
    knobs = [knob for knob in space.knobs if knob.endswith(".raise")]
    return [space.best(dict.fromkeys(knobs, value)) for value in (True, False) if knobs]


def blocked(candidate):
    return " ".join(d["what"] for d in candidate.report["decisions"] if d.get("blocked"))


@pytest.mark.parametrize("name", RAISABLE)
def test_a_nest_is_raised_and_computes_the_same(name, target):
    text = RAISABLE[name]
    raised, kept = both_ways(text, target=target)
    assert raised.mlir != kept.mlir
    assert_same(text, {name: raised}, *calls(text))


@pytest.mark.llvm
@pytest.mark.parametrize("name", ["dynamic bounds", "alpha and beta", "flat array"])
def test_raised_nests_on_llvm(name, target):
    text = RAISABLE[name]
    raised, _ = both_ways(text, target=target)
    assert_same_on_llvm(text, raised, *calls(text)[::2])


@pytest.mark.parametrize("name", ["gemm", "dynamic bounds"])
def test_an_accumulator_may_be_in_memory_or_promoted(name):
    for rules in ([], ONLY_RAISING):
        assert both_ways(RAISABLE[name], target="avx2", rules=rules)


@pytest.mark.parametrize("reason", NOT_RAISABLE)
def test_a_nest_is_left_alone_with_the_reason(reason):
    candidate = tilesat.optimize(
        NOT_RAISABLE[reason], noalias=True, target="avx2", rules=ONLY_RAISING
    )
    assert candidate.config == {}
    assert reason in blocked(candidate)


def test_arguments_may_overlap_unless_noalias():
    candidate = tilesat.optimize(RAISABLE["gemm"], target="avx2")
    assert "vector" in candidate.mlir
    a, _, *rest = calls(RAISABLE["gemm"])[0]
    assert_same(RAISABLE["gemm"], {"guarded": candidate}, [a, a, a, *rest[1:]], [a, _, *rest])


def test_the_model_raises_a_matmul_unless_the_family_is_off():
    options = {"noalias": True, "target": "avx2"}
    on = tilesat.optimize(RAISABLE["gemm"], **options)
    off = tilesat.optimize(RAISABLE["gemm"], rules=["-raising"], **options)
    assert "vector" in on.mlir
    assert "vector" not in off.mlir
    assert on.cost < off.cost
    assert (
        off.mlir == tilesat.optimize(RAISABLE["gemm"], pins={"loops.raise": False}, **options).mlir
    )


def test_random_nests(target):
    raised = 0
    for seed in range(12):
        text = RandomNest(random.Random(seed)).text
        if found := both_ways(text, target=target):
            raised += 1
            arguments = [arguments_for(text, indices=[n]) for n in (34, 0)]
            assert_same(text, {seed: found[0]}, *arguments)
    assert raised >= 4


def test_only_so_many_small_nests_are_raised():
    space = tilesat.explore(program(SWEEP * 70), noalias=True, target="avx2", rules=ONLY_RAISING)
    assert sum(knob.endswith(".raise") for knob in space.knobs) == 64
    assert "64 small nests came before it" in blocked(space.best())
