"""Kinds of program that take several rules and the alias analysis together."""

import re

import pytest

import tilesat
from tests.program.rule_cases import (
    BUMP,
    SQUARE,
    UPDATE,
    WHILE_TENSOR,
    carry,
    forall,
    loop,
    repeat,
)
from tests.support import shorthand
from tests.support.random_programs import oracle

GONE = "memref.load* 0, memref.store* 0"
WINDOW = "memref<1xi32, strided<[1], offset: ?>>"
VIEW = f"%view = memref.subview %A[%far] [1] [1] : memref<8xi32> to {WINDOW}"
THROUGH_VIEW = (
    f"%e = memref.load %view[%c0] : {WINDOW}; %d = muli %e, %y; "
    f"memref.store %d, %view[%c0] : {WINDOW}"
)
OWN = "%own = memref.alloc() : memref<8xi32>; store %x, %own[%m];"
CALL = "func.call @outside({}, %x) : (memref<8xi32>, i32) -> ()"
VECTOR = "memref<8xi32>, vector<2xi32>"
TILES = (
    "%whole = {} %length, %c2 : index; %end = muli %whole, %c2 : index; "
    "scf.for %i = %c0 to %end step %c2 {{ {}; %v = int %s; store %v, %A[%i] }}"
)
LEFT = "%left = subi %length, %i : index; %s = minsi %c2, %left : index"
GENERIC = (
    'linalg.generic {indexing_maps = [affine_map<(i) -> (i)>], iterator_types = ["parallel"]}'
    " outs(%A : memref<8xi32>) { ^bb0(%a: i32):;"
    "%p = muli %x, %y; %q = addi %a, %p; linalg.yield %q : i32 }"
)

