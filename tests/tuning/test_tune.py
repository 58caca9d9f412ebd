import itertools
import json
import math
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from operator import attrgetter

import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

import tilesat
from tests.support.command import COMMAND, ENVIRONMENT, ROOT, cli, matmul
from tilesat.tuning.bench import Program, Workload
from tilesat.tuning.measuring import Method

QUICK = {"check": False, "progress": False}
MODEL = attrgetter("cost")
SIGNATURE = matmul().splitlines()[0]
CRASHES = f"""{SIGNATURE}
  %far = arith.constant 1125899906842624 : index
  %x = arith.constant 1.0 : f32
  memref.store %x, %C[%far, %far] : memref<48x64xf32>
  return
}}"""
HANGS = f"""{SIGNATURE}
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %ever = arith.constant 1125899906842624 : index
  scf.for %i = %c0 to %ever step %c1 {{
    %x = memref.load %C[%c0, %c0] : memref<48x64xf32>
    %y = arith.mulf %x, %x : f32
    memref.store %y, %C[%c0, %c0] : memref<48x64xf32>
  }}
  return
}}"""
DOES_NOTHING = f"{SIGNATURE}\n  return\n}}"


@pytest.fixture(scope="module")
def space():
    return tilesat.explore(matmul(), fast_math=True, noalias=True)


def replace_programs(monkeypatch, *texts):
    """The first candidates come out as `texts`, as if the optimizer had a bug."""
    texts, real = iter(texts), Program.of
    monkeypatch.setattr(
        Program, "of", lambda c: Program(t, {}) if (t := next(texts, "")) else real(c)
    )


def trials_in(log):
    return [json.loads(line) for line in log.read_text().splitlines() if '"status"' in line]


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_native_code_is_checked_and_timed(space, tmp_path, capsys):
    best = tilesat.tune(space, budget=3, log=tmp_path / "run.jsonl")
    trials = trials_in(tmp_path / "run.jsonl")
    assert [(t["status"], t["checked"]) for t in trials] == [("ok", True)] * 3
    assert (trials[0]["config"], trials[0]["predicted"]) == (space.best().config, space.best().cost)
    assert 0 < best.measured <= best.untuned < 0.1
    assert best.mlir == space.best(best.config).mlir
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("trial ")) == ("", 3)


def test_a_crash_a_hang_and_a_wrong_result_are_one_failed_trial_each(space, monkeypatch):
    replace_programs(monkeypatch, CRASHES, HANGS, DOES_NOTHING)
    best = tilesat.tune(space, budget=4, timeout=8, progress=False)
    assert [trial.status for trial in best.trials] == ["crash", "timeout", "wrong", "ok"]
    assert "but the input gives" in best.trials[2].message
    assert best.config == best.trials[3].config


def test_a_wrong_program_never_reaches_ones_own_measure(space, monkeypatch):
    replace_programs(monkeypatch, DOES_NOTHING)
    seen = []
    best = tilesat.tune(space, lambda c: seen.append(c.config) or 1.0, budget=2, progress=False)
    assert [trial.status for trial in best.trials] == ["wrong", "ok"]
    assert seen == [best.config]


def test_a_wse_target_is_tuned_by_modelled_cycles(tmp_path):
    space = tilesat.explore(ROOT / "examples/heat.mlir", target="wse3")
    best = tilesat.tune(space, budget=2, log=tmp_path / "run.jsonl", progress=False)
    assert [(trial.status, trial.checked) for trial in best.trials] == [("ok", True)] * 2
    assert best.measured > 100
    assert '"unit": "cycles"' in (tmp_path / "run.jsonl").read_text()


def test_it_learns_what_the_model_misses(space):
    """The measure rewards a knob value that none of the model's 30 cheapest programs has."""
    listed = [candidate.config for candidate in space.top(30)]
    unlisted = []
    for name, choices in space.knobs.items():
        for value in set(choices) - {config[name] for config in listed}:
            try:
                unlisted.append((space.best({name: value}).cost, name, str(value)))
            except tilesat.Infeasible:
                continue
    _, name, value = min(unlisted)

    def measure(candidate):
        return candidate.cost * (0.3 if str(candidate.config[name]) == value else 1)

    best = tilesat.tune(space, measure, budget=25, **QUICK)
    assert str(best.config[name]) == value
    assert len({trial.program for trial in best.trials}) == 25


def test_it_soon_doubts_a_term_of_the_model():
    image, filters, out = (f"memref<{s}xf32>" for s in ("1x14x14x48", "3x3x48x96", "1x12x12x96"))
    text = f"""func.func @f(%a: {image}, %b: {filters}, %c: {out}) {{
      linalg.conv_2d_nhwc_hwcf ins(%a, %b : {image}, {filters}) outs(%c : {out})
      return
    }}"""
    direct = ["-convolutions", "-layouts"]
    space = tilesat.explore(text, target="avx2", fast_math=True, noalias=True, rules=direct)

    def packs(candidate):
        return candidate.config["conv_2d_nhwc_hwcf.pack.in1"] != "none"

    assert all(map(packs, space.top(16)))
    assert not packs(tilesat.tune(space, lambda c: c.cost * (1.08 if packs(c) else 1), 8, **QUICK))


