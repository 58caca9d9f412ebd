"""Buffers that loops and branches pass around."""

import numpy as np
import pytest

import tilesat
from tilesat.analysis.aliases import Aliases
from tilesat.ir.reading import parse

M = "memref<4xi32>"


def swapping(yielded):
    return f"""
func.func @kernel(%a: {M}, %b: {M}, %c: {M}, %n: index, %flag: i1) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %first, %second = scf.for %t = %c0 to %n step %c1 iter_args(%old = %a, %new = %b) -> ({M}, {M}) {{
    %view = memref.cast %new : {M} to memref<?xi32>
    %either = arith.select %flag, %old, %c : {M}
    scf.for %i = %c0 to %c4 step %c1 {{
      %x = memref.load %old[%c0] : {M}
      %y = arith.addi %x, %x : i32
      memref.store %y, %view[%i] : memref<?xi32>
    }}
    scf.yield {yielded} : {M}, {M}
  }}
  return
}}"""


@pytest.mark.parametrize(
    ("yielded", "first", "second", "expected"),
    [
        ("%new, %old", "old", "new", False),
        ("%new, %old", "old", "view", False),
        ("%new, %old", "either", "view", False),
        ("%new, %old", "first", "second", False),
        ("%new, %old", "old", "c", False),
        ("%new, %old", "old", "b", True),
        ("%new, %old", "either", "c", True),
        ("%new, %old", "old", "second", True),
        ("%new, %new", "old", "new", True),
        ("%new, %either", "old", "new", True),
    ],
)
def test_two_values_are_followed_back_together(yielded, first, second, expected):
    module = parse(swapping(yielded))
    blocks = [b for op in module.walk() for region in op.regions for b in region.blocks]
    values = [v for b in blocks for v in (*b.args, *(r for op in b.ops for r in op.results))]
    named = {value.name_hint: value for value in values}
    assert Aliases(noalias=True).may_alias(named[first], named[second]) == expected
    assert Aliases(noalias=True).may_alias(named[second], named[first]) == expected
    assert Aliases(noalias=False).may_alias(named[first], named[second])


@pytest.mark.parametrize(("yielded", "hoisted"), [("%new, %old", True), ("%new, %new", False)])
def test_a_load_leaves_a_loop_that_writes_the_other_of_two_swapped_buffers(yielded, hoisted):
    best = tilesat.optimize(swapping(yielded), noalias=True)
    assert (best.mlir.index("memref.load") < best.mlir.rindex("scf.for")) == hoisted
    a, b, c = (np.arange(1, 5, dtype=np.int32) * k for k in (1, 10, 100))
    expected = old, new = a.copy(), b.copy()
    for _ in range(3):
        for i in range(4):
            new[i] = 2 * old[0]
        old, new = (new, old) if hoisted else (new, new)
    best.compile()(a, b, c, 3, True)
    np.testing.assert_array_equal([a, b], expected)
