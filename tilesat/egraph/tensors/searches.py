"""An argmax as two plain reductions: the best value, and then the first place that has it.

Both run on vectors, which the op's own loop cannot. They differ from it only if the best value is a
NaN, or a zero whose sign matters. Then the op's own loop runs after all.
"""

from typing import NamedTuple

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import Access, axes
from tilesat.egraph.tensors.einsum import Einsum, Loops
from tilesat.egraph.tensors.terms import Body, Terms

_BEST = {"ogt": "maximumf", "olt": "minimumf", "sgt": "maxsi", "slt": "minsi"}
_BEST |= {"ugt": "maxui", "ult": "minui"}
_MIRRORED = str.maketrans("gl", "lg")


class Search(NamedTuple):
    """A body that is `if x is better than best: best, place = x, the loop's index`."""

    x: int  # this and the next are operands of the body
    index: int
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


def in_two_passes(
    terms: Terms, body: Body, search: Search, operands: list[int]
) -> list[int] | None:
    """A term for each result of the `Generic` with this body and these operands."""
    loops, kept = body.loops[search.x], body.loops[-1]
    reduced = [loop for loop in loops if loop not in kept]
    is_plain = len(operands) == 4 and body.loops[-2] == kept and {*kept} <= {*loops}
    if not is_plain or body.loops[search.index] != tuple(reduced) or len(reduced) != 1:
        return None
    if not _counts(terms, operands[search.index]):
        return None
    x, start, nowhere = operands[search.x], operands[2 + search.best], operands[2 + search.place]
    (shape, element), spec = terms.types[x], Einsum((loops,), kept)
    rows, length = terms.shape(start), shape[loops.index(reduced[0])]
    counter = "i32" if length.static is not None and length.constant < 2**31 else "i64"

    def spread(term: int, own: Loops) -> int:
        at = dict(zip(loops, axes(shape), strict=True))
        return terms.view(term, Access(terms.shape(term), shape, tuple(at[loop] for loop in own)))

    def apply(op: str, *arguments: int) -> int:
        return terms.map(
            op, list(arguments), scalars.converts_to(op) or terms.element(arguments[-1])
        )

    def filled(text: str, type_: str, like: int) -> int:
        return terms.splat(terms.number(text, type_), terms.shape(like))

    best, compare = terms.reduce(search.combiner, spec, start, x), scalars.op_name(search.test)
    is_float = scalars.is_float(element)
    is_best = apply(f"{compare} {'oeq' if is_float else 'eq'}", x, spread(best, kept))
    positions = spread(apply(f"arith.index_cast {counter}", terms.iota((length,))), (*reduced,))
    none = str(2 ** (8 * scalars.bytes_of(counter) - 1) - 1) if search.is_strict else "-1"
    marked = apply("arith.select", is_best, positions, filled(none, counter, x))
    extreme = "arith.minsi" if search.is_strict else "arith.maxsi"
    position = terms.reduce(extreme, spec, filled(none, counter, start), marked)
    if search.is_strict:
        is_found = apply(search.test, best, start)
    else:
        is_found = apply("arith.cmpi sge", position, filled("0", counter, start))
    place = apply("arith.index_cast index", position)
    if (wanted := terms.element(nowhere)) != "index":
        place = apply(f"arith.index_cast {wanted}", place)
    results = {search.best: best, search.place: apply("arith.select", is_found, place, nowhere)}
    for number, doubted in ((search.best, "ueq"), (search.place, "uno")) if is_float else ():
        is_doubtful = apply(f"arith.cmpf {doubted}", best, filled("0.0", element, best))
        every = Einsum((tuple(range(len(rows))),), ())
        gate = terms.reduce("arith.ori", every, terms.number("0", "i1"), is_doubtful)
        again = terms.generic(body.gated(), number, [*operands[:2], gate, *operands[2:]])
        results[number] = apply("arith.select", is_doubtful, again, results[number])
    return [results[0], results[1]]


def _counts(terms: Terms, term: int) -> bool:
    """Whether a term is 0, 1, 2, ... in some integer type."""
    kind, arguments = terms.nodes[term]
    if kind == "Map1" and scalars.op_name(arguments[0]) == "arith.index_cast":
        kind = terms.nodes[arguments[1]][0]
    return kind == "Iota"
