"""Each rule of the `nests` graph fires, holds back, and computes the same; families switch off."""

import re

import numpy as np
import pytest

from tests.support.structured_ops import (
    COPY,
    SUM,
    einsum,
    matmul,
    results,
    same_bits,
    scheduled,
    schedules_of,
    tiny_target,
    with_packed,
)
from tilesat.extract.nests.nest import Loop, Pack
from tilesat.ir.printing import to_text
from tilesat.ir.reading import read

INTEGER_SUM = "%r = arith.addi %a1, %a0 : T"
MATMUL = matmul(37, 43, 29)
PANELS = {"prefetch": True, "pack.in1": "l2", "registers.order": "d1,d0"}

# rule: a program, options and pins under which it makes the nest, and what it leaves in the text
FIRES = {
    "tile-for-cache": (MATMUL, {}, {"l1.d2": 8}, "step %c8"),
    "tile-for-registers": (MATMUL, {}, {}, "scf.for"),
    "interchange-loops": (MATMUL, {}, {"l1.order": "d2,d1,d0", "l1.d0": 16, "l1.d2": 8}, "for"),
    "unroll-and-jam": (MATMUL, {"rules": ("-vectorize",)}, {}, "-> (f32, f32, f32"),
    "vectorize-parallel": (MATMUL, {}, {}, "vector.broadcast"),
    "vectorize-reduction": (
        einsum("i,j->i", INTEGER_SUM, "i32", i=5, j=301),
        {},
        {},
        "vector.reduction <add>",
    ),
    "transpose-in-registers": (einsum("j,i->i,j", COPY, i=35, j=41), {}, {}, "vector.shuffle"),
    "mask-leftover": (MATMUL, {}, {"leftover": "masked"}, "vector.maskedstore"),
    "pack-operand": (MATMUL, {}, {"pack.in1": "l1"}, "memref.alloc"),
    "prepack-constant": (MATMUL, {"constants": [1]}, {}, "x29x"),
    "prefetch-ahead": (matmul(70, 150, 50), {}, PANELS, "memref.prefetch"),
    "split-across-threads": (MATMUL, {"threads": 2}, {"parallel": "d0"}, "scf.forall"),
    "split-two-loops-across-threads": (
        matmul(37, 70, 29),
        {"threads": 4},
        {"parallel": "d0,d1"},
        "scf.forall",
    ),
}

# rule: a program and options under which it must not match
HOLDS_BACK = {
    "tile-for-cache": (einsum("i,j->i,j", COPY, i=500, j=500), {}),  # nothing is read twice
    "tile-for-registers": (einsum("i->", SUM, i=100), {}),
    "interchange-loops": (einsum("i->i", COPY, i=100), {}),
    "vectorize-parallel": (einsum("i->", SUM, i=100), {"fast_math": True}),
    "vectorize-reduction": (einsum("i,j->i", SUM, i=5, j=301), {}),
    "transpose-in-registers": (einsum("i,j->i,j", COPY, i=35, j=41), {}),
    "mask-leftover": (matmul(32, 32, 32), {}),
    "pack-operand": (einsum("i,j;j->i", i=64, j=64), {}),  # the matrix is read once
    "prepack-constant": (einsum("i,j;j->i", i=64, j=64), {"constants": [1]}),  # only a vector
    "prefetch-ahead": (matmul(64, 64, 64), {}),  # it all fits in L2
    "split-across-threads": (einsum("i->", SUM, i=10**6), {"threads": 2, "fast_math": True}),
}


@pytest.mark.parametrize("rule", FIRES)
def test_a_rule_fires_and_keeps_every_bit(rule, tmp_path):
    program, options, pins, trace = FIRES[rule]
    schedules = schedules_of(
        program.text, target=tiny_target(tmp_path, "avx2"), trace=True, **options
    )
    schedule = schedules.best(pins)
    module = scheduled(program.text, schedule)
    assert rule in schedule.rules
    assert trace in to_text(module)
    want = results(read(program.text), program.arrays)
    assert same_bits(results(module, with_packed(program.arrays, schedule), 2)[: len(want)], want)


