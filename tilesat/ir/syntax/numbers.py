"""Numbers and `dense<...>` constants, read and printed without losing a bit."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np
from xdsl.dialects.builtin import (
    AnyFloat,
    BytesAttr,
    ComplexType,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    FloatAttr,
    IndexType,
    IntegerAttr,
    IntegerType,
    MemRefType,
    TensorType,
    VectorType,
    f64,
    i1,
    i64,
)
from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.utils.mlir_lexer import MLIRTokenKind

from tilesat.ir.constants import (
    FRACTION_BITS,
    LARGEST_EXPANDED_SPLAT,
    dense,
    float_attr,
    float_bits,
    verbatim,
)
from tilesat.ir.limits import MAX_NESTING
from tilesat.ir.storage import Bytes
from tilesat.ir.syntax.lexer import hex_value, peek, take

Scalar = IntegerType | IndexType | AnyFloat
_LONGEST_LIST = 100  # elements; more are printed in hexadecimal, as MLIR does


class Literal(NamedTuple):
    text: str
    start: int


def _read_literal(parser: Parser) -> Literal:
    start = peek(parser).start
    sign = parser.parse_optional_punctuation("-") or ""
    token = peek(parser)
    is_number = token.kind in (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT)
    if not is_number and (sign or token.text not in ("true", "false")):
        parser.raise_error("expected a number")
    return Literal(sign + take(parser).text, start)


def _integer(parser: Parser, literal: Literal, type: IntegerType | IndexType) -> int:
    text = literal.text
    if text in ("true", "false") and type == i1:
        return -int(text == "true")
    if "." in text or text in ("true", "false"):
        parser.raise_error(f"{text} is not a value of type {type}", literal.start)
    value = int(text, 16 if "x" in text else 10)
    normal = (i64 if isinstance(type, IndexType) else type).normalized_value(value)
    if normal is None:
        parser.raise_error(f"{text} is out of range for {type}", literal.start)
    return normal


def _encode(parser: Parser, literal: Literal, type: Scalar) -> bytes:
    if isinstance(type, IntegerType | IndexType):
        return type.pack((_integer(parser, literal, type),))
    text = literal.text
    if text.startswith("0x") and int(text, 16).bit_length() <= type.bitwidth:
        return int(text, 16).to_bytes(type.bitwidth // 8, "little")
    if "x" in text or text in ("true", "false"):
        parser.raise_error(f"{text} is not a value of type {type}", literal.start)
    return type.pack((type.round(float(text)),))


def is_held(type: Attribute) -> TypeGuard[Scalar]:
    """Whether xDSL can store values of this type in bytes, exactly."""
    if isinstance(type, IntegerType):
        return 0 < type.bitwidth <= 64
    return isinstance(type, IndexType) or type.name in FRACTION_BITS


def read_number(parser: Parser) -> Attribute:
    """Read `1`, `true`, `-2.5 : f32` or `0x7FC00000 : f32`."""
    literal = _read_literal(parser)
    type: Attribute = f64 if "." in literal.text else i64
    if literal.text in ("true", "false"):
        type = i1
    elif parser.parse_optional_punctuation(":"):
        type = parser.parse_type()
    if isinstance(type, IntegerType | IndexType):
        return IntegerAttr(_integer(parser, literal, type), type)
    if not isinstance(type, AnyFloat):
        parser.raise_error(f"a number cannot have type {type}", literal.start)
    if type.name not in FRACTION_BITS:
        return verbatim(literal.text, type)
    return float_attr(int.from_bytes(_encode(parser, literal, type), "little"), type)


def read_array(parser: Parser) -> Attribute:
    """Read the `<i32: 1, 2>` after `array`."""
    parser.parse_punctuation("<")
    type = parser.parse_type()
    if not is_held(type) or isinstance(type, IndexType):
        parser.raise_error(f"an array cannot hold {type}")
    data = []
    if parser.parse_optional_punctuation(":"):
        data = parser.parse_comma_separated_list(
            parser.Delimiter.NONE, lambda: _encode(parser, _read_literal(parser), type)
        )
    parser.parse_punctuation(">")
    return DenseArrayBase(type, BytesAttr(b"".join(data)))


def _read_elements(parser: Parser, into: list[Literal], depth: int = 0) -> tuple[int, ...]:
    """Read an element, or nested lists of them, and return their shape."""
    token = peek(parser)
    if depth > MAX_NESTING:
        parser.raise_error(f"lists are nested more than {MAX_NESTING} deep")
    if token.text == "[":
        shapes = parser.parse_comma_separated_list(
            parser.Delimiter.SQUARE, lambda: _read_elements(parser, into, depth + 1)
        )
        if len(set(shapes)) > 1:
            parser.raise_error("the rows of this constant differ in shape", token.start)
        return (len(shapes), *shapes[0]) if shapes else (0,)
    if parser.parse_optional_punctuation("("):
        into.append(_read_literal(parser))
        parser.parse_punctuation(",")
        into.append(_read_literal(parser))
        parser.parse_punctuation(")")
    elif token.text.startswith('"'):
        into.append(Literal(take(parser).text, token.start))
    else:
        into.append(_read_literal(parser))
    return ()


def read_dense(parser: Parser, type: Attribute | None = None) -> Attribute:
    """Read the `<...> : type` after `dense`, or only the `<...>` if `type` is given."""
    start = parser.pos
    parser.parse_punctuation("<")
    literals: list[Literal] = []
    shape = () if peek(parser).text == ">" else _read_elements(parser, literals)
    end = parser.pos + 1
    parser.parse_punctuation(">")
    if type is None:
        parser.parse_punctuation(":")
        type = parser.parse_type()
    if not isinstance(type, TensorType | VectorType | MemRefType) or not type.has_static_shape():
        parser.raise_error(f"a dense constant needs a type of static shape, not {type}", start)
    if shape and shape != type.get_shape():
        parser.raise_error(f"elements of shape {list(shape)} do not fit {type}", start)

    element, count = type.element_type, math.prod(type.get_shape())
    scalar = element.element_type if isinstance(element, ComplexType) else element
    is_hex = not shape and len(literals) == 1 and literals[0].text.startswith('"')
    if not is_held(scalar) or (is_hex and element != i1 and not _is_whole_bytes(scalar)):
        return verbatim("dense" + parser.lexer.input.content[start:end], type)
    if is_hex:
        data = _decode_hex(parser, literals[0], element, count)
    elif any(literal.text.startswith('"') for literal in literals):
        parser.raise_error(f"{type} cannot hold strings", start)
    else:
        data = b"".join(_encode(parser, literal, scalar) for literal in literals)
    size = element.compile_time_size
    if len(data) == size and not shape:
        data = bytes(data) * (count if size * count <= LARGEST_EXPANDED_SPLAT else 1)
    elif len(data) != size * count:
        parser.raise_error(f"these elements do not fill {type}", start)
    return dense(type, data)


def _is_whole_bytes(scalar: Scalar) -> bool:
    """Whether MLIR's hexadecimal form lays out these elements as xDSL does."""
    return not isinstance(scalar, IntegerType) or scalar.bitwidth in (8, 16, 32, 64)