def test_a_small_space_is_exhausted_and_no_program_is_timed_twice(space):
    config = space.best().config
    other = space.top(2)[1].config
    pins = {name: value for name, value in config.items() if other[name] == value}
    small = tilesat.explore(matmul(), fast_math=True, noalias=True, pins=pins)
    timed = []
    tilesat.tune(small, lambda c: timed.append(c.mlir) or c.cost, budget=1000, **QUICK)
    assert sorted(timed) == sorted({candidate.mlir for candidate in small.top(1000)})


def test_a_measure_that_fails_is_a_failed_trial(space):
    results = iter([lambda: 1 / 0, lambda: None, lambda: math.nan, lambda: np.float32(2)])
    best = tilesat.tune(space, lambda _: next(results)(), budget=4, **QUICK)
    assert [trial.status for trial in best.trials] == ["error", "error", "error", "ok"]
    with pytest.raises(tilesat.Error, match=r"none of the 2 trials.*ZeroDivisionError"):
        tilesat.tune(space, lambda _: 1 / 0, budget=2, **QUICK)


def test_the_budget_counts_the_log_and_ctrl_c_loses_nothing(space, tmp_path):
    log, timed = tmp_path / "run.jsonl", []

    def measure(candidate):
        timed.append(candidate.mlir)
        if len(timed) == 4:
            raise KeyboardInterrupt
        return candidate.cost

    with pytest.raises(KeyboardInterrupt):
        tilesat.tune(space, measure, 6, log, **QUICK)
    before = log.read_bytes()
    assert len(trials_in(log)) == 3
    first = tilesat.tune(space, measure, 6, log, **QUICK)
    again = tilesat.tune(space, measure, 6, log, **QUICK)
    assert log.read_bytes().startswith(before)
    assert len(timed) == 7
    assert len({trial["program"] for trial in trials_in(log)}) == 6
    assert (again.config, again.trials) == (first.config, first.trials)
    with pytest.raises(tilesat.InputError, match="measure='custom', not 'native'"):
        tilesat.tune(space, None, 7, log)


def test_after_kill_9_the_command_resumes_and_opt_applies_the_log(tmp_path):
    source, log = tmp_path / "a.mlir", tmp_path / "run.jsonl"
    source.write_text(matmul())
    options = [source, "--fast-math", "--noalias", "--log", log]
    tune = ["tune", *options, "--measure", "wc -c < {file}", "--quiet"]
    with subprocess.Popen([*COMMAND, *tune, "--budget", "9999"], env=ENVIRONMENT) as process:
        wait_until(lambda: log.exists() and log.read_text().count("\n") > 2)
        children = psutil.Process(process.pid).children()
        process.kill()
    assert children
    wait_until(lambda: all(not c.is_running() or c.status() == "zombie" for c in children))
    finished = log.read_text().rpartition("\n")[0]
    budget = finished.count("\n") + 2
    summary = json.loads(cli(*tune, "--budget", budget, "--no-check", "--json").out)
    assert summary["trials"] == {"ok": budget}
    assert log.read_text().startswith(finished)
    assert len(cli("opt", *options).out) == summary["measured"]


@pytest.mark.parametrize("lock", [True, False])
def test_trials_on_one_machine_take_turns_unless_told_not_to(space, lock):
    spans, together = [], threading.Barrier(3)

    def measure(candidate):
        start = time.monotonic()
        time.sleep(0.15) if lock else together.wait(60)
        spans.append((start, time.monotonic()))
        return candidate.cost

    with ThreadPoolExecutor(3) as pool:
        tilesat.tune(space, measure, 6, executor=pool, lock=lock, **QUICK)
    assert len(spans) == 6
    assert all(a[1] <= b[0] for a, b in itertools.pairwise(sorted(spans))) == lock


def test_a_process_pool_runs_the_trials(space):
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        best = tilesat.tune(space, MODEL, 4, executor=pool, **QUICK)
        assert [trial.measured for trial in best.trials] == [t.predicted for t in best.trials]
        with pytest.raises(tilesat.Error, match=r"could not run a trial.*lambda"):
            tilesat.tune(space, lambda _: 1.0, 4, executor=pool, **QUICK)


def test_a_dask_cluster_survives_a_worker_killed_in_mid_trial(space, tmp_path):
    marker, source = tmp_path / "killed", tmp_path / "a.mlir"
    source.write_text(matmul())

    def measure(candidate):
        if marker.exists() and not marker.read_text():
            marker.write_text(json.dumps(candidate.config))
            os.kill(os.getpid(), signal.SIGKILL)
        marker.touch()
        return candidate.cost

    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        best = tilesat.tune(space, measure, 5, executor=client.get_executor(), **QUICK)
        native = cli("tune", source, "--budget", 2, "--scheduler", cluster.scheduler_address)
    assert [trial.status for trial in best.trials] == ["ok"] * 5
    assert json.loads(marker.read_text()) in [trial.config for trial in best.trials]
    assert native.out.startswith("best of 2 trials (2 ok)")


