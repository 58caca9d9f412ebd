"""The ops of the vector dialect that work on registers."""

import math
from collections.abc import Callable
from dataclasses import replace

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    StringAttr,
    VectorType,
)
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag
from xdsl.ir import Attribute, Block
from xdsl.parser import Parser
from xdsl.printer import Printer

from tilesat.ir.constants import verbatim
from tilesat.ir.limits import MAX_OPS
from tilesat.ir.location import is_written
from tilesat.ir.ops import regions
from tilesat.ir.ops.checks import check_permutation, check_types, holes_filled, same_elements
from tilesat.ir.ops.definition import ONE_BLOCK, Check, Definition
from tilesat.ir.ops.fields import Draft, Fields, require
from tilesat.ir.ops.form import Piece, print_types
from tilesat.ir.ops.properties import (
    BOOLEAN,
    FASTMATH,
    I64,
    I64_ARRAY,
    I64_LIST,
    MAPS,
    STRING,
    Property,
    bracketed,
    list_of,
    named,
    optional,
    word_of,
)
from tilesat.ir.ops.slices import conversion
from tilesat.ir.ops.tensor import fills
from tilesat.ir.ops.types import (
    ANY,
    INDEX,
    MEMREF,
    VECTOR,
    element_of,
    same,
)
from tilesat.ir.shapes import element_type, shape


def _check_broadcast(op: Fields) -> None:
    source, result = shape(op.type("source"))[::-1], shape(op.type("result"))[::-1]
    stretches = all(a in (1, b) for a, b in zip(source, result, strict=False))
    require(stretches and len(source) <= len(result), "cannot broadcast to {}", op.type("result"))


def _part_at(whole: str, part: str) -> list[Check]:
    def check(op: Fields) -> None:
        sizes, position = shape(op.type(whole)), op.integers("static_position")
        inside = all(index < (size or 0) for index, size in zip(position, sizes, strict=False))
        fits = len(position) <= len(sizes) and sizes[len(position) :] == shape(op.type(part))
        require(inside and fits, "{} is not at this position of {}", op.type(part), op.type(whole))

    return [holes_filled("position", "static_position"), same_elements(whole, part), check]


def _read_shuffle_types(parser: Parser, draft: Draft) -> None:
    draft.types["v1"] = [first := parser.parse_type()]
    parser.parse_punctuation(",")
    draft.types["v2"] = [parser.parse_type()]
    draft.types["result"] = [_shuffle_type(first, len(draft.properties["mask"]))]


def _shuffle_type(source: Attribute, length: int) -> Attribute:
    return VectorType(element_type(source), [length, *(size or 0 for size in shape(source)[1:])])


def _check_shuffle(op: Fields) -> None:
    rows = sum((*shape(op.type(name)), 1)[0] or 0 for name in ("v1", "v2"))
    mask = op.integers("mask")
    require(mask and all(-1 <= index < rows for index in mask), "its mask is out of range")
    expected = _shuffle_type(op.type("v1"), len(mask))
    require(op.type("result") == expected, "its result must be {}", expected)


def _check_transpose(op: Fields) -> None:
    check_permutation("its permutation", op.integers("permutation"), len(op.type("vector").shape))


def _read_contraction(parser: Parser, draft: Draft) -> None:
    traits = parser.parse_attribute()
    if not isinstance(traits, DictionaryAttr):
        parser.raise_error("expected {indexing_maps = ..., iterator_types = ...}")
    draft.attributes |= traits.data
    if isinstance(kinds := traits.data.get("iterator_types"), ArrayAttr):
        draft.attributes["iterator_types"] = ArrayAttr(
            verbatim(f"#vector.iterator_type<{kind.data}>")
            if isinstance(kind, StringAttr)
            else kind
            for kind in kinds
        )


def _print_contraction(printer: Printer, op: Fields) -> None:
    kinds = ArrayAttr(StringAttr(word_of(kind)) for kind in op.property("iterator_types"))
    printer.print_attr_dict(op.op.properties | {"iterator_types": kinds})


def _read_outer_types(parser: Parser, draft: Draft) -> None:
    lhs, _, rhs = parser.parse_type(), parser.parse_punctuation(","), parser.parse_type()
    factors = [type for type in (lhs, rhs) if isinstance(type, VectorType)]
    sizes = [size for factor in factors for size in factor.get_shape()]
    scalable = ArrayAttr(flag for factor in factors for flag in factor.scalable_dims)
    result = VectorType(element_type(lhs), sizes, scalable)
    draft.types |= {"lhs": [lhs], "rhs": [rhs], "result": [result]}


