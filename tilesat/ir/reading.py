"""MLIR text, files and xDSL modules to a verified module of our own."""

import re
from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Dialect
from xdsl.utils.exceptions import ParseError
from xdsl.utils.lexer import Input

from tilesat.errors import InputError
from tilesat.ir.adopting import adopt
from tilesat.ir.hex_literals import HexLiteral, by_position, lift, restore
from tilesat.ir.limits import MAX_CHARACTERS, deep_stack
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.syntax.dialects import UPSTREAM, USE_GENERIC
from tilesat.ir.syntax.lexer import Lexer
from tilesat.ir.syntax.parser import ModuleParser
from tilesat.ir.verifying import verify
from tilesat.text import decode, normalize, read_bytes

_BYTECODE = b"ML\xefR"
_SEPARATOR = re.compile(r"^[ \t]*// -----[ \t]*$", re.MULTILINE)
_EXCERPT = 100  # characters of the line shown under an error


@deep_stack()
def read(source: str | Path | ModuleOp, allow_unregistered: bool = False) -> ModuleOp:
    """A verified module of our own, made of tilesat's op classes. `source` is not modified."""
    if isinstance(source, ModuleOp):
        module = adopt(source, allow_unregistered)
        verify(module)
        return module
    if isinstance(source, Path):
        text, literals = decode_mlir(read_bytes(source), str(source))
        return parse(text, str(source), allow_unregistered, literals)
    if not isinstance(source, str):
        kind = type(source).__name__
        raise InputError(f"the source must be MLIR text, a Path or an xDSL ModuleOp, not {kind}")
    if re.fullmatch(r'[^\n"{}%]+\.mlir(bc)?', source) and not source.startswith("//"):
        raise InputError(f"a string is taken as MLIR text; to read a file, pass Path({source!r})")
    return parse(source, "<input>", allow_unregistered)


def decode_mlir(data: bytes, name: str) -> tuple[str, tuple[HexLiteral, ...]]:
    """The text of an MLIR file, and the long hexadecimal strings that were lifted out of it."""
    if data.startswith(_BYTECODE):
        raise InputError(
            f"{name}:1: this is MLIR bytecode; turn it into text with `mlir-opt FILE -o OUT.mlir`"
        )
    rest, literals = lift(data, name)  # before decoding, which would copy every digit
    if len(rest) == len(data):  # in UTF-16 the digits show only once decoded
        return lift(decode(data, name), name)
    return decode(rest, name), literals


def split_input(text: str) -> list[str]:
    """The parts between `// -----` lines, padded so that each line keeps its number."""
    parts, lines = [], 0
    for part in _SEPARATOR.split(normalize(text)):
        parts.append("\n" * lines + part)
        lines += part.count("\n")
    return parts


@deep_stack()
def parse(
    text: str,
    name: str = "<input>",
    allow_unregistered: bool = False,
    literals: Sequence[HexLiteral] = (),
    dialects: Sequence[Dialect] = (),
) -> ModuleOp:
    """Parse and verify `text`. Errors are `InputError`s that start with `name:line`.

    `literals` are the strings that were already lifted out of `text`, if any were. `dialects`
    are the user's own.
    """
    if not literals:
        text, literals = lift(text, name)
    if len(text) > MAX_CHARACTERS:
        limit = f"{MAX_CHARACTERS:,} characters, beside its hexadecimal constants"
        raise InputError(f"{name}:1: the input may have at most {limit}")
    text = normalize(text)
    lexer = Lexer(Input(text, name), by_position(text, literals))
    module = _parse(lexer, allow_unregistered, dialects)
    if len(lexer.used) < len(lexer.literals):
        # Some were no constant's data, but ordinary strings or parts of attributes that we keep
        # as text. Those go back in, and the others move to their new positions.
        kept, growth = {}, 0
        for position, literal in lexer.literals.items():
            if position in lexer.used:
                kept[position + growth] = literal
            else:
                growth += 2 * len(literal.data)
        text = "".join(restore(text, literals, but=lexer.used))
        module = _parse(Lexer(Input(text, name), kept), allow_unregistered, dialects)
    verify(module)
    return module


def _parse(lexer: Lexer, allow_unregistered: bool, dialects: Sequence[Dialect]) -> ModuleOp:
    parser = ModuleParser(lexer, allow_unregistered)
    # A user's dialect hides any of xDSL's that has its name. `register_dialect` would refuse.
    parser.ctx._registered_dialects.update({d.name: (lambda d=d: d) for d in dialects})
    try:
        return parser.read_module()
    except ParseError as error:
        raise _error(lexer, parser, error.span.start, error.msg) from None
    except Exception as error:  # xDSL's dialects reject input with any exception, even `assert`
        raise _error(lexer, parser, parser.pos, str(error) or "this is not valid here") from error


def _error(lexer: Lexer, parser: ModuleParser, position: int, cause: str) -> InputError:
    """`file:line:column: op: cause`, and the line with a mark under the column."""
    source = lexer.input
    position = min(position, len(source.content.rstrip()))
    start, end = source.get_start_of_line(position), source.get_end_of_line(position)
    line = source.content.count("\n", 0, start) + 1
    digits = sum(
        2 * len(each.data) for at, each in lexer.literals.items() if start <= at < position
    )
    place = f"{source.name}:{line}:{position - start + digits + 1}"
    cause = cause[:1].lower() + cause[1:] if cause[1:2].islower() else cause
    innermost = "".join(parser.open_ops[-1:])
    if innermost.partition(".")[0] in UPSTREAM and innermost not in DEFINITIONS:
        cause += f"; if mlir-opt reads this op, {USE_GENERIC}"
    start = max(start, position - _EXCERPT // 2)
    shown = source.content[start : min(end, start + _EXCERPT)]
    shown = "".join(character if character.isprintable() else " " for character in shown)
    heading = ": ".join(filter(None, [place, *parser.open_ops[-1:], cause]))
    return InputError(f"{heading}\n  {shown}\n  {' ' * (position - start)}^")
