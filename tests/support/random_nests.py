"""Random affine loop nests with random dependences, and what plain loops in Python make of them.

    python -m tests.support.random_nests 20000

A nest has triangular bounds, steps, conditions, loops that count down, and values that loops carry.
No two of its sums commute, so a change of order shows in the bits.
"""

import random
import sys
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from unittest.mock import patch

import numpy as np

import tilesat
from tests.native.support import same_bits
from tilesat.egraph.affine import saturation
from tilesat.egraph.tensors import regions
from tilesat.extract.affine import nest, trees
from tilesat.extract.tensors.prices import Searches

SIDE, MIDDLE = 64, 28  # every subscript stays within a side
ARRAYS = {"A": 2, "B": 2, "C": 2, "u": 1, "v": 1}
_TESTS = {"slt": "<", "sle": "<=", "eq": "==", "ne": "!=", "sgt": ">"}


class RandomNest:
    """`text` has @f(%n, arrays…, %s) in MLIR, and `python` the same. A form is {name: factor}."""

    sizes, triangular, downward = (4, 9), 0.4, 0.15

    def __init__(self, rng):
        self.rng, self.names, self.depth = rng, count(), 1
        self.is_affine, self.is_dynamic = rng.random() < 0.5, rng.random() < 0.3
        self.size = rng.randint(*self.sizes)
        self.arrays = rng.sample(list(ARRAYS), rng.choice([1, 2, 2, 3, 5]))
        self.lines, self.source = [], []
        result = self.loop([], ["s"], levels=rng.choice([2, 2, 3, 3, 3]))
        parameters = [f"%{name}: {self.type(name)}" for name in ARRAYS]
        head = f"func.func @f(%n: index, {', '.join(parameters)}, %s: f64) -> f64 {{"
        self.text = "\n".join([head, *self.lines, f"return %{result or 's'} : f64", "}"])
        head = f"def f(n, {', '.join(ARRAYS)}, s):"
        self.python = "\n".join([head, *self.source, f" return {result or 's'}"])

    def type(self, array):
        side = "?x" if self.is_dynamic else f"{SIDE}x"
        return f"memref<{side * ARRAYS[array]}f64>"

    def emit(self, mlir, python=None):
        self.lines.append(mlir)
        self.source += [" " * self.depth + python] if python else []

    def define(self, mlir, python=None):
        name = f"x{next(self.names)}"
        self.emit(f"%{name} = {mlir}", python and f"{name} = {python}")
        return name

    def index(self, form):
        total = self.define(f"arith.constant {form.get('', 0)} : index")
        for name, factor in form.items():
            for _ in range(abs(factor) if name else 0):
                total = self.define(
                    f"arith.{'addi' if factor > 0 else 'subi'} %{total}, %{name} : index"
                )
        return f"%{total}"

    def affine(self, form):
        dims = [name for name in form if name not in ("", "n")]
        head = f"({', '.join(dims)}){'[n]' * ('n' in form)}"
        operands = f"({', '.join(f'%{d}' for d in dims)}){'[%n]' * ('n' in form)}"
        return f"affine_map<{head} -> ({spelled(form)})>{operands}"

    def loop(self, variables, values, levels):
        """Returns the name of what it carries, if anything."""
        rng, name = self.rng, f"i{next(self.names)}"
        low, high = {"": rng.choice([0, 0, 1])}, {"n": 1} if self.is_dynamic else {"": self.size}
        if variables and rng.random() < self.triangular:
            bound = added(rng.choice(variables), {"": rng.choice([0, 1])})
            low, high = (bound, high) if rng.random() < 0.5 else (low, bound)
        step = rng.choice([1] * 12 + [2, 3])
        is_upward = rng.random() < 1 - self.downward
        own = {name: 1} if is_upward else added(low, high, {name: -1, "": -1})
        inits = [self.value(variables, values) for _ in range(rng.choice([0, 0, 0, 1, 1, 2]))]
        carried = [f"x{next(self.names)}" for _ in inits]
        if self.is_affine:
            head = f"affine.for %{name} = {self.affine(low)} to {self.affine(high)} step {step}"
        else:
            limits = self.index(low), self.index(high), self.index({"": step})
            head = "scf.for %{} = {} to {} step {}".format(name, *limits)
        if inits:
            pairs = ", ".join(f"%{c} = %{i}" for c, i in zip(carried, inits, strict=True))
            results = ", ".join(f"%{c}_after" for c in carried)
            head = f"{results} = {head} iter_args({pairs}) -> ({', '.join(['f64'] * len(inits))})"
            self.emit("", f"{', '.join(carried)} = {', '.join(inits)}")
        self.emit(head + " {", f"for {name} in range({spelled(low)}, {spelled(high)}, {step}):")
        self.depth += 1
        inside = [*values, *carried]
        self.body([*variables, own], inside, levels - 1, bool(inits))
        if inits:
            last = [self.combined(c, self.value([*variables, own], inside)) for c in carried]
            last[-1] = carried[0] if len(last) > 1 and rng.random() < 0.5 else last[-1]
            types, dialect = ", ".join(["f64"] * len(last)), "affine" if self.is_affine else "scf"
            names = ", ".join(f"%{each}" for each in last)
            self.emit(
                f"{dialect}.yield {names} : {types}", f"{', '.join(carried)} = {', '.join(last)}"
            )
        self.depth -= 1
        self.emit("}", "; ".join(f"{c}_after = {c}" for c in carried))
        values += [f"{c}_after" for c in carried]
        return f"{carried[0]}_after" if carried else None

    def body(self, variables, values, levels, carries):
        rng = self.rng
        kinds = ["loop"] * rng.choice([1, 1, 1, 2]) if levels else ["store"] * (not carries)
        kinds += rng.choices(["store", "store", "load", "if"], k=rng.choice([0, 0, 1]))
        for kind in rng.sample(kinds, len(kinds)):
            if kind == "loop":
                result = self.loop(variables, values, levels)
                if result and rng.random() < 0.8:
                    self.store(variables, values, result)
            elif kind == "load":
                values.append(self.value(variables, values))
            elif kind == "store":
                self.store(variables, values)
            else:
                sides = rng.choice(variables), rng.choice([*variables, {"": 3}])
                test, (left, right) = rng.choice(list(_TESTS)), map(self.index, sides)
                holds = self.define(f"arith.cmpi {test}, {left}, {right} : index")
                self.emit(
                    f"scf.if %{holds} {{",
                    f"if {spelled(sides[0])} {_TESTS[test]} {spelled(sides[1])}:",
                )
                self.depth += 1
                self.store(variables, list(values))
                self.depth -= 1
                self.emit("}")

    def cell(self, variables, is_written=False):
        """In MLIR and in Python."""
        forms = self.subscripts(array := self.rng.choice(self.arrays), variables, is_written)
        mlir = f"%{array}[{', '.join(map(self.index, forms))}] : {self.type(array)}"
        return mlir, f"{array}[{', '.join(map(spelled, forms))}]"

    def subscripts(self, array, variables, is_written):
        """Mostly as real programs have them."""
        rng = self.rng
        pool = (
            variables[-ARRAYS[array] :]
            if rng.random() < 0.5
            else rng.sample(variables, len(variables))
        )
        forms = [*pool, {}, {}][: ARRAYS[array]]
        if rng.random() < 0.1 and variables:
            forms[-1] = added(forms[-1], {n: rng.choice([-f, f]) for n, f in variables[0].items()})
        return [added(f, {"": MIDDLE + rng.choice([0, 0, 0, 0, 1, -1])}) for f in forms]

    def value(self, variables, values):
        rng = self.rng
        if rng.random() < 0.2:
            return rng.choice(values[-3:])
        if variables and rng.random() < 0.05:
            whole = self.define(f"arith.index_cast {self.index(variables[-1])} : index to i64")
            return self.define(
                f"arith.sitofp %{whole} : i64 to f64", f"float({spelled(variables[-1])})"
            )
        mlir, python = self.cell(variables)
        value = self.define(f"memref.load {mlir}", python)
        return self.combined(value, self.value(variables, values)) if rng.random() < 0.4 else value

    def combined(self, left, right):
        scaled = self.define(f"arith.mulf %{right}, %s : f64", f"{right} * s")
        return self.define(f"arith.subf %{left}, %{scaled} : f64", f"{left} - {scaled}")

    def store(self, variables, values, value=None):
        (mlir, python), value = self.cell(variables, True), value or self.value(variables, values)
        if self.rng.random() < 0.6:
            value = self.combined(self.define(f"memref.load {mlir}", python), value)
        self.emit(f"memref.store %{value}, {mlir}", f"{python} = {value}")
        values.append(value)


