"""The scalar rules are proved from their own text, and Python's arithmetic agrees with z3."""

import random
from itertools import product

import pytest
import z3
from xdsl.dialects.builtin import IntegerType, f16, f32, f64, i1

import tilesat
from tests.support.pairs import function
from tilesat.analysis.indices import signed
from tilesat.egraph.engine import rulebook
from tilesat.egraph.program import folding
from tilesat.rules.equations import PREDICATES
from tilesat.smt.arithmetic import Arithmetic
from tilesat.smt.values import from_bits, settled

TEXTS = {source.path.partition("/")[2]: source.text for source in rulebook.sources("program")}
# Python computes the right sides of these, and the tests further down check that.
COMPUTED = {"collect-terms", "horner", "float-horner", "index-bounds"}
NOT_SCALAR = {"undo-cast", "constant-branch", "tested-condition", "branch-to-select"}
NOT_SCALAR |= {"same-in-both-branches"}


@pytest.mark.parametrize("file", ["integers.egg", "floats.egg", "branches.egg"])
def test_every_scalar_identity_is_proved(file):
    verdicts = tilesat.prove(TEXTS[file])
    unproved = {name: str(each) for name, each in verdicts.items() if each.status != "proved"}
    assert unproved.keys() == verdicts.keys() & (COMPUTED | NOT_SCALAR), unproved
    assert len(verdicts) > 2 * len(unproved)


def test_no_other_file_has_scalar_identities():
    files = {
        rule.where.partition("/")[2].partition(":")[0]
        for rule in rulebook.listing(())
        if rule.graph == "program" and rule.family in ("arithmetic", "branches")
    }
    assert files == {"integers.egg", "floats.egg", "branches.egg", "constants.egg"}


@pytest.mark.parametrize(
    "rule",
    [
        '(rewrite (Bin "arith.addf" ty flags x (Const ty c)) x :when ((Float ty "0" c)) :subsume',
        '(rewrite (Bin "arith.muli" ty flags x (Const ty 0)) (Const ty 0)',  # x may be poison
        '(rewrite (Bin "arith.subi" ty f (Bin "arith.addi" ty g a b) b) b :subsume',
        '(rule ((= y (Div "arith.divsi" ty f g x (Const ty c))) (Power c k))'
        ' ((union y (Becomes y (Bin "arith.shrsi" ty 0 x (Const ty k)))))',
        "(rule ((= x (Div name ty f g a (Const ty c))) (!= c 0))"  # -1 may trap too
        " ((union x (Div name ty f 0 a (Const ty c))))",
    ],
)
def test_a_wrong_identity_is_refuted(rule):
    assert tilesat.prove(f'{rule} :ruleset mine :name "mine")')["mine"].status == "refuted"


def edges(type):
    width = type.bitwidth
    if isinstance(type, IntegerType):
        numbers = [0, 1, -1, 2, -7, width - 1, width, 1 << width - 1, (1 << width - 1) - 1]
    else:
        reals = [0.0, -0.0, 1.0, -2.5, 0.1, 127.9, -128.9, 6e4, float("inf")]
        numbers = [1, -1, *(folding.bits_of(real, type) for real in reals)]  # -1 is a NaN
    return sorted({signed(number, width) for number in numbers})


def cases():
    """Each op that the folder knows, with the types of its result and of its operands."""
    i8, i64 = IntegerType(8), IntegerType(64)
    casts = {
        "extsi extui": [(i64, i8), (i8, i1)],
        "trunci": [(i8, i64)],
        "index_cast index_castui": [(i8, i64), (i64, i8)],
        "extf": [(f64, f16)],
        "truncf": [(f16, f64), (f32, f64)],
        "sitofp uitofp": [(f16, i64), (f32, i64), (f32, i8)],
        "fptosi fptoui": [(i8, f32), (i64, f64)],
    }
    casts = {f"arith.{name}": types for names, types in casts.items() for name in names.split()}
    yield from ((name, *pair, 1) for name, pairs in casts.items() for pair in pairs)
    comparisons = [f"arith.cmpf {predicate}" for predicate in PREDICATES["arith.cmpf"]]
    integers = [*folding._SIGNED, *folding._UNSIGNED, "math.ctlz", "math.cttz"]
    for name in [*integers, *folding._REAL, *comparisons]:
        is_unary = name == "arith.negf" or (name[:5] == "math." and name != "math.copysign")
        types = [f16] if name in comparisons else [f16, f64] if name in folding._REAL else [i8, i64]
        for type in types if name not in casts else ():
            yield name, i1 if "cmp" in name else type, type, 1 if is_unary else 2


def test_the_constant_folder_agrees_with_z3():
    wrong, folded, pick = [], 0, random.Random(0).sample
    for name, result, operand, arity in cases():
        every = list(product(edges(operand), repeat=arity))
        for numbers in pick(every, min(len(every), 40)):
            if (bits := folding.fold(name, result, operand, *numbers)) is not None:
                model = Arithmetic()
                value = model.apply(name, (), [from_bits(n, operand) for n in numbers], result)
                is_same = z3.is_true(z3.simplify(value.term == from_bits(bits, result).term))
                if not is_same or value.poison or any(map(settled, model.traps)):
                    wrong.append((name, str(operand), numbers))
                folded += 1
    assert wrong == []
    assert folded > 3000


def polynomial(pick, ops, depth):
    if not depth:
        return pick(["a", "a", "a", "b", "c", "3" if ops[0] == "addi" else "3.0"])
    return f"{pick(ops)}({polynomial(pick, ops, depth - 1)}, {polynomial(pick, ops, depth - 1)})"


@pytest.mark.parametrize(
    ("type", "rules"), [("i64", "collect-terms horner"), ("f32", "float-horner")]
)
def test_polynomials_are_rewritten_to_equal_ones(type, rules):
    ops, pick = [stem + type[0] for stem in ("add", "add", "sub", "mul", "mul")], random.Random(0)
    formulas = [polynomial(pick.choice, ops, 3) for _ in range(30)]

    def side(name):
        return "".join(function(f"p{n}.{name}", f, type, "a b c") for n, f in enumerate(formulas))

    best = tilesat.optimize(side("after"), rules=["-all", *rules.split()], fast_math=True)
    after = best.mlir[best.mlir.index("{") + 1 : best.mlir.rindex("}")]
    verdicts = tilesat.prove(side("before") + after, fast_math=True)
    assert {verdict.status for verdict in verdicts.values()} == {"proved"}
    assert all(best.report["matches"][rule] for rule in rules.split())
    assert best.cost < best.report["cost_before"]
