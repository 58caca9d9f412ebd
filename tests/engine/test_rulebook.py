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


def test_a_switch_does_not_reach_a_later_file(mine):
    assert run("-all", mine(SWAP)).saturation.matches.keys() == {"swap"}
    assert run(mine(SWAP), "-all").saturation.matches == {}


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


IDS = """(sort Type (Id)) (sort Position (Id)) (sort Scope (Id Position)) (sort Loop (Id Position))
(sort Scopes (Vec Scope)) (datatype Typed (Literal Type i64)) (constructor At (Scope Term) Term)
(function home (Term) Scope :merge (min old new)) (relation Step (Position)) (relation In (Loop))
"""


def with_ids(query, actions):
    return f'{IDS}(rule ({query}) ({actions}) :ruleset mine :name "mine")'


@pytest.mark.parametrize(
    ("query", "actions", "message"),
    [
        ("(Literal t n)", "(Literal n t)", "n has sort i64, but argument 1 of Literal needs sort"),
        ("(Literal t n)", "(Num t)", "t has sort Type, but argument 1 of Num needs sort i64"),
        ("(Literal t n) (At t x)", "", "t has sort Type, but argument 1 of At needs sort Scope"),
        ("(In s) (At s x)", "", "s has sort Loop, but argument 1 of At needs sort Scope"),
        ("(Step p)", "(In p)", "p has sort Position, but argument 1 of In needs sort Loop"),
        ("(< t s) (Literal t n) (In s)", "", "(< t s) mixes the sorts Type and Loop"),
        ("(= u t) (Literal t n)", "(let v u) (In v)", "v has sort Type"),
        ("(Literal t n)", "(set (home (Num n)) t)", "but the value of home needs sort Scope"),
        ("(In s)", "(Literal (+ s 1) 0)", "(+ s 1) has sort Position"),
        ("(In s) (At h x)", "(At (max s h) x)", "(max s h) has sort Position"),
        ("(In s) (= x (Num n))", "(subsume (At s x))", "s has sort Loop"),
    ],
)
def test_a_rule_that_confuses_two_kinds_of_id_is_refused(mine, query, actions, message):
    with pytest.raises(InputError, match=rf"^\S*mine\.egg:6: .*{re.escape(message)}"):
        rulebook.check([mine(with_ids(query, actions))])


def test_ids_are_plain_integers_when_the_rules_run(mine):
    actions = "(In 4) (Literal 3 n) (set (home x) 9)"
    second = "(rule ((In s) (Step s) (= h (home x)) (< s h)) ((At (min h (+ s 1)) x))"
    third = '(rule ((In s)) ((Step s)) :ruleset mine :name "third")'
    rules = f'{with_ids("(= x (Var n))", actions)} {second} :ruleset mine :name "second") {third}'
    graph = run(mine(rules))
    assert graph.tables["At"].sorts == ("i64", "Term", "Term")
    assert [row[0] for row in graph["At"]] == [5]
    assert [row[:2] for row in graph["Literal"]] == [(3, 1)]


def test_an_unknown_name_suggests_the_nearest(tmp_path):
    with pytest.raises(InputError, match="did you mean 'double'"):
        run("-doubel")
    (tmp_path / "other.egg").write_text("; graph: toys")
    with pytest.raises(InputError, match=":1: unknown graph 'toys'; there are: toy"):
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
