"""Trees of integer sums and products, expanded, so that terms which cancel or merge show."""

from dataclasses import dataclass

from tilesat.analysis.indices import signed

Monomial = tuple[int, ...]  # nodes, sorted
_MAX_TERMS, _MAX_DEGREE = 8, 4
OPS = ("arith.addi", "arith.subi", "arith.muli")


@dataclass(frozen=True)
class Polynomial:
    terms: dict[Monomial, int]
    size: int = 0  # the ops of the tree that it came from

    def ops_needed(self) -> int:
        """How many ops compute it term by term."""
        factors = sum(len(m) - (abs(c) == 1) for m, c in self.terms.items() if m)
        is_negated = bool(self.terms) and all(m and c == -1 for m, c in self.terms.items())
        return factors + max(len(self.terms) - 1, 0) + is_negated


def combine(name: str, a: Polynomial, b: Polynomial, width: int) -> Polynomial | None:
    """None if the result is too large to be worth following."""
    if name == "arith.muli":
        terms: dict[Monomial, int] = {}
        for left, x in a.terms.items():
            for right, y in b.terms.items():
                monomial = tuple(sorted(left + right))
                if len(monomial) > _MAX_DEGREE:
                    return None
                terms[monomial] = terms.get(monomial, 0) + x * y
    else:
        terms, sign = dict(a.terms), 1 if name == "arith.addi" else -1
        for monomial, y in b.terms.items():
            terms[monomial] = terms.get(monomial, 0) + sign * y
    terms = {monomial: wrapped for monomial, c in terms.items() if (wrapped := signed(c, width))}
    return Polynomial(terms, min(a.size + b.size + 1, 1000)) if len(terms) <= _MAX_TERMS else None
