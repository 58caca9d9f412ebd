"""Builtins that configure a color: its route, switches, filter and teardown."""

from typing import Any

from tilesat.csl.simulator.builtins.placing import coordinate
from tilesat.csl.simulator.builtins.resources import refuse_reserved, require_stage
from tilesat.csl.simulator.datatypes import (
    ANYTYPE,
    BOOL,
    COLOR,
    DIRECTION,
    FUNCTION,
    U16,
    Array,
    Int,
)
from tilesat.csl.simulator.hardware.routers import POP_MODES, ColorConfig, Filter, encode_route
from tilesat.csl.simulator.language.coercion import coerce, constant, items_of, known, options
from tilesat.csl.simulator.language.context import Context, Table
from tilesat.csl.simulator.language.layout import Route
from tilesat.csl.simulator.language.syntax import Node
from tilesat.csl.simulator.language.values import NOTHING, Known, Value
from tilesat.csl.simulator.problems import Problem

BUILTINS = Table()
_SIDES = {"rx": ANYTYPE, "tx": ANYTYPE}
_SWAPS = {"color_swap_x": 0b0011, "color_swap_y": 0b1100}
_POSITIONS = ("pos1", "pos2", "pos3")


def route_bits(cx: Context, value: Value, *others: str) -> int:
    """A route, given as `.rx` and `.tx` or as the bits of `<directions>`."""
    if isinstance(value.type, Int):
        return int(known(value).value)
    ways = options(cx, value, "a route", _SIDES | dict.fromkeys(others, BOOL))
    sides = []
    for side in _SIDES:
        items: list[Value] = []
        if side in ways and isinstance(type := ways[side].type, Array):
            items = [Known(type.element, item) for item in known(ways[side]).value]
        elif side in ways:
            items = items_of(ways[side])
        sides.append([known(coerce(cx, item, DIRECTION)).value for item in items])
        if len(set(sides[-1])) < len(items):
            raise Problem(f".{side} names a direction twice")
    return encode_route(*sides)


def _values(fields: dict[str, Value]) -> dict[str, Any]:
    return {name: known(value, f".{name}").value for name, value in fields.items()}


def _one_of(cx: Context, value: Value, what: str, names: tuple[str, ...]) -> str:
    """CSL spells a choice as a struct with one field that is true."""
    given = _values(options(cx, value, what, dict.fromkeys(names, BOOL)))
    if list(given.values()) != [True]:
        raise Problem(f"{what} takes exactly one of its fields, set to true")
    return next(iter(given))


def _switches(cx: Context, config: ColorConfig, value: Value) -> ColorConfig:
    types = dict.fromkeys((*_POSITIONS, "pop_mode"), ANYTYPE)
    fields = options(cx, value, "a switch", types | {"ring_mode": BOOL, "current_switch_pos": U16})
    given = _values(fields)
    if given.get("current_switch_pos", 0) > len(_POSITIONS):
        raise Problem(".current_switch_pos is 0 to 3")
    if "pop_mode" in fields:
        config = config._replace(pop=_one_of(cx, fields["pop_mode"], ".pop_mode", POP_MODES))
    return config._replace(
        switches=tuple(
            route_bits(cx, fields[name], "invalid") if name in fields else 0 for name in _POSITIONS
        ),
        position=given.get("current_switch_pos", 0),
        ring=given.get("ring_mode", False),
    )


def _filter(cx: Context, value: Value) -> Filter:
    types = dict.fromkeys(("min_idx", "max_idx", "limit1", "max_counter", "init_counter"), U16)
    flags = dict.fromkeys(("count_data", "count_control", "fast_mode"), BOOL)
    fields = options(cx, value, "a filter", {"kind": ANYTYPE, **types, **flags})
    if "kind" not in fields:
        raise Problem("a filter needs a .kind")
    given = dict.fromkeys((*types, *flags), 0) | _values(fields)
    if _one_of(cx, fields["kind"], "a filter's .kind", ("range", "counter")) == "range":
        return Filter(given["min_idx"], given["max_idx"])
    if given["count_control"] or not given["count_data"]:
        raise Problem("only a counter filter that counts data wavelets, and no others, is modelled")
    return Filter(0, given["max_counter"], given["limit1"] + 1, given["init_counter"])


def _route(cx: Context, color_node: Node, node: Node) -> Route:
    color = constant(cx, color_node, COLOR)
    refuse_reserved(cx, "color", color, cx.machine.memcpy_colors)
    types = dict.fromkeys(("routes", "switches", "filter"), ANYTYPE) | {"teardown": BOOL}
    fields = options(cx, cx.value(node), "a color", types)
    if "routes" not in fields:
        raise Problem("a color's configuration needs .routes")
    routes = fields["routes"]
    config = ColorConfig(route_bits(cx, routes, *_SWAPS))
    if not isinstance(routes.type, Int):
        given = _values(options(cx, routes, "a route", _SIDES | dict.fromkeys(_SWAPS, BOOL)))
        config = config._replace(swaps=sum(_SWAPS[name] for name in _SWAPS if given.get(name)))
    if "switches" in fields:
        if color not in cx.machine.switched_colors:
            raise Problem(f"color {color} has no switch on {cx.machine.name}")
        config = _switches(cx, config, fields["switches"])
    if "filter" in fields:
        config = config._replace(filter=_filter(cx, fields["filter"]))
    if "teardown" in fields:
        config = config._replace(teardown=known(fields["teardown"]).value)
    return Route(color, config)


@BUILTINS("set_color_config")
def _set_color_config(cx: Context, x: Node, y: Node, color: Node, config: Node) -> Value:
    require_stage(cx, "layout")
    cx.build.layout.place(coordinate(cx, x), coordinate(cx, y), _route(cx, color, config), cx.where)
    return NOTHING


@BUILTINS("set_local_color_config")
def _set_local_color_config(cx: Context, color: Node, config: Node) -> Value:
    require_stage(cx, "comptime")
    cx.build.routes.append((_route(cx, color, config), cx.where))
    return NOTHING


@BUILTINS("set_teardown_handler")
def _set_teardown_handler(cx: Context, function: Node, color: Node) -> Value:
    require_stage(cx, "comptime")
    handler = constant(cx, function, FUNCTION)
    if not hasattr(handler, "entry") or handler.type().parameters:
        raise Problem("a teardown handler is a function of the program that takes no arguments")
    cx.build.program.teardown_handlers[constant(cx, color, COLOR)] = handler.entry()
    return NOTHING
