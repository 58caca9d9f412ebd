"""`optimize(...).compile()` keeps its kernel for the next process."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

import tilesat
from tests.support.command import ENVIRONMENT, matmul
from tests.support.network import perceptron
from tilesat.api import cache, pipeline

ADD = """func.func @f(%x: i32) -> i32 {
  %c = arith.constant 1 : i32
  %y = arith.addi %x, %c : i32
  return %y : i32
}
func.func @g(%x: i32) -> i32 { return %x : i32 }"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TILESAT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def compiles(monkeypatch):
    """Tells whether `optimize(...).compile("f")` had to compile."""
    calls, real = [], pipeline.compile_output
    monkeypatch.setattr(pipeline, "compile_output", lambda *all: calls.append(1) or real(*all))

    def compiles(source=ADD, entry="f", **options):
        calls.clear()
        tilesat.optimize(source, **options).compile(entry)
        return bool(calls)

    return compiles


def test_a_new_process_imports_neither_xdsl_nor_egglog(tmp_path):
    text, reference = perceptron(widths=(48, 64, 40))
    (source := tmp_path / "net.mlir").write_text(text)
    best = tilesat.optimize(source, fast_math=True, rules=["-hoist"])
    best.compile()
    script = f"""if True:
        import pathlib, pickle, sys, numpy, tilesat
        best = tilesat.optimize(pathlib.Path({str(source)!r}), fast_math=True, rules=["-hoist"])
        result = best.compile()(numpy.ones((24, 48), "f"))
        heavy = {{"xdsl", "egglog"}} & set(sys.modules)
        pickle.dump((result, heavy, best.config, best.cost, best.mlir), sys.stdout.buffer)"""
    environment = ENVIRONMENT | {"TILESAT_CACHE": os.environ["TILESAT_CACHE"]}
    out = subprocess.check_output([sys.executable, "-c", script], env=environment)
    result, *rest = pickle.loads(out)
    np.testing.assert_allclose(result, reference(np.ones((24, 48))), rtol=1e-4)
    assert rest == [set(), best.config, best.cost, best.mlir]


def test_whatever_could_change_the_code_misses(compiles, tmp_path, monkeypatch):
    rules, target, source = tmp_path / "a.egg", tmp_path / "a.json", tmp_path / "a.mlir"
    contents = {rules: "; none", target: '{"format": 2}', source: ADD}
    for path, text in contents.items():
        path.write_text(text)
    options = {"source": source, "rules": [rules], "target": target}
    assert compiles(**options) and not compiles(**options)
    assert compiles(**options, entry="g") and compiles(**options, fast_math=True)
    for path, text in (
        (rules, "; more"),
        (target, '{"format": 2, "base": "sse"}'),
        (source, ADD + " "),
    ):
        path.write_text(text)
        assert compiles(**options), path
    monkeypatch.setattr(cache, "_installation", lambda: "another version")
    assert compiles(**options)
    assert all(compiles(cost=lambda name, details, cycles: cycles) for _ in range(2))


def test_pins_are_part_of_the_key_and_a_hit_can_do_all_that_a_miss_can():
    for size in 16, 32, 16:
        best = tilesat.optimize(matmul(), noalias=True, pins={"matmul.l1.d0": size})
        best.compile()
        assert best.config["matmul.l1.d0"] == best.report["config"]["matmul.l1.d0"] == size
    assert pickle.loads(pickle.dumps(best)).mlir == best.mlir


@pytest.mark.parametrize("damage", [lambda d: b"", lambda d: d[:-1], lambda d: d[:-9] + bytes(9)])
def test_a_damaged_entry_is_rebuilt(compiles, folder, damage):
    compiles()
    for path in folder.iterdir():
        path.write_bytes(damage(path.read_bytes()))
    assert compiles() and not compiles()
    assert tilesat.optimize(ADD).compile("f")(1) == 2


def test_only_the_user_can_write_to_it(compiles, folder):
    compiles()
    assert {path.stat().st_mode & 0o77 for path in (folder, *folder.iterdir())} == {0}
    folder.chmod(0o777)
    with pytest.warns(UserWarning, match="others can write"):
        assert compiles()


def test_it_can_be_off_or_impossible(compiles, folder, monkeypatch):
    folder.write_text("a file")
    assert compiles() and compiles()
    monkeypatch.setenv("TILESAT_CACHE", "off")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home := folder.with_name("home")))
    assert compiles() and not home.exists()
    monkeypatch.delenv("TILESAT_CACHE")
    assert compiles() and not compiles() and any((home / "tilesat").iterdir())


def test_the_entries_used_longest_ago_make_room(folder, monkeypatch):
    monkeypatch.setenv("TILESAT_CACHE_MB", "1")
    keys, array = [cache.derived(n) for n in range(4)], np.arange(50_000)
    cache.store(keys[0], array)
    cache.store(keys[1], array)
    (folder / "notes.txt").write_bytes(bytes(2 << 20))
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    assert np.array_equal(cache.load(keys[0]), array)
    cache.store(keys[2], array)
    cache.store(keys[3], np.arange(200_000))  # larger than the whole cache
    assert [cache.load(key) is not None for key in keys] == [True, False, True, False]
    assert (folder / "notes.txt").exists()
