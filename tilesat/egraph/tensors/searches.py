"""An argmax as two plain reductions: the best value, and then the first place that has it.

Both run on vectors, which the op's own loop cannot. They differ from it only if the best value is a
NaN, or a zero whose sign matters. Then the op's own loop runs after all.
"""

from collections.abc import Iterable
from typing import NamedTuple

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import Access, axes
from tilesat.egraph.tensors.einsum import Einsum
from tilesat.egraph.tensors.sizes import Shape, Size
from tilesat.egraph.tensors.terms import Body, Terms

_BEST = {"ogt": "maximumf", "olt": "minimumf", "sgt": "maxsi", "slt": "minsi"}
_BEST |= {"ugt": "maxui", "ult": "minui"}
_MIRRORED = str.maketrans("gl", "lg")
_BLOCKS, _FEWEST_BLOCKS = range(1024, 2049, 64), 4  # elements in a block, to choose among


class Search(NamedTuple):
    """A body that is `if x is better than best: best, place = x, the loop's index`."""

    x: int  # this and the next are operands of the body
    counter: int
    best: int  # this and the next are outputs
    place: int
    test: str  # as "arith.cmpf ogt"; with "oge" the last of equal values wins
    combiner: str

    @property
    def is_strict(self) -> bool:
        return self.test.endswith("t")


def search_of(body: Body) -> Search | None:
    steps = body.steps
    for best, place in ((0, 1), (1, 0)) if len(body.yields) == 2 else ():
        update, kept = steps[body.yields[place]], steps[body.yields[best]]
        if update.op != "arith.select":
            continue
        test, index, old = (steps[number] for number in update.arguments)
        name, _, predicate = test.op.partition(" ")
        if (index.op, old.op, old.data) != ("read", "old", place) or not name.startswith(
            "arith.cmp"
        ):
            continue
        x, own = test.arguments
        if steps[x].op == "old":
            x, own, predicate = own, x, predicate.translate(_MIRRORED)
        combiner = _BEST.get(f"{predicate[:2]}t") if len(predicate) == 3 else None
        is_ordered = name == "arith.cmpi" or predicate[0] == "o"
        if (steps[x].op, steps[own].op, steps[own].data) != ("read", "old", best) or not is_ordered:
            continue
        is_selected = (kept.op, kept.arguments) == (update.op, (update.arguments[0], x, own))
        combiners = f"arith.{combiner}", f"arith.{combiner}".replace("imumf", "numf")
        if combiner and (is_selected or (kept.op in combiners and {*kept.arguments} == {x, own})):
            test_op = f"{name} {predicate}"
            return Search(steps[x].data, index.data, best, place, test_op, combiners[0])
    return None


def in_two_passes(terms: Terms, body: Body, search: Search, operands: list[int]) -> list[list[int]]:
    """For each way to do it, a term for each result of this `Generic`."""
    loops, kept = body.loops[search.x], body.loops[-1]
    reduced = [loop for loop in loops if loop not in kept]
    is_plain = len(operands) == 4 and body.loops[-2] == kept and {*kept} <= {*loops}
    if not is_plain or body.loops[search.counter] != tuple(reduced) or len(reduced) != 1:
        return []
    if not _counts(terms, operands[search.counter]):
        return []
    passes = _Passes(terms, body, search, operands)
    ways = [passes.over_all()]
    is_long = (passes.length.static or 0) >= _FEWEST_BLOCKS * _BLOCKS[-1]
    if is_long and search.is_strict and loops == (*kept, *reduced):
        ways.append(passes.by_blocks())
    return [passes.results(*way) for way in ways]


