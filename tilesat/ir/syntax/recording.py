"""Turning the text of an op that xDSL has just read into an `AsWritten`."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.parser import Parser

from tilesat.ir.syntax.as_written import (
    ArgumentHole,
    AsWritten,
    OperandHole,
    Part,
    RegionHole,
    SuccessorHole,
    summarize,
)
from tilesat.ir.syntax.lexer import STRING, SUFFIX

_TOKEN = re.compile(
    r"(?P<space>(?:\s|//[^\n]*+)++)"
    rf"|%(?P<value>{SUFFIX})(?:\#(?P<result>[0-9]++))?"
    rf"|\^(?P<block>{SUFFIX})"
    rf"|(?P<alias>[#!]{SUFFIX})"
    r"|(?P<location>loc(?=\s*+\())"
    r'|(?P<data>dense_resource(?=\s*+<)|dense(?=\s*+<\s*+"))'
    rf"|{STRING}|@?[\w$.]++|."
)


class RegionText(NamedTuple):
    """A region of the op, where it stands in the text."""

    start: int
    end: int
    entry: Block | None
    arguments: Sequence[Parser.Argument] | None  # those that were named ahead of it


def record(parser: Parser, op: Operation, start: int, regions: Sequence[RegionText]) -> AsWritten:
    """The op's text, from `start` to the parser's position."""
    end = parser.pos
    parts: list[Part] = []
    for part in _Recorder(parser, op, regions).parts(start, end):
        if isinstance(part, str) and parts and isinstance(parts[-1], str):
            parts[-1] += part
        else:
            parts.append(part)
    if parts and isinstance(parts[-1], str):
        parts[-1] = parts[-1].rstrip()
    parser._resume_from(end)
    return AsWritten(op.name, parts, summarize(op))


class _Recorder:
    def __init__(self, parser: Parser, op: Operation, regions: Sequence[RegionText]) -> None:
        self._parser, self._op = parser, op
        self._regions: dict[int, tuple[RegionHole, int]] = {}  # by start, with the end
        self._arguments: dict[int, ArgumentHole] = {}  # by where they are named
        self._named: set[int] = set()  # the operands that have a hole already
        entries = [region.first_block for region in op.regions]
        for start, end, entry, arguments in regions:
            if entry is None:
                continue  # `{}` stays text
            if entry not in entries:
                parser.raise_error("this region would be lost", start)
            position = entries.index(entry)
            self._regions[start] = RegionHole(position, shows_arguments=not arguments), end
            for index, argument in enumerate(arguments or ()):
                self._arguments[argument.name.start] = ArgumentHole(position, index)

    def parts(self, position: int, end: int) -> Iterator[Part]:
        parser = self._parser
        while position < end:
            part: Part
            if position in self._regions:
                part, position = self._regions[position]
                yield part
                yield " "
                continue
            token = _TOKEN.match(parser.lexer.input.content, position, end)
            assert token is not None
            if token["location"] or token["data"] or token["alias"] in parser.attribute_aliases:
                yield self._attribute(token)
                yield " "
                position = parser.pos
            else:
                yield self._part(token)
                position = token.end()

    def _attribute(self, token: re.Match[str]) -> Attribute:
        self._parser._resume_from(token.start())
        return self._parser.parse_optional_location() or self._parser.parse_attribute()

    def _part(self, token: re.Match[str]) -> Part:
        if token.start() in self._arguments:
            return self._arguments[token.start()]
        if token["value"] and (value := self._value(token["value"], int(token["result"] or 0))):
            positions = [i for i, operand in enumerate(self._op.operands) if operand is value]
            if not positions:
                self._parser.raise_error(f"{token[0]} would be lost", token.start())
            position = next((i for i in positions if i not in self._named), positions[0])
            self._named.add(position)
            return OperandHole(position)
        if token["block"]:
            block, _ = self._parser.blocks[token["block"]]
            return SuccessorHole(list(self._op.successors).index(block))
        return " " if token["space"] else token[0]

    def _value(self, name: str, result: int) -> SSAValue | None:
        """None for a name that stands for no value, such as that of a declaration's argument."""
        if name in self._parser.ssa_values:
            return self._parser.ssa_values[name][result]
        return self._parser.forward_ssa_references.get(name, {}).get(result)
