"""`tilesat rules` lists every rule with its equation."""

import json

from tests.support.command import cli
from tests.support.pairs import pair


def test_each_of_our_rules_has_an_equation_in_words():
    rules = json.loads(cli("rules", "--json").out)
    assert [rule["name"] for rule in rules if " => " in rule["equation"]] == []
    assert {"program", "tensors", "nests"} < {rule["graph"] for rule in rules}


def test_a_users_rules_and_switches_are_shown(tmp_path):
    (tmp_path / "mine.mlir").write_text(pair("divsi(a, 8) -> shrsi(a, 3) if cmpi.sge(a, 0)"))
    done = cli("rules", "--graph", "program", "--rules", f"{tmp_path / 'mine.mlir'},-horner")
    assert "mine  divsi(a, 8) -> shrsi(a, 3), if cmpi sge(a, 0)\n" in done.out
    assert "horner (off)" in done.out
    assert "tile-for-cache" not in done.out
    assert "did you mean 'program'" in cli("rules", "--graph", "programme").err
