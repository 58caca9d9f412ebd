"""The examples run, and so do the manual's Python blocks and `tilesat` commands."""

import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest

import tilesat
from tests.support.command import ENVIRONMENT, ROOT, cli

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(ROOT.glob("docs/*.md")))]
WITH_SNIPPETS = ["README.md", "docs/cli.md", "docs/autotuning.md", "docs/shipping.md"]
WITH_SNIPPETS += ["docs/tutorial.md", "docs/research.md", "docs/proofs.md", "docs/rules.md"]
WITH_SNIPPETS += ["CONTRIBUTING.md"]
WITH_SNIPPETS += ["docs/tensors.md", "docs/loops.md", "docs/cerebras.md", "docs/stencils.md"]


@pytest.fixture(autouse=True)
def checkout(tmp_path, monkeypatch):
    for folder in ("examples", "benchmarks", "tests/cases"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.mark.parametrize("page", WITH_SNIPPETS)
def test_snippets_run(page):
    """In order, as one session. A `tilesat` line stands alone: no pipe and no redirection."""
    text, names, ran = (ROOT / page).read_text("utf-8"), {"__name__": "snippets"}, 0
    for block in re.finditer(r"(?ms)^```(python|sh|bash)\n(.*?)^```", text):
        if block[1] == "python":
            padding = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(padding + block[2], page, "exec"), names)
            ran += 1
        for line in re.findall(r"(?m)^(?:\.venv/bin/)?tilesat (.*)", block[2].replace("\\\n", "")):
            done = cli(*shlex.split(line, comments=True))
            assert done.status == 0, f"tilesat {line}\n{done.err}"
            ran += 1
    assert ran


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    text = re.sub(r"(?ms)^```.*?^```|`[^`\n]*`", "", (ROOT / page).read_text("utf-8"))
    for file, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text):
        target = (ROOT / page).parent / file if file else ROOT / page
        assert target.exists(), file
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8").lower())
            assert anchor in [re.sub(r"[^\w -]", "", t).replace(" ", "-") for t in titles]


@pytest.mark.parametrize("name", ["own_dialect", "matrix_chain", "ablation"])
def test_an_experiment_is_short(name):
    assert len((ROOT / f"examples/{name}.py").read_text("utf-8").splitlines()) < 60


def test_the_dialect_experiment():
    assert runpy.run_path("examples/own_dialect.py")["best"].mlir.count("he.rotate") == 1


def test_the_matrix_chain_experiment():
    names = runpy.run_path("examples/matrix_chain.py")
    best, chain = names["best"], names["chain"](names["SIZES"])
    assert not any(n for rule, n in best.report["matches"].items() if "reassociate" in rule)
    assert best.cost < 1.1 * tilesat.optimize(chain, fast_math=True).cost


def test_the_ablation_experiment(checkout):
    costs = {
        name: row[2] for name, row in runpy.run_path("examples/ablation.py")["results"].items()
    }
    assert costs["all on"] == min(costs.values()) < costs["no hoist"] < costs["all off"]
    assert (checkout / "ablation.png").read_bytes().startswith(b"\x89PNG")


def test_the_sweep_example(checkout):
    runpy.run_path("examples/tile_sweep.py")
    assert (checkout / "tile_sweep.png").read_bytes().startswith(b"\x89PNG")


def test_the_dask_example(checkout):
    subprocess.run([sys.executable, "examples/dask_cluster.py"], env=ENVIRONMENT, check=True)
    assert (checkout / "matmul.jsonl").read_text().count('"status": "ok"') == 4
