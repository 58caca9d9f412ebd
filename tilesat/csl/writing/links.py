"""The CSL that lays the links of a program: their colors, their routes and their queues."""

from collections.abc import Sequence

from tilesat.extract.wafer.steps import BACKWARD, MULTICAST, Link, queues_for_links
from tilesat.targets.wse import Machine


def layout_parts(links: Sequence[Link]) -> dict[str, str]:
    """What files/blocks_layout.csl is filled in with."""
    return {
        "colors": "".join(_colors(link, 2 * number) for number, link in enumerate(links)),
        "routes": "".join(
            f"      {line}".rstrip() + "\n" for link in links for line in _routes(link)
        ),
        "params": "".join(f",\n        .{link.name}_colors = {link.name}" for link in links),
    }


def program_parts(links: Sequence[Link], machine: Machine) -> dict[str, str]:
    """What files/blocks_pe.csl is filled in with."""
    imports = [
        f'const {link.name} = @import_module("link.csl", '
        f".{{ .colors = {link.name}_colors, .input_id = {input_}, .output_id = {output} }});\n"
        for link, (input_, output) in zip(links, queues_for_links(machine), strict=False)
    ]
    params = [f"param {link.name}_colors;\n" for link in links]
    return {"params": "".join(params), "links": "".join(imports)}


def _colors(link: Link, first: int) -> str:
    def pair(name: str, send: int, receive: int) -> str:
        return (
            f"const {name} = .{{ .send = @get_color({send}), .receive = @get_color({receive}) }};\n"
        )

    if link.kind == MULTICAST:
        return (
            "\n// The first PE sends, and every router hands the words to its own PE too.\n"
            + pair(link.name, first, first)
        )
    return (
        "\n// PEs send on one of these colors and receive on the other, by turns.\n"
        + pair(f"{link.name}_even", first, first + 1)
        + pair(f"{link.name}_odd", first + 1, first)
    )


def _routes(link: Link) -> list[str]:
    name, gap = link.name, link.spacing
    at, count = (("x", "width"), ("y", "height"))[link.side]
    back, on = (("WEST", "EAST"), ("NORTH", "SOUTH"))[link.side]

    def route(condition: str, color: str, source: str, targets: str) -> list[str]:
        routes = f".{{ .routes = .{{ .rx = .{{ {source} }}, .tx = .{{ {targets} }} }} }}"
        return [
            f"if ({condition}) {{",
            f"  @set_color_config(x, y, {name}.{color}, {routes});",
            "}",
        ]

    if link.kind == MULTICAST:
        return [
            *route(f"{at} == 0", "send", "RAMP", on),
            *route(f"{at} > 0 and {at} < {count} - 1", "receive", back, f"RAMP, {on}"),
            *route(f"{at} == {count} - 1", "receive", back, "RAMP"),
            "",
        ]
    turn = at if gap == 1 else f"{at} / {gap}"
    lines = [f"const {name} = if ({turn} % 2 == 0) {name}_even else {name}_odd;"]
    is_joined = "" if gap == 1 else f"{at} % {gap} == 0 and "
    has_earlier, has_later = f"{is_joined}{at} > 0", f"{is_joined}{at} + {gap} < {count}"
    if link.kind == BACKWARD:
        lines += route(has_earlier, "send", "RAMP", back) + route(has_later, "receive", on, "RAMP")
    else:
        lines += route(has_later, "send", "RAMP", on) + route(has_earlier, "receive", back, "RAMP")
    if gap > 1:
        is_between = f"{at} % {gap} != 0 and {at} - {at} % {gap} + {gap} < {count}"
        lines += route(is_between, "receive", on, back)
    return [*lines, ""]
