"""A calibration from start to end: probe, then measure and fit in turns."""

import json
import random
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic

from tilesat.calibration import probes
from tilesat.calibration.fitting import Fit
from tilesat.calibration.measurements import Batch, Measurements
from tilesat.calibration.problems import OPTIONS, SUITE, Problem
from tilesat.calibration.sampling import rivals, timed
from tilesat.extract.nests.search import Schedules
from tilesat.targets import CpuTarget

_BATCH, _BATCH_SECONDS = 7, 0.3  # schedules, and the least time that they are run for


def measure(start: CpuTarget, seconds: float, show: Callable[[str], None]) -> Measurements:
    """Go through the suite again and again, until the time is up.

    Each pass times what the fit to the earlier ones would choose, which is where its errors count.
    """
    end, rng = monotonic() + seconds, random.Random()
    show("probing the core")
    clock = probes.hertz()
    found = Measurements(target := probes.probed(start, clock))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "target.json")
        while True:
            path.write_text(json.dumps(target.to_json()))
            options = replace(OPTIONS, target=str(path))
            for problem in map(Problem, SUITE):
                show(problem.line)
                kernel = problem.kernel(target)
                chosen = rivals(Schedules(kernel, options), _BATCH, rng)
                calls = [problem.compiled(kernel, schedule.nest) for schedule in chosen]
                times = timed(calls, problem, _BATCH_SECONDS)
                configs = [schedule.config for schedule in chosen]
                found.batches.append(Batch(problem, configs, [clock * time for time in times]))
                if monotonic() > end:
                    return found
            show("fitting")
            target = Fit(found).best(rounds=1)
