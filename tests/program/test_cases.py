"""The programs of tests/cases: each keeps its results on LLVM, and gains what it is meant to."""

import json
from pathlib import Path

import pytest

import tilesat
from tests.support import run_main
from tests.support.shorthand import LOOPS
from tilesat.ir.reading import read

FAMILIES = ("hoist", "forall", "arith")
CASES = [
    path
    for name in FAMILIES
    for path in sorted((Path(__file__).parents[1] / "cases" / name).glob("*.mlir"))
]


def counters(text):
    """What a COUNT line may call. A name is exact, or a prefix if it is empty or ends in a dot."""
    (kernel,) = [op for op in read(text).ops if op.sym_name.data == "kernel"]

    def depth(op):
        return 0 if op is kernel else depth(op.parent_op()) + (op.parent_op().name in LOOPS)

    def named(name):
        return [
            op
            for op in kernel.body.walk()
            if op.name == name or (name[-1:] in "." and op.name.startswith(name))
        ]

    return {
        "ops": lambda name: len(named(name)),
        "looped": lambda name, least=1: sum(depth(op) >= least for op in named(name)),
        "results": lambda name: sum(len(op.results) for op in named(name)),
    }


@pytest.mark.llvm
@pytest.mark.parametrize("path", CASES, ids=lambda path: path.stem)
def test_case(path):
    text, optimized = path.read_text(), tilesat.optimize(path).mlir
    assert run_main.run(optimized) == json.loads(run_main.header(text, "EXPECT"))
    if count := run_main.header(text, "COUNT"):
        assert eval(count, counters(optimized)), run_main.header(text, "WANT")
