"""From MLIR text to the rules in it. Every error names the file, the line and the rule."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import NamedTuple, cast

from xdsl.dialects.builtin import ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Dialect, Operation

from tilesat.errors import InputError
from tilesat.ir.location import where
from tilesat.ir.reading import parse, split_input
from tilesat.ir.syntax.dialects import ALLOW
from tilesat.options import Options
from tilesat.rules import entries
from tilesat.rules.entries import RuleSource
from tilesat.rules.pairs import Pair, check_signatures
from tilesat.rules.patterns import FAMILY, Rule, rule_error
from tilesat.rules.purity import Purity

_SIDES = ("before", "after")
_START = re.compile(r'(?:func\.func(?:\s+\w+)?|pdl\.pattern)\s*@"?([^\s("]+)')
_ADVICE = re.compile(rf"(; to keep| If not,).*{re.escape(ALLOW)}")
_PLACE = re.compile(r"(?s)(.*?:(\d+)(?::\d+)?): (.*)")


class Written(NamedTuple):
    """A rule as it stands in its file: two functions, or one `pdl.pattern`."""

    name: str
    ops: tuple[Operation, ...]
    module: ModuleOp


def every_rule(options: Options) -> list[Rule]:
    """The rules of the MLIR sources in `options.rules`, whether they are on or off."""
    dialects = _Dialects(options.dialects)
    sources = [source for source in entries.sources(options.rules) if not source.is_egglog]
    return [rule for source in sources for rule in _rules(source, dialects)]


def active_rules(options: Options) -> list[Rule]:
    return [
        rule
        for rule in every_rule(options)
        if entries.is_on(options.rules, rule.name, FAMILY, rule.where.rpartition(":")[0])
    ]


def written_rules(source: RuleSource, dialects: Sequence[Dialect]) -> list[Written]:
    """Parts between `// -----` lines are read one by one, so a file may also hold programs."""
    found: dict[str, Written] = {}
    for part in split_input(source.text):
        try:
            module = parse(part, source.name, dialects=dialects)
        except InputError as error:
            raise _with_name(error, part) from None
        for inner in module.walk():
            for rule in _written(inner) if isinstance(inner, ModuleOp) else ():
                if found.setdefault(rule.name, rule) is not rule:
                    first = where(found[rule.name].ops[0])
                    raise rule_error(rule.name, where(rule.ops[0]), f"{first} has that name too")
    if not found:
        raise InputError(
            f"{source.name}:1: there is no rule here; write a pair of functions, @NAME.before and"
            " @NAME.after, or a pdl.pattern"
        )
    return list(found.values())


def functions_of(module: Operation) -> dict[str, Operation]:
    ops = (op for block in module.regions[0].blocks for op in block.ops)
    return {symbol(op): op for op in ops if op.name == "func.func"}


def symbol(op: Operation) -> str:
    return cast(StringAttr, op.properties.get("sym_name", StringAttr(""))).data


class _Dialects(tuple[Dialect, ...]):
    """A key for the cache, which xDSL's dialects are not."""

    def __hash__(self) -> int:
        return hash(tuple(map(id, self)))


@lru_cache(maxsize=16)
def _rules(source: RuleSource, dialects: _Dialects) -> list[Rule]:
    rules: list[Rule] = []
    purity, functions = Purity(dialects), lru_cache(functions_of)
    for name, ops, module in written_rules(source, dialects):
        if len(ops) == 2:
            rules.append(Pair(name, *ops, functions(module), purity))
        else:
            from tilesat.rules.pdl import Pattern  # xDSL's `pdl` is slow to import

            rules.append(Pattern(name, ops[0], dialects))  # type: ignore[arg-type]
    return rules


def _written(module: ModuleOp) -> Iterator[Written]:
    functions = functions_of(module)
    has_rules = any(name.endswith(".before") for name in functions)
    callees = (op.properties["callee"] for op in module.walk() if op.name == "func.call")
    called = {cast(SymbolRefAttr, callee).string_value() for callee in callees}
    for op in module.ops:
        name, _, side = symbol(op).rpartition(".")
        if op.name == "pdl.pattern":
            yield Written(symbol(op) or f"pattern-{where(op).rpartition(':')[2]}", (op,), module)
        elif op.name == "func.func" and name and side in _SIDES:
            before, after = (functions.get(f"{name}.{each}") for each in _SIDES)
            if before is None or after is None:
                missing = f"{name}.{'after' if before else 'before'}"
                near = get_close_matches(missing, functions.keys() - {symbol(op)}, 1, 0.85)
                hint = f"; is @{near[0]} meant?" if near else ""
                raise rule_error(name, where(op), f"there is no function @{missing}{hint}")
            if op is before:
                check_signatures(name, before, after)
                yield Written(name, (before, after), module)
        elif typo := re.fullmatch(r"(?i)(.+)[._-](before|after)", symbol(op)):
            meant = f"@{typo[1]}.{typo[2].lower()}"
            raise rule_error(typo[1], where(op), f"@{symbol(op)} must be spelled {meant}")
        elif op.name == "func.func" and name and symbol(op) not in called and has_rules:
            cause = f"@{symbol(op)} is not called, and is not @{name}.before or @{name}.after"
            raise rule_error(name, where(op), cause)


def _with_name(error: InputError, text: str) -> InputError:
    """The error, with the name of the rule that begins last before its line."""
    # An unregistered op has no place in a rule, since it may do anything.
    message = _ADVICE.sub(" (a dialect of your own needs --dialect, or dialects=)", str(error))
    place = _PLACE.match(message)
    names = _START.findall("\n".join(text.split("\n")[: int(place[2])])) if place else []
    if not place or not names:
        return InputError(message)
    return rule_error(re.sub(r"\.(before|after)$", "", names[-1]), place[1], place[3])
