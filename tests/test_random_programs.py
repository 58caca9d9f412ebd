"""Random programs compute the same after `optimize`.

For a long run: python -m tests.support.random_programs --count 20000
"""

import re
from itertools import islice, product

import pytest

from tests.support.pairs import pair
from tests.support.random_programs.compare import Failure, Optimizer, compare, shrink
from tests.support.random_programs.program import generate

pytestmark = pytest.mark.llvm


@pytest.mark.parametrize("first", range(0, 40, 20))
def test_random_programs_keep_their_results(first):
    failures = compare([generate(seed) for seed in range(first, first + 20)], Optimizer())
    assert not failures, "\n".join(map(str, failures))


USERS_RULES = [
    "subi(a, b) -> addi(a, addi(xori(b, -1), 1))",
    "ori(a, b) -> addi(xori(a, b), andi(a, b))",
    "divsi(a, b) -> divui(a, b) if cmpi.sge(ori(a, b), 0)",
    "remsi(a, b) -> addi(a, muli(muli(divsi(a, b), b), -1))",
    "remui(a, b) -> addi(a, muli(muli(divui(a, b), b), -1))",
    "minsi(a, b) -> select(cmpi.slt(a, b), a, b)",
    "maxsi(a, b) -> a if cmpi.sge(a, b)",
]


def with_users_rules(seeds):
    """Their left sides cost so much that each is taken, in loops and branches and under guards."""

    def cost(name, details, cycles):
        return cycles + 500 * any(rule.startswith(name[6:] + "(") for rule in USERS_RULES)

    typed = product(USERS_RULES, ("i32", "index"))
    rules = "".join(pair(rule, type, f"mine{n}") for n, (rule, type) in enumerate(typed))
    optimizer = Optimizer({"rules": [rules], "cost": cost})
    return compare(list(map(generate, seeds)), optimizer), optimizer.matches


def test_random_programs_keep_their_results_under_a_users_rules():
    failures, matches = with_users_rules(range(40, 52))
    assert not failures, "\n".join(map(str, failures))
    assert sum(count > 0 for name, count in matches.items() if name.startswith("mine")) >= 4


def before_the_body(lines):
    """An optimizer that runs these lines first, whatever guards them."""

    def optimize(program):
        return re.sub(r"(func.func @kernel.*\n)", rf"\1{lines}\n", program.text)

    return optimize


@pytest.mark.parametrize(
    "speculated",
    [
        "%s = memref.load %A[%far] : memref<8xi32>",
        "%z = arith.constant 0 : index\n"
        "%s = memref.load %D[%z] : memref<?xi32, strided<[1], offset: ?>>",
        "%s = arith.divsi %x, %divisor : i32",
    ],
)
def test_a_speculated_trap_is_caught(speculated):
    optimize = before_the_body(f"{speculated}\nmemref.store %s, %B[%m] : memref<8xi32>")
    (failure,) = compare([generate(1)], optimize)
    assert failure.kind == "RunFailed"


def test_arguments_overlap_unless_the_program_is_noalias():
    swap_back = before_the_body("""
        %old.a = memref.load %A[%m] : memref<8xi32>
        memref.store %x, %A[%m] : memref<8xi32>
        %old.b = memref.load %B[%m] : memref<8xi32>
        memref.store %old.a, %A[%m] : memref<8xi32>
        memref.store %old.b, %B[%m] : memref<8xi32>""")
    failures = compare([generate(0), generate(1)], swap_back)
    assert [failure.program.noalias for failure in failures] == [False]


def programs_with(name, count):
    return list(islice((p for p in map(generate, range(5000)) if name in p.text), count))


def test_a_wrong_result_is_caught():
    programs = programs_with("arith.subi", 6)
    failures = compare(programs, lambda program: program.text.replace("arith.subi", "arith.addi"))
    assert [failure.kind for failure in failures].count("wrong result") >= 3


def test_shrinking_keeps_the_failure_and_adds_no_undefined_behaviour():
    def check(programs):
        return [Failure(p, "divides", "") for p in programs if "arith.divsi" in p.text]

    failures = check(programs_with("arith.divsi", 6))
    small = [shrink(failure, check).program for failure in failures]
    assert len(check(small)) == 6
    before, after = (
        sum(program.text.count("\n") for program in programs)
        for programs in ([failure.program for failure in failures], small)
    )
    assert after < before / 2
    assert compare(small, lambda program: program.text) == []
