"""No cost constant can change by a large factor, or stop counting, without a test failing."""

import json
from dataclasses import fields

import pytest

from benchmarks.constants import fit_of
from tests.targets import effects
from tilesat.targets import BUILT_IN, Costs


@pytest.mark.parametrize("name", [field.name for field in fields(Costs)])
def test_a_constant_has_its_recorded_effect(name):
    """If a change to the model is meant, run `python -m tests.targets.effects`."""
    probe, recorded = json.loads(effects.RECORDED.read_text())[name]
    assert effects.agrees(effects.effect(probe, name), recorded)


def test_the_fitted_target_explains_its_measurements():
    """If the model has changed, run `python -m benchmarks.constants`."""
    fit, start = fit_of("avx512")
    fitted, unfitted = (fit.accuracy(target) for target in (BUILT_IN["avx512"], start))
    assert fitted.error < min(0.065, unfitted.error)
    assert fitted.regret < min(0.06, unfitted.regret)
