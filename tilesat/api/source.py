"""The input program as text, which is how it is stored, hashed and sent to other processes."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tilesat.options import Options
from tilesat.text import normalize, read_bytes

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from tilesat.ir.hex_literals import HexLiteral


@dataclass(frozen=True)
class Source:
    text: str  # without the digits of `literals`
    name: str  # what errors call it
    literals: tuple[HexLiteral, ...] = ()  # the data of large constants, which modules share

    @staticmethod
    def of(source: Any, options: Options) -> Source:
        """From text, a file or an xDSL module."""
        from tilesat.ir.printing import to_text
        from tilesat.ir.reading import read

        if isinstance(source, PathLike):
            return Source.from_bytes(read_bytes(Path(source)), str(Path(source)))
        if isinstance(source, str) and not source.endswith((".mlir", ".mlirbc")):
            return Source.from_text(source, "<input>")
        # `read` says what to do about a file's name in a string, and about any other kind of thing.
        return Source.from_text(to_text(read(source, options.allow_unregistered)), "<module>")

    @staticmethod
    def from_bytes(data: bytes, name: str) -> Source:
        from tilesat.ir.reading import decode_mlir

        text, literals = decode_mlir(data, name)
        return Source(text, name, literals)

    @staticmethod
    def from_text(text: str, name: str) -> Source:
        from tilesat.ir.hex_literals import lift

        text, literals = lift(text, name)
        return Source(normalize(text), name, literals)

    def parse(self, options: Options) -> ModuleOp:
        """A new module each time. Its constants are not copied."""
        from tilesat.ir.reading import parse

        return parse(
            self.text, self.name, options.allow_unregistered, self.literals, options.dialects
        )

    def pieces(self) -> Iterable[str]:
        """The whole text, as it was given."""
        from tilesat.ir.hex_literals import restore

        return restore(self.text, self.literals)

    @cached_property
    def sha256(self) -> str:
        """Of the whole text."""
        return _sha256(self.pieces())


def digest(text: str) -> str:
    return _sha256([text])


def _sha256(pieces: Iterable[str]) -> str:
    state = hashlib.sha256()
    for piece in pieces:
        state.update(piece.encode("utf-8", "surrogatepass"))
    return state.hexdigest()
