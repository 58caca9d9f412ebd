"""Fit the built-in targets to the files in measurements/, and write tilesat/targets/fitted.json.

    python -m benchmarks.constants

Each file is named after its target, and holds what `tilesat calibrate --save` wrote. The fit is the
one that the command makes, with more rounds, and from the starting values of the constants.
"""

import json
from dataclasses import replace
from pathlib import Path

from tilesat.calibration import measurements
from tilesat.calibration.fitting import Fit
from tilesat.targets.cpu import FITTED, UNFITTED

FOLDER = Path(__file__).with_name("measurements")
ROUNDS = 4


def fit_of(name):
    """It starts from the caches and bandwidths that were probed, and from nothing fitted."""
    found, plain = measurements.read(FOLDER / f"{name}.jsonl"), UNFITTED[name]
    levels = zip(found.target.caches, plain.caches, strict=True)
    found.target = replace(
        found.target,
        caches=tuple(replace(cache, latency=usual.latency) for cache, usual in levels),
        memory_latency=plain.memory_latency,
        costs=plain.costs,
    )
    return Fit(found), found.target


def main():
    fitted = {}
    for path in sorted(FOLDER.glob("*.jsonl")):
        fit, start = fit_of(path.stem)
        target = fit.best(ROUNDS)
        print(f"{path.stem}: from {fit.accuracy(start)} to {fit.accuracy(target)}")
        fitted[path.stem] = {
            "caches": [{"bandwidth": c.bandwidth, "latency": c.latency} for c in target.caches],
            "memory_bandwidth": target.memory_bandwidth,
            "memory_latency": target.memory_latency,
            "costs": target.to_json()["costs"],
        }
    FITTED.write_text(json.dumps(fitted, indent=2) + "\n")


if __name__ == "__main__":
    main()
