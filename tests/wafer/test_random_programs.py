"""Random ops, shapes and grids, under the best choice and under random ones."""

import random
from contextlib import suppress

import numpy as np
import pytest

import tilesat
from tests.support.wafer_programs import random_program


def check(candidate, program, whole, seed=None):
    arguments, kernel = program.arguments(whole), candidate.compile()
    results = kernel(*arguments, seed=seed)
    results = results if isinstance(results, tuple) else (results,)
    for got, wanted in zip(results, program.expected(arguments), strict=True):
        np.testing.assert_array_equal(
            got, wanted, f"{candidate.config}\n{program.text}", strict=True
        )
    assert kernel.statistics.unread_wavelets == 0
    assert kernel.statistics.bytes.max() <= sum(
        row["bytes"] for row in candidate.report["decisions"][-1]["table"]
    )
    return kernel


@pytest.mark.parametrize("seed", range(10))
def test_every_choice_gives_the_bits_of_numpy(seed):
    rng, program, fast_math = random.Random(seed), random_program(seed), seed % 3 != 0
    grid, target = (rng.randint(1, 5), rng.randint(1, 4)), rng.choice(["wse2", "wse3"])
    space = tilesat.explore(program.text, target=target, grid=grid, fast_math=fast_math)
    best = space.best()
    assert space.best(best.config).csl == best.csl
    assert check(best, program, fast_math).cycles == pytest.approx(best.cost, rel=0.3, abs=60)
    for trial in range(2):
        config = {name: rng.choice(values) for name, values in space.knobs.items()}
        config |= {name: max(space.knobs[name]) for name in config if name.startswith("grid.")}
        with suppress(tilesat.Infeasible):
            check(space.best(config), program, fast_math, seed=trial or None)
