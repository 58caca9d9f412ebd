"""Switch off each family of rules in turn, and plot the e-graph's size, the time and the cost."""

import os
import time
from pathlib import Path

from matplotlib.figure import Figure

import tilesat

os.environ["TILESAT_CACHE"] = "off"  # or a second run would time the cache

PROGRAM = Path(__file__).with_name("ablation.mlir")
FAMILIES = ["arithmetic", "forward", "hoist", "induction", "loops", "promote", "restructure"]
RUNS = {"all on": [], **{f"no {name}": [f"-{name}"] for name in FAMILIES}, "all off": ["-all"]}


def measure(rules):
    """The most nodes, the least milliseconds of three runs, and the predicted cycles."""
    times = []
    for _ in range(3):  # the first also compiles this set of rules
        start = time.perf_counter()
        report = tilesat.optimize(PROGRAM, noalias=True, rules=rules).report
        times.append(1e3 * (time.perf_counter() - start))
    return max(report["growth"]["program"]), min(times), report["cost_after"]


results = {name: measure(rules) for name, rules in RUNS.items()}
for name, (nodes, milliseconds, cycles) in results.items():
    print(f"{name:16}{nodes:6} nodes{milliseconds:7.0f} ms{cycles:10,.0f} cycles")

figure = Figure(figsize=(10, 3.2), layout="constrained")
titles = ["e-graph size (nodes)", "time to optimize (ms)", "predicted cost (cycles)"]
for column, axes in enumerate(figure.subplots(1, 3, sharey=True)):
    axes.barh(list(results), [row[column] for row in results.values()])
    axes.set_xlabel(titles[column])
figure.axes[0].invert_yaxis()
figure.savefig("ablation.png", dpi=120)
print("wrote ablation.png")
