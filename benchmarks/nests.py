"""Time the loop nests of nests_programs.py beside clang and Polly, and check each result.

    python -m benchmarks.nests [NAME ...] [--dynamic] [--no-noalias] [--no-fast-math]

It needs clang-22 and libpolly-22-dev. Each nest is translated to MLIR and to C, statement by
statement. The peers get `restrict` and `-ffast-math` where tilesat gets their like.
"""

import argparse
import ast
import ctypes
import inspect
import math
import os
import statistics
import subprocess
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np

import tilesat
from benchmarks import nests_programs
from benchmarks.kernels import aligned

OPS = {ast.Add: "addf", ast.Sub: "subf", ast.Mult: "mulf", ast.Div: "divf"}
PEERS = {"clang": [], "Polly": ["-mllvm", "-polly"]}
NESTS = {
    name: function
    for name, function in vars(nests_programs).items()
    if inspect.isfunction(function)
}


class Nest:
    def __init__(self, function, is_dynamic):
        self.body = ast.parse(inspect.getsource(function)).body[0].body
        defaults = {name: p.default for name, p in inspect.signature(function).parameters.items()}
        self.sizes = {name: n for name, n in defaults.items() if isinstance(n, int)}
        self.shapes = {name: s for name, s in defaults.items() if name not in self.sizes}
        self.given = self.sizes if is_dynamic else {}
        self.fixed = {} if is_dynamic else self.sizes

    def arrays(self):
        """A square one has a heavy diagonal, so that it needs no pivoting."""
        rng, arrays = np.random.default_rng(0), []
        for shape in ([self.sizes[name] for name in each] for each in self.shapes.values()):
            arrays.append(rng.random(shape) + (len(shape) > 1 and shape[0] * np.eye(*shape)))
        return arrays

    def c(self, is_restrict):
        def statements(body):
            for node in body:
                if isinstance(node, ast.For):
                    i, (low, high) = node.target.id, map(ast.unparse, bounds(node))
                    yield f"for (long {i} = {low}; {i} < {high}; {i}++) {{"
                    yield from (*statements(node.body), "}")
                else:
                    yield ast.unparse(node) + ";"

        parameters = [f"long {name}" for name in self.given] + [
            f"double {name}[{'restrict ' * is_restrict}{']['.join(shape)}]"
            for name, shape in self.shapes.items()
        ]
        head = ["#include <math.h>", "#define min(a, b) ((a) < (b) ? (a) : (b))"]
        head += [f"#define {name} {size}" for name, size in self.fixed.items()]
        return "\n".join(
            [*head, f"void f({', '.join(parameters)}) {{", *statements(self.body), "}"]
        )

    def mlir(self):
        lines, names = [], (f"%v{n}" for n in count())
        types = {
            name: f"memref<{''.join(str(self.fixed.get(n, '?')) + 'x' for n in shape)}f64>"
            for name, shape in self.shapes.items()
        }

        def let(text):
            lines.append(f"{(name := next(names))} = {text}")
            return name

        def index(node):
            match node:
                case ast.Constant(number):
                    return let(f"arith.constant {number} : index")
                case ast.BinOp(a, op, b):
                    return let(f"arith.{OPS[type(op)][:-1]}i {index(a)}, {index(b)} : index")
            return (
                index(ast.Constant(self.fixed[node.id])) if node.id in self.fixed else f"%{node.id}"
            )

        def cell(node, *inner):
            if isinstance(node, ast.Subscript):
                return cell(node.value, index(node.slice), *inner)
            return f"%{node.id}[{', '.join(inner)}] : {types[node.id]}"

        def value(node):
            match node:
                case ast.Constant(number):
                    return let(f"arith.constant {number} : f64")
                case ast.BinOp(a, op, b):
                    return let(f"arith.{OPS[type(op)]} {value(a)}, {value(b)} : f64")
                case ast.Call(ast.Name("sqrt"), [a]):
                    return let(f"math.sqrt {value(a)} : f64")
                case ast.Call(ast.Name("min"), pair):
                    both = ", ".join(map(value, pair))
                    return let(f"arith.select {let(f'arith.cmpf olt, {both} : f64')}, {both} : f64")
            return let(f"memref.load {cell(node)}")

        def write(body):
            for node in body:
                match node:
                    case ast.For(ast.Name(i)):
                        low, high, step = map(index, (*bounds(node), ast.Constant(1)))
                        lines.append(f"scf.for %{i} = {low} to {high} step {step} {{")
                        write(node.body)
                        lines.append("}")
                    case ast.Assign([target], new):
                        lines.append(f"memref.store {value(new)}, {cell(target)}")
                    case ast.AugAssign(target, op, change):
                        write([ast.Assign([target], ast.BinOp(target, op, change))])

        write(self.body)
        typed = dict.fromkeys(self.given, "index") | types
        head = f"func.func @f({', '.join(f'%{name}: {type}' for name, type in typed.items())}) {{"
        return "\n".join([head, *lines, "return", "}"])


def bounds(loop):
    return [ast.Constant(0), *loop.iter.args][-2:]


def with_clang(source, flags):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "nest.so"
        command = ["clang-22", "-xc", "-", "-shared", "-fPIC", "-o", library, "-lm", *flags]
        subprocess.run(command, input=source, text=True, check=True)
        function = ctypes.CDLL(library).f
    return lambda *arguments: function(
        *(ctypes.c_long(a) if isinstance(a, int) else a.ctypes for a in arguments)
    )


def measure(nest, fast_math, noalias, rounds):
    start = time.process_time()
    calls = {
        "tilesat": tilesat.optimize(nest.mlir(), fast_math=fast_math, noalias=noalias).compile()
    }
    seconds, source = time.process_time() - start, nest.c(noalias)
    flags = ["-O3", "-march=native", "-ffast-math" if fast_math else "-ffp-contract=off"]
    calls |= {peer: with_clang(source, flags + own) for peer, own in PEERS.items()}
    inputs, wanted = nest.arrays(), nest.arrays()
    with_clang(source, ["-O2", "-ffp-contract=off"])(*nest.given.values(), *wanted)
    arrays, best = [aligned(each) for each in inputs], dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for who, call in calls.items():
            for array, fresh in zip(arrays, inputs, strict=True):
                array[...] = fresh
            start = time.thread_time()
            call(*nest.given.values(), *arrays)
            best[who] = min(best[who], time.thread_time() - start)
            for got, want in zip(arrays, wanted, strict=True):
                assert np.abs(got - want).max() <= 1e-10 * fast_math * np.abs(want).max(), who
    return best, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NESTS))
    parser.add_argument("--rounds", type=int, default=5)
    for flag in ("--dynamic", "--no-noalias", "--no-fast-math"):
        parser.add_argument(flag, action="store_true")
    given, ratios = parser.parse_args(), []
    os.environ["TILESAT_CACHE"] = "off"
    tilesat.optimize(Nest(nests_programs.trmm, False).mlir()).compile()  # for the imports
    print(f"| Nest | tilesat | {' | '.join(PEERS)} | × better peer | Compile, s |\n{'|---' * 6}|")
    for name in given.names or NESTS:
        nest = Nest(NESTS[name], given.dynamic)
        times, seconds = measure(nest, not given.no_fast_math, not given.no_noalias, given.rounds)
        ratios.append(min(times[peer] for peer in PEERS) / times["tilesat"])
        cells = " | ".join(f"{float(f'{1e3 * each:.3g}'):g}" for each in times.values())
        print(f"| {name} | {cells} | {ratios[-1]:.2f} | {seconds:.1f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}× the better peer.")


if __name__ == "__main__":
    main()
