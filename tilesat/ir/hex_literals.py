"""Taking long hexadecimal strings out of MLIR text, and putting them back.

A model's weights are most of its text, as `dense<"0x...">` or as the data of a `dense_resource`.
`lift` decodes each into memory and leaves the empty string `"0x"` in its place, so that the text
that is kept and parsed is small. The nth `"0x"` of that text stands for the nth literal.
"""

from __future__ import annotations

import re
from binascii import a2b_hex
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, AnyStr

import numpy as np

from tilesat.errors import InputError
from tilesat.ir.limits import MAX_CONSTANT_BYTES
from tilesat.ir.storage import aligned_empty, bytes_of

RESOURCE_HEADER = 4  # bytes of alignment, ahead of the elements of a `dense_resource`
_CHUNK = 1 << 20  # bytes that are converted at a time

_OPENING = r'"0x(?="|[0-9A-Fa-f]{1024})'  # a pattern for all the digits would take most of the time
_GAP = re.compile(r'"0x(?=")')


@dataclass(frozen=True)
class HexLiteral:
    data: memoryview
    is_upper_case: bool
    header: int  # the offset in `data` that is aligned

    def digits(self) -> Iterator[str]:
        """The text between `"0x` and `"`, in pieces."""
        for start in range(0, len(self.data), _CHUNK):
            text = self.data[start : start + _CHUNK].hex()
            yield text.upper() if self.is_upper_case else text

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (np.frombuffer(self.data, np.uint8), self.is_upper_case, self.header)


def _unpickle(data: Any, is_upper_case: bool, header: int) -> HexLiteral:
    memory = aligned_empty(data.shape, np.uint8, header)
    memory[:] = data
    return HexLiteral(bytes_of(memory), is_upper_case, header)


def lift(text: AnyStr, name: str) -> tuple[AnyStr, tuple[HexLiteral, ...]]:
    """`text` without the digits of its long hexadecimal strings, and their values."""

    def like_text(characters: str) -> Any:
        return characters if isinstance(text, str) else characters.encode()

    pieces: list[AnyStr] = []
    literals, done, end, total, opening = [], 0, 0, 0, re.compile(like_text(_OPENING))
    while (match := opening.search(text, end)) and (
        end := text.find(like_text('"'), start := match.end())
    ) >= 0:
        if total + (end - start) // 2 > MAX_CONSTANT_BYTES:
            line = text.count(like_text("\n"), 0, start) + 1
            limit = f"{MAX_CONSTANT_BYTES:,} bytes"
            raise InputError(f"{name}:{line}: the constants may take at most {limit} in all")
        is_inline = text.endswith(like_text("<"), 0, match.start())
        if literal := _decoded(text, start, end, 0 if is_inline else RESOURCE_HEADER):
            pieces.append(text[done:start])
            literals.append(literal)
            done, total = end, total + len(literal.data)
    pieces.append(text[done:])
    return text[:0].join(pieces), tuple(literals)


def _decoded(text: AnyStr, start: int, end: int, header: int) -> HexLiteral | None:
    """None unless the digits are all of one case, so that the text can be restored exactly."""
    memory, has_lower, has_upper = (
        aligned_empty([(end - start) // 2], np.uint8, header),
        False,
        False,
    )
    for at in range(start, end, 2 * _CHUNK):
        part = text[at : min(end, at + 2 * _CHUNK)]
        try:
            data = np.frombuffer(a2b_hex(part), np.uint8)
        except ValueError:
            return None
        memory[(at - start) // 2 :][: len(data)] = data
        digits = np.frombuffer(part.encode() if isinstance(part, str) else part, np.uint8)
        has_lower |= bool(digits.max() >= ord("a"))
        has_upper |= bool((digits - np.uint8(ord("A"))).min() < 6)
    return None if has_lower and has_upper else HexLiteral(bytes_of(memory), not has_lower, header)


def by_position(text: str, literals: Sequence[HexLiteral]) -> dict[int, HexLiteral]:
    """The literals by where their opening quote is in `text`. An empty one is left out."""
    pairs = zip(_GAP.finditer(text), literals, strict=bool(literals))
    return {gap.start(): literal for gap, literal in pairs if len(literal.data)}


def restore(text: str, literals: Sequence[HexLiteral], but: Container[int] = ()) -> Iterator[str]:
    """The text that `lift` was given, in pieces. The literals at the positions `but` stay out."""
    done = 0
    for position, literal in by_position(text, literals).items():
        if position not in but:
            yield text[done : (done := position + len('"0x'))]
            yield from literal.digits()
    yield text[done:]
