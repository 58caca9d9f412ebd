"""Reading ops, regions and whole files."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, cast

from xdsl.dialects.builtin import LocationAttr, ModuleOp, UnregisteredOp
from xdsl.ir import Attribute, AttributeInvT, Block, Operation, Region, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.lexer import Span
from xdsl.utils.mlir_lexer import MLIRTokenKind

from tilesat.errors import unknown
from tilesat.ir.hex_literals import RESOURCE_HEADER
from tilesat.ir.limits import MAX_OPS
from tilesat.ir.location import Origin, origin
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.ops.form import read_argument
from tilesat.ir.syntax.as_written import AsWritten
from tilesat.ir.syntax.attribute_parser import AttributeParser
from tilesat.ir.syntax.dialects import ALLOW, UPSTREAM, USE_GENERIC
from tilesat.ir.syntax.lexer import Lexer, Token, hex_value, peek, take, without_number
from tilesat.ir.syntax.recording import RegionText, record


class ModuleParser(AttributeParser):
    def __init__(self, lexer: Lexer, allow_unregistered: bool) -> None:
        super().__init__(lexer, allow_unregistered)
        self.open_ops: list[str] = []  # the names of the ops being read, outermost first
        self._unregistered: dict[str, type[Operation]] = {}
        self._first_uses: dict[str, int] = {}  # of values not yet defined
        self._regions: list[RegionText] = []  # of the op being read
        self._texts: dict[Operation, AsWritten] = {}
        self._ops = self._counted_to = 0
        self._line = 1

    def read_module(self) -> ModuleOp:
        self._resume_from(0)
        ops = []
        while (token := peek(self)).kind is not MLIRTokenKind.EOF:
            if token.kind in (MLIRTokenKind.HASH_IDENT, MLIRTokenKind.EXCLAMATION_IDENT):
                self._parse_alias_def()
            elif token.text == "{-#":
                self.parse_comma_separated_list(self.Delimiter.METADATA_TOKEN, self._read_metadata)
            else:
                ops.append(self.parse_operation())
        for name in self.forward_ssa_references:
            self.raise_error(f"%{name} is not defined", self._first_uses[name])
        for label, uses in self.forward_block_references.items():
            self.raise_error(f"^{label} is not defined", uses[0])
        if len(ops) == 1 and isinstance(ops[0], ModuleOp):
            module = ops[0]
        else:
            module = ModuleOp(ops)
            module.location = origin(self.lexer.input.name, 1)
        if self._later_locations:
            self._fill_in_locations(module)
        return module

    def _read_metadata(self) -> None:
        """Read a section of `{-# ... #-}`. Only the data of `dense_resource`s is program."""
        section = self.parse_identifier()
        self.parse_punctuation(":")

        def read_group() -> None:
            owner = self.parse_identifier_or_str_literal()
            self.parse_punctuation(":")
            is_data = (section, owner) == ("dialect_resources", "builtin")
            read = self._read_blob if is_data else skip_entry
            self.parse_comma_separated_list(self.Delimiter.BRACES, read)

        def skip_entry() -> None:
            if section != "external_resources":
                self.raise_error("only resources of the builtin dialect are supported")
            self.parse_identifier_or_str_literal()
            self.parse_punctuation(":")
            self.parse_attribute()

        self.parse_comma_separated_list(self.Delimiter.BRACES, read_group)

    def _read_blob(self) -> None:
        resource = self._read_resource_name()
        self.parse_punctuation(":")
        blob = hex_value(self, peek(self).text, peek(self).start)
        if blob is None or len(blob) < RESOURCE_HEADER:
            self.raise_error('expected "0x", four bytes of alignment and the data, in hexadecimal')
        take(self)
        resource.blob = blob

    def _fill_in_locations(self, module: ModuleOp) -> None:
        def filled(location: Attribute) -> LocationAttr:
            if isinstance(location, Origin) and location.data.written in self._later_locations:
                file, line, alias, text = location.data
                return origin(file, line, self._location_alias(self._later_locations[alias]), text)
            return cast(LocationAttr, location)

        for op in module.walk():
            op.location = filled(op.location)
        for block in module.walk_blocks():
            for argument in block.args:
                argument.location = filled(argument.location)
        for text in self._texts.values():
            text.parts[:] = [filled(p) if isinstance(p, Origin) else p for p in text.parts]

    def parse_operation(self) -> Operation:
        first = peek(self)
        self._line += first.input.content.count("\n", self._counted_to, first.start)
        line, self._counted_to = self._line, first.start
        self._ops += 1
        if self._ops > MAX_OPS:
            self.raise_error(f"a module may have at most {MAX_OPS:,} ops; split it")

        self.open_ops.append("")
        bindings = self._parse_op_result_list()
        try:
            op = self._read_op()
        except VerifyException as error:
            self.raise_error(str(error), first.start)
        location = cast(Origin | None, self.parse_optional_location())
        written = location.data.written if location else ""
        op.location = origin(first.input.name, line, written, self._texts.get(op))

        bound = sum(size for _, size in bindings)
        if bindings and (bound != len(op.results) or not all(size for _, size in bindings)):
            cause = f"has {len(op.results)} results, but {bound} are named"
            self.raise_error(cause, first.start)
        results, start = tuple(op.results), 0
        for span, size in bindings:
            self._register_ssa_definition(span.text[1:], results[start : start + size], span)
            start += size
        self.open_ops.pop()
        return op

    def _read_op(self) -> Operation:
        token = peek(self)
        if token.kind is MLIRTokenKind.BARE_IDENT:
            name, read = self._full_name(token.text), self._read_custom
        elif token.kind is MLIRTokenKind.STRING_LIT:
            name, read = token.kind.get_string_literal_value(token.span), self._read_generic
        else:
            self.raise_error("expected an op" if token.text else "the input ends too early")
        stack = self._parser_state.dialect_stack
        stack.append(name.partition(".")[0])
        outer, self._regions = self._regions, []
        op = read(name, token)
        self._regions = outer
        stack.pop()
        return op

    def _full_name(self, name: str) -> str:
        """Inside an op, those of its dialect may drop the prefix, as `return` does."""
        if "." not in name:
            for dialect in reversed(self._parser_state.dialect_stack):
                full = f"{dialect}.{name}"
                if full in DEFINITIONS or self.ctx.get_optional_op(full):
                    return full
        return name

    def _read_custom(self, name: str, token: Token) -> Operation:
        definition = DEFINITIONS.get(name)
        op_class = None if definition else self.ctx.get_optional_op(name)
        if definition is None and (op_class is None or op_class.print is Operation.print):
            self.raise_error(self._no_custom_form(name))
        take(self)
        self.open_ops[-1] = name
        if definition:
            return definition.read(self)
        op = cast(type[Operation], op_class).parse(self)
        if op.dialect_name() in UPSTREAM:
            self._texts[op] = record(self, op, token.start + len(token.text), self._regions)
        return op

    def _no_custom_form(self, name: str) -> str:
        prefix = name.partition(".")[0] + "."
        siblings = [known for known in DEFINITIONS if known.startswith(prefix)]
        if siblings and "did you mean" in (guess := str(unknown("op", name, siblings))):
            return f"{guess} If not, {USE_GENERIC}"
        return f"unknown op {name!r}; to keep an op whose custom form is unknown, {USE_GENERIC}"

    def _read_generic(self, name: str, token: Token) -> Operation:
        self._op_class(name)  # an unknown op is reported at its name
        take(self)
        self.open_ops[-1] = name
        operands = self.parse_op_args_list()
        successors = self.parse_optional_successors() or []
        properties = self.parse_optional_properties_dict()
        regions = self.parse_region_list()
        attributes = self.parse_optional_attr_dict()
        self.parse_punctuation(":")
        type = self.parse_function_type()
        return self.create_op(
            name,
            operands=self.resolve_operands(operands, type.inputs.data, token.start),
            result_types=type.outputs.data,
            properties=properties,
            attributes=attributes,
            successors=successors,
            regions=regions,
        )

    def create_op(self, name: str, **parts: Any) -> Operation:
        """An op from the `parts` of its generic form."""
        op = self._op_class(name).create(**parts)
        if definition := DEFINITIONS.get(name):
            definition.complete(op)
        elif irdl := getattr(op, "get_irdl_definition", None):
            for key in irdl().properties:  # older text has properties among the attributes
                if key in op.attributes and key not in op.properties:
                    op.properties[key] = op.attributes.pop(key)
        return op

    def _op_class(self, name: str) -> type[Operation]:
        if definition := DEFINITIONS.get(name):
            return definition.op_class
        # xDSL's idea of an MLIR op may be out of date, so we keep the op as it is when we may.
        keep = self._allow_unregistered and name.partition(".")[0] in UPSTREAM
        if not keep and (known := self.ctx.get_optional_op(name)):
            return known
        if not self._allow_unregistered:
            self.raise_error(f"unknown op {name!r}; to keep it as it is, {ALLOW}")
        if not name:
            self.raise_error("an op needs a name")
        if name not in self._unregistered:
            self._unregistered[name] = UnregisteredOp.with_name(name)
        return self._unregistered[name]

    def resolve_operand(
        self, operand: UnresolvedOperand, type: AttributeInvT
    ) -> SSAValue[AttributeInvT]:
        name = operand.operand_name
        values = self.ssa_values.get(name)
        if values is None:
            if name not in self.forward_ssa_references:
                self._first_uses[name] = operand.span.start
            return super().resolve_operand(operand, type)
        if operand.index >= len(values):
            self.raise_error(f"%{name} has no result #{operand.index}", operand.span)
        value = values[operand.index]
        if value.type is not type and value.type != type:
            self.raise_error(f"%{name} has type {value.type}, but is used as {type}", operand.span)
        return cast(SSAValue[AttributeInvT], value)

    def parse_optional_region(
        self, arguments: Sequence[Parser.Argument] | None = None
    ) -> Region | None:
        start = self.pos
        if not self.parse_optional_punctuation("{"):
            return None
        # xDSL copies the table of values for each region, which is quadratic.
        outer_values = len(self.ssa_values)
        outer_blocks = self.blocks, self.forward_block_references
        self.blocks, self.forward_block_references = {}, defaultdict(list)
        region = self._nested(lambda: self._read_blocks(arguments))
        for label, uses in self.forward_block_references.items():
            self.raise_error(f"^{label} is not defined in this region", uses[0])
        self.blocks, self.forward_block_references = outer_blocks
        while len(self.ssa_values) > outer_values:
            self.ssa_values.popitem()
        self._regions.append(RegionText(start, self.pos, region.first_block, arguments))
        return region

    def _read_blocks(self, arguments: Sequence[Parser.Argument] | None) -> Region:
        region = Region()
        labelled = peek(self).kind is MLIRTokenKind.CARET_IDENT
        if arguments and labelled:
            self.raise_error("the first block has its arguments already, and takes no label")
        if not labelled and (arguments is not None or peek(self).text != "}"):
            region.add_block(self._read_block(Block(), arguments or ()))
        while peek(self).kind is MLIRTokenKind.CARET_IDENT:
            label = take(self).span
            block = self._block(label)
            if self.blocks[label.text[1:]][1] is not None:
                self.raise_error(f"{label.text} is defined twice", label)
            self.blocks[label.text[1:]] = block, label
            self.forward_block_references.pop(label.text[1:], None)
            own = self.parse_optional_comma_separated_list(
                self.Delimiter.PAREN, lambda: read_argument(self)
            )
            self.parse_punctuation(":")
            region.add_block(self._read_block(block, own or ()))
        self.parse_punctuation("}")
        return region

    def _read_block(self, block: Block, arguments: Sequence[Parser.Argument]) -> Block:
        for index, argument in enumerate(arguments):
            value = block.insert_arg(argument.type, index, argument.location)
            self._register_ssa_definition(argument.name.text[1:], (value,), argument.name)
        self._parse_block_body(block)
        return block

    def _block(self, label: Span) -> Block:
        name = label.text[1:]
        if name not in self.blocks:
            block = Block()
            if Block.is_valid_name(name) and not re.match(r"bb\d", name):
                block.name_hint = without_number(name)
            self.blocks[name] = block, None
            self.forward_block_references[name].append(label)
        return self.blocks[name][0]

    def parse_optional_successor(self) -> Block | None:
        if peek(self).kind is not MLIRTokenKind.CARET_IDENT:
            return None
        return self._block(take(self).span)
