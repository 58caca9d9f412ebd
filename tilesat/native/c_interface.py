"""Entry points that follow MLIR's `_mlir_ciface_` convention.

An array is passed as a pointer to its descriptor: the pointer to free, the aligned pointer, the
offset, the sizes and the strides. One scalar result is returned. Any other results are written to
a struct, to which the first parameter points.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice

from xdsl.dialects.builtin import VectorType
from xdsl.ir import Attribute, Operation

from tilesat.ir.location import error_at
from tilesat.native.code import Code, Unit, Value, commas, index, lane_type
from tilesat.native.ops.functions import signature
from tilesat.native.translation import call_entry
from tilesat.native.types import (
    attribute,
    bits,
    byte_size,
    element_of,
    has_layout,
    is_buffer,
    layout_of,
    llvm_type,
    shape_of,
    stored_type,
)

_MESSAGES = "@tilesat.messages"


def is_array(type: Attribute) -> bool:
    return is_buffer(type) or isinstance(type, VectorType)


def is_returned(results: Sequence[Attribute]) -> bool:
    """Whether the results are the C function's value, and so need no struct."""
    return len(results) == 1 and not is_array(results[0])


class CInterface:
    def __init__(self) -> None:
        self.symbols: dict[str, Operation] = {}  # the function behind each

    def define(self, code: Code, function: Operation, _: Sequence[Value]) -> None:
        """Two functions: one that checks, calls and returns a status, and the one for C."""
        name, (inputs, outputs) = self._symbol(function), signature(function)
        out, *given = (code.register(type) for type in ["ptr", *map(_passed_as, inputs)])
        arguments = [
            word
            for position, (value, type) in enumerate(zip(given, inputs, strict=True))
            for word in (_opened(code, function, position, value) if is_array(type) else [value])
        ]
        types = [word for type in outputs for word in _result_words(type)]
        record = code.slot(f"{{{commas(types)}}}")
        code.pass_on(call_entry(code, function, record, arguments))
        words = iter(code.read_record(record, types))
        code.write_record(out, [_result(code, type, words) for type in outputs])
        code.do("ret i32 0")
        code.define(f"@{name}.checked", [out, *given], "internal")
        _define_outer(code.unit, name, given, outputs)

    def finish(self, unit: Unit) -> None:
        """Adds the message of each status, once all the code is there."""
        texts = ["", *map(str, unit.failures)]
        for status, text in enumerate(texts):
            data = text.encode("utf-8", "backslashreplace") + b"\0"
            escaped = "\\" + data.hex("\\")
            constant = f'private constant [{len(data)} x i8] c"{escaped}"'
            unit.definitions.append(f"{_MESSAGES}.{status} = {constant}")
        listed = commas(f"ptr {_MESSAGES}.{status}" for status in range(len(texts)))
        unit.definitions.append(f"{_MESSAGES} = private constant [{len(texts)} x ptr] [{listed}]")

    def _symbol(self, function: Operation) -> str:
        """What C cannot have in a name becomes an underscore."""
        plain = re.sub(r"\W", "_", attribute(function, "sym_name").data, flags=re.ASCII)
        names = (f"_mlir_ciface_{plain}" + (f"_{n}" if n > 1 else "") for n in count(1))
        name = next(name for name in names if name not in self.symbols)
        self.symbols[name] = function
        return name


def _passed_as(type: Attribute) -> str:
    return "ptr" if is_array(type) else llvm_type(type)


def _element(type: Attribute) -> str:
    element = llvm_type(element_of(type))
    return element if is_buffer(type) else lane_type(element)


