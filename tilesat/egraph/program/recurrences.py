"""Integers that are polynomials in a loop's iteration number, and other ways to compute them.

Such a value is kept as a chain of recurrences: `[a, b, c]` starts at `a` and grows by `b`, which
itself grows by `c`. In iteration `n` it is `a + b C(n, 1) + c C(n, 2)`, also when integers wrap.
"""

from itertools import zip_longest
from math import comb
from typing import NamedTuple

from tilesat.analysis.indices import signed, width_of
from tilesat.egraph.program import polynomials
from tilesat.egraph.program.nodes import ANYWHERE, INDEX, Nodes
from tilesat.egraph.program.polynomials import Polynomial
from tilesat.egraph.program.scalars import Scalars

Chain = list[Polynomial]  # whose variables are nodes that the loop does not change
_LONGEST = 4  # C(n, 4) cannot be computed without wider integers
_DEEPEST = 24
_ZERO = Polynomial({})


class Counted(NamedTuple):
    """A loop, by its nodes."""

    statement: int
    type: int  # of its bounds
    lower: int
    upper: int
    step: int
    runs: int


class _Unknown(Exception):
    """The value is no polynomial that we follow."""


class _Partial(NamedTuple):
    """A chain plus some multiple of the carried value whose own chain is being sought."""

    chain: Chain
    carried: int = 0


