"""Hold the cost model against measurement, on the model's first ten and 190 random candidates.

    tilesat calibrate -o host.json
    python -m benchmarks.model [NAME ...] [--target host.json] [--plot docs/model.png]

No kernel here is among those that a calibration times. Each time is the least thread CPU time over
interleaved rounds. The model's first ten and the ten fastest are then timed anew in more rounds, so
that a lucky timing does not decide which is best.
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
    take_turns,
)
from benchmarks.kernels_numpy import KERNELS

SHORTLIST = 10
FINAL_ROUNDS = 3  # times the rounds that all get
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


def measure(name, programs, rounds):
    path, (configs, costs, kernels) = FOLDER / f"{name}.mlir", zip(*programs, strict=True)
    given = random_arguments(path.read_text("utf-8"))
    arguments = [aligned(argument) for argument in given]
    want = outcome(KERNELS[OTHER_SHAPES.get(name, name)](*arguments), arguments, given)
    for config, kernel in zip(configs, kernels, strict=True):
        for argument, original in zip(arguments, given, strict=True):
            argument[...] = original
        check(outcome(kernel(*arguments), arguments, given), want, f"{name}: {config}")

    calls = {number: partial(kernel, *arguments) for number, kernel in enumerate(kernels)}
    measured = np.array(list(take_turns(calls, rounds, time.thread_time).values()))
    finalists = sorted({*range(min(SHORTLIST, len(kernels))), *measured.argsort()[:SHORTLIST]})
    again = take_turns({n: calls[n] for n in finalists}, FINAL_ROUNDS * rounds, time.thread_time)
    return Result(name, np.array(costs), measured, again)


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
