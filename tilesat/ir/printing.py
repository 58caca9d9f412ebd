"""A module to MLIR text that mlir-opt 22 reads back as the same program."""

from xdsl.ir import Operation

from tilesat.ir.limits import deep_stack
from tilesat.ir.syntax.printer import ModulePrinter


@deep_stack()
def to_text(module: Operation, generic: bool = False, elide: bool = False) -> str:
    """With `elide`, the text is for people to read, and lacks the elements of large constants."""
    printer = ModulePrinter(generic, elide)
    printer.print_op(module)
    printer.print_string("\n")
    printer.print_resources()
    return printer.text
