"""Every rule that can be switched on or off: ours, and the user's in egglog or in MLIR."""

from tilesat.egraph.engine import run
from tilesat.egraph.engine.rulebook import Listed
from tilesat.options import Options
from tilesat.rules.patterns import FAMILY
from tilesat.rules.reading import every_rule


def check_rules(options: Options) -> None:
    """Raise unless each entry of `rules` is a sound source, or names a rule or a family."""
    if options.rules:
        run.check_rules(options.rules, _in_mlir(options))


def all_rules(options: Options) -> list[Listed]:
    return [*run.list_rules(options.rules), *_in_mlir(options)]


def users_rules(options: Options) -> list[Listed]:
    return [rule for rule in all_rules(options) if rule.is_users]


def _in_mlir(options: Options) -> list[Listed]:
    return [
        Listed(rule.name, FAMILY, "program", rule.equation(), rule.where, is_users=True)
        for rule in every_rule(options)
    ]
