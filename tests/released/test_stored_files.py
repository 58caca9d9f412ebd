"""What a release wrote for its users still opens. Each folder here was written by one release."""

import json
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tests.support.command import ROOT, cli
from tilesat.csl.writing.files import run
from tilesat.stored import config as migrated

MATMUL = ROOT / "examples/matmul.mlir"
OPTIONS = {"target": "avx2", "fast_math": True, "noalias": True}
PROGRAMS = Path(__file__).with_name("programs")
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

    times = {space.best(trial["config"]).mlir: trial["measured"] for trial in trials}
    measure = lambda candidate: times.get(candidate.mlir, 1e30)  # noqa: E731
    tuned = tilesat.tune(space, measure, len(trials) + 1, log, check=False, lock=False)
    assert tuned.mlir == space.best(fastest).mlir
    assert log.read_text().startswith(stored)
    assert tuned.trials[-1].config not in [trial["config"] for trial in trials]


def test_a_report_is_a_config_and_holds_a_target(release, tmp_path):
    report = json.loads((release / "report.json").read_text())
    replayed = tilesat.optimize(MATMUL, pins=report["config"], **report["options"])
    assert replayed.config == report["config"]
    assert cli("opt", MATMUL, *FLAGS, "--config", release / "report.json").out == replayed.mlir

    (target := tmp_path / "target.json").write_text(json.dumps(report["target"]))
    read = tilesat.optimize(MATMUL, target=target).report["target"]
    assert read.items() >= (report["target"] | {"format": 2}).items()


def test_a_target_file_is_read(release):
    stored = json.loads((release / "target.json").read_text())
    read = tilesat.optimize(MATMUL, target=release / "target.json").report["target"]
    assert read["caches"][0].items() >= stored["caches"][0].items()


def test_every_choice_that_was_listed_can_be_pinned(release):
    """A stored config may name any of them, whether or not it is still suggested."""
    for path, stored in json.loads((release / "knobs.json").read_text()).items():
        space = tilesat.explore(ROOT / path, **stored["options"])
        for name, choices in stored["knobs"].items():
            for choice in set(choices) - set(space.knobs.get(name, ())):
                config = space.best({name: choice}).config
                assert config.items() >= migrated({name: choice}).items()


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            {"fill.form": "fill,matmul,biased+relu@d1:128", "relu.l1.d0": 8},
            dict.fromkeys(["fill.fuse", "matmul.fuse", "relu.fuse"], "relu@d1:128")
            | {"biased.fuse": "inline", "relu.l1.d0": 8},
        ),
        (
            {"a.form": "a,b@d0:4/c+d", "e.registers": "scalar"},
            {"a.fuse": "b@d0:4", "b.fuse": "b@d0:4", "c.fuse": "inline", "d.fuse": "none"}
            | {"e.fuse": "none", "e.registers": "scalar"},
        ),
        ({"loops.form": "keep"}, {"loops.fuse": "none", "loops.raise": False}),
        ({"a.fuse": "inline"}, {"a.fuse": "inline"}),
    ],
)
def test_forms_become_fuse_and_raise_knobs(old, new):
    assert migrated(old) == new


def test_a_trial_whose_config_gives_another_program_is_timed_again(release, tmp_path):
    """Its old time is the best by far, and the program that it gives now is the slowest."""
    header, *lines = (release / "log.jsonl").read_text().splitlines()
    trials, space = list(map(json.loads, lines)), tilesat.explore(MATMUL, **OPTIONS)
    trials[1] |= {"program": "another", "measured": 0.0}
    changed, timed = space.best(trials[1]["config"]).mlir, []
    stored = "".join(f"{line}\n" for line in [header, *map(json.dumps, trials)])
    (log := tmp_path / "run.jsonl").write_text(stored)

    def measure(candidate):
        timed.append(candidate.mlir)
        return 1e9 if candidate.mlir == changed else 1.0

    for _ in range(2):
        tuned = tilesat.tune(space, measure, len(trials), log, check=False, lock=False)
        assert tuned.mlir != changed and timed.count(changed) == 1
        assert len(tuned.trials) == len(trials) and log.read_text().startswith(stored)
    assert cli("opt", MATMUL, *FLAGS, "--log", log).out == tuned.mlir


def test_a_log_is_a_record_for_its_own_program_and_harms_no_other(release):
    log = release / "dense_layer.jsonl"
    fastest = min(trials_in(log), key=lambda trial: trial["measured"])["config"]
    recorded = tilesat.optimize(PROGRAMS / "dense_layer.mlir", records=log, **OPTIONS)
    assert recorded.mlir == space_of("dense_layer").best(fastest).mlir
    other = tilesat.optimize(PROGRAMS / "softmax.mlir", records=log, **OPTIONS)
    assert other.config == space_of("softmax").best().config
    assert "names no kernels" in other.report["decisions"][-1]["what"]


def softmax(x):
    powers = np.exp(x - x.max(1, keepdims=True))
    return powers / powers.sum(1, keepdims=True)


def layer_norm(x, gain, bias):
    return (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + 1e-5) * gain + bias


# For each program and function: what its last outputs must be, given its arguments.
FUSED = {
    "dense_layer": {"dense_layer": lambda x, w, bias: [np.maximum(x @ w + bias, 0)]},
    "softmax": {"softmax": lambda x: [softmax(x)]},
    "softmax_op": {"softmax_op": lambda x: [softmax(x) * x]},
    "layer_norm": {"layer_norm": lambda *arguments: [layer_norm(*arguments)]},
    "matvec_pair": {"matvec_pair": lambda a, x, y, u, v: [u + a @ x, v + a.T @ y]},
    "gemm_loops": {"gemm_affine": lambda a, b, c: [1.5 * a @ b + 0.5 * c]},
    "functions": {
        "first": lambda a, *_: [a * a, a + a * a, a + 2 * a * a],
        "second": lambda a, *_: [2 * a, -2 * a],
    },
}


