"""Printing ops."""

from collections.abc import Container

from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue
from xdsl.traits import IsolatedFromAbove

from tilesat.ir.location import as_written, error_at, name_of, print_location
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.ops.definition import Definition
from tilesat.ir.syntax.as_written import (
    ArgumentHole,
    AsWritten,
    OperandHole,
    RegionHole,
    SuccessorHole,
)
from tilesat.ir.syntax.attribute_printer import AttributePrinter
from tilesat.ir.syntax.dialects import USE_GENERIC, XDSL_ONLY
from tilesat.ir.syntax.lexer import without_number
from tilesat.ir.syntax.numbers import hex_text


class ModulePrinter(AttributePrinter):
    """Prints an op by its name, whichever class it has."""

    def __init__(
        self, generic: bool = False, elide: bool = False, lossy: Container[str] = ()
    ) -> None:
        """`lossy` names the ops of xDSL's dialects whose custom forms are to be avoided."""
        super().__init__(elide)
        self._generic, self._lossy = generic, lossy
        self.trusted: set[str] = set()  # the ops that xDSL has printed for us
        self._is_isolated: dict[type[Operation], bool] = {}

    def print_op(self, op: Operation) -> None:
        self._print_results(op)
        if type(op) not in self._is_isolated:
            self._is_isolated[type(op)] = op.get_trait(IsolatedFromAbove) is not None
        if isolated := self._is_isolated[type(op)]:
            self.enter_scope()
        self._print_form(op)
        print_location(self, op.location)
        if isolated:
            self.exit_scope()

    def _print_form(self, op: Operation) -> None:
        definition = DEFINITIONS.get(op.name)
        if text := as_written(op):
            self._print_as_written(op, text)
        elif self._generic or op.name in self._lossy:
            self._print_generic(op)
        elif definition and definition.fits_form(op) and not _is_unreadable(op, definition):
            self._write(op.name)
            definition.print(self, op)
        elif op.dialect_name() in XDSL_ONLY and type(op).print is not Operation.print:
            self._write(op.name)
            self.trusted.add(op.name)
            op.print(self)
        else:  # xDSL's forms of MLIR's ops may be out of date, and we cannot read a user's own
            self._print_generic(op)

    def _print_as_written(self, op: Operation, text: AsWritten) -> None:
        if not text.describes(op):
            raise error_at(op, f"was changed, and its custom form is not known; {USE_GENERIC}")
        self._write(op.name)
        for part in text.parts:
            match part:
                case OperandHole(position):
                    self.print_ssa_value(op.operands[position])
                case SuccessorHole(position):
                    self.print_block_name(op.successors[position])
                case ArgumentHole(region, position):
                    self.print_ssa_value(op.regions[region].blocks[0].args[position])
                case RegionHole(position, shows_arguments):
                    self.print_region(op.regions[position], print_entry_block_args=shows_arguments)
                case Attribute():
                    self.print_attribute(part)
                case str():
                    self._write(part)

    def _print_generic(self, op: Operation) -> None:
        self.print_string_literal(name_of(op))
        self.print_operands(op.operands)
        self.print_successors(op.successors)
        self._print_op_properties(op.properties)
        self.print_regions(op.regions)
        self.print_op_attributes(op.attributes, reserved_attr_names=("op_name__",))
        self._write(" : ")
        self.print_operation_type(op)

    def print_ssa_value(self, value: SSAValue) -> str:
        """xDSL's own can give two values the same name: `x_1`, and a second `x`."""
        name = self._ssa_values.get(value)
        if name is None:
            stem = without_number(value.name_hint or "")
            count = self.ssa_names.get(stem, 0)
            self.ssa_names[stem] = count + 1
            name = str(count) if not stem else f"{stem}_{count}" if count else stem
            self._ssa_values[value] = name
        self._write("%" + name)
        return name

    def print_block_argument(self, arg: BlockArgument, print_type: bool = True) -> None:
        super().print_block_argument(arg, print_type)
        if print_type:
            print_location(self, arg.location)

    def print_resources(self) -> None:
        """Print the data of the `dense_resource`s seen so far."""
        if not self.blobs:
            return
        self._write("\n{-#\n  dialect_resources: {\n    builtin: {")
        for index, (name, blob) in enumerate(self.blobs.items()):
            self._write(",\n      " if index else "\n      ")
            self.print_identifier_or_string_literal(name)
            self._write(f": {hex_text(blob)}")
        self._write("\n    }\n  }\n#-}\n")


def _is_unreadable(op: Operation, definition: Definition) -> bool:
    """Inside an op that only xDSL's tools know, avoid the custom forms that they lack."""
    if definition.xdsl_reads_form:
        return False
    parent = op.parent_op()
    while parent is not None and parent.dialect_name() not in XDSL_ONLY:
        parent = parent.parent_op()
    return parent is not None