def _read_source_type(parser: Parser, draft: Draft) -> None:
    type = parser.parse_type()
    count = math.prod(size or 0 for size in shape(type))
    require(count <= MAX_OPS, "{} has too many elements", type)
    draft.types |= {"source": [type], "elements": [element_type(type)] * count}


def _types_of(*names: str) -> Callable[[Printer, Fields], None]:
    return lambda printer, op: print_types(printer, [op[name][0] for name in names])


def _read_masked(parser: Parser, draft: Draft) -> None:
    """The text leaves out a yield of the masked op's results."""
    draft.regions.append(region := parser.parse_region())
    if not region.blocks:
        region.add_block(Block())
    last = region.block.last_op
    if last is None or last.name != _YIELD.name:
        region.block.add_op(_YIELD.create([last.results if last else ()]))


def _print_masked(printer: Printer, op: Fields) -> None:
    *masked, end = op.block().ops
    is_implied = masked and not end.attributes and not is_written(end.location)
    printer.print_region(op.op.regions[0], print_block_terminators=not is_implied)


def _read_mask_results(parser: Parser, draft: Draft) -> None:
    draft.types["results"] = types = regions.read_result_types(parser)
    draft.types["passthru"] = types[: len(draft.operands.get("passthru", ()))]


def _check_mask(op: Fields) -> None:
    *masked, end = op.block().ops
    require(len(masked) <= 1 and not op.block().args, "can mask only one op")
    yields_all = not masked or tuple(end.operands) == masked[0].results
    require(yields_all, "must yield the results of the op that it masks")
    check_types("what its body yields", end.operand_types, op.types("results"))


_YIELD = regions.terminator("vector.yield", "vector.mask")
_KIND = bracketed(CombiningKindAttr)
_ADDING = bracketed(CombiningKindAttr, CombiningKindAttr(CombiningKindFlag.ADD))
_ITERATOR = named("#vector.iterator_type<{}>", "parallel reduction")
_PUNCTUATION = "#vector.punctuation<{}>"
_CONTRACTION = {
    "indexing_maps": MAPS,
    "iterator_types": Property(list_of("a list of iterator types", _ITERATOR.kind)),
    "kind": _ADDING,
}

