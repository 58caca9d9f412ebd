"""No command replaces a file that the user would miss, and a full disk is one message."""

import os
import resource
import subprocess

import pytest

from tests.support.command import COMMAND, ENVIRONMENT, ROOT, cli, matmul

HEAT = ["opt", ROOT / "examples/heat.mlir", "--emit", "csl", "-o", "."]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mlir").write_text(matmul())
    (tmp_path / "pins.json").write_text("{}")
    (tmp_path / "link.mlir").symlink_to("a.mlir")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "line",
    [
        "opt a.mlir --report a.mlir",
        "opt a.mlir --emit llvm -o link.mlir",
        "run a.mlir -o ./a.mlir",
        "explain link.mlir -o a.mlir",
        "opt a.mlir --config pins.json -o pins.json",
        "opt a.mlir -o new --report new",
        "tune a.mlir --log new -o new",
    ],
)
def test_an_output_may_not_be_an_input_or_another_output(folder, line):
    before, done = contents(folder), cli(*line.split())
    assert (done.status, contents(folder)) == (2, before)
    assert "would replace" in done.err


def test_a_program_may_be_optimized_in_place(folder):
    assert cli("opt", "a.mlir", "-o", "a.mlir").status == 0
    assert "vector" in (folder / "a.mlir").read_text()


def test_a_read_only_file_stays(folder):
    (folder / "pins.json").chmod(0o444)
    assert "it is read-only" in cli("opt", "a.mlir", "-o", "pins.json").err
    assert (folder / "pins.json").read_text() == "{}"


def test_csl_replaces_only_its_own_unchanged_files(folder):
    (folder / "run.py").write_text("mine")
    before, done = contents(folder), cli(*HEAT, "--target", "wse3")
    assert (done.status, contents(folder)) == (2, before)

    (folder / "run.py").unlink()
    assert cli(*HEAT, "--target", "wse3").status == 0
    assert cli(*HEAT, "--target", "wse2").status == 0
    assert "wse2" in (folder / "commands.sh").read_text()

    (folder / "pe.csl").write_text("edited")
    before, done = contents(folder), cli(*HEAT, "--target", "wse3")
    assert (done.status, contents(folder)) == (2, before)
    assert "pe.csl: it has been edited" in done.err


def failure(**how):
    how = {"env": ENVIRONMENT, "stdout": subprocess.PIPE, **how}
    done = subprocess.run([*COMMAND, "opt", "a.mlir"], stderr=subprocess.PIPE, text=True, **how)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
    return done.stderr


def test_a_full_standard_output():
    with open("/dev/full", "wb") as full:
        assert "No space left" in failure(stdout=full)


def test_a_temporary_folder_that_takes_nothing():
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8))

    assert "cannot use the temporary folder" in failure(preexec_fn=limit)


def test_a_temporary_folder_whose_name_is_not_utf8(folder):
    (odd := folder / os.fsdecode(b"caf\xe9")).mkdir()
    assert "not UTF-8" in failure(env=ENVIRONMENT | {"TMPDIR": str(odd)})
