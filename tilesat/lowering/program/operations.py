"""The op for one node, on given operands."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    NoneAttr,
    TensorType,
    VectorType,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from tilesat.egraph.program import flags
from tilesat.egraph.program.nodes import Tables
from tilesat.egraph.program.places import TRANSFERS, Place, is_plain
from tilesat.extract.program.problem import Node
from tilesat.ir.build import make
from tilesat.rules.forms import captured
from tilesat.rules.literals import literal_attribute


def like(
    origin: Operation,
    operands: Sequence[SSAValue],
    result_types: Sequence[Attribute] | None = None,
    regions: Sequence[Region] = (),
) -> Operation:
    """`origin` with other operands and regions."""
    op = origin.create(
        operands=operands,
        result_types=origin.result_types if result_types is None else result_types,
        properties=origin.properties,
        attributes=origin.attributes,
        location=origin.location,
        successors=origin.successors,
        regions=regions,
    )
    if result_types is None:
        name_like(op.results, origin.results)
    return op


def name_like(values: Sequence[SSAValue], originals: Sequence[SSAValue]) -> None:
    for value, original in zip(values, originals, strict=True):
        if original.name_hint is not None:
            value.name_hint = original.name_hint


def copy(origin: Operation, values: Sequence[SSAValue], captures: Sequence[SSAValue]) -> Operation:
    """A copy with its regions. `values` stand for its operands and then for `captures`."""
    count = len(origin.operands)
    if not origin.regions:
        return like(origin, values)
    op = origin.clone(dict(zip(captures, values[count:], strict=True)))
    op.operands = values[:count]
    return op


def constant(type: Attribute, bits: int) -> Operation:
    return make("arith.constant", [], [type], {"value": literal_attribute(type, bits)})


def has_stand_in(type: Attribute) -> bool:
    """Whether there is a cheap value to give when a guarded op does not run."""
    return is_plain(type) or (isinstance(type, TensorType) and isinstance(type.encoding, NoneAttr))


def empty(type: TensorType, zero: SSAValue) -> Operation:
    return make("tensor.empty", [[zero] * type.get_shape().count(DYNAMIC_INDEX)], [type])


def computation(node: Node, operands: Sequence[SSAValue], tables: Tables) -> Operation:
    """The op of an Un, Bin, Div, Select or Op."""
    row, origin = node.detail.row, node.detail.origin
    if node.op == "Op":
        origin = origin or tables.ops[row[0]]
        if origin.regions:
            return copy(origin, operands, captured(origin))
    if origin is not None:
        return like(origin, operands)
    if node.op == "Select":
        return make("arith.select", operands)
    name, properties = flags.properties(row[0], row[2])
    return make(name, operands, [tables.types[row[1]]], properties)


def access(
    name: str, place: Place, operands: Sequence[SSAValue], padding: SSAValue | None = None
) -> Operation:
    """The reader or a writer of a place. `operands` are any value, the container, the indices."""
    first = len(operands) - sum(place.groups)
    groups: list[Any] = list(operands[:first])
    for size in place.groups:
        groups.append(operands[first : first + size])
        first += size
    if name == TRANSFERS.reader:
        groups.append(padding)
    if name == place.pair.reader:
        types = [place.type]
    else:
        is_value = isinstance(operands[1].type, TensorType | VectorType)
        types = [operands[1].type] if is_value and name == place.pair.writer else []
    return make(name, groups, types, dict(place.properties))


def branch(condition: SSAValue, ops: list[Operation], *yields: Sequence[SSAValue]) -> Operation:
    """An `scf.if` around `ops`, given what each of its regions yields."""
    then, otherwise = yields
    regions = [Region(Block([*ops, make("scf.yield", [then])])), Region()]
    if then:
        regions[1].add_block(Block([make("scf.yield", [otherwise])]))
    op = make("scf.if", [condition], [value.type for value in then], regions=regions)
    op.location = ops[-1].location
    name_like(op.results, then)
    return op