class RandomRecurrence(RandomNest):
    """A rectangle whose cells mostly differ by a step along one loop. It is often a scan."""

    sizes, triangular, downward = (5, 18), 0.0, 0.4

    def __init__(self, rng):
        self.along = rng.choice([-1, -1, -2])
        self.orders = {array: rng.choice([1, 1, -1]) for array in ARRAYS}
        super().__init__(rng)

    def body(self, variables, values, levels, carries):
        if len(variables) == 1:
            self.loop(variables, values, 1)
        for _ in range(self.rng.randint(1, 3) * (len(variables) - 1)):
            self.store(variables, values)

    def subscripts(self, array, variables, is_written):
        forms = [{}, {}, *variables][-2:]
        back = -sum(factor for name, factor in forms[self.along].items() if name not in ("", "n"))
        shifts = self.rng.choices([0, back, 2 * back, -back], [5, 15, 4, 1])
        shift = 0 if is_written else shifts[0]
        forms[self.along] = added(forms[self.along], {"": shift})
        forms = forms[:: self.orders[array]] if ARRAYS[array] == 2 else [forms[-1 - self.along]]
        return [added(form, {"": MIDDLE}) for form in forms]


def added(*forms):
    names = dict.fromkeys(name for form in forms for name in form)
    return {name: total for name in names if (total := sum(f.get(name, 0) for f in forms))}