def _opened(code: Code, function: Operation, position: int, descriptor: Value) -> list[Value]:
    """The first element, sizes and strides of an argument, which must be those of its type."""
    type = signature(function)[0][position]
    shape = shape_of(type)
    _, aligned, offset, *numbers = code.read_record(
        descriptor, ["ptr", "ptr", *["i64"] * (1 + 2 * len(shape))]
    )
    sizes, strides = numbers[: len(shape)], numbers[len(shape) :]
    wanted: Sequence[Value | int | None] = [code.product(sizes[d + 1 :]) for d in range(len(shape))]
    if has_layout(type):
        wanted = layout_of(type)[1]
    wrong_size = code.any(
        code.compare("slt", size, 0) if fixed is None else code.compare("ne", size, fixed)
        for size, fixed in zip(sizes, shape, strict=True)
    )
    code.fail_if(
        wrong_size, error_at(function, f"the sizes of argument {position} do not fit {type}")
    )
    with code.when(code.compare("ne", code.product(sizes), 0)):
        wrong_stride = code.any(
            code.binary("and", code.compare("sgt", size, 1), code.compare("ne", stride, want))
            for size, stride, want in zip(sizes, strides, wanted, strict=True)
            if want is not None
        )
        cause = f"the strides of argument {position} do not fit {type}"
        code.fail_if(wrong_stride, error_at(function, cause))
    distance = code.multiply(offset, byte_size(_element(type)))
    return [code.let("ptr", f"getelementptr i8, {aligned}, {distance}"), *numbers]


def _result_words(type: Attribute) -> list[str]:
    """What an entry writes for one result."""
    if is_array(type):
        return ["ptr", "ptr", *["i64"] * 2 * len(shape_of(type))]
    return [llvm_type(type) if bits(llvm_type(type)) > 64 else "i64"]


def _result(code: Code, type: Attribute, words: Iterator[Value]) -> Value:
    """One field of the struct of results."""
    if not is_array(type):
        scalar = llvm_type(type)
        stored, word = stored_type(scalar), next(words)
        number = code.cast("trunc", word, f"i{bits(scalar)}") if word.type == "i64" else word
        number = code.cast("zext" if scalar == "i1" else "sext", number, f"i{bits(stored)}")
        return code.cast("bitcast", number, stored)
    owner, first, *numbers = islice(words, 2 + 2 * len(shape_of(type)))
    offset = (layout_of(type)[0] or 0) if has_layout(type) else 0  # code from MLIR assumes it
    aligned = code.let(
        "ptr", f"getelementptr i8, {first}, i64 {-offset * byte_size(_element(type))}"
    )
    return _struct(
        code, [code.call("ptr", "tilesat_hand_over", owner), aligned, index(offset), *numbers]
    )


def _struct(code: Code, fields: Sequence[Value]) -> Value:
    whole = Value(f"{{{commas(field.type for field in fields)}}}", "poison")
    for position, field in enumerate(fields):
        whole = code.let(whole.type, f"insertvalue {whole}, {field}, {position}")
    return whole


def _define_outer(
    unit: Unit, name: str, given: Iterable[Value], outputs: Sequence[Attribute]
) -> None:
    returned = stored_type(llvm_type(outputs[0])) if is_returned(outputs) else "void"
    has_struct = outputs and not is_returned(outputs)
    room = "" if has_struct else "%out = alloca i128"
    ending = (
        "ret void" if returned == "void" else f"%r = load {returned}, ptr %out\nret {returned} %r"
    )
    unit.declarations["tilesat_start"] = "declare void @tilesat_start()"
    unit.declarations["tilesat_fail"] = "declare void @tilesat_fail(ptr)"
    unit.definitions.append(f"""
    define {returned} @{name}({commas([*["ptr %out"] * bool(has_struct), *given])}) nounwind {{
      {room}
      call void @tilesat_start()
      %status = call i32 @{name}.checked({commas(["ptr %out", *given])})
      %failed = icmp ne i32 %status, 0
      br i1 %failed, label %fail, label %done
    fail:
      %place = getelementptr ptr, ptr {_MESSAGES}, i32 %status
      %message = load ptr, ptr %place
      call void @tilesat_fail(ptr %message)
      unreachable
    done:
      {ending}
    }}""")
