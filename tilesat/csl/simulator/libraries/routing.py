"""The libraries that make control wavelets and change routes while a program runs."""

from collections.abc import Callable
from typing import Any

from tilesat.csl.simulator.builtins.colors import route_bits
from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    BOOL,
    COLOR,
    CONTROL_TASK_ID,
    DIRECTION,
    U16,
    U32,
    VOID,
    Enum,
)
from tilesat.csl.simulator.hardware.pe import Pe
from tilesat.csl.simulator.hardware.routers import ADVANCE, NOP, RESET, TEARDOWN, Router
from tilesat.csl.simulator.language.coercion import coerce, make_struct, options, retyped
from tilesat.csl.simulator.language.context import Context
from tilesat.csl.simulator.language.values import Known, Value, known_bool, known_type
from tilesat.csl.simulator.libraries.natives import Library, Members, effect, function, submodule
from tilesat.csl.simulator.problems import Problem

_OPCODES = (("NOP", NOP), ("SWITCH_ADV", ADVANCE), ("SWITCH_RST", RESET), ("TEARDOWN", TEARDOWN))
_OPCODE = Enum("opcode", 2, U16, _OPCODES, "<control>")
_NO_TASK = 31
_LATER_COMMANDS_HIDDEN = 1 << 27 | 0x9249


def _payload(opcode: int, is_hidden: bool, task: int, data: int) -> int:
    return is_hidden << 24 | opcode << 22 | task << 16 | data


def _control(cx: Context, params: Value) -> Members:
    def single(cx: Context, opcode: Value, is_hidden: Value, task: Value, data: Value) -> Value:
        task = Known(U16, _NO_TASK) if task.type == VOID else coerce(cx, task, CONTROL_TASK_ID)
        return cx.apply(U32, _payload, opcode, is_hidden, task, data)

    def of_task(cx: Context, task: Value) -> Value:
        return single(cx, Known(_OPCODE, NOP), known_bool(False), task, Known(U16, 0))

    return {
        "opcode": known_type(_OPCODE),
        **function("encode_single_payload", (_OPCODE, BOOL, ANYTYPE, U16), U32, single),
        **function("encode_control_task_payload", (CONTROL_TASK_ID,), U32, of_task),
    }


def _memcpy_switches(cx: Context, params: Value) -> Members:
    """Undocumented. The SDK's examples take these two control wavelets from it."""
    words = {
        "switch_cmd_11": _payload(ADVANCE, True, _NO_TASK, 0) | ADVANCE << 25,
        "teardown_cmd_1": _payload(TEARDOWN, True, _NO_TASK, 0),
    }
    members = function("ctrl", (U32,), U32, lambda cx, word: word)
    for name, word in words.items():
        payload = Known(U32, word | _LATER_COMMANDS_HIDDEN)
        members |= function(name, (), U32, lambda cx, payload=payload: payload)
    return members


def _in_teardown(change: Callable[..., None]) -> Callable[..., None]:
    def action(pe: Pe, color: int, *arguments: Any) -> None:
        router = pe.fabric.router((pe.x, pe.y, color))
        if not router.is_down:
            raise Problem(f"color {color} is not in teardown, so wavelets may be using its route")
        change(router, *arguments)

    return action


@_in_teardown
def _set_route(router: Router, route: int) -> None:
    router.config = router.config._replace(route=route)


@_in_teardown
def _clear_position(router: Router) -> None:
    router.position = 0


@_in_teardown
def _clear_switches(router: Router) -> None:
    router.config = router.config._replace(switches=(0, 0, 0))


@_in_teardown
def _receive_at_first_position(router: Router, direction: int) -> None:
    router.config = router.config._replace(switches=(1 << direction, *router.config.switches[1:]))


def _exit_teardown(pe: Pe, color: int) -> None:
    pe.fabric.router((pe.x, pe.y, color)).is_down = False
    pe.fabric.reconfigured((pe.x, pe.y, color), pe.clock)


def _tile_config(cx: Context, params: Value) -> Members:
    """The address of a color's configuration is the color's number here."""

    def reset_routes(cx: Context, address: Value, route: Value) -> Value:
        (setter,) = effect("reset_routes", _set_route, U16, U16).values()
        result: Value = setter.value.call(cx, [address, Known(U16, route_bits(cx, route))])
        return result

    colors = function("get_color_config_addr", (COLOR,), U16, lambda cx, c: retyped(c, U16))
    colors |= function("reset_routes", (U16, ANYTYPE), VOID, reset_routes)
    switches = effect("clear_current_position", _clear_position, COLOR)
    switches |= effect("set_invalid_for_all_switch_positions", _clear_switches, COLOR)
    switches |= effect("set_rx_switch_pos1", _receive_at_first_position, COLOR, DIRECTION)
    return {
        "color_config": submodule(cx, colors),
        "switch_config": submodule(cx, switches),
        "teardown": submodule(cx, effect("exit", _exit_teardown, COLOR)),
    }


def _collectives_layout(cx: Context, params: Value) -> Members:
    def get_params(cx: Context, x: Value, y: Value, ids: Value) -> Value:
        names = [f"{axis}_{what}" for axis in "xy" for what in ("colors", "entrypoints")]
        given = options(cx, ids, "<collectives_2d/params>", dict.fromkeys(names, ANYTYPE))
        axes = {}
        for axis, position in (("x", x), ("y", y)):
            if {f"{axis}_colors", f"{axis}_entrypoints"} <= given.keys():
                fields = {what: given[f"{axis}_{what}"] for what in ("colors", "entrypoints")}
                fields |= {"position": position, "is_row": known_bool(axis == "x")}
                axes[axis] = make_struct(cx, fields)
        return make_struct(cx, axes)

    return function("get_params", (U16, U16, ANYTYPE), ANYTYPE, get_params)


LIBRARIES: dict[str, Library] = {
    "<control>": _control,
    "<memcpy/memcpy_switches>": _memcpy_switches,
    "<tile_config>": _tile_config,
    "<collectives_2d/params>": _collectives_layout,
}
