"""Trials are filed by kernel, and serve other programs and near shapes."""

import json
from pathlib import Path

import numpy as np
import pytest

import tilesat
from tests.support.command import cli, matmul
from tests.support.network import perceptron
from tilesat.records import log
from tilesat.tuning.measuring import Method

OPTIONS = {"target": "avx2", "fast_math": True, "noalias": True}
FLAGS = ["--target", "avx2", "--fast-math", "--noalias"]
QUICK = {"check": False, "progress": False}
SHAPE = 96, 128, 160
IN_ANOTHER_PROGRAM = """
func.func @other(%x: memref<96x160xf32>, %w: memref<160x128xf32>, %y: memref<96x128xf32>,
                 %p: memref<300x200xf32>, %q: memref<200x300xf32>) {
  linalg.transpose ins(%p : memref<300x200xf32>) outs(%q : memref<200x300xf32>) permutation = [1, 0]
  affine.for %i = 0 to 96 { affine.for %j = 0 to 128 { affine.for %k = 0 to 160 {
    %a = affine.load %x[%i, %k] : memref<96x160xf32>
    %b = affine.load %w[%k, %j] : memref<160x128xf32>
    %c = affine.load %y[%i, %j] : memref<96x128xf32>
    %m = arith.mulf %a, %b : f32
    %s = arith.addf %c, %m : f32
    affine.store %s, %y[%i, %j] : memref<96x128xf32>
  }}}
  return
}"""


def odd_machine(candidate):
    """It is much faster than the cost model thinks when the left operand is packed."""
    return candidate.cost * (1 if candidate.config["matmul.pack.in0"] == "none" else 0.6)


def schedule(config, name):
    return {k.partition(".")[2]: v for k, v in config.items() if k.startswith(f"{name}.")}


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    path, space = (
        tmp_path_factory.mktemp("log") / "a.jsonl",
        tilesat.explore(matmul(*SHAPE), **OPTIONS),
    )
    best = tilesat.tune(space, odd_machine, 12, path, lock=False, **QUICK)
    assert space.best().config["matmul.pack.in0"] == "none" != best.config["matmul.pack.in0"]
    return path, best


def test_another_program_takes_the_schedule_of_the_kernel_that_it_shares(tuned, tmp_path):
    path, best = tuned
    other = tilesat.optimize(IN_ANOTHER_PROGRAM, records=[path], **OPTIONS)
    wanted = schedule(best.config, "matmul")
    assert schedule(other.config, "loops").items() >= wanted.items()
    usual = tilesat.optimize(IN_ANOTHER_PROGRAM, **OPTIONS)
    assert schedule(other.config, "transpose") == schedule(usual.config, "transpose")
    assert "fastest that was measured for it" in other.report["decisions"][-1]["what"]

    random, kernel = np.random.default_rng(0), other.compile()
    x, w, y, p, q = (random.standard_normal(each.shape, np.float32) for each in kernel.parameters)
    wanted = y + x.astype(float) @ w
    kernel(x, w, y, p, q)
    np.testing.assert_allclose(y, wanted, atol=1e-4)
    (tmp_path / "b.mlir").write_text(IN_ANOTHER_PROGRAM)
    assert cli("opt", tmp_path / "b.mlir", *FLAGS, "--records", path).out == other.mlir


def test_a_pin_on_a_kernel_comes_before_its_record(tuned):
    pins = {"matmul.registers": "d0:2,d1:16v"}
    pinned = tilesat.optimize(matmul(*SHAPE), records=tuned[0], pins=pins, **OPTIONS)
    assert pinned.config == tilesat.optimize(matmul(*SHAPE), pins=pins, **OPTIONS).config


@pytest.mark.parametrize(
    ("text", "changes"),
    [
        (matmul(*SHAPE), {"target": "avx512"}),
        (matmul(*SHAPE).replace("f32", "f64"), {}),
        (matmul(24, 32, 40), {}),
    ],
)
def test_a_record_of_something_else_changes_nothing(tuned, text, changes):
    options = OPTIONS | changes
    with_records = tilesat.optimize(text, records=tuned[0], **options)
    assert with_records.config == tilesat.optimize(text, **options).config


def test_a_near_shape_starts_from_the_record(tuned):
    space = tilesat.explore(matmul(128, 112, 192), records=tuned[0], **OPTIONS)
    assert "near shape 96×128×160" in space.best().report["decisions"][-1]["what"]
    trials = tilesat.tune(space, odd_machine, 4, **QUICK).trials
    assert [trial.config["matmul.pack.in0"] != "none" for trial in trials] == [True] * 4


