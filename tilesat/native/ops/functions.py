"""Functions and calls.

A function takes the call's ring, a record for its results, the base of the stack, and the open
parts of its arguments. A reference comes with each buffer that goes in or out, except for a
memref that the callee only borrows: the caller holds that one for the length of the call.
"""

import time
from collections.abc import Iterable, Sequence

from xdsl.dialects.builtin import f64
from xdsl.ir import Attribute, Operation

from tilesat.native.buffers import Buffer, Form, Lowered
from tilesat.native.code import CALL, NULL, Code, Value, commas, symbol
from tilesat.native.emitter import Emitter, lowers
from tilesat.native.ops.control import run_region
from tilesat.native.types import Unsupported, attribute, is_tensor

RESULTS = Value("ptr", "%results")
_STACK_LIMIT = 4 << 20  # half of what a thread usually has


def signature(function: Operation) -> tuple[Sequence[Attribute], Sequence[Attribute]]:
    type = attribute(function, "function_type")
    return type.inputs.data, type.outputs.data


def is_noalias(function: Operation, position: int) -> bool:
    attributes = attribute(function, "arg_attrs")
    return attributes is not None and "llvm.noalias" in attributes.data[position].data


def _split_all(forms: Iterable[Form], values: Sequence[Lowered]) -> list[Value]:
    return [part for form, value in zip(forms, values, strict=True) for part in form.split(value)]


def run_function(e: Emitter, function: Operation, arguments: Sequence[Lowered]) -> list[Lowered]:
    for argument in arguments:
        if isinstance(argument, Buffer):
            e.argument_sizes.update(size for size in argument.sizes if size.known is None)
    return run_region(e, function.regions[0], arguments)


def _parameter_forms(e: Emitter, function: Operation) -> list[Form]:
    borrowed = e.program.lifetimes.borrowed(function)
    arguments = function.regions[0].blocks[0].args
    return [Form(argument.type, has_owner=argument not in borrowed) for argument in arguments]


def define_callee(e: Emitter, name: str) -> None:
    code, function = e.code, e.op
    inputs, outputs = signature(function)
    e.program.begun.add(name)
    code.stack_base = code.register("ptr")
    forms = _parameter_forms(e, function)
    arguments = [form.join(map(code.register, form.types)) for form in forms]
    for position, argument in enumerate(arguments):
        if (
            isinstance(argument, Buffer)
            and not is_tensor(inputs[position])
            and is_noalias(function, position)
        ):
            code.distinct.add(argument.origin)
    results = run_function(e, function, arguments)
    code.write_record(RESULTS, _split_all(map(Form, outputs), results))
    code.do("ret i32 0")
    parameters = [CALL, RESULTS, code.stack_base, *_split_all(forms, arguments)]
    flags = _inlining(function)
    code.define(symbol(f"func.{name}"), map(code.parameter, parameters), "internal", flags)


def _inlining(op: Operation) -> str:
    """For a function or a call."""
    return "" if attribute(op, "no_inline") is None else "noinline"


def _check_depth(e: Emitter) -> None:
    code = e.code
    top = code.call("ptr", "llvm.stacksave.p0")
    used = code.subtract(*(code.cast("ptrtoint", end, "i64") for end in (code.stack_base, top)))
    cause = f"the recursion needs more than {_STACK_LIMIT >> 20} MiB of stack"
    e.fail_if(code.compare("sgt", used, _STACK_LIMIT), cause)


def _clock(code: Code) -> Value:
    """Seconds, as `@rtclock` of MLIR's runner library gives them."""
    now = code.slot("{i64, i64}")
    code.call("i32", "clock_gettime", Value("i32", str(time.CLOCK_MONOTONIC)), now)
    nanoseconds = code.dot(code.read_record(now, ["i64", "i64"]), [10**9, 1])
    return code.binary("fdiv", code.cast("sitofp", nanoseconds, "double"), Value("double", "1.0e9"))


@lowers("func.call")
def _call(e: Emitter, op: Operation) -> list[Lowered]:
    code, name = e.code, attribute(op, "callee").string_value()
    callee = e.program.functions.get(name)
    if callee is None or not callee.regions[0].blocks:
        if name == "rtclock" and not op.operands and tuple(op.result_types) == (f64,):
            return [_clock(code)]
        raise Unsupported(f"@{name} has no body; define it in this module")
    if name in e.program.begun:  # every cycle of calls has such a one
        _check_depth(e)
    elif name not in e.program.called:
        e.program.called.append(name)
    forms = list(map(Form, op.result_types))
    types = [type for form in forms for type in form.types]
    results = code.slot(f"{{{commas(types)}}}") if types else NULL
    parameters = _parameter_forms(e, callee)
    given = [
        e.take(operand) if form.has_owner else e.values[operand]
        for form, operand in zip(parameters, op.operands, strict=True)
    ]
    arguments = commas([CALL, results, code.stack_base, *_split_all(parameters, given)])
    code.pass_on(code.let("i32", f"call i32 {symbol(f'func.{name}')}({arguments}) {_inlining(op)}"))
    parts = iter(code.read_record(results, types))
    return [form.join(parts) for form in forms]
