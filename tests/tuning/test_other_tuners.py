"""The examples in which another library searches a space."""

import re
import runpy

import pytest

import tilesat
from tests.support.command import ROOT


@pytest.fixture
def calls(tmp_path, monkeypatch):
    """Counts the points that were infeasible, and the programs that were built."""
    monkeypatch.chdir(tmp_path)
    counts = {"infeasible": 0, "built": 0}
    best, output = tilesat.Space.best, tilesat.Candidate._output

    def counted_best(space, pins=None):
        try:
            return best(space, pins)
        except tilesat.Infeasible:
            counts["infeasible"] += 1
            raise

    def counted_output(candidate):
        counts["built"] += candidate._built is None
        return output.fget(candidate)

    monkeypatch.setattr(tilesat.Space, "best", counted_best)
    monkeypatch.setattr(tilesat.Candidate, "_output", property(counted_output))
    return counts


def test_optuna(calls, capsys):
    trials = runpy.run_path(str(ROOT / "examples/optuna_search.py"))["study"].trials
    assert re.match(r"\d+ us with \{", capsys.readouterr().out)
    states = [trial.state.name for trial in trials]
    assert calls == {"infeasible": states.count("PRUNED"), "built": states.count("COMPLETE")}


@pytest.mark.filterwarnings("ignore:None of the tunable parameters")
def test_kernel_tuner(calls, capsys):
    results = runpy.run_path(str(ROOT / "examples/kernel_tuner_search.py"))["results"]
    assert re.match(r"\d+ us with \{", capsys.readouterr().out)
    assert [result["time"] > 0 for result in results] == [True] * 4
    assert calls["infeasible"] > 10 and calls["built"] <= 5  # one more warms the machine up
