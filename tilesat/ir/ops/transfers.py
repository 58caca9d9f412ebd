"""Prefetches and DMA transfers, of the memref and affine dialects."""

from collections.abc import Sequence
from itertools import chain

from xdsl.dialects.builtin import (
    IntegerAttr,
    MemRefType,
)
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilesat.ir.ops.affine_maps import (
    inline_texts,
    input_count,
    print_inline,
    read_subscripts,
)
from tilesat.ir.ops.checks import (
    indexed,
)
from tilesat.ir.ops.definition import Definition
from tilesat.ir.ops.fields import Draft, Fields, require
from tilesat.ir.ops.form import Piece, print_types, print_values, read_operands, read_types
from tilesat.ir.ops.properties import (
    BOOLEAN,
    I32,
    MAP,
)
from tilesat.ir.ops.types import (
    INDEX,
    MEMREF,
    MEMREF_OR_INDEX,
)
from tilesat.ir.shapes import shape


def _read_hints(parser: Parser, draft: Draft) -> None:
    is_write = parser.parse_keyword_in(("read", "write")) == "write"
    for token in (",", "locality", "<"):
        parser.parse_characters(token)
    locality = I32.read(parser)
    for token in ">,":
        parser.parse_characters(token)
    is_data = parser.parse_keyword_in(("data", "instr")) == "data"
    hints = IntegerAttr.from_bool(is_write), locality, IntegerAttr.from_bool(is_data)
    draft.properties |= zip(PREFETCH_HINTS, hints, strict=True)


def _print_hints(printer: Printer, op: Fields) -> None:
    is_write, locality, is_data = (op.property(name).value.data for name in PREFETCH_HINTS)
    access, cache = "write" if is_write else "read", "data" if is_data else "instr"
    printer.print_string(f"{access}, locality<{locality}>, {cache}")


PREFETCH_HINTS = {"isWrite": BOOLEAN, "localityHint": I32, "isDataCache": BOOLEAN}


PREFETCH = Piece(_read_hints, _print_hints, shows=tuple(PREFETCH_HINTS))


def _read_dma(parser: Parser, draft: Draft) -> None:
    """Read `%src[...], %dst[...], %count, %tag[...], %stride, %run : types`."""
    operands, is_memref = [], []

    def read_part() -> None:
        operands.append(parser.parse_unresolved_operand())
        indices = parser.parse_optional_comma_separated_list(
            parser.Delimiter.SQUARE, parser.parse_unresolved_operand
        )
        is_memref.extend([indices is not None] + [False] * len(indices or ()))
        operands.extend(indices or ())

    parser.parse_list(parser.Delimiter.NONE, read_part)
    draft.attributes |= parser.parse_optional_attr_dict()
    parser.parse_punctuation(":")
    memrefs = read_types(parser)
    require(len(memrefs) == sum(is_memref), "needs a type for each memref")
    draft.operands["operands"] = operands
    draft.types["operands"] = [memrefs.pop(0) if flag else INDEX for flag in is_memref]


def _dma_parts(op: Fields) -> list[Sequence[SSAValue]]:
    """The operands in groups: a memref with its indices, or one index."""
    parts, rest = [], op["operands"]
    while rest:
        size = 1 + len(shape(rest[0].type))
        parts.append(rest[:size])
        rest = rest[size:]
    return parts


def _print_dma(printer: Printer, op: Fields) -> None:
    def print_part(part: Sequence[SSAValue]) -> None:
        printer.print_ssa_value(part[0])
        if isinstance(part[0].type, MemRefType):
            with printer.in_square_brackets():
                print_values(printer, part[1:])

    printer.print_list(_dma_parts(op), print_part)
    printer.print_op_attributes(op.op.attributes)
    printer.print_string(" : ")
    print_types(printer, [value for value in op["operands"] if value.type != INDEX])


def _check_dma(op: Fields) -> None:
    parts = _dma_parts(op)
    kinds = "".join("m" if isinstance(part[0].type, MemRefType) else "i" for part in parts)
    indices = len(op["operands"]) - op.types("operands").count(INDEX) == 3
    fits = kinds in ("mmim", "mmimii") and indices
    require(fits, "needs a source, a destination, a count, a tag, and no or two strides")


def _affine(name: str, parts: Sequence[str], counts: Sequence[int]) -> Definition:
    """`parts` are the memrefs, each with its own map; one of `counts` plain indices follow."""
    maps = [f"{part}_map" for part in parts]

    def read(parser: Parser, draft: Draft) -> None:
        groups = []
        for property in maps:
            memref = parser.parse_unresolved_operand()
            draft.attributes[property], indices = read_subscripts(parser)
            groups.append([memref, *indices])
            parser.parse_punctuation(",")
        rest = read_operands(parser)
        parser.parse_punctuation(":")
        memrefs = read_types(parser)
        require(len(memrefs) == len(groups), "needs a type for each memref")
        types: list[Attribute] = []
        for group, type in zip(groups, memrefs, strict=True):
            types += [type, *[INDEX] * (len(group) - 1)]
        draft.operands["operands"] = [*chain(*groups), *rest]
        draft.types["operands"] = types + [INDEX] * len(rest)

    def print(printer: Printer, op: Fields) -> None:
        rest = op["operands"]
        for property in maps:
            printer.print_ssa_value(rest[0])
            with printer.delimited("[", "], "):
                print_inline(printer, inline_texts(op.property(property).data), rest[1:])
            rest = rest[1 + input_count(op, property) :]
        print_values(printer, rest)
        printer.print_string(" : ")
        print_types(printer, [value for value in op["operands"] if value.type != INDEX])

    def check(op: Fields) -> None:
        has_maps = all(MAP.kind.accepts(op.property(property)) for property in maps)
        require(has_maps, "needs the affine maps {}", maps)
        pattern = "".join("m" + "i" * input_count(op, property) for property in maps)
        actual = "".join("i" if type == INDEX else "m" for type in op.types("operands"))
        fits = any(actual == pattern + "i" * count for count in counts)
        require(fits, "its operands do not fit its maps")

    return Definition(
        name,
        " {all}",
        {"operands*": MEMREF_OR_INDEX},
        checks=[check],
        pieces={"all": Piece(read, print)},
        fits=lambda op: len(op.op.attributes) == len(maps),
    )


OPS = [
    _affine("affine.dma_start", ("src", "dst", "tag"), (1, 3)),
    _affine("affine.dma_wait", ("tag",), (1,)),
    Definition(
        "memref.prefetch",
        " {memref}[{indices}], {hints}{attrs} : {memref:type}",
        {"memref": MEMREF, "indices*": INDEX},
        properties=PREFETCH_HINTS,
        checks=[indexed("memref")],
        pieces={"hints": PREFETCH},
        fits=lambda op: not op.op.attributes,
    ),
    Definition(
        "memref.dma_start",
        " {all}",
        {"operands*": MEMREF_OR_INDEX},
        checks=[_check_dma],
        pieces={"all": Piece(_read_dma, _print_dma)},
        fits=lambda op: not op.op.attributes,
    ),
    Definition(
        "memref.dma_wait",
        " {tag}[{indices}], {count}{attrs} : {tag:type}",
        {"tag": MEMREF, "indices*": INDEX, "count": INDEX},
        checks=[indexed("tag")],
    ),
]
