"""Moving values between lanes."""

from collections.abc import Iterable, Sequence
from functools import cache

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, SSAValue

from tilesat.egraph.nests.body import element_bytes
from tilesat.ir.builder import Builder
from tilesat.ir.mixed import array
from tilesat.ir.shapes import element_type

_BLOCK_BYTES = 16  # shuffles within such a block, and of whole blocks, are single instructions


@cache
def vector_type(element: Attribute, width: int) -> VectorType:
    """xDSL checks each new attribute, which takes longer than making an op."""
    return VectorType(element, [width])


@cache
def _numbers(*numbers: int) -> Attribute:
    return array(numbers)


def width_of(value: SSAValue) -> int | None:
    return value.type.get_shape()[0] if isinstance(value.type, VectorType) else None


def widen(code: Builder, value: SSAValue, width: int | None) -> SSAValue:
    """`value` in every lane, unless it is a vector already or no vector is wanted."""
    if width is None or width_of(value) is not None:
        return value
    kind = vector_type(value.type, width)
    return code.once(
        ("broadcast", value, width), lambda: code.value("vector.broadcast", [value], kind)
    )


def shuffle(code: Builder, left: SSAValue, right: SSAValue, lanes: Iterable[int]) -> SSAValue:
    """The given lanes of `left` followed by `right`."""
    mask = list(lanes)
    kind = vector_type(element_type(left.type), len(mask))
    return code.value("vector.shuffle", [left, right], kind, mask=_numbers(*mask))


def resize(code: Builder, value: SSAValue, width: int) -> SSAValue:
    """The first `width` lanes; the last one is repeated if there are too few."""
    have = width_of(value) or 1
    if have == width:
        return value
    return shuffle(code, value, value, (min(lane, have - 1) for lane in range(width)))


def extract(code: Builder, vector: SSAValue, lane: int) -> SSAValue:
    position = _numbers(lane)
    return code.value(
        "vector.extract", [vector, []], element_type(vector.type), static_position=position
    )


def insert(code: Builder, scalar: SSAValue, vector: SSAValue, lane: int) -> SSAValue:
    position = _numbers(lane)
    return code.value("vector.insert", [scalar, vector, []], vector.type, static_position=position)


def transpose(code: Builder, rows: Sequence[SSAValue]) -> list[SSAValue]:
    """The columns of a square whose side is a power of two, in side × log(side) shuffles.

    Each round pairs the rows that lie `gap` apart. The first ones interleave them within blocks,
    which transposes every block, and the others exchange whole blocks.
    """
    side, rows = len(rows), list(rows)
    block = min(side, max(1, _BLOCK_BYTES // element_bytes(element_type(rows[0].type))))
    for _ in range(block.bit_length() - 1):
        zipped = []
        for group in range(0, side, block):
            for row in range(group, group + block // 2):
                for half in (0, block // 2):
                    lanes = (
                        lane // block * block + half + lane % block // 2 + side * (lane % 2)
                        for lane in range(side)
                    )
                    zipped.append(shuffle(code, rows[row], rows[row + block // 2], lanes))
        rows = zipped
    gap = block
    while gap < side:
        for row in (row for row in range(side) if not row & gap):
            upper, lower = rows[row], rows[row + gap]
            firsts = [side + lane - gap if lane & gap else lane for lane in range(side)]
            rows[row] = shuffle(code, upper, lower, firsts)
            rows[row + gap] = shuffle(code, upper, lower, (lane + gap for lane in firsts))
        gap *= 2
    return rows
