"""Reading attributes, types, locations and aliases, where xDSL's reader changes or lacks them."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar, cast

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.dialects.builtin import (
    AffineMapAttr,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    IntegerAttr,
    IntegerType,
    LocationAttr,
    MemRefType,
    NoneAttr,
    ShapedType,
    StringAttr,
    UnrankedMemRefType,
)
from xdsl.ir import Attribute, TypeAttribute
from xdsl.ir.affine import AffineMap, AffineSet
from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError, VerifyException
from xdsl.utils.mlir_lexer import MLIRTokenKind

from tilesat.ir.constants import Resource, Spelling, Verbatim, VerbatimType, verbatim
from tilesat.ir.limits import MAX_NESTING, alias_budget
from tilesat.ir.location import Origin, origin
from tilesat.ir.syntax import affine, numbers
from tilesat.ir.syntax.attribute_printer import attribute_text
from tilesat.ir.syntax.dialects import ALLOW, INTERPRETED, UPSTREAM
from tilesat.ir.syntax.lexer import STRING, SUFFIX, Lexer, Token, peek, take

T = TypeVar("T")

# A shaped type that needs no alias or string, so that equal text means an equal type.
_PLAIN_SHAPED = re.compile(r"\w++<[\w ,?*\[\]:]*+(?:<[\w ,?\[\]:-]*+>[\w ,]*+)?>")
_STRING_OR_ALIAS = re.compile(f"{STRING}|[#!]{SUFFIX}(?!<)")
_NUMBERS = (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.FLOAT_LIT)


class Extent(NamedTuple):
    """How large an alias is once the aliases in it are written out."""

    characters: int
    depth: int


def _items(attribute: str) -> Counter[str]:
    """What an attribute's text says, whatever its spaces, quotes, prefixes and order of flags."""
    return Counter(re.findall("[^,<>]+", re.sub(r'\s|\b"|"\b|!llvm\.', "", attribute)))


