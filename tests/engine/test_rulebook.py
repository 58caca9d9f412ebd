"""Switching, adding and tracing rules, on a toy graph of their own."""

import re

import pytest

from tilesat import InputError
from tilesat.egraph.engine import rulebook
from tilesat.egraph.engine.queries import without_idle_rules
from tilesat.egraph.engine.run import saturate
from tilesat.options import Options

SCHEMA = """\
(datatype Term (Var i64) (Num i64) (Add Term Term) (Mul Term Term))
(relation Input (i64))
(rule ((Input i)) ((Add (Mul (Var i) (Num 2)) (Num 0))) :ruleset load :name "load-input")
(rewrite (Mul x (Num 2)) (Add x x) :ruleset algebra :name "double")
(rule ((= sum (Add x (Num 0)))) ((union sum x)) :ruleset algebra :name "add-zero")
"""
SWAP = '(rewrite (Mul x y) (Mul y x) :ruleset mine :name "swap")'


@pytest.fixture(autouse=True)
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy/schema.egg").write_text(SCHEMA)
    monkeypatch.setattr(rulebook, "RULES", tmp_path)


@pytest.fixture
def mine(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "mine.egg").write_bytes(f"; graph: toy\r\n; größe\r\n{text}".encode(encoding))
        return str(tmp_path / "mine.egg")

    return write


def run(*rules, trace=False):
    rulebook.check(rules)
    return saturate("toy", {"Input": [(1,)]}, Options(rules=rules, trace=trace))


@pytest.mark.parametrize(
    ("rules", "on"),
    [
        ((), {"double", "add-zero"}),
        (("-double",), {"add-zero"}),
        (("-algebra",), set()),
        (("-all", "double"), {"double"}),
        (("double", "-all"), set()),
    ],
)
def test_switches_apply_in_order(rules, on):
    assert run(*rules).saturation.matches.keys() == on


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_users_file_adds_a_family_that_switches_like_any_other(mine, encoding):
    assert len(run(mine(SWAP, encoding))["Mul"]) == 2
    assert len(run(mine(SWAP, encoding), "-mine")["Mul"]) == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (SWAP.replace("(Mul y", "\n(Mull y"), ":4: Unbound function Mull"),
        (SWAP.replace("y x", 'y "x"'), ":3: Expect expression"),
        (SWAP.replace("y x", "y z"), ":3: Unbound symbol z"),
        (f"{SWAP[:-1]} ; )\n\n\n", ":3: this '(' is never closed"),
        ("\n(rewrite (Mul x y) (Mul y x))", ":4: a rule needs both :ruleset and :name"),
        (SWAP.replace("swap", "double"), ":3: a rule is already named 'double'"),
        ("(run 100)", ":3: only declarations, rule and rewrite"),
        ("\n(Num 3)", ":4: only declarations, rule and rewrite"),
        ('(rewrite (Num n) (Num (/ 1 n)) :ruleset mine :name "invert")', ":3: (/ 1 n)"),
    ],
)
def test_a_mistake_is_reported_with_its_file_and_line(mine, text, message):
    with pytest.raises(InputError, match=rf"^\S*mine\.egg.*{re.escape(message)}"):
        run(mine(text))


def test_an_unknown_name_suggests_the_nearest(tmp_path):
    with pytest.raises(InputError, match="did you mean 'double'"):
        run("-doubel")
    (tmp_path / "other.egg").write_text("; graph: toys")
    with pytest.raises(InputError, match="did you mean 'toy'"):
        run(str(tmp_path / "other.egg"))


def test_tracing_credits_each_node_to_its_rule_and_changes_nothing(mine):
    plain, traced = run(mine(SWAP)), run(mine(SWAP), trace=True)
    assert {name: len(table.rows) for name, table in traced.tables.items()} == {
        name: len(table.rows) for name, table in plain.tables.items()
    }
    assert traced.saturation.matches == plain.saturation.matches

    def credits(table):
        return sorted(traced.provenance.rules_behind([(table, row)]) for row in traced[table])

    assert credits("Var") == [[]]
    assert credits("Mul") == [["add-zero"], ["add-zero", "swap"]]
    assert credits("Add") == [["add-zero"], ["add-zero", "double"]]


def test_a_rule_that_the_facts_cannot_reach_is_compiled_once_they_can(tmp_path):
    later = '(relation Late (i64)) (rule ((Late i)) ((Num i)) :ruleset load :name "load-late")'
    (tmp_path / "lazy").mkdir()
    (tmp_path / "lazy/schema.egg").write_text(SCHEMA + later)
    lean = without_idle_rules(rulebook.commands("lazy"), ["Late"])
    assert [command.name for command in lean if command.name] == ["load-late"]

    first = saturate("lazy", {"Late": [(7,)]}, Options())
    assert first.saturation.matches == {"double": 0, "add-zero": 0}
    second = saturate("lazy", {"Input": [(1,)], "Late": [(7,)]}, Options())
    assert all(second.saturation.matches.values())
    assert 7 in [number for number, _ in second["Num"]]
