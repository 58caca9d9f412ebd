"""What a release wrote for its users still opens. Each folder here was written by one release."""

import json
import shutil
from pathlib import Path

import pytest

import tilesat
from tests.support.command import ROOT, cli

MATMUL = ROOT / "examples/matmul.mlir"
OPTIONS = {"target": "avx2", "fast_math": True, "noalias": True}
FLAGS = ["--target", "avx2", "--fast-math", "--noalias"]


@pytest.fixture(params=sorted(Path(__file__).parent.glob("[0-9]*")), ids=lambda path: path.name)
def release(request):
    return request.param


def test_a_log_is_applied_and_resumed(release, tmp_path):
    log = Path(shutil.copy(release / "log.jsonl", tmp_path))
    stored = log.read_text()
    trials = [json.loads(line) for line in stored.splitlines()[1:]]
    fastest = min(trials, key=lambda trial: trial["measured"])["config"]
    space = tilesat.explore(MATMUL, **OPTIONS)
    assert cli("opt", MATMUL, *FLAGS, "--log", log).out == space.best(fastest).mlir

    tuned = tilesat.tune(space, lambda _: 1.0, len(trials) + 1, log, check=False, lock=False)
    assert tuned.config == fastest
    assert log.read_text().startswith(stored)
    assert tuned.trials[-1].config not in [trial["config"] for trial in trials]


def test_a_report_is_a_config_and_holds_a_target(release, tmp_path):
    report = json.loads((release / "report.json").read_text())
    replayed = tilesat.optimize(MATMUL, pins=report["config"], **report["options"])
    assert replayed.config == report["config"]
    assert cli("opt", MATMUL, *FLAGS, "--config", release / "report.json").out == replayed.mlir

    (target := tmp_path / "target.json").write_text(json.dumps(report["target"]))
    assert tilesat.optimize(MATMUL, target=target).report["target"] == report["target"]


def test_a_target_file_is_read(release):
    stored = json.loads((release / "target.json").read_text())
    read = tilesat.optimize(MATMUL, target=release / "target.json").report["target"]
    assert read["caches"][0].items() >= stored["caches"][0].items()


def test_every_knob_keeps_its_choices(release):
    """A stored config may name any of them. A change of the cost model can thin them by mistake."""
    for path, stored in json.loads((release / "knobs.json").read_text()).items():
        knobs = tilesat.explore(ROOT / path, **stored["options"]).knobs
        lost = {name: set(old) - set(knobs.get(name, ())) for name, old in stored["knobs"].items()}
        assert {name: choices for name, choices in lost.items() if choices} == {}, path
