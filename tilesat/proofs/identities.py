"""Proving the scalar rules of the `program` graph from their own egglog text.

A rule such as `identity` stands for many: one for each op in a table, each type and each set of
flags. Each of those becomes a pair of MLIR functions, which is checked as a user's pair is.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType, f16, f32, i1
from xdsl.ir import Attribute
from xdsl.utils.exceptions import VerifyException

from tilesat.egraph.engine import rulebook
from tilesat.egraph.engine.run import check_rules
from tilesat.egraph.program.folding import FLOAT_NAMES, bits_of
from tilesat.egraph.program.values import is_division
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.proofs.checking import check
from tilesat.proofs.egglog import EggRule, Expression, read_rules, written
from tilesat.proofs.instances import LEAF, Instance, NoInstance, NotScalar, nodes_in
from tilesat.proofs.verdicts import Verdict
from tilesat.rules.entries import RuleSource, is_file

Environment = dict[str, Any]
_TYPES: tuple[Attribute, ...] = (i1, IntegerType(8), IntegerType(32), f16, f32)
_POISON = ({"nsw", "nuw", "isExact"}, {"nnan", "ninf"})


def prove_identities(source: RuleSource, fast_math: bool) -> Iterator[tuple[str, Verdict]]:
    ours = [each.text for each in rulebook.sources("program")]
    if source.text not in ours:
        check_rules((source.name if is_file(source.name) else source.text,))
    laws = _laws([*ours, source.text])
    for rule in read_rules(source.text):
        if rule.family not in rulebook.FIXED:
            try:
                yield rule.name, _prove(rule, laws, fast_math)
            except NotScalar as cause:
                yield rule.name, Verdict("unknown", f"the meaning of {cause} is not in its text")


def _prove(rule: EggRule, laws: Mapping[str, list[Any]], fast_math: bool) -> Verdict:
    verdicts: dict[str, Verdict] = {}
    for environment in _environments(rule, laws):
        try:
            claims = Instance(rule, environment, laws).claims(fast_math)
        except (NoInstance, VerifyException):
            continue
        for text, claim in claims:
            if text not in verdicts:
                verdict = verdicts[text] = check(claim, tests_first=False)
                if verdict.status != "proved":
                    verdicts[text] = replace(verdict, reason=f"as {text}: {verdict.reason}")
                if verdict.status == "refuted":
                    return verdicts[text]
    if not verdicts:
        return Verdict("unknown", "it matches no valid code of the types that were tried")
    types = ", ".join(map(str, _TYPES))
    proved = Verdict("proved", f"z3 shows each instance ({len(verdicts)}) on the types {types}")
    return next((verdict for verdict in verdicts.values() if verdict.status != "proved"), proved)


def _laws(texts: list[str]) -> dict[str, list[Any]]:
    """The rows of the tables that rules with no query fill, such as `Identity`."""
    rows: dict[str, list[Any]] = defaultdict(list)
    for rule in (rule for text in texts for rule in read_rules(text) if not rule.query):
        for table, *row in rule.actions:
            rows[table] += [row] * (row not in rows[table])
    return rows | {"Power": [[1 << k, k] for k in range(1, 31)]}


def _environments(rule: EggRule, laws: Mapping[str, list[Any]]) -> Iterator[Environment]:
    """Every choice of names, types and flags that the rule's tables allow."""
    nodes = list(nodes_in([*rule.query, *rule.actions]))
    lookups = [fact for fact in rule.query if fact[0] in laws]
    lookups += [["Commutes", fact[2]] for fact in rule.query if fact[0] == "Commuted"]
    divisions = [
        [f'"{name}"'] for name in DEFINITIONS if name[:6] == "arith." and is_division(name)
    ]
    lookups += [["Division", node[1]] for node in nodes if node[0] == "Div"]
    fixed: dict[str, Attribute] = {"Bool": i1, "Index": IndexType()}
    types = {fact[1]: [fixed[fact[0]]] for fact in rule.query if fact[0] in fixed}
    for variable in (LEAF, *(node[1 if node[0] == "Const" else 2] for node in nodes)):
        types.setdefault(variable, list(_TYPES))
    types |= {f[2]: list(_TYPES) for f in rule.query if f[0] == "Typed" and f[2] not in types}
    needed = frozenset(fact[2].strip('"') for fact in rule.query if fact[0] == "Allows")
    computed = {fact[1] for fact in rule.query if fact[0] == "=" and isinstance(fact[1], str)}
    flags = {n[3] for n in nodes if n[0] != "Const" and isinstance(n[3], str)} - computed
    # A flag makes more poison, which only helps a proof unless the flag is also on the right side.
    used = set(
        re.findall(
            r"[^\s()]+", written([*rule.actions, *(f for f in rule.query if "&" in written(f))])
        )
    )
    is_one_way = rule.subsumes or "Becomes" in used
    variants = [needed, *(needed | more for more in _POISON)]
    choices: dict[str, list[Any]] = dict(types)
    choices |= {f: [needed] if is_one_way and f not in used else variants for f in sorted(flags)}
    for named in _joined(lookups, {**laws, "Division": divisions}, {}):
        for chosen in product(*choices.values()):
            environment = named | dict(zip(choices, chosen, strict=True))
            if _bind_floats(rule, environment):
                yield environment


def _joined(
    facts: list[Expression], tables: Mapping[str, list[Any]], bound: Environment
) -> Iterator[Environment]:
    if not facts:
        yield bound
        return
    table, *arguments = facts[0]
    if any(isinstance(argument, list) for argument in arguments):
        raise NotScalar(written(facts[0]))
    for row in tables[table]:
        more = dict(bound)
        for argument, value in zip(arguments, row, strict=True):
            is_variable = isinstance(argument, str) and not argument.startswith('"')
            if (more.setdefault(argument, value) if is_variable else argument) != value:
                break
        else:
            yield from _joined(facts[1:], tables, more)


def _bind_floats(rule: EggRule, environment: Environment) -> bool:
    for _, type, name, variable in (fact for fact in rule.query if fact[0] == "Float"):
        if not isinstance(environment.get(type), AnyFloat):
            return False
        environment[variable] = bits_of(FLOAT_NAMES[name.strip('"')], environment[type])
    return True
