"""Finding the rules that are to blame for a wrong program, by switching them off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from tilesat.api.source import Source
from tilesat.errors import Error, Infeasible, InputError
from tilesat.options import Options
from tilesat.rules.fewest import fewest


def blame(options: Options, matched: Sequence[str], fails: Callable[[Options], bool]) -> str:
    """A clause that names the fewest rules without which `fails` is false, or "" if none do.

    The user's rules are suspected first, and then the others that `matched`.
    """
    from tilesat.egraph.listing import users_rules

    def passes(off: Sequence[str]) -> bool:
        return not fails(replace(options, rules=(*options.rules, *(f"-{name}" for name in off))))

    places = {rule.name: rule.where for rule in users_rules(options)}
    for suspects in (list(places), list(dict.fromkeys([*places, *matched]))):
        if suspects and passes(suspects):
            names = [
                repr(n) + (f" ({places[n]})" if n in places else "")
                for n in fewest(suspects, passes)
            ]
            return f"the rule{'s' * (len(names) > 1)} {' and '.join(names)}"
    return ""


@contextmanager
def users_rules_blamed(source: Source, options: Options) -> Iterator[None]:
    """If the block fails only because of a user's rule, say which."""
    try:
        yield
    except (InputError, Infeasible):
        raise
    except Exception as error:
        if not options.rules or not (rules := blame(options, (), lambda o: _fails(source, o))):
            raise
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        raise InputError(f"{rules} made the program invalid: {cause}") from error


def _fails(source: Source, options: Options) -> bool:
    from tilesat.api.pipeline import saturate
    from tilesat.lowering.program.passes import verified

    try:
        saturated = saturate(source, options)
        verified(saturated.lower(saturated.search.best({})).module)
    except Exception:
        return True
    return False
