"""Builtins that operate on the elements of DSDs."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from tilesat.csl.simulator.builtins.resources import refuse_reserved, task_id
from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    BOOL,
    COMPTIME_INT,
    DSR_DEST,
    DSR_SRC1,
    DSRS,
    FABIN,
    FABOUT,
    FIFO,
    FUNCTION,
    MEM1D,
    MEM4D,
    U16,
    UT_ID,
    VOID,
    Int,
    Number,
    PointerType,
    Type,
    pointer_to,
)
from tilesat.csl.simulator.hardware.dsd import Fifo
from tilesat.csl.simulator.hardware.instructions import INSTRUCTIONS, Instruction
from tilesat.csl.simulator.hardware.operations import SCALAR, Operation
from tilesat.csl.simulator.language.coercion import coerce, known, options
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.emitting import Line
from tilesat.csl.simulator.language.functions import call
from tilesat.csl.simulator.language.statements import store
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import NOTHING, Code, InMemory, Known, Stored, Value
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()
_FORMS = {"d": "DSD", "s": "scalar", "p": "pointer"}
ASYNCHRONY = ("ut_id", "activate", "unblock")


def _operate(instruction: Instruction, cx: Context, *nodes: Node) -> Value:
    count = 1 + len(instruction.sources)
    if len(nodes) not in (count, count + 1):
        raise Problem(f"@{instruction.name} takes {count} operands, then perhaps its options")
    meanings = [cx.meaning(node) for node in nodes[:count]]
    operands = _operands(cx, instruction, [cx.read(meaning) for meaning in meanings])
    for i, operand in enumerate(operands):
        if operand.type == FIFO:
            buffer = known(cx.in_memory(known(operand).value).pointer).value.variable
            operands[i] = Known(FIFO, Fifo(buffer))
    fabric = any(operand.type in (FABIN, FABOUT) for operand in operands)
    registers = any(operand.type in DSRS for operand in operands)
    fields = {}
    if len(nodes) > count:
        fields = settings_of(cx, nodes[-1], fabric or registers, {"index": U16})
    asynchronous, machine = _is_asynchronous(fields), cx.machine
    if not asynchronous and any(operand.type == FIFO for operand in operands):
        raise Problem("a FIFO is modelled only in an asynchronous operation on the fabric")

    def given(*names: str) -> str:
        return ", ".join(cx.source(fields[name]) if name in fields else "None" for name in names)

    reserved = machine.memcpy_microthreads if cx.build.layout.memcpy else frozenset()
    written = Operation(instruction, cx.where, asynchronous, machine, reserved)
    forms = written, replace(written, asynchronous=True)
    operation = cx.constant(forms if registers else written)
    scalar = next((cx.source(operand) for operand in operands if _form(operand) == "s"), "None")
    keys = [cx.constant(SCALAR) if _form(value) == "s" else cx.source(value) for value in operands]
    if list(map(_form, operands[:2])) == ["p", "s"] and isinstance(meanings[1], InMemory | Stored):
        # In `@fadds(&total, total, dsd)`, each element meets the total so far.
        address = cx.source(cx.in_memory(meanings[1]).pointer)
        keys[1] = f"({address} if {address} == {keys[0]} else {keys[1]})"
    arguments = f"{operation}, ({', '.join(keys)}), {scalar}"
    cx.charge(-machine.statement_cycles)  # an operation's set-up includes its statement
    if registers:
        cx.emit(f"if pe.with_registers({arguments}, {given('index', *ASYNCHRONY)}): yield True")
    elif not fabric:
        cx.emit(f"pe.compute({arguments}, {given('index')}, {machine.dsd_setup_cycles})")
    else:
        cx.emit(
            f"pe.transfer({arguments}, {given('index', *ASYNCHRONY)}, {machine.dsd_setup_cycles})"
        )
        if not asynchronous:
            cx.emit("yield True")
    cx.build.program.code_bytes += machine.dsd_op_bytes
    return NOTHING


def settings_of(
    cx: Context, node: Node, fabric: bool, others: Mapping[str, Type]
) -> dict[str, Value]:
    """The options of an operation or of a DSR: those about running asynchronously, and `others`."""
    types = {"async": BOOL, "activate": ANYTYPE, "unblock": ANYTYPE, **others}
    types |= {"ut_id": UT_ID} if cx.machine.microthread_ids else {"priority": ANYTYPE}
    fields = options(cx, cx.value(node), "an operation", types)
    if isinstance(microthread := fields.get("ut_id"), Known):
        refuse_reserved(cx, "microthread", microthread.value, cx.machine.memcpy_microthreads)
    if not _is_asynchronous(fields):
        if wrong := sorted(fields.keys() - {"async", *others}):
            raise Problem(f".{wrong[0]} needs .async = true")
    elif not fabric:
        raise Problem("only an operation with a fabric operand can be asynchronous")
    if "activate" in fields and "unblock" in fields:
        raise Problem("an operation may have .activate or .unblock, not both")
    for action in fields.keys() & {"activate", "unblock"}:
        fields[action] = task_id(cx, fields[action], action)
    return fields


def _is_asynchronous(fields: dict[str, Value]) -> bool:
    return "async" in fields and known(fields["async"], ".async").value


def _form(value: Value) -> str:
    if value.type in (MEM1D, MEM4D, FABIN, FABOUT, FIFO, *DSRS):
        return "d"
    return "p" if isinstance(value.type, PointerType) else "s"


def _operands(cx: Context, instruction: Instruction, operands: list[Value]) -> list[Value]:
    form = "".join(map(_form, operands))
    if form not in instruction.forms:
        forms = " or ".join(f"({', '.join(map(_FORMS.__getitem__, f))})" for f in instruction.forms)
        raise Problem(f"@{instruction.name} takes {forms}")
    to, *sources = operands
    if to.type == FABIN or any(source.type == FABOUT for source in sources):
        raise Problem("a fabin_dsd can only be a source, and a fabout_dsd only the destination")
    if to.type == DSR_SRC1 or any(source.type == DSR_DEST for source in sources):
        raise Problem("a dsr_src1 can only be a source, and a dsr_dest only the destination")
    if sum(source.type == FABIN for source in sources) > cx.machine.fabric_sources:
        raise Problem(f"on {cx.machine.name}, only one operand may be a fabin_dsd")
    if isinstance(to.type, PointerType):
        target, result = to.type.target, instruction.result
        if to.type.const or type(target) is not type(result) or target.size != result.size:
            raise Problem(f"@{instruction.name} cannot write through a {to.type}")
    typed = zip(sources, instruction.sources, strict=True)
    return [to, *(_scalar(cx, s, type) if _form(s) == "s" else s for s, type in typed)]


def _scalar(cx: Context, value: Value, type: Number) -> Value:
    """The integer operations take signed and unsigned scalars alike."""
    have = value.type
    if isinstance(type, Int) and isinstance(have, Int):
        negative = (
            have == COMPTIME_INT and isinstance(value, Known) and -type.high // 2 <= value.value < 0
        )
        if have.size == type.size or negative:
            return cx.apply(type, type.wrap, value)
    return coerce(cx, value, type)


for _instruction in INSTRUCTIONS.values():
    BUILTINS[_instruction.name] = partial(_operate, _instruction)


@BUILTINS("map")
def _map(cx: Context, callback: Node, *nodes: Node) -> Value:
    function = known(coerce(cx, cx.value(callback), FUNCTION))
    signature = function.value.type()
    types = [*signature.parameters, *([] if signature.result == VOID else [signature.result])]
    if len(nodes) != len(types):
        raise Problem(f"@map of {function.value.name!r} takes {len(types)} more arguments")
    values = [cx.keep(cx.value(node)) for node in nodes]
    dsds = [i for i, value in enumerate(values) if _form(value) == "d"]
    if not dsds:
        raise Problem("@map needs at least one DSD")
    if any(values[i].type not in (MEM1D, MEM4D) for i in dsds):
        raise Problem("@map over a fabric DSD, a FIFO or a DSR is not modelled")
    if any(not isinstance(types[i], Number) or types[i].size not in (2, 4) for i in dsds):
        raise Problem("a DSD's elements are numbers of 16 or 32 bits")

    body: list[Line] = []
    inner, step = cx.inner(body), cx.build.emitter.fresh()
    places = {
        i: InMemory(types[i], Code(pointer_to(types[i]), f"{step}[{n}]"))
        for n, i in enumerate(dsds)
    }
    inputs = range(len(signature.parameters))
    inner.emit("pe.clock += 1")
    cycles = cx.build.cycles
    result = call(inner, function, [inner.read(places.get(i, values[i])) for i in inputs])
    if signature.result != VOID:
        last = len(values) - 1
        if last not in places:
            places[last] = InMemory(types[last], coerce(cx, values[last], pointer_to(types[last])))
        store(inner, places[last], result)
    cx.build.cycles = cycles  # the hardware steps through the DSDs, so no address is computed
    writes = signature.result != VOID and dsds[-1] == len(values) - 1
    listed = ", ".join(cx.source(values[i]) for i in dsds)
    cx.emit(
        f"for {step} in pe.elements([{listed}], {[types[i].size for i in dsds]}, {writes}):", body
    )
    cx.build.program.code_bytes += cx.machine.dsd_op_bytes
    return NOTHING
