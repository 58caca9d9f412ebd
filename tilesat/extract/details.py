"""What a user's `cost` is told about an op, as plain Python values."""

from collections.abc import Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    FloatAttr,
    IntegerAttr,
    ShapedType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
)
from xdsl.ir import Attribute, Operation

from tilesat.ir.constants import to_array
from tilesat.ir.shapes import element_type, shape
from tilesat.rules.equations import PREDICATES
from tilesat.rules.forms import FLAGS, flag_names, type_before_casts


def of(op: Operation) -> dict[str, Any]:
    operands = [type_before_casts(value) for value in op.operands]
    results = op.result_types
    if len(results) == 1 and (user := op.results[0].get_user_of_unique_use()) is not None:
        results = user.result_types if user.name == "tensor.cast" else results
    return describe(op.name, op.properties | op.attributes, operands, results)


def blank() -> dict[str, Any]:
    return describe("", {}, (), ())


def describe(
    name: str,
    attributes: Mapping[str, Attribute],
    operands: Sequence[Attribute],
    results: Sequence[Attribute],
) -> dict[str, Any]:
    """`operands` and `results` are types. A scalar has the shape `()`, and a `?` is None."""
    plain = {key: _plain(value) for key, value in attributes.items() if key not in FLAGS}
    plain.pop("operandSegmentSizes", None)
    if name in PREDICATES:
        plain["predicate"] = PREDICATES[name][plain["predicate"]]
    return {
        "attributes": plain,
        "flags": sorted(flag_names(attributes)),
        "shapes": [_shape(type) for type in operands],
        "result_shapes": [_shape(type) for type in results],
        "type": str(element_type([*results, *operands][0])) if results or operands else "",
    }


def _shape(type: Attribute) -> tuple[int | None, ...]:
    return shape(type) if isinstance(type, ShapedType) else ()


def _plain(attribute: Attribute) -> Any:
    match attribute:
        case IntegerAttr() | FloatAttr():
            return attribute.value.data
        case StringAttr():
            return attribute.data
        case SymbolRefAttr():
            return attribute.string_value()
        case UnitAttr():
            return True
        case ArrayAttr():
            return [_plain(item) for item in attribute.data]
        case DenseArrayBase():
            return list(attribute.get_values())
    array = to_array(attribute)
    return str(attribute) if array is None else array
