"""How the predicted cost varies with tile sizes."""

import math
from collections.abc import Mapping
from typing import Any

from tilesat.api.space import Space
from tilesat.errors import Infeasible
from tilesat.options import Choice, Config

_MOST_MAPS = 6
_MOST_SIZES = 8  # on one axis


def landscapes(space: Space, chosen: Config) -> list[dict[str, Any]]:
    """A grid of costs for each group of size knobs, such as the sizes of one level of tiling.

    Knobs are in one group if their names differ only after the last dot. The two of them that have
    the most choices become its axes.
    """
    knobs = space.knobs
    groups: dict[str, list[str]] = {}
    for name, choices in knobs.items():
        if len(choices) > 1 and all(type(size) is int for size in (*choices, chosen.get(name))):
            groups.setdefault(name.rpartition(".")[0], []).append(name)

    def at_stake(names: list[str]) -> float:
        """What the smallest size would cost, which tells the ops that matter from the rest."""
        return _cost(space, {names[0]: min(filter(None, knobs[names[0]]))}) or 0.0

    found = []
    for names in sorted(groups.values(), key=at_stake, reverse=True)[:_MOST_MAPS]:
        pair = sorted(names, key=lambda name: -len(knobs[name]))[:2]
        *rest, across = (_axis(name, knobs, chosen[name]) for name in names if name in pair)
        down: dict[str, Any] = rest[0] if rest else {"knob": "", "choices": [""], "chosen": ""}
        costs = [
            [_cost(space, {down["knob"]: y, across["knob"]: x}) for x in across["choices"]]
            for y in down["choices"]
        ]
        found.append({"across": across, "down": down, "costs": costs})
    return found


def _axis(name: str, knobs: Mapping[str, tuple[Choice, ...]], chosen: Choice) -> dict[str, Any]:
    """The knob's sizes, thinned evenly if there are many, but never without the chosen one."""
    offered = {*map(int, knobs[name]), int(chosen)}  # a pin need not be among the suggestions
    sizes = sorted(offered, key=lambda size: size or math.inf)  # 0 is the whole
    stride = -(-len(sizes) // _MOST_SIZES)
    shown = sizes[sizes.index(int(chosen)) % stride :: stride]
    return {"knob": name, "choices": shown, "chosen": chosen}


def _cost(space: Space, pins: Config) -> float | None:
    try:
        return space.best({name: value for name, value in pins.items() if name}).cost
    except Infeasible:
        return None
