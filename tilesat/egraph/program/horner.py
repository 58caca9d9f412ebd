"""Horner's form of a sum of products: `a x x + b x + c` as `(a x + b) x + c`.

Nothing cancels or is collected, so for floats this takes only a licence to reassociate.
"""

from collections import Counter
from collections.abc import Callable, Mapping

from tilesat.egraph.engine.graph import Row

Term = tuple[bool, tuple[int, ...]]  # whether it is added, and its factors
Compute = Callable[[str, int, int, int], int]  # the node of (name, flags, a, b)
_MOST = 24  # terms of a sum, and factors of a term
_RINGS = {f"arith.{sum}{kind}": kind for sum in ("add", "sub") for kind in "if"}


def is_sum(name: str) -> bool:
    return name in _RINGS


class Horner:
    def __init__(self, defined: Mapping[int, tuple[str, Row]], root: int) -> None:
        """`root` is the `Bin` of a sum or a difference."""
        self._defined = defined
        name, _, self.flags = defined[root][1][:3]  # those that all the ops have
        self._add, self._subtract, self._multiply = (
            f"arith.{op}{_RINGS[name]}" for op in ("add", "sub", "mul")
        )
        self._terms = [
            (is_added, tuple(factor for _, factor in self._leaves(term, self._multiply)))
            for is_added, term in self._leaves(root, self._add, self._subtract)
        ]

    @property
    def has_powers(self) -> bool:
        """Whether the most common factor is squared somewhere. Other rules factor the rest."""
        common = _most_common(self._terms)
        return common is not None and any(factors.count(common) > 1 for _, factors in self._terms)

    def build(self, compute: Compute, one: int) -> int | None:
        """The node of Horner's form, given that of the number 1. None if it needs a negation."""

        def times(a: int, b: int) -> int:
            return b if a == one else compute(self._multiply, self.flags, a, b)

        def total(terms: list[Term]) -> tuple[bool, int]:
            """Whether the sum is the node or its negation."""
            parts, common = [], _most_common(terms)
            if common is not None:
                inner = [(sign, _without(f, common)) for sign, f in terms if common in f]
                rest = [term for term in terms if common not in term[1]]
                sign, node = total(inner)
                parts = [(sign, times(node, common)), *([total(rest)] if rest else [])]
            for sign, factors in terms if common is None else ():
                node = one
                for factor in factors:
                    node = times(node, factor)
                parts.append((sign, node))
            (leading, node), *others = sorted(parts, key=lambda part: not part[0])
            for sign, other in others:
                node = compute(
                    self._add if sign == leading else self._subtract, self.flags, node, other
                )
            return leading, node

        is_added, node = total(self._terms)
        return node if is_added else None

    def _leaves(self, root: int, *names: str) -> list[tuple[bool, int]]:
        """The operands of a tree of these ops, each with whether it is not subtracted."""
        found, pending = list[tuple[bool, int]](), [(True, root)]
        while pending:
            sign, id = pending.pop()
            kind, row = self._defined.get(id, ("", ()))
            if kind == "Bin" and row[0] in names and len(found) + len(pending) < _MOST:
                self.flags &= row[2]
                pending += [(sign != (row[0] == self._subtract), row[4]), (sign, row[3])]
            else:
                found.append((sign, id))
        return found


def _most_common(terms: list[Term]) -> int | None:
    """The factor that most terms have, and of those the one with the highest powers."""
    terms_with = Counter(factor for _, factors in terms for factor in set(factors))
    powers = Counter(factor for _, factors in terms for factor in factors)
    best = max(
        powers, key=lambda factor: (terms_with[factor], powers[factor], -factor), default=None
    )
    return best if best is not None and terms_with[best] > 1 else None


def _without(factors: tuple[int, ...], one: int) -> tuple[int, ...]:
    place = factors.index(one)
    return factors[:place] + factors[place + 1 :]
