"""The `tm_tensor` ops, which torch-mlir leaves beside linalg."""

from dataclasses import replace

from xdsl.dialects.builtin import AnyFloat, FloatAttr, IntegerAttr, IntegerType, TensorType, i1, i32
from xdsl.ir import Attribute

from tilesat.ir.ops.checks import check_body, check_dimensions, check_types
from tilesat.ir.ops.definition import ONE_BLOCK, Check, Definition
from tilesat.ir.ops.fields import Fields, require
from tilesat.ir.ops.properties import BOOLEAN, I64, I64_ARRAY, Property, optional
from tilesat.ir.ops.regions import terminator
from tilesat.ir.ops.types import TENSOR, TENSOR_OR_MEMREF, instance
from tilesat.ir.shapes import agree, element_type, shape

_OPERANDS = "(? ins({inputs} : {inputs:type})?) outs({outputs} : {outputs:type})"
_RESULTS = "(? -> {results:type}?)"


def _elements(op: Fields, name: str) -> list[Attribute]:
    return [element_type(type) for type in op.types(name)]


def _counts(op: Fields, inputs: tuple[int, ...], outputs: int) -> None:
    require(len(op["inputs"]) in inputs, "cannot have {} inputs", len(op["inputs"]))
    require(len(op["outputs"]) == outputs, "cannot have {} outputs", len(op["outputs"]))
    tensors = [type for type in op.types("outputs") if isinstance(type, TensorType)]
    check_types("its results", op.types("results"), tensors)


def _dimension(op: Fields) -> int:
    dimension: int = op.property("dimension").value.data
    check_dimensions("dimension", [dimension], len(shape(op.type("outputs"))))
    return dimension


def _fit(one: Attribute, other: Attribute, without: int | None = None) -> None:
    a, b = ([n for at, n in enumerate(shape(t)) if at != without] for t in (one, other))
    require(len(shape(one)) == len(shape(other)) and agree(a, b), "{} does not fit {}", one, other)


def _check_scan(op: Fields) -> None:
    _counts(op, (1,), 2)
    at, (element,), (output, total) = _dimension(op), _elements(op, "inputs"), op.types("outputs")
    _fit(op.type("inputs"), output)
    rest = shape(output)[:at] + shape(output)[at + 1 :]
    require(agree(rest, shape(total)), "its accumulator must have the shape {}", rest)
    check_types("the elements of its outputs", _elements(op, "outputs"), [element] * 2)
    check_body(op.block(), [element] * 2, [element])


def _check_scatter(op: Fields) -> None:
    _counts(op, (2,), 1)
    (updates, indices), whole = map(shape, op.types("inputs")), shape(op.type("outputs"))
    (element, index), dimensions = _elements(op, "inputs"), op.integers("dimension_map")
    require(isinstance(index, IntegerType), "its indices must be integers")
    require(indices[1:] == (len(dimensions),), "needs rows of {} indices", len(dimensions))
    require(updates and agree(updates[:1], indices[:1]), "needs a row of indices for each update")
    check_dimensions("dimension_map", dimensions, len(whole))
    first = len(whole) - len(updates) + 1
    is_covered = first >= 0 and {*range(first)} <= {*dimensions}
    require(is_covered, "its indices and updates must cover the dimensions of its output")
    check_types("the elements of its output", _elements(op, "outputs"), [element])
    check_body(op.block(), [element] * 2, [element])


def _check_sort(op: Fields) -> None:
    _counts(op, (0,), max(1, len(op["outputs"])))
    _dimension(op)
    for type in op.types("outputs"):
        _fit(type, op.type("outputs"))
    check_body(op.block(), [each for each in _elements(op, "outputs") for _ in range(2)], [i1])


def _check_topk(op: Fields) -> None:
    _counts(op, (1, 2), 2)
    (element, *index), (values, indices) = _elements(op, "inputs"), op.types("outputs")
    _fit(op.type("inputs"), op.types("inputs")[-1])
    _fit(op.type("inputs"), values, without=_dimension(op))
    _fit(values, indices)
    check_types(
        "the elements of its outputs", _elements(op, "outputs"), [element, *(index or [i32])]
    )
    require(isinstance(element_type(indices), IntegerType), "its indices must be integers")
    check_body(op.block(), [element] * 2, [i1])


def _check_attention(op: Fields) -> None:
    _counts(op, (3, 4), 1)
    types = [*op.types("outputs"), *op.types("inputs")]
    out, query, key, value, *masks = shapes = [shape(type) for type in types]
    require(len(out) > 1 and len({*map(len, shapes)}) == 1, "needs one rank, of 2 or more")
    batch = query[:-2]
    expected = [
        (*batch, query[-2], value[-1]),
        query,
        (*batch, key[-2], query[-1]),
        (*batch, key[-2], value[-1]),
        *[(*batch, query[-2], key[-2])] * len(masks),
    ]
    for type, sizes in zip(types, expected, strict=True):
        require(agree(shape(type), sizes), "{} must have the shape {}", type, sizes)
    for number, element in enumerate(map(element_type, types)):
        is_fit = isinstance(element, AnyFloat) or (number == 4 and element == i1)
        require(is_fit, "cannot have elements of type {}", element)


def _looping(name: str, head: str, check: Check, **properties: Property) -> Definition:
    return Definition(
        f"tm_tensor.{name}",
        f"{head}{_OPERANDS} {{region}}{_RESULTS}",
        {"inputs*": TENSOR_OR_MEMREF, "outputs*": TENSOR_OR_MEMREF},
        {"results*": TENSOR},
        properties,
        [check],
        {"region": ONE_BLOCK},
        "tm_tensor.yield",
    )


OPS = [
    _looping(
        "scan",
        " dimension({dimension}) inclusive({inclusive}){attrs}",
        _check_scan,
        dimension=I64,
        inclusive=BOOLEAN,
    ),
    _looping(
        "scatter",
        "{attrs} unique_indices({unique_indices})",
        _check_scatter,
        dimension_map=I64_ARRAY,
        unique_indices=replace(BOOLEAN, default=IntegerAttr(-1, i1)),
    ),
    _looping("sort", "{attrs} dimension({dimension})", _check_sort, dimension=I64),
    _looping("topk", "{attrs} dimension({dimension})", _check_topk, dimension=I64),
    Definition(
        "tm_tensor.attention",
        f"{{attrs}}{_OPERANDS}{_RESULTS}",
        {"inputs*": TENSOR, "outputs*": TENSOR},
        {"results*": TENSOR},
        {"scale": optional(Property(instance("a float", FloatAttr)))},
        [_check_attention],
    ),
    terminator("tm_tensor.yield", "tm_tensor"),
]
