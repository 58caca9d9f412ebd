"""Deciding among the fastest trials. The least of many noisy times is mostly the luckiest."""

from collections.abc import Sequence
from statistics import median

from tilesat.records.log import Race

CHALLENGERS = 3
_MARGIN = 0.99  # a challenger must take less than this share of the time
_ROUNDS_TO_WIN = 0.85  # the share of them; one of two equal programs wins 8 of 9 once in 50 races


def entrants(ranked: Sequence[int], incumbent: int | None) -> list[int]:
    """The untuned program, and then the trials that seem to beat it. `ranked` is fastest first."""
    if incumbent is None:
        return list(ranked[:CHALLENGERS])
    return [incumbent, *ranked[: ranked.index(incumbent)][:CHALLENGERS]]


def verdict(positions: Sequence[int], rounds: Sequence[Sequence[float]]) -> Race:
    """The first entrant stays, unless another is faster in nearly every round."""
    ratios = [[times[n] / times[0] for times in rounds] for n in range(len(positions))]
    winners = [
        (median(own), position)
        for own, position in zip(ratios, positions, strict=True)
        if median(own) < _MARGIN and sum(r < 1 for r in own) >= _ROUNDS_TO_WIN * len(rounds)
    ]
    # Times that keep the ratios: each one's own quickest round may be luck again.
    first = min(times[0] for times in rounds)
    times = [
        (position, first * median(own)) for own, position in zip(ratios, positions, strict=True)
    ]
    return Race(min(winners)[1] if winners else positions[0], times)
