"""Covering a range with whole tiles, and with smaller ones for what is left over."""

from collections.abc import Iterator
from typing import NamedTuple

from tilesat.ir.builder import ZERO, Builder, Index
from tilesat.lowering.nests.box import Span


class Range(NamedTuple):
    low: Index
    high: Index

    @property
    def length(self) -> int | None:
        """If it is known now."""
        return self.high.offset - self.low.offset if self.low.base is self.high.base else None


class Piece(NamedTuple):
    """One loop, with the span of an iteration. The span's start is still to be filled in."""

    range: Range
    step: int
    span: Span


def of_known_length(whole: Range, length: int, size: int) -> Iterator[Piece]:
    main = whole.low.plus(length - length % size)
    yield Piece(Range(whole.low, main), size, Span(ZERO, size))
    yield Piece(Range(main, whole.high), size, Span(ZERO, length % size))


def of_known_extent(code: Builder, whole: Range, extent: int, size: int) -> Iterator[Piece]:
    """Only the range that ends the dim has a leftover, whose loop so runs once or not at all."""
    if left := extent % size:
        main = Index(None, extent - left)
        yield Piece(Range(whole.low, code.minimum(whole.high, main)), size, Span(ZERO, size))
        yield Piece(Range(main, whole.high), size, Span(ZERO, left))
    else:
        yield Piece(whole, size, Span(ZERO, size))


def of_any_length(
    code: Builder, whole: Range, size: int, lanes: int, masked: bool
) -> Iterator[Piece]:
    """Whole tiles; then masked vectors, or else whole vectors and single elements."""
    low, high = whole
    steps = [size] if masked or lanes >= size else [size, lanes]
    for step in (step for step in steps if step > 1):
        main = code.sum([(high, 1), (code.remainder(code.difference(high, low), step), -1)])
        yield Piece(Range(low, main), step, Span(ZERO, step))
        low = main
    last = Span(ZERO, lanes, high) if masked else Span(ZERO, 1)
    yield Piece(Range(low, high), last.size, last)
