"""The C header of an object file. It is valid C99 and C++, and several can be included at once."""

import re
from collections.abc import Mapping

from xdsl.dialects.builtin import IntegerType, Signedness, VectorType
from xdsl.ir import Attribute, Operation

from tilesat.native.c_interface import is_array, is_returned
from tilesat.native.machine import Machine
from tilesat.native.ops.functions import signature
from tilesat.native.translation import is_unaliased
from tilesat.native.types import bits, element_of, llvm_type, shape_of, stored_type
from tilesat.options import Options
from tilesat.version import VERSION

_FLOATS = {"half": "_Float16", "bfloat": "__bf16", "float": "float", "double": "double"}


def header(functions: Mapping[str, Operation], options: Options, machine: Machine) -> str:
    """`functions` has the function behind each symbol."""
    arrays = {
        _descriptor_name(type): type
        for function in functions.values()
        for types in signature(function)
        for type in filter(is_array, types)
    }
    parts = [
        f"/* Written by tilesat {VERSION}, for {machine.cpu} on {machine.triple}.\n"
        "   Link with -lm -pthread. Offsets and strides count elements.\n"
        "   Pass the `allocated` pointer of each array in the results to free(). */",
        "#pragma once\n#include <stdbool.h>\n#include <stdint.h>",
        '#ifdef __cplusplus\nextern "C" {\n#endif',
        *(_descriptor(name, type) for name, type in arrays.items()),
        *(_prototype(symbol, function, options) for symbol, function in functions.items()),
        "#ifdef __cplusplus\n}\n#endif",
    ]
    return "\n\n".join(parts) + "\n"


def _element(type: Attribute) -> Attribute:
    element = element_of(type)
    return element.element_type if isinstance(element, VectorType) else element


def _scalar(type: Attribute) -> str:
    name = llvm_type(type)
    if name in _FLOATS or name == "i1":
        return _FLOATS.get(name, "bool")
    is_unsigned = isinstance(type, IntegerType) and type.signedness.data == Signedness.UNSIGNED
    width = bits(stored_type(name))
    return f"{'__' * (width > 64)}{'u' * is_unsigned}int{width}_t"


def _descriptor_name(type: Attribute) -> str:
    return f"tilesat_memref_{len(shape_of(type))}d_{_element(type)}"


def _descriptor(name: str, type: Attribute) -> str:
    rank, element = len(shape_of(type)), _scalar(_element(type))
    if llvm_type(_element(type)) in ("half", "bfloat"):  # many compilers lack these types
        element = "uint16_t"
    numbers = f"  int64_t sizes[{rank}];\n  int64_t strides[{rank}];\n" * (rank > 0)
    return (
        f"#ifndef {name.upper()}\n#define {name.upper()}\n"
        f"typedef struct {{\n  {element} *allocated;\n  {element} *aligned;\n  int64_t offset;\n"
        f"{numbers}}} {name};\n#endif"
    )


def _field(type: Attribute) -> str:
    return _descriptor_name(type) if is_array(type) else _scalar(type)


def _prototype(symbol: str, function: Operation, options: Options) -> str:
    inputs, outputs = signature(function)
    lines = [f"arg{n}: {type}" for n, type in enumerate(inputs)]
    lines += [f"result{n}: {type}" for n, type in enumerate(outputs)]
    arrays = [n for n, type in enumerate(inputs) if is_array(type)]
    if len(arrays) > 1 and any(is_unaliased(function, n, options) for n in arrays):
        lines.append("An array that it writes must not overlap another argument.")
    # A type may hold a user's string, which must not end the comment.
    safe = [re.sub(r"[^ -~]|[*\\]|(?<=\?)\?", "_", line) for line in lines]
    text = "/* " + "\n   ".join(safe) + " */\n" if safe else ""
    parameters = [f"{_field(t)} {'*' * is_array(t)}arg{n}" for n, t in enumerate(inputs)]
    if len(outputs) > 1:
        struct = f"tilesat_{symbol.removeprefix('_mlir_ciface_')}_results"
        fields = "".join(f"  {_field(type)} result{n};\n" for n, type in enumerate(outputs))
        text = f"typedef struct {{\n{fields}}} {struct};\n\n{text}"
        parameters.insert(0, f"{struct} *results")
    elif outputs and not is_returned(outputs):
        parameters.insert(0, f"{_field(outputs[0])} *result0")
    returned = _scalar(outputs[0]) if is_returned(outputs) else "void"
    return f"{text}{returned} {symbol}({', '.join(parameters) or 'void'});"
