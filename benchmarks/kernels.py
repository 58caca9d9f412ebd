"""Time the programs of kernels/ beside NumPy, IREE and plain loops at -O3, and check each result.

    python -m benchmarks.kernels [NAME ...] [--rounds 9] [--without iree loops] [--json FILE]

tilesat runs with `fast_math` and `noalias`, from its cost model alone. IREE needs the `bench`
extra, and the plain loops need LLVM 22.
"""

# ruff: noqa: E402
import os

for _name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):  # they can pin OpenBLAS to a slow kernel
    os.environ.pop(_name, None)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import argparse
import compileall
import json
import math
import re
import statistics
import subprocess
import sys
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np

import tilesat
from benchmarks.kernels_numpy import KERNELS
from tests.support import mlir_run

FOLDER = Path(__file__).parent / "kernels"
OPTIONS = {"fast_math": True, "noalias": True}
PEERS = ("numpy", "iree", "loops")
SECONDS_A_TURN = 0.02
COMPILATIONS = 3
COMPILE = f"""
import sys, time, pathlib, tilesat, tilesat.api.pipeline, tilesat.native.kernel
start = time.process_time()
tilesat.optimize(pathlib.Path(sys.argv[1]), **{OPTIONS}).compile()
print(time.process_time() - start)
"""
STARTER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
"""


@dataclass
class Usage:
    """What one compilation took, in a process of its own."""

    seconds: float  # of CPU time
    megabytes: float
    working_seconds: float | None = None  # the same, less starting Python and importing


@dataclass
class Result:
    name: str
    seconds: dict[str, float] = field(default_factory=dict)
    compiling: dict[str, Usage] = field(default_factory=dict)

    @property
    def ratio(self) -> float:
        """tilesat's speed over that of the best peer."""
        return min(self.seconds.get(peer, math.inf) for peer in PEERS) / self.seconds["tilesat"]


def usage_of(command) -> Usage | None:
    """The quickest of a few runs of a compiler; None if it fails."""
    runs = [usage_once(command) for _ in range(COMPILATIONS)]
    return None if None in runs else min(runs, key=lambda run: run.working_seconds or run.seconds)


def usage_once(command) -> Usage | None:
    """A small process starts the command, as a child inherits its parent's peak memory."""
    command = [sys.executable, "-c", STARTER, *command]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        print(f"{command[3]} failed: {done.stderr[:300]}", file=sys.stderr)
        return None
    *working, kilobytes, seconds = map(float, done.stdout.split())
    return Usage(seconds, kilobytes / 1024, *working)


