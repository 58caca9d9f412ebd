"""A module to LLVM IR: entry points that take NumPy's memory, and all that they call.

Python calls `RUN` with one array of 64-bit words: the arguments, and then room for the results.
A scalar is its bits. An array argument is the address of its first element, its sizes and its
strides; a result is the same, after its owner.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, Operation

from tilesat.native import buffers, ops, ownership  # noqa: F401 (`ops` fills the table)
from tilesat.native.buffers import Buffer, Lowered
from tilesat.native.code import CALL, Code, Unit, Value, commas, lane_type, lanes, symbol
from tilesat.native.emitter import Emitter, Program, unsupported
from tilesat.native.lifetimes import may_write
from tilesat.native.ops.functions import RESULTS, define_callee, is_noalias, run_function, signature
from tilesat.native.parameters import RUN
from tilesat.native.types import (
    Unsupported,
    attribute,
    bits,
    element_of,
    has_layout,
    is_buffer,
    is_tensor,
    llvm_type,
    shape_of,
)
from tilesat.options import Options


def symbols(module: ModuleOp, kind: str) -> dict[str, Operation]:
    """The ops of one kind at the top of the module, by name."""
    return {attribute(op, "sym_name").data: op for op in module.ops if op.name == kind}


Wrapper = Callable[[Code, Operation, Sequence[Value]], None]
"""Defines the function through which an entry is called, given the entry's parameters."""


def translate(
    module: ModuleOp, entries: Sequence[str], options: Options, wrap: Wrapper, is_standalone: bool
) -> Unit:
    """A unit that `is_standalone` holds all its constants in its text."""
    functions = symbols(module, "func.func")
    written = {
        attribute(op, "name").string_value()
        for op in module.walk()
        if op.name == "memref.get_global" and may_write(op.results[0], functions)
    }
    unit = Unit(is_standalone)
    program = Program(options, functions, symbols(module, "memref.global"), unit, written)
    function: Operation = module
    try:
        for name in entries:
            function = program.functions[name]
            wrap(Code(unit), function, _define_entry(Emitter(program, function), name))
        for name in program.called:
            function = program.functions[name]
            define_callee(Emitter(program, function), name)
    except Unsupported as cause:
        raise unsupported(function, cause) from None
    return program.unit


def is_unaliased(function: Operation, position: int, options: Options) -> bool:
    """Whether nothing writes to an argument's memory, but through that argument."""
    is_value = is_tensor(signature(function)[0][position])
    return is_value or options.noalias or is_noalias(function, position)


def _define_entry(e: Emitter, name: str) -> list[Value]:
    code, function = e.code, e.op
    inputs, outputs = signature(function)
    parameters: list[Value] = []
    arguments = [_argument(code, type, parameters) for type in inputs]
    for position, argument in enumerate(arguments):
        if isinstance(argument, Buffer) and is_unaliased(function, position, e.program.options):
            code.distinct.add(argument.origin)
    arguments = [
        buffers.conform(code, argument, type) if isinstance(argument, Buffer) else argument
        for argument, type in zip(arguments, inputs, strict=True)
    ]
    results = zip(run_function(e, function, arguments), outputs, strict=True)
    code.write_record(RESULTS, [word for pair in results for word in _result_words(e, *pair)])
    code.do("ret i32 0")
    listed = map(code.parameter, [CALL, RESULTS, *parameters])
    # Were it inlined, LLVM would forget much of what `noalias` says.
    code.define(symbol(f"entry.{name}"), listed, "internal", "noinline")
    return parameters


def _argument(code: Code, type: Attribute, parameters: list[Value]) -> Lowered:
    """Adds the parameters for one argument, and returns its value."""
    element = llvm_type(element_of(type))
    if not is_buffer(type) and not lanes(element):
        parameters.append(code.register(element))
        return parameters[-1]
    shape = shape_of(type)
    data = code.register("ptr")
    sizes, strides = (tuple(code.register("i64") for _ in shape) for _ in range(2))
    parameters += [data, *sizes, *strides]
    if not is_buffer(type):  # a vector, which is passed as an array
        return buffers.load(
            code, buffers.contiguous(code, lane_type(element), data, ()), (), element
        )
    known = [size if fixed is None else fixed for size, fixed in zip(sizes, shape, strict=True)]
    buffer = buffers.contiguous(code, element, data, known)
    return replace(buffer, strides=strides) if has_layout(type) else buffer


def _result_words(e: Emitter, result: Lowered, type: Attribute) -> list[Value]:
    code = e.code
    if isinstance(result, Value) and lanes(result.type):
        array = e.allocate(lane_type(result.type), e.sizes(type, ()))
        buffers.store(code, result, array, [0] * len(array.sizes))
        result = array
    if isinstance(result, Value):
        if bits(result.type) > 64:  # only a C interface comes here
            return [result]
        return [code.cast("zext", code.cast("bitcast", result, f"i{bits(result.type)}"), "i64")]
    negative = code.any(code.compare("slt", size, 0) for size in result.sizes)
    e.fail_if(negative, "a result has a negative size")
    if is_tensor(type):  # the caller gets an array of its own
        reasons = [buffers.is_shared(code, result), buffers.has_gaps(code, result)]
        result = ownership.moved_if(e, reasons, result)
    return [result.owner, buffers.address(code, result), *result.sizes, *result.strides]


def call_entry(
    code: Code, function: Operation, results: Value, arguments: Sequence[Value]
) -> Value:
    """Returns the status. A call that fails leaves nothing allocated."""
    name = attribute(function, "sym_name").data
    ring = code.slot("[2 x ptr]")
    code.call("void", "tilesat_begin", ring)
    status = code.let(
        "i32", f"call i32 {symbol(f'entry.{name}')}({commas([ring, results, *arguments])})"
    )
    code.call("void", "tilesat_end", ring, status)
    return status


def define_run(code: Code, function: Operation, parameters: Sequence[Value]) -> None:
    words, arguments = code.register("ptr"), []
    for position, parameter in enumerate(parameters):
        word = code.let("ptr", f"getelementptr i64, {words}, i64 {position}")
        arguments.append(code.load(parameter.type, word))
    results = code.let("ptr", f"getelementptr i64, {words}, i64 {len(parameters)}")
    code.do(f"ret {call_entry(code, function, results, arguments)}")
    code.define(f"@{RUN}", [words], "external")
