"""The integer rules and folds, on every i4, against LLVM running the program as it was written."""

import re
from itertools import product

import numpy as np
import pytest
from xdsl.dialects.builtin import IntegerType

import tilesat
from tests.program.rule_cases import BRANCHES, INTEGERS
from tests.support import mlir_run, shorthand
from tilesat.egraph.program.folding import fold

pytestmark = pytest.mark.llvm
VALUES = range(-8, 8)
PLAIN = "addi subi muli andi ori xori minsi maxsi minui maxui"
SHIFTS, DIVISIONS = "shli shrsi shrui", "divsi divui remsi remui floordivsi ceildivsi ceildivui"
COMPARISONS = [f"cmpi {p}," for p in "eq ne slt sle sgt sge ult ule ugt uge".split()]  # noqa: SIM905


def constant(c):
    return f"%k{c}".replace("-", "m")


def with_constants():
    """(op, c) for each op and each right operand for which it is always defined."""
    yield from product([*PLAIN.split(), *COMPARISONS], VALUES)
    yield from product(SHIFTS.split(), range(4))
    yield from ((op, c) for op, c in product(DIVISIONS.split(), VALUES) if c not in (0, -1))


def statement(op, a, b):
    if op.startswith("cmpi"):
        return f"%p = {op} {a}, {b}; %r = extsi %p : i1 to i32"
    return f"%r = {op} {a}, {b}"


def table(bodies, variables):
    """A function that stores each body's `%r` for all values of the variables, and its argument."""
    shape = (len(bodies), *[16] * len(variables))
    type = f"memref<{'x'.join(map(str, shape))}xi8>"
    indices = "".join(f", %at{name}" for name in variables)
    lines = [f"func.func @f(%out: {type}) {{"]
    for name in variables:
        lines += [
            f"affine.for %at{name} = 0 to 16 {{",
            f"%{name} = arith.index_cast %at{name} : index to i4",
        ]
    if "z" in variables:
        lines.append("%c = arith.trunci %z : i4 to i1")
    for number, body in enumerate(bodies):
        text = shorthand.expand(body).replace("i32", "i4") + "\n%wide = arith.extsi %r : i4 to i8"
        text = re.sub(r"%(?![xyzc]\b)(\w+)", rf"%\1.{number}", text)
        lines += [text, f"affine.store %wide.{number}, %out[{number}{indices}] : {type}"]
    return "\n".join([*lines, "}" * len(variables), "return", "}"]), np.zeros(shape, np.int8)


def results(bodies, variables):
    text, out = table(bodies, variables)
    best = tilesat.optimize(text)
    before, after = (
        mlir_run.run(program, "f", [out], opt=0)[1][0] for program in (text, best.mlir)
    )
    assert [
        body for body, *pair in zip(bodies, before, after, strict=True) if not np.array_equal(*pair)
    ] == []
    return before, best.report["matches"]


def test_ops_with_a_constant_and_their_folds():
    pairs = list(with_constants())
    bodies = [statement(op, "%x", constant(c)) for op, c in pairs]
    for op in (*PLAIN.split(), *COMPARISONS):
        bodies += [
            statement(op, "%x", "%x"),
            *(statement(op, constant(c), "%x") for c in (-8, -1, 0, 1)),
        ]
    computed, matches = results(bodies, "x")
    for rule in (
        "identity",
        "absorb",
        "idempotent",
        "reflexive",
        "multiply-by-shift",
        "index-bounds",
    ):
        assert matches[rule] > 0
    i1, i4 = IntegerType(1), IntegerType(4)
    for (op, c), row in zip(pairs, computed, strict=False):
        name, type = f"arith.{op.rstrip(',')}", i1 if op.startswith("cmpi") else i4
        assert [fold(name, type, i4, x, c) for x in (*range(8), *range(-8, 0))] == row.tolist(), (
            op,
            c,
        )


def test_rules_on_several_variables():
    cases = {**INTEGERS, **BRANCHES}.values()
    written = [
        body.removeprefix("%z = load %A[%m];")
        for case in cases
        for body in (case.fires, *case.misses)
    ]
    bodies = [
        b for b in written if "%r = " in b and not re.search(r"\[|%[mbiT]\b|%far|i64|index|%k32", b)
    ]
    for compare, arms in product(COMPARISONS, ("%x, %y", "%y, %x")):
        bodies.append(f"%p = {compare} %x, %y; %r = select %p, {arms}")
    for op in PLAIN.split():
        bodies.append(f"%p = {op} %z, %x; %r = {op} %y, %p")
        bodies += [f"%p = {op} %x, %k7; %r = {op} %p, {constant(c)}" for c in (-8, 3)]
    _, matches = results(bodies, "xyz")
    for rule in ("factor", "regroup", "collect-terms", "xor-twice", "select-to-min-max", "commute"):
        assert matches[rule] > 0
