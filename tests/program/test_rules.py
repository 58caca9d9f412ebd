"""Each rule fires, holds back for each of its side conditions, and keeps results."""

import re
from functools import cache
from pathlib import Path

import pytest

import tilesat
from tests.program.rule_cases import CASES, IN_OTHER_TESTS
from tests.support import shorthand
from tests.support.random_programs import oracle
from tests.support.random_programs.compare import unshared
from tilesat.egraph.engine import rulebook
from tilesat.proofs.egglog import read_rules, written

PRIMITIVES = {"<", "<=", ">", "!=", "max", "&", "+", "-", "*"}
# These only bound growth, so that removing one makes nothing wrong. test_growth.py covers them.
BUDGETS = (["<", "times", 16], ["Regroups", "x"], ["Regroups", "y"])


def variables(expression, bound_only=False):
    if not isinstance(expression, list):
        return {expression} if re.fullmatch(r"[a-z][a-z-]*", str(expression)) else set()
    if bound_only and expression[0] in PRIMITIVES:
        return set()
    return set().union(*(variables(item, bound_only) for item in expression[1:]))


@cache
def definitions():
    """For each rule that can be switched: its facts, and what its actions need of them."""
    rules = [rule for source in rulebook.sources("program") for rule in read_rules(source.text)]
    return {
        rule.name: (rule.query, variables(["", *rule.actions]) & variables(["", *rule.query]))
        for rule in rules
        if rule.family not in rulebook.FIXED
    }


def mutants(rule):
    """For each side condition, the rule's other facts."""
    facts, needed = definitions()[rule]
    for fact in facts[1:]:
        rest = ["", *(other for other in facts if other is not fact)]
        if fact not in BUDGETS and needed | variables(rest) <= variables(rest, bound_only=True):
            yield written(fact), " ".join(map(written, rest[1:]))


def optimized(bodies, off, more=()):
    text = "".join(shorthand.function(body, number) for number, body in enumerate(bodies))
    return tilesat.optimize(text, rules=[*(f"-{name}" for name in off.split()), *more])


@cache
def fired(rule):
    return optimized([CASES[rule].fires], CASES[rule].off)


def test_every_rule_has_a_case():
    assert set(CASES) | IN_OTHER_TESTS == set(definitions())


@pytest.mark.parametrize("rule", CASES)
def test_fires(rule):
    case = CASES[rule]
    assert fired(rule).report["matches"][rule] > 0
    assert shorthand.meets(fired(rule).mlir, case.gives), fired(rule).mlir
    assert not shorthand.meets(optimized([case.fires], f"{case.off} {rule}").mlir, case.gives)


@pytest.mark.parametrize("rule", CASES)
def test_holds_back(rule, tmp_path):
    """It matches no near miss, yet would match one if any side condition were taken away."""
    case, probes = CASES[rule], dict(mutants(rule))
    if case.stays:
        assert shorthand.meets(optimized([case.stays[0]], case.off).mlir, case.stays[1])
    if case.misses or probes:
        path = tmp_path / "probes.egg"
        rules = (
            f'(rule ({facts}) () :ruleset probes :name "p{i}")'
            for i, facts in enumerate(probes.values())
        )
        path.write_text("\n".join(rules))
        matches = optimized(case.misses, case.off, [path]).report["matches"]
        assert matches[rule] == 0
        assert [fact for i, fact in enumerate(probes) if not matches[f"p{i}"]] == []


@pytest.mark.llvm
def test_computes_the_same():
    before, after, names = {}, {}, {}
    for rule, case in CASES.items():
        number = len(before)
        before[number], names[number] = unshared(shorthand.function(case.fires, number)), rule
        after[number] = fired(rule).mlir.replace("@kernel_0", f"@kernel_{number}")
    expected, got = oracle.run(before), oracle.run(after)
    assert {names[n]: got[n] for n in before if isinstance(got[n], Exception)} == {}
    assert [names[n] for n in before if oracle.difference(expected[n], got[n], False)] == []


@pytest.mark.llvm
def test_near_misses_compute_the_same():
    bodies = [body for case in CASES.values() for body in (*case.misses, *(case.stays or ())[:1])]
    text = optimized(bodies, "raise-box raise-scan").mlir  # a kernel has a function of its own
    functions = re.findall(r"(?ms)^  func\.func .*?^  \}$", text)
    before = oracle.run(
        {number: shorthand.function(body, number) for number, body in enumerate(bodies)}
    )
    after = oracle.run(dict(enumerate(functions)))
    assert {bodies[n]: after[n] for n in before if isinstance(after[n], Exception)} == {}
    assert [bodies[n] for n in before if oracle.difference(before[n], after[n], False)] == []


def test_the_manual_lists_every_rule():
    page = (Path(__file__).parents[2] / "docs" / "rules.md").read_text("utf-8")
    table = page[page.index("## The families") : page.index("## What a program")]
    listed = [
        name
        for row in table.splitlines()
        for name in re.findall("`(.*?)`", "".join(row.split("|")[3:]))
    ]
    assert sorted(listed) == sorted(definitions())
