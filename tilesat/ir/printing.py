"""A module to MLIR text that mlir-opt 22 reads back as the same program."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.utils.lexer import Input

from tilesat.ir.limits import deep_stack
from tilesat.ir.syntax.as_written import summarize
from tilesat.ir.syntax.lexer import Lexer
from tilesat.ir.syntax.parser import ModuleParser
from tilesat.ir.syntax.printer import ModulePrinter


@deep_stack()
def to_text(module: Operation, generic: bool = False, elide: bool = False) -> str:
    """With `elide`, the text is for people to read, and lacks the elements of large constants."""
    printer = _printed(module, ModulePrinter(generic, elide))
    if printer.trusted and not elide and (lossy := _lossy(module, printer)):
        printer = _printed(module, ModulePrinter(generic, elide, lossy))
    return printer.text


def _printed(module: Operation, printer: ModulePrinter) -> ModulePrinter:
    printer.print_op(module)
    printer.print_string("\n")
    printer.print_resources()
    return printer


def _lossy(module: Operation, printer: ModulePrinter) -> set[str]:
    """The names of the ops that xDSL has printed, and that do not read back as they were."""
    try:
        again = ModuleParser(Lexer(Input(printer.text, ""), {}), True).read_module()
        copies = again.walk() if isinstance(module, ModuleOp) else again.body.walk()
        pairs = list(zip(module.walk(), copies, strict=True))
    except Exception:  # xDSL's dialects reject input with any exception, even `assert`
        return printer.trusted
    return {
        op.name
        for op, copy in pairs
        if op.name in printer.trusted and summarize(op) != summarize(copy)
    }
