"""Builtins for data structure registers (DSRs) and FIFOs."""

from tilesat.csl.simulator.builtins.operations import ASYNCHRONY, settings_of
from tilesat.csl.simulator.builtins.resources import require_stage
from tilesat.csl.simulator.datatypes import (
    BOOL,
    DSR_DEST,
    DSRS,
    FABIN,
    FABOUT,
    FIFO,
    MEM1D,
    U16,
    Array,
    Number,
)
from tilesat.csl.simulator.hardware.dsd import Loaded, Register
from tilesat.csl.simulator.language.coercion import constant, known, type_of
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import NOTHING, Known, Stored, Value, known_bool
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()


@BUILTINS("get_dsr")
def _get_dsr(cx: Context, spelled: Node, node: Node) -> Value:
    type, number = type_of(cx, spelled), constant(cx, node, U16)
    if type not in DSRS:
        raise Problem(f"expected {' or '.join(map(str, DSRS))}, found {type}")
    if number >= cx.machine.registers:
        raise Problem(f"there is no {type} {number}: {cx.machine.name} has {cx.machine.registers}")
    return Known(type, Register(type.name, number))


@BUILTINS("load_to_dsr")
def _load_to_dsr(cx: Context, target: Node, source: Node, config: Node | None = None) -> Value:
    register, dsd = known(cx.value(target), "a DSR"), cx.value(source)
    fits = MEM1D, FABOUT if register.type == DSR_DEST else FABIN
    if register.type not in DSRS or dsd.type not in fits:
        raise Problem(f"a {dsd.type} cannot be loaded to a {register.type}")
    fields = settings_of(cx, config, dsd.type != MEM1D, {"save_address": BOOL}) if config else {}
    if "save_address" in fields and dsd.type != MEM1D:
        raise Problem(".save_address is for a DSD in memory")
    flags = (fields.get(name, known_bool(False)) for name in ("save_address", "async"))
    others = (fields.get(name, NOTHING) for name in ASYNCHRONY)
    loaded = cx.apply(register.type, Loaded, dsd, *flags, *others)
    if cx.out is None:
        require_stage(cx, "comptime")
        cx.build.program.registers[register.value] = known(loaded).value
    else:
        cx.charge(cx.machine.descriptor_cycles)
        cx.emit(f"pe.load_register({cx.source(register)}, {cx.source(loaded)})")
    return NOTHING


@BUILTINS("allocate_fifo")
def _allocate_fifo(cx: Context, node: Node) -> Value:
    buffer = cx.meaning(node)
    type = buffer.type
    is_array = isinstance(type, Array) and isinstance(type.element, Number)
    if cx.out is not None or not is_array or not isinstance(buffer, Stored) or buffer.const:
        raise Problem("a FIFO is a global, and its buffer a global `var` array of numbers")
    return Known(FIFO, buffer)  # it takes memory only if an operation uses it
