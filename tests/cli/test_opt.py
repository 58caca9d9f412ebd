import json
import os
import subprocess
import sys

import pytest

import tilesat
from tests.support.command import COMMAND, ENVIRONMENT, ROOT, cli, matmul

HOIST = ROOT / "tests/cases/hoist/accumulate.mlir"
HEAT = ROOT / "examples/heat.mlir"
BAD = "func.func @f() {\n  %x = arith.addi %y, %y : i32\n  return\n}\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.mlir").write_text(matmul())
    (tmp_path / "bad.mlir").write_text(BAD)
    (tmp_path / "a.mlirbc").write_bytes(b"ML\xefR\x0d\x00\x01")
    return tmp_path


def test_the_command_gives_what_the_library_gives(folder):
    want = tilesat.optimize(matmul(), tile=(4, 0, 3), target="avx2").mlir
    assert cli("opt", "a.mlir", "--tile", "4, 0, 3", "--target", "AVX2") == (0, want, "")
    piped = matmul().replace("\n", "\r\n").encode("utf-16")
    done = cli("opt", "-", "--tile=4x0x3", "--target=avx2", "-o", "größe.mlir", stdin=piped)
    assert done == (0, "", "")
    assert (folder / "größe.mlir").read_text() == want


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("opt missing.mlir", "missing.mlir: cannot read it"),
        ("opt .", "cannot read it"),
        ("opt bad.mlir", "bad.mlir:2"),
        ("opt a.mlirbc", "bytecode"),
        ("otp a.mlir", "did you mean 'opt'"),
        ("opt a.mlir --fastmath", "did you mean '--fast-math'"),
        ("opt a.mlir --tile 4, 0", "quote a value"),
        ("opt a.mlir --tile -4", "0 or more"),
        ("opt a.mlir --target wse4", "did you mean 'wse"),
        ("opt a.mlir --threads many", "threads must be"),
        ("opt a.mlir --set tile", "NAME=VALUE"),
        ("opt a.mlir --set x=1", "unknown knob 'x'"),
        ("opt a.mlir --limit node=5", "did you mean 'nodes'"),
        ("opt a.mlir --rules -al", "did you mean 'all'"),
        ("opt a.mlir --cost missing.py:f", "cannot load missing.py"),
        ("opt a.mlir --cost math:flor", "did you mean 'floor'"),
        ("opt a.mlir --config a.mlir", "a.mlir:1: not JSON"),
        ("opt a.mlir --emit csl", "needs --target wse"),
        ("opt a.mlir --emit egraph --graph nest", "did you mean 'nests'"),
        ("opt a.mlir --report nowhere/r.json", "cannot write it"),
    ],
)
def test_bad_input_is_one_message_and_keeps_the_earlier_output(folder, line, message):
    (folder / "out.mlir").write_text("earlier")
    before = sorted(folder.iterdir())
    done = cli(*line.split(), "-o", "out.mlir")
    assert (done.status, done.out) == (2, "")
    assert done.err.startswith("tilesat: error: ")
    assert message in done.err
    assert (folder / "out.mlir").read_text() == "earlier"
    assert sorted(folder.iterdir()) == before


def test_pins_come_from_set_a_config_or_a_report(folder):
    listed = json.loads(cli("space", "a.mlir", "--top", 3, "--json").out)
    assert listed["chosen"] == listed["top"][0]["config"]
    config = listed["top"][2]["config"]
    want = tilesat.optimize(matmul(), pins=config).mlir
    sets = [f"--set={name}={value}" for name, value in config.items()]
    assert cli("opt", "a.mlir", *sets, "--report", "report.json").out == want
    assert cli("opt", "a.mlir", "--config", "report.json").out == want
    (folder / "config.json").write_text(json.dumps(config))
    assert cli("opt", "a.mlir", "--config", "config.json").out == want

    assert cli("opt", "a.mlir", "--set", "matmul.registers=d2:8v").status == 3  # reorders the sum
    table = cli("space", "a.mlir", "--top", 3).out
    assert all(name in table for name in config)


def test_a_cost_model_comes_from_a_file(folder):
    (folder / "mine.py").write_text("def triple(name, details, cycles):\n    return 3 * cycles\n")
    cli("opt", "a.mlir", "--cost", "mine.py:triple", "--report", "r.json")
    cost = json.loads((folder / "r.json").read_text())["cost_after"]
    assert cost == pytest.approx(3 * tilesat.optimize(matmul()).cost)


def test_a_limit_is_mentioned():
    done = cli("opt", "a.mlir", "--limit", "iterations=1")
    assert done.status == 0
    assert "reached its iteration limit" in done.err


def test_each_part_of_a_split_file_stands_alone(folder):
    parts = [matmul(), HOIST.read_text(), matmul(8, 8, 8)]
    (folder / "parts.mlir").write_text("// -----\n".join(parts))
    want = [tilesat.optimize(part).mlir for part in parts]
    assert cli("opt", "parts.mlir", "--split-input-file").out.split("// -----\n") == want

    (folder / "parts.mlir").write_text("// -----\n".join([parts[0], BAD, parts[2]]))
    done = cli("opt", "parts.mlir", "--split-input-file")
    assert (done.status, done.out.split("// -----\n")) == (2, [want[0], "", want[2]])
    assert "parts.mlir:7" in done.err
    assert cli("opt", "parts.mlir", "--split-input-file", "-o", "out.mlir").status == 2
    assert not (folder / "out.mlir").exists()


def test_llvm_and_csl_are_emitted(folder):
    assert "define" in cli("opt", "a.mlir", "--emit", "LLVM").out
    assert cli("opt", HEAT, "--target", "wse3", "--emit", "csl", "-o", "out/heat").status == 0
    files = {path.name: path.read_text() for path in (folder / "out/heat").glob("[!.]*")}
    assert files == tilesat.optimize(HEAT, target="wse3").csl


def test_help_loads_no_heavy_library():
    script = (
        "import sys, tilesat.cli\n"
        "try: tilesat.cli.main(['opt', '--help'])\n"
        "finally: print(*sys.modules, file=sys.stderr)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True, text=True, check=True
    )
    assert "--fast-math" in done.stdout
    assert not {"numpy", "xdsl", "egglog", "rich", "networkx"} & set(done.stderr.split())


def test_a_closed_pipe_is_quiet():
    read, write = os.pipe()
    os.close(read)
    done = subprocess.run(
        [*COMMAND, "opt", "a.mlir"], env=ENVIRONMENT, stdout=write, stderr=subprocess.PIPE
    )
    os.close(write)
    assert (done.returncode, done.stderr) == (141, b"")
