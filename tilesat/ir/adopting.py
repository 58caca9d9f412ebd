"""Copying a user's xDSL module into our op classes, without a trip through text."""

from xdsl.dialect_interfaces.op_asm import OpAsmDialectInterface
from xdsl.dialects.builtin import Builtin, DenseResourceAttr, ModuleOp, StringAttr, UnregisteredOp
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.utils.exceptions import VerifyException

from tilesat.ir.constants import Resource
from tilesat.ir.limits import MAX_NESTING, MAX_OPS
from tilesat.ir.location import error_at
from tilesat.ir.ops.catalog import DEFINITIONS


def adopt(module: ModuleOp, allow_unregistered: bool) -> ModuleOp:
    """A copy that shares only attributes, which are immutable, with `module`."""
    values: dict[SSAValue, SSAValue] = {}
    blocks: dict[Block, Block] = {}
    pairs: list[tuple[Operation, Operation]] = []

    def copy_op(op: Operation, depth: int) -> Operation:
        if depth > MAX_NESTING or len(pairs) >= MAX_OPS:
            raise error_at(op, f"a module may have {MAX_OPS:,} ops, nested {MAX_NESTING} deep")
        if isinstance(op, UnregisteredOp) and not allow_unregistered:
            raise error_at(op, "unknown op; to keep it as it is, pass allow_unregistered=True")
        definition = DEFINITIONS.get(op.name)
        copy = (definition.op_class if definition else type(op)).create(
            result_types=op.result_types,
            properties={key: _with_data(value) for key, value in op.properties.items()},
            attributes={key: _with_data(value) for key, value in op.attributes.items()},
            location=op.location,
            regions=[copy_region(region, depth + 1) for region in op.regions],
        )
        for old, new in zip(op.results, copy.results, strict=True):
            values[old], new.name_hint = new, old.name_hint
        pairs.append((op, copy))
        return copy

    def copy_region(region: Region, depth: int) -> Region:
        for block in region.blocks:
            # A list: Python 3.12 has a small fixed limit on recursion through generators.
            blocks[block] = copy = Block([copy_op(op, depth) for op in block.ops])
            copy.name_hint = block.name_hint
            for old in block.args:
                values[old] = copy.insert_arg(old.type, old.index, old.location)
                values[old].name_hint = old.name_hint
        return Region(blocks[block] for block in region.blocks)

    adopted = copy_op(module, 0)
    for op, copy in pairs:
        if not all(v in values for v in op.operands) or not all(b in blocks for b in op.successors):
            raise error_at(op, "uses a value or a block from outside the module")
        copy.operands = [values[operand] for operand in op.operands]
        copy.successors = [blocks[successor] for successor in op.successors]
    for op, copy in pairs:
        if definition := DEFINITIONS.get(op.name):
            try:
                definition.complete(copy, from_xdsl=type(op) is not definition.op_class)
            except VerifyException as error:
                raise error_at(op, str(error)) from None
    assert isinstance(adopted, ModuleOp)
    return adopted


def _with_data(attribute: Attribute) -> Attribute:
    """xDSL keeps the data of every `dense_resource` in one global table; we keep it at hand."""
    if not isinstance(attribute, DenseResourceAttr):
        return attribute
    name, table = attribute.resource_handle.data, Builtin.get_interface(OpAsmDialectInterface)
    if isinstance(name, Resource) or table is None:
        return attribute
    resource = Resource(name)
    if text := table.lookup(name):
        resource.blob = bytes.fromhex(text.removeprefix("0x"))
    return DenseResourceAttr(StringAttr(resource), attribute.type)
