"""Long and deep programs, and limits."""

import os
import re
import subprocess
import sys

import numpy as np
import pytest

import tilesat
from tests.support import shorthand
from tests.support.random_programs.program import generate


def chain(length, link):
    steps = (
        link.replace("LAST", f"%v{i}").replace("NEXT", f"%v{i + 1}").replace("#", str(i))
        for i in range(length)
    )
    return shorthand.function(f"%v0 = muli %x, %y; {'; '.join(steps)}; %r = xori %v{length}, %y")


def largest_growth(text, **options):
    report = tilesat.optimize(text, **options).report
    assert report["stop_reason"] == "saturated"
    return max(report["growth"]["program"]), len(report["growth"]["program"])


@pytest.mark.parametrize(
    "link",
    [
        "NEXT = addi LAST, %k3",
        "NEXT = muli LAST, %y",
        (
            "NEXT = ori LAST, %k#; for %i to %n { %e = load %A[%m]; %s = addi %e, NEXT; "
            "store %s, %A[%m] }"
        ),
        (
            "NEXT = ori LAST, %k#; %p# = cmpi eq, NEXT, %y; if %p# { %e = load %A[%m]; "
            "%s = addi %e, %y; store %s, %A[%m] }"
        ),
        "NEXT = xori LAST, %k#",
        "%z# = ori %y, %k#; %p# = muli %x, %z#; NEXT = addi LAST, %p#",
    ],
)
def test_long_programs_grow_in_proportion(link):
    (small, _), (large, iterations) = (
        largest_growth(chain(50, link)),
        largest_growth(chain(200, link)),
    )
    assert large < 4.5 * small
    assert iterations < 40


def test_a_long_chain_of_constants_folds():
    assert shorthand.meets(tilesat.optimize(chain(300, "NEXT = addi LAST, %k3")).mlir, "addi 1")
    late = "store %k1, %A[%m]; %v0 = load %A[%m]"
    text = chain(300, "NEXT = muli LAST, %k3").replace(
        "%v0 = arith.muli %x, %y : i32", shorthand.expand(late).split("false\n")[-1]
    )
    assert shorthand.meets(tilesat.optimize(text).mlir, "muli 0")


def test_a_huge_splat_is_folded_without_being_expanded():
    type = "tensor<100000x100000xf32>"
    text = f"""func.func @f() -> {type} {{
      %a = arith.constant dense<1.5> : {type}
      %b = arith.addf %a, %a : {type}
      return %b : {type}
    }}"""
    assert "dense<3.000000e+00>" in tilesat.optimize(text).mlir


def nest(depth):
    opening = "".join(f"scf.for %i{d} = %c0 to %n step %c1 {{\n" for d in range(depth))
    body = shorthand.expand(
        "%p = muli %x, %x; %old = load %A[%c1]; %new = addi %old, %p; store %new, %A[%c1]"
    )
    constants = "%c0 = arith.constant 0 : index\n%c1 = arith.constant 1 : index\n"
    body = body[body.index("%p =") :]
    return (
        "func.func @f(%A: memref<8xi32>, %n: index, %x: i32) {\n"
        f"{constants}{opening}{body}\n{'}' * depth}\nreturn\n}}"
    )


def runs_right(candidate):
    kernel = candidate.compile()
    cells = [np.arange(8, dtype=np.int32) for _ in range(2)]
    for trips, array in enumerate(cells):
        kernel(array, trips, 5)
    return [array[1] for array in cells] == [1, 26]


def test_a_cell_leaves_a_deep_nest():
    assert runs_right(tilesat.optimize(nest(20)))
    lines = tilesat.optimize(nest(300), rules=["-raise-box", "-closed-form"]).mlir.splitlines()
    moved = [line for line in lines if re.search("muli|memref.load|memref.store", line)]
    assert [len(line) - len(line.lstrip()) for line in moved] == [6, 4, 6]


@pytest.mark.parametrize(
    ("limits", "reason"),
    [
        *(({"iterations": n}, "iteration limit") for n in (1, 2, 3)),
        ({"nodes": 10}, "node limit"),
        ({"seconds": 1e-9}, "time limit"),
    ],
)
def test_a_limit_is_reported_and_the_program_is_still_right(limits, reason):
    best = tilesat.optimize(nest(4), limits=limits)
    assert best.report["stop_reason"] == reason
    assert runs_right(best)


def test_the_same_bytes_in_another_process():
    text = generate(1).text + shorthand.function("%r = muli %x, %k4", 99)
    code = "import sys, tilesat; print(tilesat.optimize(sys.stdin.read()).mlir, end='')"
    tilesat.optimize(generate(2).text)  # what ran before must make no odds
    environment = {**os.environ, "PYTHONHASHSEED": "7"}
    other = subprocess.run(
        [sys.executable, "-c", code],
        input=text,
        text=True,
        capture_output=True,
        check=True,
        env=environment,
    )
    assert other.stdout == tilesat.optimize(text).mlir
