"""A function's arguments and results, as a caller from outside MLIR sees them."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerType, ModuleOp, Signedness, VectorType
from xdsl.ir import Attribute, Operation

from tilesat.native.dlpack import bfloat16
from tilesat.native.emitter import unsupported
from tilesat.native.lifetimes import may_write
from tilesat.native.ops.functions import signature
from tilesat.native.parameters import Parameter
from tilesat.native.translation import is_unaliased, symbols
from tilesat.native.types import (
    Unsupported,
    element_of,
    has_layout,
    is_buffer,
    is_tensor,
    layout_of,
    llvm_type,
    shape_of,
)
from tilesat.options import Options

_DTYPES = {
    "half": "float16", "float": "float32", "double": "float64",
    "i1": "bool", "i8": "int8", "i16": "int16", "i32": "int32", "i64": "int64",
}  # fmt: skip


def dtype_of(type: Attribute) -> np.dtype[Any]:
    if llvm_type(type) == "bfloat":
        return bfloat16()
    name = _DTYPES.get(llvm_type(type))
    if name is None:
        raise Unsupported(f"NumPy has no {type}; wrap the function in one that converts it")
    is_unsigned = isinstance(type, IntegerType) and type.signedness.data == Signedness.UNSIGNED
    return np.dtype(f"u{name}" if is_unsigned and name != "bool" else name)


def _parameter(type: Attribute, written: bool = False) -> Parameter:
    if isinstance(type, VectorType):  # to the caller, it is a small tensor
        return Parameter("tensor", shape_of(type), dtype_of(type.element_type))
    dtype = dtype_of(element_of(type))
    if not is_buffer(type):
        return Parameter("scalar", (), dtype)
    if is_tensor(type):
        return Parameter("tensor", shape_of(type), dtype)
    strides = layout_of(type)[1] if has_layout(type) else None
    return Parameter("memref", shape_of(type), dtype, strides, written)


def describe(
    module: ModuleOp, function: Operation
) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
    functions = symbols(module, "func.func")
    try:
        parameters = tuple(
            _parameter(argument.type, is_buffer(argument.type) and may_write(argument, functions))
            for argument in function.regions[0].blocks[0].args
        )
        return parameters, tuple(map(_parameter, signature(function)[1]))
    except Unsupported as cause:
        raise unsupported(function, cause) from None


def pairs_apart(
    function: Operation, parameters: Sequence[Parameter], options: Options
) -> list[tuple[int, int]]:
    """The pairs of arguments that the code assumes do not overlap."""
    arrays = [n for n, parameter in enumerate(parameters) if parameter.kind != "scalar"]
    return [
        pair
        for pair in combinations(arrays, 2)
        if any(parameters[n].written for n in pair)
        and any(is_unaliased(function, n, options) for n in pair)
    ]