KINDS = {
    "cell through two dynamic loops": (f"for %i to %n {{ for %j to %length {{ {BUMP} }} }}", GONE),
    "cell in a while": (repeat("", BUMP), GONE),
    "cell that a while tests": (
        repeat(
            "%z = load %A[%c0]",
            "%d = load %A[%c0]; %e = addi %d, %k9; store %e, %A[%c0]",
            test="cmpi slt, %z, %k0",
        ),
        GONE,
    ),
    "cell in affine.for": (
        (
            "affine.for %i = 0 to %n { %e = affine.load %A[symbol(%m)] : memref<8xi32>; "
            "%d = addi %e, %y; affine.store %d, %A[symbol(%m)] : memref<8xi32> }"
        ),
        "affine.load* 0, affine.store* 0",
    ),
    "cell stored in both branches": (
        (
            f"for %i to %n {{ %p = cmpi eq, %i, %c1 : index; if %p {{ {BUMP} }} else {{ "
            "store %x, %A[%m] } }"
        ),
        GONE,
    ),
    "one value to two cells": (
        "for %i to %n { %v = int %i; store %v, %A[%c0]; store %v, %A[%c1] }",
        GONE,
    ),
    "cells a constant apart": (
        (
            "%low = andi %m, %c3 : index; for %i to %n { %next = addi %low, %c1 : index; "
            "%e = load %A[%low]; %d = load %A[%next]; %s = addi %e, %d; "
            "store %d, %A[%low]; store %s, %A[%next] }"
        ),
        GONE,
    ),
    "cell beside a moving range": (
        (
            "scf.for %i = %c1 to %length step %c1 { %e = load %A[%i]; %z = load %A[%c0]; "
            "%s = addi %z, %e; store %s, %A[%c0] }"
        ),
        "memref.load* 1, memref.store* 0",
    ),
    "cell through two views": (
        f"for %i to %n {{ {VIEW}; {THROUGH_VIEW}; {BUMP.replace('%m', '%far')} }}",
        GONE,
    ),
    "address loaded in the loop": (
        OWN
        + (
            "for %i to %n { %z = load %A[%c0]; %e = index_cast %z : i32 to index; "
            "%at = andi %e, %c7 : index; %v = load %B[%at]; store %v, %own[%i] }; "
            "%r = load %own[%m]"
        ),
        "memref.load* 0",
    ),
    "private cell past a call": (
        (
            f"{OWN} for %i to %n {{ {BUMP.replace('%A', '%own')}; {CALL.format('%A')} }}; "
            "%r = load %own[%m]"
        ),
        GONE,
    ),
    "cell that escapes before a call": (
        (
            f"{OWN} for %i to %c8 {{ store %x, %own[%i] }}; {CALL.format('%own')}; "
            f"for %i to %n {{ {BUMP.replace('%A', '%own')}; {CALL.format('%A')} }}; "
            "%r = load %own[%m]"
        ),
        "memref.load* 1, memref.store* 2",
    ),
    "cell that escapes after the loop": (
        (
            f"{OWN} for %i to %c8 {{ store %x, %own[%i] }}; for %i to %n {{ "
            f"{BUMP.replace('%A', '%own')}; {CALL.format('%A')} }}; {CALL.format('%own')}; "
            "%r = load %own[%m]"
        ),
        "memref.load* 0, memref.store* 1",
    ),
    "division after a call": (
        f"for %i to %n {{ {CALL.format('%A')}; %v = divui %x, %divisor; store %v, %B[%i] }}",
        "divui* 1",
    ),
    "addresses that wrap onto each other": (
        (
            "%least = constant -9223372036854775808 : index; %e = addi %m, %least : index; "
            "%at = addi %e, %least : index; store %x, %A[%m]; store %y, %A[%at]; "
            "%r = load %A[%m]"
        ),
        "memref.store 1",
    ),
    "vector in memory": (
        (
            f"for %i to %n {{ %e = vector.load %A[%c2] : {VECTOR}; "
            f"%d = muli %e, %e : vector<2xi32>; vector.store %d, %A[%c2] : {VECTOR} }}"
        ),
        "vector.load* 0, vector.store* 0",
    ),
    "overlapping vectors": (
        (
            f"for %i to %n {{ %e = vector.load %A[%c2] : {VECTOR}; "
            f"vector.store %e, %A[%c3] : {VECTOR} }}"
        ),
        "vector.load* 1",
    ),
    "transfers": (
        (
            f"for %i to %n {{ %e = vector.transfer_read %A[%c2], %k0 : {VECTOR}; "
            "%d = muli %e, %e : vector<2xi32>; "
            "vector.transfer_write %d, %A[%c2] : vector<2xi32>, memref<8xi32> }"
        ),
        "vector.transfer_read* 0, vector.transfer_write* 0",
    ),
    "padded transfers": (
        (
            f"for %i to %n {{ %e = vector.transfer_read %A[%c7], %k3 : {VECTOR}; "
            "%d = vector.shuffle %e, %e [1, 0] : vector<2xi32>, vector<2xi32>; "
            "vector.transfer_write %d, %A[%c7] : vector<2xi32>, memref<8xi32> }"
        ),
        "vector.transfer_read* 1",
    ),
    "whole branch": (
        loop(
            "%v = if %c -> i32 { %d = divui %x, %divisor; yield %d : i32 } else { "
            "%e = muli %x, %y; yield %e : i32 }"
        ),
        "if* 0, divui* 0",
    ),
    "whole while": (loop(repeat("", "").replace("%i", "%k") + "; %v = int %end"), "while* 0"),
    "out of a forall": (
        forall(
            f"%z = slice %T[%c1]; {SQUARE}; %e = addi %q, %z : tensor<1xi32>", "write %e, %o[%i]"
        ),
        "tensor.extract_slice* 1",
    ),
    "out of a linalg body": (GENERIC, "muli* 0"),
    "forall that keeps its mapping": (
        forall(SQUARE, "write %q, %o[%i]", head="(%i) in (1)") + " {mapping = [#gpu.thread<x>]}",
        "forall 1",
    ),
    "forall with one of two dimensions left": (
        forall(SQUARE, "write %q, %o[%i]", head="(%j, %i) in (1, 4)"),
        "forall 1",
    ),
    "full tiles of a dynamic loop": (TILES.format("divsi", LEFT), "minsi 0"),
    "full tiles by affine.min": (
        TILES.format(
            "floordivsi", "%s = affine.min affine_map<(d0)[s0] -> (2, s0 - d0)>(%i)[%length]"
        ),
        "affine.min 0",
    ),
    "tiles that may be partial": (TILES.format("ceildivsi", LEFT), "minsi 1"),
    "splats": (
        (
            "%zeros = constant dense<0> : T; %twos = constant dense<2> : T; "
            "%e = addi %T, %zeros : T; %d = muli %twos, %twos : T; %t = xori %e, %d : T"
        ),
        "addi 0, muli 0",
    ),
    "tensor that starts as it goes on": (
        "%u = put %y, %T[%m]; %t = for %i to %n iter_args(%a = %u) -> T {"
        " %v = get %a[%i]; store %v, %B[%i]; %e = put %y, %T[%m]; yield %e : T }",
        "for= 0",
    ),
    "tensor of a while that never repeats": (
        WHILE_TENSOR.format(UPDATE).replace("%i, %n", "%i, %c0").replace("%t =", "%last =")
        + "; %z = get %last[%c7]; %s = addi %z, %x; %t = put %s, %last[%c7]",
        "while 0, tensor.insert 1",
    ),
    "unchanged through an inner loop": (
        carry("%v = for %j to %m iter_args(%inner = %a) -> i32 { yield %inner : i32 }; yield %v"),
        "for 0",
    ),
}
OUTSIDE = "func.func private @outside(memref<8xi32>, i32)\n"


def optimized(body, number=0, **options):
    return tilesat.optimize(OUTSIDE + shorthand.function(body, number), **options).mlir


@pytest.mark.parametrize("kind", KINDS)
def test_is_optimized(kind):
    body, wanted = KINDS[kind]
    assert shorthand.meets(optimized(body), wanted), optimized(body)