@pytest.mark.parametrize("rule", HOLDS_BACK)
def test_a_rule_holds_back(rule):
    program, options = HOLDS_BACK[rule]
    assert schedules_of(program.text, **options).graph.saturation.matches[rule] == 0


def test_every_rule_is_tested():
    assert set(schedules_of(MATMUL.text).graph.saturation.matches) == set(FIRES)


def test_an_ordered_reduction_is_cut_only_along_its_outermost_dim():
    text = einsum("i,j,k;j,k->i", i=64, j=32, k=512).text

    def cut(**options):
        return {name[3:] for name in schedules_of(text, **options).knobs if name[:4] == "l1.d"}

    assert cut() == {"d0", "d1"}
    assert cut(fast_math=True) == {"d0", "d2"}


def test_an_op_own_flags_allow_what_fast_math_does():
    body = "%p = arith.mulf %a0, %a1 fastmath<{0}> : T\n%r = arith.addf %a2, %p fastmath<{0}> : T"
    found = {}
    for flags in ("none", "contract", "reassoc"):
        text = einsum("i;i->", body.format(flags), i=1000).text
        output = to_text(scheduled(text, schedules_of(text).best({})))
        found[flags] = (".fma" in output, "vector.reduction" in output)
    assert found == {"none": (False, False), "contract": (True, False), "reassoc": (False, True)}


def optimizations(schedule):
    nest = schedule.nest
    loops = [step for step in nest.steps if isinstance(step, Loop)]
    found = {
        "tile": any(loop.level in (1, 2) for loop in loops),
        "interchange": loops != sorted(loops, key=lambda loop: (loop.level, loop.dim)),
        "vectorize": nest.tile.vector is not None,
        "pack": any(isinstance(step, Pack) for step in nest.steps),
        "prefetch": bool(nest.prefetched),
        "parallel": any(loop.is_parallel for loop in loops),
    }
    return {family for family, is_used in found.items() if is_used}


LARGE = einsum("k,m;k,n->m,n", k=4096, m=4096, n=4096).text

# family: the knobs that are its own, and of their choices the one that does without it
WITHOUT = {
    "tile": (r"l[12]\.d\d", lambda choices: 0),
    "interchange": (r".*\.order", min),
    "vectorize": ("registers", lambda choices: next(c for c in choices if "v" not in c)),
    "pack": (r"pack\..*", lambda choices: "none"),
    "prefetch": ("prefetch", lambda choices: False),
    "parallel": ("parallel", lambda choices: "none"),
}


@pytest.fixture(scope="module")
def full():
    return schedules_of(LARGE, fast_math=True, threads=2)


@pytest.mark.parametrize("family", WITHOUT)
def test_turning_a_family_off_loses_exactly_that_optimization(family, full):
    """What is left is as good as the best of the full space that does without it."""
    pattern, plain = WITHOUT[family]
    pins = {name: plain(full.knobs[name]) for name in full.knobs if re.fullmatch(pattern, name)}
    best = schedules_of(LARGE, fast_math=True, threads=2, rules=(f"-{family}",)).best({})
    assert family in optimizations(full.best({})) - optimizations(best)
    assert best.cost == pytest.approx(full.best(pins).cost)
    assert best.cost > full.best({}).cost


@pytest.mark.parametrize("rules", [("-all",), ("-registers",)])
def test_without_register_tiles_the_op_is_left_alone(rules):
    schedules = schedules_of(matmul(200, 200, 200).text, rules=rules)
    assert schedules.best({}).is_untouched
    assert schedules.knobs == {}


def test_fast_math_stays_close_to_numpy():
    program = matmul(70, 45, 133)
    module = scheduled(program.text, schedules_of(program.text, fast_math=True).best({}))
    a, b, c = program.arrays
    assert "vector.fma" in to_text(module)
    np.testing.assert_allclose(results(module, program.arrays)[2], c + a @ b, atol=1e-4)