def test_of_two_logs_the_faster_counts(tuned, tmp_path):
    space, slower = tilesat.explore(matmul(*SHAPE), **OPTIONS), tmp_path / "slower.jsonl"
    tilesat.tune(space, odd_machine, 1, slower, **QUICK)
    for records in [slower, tuned[0]], [tuned[0], slower]:
        assert tilesat.optimize(matmul(*SHAPE), records=records, **OPTIONS).mlir == tuned[1].mlir


def test_a_log_outlives_comments_and_new_weights(tmp_path):
    path, measure = tmp_path / "run.jsonl", lambda candidate: candidate.cost
    for seed in 0, 1:
        text = f"// seed {seed}\n" + perceptron(widths=(48, 2048), seed=seed)[0]
        tuned = tilesat.tune(tilesat.explore(text), measure, 1 + seed, path, **QUICK)
    assert len(tuned.trials) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: None, "cannot read it"),
        (lambda text: "notes", ":1: this is not a tuning log"),
        (lambda text: text.replace('"extents": [96', '"extents": [0'), ":2: this line is not"),
    ],
)
def test_a_bad_file_of_records_is_named(tuned, tmp_path, change, message):
    if text := change(tuned[0].read_text()):
        (tmp_path / "bad").write_text(text)
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.explore(matmul(), records=tmp_path / "bad")


def test_a_schedule_that_no_kernel_can_have_is_passed_over(tuned, tmp_path):
    path = tmp_path / "edited.jsonl"
    path.write_text(tuned[0].read_text().replace('"registers": "', '"lost": [], "registers": "x'))
    edited = tilesat.optimize(matmul(*SHAPE), records=path, **OPTIONS)
    assert edited.config == tilesat.optimize(matmul(*SHAPE), **OPTIONS).config


def test_a_network_is_tuned_kernel_by_kernel(tmp_path, monkeypatch):
    """The kernels really run and are checked. Only the races are fixed: the fastest trial wins."""
    monkeypatch.setattr(Method, "race", lambda _, all: [[1, 0.5, 1, 1][: len(all)]] * 9)
    real = Method._call
    times = iter([9, 8, 7, 6, 5])
    monkeypatch.setattr(
        Method, "_call", lambda *call: next(times) if call[2] == "time" else real(*call)
    )
    text, reference = perceptron(32, (16, 256, 256, 256, 256, 8))
    source, path = Path(tmp_path / "net.mlir"), tmp_path / "net.jsonl"
    source.write_text(text)
    space = tilesat.explore(source, **OPTIONS)
    tuned = tilesat.tune(space, budget=3, log=path, progress=False)

    assert [(trial.status, trial.checked) for trial in tuned.trials] == [("ok", True)] * 3
    (kernel,) = {trial.kernels[0].signature for trial in tuned.trials}
    assert kernel.extents[1:] == (256, 256)
    wanted = tuned.trials[-1].kernels[0].schedule
    for name in "matmul_2", "matmul_3", "matmul_4":
        assert schedule(tuned.config, name).items() >= wanted.items()
    assert tuned.config != space.best().config and tuned.measured < tuned.untuned
    x = np.random.default_rng(0).standard_normal((32, 16), np.float32)
    np.testing.assert_allclose(tuned.compile()(x), reference(x), rtol=1e-4)

    before = path.read_text()
    assert tilesat.tune(space, budget=3, log=path, progress=False).config == tuned.config
    assert path.read_text() == before and "assembled" in json.loads(before.splitlines()[-1])
    assert cli("opt", source, *FLAGS, "--log", path).out == tuned.mlir
    path.write_text(before[: before.index('{"winner"')])  # as if it had been killed
    assert space.best(log.read(path).best().config).mlir == tuned.mlir
    shallow = tilesat.optimize(perceptron(32, (16, 256, 256, 8))[0], records=path, **OPTIONS)
    assert schedule(shallow.config, "matmul_2").items() >= wanted.items()


def test_a_near_shape_learns_from_a_program_of_several_kernels(tmp_path):
    """The product is under half of the time, so only trials that change it alone can tell."""
    space = tilesat.explore(text := IN_ANOTHER_PROGRAM.replace("300", "1200"), **OPTIONS)
    assert 0.15 < tilesat.optimize(matmul(*SHAPE), **OPTIONS).cost / space.best().cost < 0.5

    def measure(candidate):
        return candidate.cost * (1 if candidate.config["loops.pack.in0"] == "none" else 0.8)

    packed = tilesat.explore(text, pins={"loops.pack.in0": "l1"}, **OPTIONS)
    for budget, each in enumerate([space, packed], 1):
        tilesat.tune(each, measure, budget, path := tmp_path / "run.jsonl", lock=False, **QUICK)
    near = tilesat.optimize(matmul(128, 112, 192), records=path, **OPTIONS)
    assert near.config["matmul.pack.in0"] == "l1"
