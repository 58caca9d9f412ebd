"""What a hundred rules of a user's add to the time that a program of 10,000 ops takes.

python -m benchmarks.rules [--ops 10000] [--rules 100]
"""

import argparse
import gc
import os
import random
import time
from itertools import islice, product

import numpy as np

import tilesat
from tests.support.pairs import pair

OPS = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
}


def program(count):
    """Random integer ops, each on the one before and on another nearby, so all are needed."""
    pick, arguments = random.Random(0).choice, [f"%a{number}" for number in range(8)]
    values, lines = [*arguments], []
    for number in range(count):
        other, name = pick(values[-6:-1]), pick(list(OPS))
        if number % 4 == 0:  # or the values would drift to constants
            other, name = pick(arguments), pick(["addi", "xori"])
        elif number % 25 == 0:
            other = f"%k{number}"
            lines.append(f"{other} = arith.constant {number % 7 + 2} : i32")
        lines.append(f"%v{number} = arith.{name} {values[-1]}, {other} : i32")
        values.append(f"%v{number}")
    body, signature = "\n".join(lines), ", ".join(f"{name}: i32" for name in arguments)
    return f"func.func @f({signature}) -> i32 {{\n{body}\nreturn {values[-1]} : i32\n}}"


def identities(terms):
    """Each of `terms` that has the same values as one of fewer ops, on many inputs."""
    samples = np.random.default_rng(0).integers(-(2**31), 2**31, (3, 4096), np.int32)
    samples[:, :2048] >>= 28
    names = OPS | dict(zip("abc", samples, strict=True))
    ones = [f"{op}({x}, {y})" for op, x, y in product(OPS, "abc", "abc")]
    twos = [f"{op}({x}, {y})" for op, x, y in product(OPS, "abc", ones)]
    least = {eval(term, names).tobytes(): term for term in [*"abc", *ones, *twos][::-1]}
    for term in terms:
        simpler = least.get(eval(term, names).tobytes(), term)
        if simpler.count("(") < term.count("(") and set(simpler) & set("abc") <= set(term):
            yield f"{term} -> {simpler}"


def peepholes():
    """Such as (a & b) + (a | b) -> a + b."""
    shapes = "{}({}(a, b), {}(a, b))", "{}({}(a, b), {}(a, c))", "{}(a, {}({}(a, b), c))"
    triples = [*product(OPS, repeat=3)]
    yield from identities(shape.format(*ops) for shape in shapes for ops in triples)


def conditional():
    """Each op of the program matches several of these, whose side conditions seldom hold."""
    tests = {"minsi": "cmpi.sle(X, c)", "maxsi": "cmpi.sge(X, c)", "muli": "cmpi.eq(c, 1)"}
    tests |= {"andi": "cmpi.eq(c, -1)", "ori": "cmpi.eq(andi(X, c), c)"}
    tests |= dict.fromkeys(("addi", "subi", "xori"), "cmpi.eq(c, 0)")
    for shape, (outer, test), op in product(("{}(a, b)", "{}(a, 2)"), tests.items(), OPS):
        x = shape.format(op)
        yield f"{outer}({x}, c) -> {x} if {test.replace('X', x)}"


def on_constants():
    """Each applies to one constant, as a rule for the powers of two would."""
    for (op, new), number in product({"xori": "subi", "addi": "addi"}.items(), range(2, 52)):
        yield f"{op}(a, b) -> {new}(ori(a, b), andi(a, b)) if cmpi.eq(b, {number})"


def measure(text, equations):
    """Reading the rules counts too, so each run gets a text that no cache has seen."""
    rules = "".join(pair(each, name=f"r{n}", arguments="a b c") for n, each in enumerate(equations))
    gc.collect()
    start = time.process_time()
    best = tilesat.optimize(text, rules=[f"{rules}// {start}"] if rules else [])
    seconds = time.process_time() - start
    return seconds, sum(best.report["matches"].get(f"r{n}", 0) for n in range(len(equations)))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ops", type=int, default=10_000)
    parser.add_argument("--rules", type=int, default=100)
    args = parser.parse_args()
    os.environ["TILESAT_CACHE"] = "off"
    measure(program(100), [next(conditional())])  # imports
    text = program(args.ops)
    kinds = {"none": []}
    for kind in peepholes, on_constants, conditional:
        kinds[kind.__name__] = list(islice(kind(), args.rules))
    rounds = [{name: measure(text, rules) for name, rules in kinds.items()} for _ in range(2)]
    least = {name: min(each[name] for each in rounds) for name in kinds}
    for name, (seconds, matches) in least.items():
        print(f"{name:14}{seconds:6.2f} s{seconds / least['none'][0]:6.2f}x{matches:8,} matches")


if __name__ == "__main__":
    main()
