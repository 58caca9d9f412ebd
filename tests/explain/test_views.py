"""Candidates and spaces show and explain themselves."""

import json
import pickle
import re

import pytest

import tilesat
from tests.support import matrices
from tests.support.command import ROOT, cli, matmul

LOOP, RULE = ROOT / "examples/loop.mlir", ROOT / "examples/min_max.egg"


def facts(candidate, **options):
    return json.loads(candidate.explain(**options).json())


def test_a_candidate_explains_itself_as_the_command_does(tmp_path):
    best = tilesat.optimize(LOOP, rules=[RULE])
    text = str(best.explain())
    assert text == cli("explain", LOOP, "--rules", RULE).out
    assert "is simplified to addi(%a, %b)\n    rules: min-plus-max" in text
    assert str(pickle.loads(pickle.dumps(best)).explain()) == text
    for name, start in ("a.txt", str(LOOP)), ("a.HTML", "<!doctype html>"), ("a.json", "{"):
        best.explain().save(tmp_path / name)
        assert (tmp_path / name).read_text("utf-8").startswith(start)


def test_the_listings_have_the_files_own_lines_and_mark_what_was_hoisted():
    found = facts(tilesat.optimize(LOOP, rules=[RULE], noalias=True))
    assert found["before"] == LOOP.read_text()

    def marked(side, kind):
        lines = found[side].split("\n")
        numbers = (int(n) for n, mark in found["marks"][side].items() if mark == kind)
        return sorted(re.search(r"\w+\.\w+", lines[n - 1])[0] for n in numbers)

    moved = ["arith.muli", "memref.load", "memref.store"]
    assert marked("before", "hoisted") == marked("after", "hoisted") == moved
    assert {"arith.minsi", "arith.maxsi"} < {*marked("before", "changed")}
    assert "arith.constant" not in marked("before", "changed") + marked("after", "changed")


def test_the_picture_has_the_class_that_a_rule_added_to():
    (graph,) = facts(tilesat.optimize(LOOP, rules=[RULE]))["egraphs"][:1]
    firsts = {tuple(each["nodes"][0]["rules"]): each["nodes"] for each in graph["classes"]}
    new, old = firsts["min-plus-max",]
    assert (new["is_chosen"], old["is_chosen"], old["rules"]) == (True, False, [])
    operands = {graph["classes"][child]["nodes"][0]["label"] for child in old["children"]}
    assert operands == {"arith.minsi : i32", "arith.maxsi : i32"}


def test_the_equation_behind_a_change_of_tensors_is_shown():
    text = matrices.function("f", "a @ b @ c", a=(90, 80), b=(80, 70), c=(70, 2))
    explained = " ".join(str(tilesat.optimize(text).explain()).split())
    assert re.search(r"contract\(.*%a.*\) = contract\(.*%c.* rules: [\w, -]*reassociate", explained)


def test_a_pin_that_is_not_suggested_is_explained_and_no_miss_is_negative():
    space = tilesat.explore(matmul(256, 256, 256), fast_math=True, noalias=True)
    assert 72 not in space.knobs["matmul.l1.d0"]
    for candidate in space.best(), space.best({"matmul.l1.d0": 72}):
        found = facts(candidate)
        assert found["report"]["cost_after"] == pytest.approx(candidate.cost)
        rows = [row for change in found["changes"] for row in change.get("table", ())]
        assert min(row[key] for row in rows for key in row if key != "loop") >= 0
    axes = [each[axis] for each in found["landscapes"] for axis in ("across", "down")]
    assert 72 in next(axis["choices"] for axis in axes if axis["knob"] == "matmul.l1.d0")


def test_a_measured_time_stands_beside_the_prediction():
    best = tilesat.optimize(LOOP)
    assert "Measured" not in str(best.explain())
    line = re.search(r"Measured: 2 ms. Predicted: (\S+) us, .* (\S+) GHz", str(best.explain(2e-3)))
    assert float(line[1]) * float(line[2]) * 1e3 == pytest.approx(best.cost, rel=0.1)
    assert re.search(r"Measured: [\d.]+ \ws\.", cli("explain", LOOP, "--bench").out)
    with pytest.raises(tilesat.InputError, match="measured must be"):
        best.explain(-1)


def test_notebook_views_escape_and_keep_their_style_to_themselves(tmp_path):
    (path := tmp_path / "<i>.mlir").write_text(matmul())
    space = tilesat.explore(path)
    views = [each._repr_html_() for each in (space, space.best(), space.best().explain())]
    for view in views:
        assert "&lt;i&gt;.mlir" in view
        assert "<i>" not in view
        assert " id=" not in view
        assert f"{space.best().cost:,.0f} after" in view
        assert re.findall(r"(?m)^(\S+) \{", view.partition("</style>")[0]) == [".tilesat"]
    assert all(knob in views[0] for knob in space.knobs)
    assert "vector.load" in views[1]
