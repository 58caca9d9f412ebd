"""Hold the cost model against measurement, on the model's first ten and 190 random candidates.

    tilesat calibrate -o host.json
    python -m benchmarks.model [NAME ...] [--target host.json] [--plot docs/model.png]

No kernel here is among those that a calibration times. All candidates take turns for a few rounds.
The model's first ten and the ten fastest are then timed anew in many more, so that luck does not
decide which is best. Each time is the median over the rounds, after scaling them to one level: a
shared machine's speed drifts.
"""

import argparse
import random
import time
from dataclasses import dataclass
from functools import partial

import numpy as np

import tilesat
from benchmarks.kernels import (
    FOLDER,
    OPTIONS,
    aligned,
    check,
    outcome,
    random_arguments,
)
from benchmarks.kernels_numpy import KERNELS

SHORTLIST = 10
FINAL_ROUNDS = 25
OTHER_SHAPES = {  # each with the kernel that it is like
    "other/matmul": "matmul_1024",
    "other/conv2d": "conv2d",
    "other/transpose": "transpose",
    "other/transpose_odd": "transpose",
}
NAMES = [
    *("other/matmul", "other/conv2d", "other/transpose_odd", "other/transpose", "matmul_f64"),
    *("matmul_tn", "matmul_skinny", "batch_matmul", "conv_nchw", "conv_depthwise"),
]
DRAWS = 20  # for each candidate wanted, before a small space counts as exhausted


@dataclass
class Result:
    name: str
    predicted: np.ndarray  # cycles, the shortlist first
    measured: np.ndarray  # seconds
    finals: dict[int, float]  # the same for the finalists, by their numbers

    @property
    def first_choice(self):
        return self.finals[0] / min(self.finals.values()) - 1

    @property
    def best_of_shortlist(self):
        shortlist = (seconds for number, seconds in self.finals.items() if number < SHORTLIST)
        return min(shortlist) / min(self.finals.values()) - 1

    @property
    def rank_correlation(self):
        """Spearman's."""
        ranks = [values.argsort().argsort() for values in (self.predicted, self.measured)]
        return np.corrcoef(*ranks)[0, 1]


def candidates(space, count):
    """Distinct programs. The op left alone is not among them: it would take seconds to run."""
    rng = random.Random(0)
    found = {candidate.mlir: candidate for candidate in space.top(SHORTLIST)}
    for _ in range(DRAWS * count):
        if len(found) >= count:
            break
        pins = {name: rng.choice(choices) for name, choices in space.knobs.items()}
        if "untouched" not in pins.values():
            candidate = space.best(pins)
            found.setdefault(candidate.mlir, candidate)
    return list(found.values())


def compiled(name, count, target):
    space = tilesat.explore(FOLDER / f"{name}.mlir", target=target, **OPTIONS)
    return [(each.config, each.cost, each.compile()) for each in candidates(space, count)]


def check_all(name, programs):
    given = random_arguments((FOLDER / f"{name}.mlir").read_text("utf-8"))
    arguments = [aligned(argument) for argument in given]
    want = outcome(KERNELS[OTHER_SHAPES.get(name, name)](*arguments), arguments, given)
    for config, _, kernel in programs:
        for argument, original in zip(arguments, given, strict=True):
            argument[...] = original
        check(outcome(kernel(*arguments), arguments, given), want, f"{name}: {config}")


def in_turns(calls, rounds):
    def seconds(call):
        """The second of two runs, which finds the caches as the kernel leaves them."""
        call()
        start = time.thread_time()
        call()
        return time.thread_time() - start

    times, rng = np.zeros((rounds, len(calls))), np.random.default_rng(0)
    for row in times:
        for number in rng.permutation(len(calls)):
            row[number] = seconds(calls[number])
    levels = np.median(times / np.median(times, axis=0), axis=1, keepdims=True)
    return np.median(times / levels, axis=0)


def measure(name, programs, rounds):
    given = random_arguments((FOLDER / f"{name}.mlir").read_text("utf-8"))
    arguments = [aligned(argument) for argument in given]
    calls = [partial(kernel, *arguments) for _, _, kernel in programs]
    measured = in_turns(calls, rounds)
    finalists = sorted({*range(min(SHORTLIST, len(calls))), *measured.argsort()[:SHORTLIST]})
    finals = in_turns([calls[number] for number in finalists], FINAL_ROUNDS)
    costs = np.array([cost for _, cost, _ in programs])
    return Result(name, costs, measured, dict(zip(finalists, finals, strict=True)))


def plot(results, path):
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator, NullFormatter, ScalarFormatter

    figure = Figure(figsize=(4 * len(results), 3.8), layout="constrained")
    for axes, result in zip(
        figure.subplots(1, len(results), squeeze=False)[0], results, strict=True
    ):
        x, y = result.predicted / 1e6, result.measured * 1e3
        axes.loglog(x[SHORTLIST:], y[SHORTLIST:], ".", color="0.55", label="random configs")
        axes.loglog(
            x[:SHORTLIST], y[:SHORTLIST], ".", color="tab:red", label="the model's first ten"
        )
        axes.set_title(
            f"{result.name}: rank correlation {result.rank_correlation:.2f}", fontsize=10
        )
        axes.set(xlabel="predicted, millions of cycles", ylabel="measured, ms")
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(LogLocator(subs=(1, 2, 3, 5)))
            axis.set_major_formatter(ScalarFormatter())
            axis.set_minor_formatter(NullFormatter())
    figure.axes[0].legend(frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--candidates", type=int, default=200)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--plot", metavar="FILE", help="of the first three kernels")
    arguments = parser.parse_args()
    print("| Kernel | Candidates | First choice | Best of the first ten | Rank correlation |")
    print("|---|---|---|---|---|")
    results = []
    for name in arguments.names:
        programs = compiled(name, arguments.candidates, arguments.target)
        check_all(name, programs)
        results.append(result := measure(name, programs, arguments.rounds))
        print(
            f"| {name} | {len(result.measured)} | {result.first_choice:+.1%} "
            f"| {result.best_of_shortlist:+.1%} | {result.rank_correlation:.2f} |",
            flush=True,
        )
    behind = np.array([result.first_choice for result in results])
    print(f"first choice: {np.expm1(np.log1p(behind).mean()):+.1%}, at worst {behind.max():+.1%}")
    if arguments.plot:
        plot(results[:3], arguments.plot)


if __name__ == "__main__":
    main()
