"""Narrowing a set of rules down by halves."""

from collections.abc import Callable


def fewest(names: list[str], is_enough: Callable[[list[str]], bool]) -> list[str]:
    """A part of `names` that is enough, and from which none can be left out.

    All of them together must be enough, and none at all must not.
    """

    def search(given: list[str], open: list[str]) -> list[str]:
        if len(open) <= 1:
            return open
        first, second = open[: len(open) // 2], open[len(open) // 2 :]
        for half in first, second:
            if is_enough(given + half):
                return search(given, half)
        first = search(given + second, first)
        return first + search(given + first, second)

    return search([], names)