def spelled(form):
    return " + ".join(f"{name} * {n}" if name else str(n) for name, n in form.items()) or "0"


def random_member(text, rng, wants_scans, **options):
    """A program that the graph holds, chosen by prices that are random. Tiny nests enter too."""
    priced, searched = trees._Search._priced, Searches._of_form
    is_scheduled = rng.random() < 0.1 or wants_scans

    def repriced(*arguments):
        if (tree := priced(*arguments)) is None:
            return None
        scans = wants_scans and any(each.node.kind == "Scan" for each in tree.walk())
        return replace(tree, cost=rng.random() / (1 + len(tree.sizes) + 9 * scans))

    def search(self, form, fast_math, threads, constants, is_small, *more):
        return searched(self, form, fast_math, threads, constants, not is_scheduled, *more)

    changes = [
        (nest, "LONG_LOOP", 1),
        (regions, "_FEWEST_POINTS_TO_RAISE", 0),
        (saturation, "_MOST_PARTS", rng.choice([20, 20, 60])),
        (trees, "_FIRST_SIZES", tuple(rng.choices([1, 2, 3, 4], k=2))),
        (trees._Search, "_priced", repriced),
        (trees.Extractor, "neighbours", lambda *_: []),
        (Searches, "_of_form", search),
    ]
    with ExitStack() as stack:
        for change in changes:
            stack.enter_context(patch.object(*change))
        space = tilesat.explore(text, target="avx2", **options)
        pins = {knob: True for knob in space.knobs if knob.endswith((".reorder", ".raise"))}
        tiles = (knob for knob in space.knobs if knob.endswith(".registers") and wants_scans)
        candidate = space.best(pins | {knob: rng.choice(space.knobs[knob]) for knob in tiles})
        return candidate, candidate.compile()


def check(seed):
    """A random member, which gives the same bits as the plain loops."""
    rng, names = random.Random(seed), {}
    wants_scans = seed % 10 == 9
    program, noalias = (RandomRecurrence if wants_scans else RandomNest)(rng), rng.random() < 0.5
    exec(program.python, names)
    candidate, kernel = random_member(
        program.text, rng, wants_scans, noalias=noalias, threads=rng.choice([1, 1, 2])
    )
    for size, overlaps in [(program.size, False), (rng.choice([0, 1, 3]), False), (6, not noalias)]:
        outcomes = []
        for function in (names["f"], kernel):
            memory = np.random.default_rng(seed).standard_normal((5, SIDE, SIDE))
            places = [0, 0, 1, 0, 0] if overlaps else range(5)
            arrays = [
                memory[at] if rank == 2 else memory[at, MIDDLE]
                for at, rank in zip(places, ARRAYS.values(), strict=True)
            ]
            outcomes.append((np.float64(function(size, *arrays, 0.3)), memory))
        assert all(map(same_bits, *outcomes)), f"seed {seed}, n = {size}:\n{program.python}"
    return candidate


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        try:
            check(number)
        except Exception as error:
            print(f"seed {number}: {type(error).__name__}: {error}"[:200], flush=True)
