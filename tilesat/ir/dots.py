"""Dot-product instructions, written with standard ops.

One such instruction takes two 32-bit words that each hold two or four narrow numbers, and adds
their products to a total. Here that is a `vector.contract` of the widened numbers.
"""

from typing import NamedTuple, cast

from xdsl.dialects.builtin import (
    AffineMapAttr,
    ArrayAttr,
    VectorType,
    bf16,
    i8,
    i16,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineMap

from tilesat.ir.builder import Builder
from tilesat.ir.constants import verbatim
from tilesat.ir.mixed import array
from tilesat.ir.shapes import element_type, shape


class Dot(NamedTuple):
    element: Attribute
    count: int  # type: ignore[assignment]  # of numbers in a word
    widenings: tuple[str, str]


DOTS = {
    "dot_i16": Dot(i16, 2, ("arith.extsi", "arith.extsi")),
    "dot_i8": Dot(i8, 4, ("arith.extsi", "arith.extsi")),
    "dot_u8i8": Dot(i8, 4, ("arith.extui", "arith.extsi")),
    "dot_bf16": Dot(bf16, 2, ("arith.extf", "arith.extf")),
}
"""By the field of a target that says whether it has the instruction."""

_ROWS = AffineMap.from_callable(lambda lane, part: (lane, part))
_MAPS = ArrayAttr(map(AffineMapAttr, (_ROWS, _ROWS, _ROWS.drop_results((False, True)))))
_LOOPS = ArrayAttr(verbatim(f"#vector.iterator_type<{kind}>") for kind in ("parallel", "reduction"))


def write_dot(code: Builder, name: str, x: SSAValue, y: SSAValue, total: SSAValue) -> SSAValue:
    """`x` and `y` are i32 words: scalars, or vectors as long as `total`."""
    if not isinstance(total.type, VectorType):
        one = (code.value("vector.broadcast", [v], VectorType(v.type, [1])) for v in (x, y, total))
        result = write_dot(code, name, *one)
        return code.value("vector.extract", [result, []], total.type, static_position=array([0]))
    dot, (lanes,), wide = DOTS[name], total.type.get_shape(), element_type(total.type)

    def rows(words: SSAValue, widening: str) -> SSAValue:
        parts = code.value("vector.bitcast", [words], VectorType(dot.element, [lanes * dot.count]))
        parts = code.value(widening, [parts], VectorType(wide, [lanes * dot.count]))
        return code.value("vector.shape_cast", [parts], VectorType(wide, [lanes, dot.count]))

    factors = [
        code.once((words, widening), lambda pair=(words, widening): rows(*pair))  # type: ignore[misc]
        for words, widening in zip((x, y), dot.widenings, strict=True)
    ]
    properties = {"indexing_maps": _MAPS, "iterator_types": _LOOPS}
    return code.value("vector.contract", [*factors, total], total.type, **properties)


def read_dot(op: Operation) -> tuple[str, list[SSAValue]] | None:
    """If `op` is a `vector.contract` as above: its name, and its two vectors of narrow numbers."""
    if op.name != "vector.contract" or op.properties["indexing_maps"] != _MAPS:
        return None
    kind = op.properties.get("kind")
    if kind is not None and "add" not in str(kind):
        return None
    widenings = []
    for factor in op.operands[:2]:
        if getattr(factor.owner, "name", "") != "vector.shape_cast":
            return None
        widenings.append(cast(Operation, factor.owner).operands[0].owner)
    names, count = tuple(getattr(w, "name", "") for w in widenings), shape(op.operands[0].type)[1]
    for name, dot in DOTS.items():
        if (dot.widenings, dot.count) == (names, count):
            parts = [cast(Operation, widening).operands[0] for widening in widenings]
            is_word = getattr(element_type(op.results[0].type), "bitwidth", 0) == 32
            if is_word and all(element_type(part.type) == dot.element for part in parts):
                return name, parts
    return None


def read_scalar_dot(op: Operation) -> tuple[str, list[SSAValue]] | None:
    """For the last op that `write_dot` wrote for scalars: the name, and its three arguments."""
    contract = op.operands[0].owner if op.name == "vector.extract" else None
    if not isinstance(contract, Operation) or not (found := read_dot(contract)):
        return None
    words = (cast(Operation, part.owner).operands[0] for part in found[1])
    return found[0], [cast(Operation, v.owner).operands[0] for v in (*words, contract.operands[2])]
