"""Switching a family off loses its optimization and no other."""

import pytest

import tilesat
from tests.program.rule_cases import OTHER, SQUARE, forall
from tests.support import shorthand

EVERYTHING = "; ".join(
    [
        (
            "for %i to %n { %p = muli %x, %y; %old = load %A[%m]; %new = xori %old, %p; "
            "store %new, %A[%m] }"
        ),
        (
            "%d1 = sitofp %x : i32 to f32; memref.store %d1, %F[%m] : memref<8xf32>; "
            "%g = memref.load %F[%m] : memref<8xf32>"
        ),
        (
            "%z1, %dead = for %i to %n iter_args(%a = %x, %a2 = %y) -> (i32, i32) { "
            "%p = subi %k3, %a; %q = shli %a2, %k1; yield %p, %q : i32, i32 }"
        ),
        "%z2 = select %true, %z1, %y; %r = ori %z2, %k0",
        forall(SQUARE + OTHER, "write %d, %p[%i]; write %q, %o[%i]"),
    ]
)
GAINS = {
    "hoist": "muli* 1",  # the forall's own is left
    "promote": "memref.store* 0",
    "forward": "memref.load 1",
    "loops": "shli 0",
    "branches": "select 0",
    "arithmetic": "ori 0",
    "forall": "forall= 1",
}


def gained(rules):
    text = tilesat.optimize(shorthand.function(EVERYTHING), rules=rules).mlir
    return {family for family, wanted in GAINS.items() if shorthand.meets(text, wanted)}


def test_all_and_none():
    assert gained([]) == set(GAINS)
    assert gained(["-all"]) == set()


@pytest.mark.parametrize("family", GAINS)
def test_one_family_off(family):
    # The value that a promoted cell carries round is found by forwarding its store.
    also = {"forward": {"promote"}}.get(family, set())
    assert gained([f"-{family}"]) == set(GAINS) - {family} - also
