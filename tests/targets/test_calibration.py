import json
import random
from dataclasses import replace

import numpy as np
import pytest

import tilesat
from tests.support.command import cli, matmul
from tilesat.calibration import probes, session
from tilesat.calibration.fitting import Fit
from tilesat.calibration.measurements import Batch, Measurements
from tilesat.calibration.problems import OPTIONS, SUITE, Problem
from tilesat.calibration.repricing import Repricer
from tilesat.calibration.sampling import rivals
from tilesat.extract.nests.search import Schedules
from tilesat.targets import BUILT_IN

AVX2 = BUILT_IN["avx2"]
LINES = (
    "m,k;k,n->m,n m=500 n=300 k=700 f32",
    "j,i->i,j i=900 j=1100 f32",
    "y+r,x+s,c;r,s,c->y,x,c y=30 x=30 c=44 r=3 s=3 f64",
)


@pytest.fixture(scope="module")
def sampled():
    """For each line, some schedules as the search priced them."""
    found = {}
    for problem in map(Problem, LINES):
        search = Schedules(problem.kernel(AVX2), replace(OPTIONS, target="avx2"))
        found[problem] = rivals(search, 25, random.Random(0))
        found[problem].append(search.best({"registers": "untouched"}))
    return found


@pytest.fixture(scope="module")
def simulated(sampled):
    """Measurements of a machine on which packing and stores are dearer than the model thinks."""
    truth = replace(AVX2, costs=replace(AVX2.costs, copy_slots=6.0, stored_row=6.0))
    found, noise = Measurements(AVX2), np.random.default_rng(0)
    for problem, schedules in sampled.items():
        configs = [schedule.config for schedule in schedules]
        cycles = Repricer(problem.kernel(truth), truth, configs).cycles(truth)
        cycles *= noise.lognormal(0, 0.005, len(cycles))
        found.batches.append(Batch(problem, configs, cycles.tolist()))
    return found


def test_a_fit_prices_schedules_as_the_search_does(sampled):
    for problem, schedules in sampled.items():
        repricer = Repricer(problem.kernel(AVX2), AVX2, [each.config for each in schedules])
        np.testing.assert_allclose(repricer.cycles(AVX2), [each.cost for each in schedules])


def test_a_kernel_of_the_suite_computes_its_line():
    problem = Problem("y+r,c;r,c->y,c y=5 c=20 r=3 f32")
    kernel, (image, weights, out) = problem.kernel(AVX2), problem.arrays(16)
    assert image.ctypes.data % 64 == 16
    image[:], weights[:], out[:] = np.arange(7)[:, None], 2, 1
    problem.compiled(kernel, Schedules(kernel, OPTIONS).cheapest.nest)(image, weights, out)
    assert out[:, 7].tolist() == [7, 13, 19, 25, 31]
    assert all(Problem(line).kernel(AVX2).refusal in (None, "") for line in SUITE)


def test_a_fit_finds_what_differs_and_leaves_what_it_cannot_see(simulated):
    fit = Fit(simulated)
    target = fit.best(rounds=2)
    assert target.costs.copy_slots > 1.3 * AVX2.costs.copy_slots
    assert target.costs.stored_row > 1.3 * AVX2.costs.stored_row
    assert target.costs.fork == AVX2.costs.fork
    assert fit.accuracy(target).error < fit.accuracy(AVX2).error


def test_the_command_measures_and_its_data_gives_the_same_target(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "SUITE", ["m,k;k,n->m,n m=16 n=32 k=16 f32"])
    monkeypatch.setattr(session, "_BATCH", 3)
    monkeypatch.setattr(probes, "_FAR_BYTES", 2**24)
    path, data = tmp_path / "host.json", tmp_path / "host.jsonl"
    done = cli("calibrate", "--seconds", 0.1, "-o", path, "--save", data)
    assert done.status == 0 and "fitted to 3 schedules" in done.err
    target = json.loads(path.read_text())
    assert target["caches"][1]["bandwidth"] > target["memory_bandwidth"] / 2 > 0
    assert tilesat.optimize(matmul(), target=path).report["target"] == target

    data.write_text(data.read_text().replace("\n", "\r\n"), "utf-8-sig")
    again = json.loads(cli("calibrate", "--data", data).out)
    assert again["costs"] == pytest.approx(target["costs"], rel=0.02)
    assert cli("calibrate", "--data", data, "-o", data).status == 2


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("tilesat-measurements", "notes", ":1: this is not what `tilesat calibrate --save` writes"),
        ('"format": 2', '"format": 9', ":1: the file has format 9"),
        ("m=500", "m=0", ":2: 'm,k;k,n->m,n m=0 n=300 k=700 f32' is not a kernel"),
        ('"cycles": {', '"cycles": {"l1.d0=4": 5, ', ":2: 'l1.d0=4' is not a schedule"),
        ('"cycles": {', '"cycles": {"registers=scalar": -1, ', ":2: a batch has"),
        ('"cycles": {', '"cycles": {"registers=d7:4": 5, ', "there is no d7"),
        ('"kernel"', "kernel", ":2: not JSON"),
    ],
)
def test_bad_measurements_are_named(simulated, tmp_path, old, new, message):
    (path := tmp_path / "data.jsonl").write_text(simulated.text().replace(old, new, 1))
    done = cli("calibrate", "--data", path, "-o", tmp_path / "host.json")
    assert done.status in (2, 3) and message in done.err
    assert not (tmp_path / "host.json").exists()
