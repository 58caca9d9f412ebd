"""Trials that `tilesat.tune`, Optuna's TPE and random search need to come within 3% of the best.

    python -m benchmarks.tuning [--seeds 5] [--budget 20] [--peer-budget N] [KERNEL...]

All three search the same knobs and share one timing of each program. The best known time is the
least that any of them found. A peer is not charged for an infeasible config or a repeated program.
By default the peers stop at five times the trials that `tune` needed.
"""

import argparse
import contextlib
import math
import statistics
import time

import numpy as np
import optuna

import tilesat
from benchmarks.kernels import FOLDER
from tilesat.ir.reading import parse
from tilesat.tuning.arguments import Arguments
from tilesat.tuning.bench import Program

WITHIN = 1.03
PEERS = {"TPE": optuna.samplers.TPESampler, "random": optuna.samplers.RandomSampler}


def kernel(op, *shapes):
    a, b, c = (f"memref<{shape}xf32>" for shape in shapes)
    body = f"{op} ins(%a, %b : {a}, {b}) outs(%c : {c})"
    return f"func.func @f(%a: {a}, %b: {b}, %c: {c}) {{ {body} return }}"


KERNELS = {
    **{
        name: (FOLDER / f"{name}.mlir").read_text("utf-8")
        for name in ("matmul_1024", "conv2d", "transpose")
    },
    "small_matmul": kernel("linalg.matmul", "96x384", "384x192", "96x192"),
    "small_batch_matmul": kernel("linalg.batch_matmul", "8x48x128", "8x128x96", "8x48x96"),
    "small_conv2d": kernel("linalg.conv_2d_nhwc_hwcf", "1x14x14x48", "3x3x48x96", "1x12x12x96"),
}


class Stopwatch:
    """Times each program, as a multiple of the cost model's choice run in turn with it."""

    def __init__(self, source, space):
        self.arguments = Arguments(parse(source), None, ()).fresh()
        self.yardstick = space.best().compile()
        self.times, self.kernels, self.confirmed = {}, {}, set()

    def __call__(self, candidate):
        key = Program.of(candidate).digest()
        if key not in self.times:
            self.kernels[key] = candidate.compile()
            self.times[key] = self.ratio(key, 0, rounds=5)
            if self.times[key] < 1.5:
                self.times[key] = self.ratio(key, 0.15)
        return self.times[key]

    def best(self):
        """The best time, once the leaders have been timed for longer. Else it would be luck."""
        while new := set(sorted(self.times, key=self.times.get)[:10]) - self.confirmed:
            samples = [[self.ratio(key, 0.04) for key in sorted(new)] for _ in range(15)]
            self.times.update(zip(sorted(new), np.median(samples, axis=0), strict=True))
            self.confirmed |= new
        return min(self.times.values())

    def ratio(self, key, seconds, rounds=2):
        """The median over so many rounds, or as many as fit in `seconds`."""
        ratios, end = [], time.monotonic() + seconds
        while len(ratios) < rounds or time.monotonic() < end:
            ratios.append(self.seconds(self.kernels[key]) / self.seconds(self.yardstick))
        return statistics.median(ratios)

    def needed(self, programs, within=WITHIN):
        """(whether they never came near the best, how many trials it took or they had)."""
        limit = within * self.best()
        hits = [trial for trial, key in enumerate(programs, 1) if self.times[key] <= limit]
        return (False, hits[0]) if hits else (True, len(programs))

    def seconds(self, compiled):
        compiled(*self.arguments)
        start = time.thread_time()
        compiled(*self.arguments)
        return time.thread_time() - start


def with_tune(space, stopwatch, seed, budget):
    tuned = tilesat.tune(space, stopwatch, budget, seed=seed, check=False, progress=False)
    return [trial.program for trial in tuned.trials]


def with_optuna(sampler, space, stopwatch, budget):
    """Each distinct program that the sampler asks for."""
    study, times = optuna.create_study(sampler=sampler), {}
    for _ in range(10 * budget):
        trial = study.ask()
        pins = {
            name: trial.suggest_categorical(name, options) for name, options in space.knobs.items()
        }
        measured = math.inf
        with contextlib.suppress(tilesat.Infeasible):
            candidate = space.best(pins)
            measured = times[Program.of(candidate).digest()] = stopwatch(candidate)
        study.tell(trial, measured)
        if len(times) == budget:
            break
    return list(times)


def spelled(missed, count):
    return f">{count}" if missed else f"{count}"


def compare(name, args):
    space = tilesat.explore(KERNELS[name], fast_math=True, noalias=True)
    stopwatch, seeds = Stopwatch(KERNELS[name], space), range(args.seeds)

    def usual(searcher):
        return statistics.median_high(map(stopwatch.needed, runs[searcher]))

    runs = {"tune": [with_tune(space, stopwatch, seed, args.budget) for seed in seeds]}
    budget = args.peer_budget or max(5 * usual("tune")[1], args.budget)
    for peer, sampler in PEERS.items():
        runs[peer] = [with_optuna(sampler(seed=seed), space, stopwatch, budget) for seed in seeds]

    best = stopwatch.best()
    print(f"{name}: {len(stopwatch.times)} programs timed; the model's is {1 / best:.3f}x the best")
    for searcher, histories in runs.items():
        each = " ".join(spelled(*stopwatch.needed(programs)) for programs in histories)
        found = statistics.median(min(map(stopwatch.times.get, run)) for run in histories) / best
        print(f"  {searcher:7}{spelled(*usual(searcher)):>5} trials ({each}), to {found:.3f}x")
    missed, count = usual("tune")
    return not missed and all(5 * count <= usual(peer)[1] for peer in PEERS)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("kernels", nargs="*", metavar="KERNEL", default=list(KERNELS))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--budget", type=int, default=20)
    parser.add_argument("--peer-budget", type=int)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    met = [compare(name, args) for name in args.kernels]
    print(f"tune needs at most a fifth of either peer's trials on {sum(met)} of {len(met)} kernels")


if __name__ == "__main__":
    main()
