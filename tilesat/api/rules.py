"""Questions about rules: whether one is true, and whether they make two functions equal."""

from __future__ import annotations

from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from tilesat.api.source import Source
from tilesat.api.values import check_options
from tilesat.errors import InputError
from tilesat.rules import entries
from tilesat.text import normalize

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.ir import Dialect

    from tilesat.proofs.equality import Equality
    from tilesat.proofs.verdicts import Verdict


def prove(
    source: str | PathLike[str], fast_math: bool = False, *, dialects: Sequence[Dialect] = ()
) -> dict[str, Verdict]:
    """Check each rule in a file or in MLIR text, and give its verdict by its name.

    A verdict's `status` is "proved", "tested" or "refuted", and its `reason` says why. A rule that
    can be neither proved nor run, such as one on an op with no known meaning, is "unknown".

    Args:
        fast_math: Ask only that floats agree up to rounding, as they do when reassociated.
        dialects: xDSL dialects of your own that the rules use.
    """
    from tilesat.proofs.sources import prove_source

    options = check_options(fast_math=fast_math, dialects=dialects)
    if isinstance(source, str) and not entries.is_file(source):
        text = normalize(source)
        rules = entries.RuleSource("<input>", text, entries.is_egglog(text))
    elif isinstance(source, str | PathLike):
        rules = entries.read_file(str(source))
    else:
        raise InputError(f"the source must be text or a Path, not {type(source).__name__}")
    return dict(prove_source(rules, options))


def equal(
    source: str | PathLike[str] | ModuleOp, first: str, second: str, **options: Any
) -> Equality:
    """Ask whether the rules make two functions of `source` equal. The answer is true if they do.

    Its `rules` are the chain that shows it, in the order that they apply. Where there is none, its
    `reason` gives inputs on which the two differ, if any are found. `options` are `optimize`'s.
    """
    from tilesat.api.pipeline import read
    from tilesat.proofs.equality import compare

    checked = check_options(**options)
    return compare(read(Source.of(source, checked), checked), first, second, checked)