def _decode_hex(parser: Parser, literal: Literal, element: Attribute, count: int) -> Bytes:
    data = hex_value(parser, literal.text, literal.start)
    if data is None:
        parser.raise_error('expected "0x" and pairs of hexadecimal digits', literal.start)
    if element != i1 or data in (b"\x00", b"\xff"):
        return data
    if len(data) != (count + 7) // 8:
        parser.raise_error(f"expected {count} bits, eight to a byte", literal.start)
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=count, bitorder="little")
    return (bits * np.uint8(0xFF)).tobytes()


def float_text(attribute: FloatAttr) -> str:
    """The shortest text, of at least MLIR's seven digits, that reads back as the same bits."""
    value, type = attribute.value.data, attribute.type
    if not math.isfinite(value):
        return f"0x{float_bits(attribute):0{type.bitwidth // 4}X}"
    texts = (f"{value:.{digits}e}" for digits in range(6, 17))
    return next(text for text in texts if type.round(float(text)) == value)


def scalar_texts(data: bytes, type: Scalar) -> list[str]:
    if isinstance(type, IntegerType | IndexType):
        if type == i1:
            return ["true" if byte else "false" for byte in data]
        return [str(value) for value in type.iter_unpack(data)]
    size = type.bitwidth // 8
    patterns = (int.from_bytes(data[i : i + size], "little") for i in range(0, len(data), size))
    return [float_text(float_attr(bits, type)) for bits in patterns]


def hex_text(data: Bytes) -> str:
    return f'"0x{data.hex().upper()}"'


def is_large(attribute: DenseIntOrFPElementsAttr) -> bool:
    """Whether it has more elements than anyone would read, and is no splat."""
    data, size = attribute.data.data, attribute.get_element_type().compile_time_size
    return len(data) > _LONGEST_LIST * size and data[size:] != data[:-size]


def dense_text(attribute: DenseIntOrFPElementsAttr) -> str | None:
    """What stands in `dense<...>`; None for an element type that we leave to xDSL."""
    element, data = attribute.get_element_type(), attribute.data.data
    scalar = element.element_type if isinstance(element, ComplexType) else element
    if not is_held(scalar):
        return None
    if is_large(attribute) and _is_whole_bytes(scalar):
        return hex_text(data)
    size = element.compile_time_size
    is_splat = data[size:] == data[:-size]
    texts = scalar_texts(data[:size] if is_splat else data, scalar)
    if isinstance(element, ComplexType):
        texts = [f"({a}, {b})" for a, b in zip(texts[::2], texts[1::2], strict=True)]
    return "".join(texts) if is_splat else _nested(texts, attribute.get_shape())


def _nested(texts: list[str], shape: Sequence[int]) -> str:
    for size in reversed(shape):
        texts = [f"[{', '.join(texts[i : i + size])}]" for i in range(0, len(texts), size)]
    return texts[0]