class _Passes:
    def __init__(self, terms: Terms, body: Body, search: Search, operands: list[int]) -> None:
        self._terms, self._body, self._search, self._operands = terms, body, search, operands
        self._x, self._start = operands[search.x], operands[2 + search.best]
        self._loops, self._kept = body.loops[search.x], body.loops[-1]
        self._rows, self._element = terms.types[self._start]
        sizes = zip(self._loops, terms.shape(self._x), strict=True)
        (self.length,) = (size for loop, size in sizes if loop not in self._kept)
        self._counter = "i32" if (self.length.static or 2**31) < 2**31 else "i64"
        self._none = 2 ** (8 * scalars.bytes_of(self._counter) - 1) - 1 if search.is_strict else -1

    def over_all(self) -> tuple[int, int]:
        """The best values, and their positions."""
        spec = Einsum((self._loops,), self._kept)
        best = self._terms.reduce(self._search.combiner, spec, self._start, self._x)
        return best, self._position(self._x, best, spec, self._none)

    def by_blocks(self) -> tuple[int, int]:
        """The best of each block, and then a search of one block. Blocks may overlap."""
        terms, rows, length = self._terms, self._rows, self.length.constant
        step = min(_BLOCKS, key=lambda n: (length // n) * (n + length % n + _BLOCKS[0] // 2))
        count, size, rank = length // step, step + length % step, len(rows)
        shape = (*rows, Size(count), Size(size))
        *own, block, within = axes(shape)
        blocks = terms.view(
            self._x, Access(terms.shape(self._x), shape, (*own, block * step + within))
        )
        each, last = (Einsum((tuple(range(n + 1)),), tuple(range(n))) for n in (rank + 1, rank))
        start = self._spread(self._start, range(rank), shape[:-1])
        tops = terms.reduce(self._search.combiner, each, start, blocks)
        best = terms.reduce(self._search.combiner, last, self._start, tops)
        chosen = self._position(tops, best, last, count - 1)
        first = self._apply("arith.muli", chosen, self._filled(step, self._counter, rows))
        window = (*rows, Size(size))
        indices = [self._spread(terms.iota((n,)), [at], window) for at, n in enumerate(window)]
        offset = self._spread(self._apply("arith.index_cast index", first), range(rank), window)
        indices[-1] = self._apply("arith.addi", offset, indices[-1])
        found = self._position(terms.gather(self._x, indices), best, last, self._none)
        return best, self._apply("arith.addi", first, found)

    def results(self, best: int, position: int) -> list[int]:
        terms, search, operands, rows = self._terms, self._search, self._operands, self._rows
        if search.is_strict:
            is_found = self._apply(search.test, best, self._start)
        else:
            is_found = self._apply("arith.cmpi sge", position, self._filled(0, self._counter, rows))
        place, nowhere = self._apply("arith.index_cast index", position), operands[2 + search.place]
        if (wanted := terms.element(nowhere)) != "index":
            place = self._apply(f"arith.index_cast {wanted}", place)
        found = {
            search.best: best,
            search.place: self._apply("arith.select", is_found, place, nowhere),
        }
        doubts = {search.best: "ueq", search.place: "uno"}
        for number, test in doubts.items() if scalars.is_float(self._element) else ():
            zero = self._filled(0.0, self._element, rows)
            is_doubtful = self._apply(f"arith.cmpf {test}", best, zero)
            every = Einsum((tuple(range(len(rows))),), ())
            gate = terms.reduce("arith.ori", every, terms.number("0", "i1"), is_doubtful)
            again = terms.generic(self._body.gated(), number, [*operands[:2], gate, *operands[2:]])
            found[number] = self._apply("arith.select", is_doubtful, again, found[number])
        return [found[0], found[1]]

    def _position(self, x: int, best: int, spec: Einsum, otherwise: int) -> int:
        """Where `x` has the value `best`, along the loop that `spec` reduces."""
        terms, search, counter = self._terms, self._search, self._counter
        (loops,), shape = spec.operands, terms.shape(x)
        (along,) = (at for at, loop in enumerate(loops) if loop not in spec.output)
        equal = f"{scalars.op_name(search.test)} {'o' * scalars.is_float(self._element)}eq"
        is_best = self._apply(equal, x, self._spread(best, map(loops.index, spec.output), shape))
        counts = self._apply(f"arith.index_cast {counter}", terms.iota((shape[along],)))
        none = self._filled(otherwise, counter, shape)
        marked = self._apply("arith.select", is_best, self._spread(counts, [along], shape), none)
        extreme = "arith.minsi" if search.is_strict else "arith.maxsi"
        return terms.reduce(extreme, spec, self._filled(otherwise, counter, self._rows), marked)

    def _spread(self, term: int, places: Iterable[int], shape: Shape) -> int:
        indices = tuple(axes(shape)[at] for at in places)
        return self._terms.view(term, Access(self._terms.shape(term), shape, indices))

    def _apply(self, op: str, *arguments: int) -> int:
        element = scalars.converts_to(op) or self._terms.element(arguments[-1])
        return self._terms.map(op, list(arguments), element)

    def _filled(self, value: float, element: str, shape: Shape) -> int:
        return self._terms.splat(self._terms.number(str(value), element), shape)


def _counts(terms: Terms, term: int) -> bool:
    """Whether a term is 0, 1, 2, ... in some integer type."""
    kind, arguments = terms.nodes[term]
    if kind == "Map1" and scalars.op_name(arguments[0]) == "arith.index_cast":
        kind = terms.nodes[arguments[1]][0]
    return kind == "Iota"