class Recurrences:
    def __init__(self, nodes: Nodes, scalars: Scalars, loop: Counted, types: dict[int, int]):
        """`types` are those of the loop's induction variable and carried values."""
        self._nodes, self._scalars, self._loop, self._types = nodes, scalars, loop, types
        self._known: dict[tuple[int, int | None], _Partial | None] = {}
        self._open: list[int] = []  # the carried values whose chains are being sought

    def chain(self, id: int, type: int) -> Chain | None:
        try:
            return self._of(id, type, _DEEPEST).chain
        except _Unknown:
            return None

    def delayed(self, id: int, type: int) -> Chain | None:
        """The chain of what a node was in the iteration before."""
        chain = list(self.chain(id, type) or ())
        try:
            for at in reversed(range(len(chain) - 1)):
                chain[at] = self._combine("subi", chain[at], chain[at + 1], type)
        except _Unknown:
            return None
        return chain

    def after_loop(self, chain: Chain, type: int, init: int) -> int:
        """The node for a carried value once the loop has ended."""
        scalars, loop = self._scalars, self._loop

        def op(name: str, a: int, b: int) -> int:
            return scalars.compute(f"arith.{name}", INDEX, 0, a, b)

        one, two = scalars.constant(INDEX, 1), scalars.constant(INDEX, 2)
        lower, upper, step = (self._cast(x, loop.type, INDEX) for x in loop[2:5])
        n = upper if self._number(lower) == 0 else op("subi", upper, lower)
        if self._number(step) != 1:
            divisor = op("maxui", step, one)
            whole = scalars.compute(
                "arith.divui", INDEX, 0, op("subi", n, one), divisor, guard=ANYWHERE
            )
            n = op("addi", whole, one)
        binomials = [n]
        if len(chain) > 2:  # halve whichever of n and n - 1 is even
            binomials.append(op("muli", op("shrui", n, one), op("ori", op("subi", n, one), one)))
        if len(chain) > 3:  # 3 is odd, so an exact division by it is a product
            third = scalars.constant(INDEX, signed(pow(3, -1, 1 << 64), 64))
            binomials.append(op("muli", op("muli", binomials[1], op("subi", n, two)), third))
        total = scalars.expand(chain[0], type)
        for coefficient, binomial in zip(chain[1:], binomials, strict=False):
            factors = scalars.expand(coefficient, type), self._cast(binomial, INDEX, type)
            total = scalars.compute(
                "arith.addi", type, 0, total, scalars.compute("arith.muli", type, 0, *factors)
            )
        return total if self._number(loop.runs) else scalars.select(loop.runs, total, init)

    def from_counter(self, chain: Chain, type: int) -> int | None:
        """A node for a value that keeps step with the induction variable, computed from that."""
        loop, step = self._loop, self._number(self._loop.step)
        if (
            len(chain) != 2
            or not step
            or chain[1].terms.keys() != {()}
            or chain[1].terms[()] % step
        ):
            return None
        counter = self._nodes.add("Iv", loop.statement, 0, home=loop.statement + 1)
        now, first = (self._atom(self._cast(x, loop.type, type)) for x in (counter, loop.lower))
        try:
            ratio = Polynomial({(): chain[1].terms[()] // step})
            moved = self._combine("muli", ratio, self._combine("subi", now, first, type), type)
            return self._scalars.expand(self._combine("addi", chain[0], moved, type), type)
        except _Unknown:
            return None

    def carried(self, chain: Chain, type: int) -> int:
        """A new carried value for a chain that grows by a fixed amount."""
        nodes, s = self._nodes, self._loop.statement
        init, increment = (self._scalars.expand(each, type) for each in chain)
        theta = nodes.reserve(s + 1)
        next = self._scalars.compute("arith.addi", type, 0, theta, increment)
        return nodes.define(theta, "Theta", s, init, next)

    def _of(self, id: int, type: int, depth: int) -> _Partial:
        if self._nodes.home[id] < self._loop.statement:
            return _Partial([self._atom(id)])
        if id in self._open[-1:]:
            return _Partial([_ZERO], 1)
        key = id, self._open[-1] if self._open else None
        if key not in self._known:
            self._known[key] = None
            if depth and id not in self._open and id in self._nodes.defined:
                self._known[key] = self._computed(id, type, depth - 1)
        found = self._known[key]
        if found is None or len(found.chain) > _LONGEST:
            raise _Unknown
        return found

    def _computed(self, id: int, type: int, depth: int) -> _Partial | None:
        loop, (kind, row) = self._loop, self._nodes.defined[id]
        if kind == "Iv" and row[0] == loop.statement:
            return _Partial([self._atom(loop.lower), self._atom(loop.step)])
        if kind == "Theta" and row[0] == loop.statement:
            self._open.append(id)
            try:
                next = self._of(row[2], type, depth)
            finally:
                self._open.pop()
            return _Partial([self._atom(row[1]), *next.chain]) if next.carried == 1 else None
        if kind == "Un" and row[0] in ("arith.index_cast", "arith.trunci", "arith.extsi"):
            return self._converted(row[3], type, depth)
        if kind == "Select" and self._nodes.home[row[0]] < loop.statement:
            a, b = (self._of(side, type, depth) for side in row[1:])
            sides = (
                (self._scalars.expand(x, type) for x in pair)
                for pair in zip_longest(a.chain, b.chain, fillvalue=_ZERO)
            )
            chain = [self._atom(self._scalars.select(row[0], *pair)) for pair in sides]
            return _Partial(chain, a.carried) if a.carried == b.carried else None
        name = row[0].removeprefix("arith.") if kind == "Bin" else ""
        if name not in ("addi", "subi", "muli", "shli"):
            return None
        a, b = (self._of(operand, type, depth) for operand in row[3:])
        if name in ("addi", "subi"):
            pairs = zip_longest(a.chain, b.chain, fillvalue=_ZERO)
            carried = a.carried + (b.carried if name == "addi" else -b.carried)
            return _Partial([self._combine(name, x, y, type) for x, y in pairs], carried)
        if name == "shli":
            count = self._number(row[4])
            if count is None or not 0 <= count < self._width(type):
                return None
            b = _Partial([Polynomial({(): signed(1 << count, self._width(type))})])
        return None if a.carried or b.carried else _Partial(self._product(a.chain, b.chain, type))

    def _converted(self, operand: int, type: int, depth: int) -> _Partial | None:
        """Narrowing commutes with sums and products. Only the counter widens: it never wraps."""
        kind, row = self._nodes.defined.get(operand, ("", ()))
        source = row[1] if kind in ("Un", "Bin") else self._types.get(operand)
        if source is None or (kind != "Iv" and self._width(source) < self._width(type)):
            return None
        chain, carried = self._of(operand, source, depth)
        casts = (self._cast(self._scalars.expand(each, source), source, type) for each in chain)
        return None if carried else _Partial(list(map(self._atom, casts)))

    def _product(self, a: Chain, b: Chain, type: int) -> Chain:
        """C(n, i) C(n, j) is the sum over k of C(k, i) C(i, k - j) C(n, k)."""
        result = [_ZERO] * (len(a) + len(b) - 1)
        for i, x in enumerate(a):
            for j, y in enumerate(b):
                product = self._combine("muli", x, y, type)
                for k in range(max(i, j), i + j + 1):
                    times = Polynomial({(): comb(k, i) * comb(i, k - j)})
                    result[k] = self._combine(
                        "addi", result[k], self._combine("muli", times, product, type), type
                    )
        return result

    def _combine(self, name: str, a: Polynomial, b: Polynomial, type: int) -> Polynomial:
        combined = polynomials.combine(f"arith.{name}", a, b, self._width(type))
        if combined is None:
            raise _Unknown
        return combined

    def _atom(self, id: int) -> Polynomial:
        number = self._number(id)
        return Polynomial({(id,): 1} if number is None else {(): number} if number else {})

    def _number(self, id: int) -> int | None:
        known = self._scalars.known.get(id)
        return known and known[1]

    def _width(self, type: int) -> int:
        return width_of(self._nodes.tables.types[type])

    def _cast(self, id: int, source: int, target: int) -> int:
        if source == target:
            return id
        widens = self._width(source) < self._width(target)
        name = "index_cast" if INDEX in (source, target) else "extsi" if widens else "trunci"
        self._nodes.fact("in-Typed", id, source)
        return self._scalars.compute(f"arith.{name}", target, 0, id)
