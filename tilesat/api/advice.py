"""Following as much of an earlier release's config as today's program allows."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from tilesat import stored
from tilesat.api.values import check_pins
from tilesat.errors import Infeasible, InputError
from tilesat.options import Choice, Config

if TYPE_CHECKING:
    from tilesat.extract.search import Search


def pins_for(search: Search, given: object) -> dict[str, Choice]:
    """The checked pins. Of `stored.Advice`, only those that can hold together.

    An op may have been folded away since, or its operand may now be packed when compiling. If a
    kernel's schedule cannot hold, all of it is left to the cost model.
    """
    if not isinstance(given, Mapping) or not isinstance(
        given := stored.config(given), stored.Advice
    ):
        return check_pins(given, search.check)
    groups: defaultdict[tuple[bool, str], dict[str, Choice]] = defaultdict(dict)
    unknown = []
    for knob, value in given.items():
        owner, _, own = str(knob).partition(".")
        try:
            groups[own not in ("fuse", "raise"), owner] |= check_pins({knob: value}, search.check)
        except (InputError, Infeasible) as error:
            unknown.append(error)
    if len(unknown) > len(given) / 2:  # it is the config of another program
        raise unknown[0]
    return _added(search, {}, [groups[key] for key in sorted(groups)])


def _added(search: Search, kept: dict[str, Choice], groups: Sequence[Config]) -> dict[str, Choice]:
    """`kept`, and each group that can hold with it and with those before."""
    with suppress(Infeasible):
        search.best(pins := kept | {k: v for group in groups for k, v in group.items()})
        return pins
    if len(groups) < 2:
        return kept
    half = len(groups) // 2
    return _added(search, _added(search, kept, groups[:half]), groups[half:])
