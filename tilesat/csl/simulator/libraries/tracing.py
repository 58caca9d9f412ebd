"""The libraries that record or print values while a program runs."""

from typing import Any

from tilesat.csl.simulator.datatypes import BOOL, F16, F32, I16, I32, STRING, U16, U32
from tilesat.csl.simulator.hardware.pe import Pe
from tilesat.csl.simulator.language.coercion import known, options
from tilesat.csl.simulator.language.context import Context
from tilesat.csl.simulator.language.values import Value
from tilesat.csl.simulator.libraries.natives import Library, Members, effect
from tilesat.csl.simulator.problems import Problem


def _debug(cx: Context, params: Value) -> Members:
    fields = options(cx, params, "<debug>", {"key": STRING, "buffer_size": U16})
    if "key" not in fields:
        raise Problem("<debug> needs a .key")
    key = known(fields["key"]).value

    def record(pe: Pe, value: Any) -> None:
        pe.traces.setdefault(key, []).append(value)

    members = effect("trace_timestamp", lambda pe: record(pe, pe.clock))
    members |= effect("trace_string", record, STRING)
    for type in (BOOL, I16, U16, I32, U32, F16, F32):
        members |= effect(f"trace_{type}", record, type)
    return members


def _print(pe: Pe, value: Any) -> None:
    """Whole lines only, so that PEs do not mix theirs."""
    *lines, pe.unprinted = (pe.unprinted + str(value)).split("\\n")
    for line in lines:
        print(f"@{pe.clock} {line}")


def _simprint(cx: Context, params: Value) -> Members:
    members = effect("print_string", _print, STRING)
    for type in (I16, U16, I32, U32):
        members |= effect(f"print_{type}_decimal", _print, type)
    for real in (F16, F32):
        members |= effect(f"print_{real}", _print, real)
    return members


LIBRARIES: dict[str, Library] = {"<debug>": _debug, "<simprint>": _simprint}