@pytest.mark.llvm
def test_computes_the_same():
    bodies = {n: body for n, (body, _) in enumerate(KINDS.values()) if "mapping" not in body}
    before = oracle.run({n: shorthand.function(body, n) for n, body in bodies.items()})
    after = oracle.run({n: optimized(body, n) for n, body in bodies.items()})
    assert {bodies[n]: after[n] for n in bodies if isinstance(after[n], Exception)} == {}
    assert [bodies[n] for n in bodies if oracle.difference(before[n], after[n], False)] == []


COPY = "for %i to %n { %e = load %B[%i]; %z = load %A[%m]; %s = addi %z, %e; store %s, %A[%m] }"


def test_arguments_overlap_unless_told_otherwise():
    assert shorthand.meets(optimized(COPY), "memref.store* 1")
    assert shorthand.meets(optimized(COPY, noalias=True), "memref.store* 0")
    marked = shorthand.function(COPY).replace(
        "%A: memref<8xi32>", "%A: memref<8xi32> {llvm.noalias}"
    )
    assert shorthand.meets(tilesat.optimize(marked).mlir, "memref.store* 0")


def test_what_blocked_a_promotion_is_reported():
    decisions = tilesat.optimize(shorthand.function(COPY)).report["decisions"]
    (what,) = [d["what"] for d in decisions if d.get("blocked") and d["round"] == "program"]
    assert re.search(
        r"memref.store stays in its loop, since memref.load at .*:\d+ may read.*noalias", what
    )


@pytest.mark.parametrize(("second", "loads"), [("%a", 1), ("%b", 0)])
def test_noalias_does_not_vouch_for_calls_in_the_module(second, loads):
    text = f"""
    func.func private @g(%p: memref<i32>, %q: memref<i32>, %x: i32, %y: i32) -> i32 {{
      memref.store %x, %p[] : memref<i32>
      memref.store %y, %q[] : memref<i32>
      %v = memref.load %p[] : memref<i32>
      return %v : i32
    }}
    func.func @f(%a: memref<i32>, %b: memref<i32>, %x: i32, %y: i32) -> i32 {{
      %v = call @g(%a, {second}, %x, %y) : (memref<i32>, memref<i32>, i32, i32) -> i32
      return %v : i32
    }}"""
    assert shorthand.census(tilesat.optimize(text, noalias=True).mlir)["memref.load"] == loads


def test_pure_calls_and_constant_globals_are_hoisted():
    symbols = """
    memref.global "private" constant @table : memref<8xi32> = dense<3>
    func.func private @square(%x: i32) -> i32 { %y = arith.muli %x, %x : i32 return %y : i32 }
    """
    body = loop(
        "%all = memref.get_global @table : memref<8xi32>; %e = load %all[%m]; "
        "%v = func.call @square(%e) : (i32) -> i32"
    )
    assert shorthand.meets(
        tilesat.optimize(symbols + shorthand.function(body)).mlir, "memref.load* 0, func.call* 0"
    )


def test_an_unknown_op_is_a_barrier_with_optimized_regions():
    inner = '%e = addi %y, %k0; "some.use"(%e) : (i32) -> ()'
    body = (
        f'store %x, %A[%m]; "some.region"() ({{ {inner} }}) {{note = "kept"}} : () '
        "-> (); %z = load %A[%m]; %r = muli %z, %k1"
    )
    text = tilesat.optimize(shorthand.function(body), allow_unregistered=True).mlir
    assert re.search(r'(?s)memref.store.*"some.use"\(%y\).*note = "kept".*memref.load', text)
    assert "arith." not in text


def test_blocks_of_a_function_are_optimized_one_by_one():
    body = f"%e = addi %y, %k0; cf.br ^next; ^next:; for %i to %n {{ {BUMP.replace('%y', '%e')} }}"
    assert shorthand.meets(optimized(body), f"{GONE}, addi 1, cf.br 1")


def test_attributes_and_locations_survive():
    body = (
        "scf.for %i = %c0 to %n step %c1 { "
        '%v = arith.muli %x, %y {mine = 1} : i32 loc("a.py":3:4); '
        "store %v, %B[%i] } {unroll = 2}"
    )
    assert re.search(
        r'(?s)muli %x, %y \{mine = 1.*loc\("a.py":3:4\).*scf.for.*\{unroll = 2', optimized(body)
    )


def test_a_masked_op_stays_under_its_mask():
    masked = (
        "%mask = vector.create_mask %i : vector<2xi1>;"
        "%both = vector.broadcast %x : i32 to vector<2xi32>;"
        "vector.mask %mask { vector.transfer_write %both, %A[%c0] {in_bounds = [true]}"
        " : vector<2xi32>, memref<8xi32> } : vector<2xi1>; %v = load %A[%c1]"
    )
    text = optimized(loop(masked))
    assert shorthand.meets(text, "vector.broadcast* 0, vector.transfer_write* 1, memref.load* 1")
    assert re.search(r"vector.mask %\w+ \{\s+vector.transfer_write", text)
