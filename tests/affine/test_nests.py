"""Reordered loop nests give the bits of the same loops in Python."""

# ruff: noqa: B006
import numpy as np
import pytest

import tilesat
from benchmarks.nests import NESTS, Nest
from tests.support import random_nests
from tests.support.tensors import rules_behind, traced
from tilesat.egraph.affine import solver


def text_of(function, is_dynamic=True):
    return Nest(function, is_dynamic).mlir()


def assert_runs_as_python(function, candidate, size=29):
    nest = Nest(function, True)
    nest.sizes = {name: size if name == "n" else 7 for name in nest.sizes}
    got, want = nest.arrays(), nest.arrays()
    candidate.compile()(*nest.sizes.values(), *got)
    function(*nest.sizes.values(), *want)
    assert all(map(np.array_equal, got, want))


def reasons(candidate):
    return " ".join(each["what"] for each in candidate.report["decisions"] if each.get("blocked"))


@pytest.mark.parametrize(
    ("name", "rule", "threads"),
    [
        ("syrk", "tile-triangle", 1),
        ("cholesky", "raise-box", 1),
        ("covariance", "distribute-loops", 2),
        ("floyd_warshall", "split-index-set", 1),
        ("jacobi_2d", "tile-skewed-loop", 1),
        ("gauss_seidel", "skew-loop", 1),
    ],
)
def test_a_classic_nest_on_small_tiles(name, rule, threads):
    text, options = text_of(NESTS[name]), {"target": "avx2", "threads": threads, "expect": 2000}
    best = traced(text, **options)
    assert rule in rules_behind(best)
    tiles = {knob: 6 for knob in best.config if knob.startswith("nest.tile")}
    assert_runs_as_python(NESTS[name], tilesat.explore(text, **options).best(tiles))


def by_rows(n=700, A=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for j in range(i + 1):
            for k in range(n):
                C[i][j] += A[i][k] * A[j][k]


def by_columns(n=700, A=["n", "n"], C=["n", "n"]):
    for k in range(n):
        for j in range(n):
            for i in range(j, n):
                C[i][j] += A[i][k] * A[j][k]


def whole_square(n=700, A=["n", "n"], C=["n", "n"]):
    for i in range(n):
        for j in range(n):
            for k in range(n):
                C[i][j] += A[i][k] * A[j][k]


@pytest.mark.parametrize("function", [by_rows, by_columns])
def test_a_triangle_as_written_costs_half_of_its_square(function):
    triangle, square = (
        tilesat.optimize(text_of(each, False), rules=["-all"]).report["cost_before"]
        for each in (function, whole_square)
    )
    assert triangle == pytest.approx(square / 2, rel=0.05)


def test_the_order_of_the_loops_as_written_does_not_matter():
    one, other = (
        tilesat.optimize(text_of(function, False), target="avx2", noalias=True)
        for function in (by_rows, by_columns)
    )
    assert one.cost == pytest.approx(other.cost, rel=0.05)


@pytest.mark.parametrize("name", ["syr2k", "trmm", "covariance", "triangular_solve"])
def test_a_sum_that_may_overlap_its_terms_costs_no_more(name):
    text = text_of(NESTS[name], False)
    apart, unknown = (tilesat.optimize(text, target="avx2", noalias=n) for n in (True, False))
    assert unknown.cost < 1.05 * apart.cost
    assert_runs_as_python(NESTS[name], tilesat.optimize(text_of(NESTS[name]), target="avx2"))


@pytest.mark.parametrize("family", ["loop-tiling", "loop-bodies"])
def test_turning_a_family_off_loses_its_gain(family):
    on, off = (
        tilesat.optimize(text_of(by_rows, False), target="avx2", rules=rules)
        for rules in ([], [f"-{family}"])
    )
    assert on.cost < 0.6 * off.cost


def test_overlapping_arguments_get_the_plain_loops():
    got = np.random.default_rng(0).random((30, 30)) / 64
    want, best = got.copy(), tilesat.optimize(text_of(by_rows), target="avx2")
    assert best.config["nest.reorder"]
    best.compile()(30, got, got)
    by_rows(30, want, want)
    assert np.array_equal(got, want)


def sweeps(n=300, A=["n", "n"], X=["n", "n"], P=["n", "n"]):
    for i in range(n):
        for j in range(2, n):
            P[i][j] = 1.0 / (4.0 - P[i][j - 1])
            X[i][j] = (A[i][j] + X[i][j - 1]) * P[i][j] - 0.25 * X[i][j - 2]
        for j in range(1, n):
            A[i][n - 1 - j] = X[i][n - 1 - j] - P[i][n - 1 - j] * A[i][n - j]


@pytest.mark.parametrize("target", ["avx2", "avx512"])
def test_a_recurrence_along_rows_is_carried_in_registers_across_them(target):
    best = traced(text_of(sweeps), target=target, expect=300)
    assert {"raise-scan", "transpose-in-registers"} <= rules_behind(best)
    without = tilesat.optimize(text_of(sweeps), target=target, expect=300, rules=["-raise-scan"])
    assert best.cost < without.cost
    for size in (1, 2, 16, 29):
        assert_runs_as_python(sweeps, best, size)


def relaxed(n=1024, A=["n", "n"], B=["n", "n"]):
    for i in range(n):
        for j in range(1, n - 1):
            B[i][j] = (B[i][j - 1] + B[i][j + 1]) * 0.25 + A[i][j]


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_no_inner_loop_walks_down_more_rows_than_l1_has_ways(is_dynamic):
    config = tilesat.optimize(text_of(relaxed, is_dynamic), target="avx2", noalias=True).config
    assert not config["nest.reorder"] or config["nest.tile1"] <= 8


def chained(n=700, a=["n"], B=["n", "n"]):
    for i in range(n):
        for j in range(n):
            a[0] = a[0] * B[i][j] + a[j]


def test_the_accesses_that_forbid_a_change_are_named():
    best = tilesat.optimize(text_of(chained, False), target="avx2", noalias=True)
    assert not best.config["nest.reorder"]
    assert "memref.store of line" in reasons(best)
    assert "memref.load of line" in reasons(best)


def test_a_nest_that_is_too_hard_is_left_alone(monkeypatch):
    monkeypatch.setattr(solver, "_MOST_OPERATIONS", 100)
    best = tilesat.optimize(text_of(NESTS["lu"]), target="avx2")
    assert "take too long" in reasons(best)
    assert_runs_as_python(NESTS["lu"], best)


@pytest.mark.parametrize("seeds", [range(2, 10), range(10, 18), range(9, 99, 10), [520]], ids=str)
def test_random_members_of_random_nests(seeds):
    configs = [random_nests.check(seed).config for seed in seeds]
    assert any(value is True for config in configs for value in config.values())
