"""Printing attributes and types exactly, and each only once."""

from io import StringIO

from xdsl.dialects.builtin import (
    AffineMapAttr,
    AffineSetAttr,
    DenseArrayBase,
    DenseIntOrFPElementsAttr,
    DenseResourceAttr,
    FloatAttr,
)
from xdsl.ir import Attribute
from xdsl.printer import Printer

from tilesat.ir.constants import FRACTION_BITS, Resource, type_of
from tilesat.ir.storage import Bytes
from tilesat.ir.syntax.affine import map_text, set_text
from tilesat.ir.syntax.numbers import dense_text, float_text, is_held, is_large, scalar_texts


class AttributePrinter(Printer):
    def __init__(self, elide: bool = False) -> None:
        super().__init__(StringIO())
        self.elide = elide  # whether to leave out the elements of large constants
        self._pieces: list[str] = []
        # By identity, which is much cheaper than an attribute's hash. Holding the attribute
        # keeps its id from being reused.
        self._texts: dict[int, tuple[str, Attribute]] = {}
        self.blobs: dict[str, Bytes] = {}  # the data of each `dense_resource` that was printed

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def _write(self, content: str) -> None:
        self._pieces.append(content)

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        if "\n" in text:
            super().print_string(text, indent=indent)
        else:
            self._pieces.append(text)

    def print_attribute(self, attribute: Attribute) -> None:
        if self.printing_location:  # inside `loc(...)`, locations have another spelling
            self._print_afresh(attribute)
        elif known := self._texts.get(id(attribute)):
            self._pieces.append(known[0])
        else:
            start = len(self._pieces)
            self._print_afresh(attribute)
            text = "".join(self._pieces[start:])
            self._pieces[start:] = [text]
            self._texts[id(attribute)] = text, attribute

    def _print_afresh(self, attribute: Attribute) -> None:
        match attribute:
            case AffineMapAttr():
                self._write(f"affine_map<{map_text(attribute.data)}>")
            case AffineSetAttr():
                self._write(f"affine_set<{set_text(attribute.data)}>")
            case FloatAttr() if attribute.type.name in FRACTION_BITS:
                self._write(f"{float_text(attribute)} : {attribute.type.name}")
            case DenseIntOrFPElementsAttr() if self.elide and is_large(attribute):
                self._write("dense_resource<__elided__> : ")
                self.print_attribute(attribute.type)
            case DenseIntOrFPElementsAttr() if (elements := dense_text(attribute)) is not None:
                self._write(f"dense<{elements}> : ")
                self.print_attribute(attribute.type)
            case DenseArrayBase() if is_held(attribute.elt_type) and len(attribute):
                values = scalar_texts(attribute.data.data, attribute.elt_type)
                self._write(f"array<{attribute.elt_type}: {', '.join(values)}>")
            case DenseResourceAttr():
                handle = attribute.resource_handle.data
                if isinstance(handle, Resource) and handle.blob is not None and not self.elide:
                    self.blobs[handle] = handle.blob
                self._write("dense_resource<")
                self.print_identifier_or_string_literal(handle)
                self._write("> : ")
                self.print_attribute(attribute.type)
            case _:
                super().print_attribute(attribute)


def attribute_text(attribute: Attribute) -> str:
    printer = AttributePrinter()
    printer.print_attribute(attribute)
    return printer.text


def print_elements(printer: Printer, constant: Attribute) -> None:
    """Print a `dense<...>` or the like without its type."""
    own = AttributePrinter(isinstance(printer, AttributePrinter) and printer.elide)
    own.print_attribute(constant)
    type = type_of(constant)
    printer.print_string(own.text.removesuffix(f" : {attribute_text(type)}" if type else ""))
    if isinstance(printer, AttributePrinter):
        printer.blobs.update(own.blobs)
