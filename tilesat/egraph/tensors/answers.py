"""The arithmetic that rules call on: describing maps, composing them, and regrouping einsums."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from xdsl.dialects.builtin import TensorType
from xdsl.ir import Block

from tilesat.egraph.engine.graph import Row
from tilesat.egraph.engine.run import Facts, Lookup
from tilesat.egraph.tensors import convolutions, einsum
from tilesat.egraph.tensors.access import (
    ONE,
    ZERO,
    Access,
    Axis,
    Quotient,
    are_disjoint,
    atoms,
    axes,
    axes_in,
    plain_axis,
    substituted,
    within,
)
from tilesat.egraph.tensors.einsum import Einsum, parse
from tilesat.egraph.tensors.scalars import type_named
from tilesat.egraph.tensors.sizes import Shape, Size, volume
from tilesat.egraph.tensors.terms import Terms

_SHRUNK = 0.87  # a slice of a larger share saves less than is lost in noise
_MOST_ELEMENTS = 1 << 50  # so that a rule's arithmetic cannot overflow
_ANSWERS_FOR_EACH_TERM, _FEWEST_ANSWERS = 8, 2000  # the budget of a region
_PRECISE = {"f32": np.float32, "f64": np.float64}  # enough for Winograd's transforms
_FILLED = """Rank Extent Elements Static Splat Maps Follows Identity Permutes Broadcasts Shrinks
    Fixed Composed UnderView Inside Outside Absorbed Product Regrouped Scale Summed SumFirst
    Joined Slides Swapped Pointwise Columns Transforms Holds HasChannels WordsAlong WordsUnder
    Alternating Unsummed"""

Answer = Iterator[tuple[str, Row]]
"""For each relation, a row less the question that it starts with."""


class Answers:
    fills = tuple(_FILLED.split())

    def __init__(self, terms: Terms, unknown_extent: int) -> None:
        self._shapes, self._accesses, self._unknown = terms.shapes, terms.accesses, unknown_extent
        self._terms, self._matrices = terms, dict[object, int]()
        self._made: list[Row] = []  # rows of `Holds` that are yet to be loaded
        self._described = [0, 0]  # shapes and accesses
        self._answered: set[tuple[str, Row]] = set()
        self._budget = max(_FEWEST_ANSWERS, _ANSWERS_FOR_EACH_TERM * len(terms.types))
        self._questions: dict[str, Callable[..., Answer]] = {
            "AskComposed": self._composed,
            "AskUnderView": self._under_view,
            "AskPart": self._part,
            "AskAbsorbed": self._absorbed,
            "AskProduct": self._product,
            "AskRegrouped": self._regrouped,
            "AskScale": self._scale,
            "AskSummed": self._summed,
            "AskSumFirst": self._sum_first,
            "AskJoined": self._joined,
            "AskUnsummed": self._unsummed,
            "AskSwapped": self._swapped,
            "AskColumns": self._columns,
            "AskWinograd": self._winograd,
            "AskChannels": self._channels,
            "AskWords": self._words,
            "AskWordsUnder": self._words_under,
            "AskAlternating": self._alternating,
        }

    def __call__(self, read: Lookup) -> Facts:
        facts: defaultdict[str, list[Row]] = defaultdict(list)
        for name, answer in self._questions.items():
            for question in sorted(read(name)):
                if (name, question) not in self._answered and len(self._answered) < self._budget:
                    self._answered.add((name, question))
                    for relation, rest in answer(*question):
                        facts[relation].append((*question, *rest))
        facts["Holds"], self._made = self._made, []
        return facts | self.descriptions()

    def descriptions(self) -> dict[str, list[Row]]:
        """The facts about each shape and access that is new."""
        facts: defaultdict[str, list[Row]] = defaultdict(list)
        tables: Any = (self._shapes, self._describe_shape), (self._accesses, self._describe_access)
        while self._described != [len(table.items) for table, _ in tables]:
            for which, (table, describe) in enumerate(tables):
                while (number := self._described[which]) < len(table.items):
                    self._described[which] += 1
                    for relation, rest in describe(table[number]):
                        facts[relation].append((number, *rest))
        return dict(facts)

    def _describe_shape(self, shape: Any) -> Answer:
        yield "Rank", (len(shape),)
        yield "Elements", (min(volume(shape, self._unknown), _MOST_ELEMENTS),)
        yield "Splat", (self._accesses.number(Access((), shape, ())),)
        yield from (
            ("Extent", (n, size.constant)) for n, size in enumerate(shape) if not size.terms
        )
        if not any(size.terms for size in shape):
            yield "Static", ()

    def _describe_access(self, access: Access) -> Answer:
        yield "Maps", (self._shapes.number(access.source), self._shapes.number(access.shape))
        for number, index in enumerate(access.indices):
            if (followed := plain_axis(index)) is not None:
                yield "Follows", (number, followed)
        size, whole = (volume(shape, self._unknown) for shape in (access.shape, access.source))
        used = atoms((*access.indices, *access.shape, *access.source))
        is_transpose = access.followed is not None and len(access.source) == len(access.shape)
        traits = {
            "Identity": access.is_identity,
            "Permutes": is_transpose and not access.repeats and not access.is_identity,
            "Broadcasts": access.repeats,
            "Slides": access.slides,
            "Shrinks": size <= _SHRUNK * whole and not access.repeats and not access.slides,
            "Fixed": all(isinstance(atom, Axis | Quotient) for atom in used),
        }
        yield from ((relation, ()) for relation, holds in traits.items() if holds)

    def _composed(self, inner: int, outer: int) -> Answer:
        yield (
            "Composed",
            (self._accesses.number(self._accesses[inner].then(self._accesses[outer])),),
        )

    def _under_view(self, spec: str, view: int, *shapes: int) -> Answer:
        old = parse(spec)
        operands = [self._shapes[number] for number in shapes[: len(old.operands)]]
        if len(self._accesses[view].shape) + len(old.reduced) <= einsum.MOST_LOOPS // 2:
            new, views = einsum.under_view(old, self._accesses[view], operands)
            yield "UnderView", (str(new), *map(self._accesses.number, (views[0], views[-1])))

    def _part(self, window: int, view: int) -> Answer:
        if inner := within(self._accesses[view], self._accesses[window]):
            yield "Inside", (self._accesses.number(inner),)
        elif are_disjoint(self._accesses[view], self._accesses[window]):
            yield "Outside", ()

    def _absorbed(self, spec: str, side: int, view: int) -> Answer:
        if new := einsum.absorbing(parse(spec), side, self._accesses[view]):
            yield "Absorbed", (str(new),)

    def _product(self, spec: str) -> Answer:
        yield "Product", (str(Einsum(parse(spec).operands * 2, parse(spec).output)),)

    def _regrouped(self, outer: str, side: int, inner: str, *shapes: int) -> Answer:
        if (whole := einsum.merged(parse(outer), side, parse(inner))) is None:
            return
        extents = whole.extents(*(self._shapes[number] for number in shapes))
        splits = [einsum.split(whole, [n for n in range(3) if n != last]) for last in range(3)]
        work = [
            sum(volume((extents[loop] for loop in spec.loops), self._unknown) for spec in pair)
            for pair in splits
        ]
        for last, (first, then) in enumerate(splits):
            is_fewer = work[last] < work[0 if side else 2]
            # An outer product, or a pairing of the two ends, is worth a node only if it is cheaper.
            if last != (0 if side else 2) and (is_fewer or (first.reduced and last != 1)):
                shape = self._shapes.number(tuple(extents[loop] for loop in first.output))
                yield (
                    "Regrouped",
                    (last, int(is_fewer), str(first.renumbered()), shape, str(then.renumbered())),
                )

    def _scale(self, spec: str, view: int, *shapes: int) -> Answer:
        access, whole = self._accesses[view], parse(spec)
        for side, (loops, number) in enumerate(zip(whole.operands, shapes, strict=True)):
            if all(whole.output[n] in loops for n in axes_in(access.indices)):
                own = dict(zip(loops, axes(shape := self._shapes[number]), strict=True))
                positions = [own.get(loop, ZERO) for loop in whole.output]
                along = Access(access.source, shape, substituted(access.indices, positions, shape))
                yield "Scale", (side, self._accesses.number(along))

    def _summed(self, outer: str, inner: str) -> Answer:
        if whole := einsum.merged(parse(outer), 0, parse(inner)):
            yield "Summed", (str(whole.renumbered()),)

    def _sum_first(self, spec: str, *shapes: int) -> Answer:
        for side, number in enumerate(shapes):
            first, then = einsum.split(parse(spec), [side])
            extents = dict(zip(first.operands[0], self._shapes[number], strict=True))
            if any(extents[loop] != ONE for loop in first.reduced):
                shape = self._shapes.number(tuple(extents[loop] for loop in first.output))
                yield "SumFirst", (side, str(first.renumbered()), shape, str(then.renumbered()))

    def _joined(self, spec: str, *shapes: int) -> Answer:
        """The shape and the two windows of the joint result, and then of the joint operand."""
        whole = parse(spec)
        own = [
            loop
            for loop in whole.output
            if loop in whole.operands[1] and loop not in whole.operands[0]
        ]
        if len(own) != 1:
            return
        found: list[int] = []
        for loops, numbers in (whole.output, shapes[:2]), (whole.operands[1], shapes[2:]):
            (one, other), at = (self._shapes[number] for number in numbers), loops.index(own[0])
            if one[:at] + one[at + 1 :] != other[:at] + other[at + 1 :]:
                return
            both = (*one[:at], one[at] + other[at], *one[at + 1 :])
            offsets = [one[at] if n == at else ZERO for n in range(len(one))]
            windows = Access.box(both, [ZERO] * len(one), one), Access.box(both, offsets, other)
            found += [self._shapes.number(both), *map(self._accesses.number, windows)]
        yield "Joined", tuple(found)

    def _unsummed(self, spec: str, result: int) -> Answer:
        """The view that spreads each operand over the result, if no loop is summed over."""
        whole, shape = parse(spec), self._shapes[result]
        if not whole.reduced:
            places = [[whole.output.index(loop) for loop in loops] for loops in whole.operands]
            views = (
                Access(tuple(shape[n] for n in own), shape, tuple(axes(shape)[n] for n in own))
                for own in places
            )
            yield "Unsummed", tuple(map(self._accesses.number, views))

    def _swapped(self, spec: str) -> Answer:
        """Also whether it multiplies the channels of each pixel by a matrix."""
        (own, theirs), output = parse(spec)
        yield "Swapped", (str(Einsum((theirs, own), output)),)
        filters = [n for n, loop in enumerate(output) if loop not in own]
        summed = [n for n, loop in enumerate(own) if loop not in output]
        if len(filters) == 1 and summed and len(output) > 2:
            yield "Pointwise", (filters[0], summed[0])

    def _columns(self, spec: str, view: int) -> Answer:
        new, access = convolutions.columns(parse(spec), self._accesses[view])
        yield "Columns", (str(new), self._accesses.number(access))

    def _channels(self, spec: str, view: int) -> Answer:
        if found := convolutions.channels(parse(spec), self._accesses[view]):
            yield "HasChannels", found

    def _winograd(self, spec: str, view: int, weights: int, result: int, element: str) -> Answer:
        shapes, access = (self._shapes[weights], self._shapes[result]), self._accesses.number
        ways = convolutions.winograds(parse(spec), self._accesses[view], *shapes)

        def step(pair: tuple[Einsum, Shape]) -> Row:
            return str(pair[0]), self._shapes.number(pair[1])

        for way in ways if element in _PRECISE else ():
            d, g, a = (self._matrix(way.outputs, way.taps, n, element) for n in range(3))
            before = access(way.pad), access(way.tiles), d, *step(way.data), access(way.slide)
            after = a, *step(way.result), access(way.unfold)
            yield "Transforms", (*before, g, *step(way.filters), *step(way.product), *after)

    def _matrix(self, outputs: int, taps: int, which: int, element: str) -> int:
        """The source that has one of Winograd's three matrices."""
        if (key := (outputs, taps, which, element)) not in self._matrices:
            array = convolutions.matrices(outputs, taps)[which].astype(_PRECISE[element], order="C")
            (value,) = Block(arg_types=[TensorType(type_named(element), array.shape)]).args
            value.name_hint = f"winograd_{'DGA'[which]}"
            source = self._matrices[key] = self._terms.sources.number(value)
            self._terms.arrays[source] = array
            self._made.append((source, self._shapes.number(tuple(map(Size, array.shape))), element))
        return self._matrices[key]

    def _words(self, spec: str, count: int, *shapes: int) -> Answer:
        """For each operand, the axis of the longest sum that both have, and its shape in words."""
        whole = parse(spec)
        extents = dict(zip(whole.operands[0], self._shapes[shapes[0]], strict=True))
        shared = [loop for loop in whole.reduced if all(loop in own for own in whole.operands)]
        loop = max(shared, key=lambda loop: extents[loop].static or 0, default=None)
        if loop is not None and (extents[loop].static or 0) > count:
            found: list[int] = []
            for own, shape in zip(whole.operands, shapes, strict=True):
                words = _in_words(self._shapes[shape], own.index(loop), count)
                found += [own.index(loop), self._shapes.number(words)]
            yield "WordsAlong", tuple(found)

    def _words_under(self, view: int, count: int, along: int) -> Answer:
        access = self._accesses[view]
        users = [n for n, index in enumerate(access.indices) if along in axes_in([index])]
        if len(users) == 1 and plain_axis(access.indices[users[0]]) == along:
            source, shape = (
                _in_words(access.source, users[0], count),
                _in_words(access.shape, along, count),
            )
            if access.source[users[0]] == access.shape[along]:
                new = self._accesses.number(Access(source, shape, access.indices))
                yield "WordsUnder", (users[0], self._shapes.number(source), new)

    def _alternating(self, first: int, second: int) -> Answer:
        """For the two halves of an axis of two: how to spread either over both, and that axis."""
        one, other = self._accesses[first], self._accesses[second]
        whole, at = one.source, axes(one.source)
        for number in (n for n, size in enumerate(whole) if size == Size(2)):
            half = (*whole[:number], ONE, *whole[number + 1 :])
            offsets = [ONE if n == number else ZERO for n in range(len(whole))]
            if (one, other) == (
                Access.box(whole, [ZERO] * len(whole), half),
                Access.box(whole, offsets, half),
            ):
                spread = Access(half, whole, (*at[:number], ZERO, *at[number + 1 :]))
                views = spread, Access((Size(2),), whole, (at[number],))
                yield "Alternating", tuple(map(self._accesses.number, views))


def _in_words(shape: Shape, along: int, count: int) -> Shape:
    return (*shape[:along], Size(-(-shape[along].constant // count)), *shape[along + 1 :])