OPS = [
    conversion(
        "vector.broadcast", ANY, VECTOR, same_elements("source", "result"), _check_broadcast
    ),
    conversion("vector.shape_cast", VECTOR, VECTOR, same_elements("source", "result")),
    conversion("vector.bitcast", VECTOR, VECTOR),
    conversion("vector.type_cast", MEMREF, MEMREF),
    Definition(
        "vector.fma",
        " {lhs}, {rhs}, {acc}{attrs} : {lhs:type}",
        {"lhs": VECTOR, "rhs": same("lhs"), "acc": same("lhs")},
        {"result": same("lhs")},
    ),
    Definition(
        "vector.shuffle",
        " {v1}, {v2} [{mask}]{attrs} : {types}",
        {"v1": VECTOR, "v2": VECTOR},
        {"result": VECTOR},
        {"mask": I64_ARRAY},
        [same_elements("v1", "v2"), _check_shuffle],
        pieces={"types": Piece(_read_shuffle_types, _types_of("v1", "v2"))},
    ),
    Definition(
        "vector.reduction",
        " {kind}, {vector}(?, {acc}?)(? fastmath{fastmath}?){attrs}"
        " : {vector:type} into {dest:type}",
        {"vector": VECTOR, "acc?": element_of("vector")},
        {"dest": element_of("vector")},
        {"kind": _KIND, "fastmath": FASTMATH},
    ),
    Definition(
        "vector.multi_reduction",
        " {kind}, {source}, {acc}{attrs} [{reduction_dims}] : {source:type} to {acc:type}",
        {"source": VECTOR, "acc": ANY},
        {"dest": same("acc")},
        {"kind": _KIND, "reduction_dims": I64_ARRAY},
    ),
    Definition(
        "vector.extract",
        " {source}[{position+static_position}]{attrs} : {result:type} from {source:type}",
        {"source": VECTOR, "position*": INDEX},
        {"result": ANY},
        {"static_position": I64_ARRAY},
        _part_at("source", "result"),
    ),
    Definition(
        "vector.insert",
        " {value}, {dest} [{position+static_position}]{attrs} : {value:type} into {dest:type}",
        {"value": ANY, "dest": VECTOR, "position*": INDEX},
        {"result": same("dest")},
        {"static_position": I64_ARRAY},
        _part_at("dest", "value"),
    ),
    Definition(
        "vector.extract_strided_slice",
        " {source}{attrs} : {source:type} to {result:type}",
        {"source": VECTOR},
        {"result": VECTOR},
        dict.fromkeys(("offsets", "sizes", "strides"), I64_LIST),
    ),
    Definition(
        "vector.insert_strided_slice",
        " {value}, {dest}{attrs} : {value:type} into {dest:type}",
        {"value": VECTOR, "dest": VECTOR},
        {"result": same("dest")},
        dict.fromkeys(("offsets", "strides"), I64_LIST),
    ),
    Definition(
        "vector.from_elements",
        " {elements}{attrs} : {result:type}",
        {"elements*": element_of("result")},
        {"result": VECTOR},
        checks=[fills("result")],
    ),
    Definition(
        "vector.transpose",
        " {vector}, [{permutation}]{attrs} : {vector:type} to {result:type}",
        {"vector": VECTOR},
        {"result": VECTOR},
        {"permutation": I64_ARRAY},
        [_check_transpose],
    ),
    Definition(
        "vector.interleave",
        " {lhs}, {rhs}{attrs} : {lhs:type} -> {result:type}",
        {"lhs": VECTOR, "rhs": same("lhs")},
        {"result": VECTOR},
    ),
    Definition(
        "vector.deinterleave",
        " {source}{attrs} : {source:type} -> {even:type}",
        {"source": VECTOR},
        {"even": VECTOR, "odd": same("even")},
    ),
    Definition(
        "vector.to_elements",
        " {source}{attrs} : {type}",
        {"source": VECTOR},
        {"elements*": element_of("source")},
        checks=[fills("source")],
        pieces={"type": Piece(_read_source_type, _types_of("source"))},
    ),
    Definition(
        "vector.scan",
        " {kind}, {source}, {initial}{attrs} : {source:type}, {initial:type}",
        {"source": VECTOR, "initial": VECTOR},
        {"dest": same("source"), "accumulated": same("initial")},
        {"kind": _KIND, "reduction_dim": I64, "inclusive": BOOLEAN},
    ),
    _YIELD,
    Definition(
        "vector.mask",
        " {mask}(?, {passthru}?) {masked}{attrs} : {mask:type}{arrow}",
        {"mask": VECTOR, "passthru?": ANY},
        {"results*": ANY},
        checks=[_check_mask],
        regions={"body": ONE_BLOCK},
        ends_with=_YIELD.name,
        pieces={
            "masked": Piece(_read_masked, _print_masked),
            "arrow": Piece(_read_mask_results, regions.ARROW.print),
        },
    ),
    Definition("vector.step", "{attrs} : {result:type}", results={"result": VECTOR}),
    Definition("vector.vscale", "{attrs}", results={"result": INDEX}),
    Definition(
        "vector.create_mask",
        " {sizes}{attrs} : {result:type}",
        {"sizes*": INDEX},
        {"result": VECTOR},
    ),
    Definition(
        "vector.constant_mask",
        " [{mask_dim_sizes}]{attrs} : {result:type}",
        results={"result": VECTOR},
        properties={"mask_dim_sizes": I64_ARRAY},
    ),
    Definition(
        "vector.contract",
        " {traits} {lhs}, {rhs}, {acc}{attrs} : {lhs:type}, {rhs:type} into {acc:type}",
        {"lhs": VECTOR, "rhs": VECTOR, "acc": ANY},
        {"result": same("acc")},
        _CONTRACTION,
        pieces={"traits": Piece(_read_contraction, _print_contraction, tuple(_CONTRACTION))},
    ),
    Definition(
        "vector.outerproduct",
        " {lhs}, {rhs}(?, {acc}?){attrs} : {types}",
        {"lhs": VECTOR, "rhs": ANY, "acc?": same("result")},
        {"result": VECTOR},
        {"kind": _ADDING},
        pieces={"types": Piece(_read_outer_types, _types_of("lhs", "rhs"))},
    ),
    Definition(
        "vector.print",
        "(? {source} : {source:type}?)(? str {stringLiteral}?)"
        "(? punctuation <{punctuation}>?){attrs}",
        {"source?": ANY},
        properties={
            "punctuation": replace(
                named(_PUNCTUATION, "no_punctuation newline comma open close"),
                default=verbatim(_PUNCTUATION.format("newline")),
            ),
            "stringLiteral": optional(STRING),
        },
    ),
]
