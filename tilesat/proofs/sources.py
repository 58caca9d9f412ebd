"""Checking every rule of a file."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

from xdsl.dialects.builtin import IntegerType, f32
from xdsl.ir import Operation

from tilesat.errors import InputError
from tilesat.ir.limits import deep_stack
from tilesat.options import Options
from tilesat.proofs.checking import check
from tilesat.proofs.claims import Claim
from tilesat.proofs.verdicts import Verdict
from tilesat.rules.entries import RuleSource
from tilesat.rules.pdl import Pattern
from tilesat.rules.reading import functions_of, written_rules

_OPEN_TYPES = (IntegerType(8), IntegerType(32), IntegerType(64), IntegerType(1), f32)


def prove_source(source: RuleSource, options: Options) -> Iterator[tuple[str, Verdict]]:
    if source.is_egglog:
        from tilesat.proofs.identities import prove_identities

        yield from prove_identities(source, options.fast_math)
        return
    for name, ops, module in written_rules(source, options.dialects):
        with deep_stack():
            if len(ops) == 2:
                before, after = (op.regions[0].block for op in ops)
                verdict = check(Claim(before, after, functions_of(module), options.fast_math))
            else:
                verdict = _check_pattern(name, ops[0], options)
        yield name, verdict


def _check_pattern(name: str, op: Operation, options: Options) -> Verdict:
    """A pattern that leaves a type open is checked for a few, so at best it is tested."""
    pattern, verdicts, error = Pattern(name, cast(Any, op), options.dialects), {}, None
    for type in _OPEN_TYPES if pattern.has_open_types else _OPEN_TYPES[:1]:
        try:
            sides = pattern.sides(type)
        except InputError as invalid:
            error = error or invalid
            continue
        verdict = verdicts[str(type)] = check(Claim(*sides, {}, options.fast_math))
        if not pattern.has_open_types:
            return verdict
        if verdict.status in ("refuted", "unknown"):
            return replace(verdict, reason=f"on {type}, {verdict.reason}")
    if not verdicts:
        return Verdict("unknown", f"it makes no valid code of the types that were tried: {error}")
    parts = [
        f"{status} for {', '.join(types)}"
        for status in ("proved", "tested")
        if (types := [type for type, verdict in verdicts.items() if verdict.status == status])
    ]
    return Verdict("tested", f"it is {' and '.join(parts)}, but its types may be any")