def test_without_dask_workers_it_says_so_and_without_the_scheduler_how_to_resume(tmp_path):
    (source := tmp_path / "a.mlir").write_text(matmul())
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=0, **local) as cluster:
        words = [
            "tune",
            source,
            "--log",
            tmp_path / "log",
            "--scheduler",
            cluster.scheduler_address,
        ]
        tuner = subprocess.Popen(
            [*COMMAND, *words], env=ENVIRONMENT, stderr=subprocess.PIPE, text=True
        )
        assert "has no workers" in tuner.stderr.readline()
    said = tuner.communicate(timeout=200)[1]
    assert tuner.returncode == 1
    assert "run this again to resume" in said
    assert "Traceback" not in said


def test_two_tuners_share_a_log_and_its_budget(space, tmp_path):
    def tune(_):
        slow = lambda candidate: time.sleep(0.05) or candidate.cost  # noqa: E731
        return tilesat.tune(space, slow, 5, tmp_path / "run.jsonl", **QUICK).config

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(tune, range(2))
    assert first == second
    assert len({trial["program"] for trial in trials_in(tmp_path / "run.jsonl")}) == 5
    assert len(trials_in(tmp_path / "run.jsonl")) == 5


def test_dynamic_sizes_are_asked_for(tmp_path):
    space, log = tilesat.explore(matmul("?", "?", "?"), noalias=True), tmp_path / "run.jsonl"
    with pytest.raises(tilesat.InputError, match="arg0, arg1, arg2 are dynamic"):
        tilesat.tune(space, budget=1, log=log)
    tilesat.tune(space, budget=1, log=log, sizes=[8, 16, 16, 32, 8, 32], progress=False)
    assert tilesat.tune(space, budget=2, log=log, progress=False).trials[1].status == "ok"
    with pytest.raises(tilesat.InputError, match="it was made with sizes="):
        tilesat.tune(space, budget=3, log=log, sizes=64)


@pytest.mark.parametrize(("challenger", "wins"), [([0.9, 1.1, 1.0], False), ([0.9] * 3, True)])
def test_a_lucky_trial_must_beat_the_models_choice_again(
    space, tmp_path, monkeypatch, challenger, wins
):
    times = iter([1.0, 0.5])

    def lucky(self, blank, *_):
        return replace(blank, measured=next(times))

    monkeypatch.setattr(Method, "_trial", lucky)
    monkeypatch.setattr(Method, "race", lambda *_: [[1.0, time] for time in challenger * 3])
    log, source = tmp_path / "run.jsonl", tmp_path / "a.mlir"
    tuned = tilesat.tune(space, budget=2, log=log, **QUICK)
    assert (tuned.config != space.best().config) == wins
    assert (tuned.measured, tuned.untuned) == (0.9 if wins else 1.0, 1.0)
    source.write_text(matmul())
    assert cli("opt", source, "--fast-math", "--noalias", "--log", log).out == tuned.mlir


def test_a_race_times_each_program_in_each_round(space):
    method = Method.of(Workload.of(space, None, ()), None, False, 60, True)
    rounds = method.race([Program.of(candidate) for candidate in space.top(2)])
    assert np.shape(rounds) == (9, 2)
    assert np.min(rounds) > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"budget": 0}, "budget must be"),
        ({"measure": 3}, "measure must be"),
        ({"executor": "dask"}, "executor must be"),
        ({"entry": "matmull"}, "matmul"),
    ],
)
def test_a_bad_argument_is_named_and_starts_no_log(space, tmp_path, arguments, message):
    with pytest.raises(tilesat.InputError, match=message):
        tilesat.tune(space, log=tmp_path / "run.jsonl", **arguments)
    assert not (tmp_path / "run.jsonl").exists()


TIME_STEPS = """
func.func @f(%a: memref<1500x1500xf64>) {
  affine.for %t = 0 to 40 { affine.for %i = 1 to 1499 { affine.for %j = 1 to 1499 {
    %up = affine.load %a[%i - 1, %j] : memref<1500x1500xf64>
    %down = affine.load %a[%i + 1, %j] : memref<1500x1500xf64>
    %sum = arith.addf %up, %down : f64
    affine.store %sum, %a[%i, %j] : memref<1500x1500xf64>
  }}}
  return
}"""


def test_the_tiles_of_a_loop_nest_are_searched():
    space = tilesat.explore(TIME_STEPS, target="avx2", noalias=True)
    usual = space.best().config["nest.tile1"]

    def measure(candidate):
        return candidate.cost * (0.5 if candidate.config["nest.tile1"] > usual else 1)

    tuned = tilesat.tune(space, measure, 10, check=False, progress=False, lock=False)
    assert tuned.config["nest.tile1"] > usual and tuned.measured < tuned.untuned
