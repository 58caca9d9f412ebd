"""The classic loop rules: random loops keep their results, and affine nests keep their shape."""

import random
from collections import Counter

import pytest

import tilesat
from tests.support import shorthand
from tests.support.random_programs import oracle
from tilesat.ir.reading import parse
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options

RULES = ["closed-form", "carried-from-counter", "strength-reduction", "merge-equal-loops", "horner"]
RULES += ["unswitch", "peel-first", "peel-last", "unroll", "unroll-constants", "inline-call"]
STEP = """
func.func private @step(%s: {t}, %a: {t}) -> {t} {{
  %one = arith.constant 1 : {t}
  %odd = arith.ori %a, %one : {t}
  %q = arith.divui %a, %odd : {t}
  %p = arith.muli %s, %s : {t}
  %r = arith.addi %p, %q : {t}
  return %r : {t}
}}"""


class Loops:
    """A function of loops on integers, most of which some rule can do something with."""

    def __init__(self, seed):
        self.random, self.lines, self.count = random.Random(seed), [], 0
        self.type = self.random.choice(["i8", "i16", "i32", "i64"])
        self.counter = self.random.choice(["index", "index", "i32", "i8"])
        self.ends = [self.cast(name, "index", self.counter) for name in ("%l", "%u")]
        self.values = [self.cast(name, "index", self.type) for name in ("%x", "%y")]
        self.values.append(self.constant(self.random.randint(-5, 9), self.type))
        self.flag = self.op(f"arith.cmpi slt, {self.values[0]}, {self.values[1]} : {self.type}")
        state, results = self.random.getstate(), self.loop(self.values, 2)
        if seed % 4 == 0:  # the same again, or nearly
            self.random.setstate(state)
            results += self.loop(self.values[:: 1 if seed % 8 else -1], 2)
        types = ", ".join([self.type] * len(results))
        self.text = "\n".join(
            [
                f"func.func @f{seed}(%l: index, %u: index, %x: index, %y: index) -> ({types}) {{",
                *self.lines,
                f"return {', '.join(results)} : {types}\n}}",
                STEP.format(t=self.type),
            ]
        ).replace("@step", f"@step{seed}")

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def op(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def constant(self, number, type):
        return self.op(f"arith.constant {number} : {type}")

    def cast(self, value, source, target):
        if source == target:
            return value
        if "index" in (source, target):
            return self.op(f"arith.index_cast {value} : {source} to {target}")
        name = "extsi" if int(source[1:]) < int(target[1:]) else "trunci"
        return self.op(f"arith.{name} {value} : {source} to {target}")

    def expression(self, values, depth):
        if not depth or self.random.random() < 0.25:
            return self.random.choice(values)
        a, b = (self.expression(values, depth - 1) for _ in range(2))
        name = self.random.choice(["addi", "subi", "muli", "muli", "addi", "muli"])
        return self.op(f"arith.{name} {a}, {b} : {self.type}")

    def loop(self, outer, depth):
        pick, counter, type = self.random.choice, self.counter, self.type
        lower = pick([self.ends[0], self.constant(pick([0, 0, 2, -3]), counter)])
        upper = pick([self.ends[1], self.ends[1], self.constant(pick([3, 5, 20]), counter)])
        step = self.constant(pick([1, 1, 1, 2, 3]), counter)
        if self.random.random() < 0.1:
            step = self.op(f"arith.maxsi {self.ends[0]}, {step} : {counter}")
        last = self.op(f"arith.subi {upper}, {self.constant(1, counter)} : {counter}")
        second = self.op(f"arith.addi {lower}, {step} : {counter}")
        outer = outer[2:3] if self.random.random() < 0.15 else outer
        i, carried = self.name(), [self.name() for _ in range(pick([1, 1, 2, 3]))]
        results = [self.name() for _ in carried]
        inits = ", ".join(f"{each} = {pick(outer)}" for each in carried)
        types = ", ".join([type] * len(carried))
        self.lines.append(
            f"{', '.join(results)} = scf.for {i} = {lower} to {upper} step {step}"
            f" iter_args({inits}) -> ({types}){'' if counter == 'index' else f' : {counter}'} {{"
        )
        values, nexts = [*outer, *[self.cast(i, counter, type)] * 2], []
        for each in carried:
            kind = pick(["sum", "sum", "sum", "mix", "branch", "branch", "call", "loop", "count"])
            term = self.expression(values, 2)
            if kind == "loop" and depth > 1:
                new = self.loop([each, *values], depth - 1)[0]
            elif kind == "call":
                new = self.op(f"func.call @step({each}, {term}) : ({type}, {type}) -> {type}")
            elif kind == "branch":
                predicate = pick(["eq", "eq", "ne", "slt", "sle", "sgt", "sge"])
                sides = [i, pick([lower, last, second])][:: pick([1, -1])]
                test = self.op(f"arith.cmpi {predicate}, {', '.join(sides)} : {counter}")
                new = self.branch(pick([test, test, self.flag]), each, term)
            else:
                term = self.constant(6, type) if kind == "count" else term
                name = "xori" if kind == "mix" else pick(["addi", "subi"])
                new = self.op(f"arith.{name} {each}, {term} : {type}")
            nexts.append(new)
            values.append(each)
        self.lines.append(f"scf.yield {', '.join(nexts)} : {types}\n}}")
        return results

    def branch(self, test, a, b):
        type = self.type
        if self.random.random() < 0.4:
            other = self.op(f"arith.addi {a}, {b} : {type}")
            return self.op(f"arith.select {test}, {other}, {a} : {type}")
        result = self.op(f"scf.if {test} -> {type} {{")
        self.lines.append(
            f"scf.yield {self.op(f'arith.muli {a}, {b} : {type}')} : {type}\n}} else {{"
        )
        self.lines.append(f"scf.yield {self.op(f'arith.xori {a}, {b} : {type}')} : {type}\n}}")
        return result


def check_random_loops(seeds):
    text = "\n".join(Loops(seed).text for seed in seeds)
    best, module = tilesat.optimize(text), parse(text)
    for seed in seeds:
        before, after = compile_kernel(module, f"f{seed}", Options()), best.compile(f"f{seed}")
        for bounds in (0, 0), (4, -2), (0, 1), (-3, 7), (1, 40), (2, 101):
            for values in (3, -7), (-123456789, 987654321):
                assert after(*bounds, *values) == before(*bounds, *values), (seed, bounds, values)
    return Counter(best.report["matches"])


def test_random_loops_compute_the_same():
    matches = check_random_loops(range(32))
    assert [rule for rule in RULES if not matches[rule]] == []


def test_a_sum_of_squares_over_a_billion_iterations():
    body = "%e = int %i; %q = muli %e, %e; %v = addi %a, %q; yield %v : i32"
    loop = f"%r = for %i to %n iter_args(%a = %k0) -> i32 {{ {body} }}"
    text = f"""func.func @f(%n: index) -> i32 {{
      {shorthand.expand(loop)}
      return %r : i32
    }}"""
    best = tilesat.optimize(text)
    assert "scf.for" not in best.mlir
    for n in 10**9, 2**40 + 1, 2**63 - 1:
        assert int(best.compile()(n)) % 2**32 == (n - 1) * n * (2 * n - 1) // 6 % 2**32


def calling(argument, attribute=""):
    loop = f"%v = func.call @step(%a, {argument}) {attribute}: (i32, i32) -> i32; yield %v : i32"
    body = f"%r = for %i to %n iter_args(%a = %x) -> i32 {{ {loop} }}"
    return shorthand.function(body) + STEP.format(t="i32")


@pytest.mark.parametrize(
    ("program", "rules", "calls"),
    [
        (calling("%y"), [], 0),
        (calling("%y"), ["-inline-call"], 1),
        (calling("%a"), [], 1),
        (calling("%y", "{no_inline} "), [], 1),
    ],
)
def test_a_call_is_inlined_if_an_argument_is_invariant(program, rules, calls):
    assert shorthand.meets(
        tilesat.optimize(program, rules=rules).mlir, f"func.call {calls}, divui* 0"
    )


def test_the_cost_model_decides_whether_a_copy_is_made():
    def free_calls(name, details, cycles):
        return 0 if name == "func.call" else cycles

    assert "func.call" in tilesat.optimize(calling("%y"), cost=free_calls).mlir


def test_an_affine_nest_keeps_its_loops_and_its_subscripts():
    nest = """for %i to %c2 { for %j to %c4 {
      %row = muli %i, %m : index; %at = addi %row, %j : index; %v = load %A[%at];
      %first = cmpi eq, %j, %c0 : index; %e = select %first, %x, %v; %u = select %c, %e, %y;
      store %u, %B[%at] } }"""
    matches = tilesat.optimize(shorthand.function(nest)).report["matches"]
    assert [rule for rule in RULES if matches[rule]] == []


def affine(bounds, body):
    head = f"%r = affine.for %i = {bounds} iter_args(%a = %x) -> i32"
    return f"{head} {{ {body}; affine.yield %v : i32 }}"


def counted(result, body, to="%n"):
    return f"{result} = for %i to {to} iter_args(%a = %x) -> i32 {{ {body}; yield %v : i32 }}"


def edge(counter):
    sides = "%p = subi %a, %y; yield %p : i32 } else { %p = muli %a, %a; yield %p : i32"
    return f"%t1 = cmpi eq, %i, {counter} : index; %v = if %t1 -> i32 {{ {sides} }}"


READS = "%e = load %A[%i]; %p = muli %a, %e; %v = addi %p, %y"
TWINS = (
    "%z1, %z2 = for %i to %n iter_args(%a = %x, %a2 = {}) -> (i32, i32) {{ %p = muli %a, %a;"
    "%v = addi %p, %y; %q = muli %a2, %a2; %u = addi %y, %q; yield %v, %u : i32, i32 }};"
    "%r = muli %z1, %z2"
)
VARIANTS = [
    (affine("0 to %n", edge("%c0")), "if* 0"),
    (affine("2 to %n step 3", edge("%c2")), "if* 0"),
    (affine("0 to 40", edge("%c39")), "if* 0"),
    (
        "affine.for %i = 0 to %n { %t1 = cmpi eq, %i, %c0 : index;"
        "if %t1 { affine.store %x, %B[%i] : memref<8xi32> } else { store %y, %A[%i] } }",
        "if* 0",
    ),
    (counted("%r", "%e = int %i; %p = muli %e, %e; %v = muli %p, %y"), "for 0"),  # the last one
    (
        "for %i to %n { %o = load %A[%c0]; %e = int %i; %v = addi %o, %e; store %v, %A[%c0] }",
        "for 0",
    ),
    (counted("%r", READS, "%c3"), "for 0"),
    (f"{counted('%z1', READS)}; {counted('%z2', READS)}; %r = muli %z1, %z2", "for 1"),
    (
        f"{counted('%z1', READS)}; store %z1, %B[%c0]; {counted('%z2', READS)}; %r = muli %z1, %z2",
        "for 2",
    ),
    (TWINS.format("%x"), "for= 1"),
    (TWINS.format("%y"), "for= 2"),
]


@pytest.mark.llvm
def test_affine_loops_loops_on_memory_and_twin_results():
    before = {n: shorthand.function(body, n) for n, (body, _) in enumerate(VARIANTS)}
    after = {n: tilesat.optimize(text).mlir for n, text in before.items()}
    assert [
        body for n, (body, gives) in enumerate(VARIANTS) if not shorthand.meets(after[n], gives)
    ] == []
    expected, got = oracle.run(before), oracle.run(after)
    assert [n for n in before if oracle.difference(expected[n], got[n], False)] == []