class AttributeParser(Parser):
    def __init__(self, lexer: Lexer, allow_unregistered: bool) -> None:
        context = Context()
        for dialect, load in get_all_dialects().items():
            context.register_dialect(dialect, load)
        super().__init__(context, "", lexer.input.name)
        self._parser_state.lexer = lexer  # `_resume_from(0)` starts it
        self._allow_unregistered = allow_unregistered
        self._types: dict[str, TypeAttribute] = {}
        self._resources: dict[str, Resource] = {}
        self._extents: dict[str, Extent] = {}
        self._expanded = self._depth = self._deepest = 0
        # `loc(#name)` may come before the definition of `#name`.
        self._later_locations: dict[str, Token] = {}

    # Punctuation is most of the input, and xDSL's own methods for it are slow.

    def parse_optional_characters(self, text: str) -> str | None:
        state = self._parser_state
        if state.current_token.text != text:
            return None
        state.current_token = state.lexer.lex()
        return text

    def parse_characters(self, text: str, context_msg: str = "") -> str:
        if self.parse_optional_characters(text) is None:
            found = peek(self).text[:40]
            self.raise_error(f"expected '{text}', not {repr(found) if found else 'the end'}")
        return text

    parse_optional_punctuation = parse_optional_characters  # type: ignore[assignment]
    parse_punctuation = parse_characters  # type: ignore[assignment]

    def _nested(self, read: Callable[[], T]) -> T:
        """Run `read` one level deeper."""
        self._depth += 1
        self._reach(self._depth)
        result = read()
        self._depth -= 1
        return result

    def _reach(self, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_NESTING:
                self.raise_error(f"this is nested more than {MAX_NESTING} levels deep")

    def parse_optional_type(self) -> TypeAttribute | None:
        token = peek(self)
        if known := self._types.get(token.text):
            take(self)
            return known
        if token.kind is not MLIRTokenKind.BARE_IDENT:
            return self._nested(super().parse_optional_type)
        shaped = _PLAIN_SHAPED.match(token.input.content, token.start)
        if shaped and (known := self._types.get(shaped[0])):
            self._resume_from(shaped.end())
            return known
        type = self._nested(super().parse_optional_type)
        if isinstance(type, IntegerType) and type.bitwidth >= 1 << 24:  # as in MLIR
            self.raise_error("an integer type may have at most 16777215 bits", token.start)
        if type is not None and token.text in ("tensor", "memref", "vector", "complex", "tuple"):
            if shaped:
                self._types[shaped[0]] = type
        elif type is not None:
            self._types[token.text] = type
        return type

    def parse_ranked_shape(self) -> tuple[list[int], Attribute]:
        """As xDSL's, but also with spaces, as in `memref<4 x ? x f32>`."""
        sizes = []
        while peek(self).kind in (MLIRTokenKind.INTEGER_LIT, MLIRTokenKind.QUESTION):
            sizes.append(self.parse_shape_dimension())
            if sizes[-1] >= 1 << 63:
                self.raise_error("this size does not fit in 64 bits")
            self.parse_shape_delimiter()
        return sizes, self.parse_type()

    def _parse_memref_attrs(self) -> MemRefType | UnrankedMemRefType:
        """MLIR counts the identity layout and memory space 0 as none at all."""
        type = super()._parse_memref_attrs()
        if not isinstance(type, MemRefType):
            return type
        layout, space, rank = type.layout, type.memory_space, len(type.shape)
        if isinstance(layout, AffineMapAttr) and layout.data == AffineMap.identity(rank):
            layout = NoneAttr()
        if isinstance(space, IntegerAttr) and space.value.data == 0:
            space = NoneAttr()
        return MemRefType(type.element_type, type.shape, layout, space)

    def parse_optional_attribute(self) -> Attribute | None:
        token = peek(self)
        if token.kind in _NUMBERS or token.text in ("-", "true", "false"):
            return numbers.read_number(self)
        if token.text == "loc":
            return origin(token.input.name, 0, self._read_loc())
        if token.text in ("sparse", "distinct"):
            return self._read_sparse_or_distinct()
        return self._nested(super().parse_optional_attribute)

    def _parse_attribute_entry(self) -> tuple[str, Attribute]:
        name, value = super()._parse_attribute_entry()
        if isinstance(value, StringAttr | Verbatim) and self.parse_optional_punctuation(":"):
            value = verbatim(attribute_text(value), self.parse_type())
        return name, value

    def parse_dense_int_or_fp_elements_attr(self, type: Any) -> DenseIntOrFPElementsAttr:
        return cast(DenseIntOrFPElementsAttr, numbers.read_dense(self, type))

    def _parse_builtin_densearray_attr(self) -> Any:
        return numbers.read_array(self)

    def parse_affine_map(self) -> AffineMap:
        return affine.read_map(self)

    def parse_affine_set(self) -> AffineSet:
        return affine.read_set(self)

    def read_elements(self, type: Attribute) -> Attribute:
        """Read a `dense<...>` or `dense_resource<...>` that stands without its type."""
        if self.parse_optional_keyword("dense_resource"):
            return self._parse_builtin_dense_resource_attr(type)
        if self.parse_optional_keyword("sparse"):
            return verbatim("sparse" + self._read_body(), type)
        self.parse_characters("dense")
        return numbers.read_dense(self, type)

    def _parse_builtin_dense_resource_attr(self, type: Attribute | None = None) -> Attribute:  # type: ignore[override]
        with self.in_angle_brackets():
            resource = self._read_resource_name()
        if type is None:
            self.parse_punctuation(":")
            type = self.parse_type()
        if not isinstance(type, ShapedType):
            self.raise_error(f"a dense_resource needs a shaped type, not {type}")
        return DenseResourceAttr(StringAttr(resource), type)

    def _read_resource_name(self) -> Resource:
        name = self.parse_identifier_or_str_literal()
        return self._resources.setdefault(name, Resource(name))

    def _read_sparse_or_distinct(self) -> Attribute:
        text = take(self).text
        if text == "distinct":
            with self.in_square_brackets():
                number = self.parse_integer()
            return verbatim(f"distinct[{number}]{self._read_body()}")
        text += self._read_body()
        self.parse_punctuation(":")
        return verbatim(text, self.parse_type())

    def _read_body(self) -> str:
        """Read `<...>` as text. Aliases in it are written out, since we print none."""
        if peek(self).text != "<":
            self.parse_punctuation("<")

        def expand(match: re.Match[str]) -> str:
            is_alias = match[0] in self.attribute_aliases
            return attribute_text(self._use_alias(match[0])) if is_alias else match[0]

        return f"<{_STRING_OR_ALIAS.sub(expand, self._parse_dialect_symbol_body())}>"

    def _parse_extended_type_or_attribute(self, attr_or_dialect_name: str, is_type: bool) -> Any:
        name = ("!" if is_type else "#") + attr_or_dialect_name
        has_body = peek(self).text == "<"
        if "." not in name and not has_body:
            return self._use_alias(name)
        dialect, start, depth = name[1:].partition(".")[0], self.pos, self._depth
        may_keep = self._allow_unregistered or dialect in UPSTREAM
        if dialect in self.ctx.registered_dialect_names:
            try:
                parsed = super()._parse_extended_type_or_attribute(name[1:], cast(Any, is_type))
            except (ParseError, VerifyException) as error:
                # xDSL lacks some attributes of MLIR's dialects, and has older forms of others.
                is_unknown = "is not registered" in getattr(error, "msg", "")
                if not may_keep or not (is_unknown or dialect in UPSTREAM) or dialect == "arith":
                    raise
            else:
                if not has_body or dialect not in UPSTREAM or dialect in INTERPRETED:
                    return parsed
                end = self.pos
                self._resume_from(start)
                if _items(name + self._read_body()) <= _items(attribute_text(parsed)):
                    self._resume_from(end)
                    return parsed
            self._resume_from(start)
            lexer = cast(Lexer, self.lexer)
            lexer.used = {position for position in lexer.used if position < start}
            self._depth = depth
        if not may_keep:
            self.raise_error(f"{name} is of an unknown dialect; to keep it as it is, {ALLOW}")
        spelling = Spelling(name + (self._read_body() if has_body else ""))
        return VerbatimType(spelling) if is_type else Verbatim(spelling)

    def _parse_alias_def(self) -> None:
        token, expanded = take(self), self._expanded
        if token.text in self.attribute_aliases:
            self.raise_error(f"{token.text} is defined twice", token.start)
        self.parse_punctuation("=")
        self._deepest = 0
        value = self.parse_type() if token.text[0] == "!" else self.parse_attribute()
        size = self.pos - token.start + self._expanded - expanded
        self.attribute_aliases[token.text] = value
        self._extents[token.text] = Extent(size, self._deepest)

    def _use_alias(self, name: str) -> Attribute:
        if name not in self.attribute_aliases:
            use = self.lexer.input.content.rfind(name, 0, self.pos)
            self.raise_error(f"{name} is not defined", use)
        extent = self._extents[name]
        self._reach(self._depth + extent.depth)
        self._expanded += extent.characters
        if self._expanded > (budget := alias_budget(len(self.lexer.input))):
            self.raise_error(f"written out, the aliases would take over {budget:,} characters")
        return self.attribute_aliases[name]

    def parse_optional_location(self) -> LocationAttr | None:
        """The location after an op or an argument, its line still to be filled in."""
        if peek(self).text != "loc":
            return None
        return origin(self.lexer.input.name, 0, self._read_loc(may_defer=True))

    def _read_loc(self, may_defer: bool = False) -> str:
        take(self)
        with self.in_parens():
            token = peek(self)
            is_alias = token.kind is MLIRTokenKind.HASH_IDENT and "." not in token.text
            if may_defer and is_alias and token.text not in self.attribute_aliases:
                self._later_locations.setdefault(token.text, token)
                return take(self).text
            text = self._read_location()
        return "" if text == "unknown" else text

    def _location_alias(self, token: Token) -> str:
        if not isinstance(self.attribute_aliases.get(token.text), Origin):
            self.raise_error(f"{token.text} is not defined as a location", token.start)
        return cast(Origin, self._use_alias(token.text)).data.written

    def _read_location(self) -> str:
        """Read what stands inside `loc(...)`, and return it without aliases."""

        def inner() -> str:
            return self._nested(self._read_location)

        token = take(self)
        if token.kind is MLIRTokenKind.HASH_IDENT:
            return self._location_alias(token) or "unknown"
        if token.text == "unknown":
            return token.text
        if token.text == "callsite":
            with self.in_parens():
                return f"callsite({inner()} {self.parse_characters('at')} {inner()})"
        if token.text == "fused":
            metadata = self._read_body() if peek(self).text == "<" else ""
            parts = self.parse_comma_separated_list(self.Delimiter.SQUARE, inner)
            return f"fused{metadata}[{', '.join(parts)}]"
        if not token.text.startswith('"'):
            self.raise_error("expected a location", token.start)
        if peek(self).text == "(":
            with self.in_parens():
                return f"{token.text}({inner()})"
        return token.text + self._read_range()

    def _read_range(self) -> str:
        """Read as much as there is of `:line:column to line:column`."""

        def number() -> int:
            return self.parse_integer(allow_boolean=False, allow_negative=False)

        text = ""
        for _ in ("line", "column"):
            if self.parse_optional_punctuation(":"):
                text += f":{number()}"
        if text and self.parse_optional_keyword("to"):
            text += " to " if peek(self).text == ":" else f" to {number()}"
            text += f"{self.parse_punctuation(':')}{number()}"
        return text
