"""What the `program` round writes survives MLIR's bufferization."""

import pytest

import tilesat
from tests.support import shorthand
from tests.support.random_programs import oracle

# The tensor that the loop goes round with is invariant, and so is hoisted.
RESTARTS = (
    "%end, %r = scf.while (%i = %c0, %a = %T, %sum = %x) : (index, T, i32) -> (index, i32) {"
    " %u = put %sum, %a[%i]; %seen = get %u[%c1];"
    "%more = addi %sum, %seen; %go = cmpi slt, %i, %c7 : index;"
    "scf.condition(%go) %i, %more : index, i32 } do { ^bb0(%j: index, %s: i32):;"
    "%next = addi %j, %c1 : index; %p = muli %y, %y; %fresh = tensor.splat %p : T;"
    "yield %next, %fresh, %s : index, T, i32 }"
)
# The two slices are merged.
CROSSES = (
    "%t, %u = scf.forall (%i) in (8) shared_outs(%o = %T, %p = %T) -> (T, T) {"
    " %old = slice %p[%i]; %again = slice %p[%i]; %ys = tensor.splat %y : tensor<1xi32>;"
    "%new = addi %again, %ys : tensor<1xi32>; %at = subi %c7, %i : index;"
    "scf.forall.in_parallel { write %new, %p[%i]; write %old, %o[%at] } }; %r = get %u[%m]"
)


@pytest.mark.llvm
@pytest.mark.parametrize("body", [RESTARTS, CROSSES], ids=["while", "forall"])
def test_a_tensor_that_would_be_overwritten_is_copied(body):
    text = shorthand.function(body)
    optimized = tilesat.optimize(text).mlir
    assert shorthand.meets(optimized, "bufferization.alloc_tensor* 1")
    before, after = (oracle.run({0: program})[0] for program in (text, optimized))
    assert oracle.difference(before, after, noalias=False) is None