@cache
def space_of(name):
    return tilesat.explore(PROGRAMS / f"{name}.mlir", **OPTIONS)


def trials_in(log):
    return [json.loads(line) for line in log.read_text().splitlines()[1:]]


def assert_right(name, candidate):
    random = np.random.default_rng(0)
    for entry, reference in FUSED[name].items():
        kernel = candidate.compile(entry)
        arguments = [random.standard_normal(p.shape, np.float32) for p in kernel.parameters]
        wanted = reference(*(argument.astype(np.float64) for argument in arguments))
        result = kernel(*arguments)
        outputs = arguments[-len(wanted) :] if result is None else [result]
        for got, want in zip(outputs, wanted, strict=True):
            np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", FUSED)
def test_every_stored_config_gives_right_results(release, name):
    configs = [trial["config"] for trial in trials_in(release / f"{name}.jsonl")]
    configs.append(json.loads((release / f"{name}.config.json").read_text()))
    for config in configs:
        assert_right(name, space_of(name).best(config))


@pytest.mark.parametrize("name", FUSED)
def test_every_way_to_fuse_that_was_offered_can_be_pinned(release, name):
    for knob, values in json.loads((release / "forms.json").read_text())[name].items():
        programs = {space_of(name).best({knob: value}).mlir for value in values}
        assert len(programs) > 1


@pytest.mark.parametrize("name", ["dense_layer", "gemm_loops"])
def test_a_report_of_a_fused_program_is_replayed(release, name):
    path, source = release / f"{name}.report.json", PROGRAMS / f"{name}.mlir"
    report = json.loads(path.read_text())
    replayed = tilesat.optimize(source, pins=report["config"], **report["options"])
    assert_right(name, replayed)
    assert cli("opt", source, *FLAGS, "--config", path).out == replayed.mlir


@pytest.mark.parametrize("name", [*FUSED, "dynamic", "heat"])
def test_a_log_of_real_timings_is_applied_and_resumed(release, name, tmp_path):
    log = Path(shutil.copy(release / f"{name}.jsonl", tmp_path))
    stored, count = log.read_text(), len(trials_in(log))
    words = [PROGRAMS / f"{name}.mlir", *(["--target", "wse3"] if name == "heat" else FLAGS)]
    assert cli("opt", *words, "--log", log).status == 0

    if name not in ("dense_layer", "functions", "dynamic", "heat"):  # one of each kind will do
        return
    entry = ["--entry", "first"] if name == "functions" else []
    done = cli("tune", *words, *entry, "--log", log, "--budget", count + 1, "--no-lock", "--json")
    assert json.loads(done.out)["trials"] == {"ok": count + 1}
    assert log.read_text().startswith(stored)


@pytest.mark.parametrize("edit", [("", ""), ("matmul.pack.in1", "gone.pack.in1")])
def test_pins_that_can_no_longer_hold_are_passed_over(release, tmp_path, edit):
    """The weights were packed during a call, and are now when compiling. Or an op is gone."""
    log, source, space = tmp_path / "run.jsonl", PROGRAMS / "weights.mlir", space_of("weights")
    log.write_text((release / "weights.jsonl").read_text().replace(*edit))
    done = cli("opt", source, *FLAGS, "--log", log)
    assert done.status == 0 and ("pins no longer apply" in done.err or not edit[0])
    tuned = tilesat.tune(space, lambda _: 1.0, 6, log, check=False, lock=False)
    assert (len(tuned.trials), tuned.measured) == (6, 1.0)
    x, y = np.ones((24, 8), np.float32), np.ones((24, 16), np.float32)
    weights = np.fromfunction(lambda i, j: (3 * i + 5 * j) % 7 - 3, (8, 16))
    assert np.array_equal(tuned.compile()(x, y), y + x @ weights)


def test_an_old_schedule_that_cannot_hold_is_left_to_the_cost_model():
    space = tilesat.explore(MATMUL, **OPTIONS)
    pins = {"matmul.registers": "untouched", "matmul.l1.d0": 32}
    with pytest.raises(tilesat.Infeasible):
        space.best(pins)
    assert space.best(migrated(pins, version=1)).config == space.best().config


def test_an_op_that_is_gone_is_passed_over_but_another_programs_config_is_refused(release):
    old = json.loads((release / "dense_layer.config.json").read_text())
    space = space_of("dense_layer")
    assert space.best(old | {"folded_away.registers": "scalar"}).config == space.best(old).config
    with pytest.raises(tilesat.InputError, match="unknown knob"):
        space_of("gemm_loops").best(old)


def test_a_target_with_every_field_is_read(release):
    path = release / "whole_target.json"
    stored = json.loads(path.read_text())
    read = tilesat.optimize(MATMUL, target=path).report["target"]
    assert read.items() >= {key: stored[key] for key in stored if key != "format"}.items()


def test_the_description_of_a_csl_program_still_drives_it(release):
    """run.py reads program.json to make arguments and to check the results."""
    program = json.loads((release / "program.json").read_text())
    assert program["format"] == run.FORMAT
    arguments = run.make_arguments(program["parameters"], [])
    wanted = [argument.copy() for argument in arguments]
    run.evaluate(program["source"], wanted, {})
    tilesat.optimize(PROGRAMS / "heat.mlir", target="wse3").compile()(*arguments)
    assert all(map(np.array_equal, arguments, wanted))
