"""Where an op came from, for errors and reports."""

from typing import NamedTuple, cast

from xdsl.dialects.builtin import (
    FileLineColLoc,
    LocationAttr,
    UnknownLoc,
    UnregisteredOp,
    _BuiltinData,
)
from xdsl.ir import Attribute, Operation
from xdsl.printer import Printer

from tilesat.errors import InputError
from tilesat.ir.syntax.as_written import AsWritten


class Position(NamedTuple):
    file: str
    line: int
    written: str  # what stood inside the op's `loc(...)`, aliases expanded; "" if it had none
    text: AsWritten | None  # here, since every copy of an op keeps its location


class Origin(_BuiltinData[Position]):
    """The `location` of an op that was read. Only what the user wrote is ever printed."""

    name = "origin"

    def print_builtin(self, printer: Printer) -> None:
        with printer.in_location():
            printer.print_string(self.data.written or "unknown")


def origin(file: str, line: int, written: str = "", text: AsWritten | None = None) -> LocationAttr:
    return cast(LocationAttr, Origin(Position(file, line, written, text)))


def as_written(op: Operation) -> AsWritten | None:
    """The op's own text, if it must be printed as it came."""
    location: Attribute = op.location
    text = location.data.text if isinstance(location, Origin) else None
    return text if text and text.name == op.name else None


def is_written(location: Attribute) -> bool:
    """Whether the input gave this location, so that the output must."""
    if isinstance(location, Origin):
        return bool(location.data.written)
    return not isinstance(location, UnknownLoc)


def print_location(printer: Printer, location: Attribute) -> None:
    if is_written(location):
        printer.print_string(" ")
        printer.print_attribute(location)


def where(op: Operation) -> str:
    """`file:line` of the op in the text that was read, or "" for an op that a stage made."""
    location: Attribute = op.location
    if isinstance(location, Origin):
        return f"{location.data.file}:{location.data.line}"
    if isinstance(location, FileLineColLoc):
        return f"{location.filename.data}:{location.line.data}"
    return ""


def name_of(op: Operation) -> str:
    """The op's name as the user wrote it; xDSL gives all unregistered ops the same `name`."""
    return op.op_name.data if isinstance(op, UnregisteredOp) else op.name


def error_at(op: Operation, cause: str) -> InputError:
    """An error about `op`. One that has no line of its own takes that of the op around it."""
    placed = op
    while not where(placed) and (parent := placed.parent_op()) is not None:
        placed = parent
    return InputError(": ".join(filter(None, (where(placed), name_of(op), cause))))
