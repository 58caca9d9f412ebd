"""Trials that `tune` needs to come within 2% of the best, with and without near shapes' records.

    python -m benchmarks.records [--seeds 3] [--budget 18] [FAMILY...]

Two neighbouring shapes are tuned first. All runs on a shape share one timing of each program, and
the best time is the least that any of them found. A run that never comes near counts as its budget.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

import tilesat
from benchmarks.tuning import Stopwatch, kernel, spelled, with_tune

WITHIN = 1.02
OPTIONS = {"fast_math": True, "noalias": True}


def matmul(m, n, k):
    return kernel("linalg.matmul", f"{m}x{k}", f"{k}x{n}", f"{m}x{n}")


def batch_matmul(b, m, n, k):
    return kernel("linalg.batch_matmul", f"{b}x{m}x{k}", f"{b}x{k}x{n}", f"{b}x{m}x{n}")


def depthwise(side, c):
    image, out = f"1x{side + 2}x{side + 2}x{c}", f"1x{side}x{side}x{c}"
    return kernel("linalg.depthwise_conv_2d_nhwc_hwc", image, f"3x3x{c}", out)


FAMILIES = {  # the shape to tune, and then its neighbours
    "matmul": [matmul(96, 192, 384), matmul(72, 192, 320), matmul(128, 256, 384)],
    "batch_matmul": [
        batch_matmul(*s) for s in [(8, 48, 96, 128), (12, 48, 96, 96), (8, 64, 80, 128)]
    ],
    "few_rows": [matmul(10, 640, 512), matmul(10, 512, 384), matmul(12, 768, 512)],
    "shallow": [matmul(500, 300, 24), matmul(400, 300, 32), matmul(600, 360, 24)],
    "depthwise": [depthwise(40, 96), depthwise(32, 96), depthwise(48, 128)],
}


def compare(name, seeds, budget, folder, stopwatch_for=Stopwatch):
    """The median trials without records, and with them."""
    source, *neighbours = FAMILIES[name]
    logs = [folder / f"{name}{number}.jsonl" for number in range(len(neighbours))]
    for text, log in zip(neighbours, logs, strict=True):
        space = tilesat.explore(text, **OPTIONS)
        tilesat.tune(space, stopwatch_for(text, space), budget, log, check=False, progress=False)
    spaces = [tilesat.explore(source, records=records, **OPTIONS) for records in ((), logs)]
    stopwatch = stopwatch_for(source, spaces[0])
    runs = [[with_tune(space, stopwatch, seed, budget) for seed in seeds] for space in spaces]
    needed = [[stopwatch.needed(run, WITHIN) for run in each] for each in runs]
    cold, warm = (" ".join(spelled(*pair) for pair in each) for each in needed)
    firsts = (f"{stopwatch.times[each[0][0]] / stopwatch.best() - 1:+.0%}" for each in runs)
    print(f"| {name} | {' | '.join(firsts)} | {cold} | {warm} |", flush=True)
    return [statistics.median(count for _, count in each) for each in needed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("families", nargs="*", metavar="FAMILY", default=list(FAMILIES))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--budget", type=int, default=18)
    args = parser.parse_args()
    print("| Kernel | First trial | With records | Trials | With records |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        medians = [compare(n, range(args.seeds), args.budget, Path(folder)) for n in args.families]
    cold, warm = map(sum, zip(*medians, strict=True))
    print(f"in all, {warm:g} trials with records and {cold:g} without")


if __name__ == "__main__":
    main()