def aligned(array):
    raw = np.empty(array.nbytes + 64, np.uint8)
    copy = raw[-raw.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def random_arguments(text):
    signature = re.search(r"func\.func @\w+\((.*?)\)", text)[1]
    rng = np.random.default_rng(0)
    return [
        rng.standard_normal([int(size) for size in shape.split("x")], dtype=f"float{bits}")
        for shape, bits in re.findall(r"<([\dx]+)xf(\d+)>", signature)
    ]


def outcome(returned, after, before):
    """What a call made: its results, or else the arguments that it changed."""
    if returned is None:
        return [new.copy() for new, old in zip(after, before, strict=True) if (new != old).any()]
    return [np.asarray(x) for x in (returned if isinstance(returned, tuple | list) else [returned])]


def check(got, want, who):
    for mine, right in zip(got, want, strict=True):
        error = np.abs(mine - right).max()
        if not error <= 1e-4 * np.abs(right).max():
            sys.exit(f"{who} is off by {error:.3g}")


def on_copies(function, arguments):
    """A call of `function` on arguments of its own, and what the first call made."""
    own = [aligned(argument) for argument in arguments]
    return lambda: function(*own), outcome(function(*own), own, arguments)


def take_turns(calls, rounds, clock):
    """The least time of each call. A short one repeats within its turn, to find caches warm."""
    best = dict.fromkeys(calls, math.inf)
    for _ in range(rounds):
        for name, call in calls.items():
            spent, count = 0.0, 0
            while spent < SECONDS_A_TURN or (count < 2 and spent < 10 * SECONDS_A_TURN):
                start = clock()
                call()
                took = clock() - start
                best[name], spent, count = min(best[name], took), spent + took, count + 1
    return best


def measure(name, rounds, without) -> Result:
    path = FOLDER / f"{name}.mlir"
    text, result, calls, usages = path.read_text("utf-8"), Result(name), {}, {}
    arguments = random_arguments(text)
    calls["numpy"], want = on_copies(KERNELS[name], arguments)
    calls["tilesat"], got = on_copies(tilesat.optimize(path, **OPTIONS).compile(), arguments)
    check(got, want, f"{name}: tilesat")
    if "iree" not in without:
        from benchmarks import kernels_iree

        result.compiling["tilesat"] = usage_of([sys.executable, "-c", COMPILE, path])
        for variant, (binary, usage) in enumerate(kernels_iree.compile_all(path, usage_of)):
            calls[variant], usages[variant] = kernels_iree.load(binary, name, arguments), usage
            check(outcome(calls[variant](), (), ()), want, f"{name}: IREE")
    times = take_turns(calls, rounds, time.thread_time)
    result.seconds = {who: times[who] for who in ("tilesat", "numpy")}
    if usages:
        variant = min(usages, key=times.get)
        result.seconds["iree"], result.compiling["iree"] = times[variant], usages[variant]
    if "loops" not in without:
        result.seconds["loops"] = time_loops(text, name, arguments, want)
    return result


def time_loops(text, name, arguments, want) -> float:
    """The input, lowered to loops by upstream MLIR and compiled by clang -O3 -march=native."""
    kernel = mlir_run.Kernel(text, name, opt=3)
    results, memrefs = kernel.run(arguments)
    check(outcome(results or None, memrefs, arguments), want, f"{name}: plain loops")
    return kernel.bench(arguments, repeat=30, budget=1.0)


def two_threads(rounds, name="matmul_1024") -> float:
    """The speed-up of two threads over one, by the wall clock."""
    path = FOLDER / f"{name}.mlir"
    arguments, calls = random_arguments(path.read_text("utf-8")), {}
    _, want = on_copies(KERNELS[name], arguments)
    for threads in (1, 2):
        kernel = tilesat.optimize(path, threads=threads, **OPTIONS).compile()
        calls[threads], got = on_copies(kernel, arguments)
        check(got, want, f"{name} on {threads} threads")
    times = take_turns(calls, 3 * rounds, time.perf_counter)
    return times[1] / times[2]


def row(result: Result) -> str:
    times = (result.seconds.get(who) for who in ("tilesat", *PEERS))
    cells = [result.name, *("" if t is None else f"{float(f'{1e3 * t:.3g}'):g}" for t in times)]
    cells.append(f"{result.ratio:.2f}")
    mine, theirs = (result.compiling.get(who) for who in ("tilesat", "iree"))
    if mine and theirs:
        cells.append(f"{mine.working_seconds:.2f} ({mine.seconds:.2f}) / {theirs.seconds:.2f}")
        cells.append(f"{mine.megabytes:.0f} / {theirs.megabytes:.0f}")
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(KERNELS))
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--without", nargs="*", default=[], choices=("iree", "loops", "threads"))
    parser.add_argument("--json", type=Path, help="also write every figure here")
    given = parser.parse_args()
    if unknown := set(given.names) - set(KERNELS):
        parser.error(f"no kernel {min(unknown)}; there are: {', '.join(KERNELS)}")
    compileall.compile_dir(Path(tilesat.__file__).parent, quiet=1)  # as installing it does
    print("| Kernel | tilesat | NumPy | IREE | Loops | × best peer | Compile, s | Peak, MB |")
    print("|---" * 8 + "|")
    results = []
    for name in given.names or KERNELS:
        results.append(measure(name, given.rounds, given.without))
        print(row(results[-1]), flush=True)
    mean = statistics.geometric_mean(result.ratio for result in results)
    worst = min(results, key=lambda result: result.ratio)
    print(f"\nGeometric mean {mean:.2f}× the best peer; worst {worst.name}, {worst.ratio:.2f}×.")
    figures = {"kernels": [asdict(result) for result in results], "geometric_mean": mean}
    if "threads" not in given.without:
        figures["two_threads"] = two_threads(given.rounds)
        print(f"Two threads run matmul_1024 {figures['two_threads']:.2f}× as fast as one.")
    if given.json:
        given.json.write_text(json.dumps(figures, indent=1), "utf-8")


if __name__ == "__main__":
    main()
