"""The extractors against brute force, and through the options."""

import itertools
import random
from types import SimpleNamespace

import highspy
import pytest

import tilesat
from tests.support import shorthand
from tests.support.random_programs import oracle
from tests.support.random_programs.program import generate
from tilesat.extract.program.cycles import untangle
from tilesat.extract.program.greedy import greedy
from tilesat.extract.program.ilp import ilp
from tilesat.extract.program.problem import Node, Problem


def node(cost, children=(), carried=(), is_input=True):
    return Node("N", cost, tuple(children), tuple(carried), SimpleNamespace(is_input=is_input))


def random_problem(seed, size=7):
    rng = random.Random(seed)

    def some(among, most):
        return rng.sample(range(among), min(among, rng.randint(0, most)))

    classes = [
        [
            node(rng.randint(0, 9), some(at, 2), some(size, rng.random() < 0.3))
            for _ in range(rng.randint(1, 3))
        ]
        for at in range(size)
    ]
    return Problem(classes, [size - 1, size - 2])


@pytest.mark.parametrize("seed", range(40))
def test_ilp_is_exact_and_greedy_is_no_worse_than_the_input(seed):
    problem = random_problem(seed)
    choices = itertools.product(*(range(len(nodes)) for nodes in problem.classes))
    least, start = min(map(problem.cost, choices)), greedy(problem)
    exact, is_optimal = ilp(problem, start, 10)
    assert is_optimal
    assert least == problem.cost(exact) <= problem.cost(start) <= problem.cost([0] * len(start))


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize(("unit", "huge"), [(1, 1e20), (1e-12, 1e-12), (1e-9, 1e20)])
@pytest.mark.parametrize("is_avoidable", [True, False])
def test_ilp_is_exact_whatever_the_scale_of_the_prices(seed, unit, huge, is_avoidable):
    plain = random_problem(seed)
    classes = [[n._replace(cost=n.cost * unit) for n in nodes] for nodes in plain.classes]
    scaled = Problem([*classes, [node(huge), node(0 if is_avoidable else huge)]], [*plain.roots, 7])
    choices = itertools.product(*(range(len(nodes)) for nodes in plain.classes))
    exact, is_optimal = ilp(scaled, [0] * 8, 10)
    assert is_optimal
    assert plain.cost(exact) == min(map(plain.cost, choices))


def test_ilp_and_a_users_own_solves_do_not_disturb_each_other():
    def solve_on_two_threads():
        solver = highspy.Highs()
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("threads", 2)
        solver.addVar(0, 1)
        return solver.run()

    problem = random_problem(0)
    for _ in range(2):
        assert ilp(problem, [0] * 7, 10)[1]
        assert solve_on_two_threads() == highspy.HighsStatus.kOk


def test_a_shared_value_counts_once():
    """Factoring pays only while nothing else needs the products."""
    products = "%z = load %A[%m]; %p = muli %x, %y; %q = muli %x, %z; %r = addi %p, %q"
    alone, shared = (
        tilesat.optimize(shorthand.function(products + more)).mlir
        for more in ("", "; store %p, %B[%c0]; store %q, %B[%c1]")
    )
    assert shorthand.meets(alone, "muli 1")
    assert shorthand.meets(shared, "muli 2, addi 1")


def test_a_cycle_loses_the_node_that_closes_it():
    found = {7: [node(1, [3]), node(0, [7])], 3: [node(1), node(0, [7]), node(0, [9])], 9: []}
    assert untangle(found) == [3, 7]
    assert found == {7: [node(1, [3])], 3: [node(1)]}


def test_ilp_reports_how_far_the_default_is():
    report = tilesat.optimize(generate(3).text, extractor="ilp").report
    (row,) = next(d["table"] for d in report["decisions"] if d["at"] == "extraction")
    assert row["optimal"]
    assert row["gap"] == pytest.approx(row["greedy"] / row["ilp"] - 1)
    assert row["gap"] >= 0


def test_a_bad_choice_is_an_error():
    with pytest.raises(tilesat.InputError, match="the extractor chose node 5 of class 0"):
        tilesat.optimize(generate(3).text, extractor=lambda problem: [5] * len(problem.classes))


@pytest.mark.llvm
def test_any_choice_at_all_is_a_correct_program(monkeypatch):
    monkeypatch.setattr("tilesat.lowering.program.passes.is_better", lambda before, after: True)
    rng = random.Random(0)

    def anything(problem):
        return [rng.randrange(len(nodes)) for nodes in problem.classes]

    texts = {seed: generate(seed).text for seed in range(1000, 1025)}
    before = oracle.run(texts)
    after = oracle.run(
        {seed: tilesat.optimize(text, extractor=anything).mlir for seed, text in texts.items()}
    )
    assert {seed: result for seed, result in after.items() if isinstance(result, Exception)} == {}
    assert [seed for seed in texts if oracle.difference(before[seed], after[seed], False)] == []
