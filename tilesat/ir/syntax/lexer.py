"""xDSL's tokens, from one regular expression: several times faster, and linear on any input."""

import re
from collections.abc import Mapping
from typing import cast

from xdsl.parser import Parser
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input, Span
from xdsl.utils.mlir_lexer import (
    KIND_BY_PUNCTUATION_SPELLING,
    MLIRLexer,
    MLIRToken,
    MLIRTokenKind,
    StringLiteral,
)

from tilesat.ir.hex_literals import HexLiteral
from tilesat.ir.storage import Bytes

STRING = r'"(?:[^"\\\n\v\f]++|\\(?:["nt\\]|[0-9A-Fa-f]{2}))*+"'
SUFFIX = r"(?:[0-9]++|[a-zA-Z$._-][a-zA-Z0-9$._-]*+)"
_WORD = r"[a-zA-Z_][a-zA-Z0-9_$.]*+"
_PATTERNS = {
    r"->|\{-\#|\#-\}|\.\.\.|[-:,=<>{}()\[\]+?/*|]": None,  # punctuation has a kind for each
    "%" + SUFFIX: MLIRTokenKind.PERCENT_IDENT,
    _WORD: MLIRTokenKind.BARE_IDENT,
    r"[0-9]++\.[0-9]*+(?:[eE][+-]?[0-9]++)?": MLIRTokenKind.FLOAT_LIT,
    r"0x[0-9a-fA-F]++|[0-9]++": MLIRTokenKind.INTEGER_LIT,
    STRING: MLIRTokenKind.STRING_LIT,
    r"\#" + SUFFIX: MLIRTokenKind.HASH_IDENT,
    "!" + SUFFIX: MLIRTokenKind.EXCLAMATION_IDENT,
    r"\^" + SUFFIX: MLIRTokenKind.CARET_IDENT,
    f"@(?:{_WORD}|{STRING})": MLIRTokenKind.AT_IDENT,
    r"\Z": MLIRTokenKind.EOF,
}
_HEX = re.compile(r'"0x[0-9a-fA-F]*+"')
_KINDS = (None, *_PATTERNS.values())
_SPACE = re.compile(r"(?:[ \t\n\r]++|//[^\n]*+)*+")
_TOKEN = re.compile(_SPACE.pattern + "(?:" + "|".join(f"({p})" for p in _PATTERNS) + ")")


class Token:
    """Stands in for xDSL's token, but makes its span only when asked."""

    __slots__ = ("input", "kind", "start", "text")

    def __init__(self, kind: MLIRTokenKind, text: str, start: int, input: Input) -> None:
        self.kind = kind
        self.text = text
        self.start = start
        self.input = input

    @property
    def span(self) -> Span:
        return Span(self.start, self.start + len(self.text), self.input)


class Lexer(MLIRLexer):
    def __init__(self, input: Input, literals: Mapping[int, HexLiteral]) -> None:
        super().__init__(input)
        self.literals = literals  # the strings that were lifted out of the input, by position
        self.used: set[int] = set()  # those of them that have become the data of a constant

    def lex(self) -> MLIRToken:
        match = _TOKEN.match(self.input.content, self.pos)
        if match is None:
            raise self._error()
        group = match.lastindex or 0
        text = match[group]
        self.pos = match.end()
        kind = _KINDS[group] or KIND_BY_PUNCTUATION_SPELLING[text]
        token = Token(kind, text, self.pos - len(text), self.input)
        if text[:1] == '"' and "\\" in text and not _is_utf8(token.span):
            token.kind = MLIRTokenKind.BYTES_LIT
        return token  # type: ignore[return-value]

    def _error(self) -> ParseError:
        space = _SPACE.match(self.input.content, self.pos)
        start = space.end() if space else self.pos
        character = self.input.content[start]
        cause = f"unexpected character {character!r}"
        if character == '"':
            cause = "this string has an unknown escape, or does not end on its line"
        return ParseError(Span(start, start + 1, self.input), cause)


def _is_utf8(literal: Span) -> bool:
    try:
        StringLiteral.from_span(literal).bytes_contents.decode()
    except UnicodeDecodeError:
        return False
    return True


def peek(parser: Parser) -> Token:
    """The next token, which stays unread."""
    return cast(Token, parser._parser_state.current_token)


def take(parser: Parser) -> Token:
    return cast(Token, parser._consume_token())


def hex_value(parser: Parser, token: str, start: int) -> Bytes | None:
    """The bytes of the string `"0x..."` at `start`; None if it is another token."""
    lexer = cast(Lexer, parser.lexer)
    if start in lexer.literals:
        lexer.used.add(start)
        return lexer.literals[start].data
    return bytes.fromhex(token[3:-1]) if _HEX.fullmatch(token) and len(token) % 2 == 0 else None


def without_number(name: str) -> str:
    """`x` for `x_1` or `x_1_2`: the printer numbers equal names anew."""
    while name[-1:].isdigit() and (stem := name.rstrip("0123456789")).endswith("_"):
        name = stem[:-1]
    return name
