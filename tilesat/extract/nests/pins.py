"""Pins beyond the listed choices. Any legal value may be pinned, and then joins the menu."""

import re
from dataclasses import replace
from math import prod

from tilesat import spelling
from tilesat.egraph.nests.facts import L2, LEVEL_NAMES, REGISTERS, Menu, Tile
from tilesat.egraph.nests.kernel import Kernel
from tilesat.errors import Infeasible, InputError
from tilesat.extract.nests.knobs import CONSTANT, NONE, UNTOUCHED
from tilesat.extract.nests.menu import can_pack
from tilesat.extract.nests.tiles import lanes_of, legal_vector_dims
from tilesat.options import Choice, Config
from tilesat.targets import CpuTarget

KNOB = r"parallel|registers(?:\.order)?|l[12]\.(?:d\d+|order)|leftover|prefetch|pack\.in\d+"
_TEXTS = {
    "parallel": (r"none|d\d+(,d\d+)?", "none, or one or two dimensions, such as d0,d1"),
    "registers": (
        r"untouched|scalar|d\d+:[1-9]\d{0,5}v?(,d\d+:[1-9]\d{0,5}v?)*",
        "like d0:4,d1:16v",
    ),
    "order": (r"d\d+(,d\d+)*", "like d1,d0"),
    "leftover": (r"peeled|masked", "peeled or masked"),
    "pack": (r"none|constant|l1|l2", "none, l1, l2 or constant"),
}
_MOST_POINTS = 4096  # vectors or scalars in a register tile
_DEFAULTS: tuple[Choice, ...] = (NONE, 0, "peeled")


def check_pin(name: str, knob: str, value: object) -> Choice:
    """The value as a config has it, if any kernel could take it. `name` is the knob's full one."""
    if knob == "prefetch":
        return spelling.truth(name, value)
    head, _, tail = knob.partition(".")
    if tail.startswith("d"):
        if (size := spelling.as_integer(value)) is None or not 0 <= size < 2**40:
            raise InputError(f"{name} cannot be {value!r}; it is a size, or 0 for a whole loop")
        return size
    (pattern, example), text = (
        _TEXTS[tail if tail == "order" else head],
        "".join(str(value).lower().split()),
    )
    if not re.fullmatch(pattern, text):
        raise InputError(f"{name} cannot be {value!r}; it is {example}")
    return text


def changes_nothing(kernel: Kernel, knob: str, value: Choice) -> bool:
    """Whether every schedule meets the pin, if the menu has no such knob."""
    is_whole = (
        type(value) is int
        and knob.startswith("l")
        and _dim(kernel, knob) not in kernel.dynamic
        and value >= kernel.extents[_dim(kernel, knob)]
    )
    return value in _DEFAULTS or is_whole or knob == "leftover" or knob.endswith("order")


def _dim(kernel: Kernel, text: str) -> int:
    """The dimension at the end of `text`."""
    if (dim := int(text.rpartition("d")[2])) >= len(kernel.extents):
        raise Infeasible(f"there is no d{dim}: the op has {len(kernel.extents)} dimensions")
    return dim


def widened(menu: Menu, kernel: Kernel, target: CpuTarget, pins: Config) -> Menu:
    """The menu with what `pins` ask for. Raises `Infeasible` if that would be wrong."""
    sizes = [dict(level) for level in menu.sizes]

    def offer(level: int, dim: int, size: int) -> None:
        sizes[level][dim] = tuple(sorted({*sizes[level].get(dim, ()), size}))

    for knob, value in sorted(pins.items()):
        head, _, tail = knob.partition(".")
        if knob == "registers" and value != UNTOUCHED:
            tile = _tile(kernel, target, str(value))
            menu = replace(menu, tiles=tuple(dict.fromkeys((*menu.tiles, tile))))
            for dim in (dim for dim in kernel.free if tile.sizes[dim] < kernel.extents[dim]):
                offer(REGISTERS, dim, tile.sizes[dim])
        elif tail.startswith("d") and value:
            if (dim := _dim(kernel, knob)) not in (*kernel.free, menu.summed):
                raise Infeasible(
                    f"{knob} cannot be {value}: "
                    f"of a reduction's loops, only d{menu.summed} can be tiled"
                )
            offer(LEVEL_NAMES.index(head), dim, int(value))
        elif head == "pack" and value != NONE:
            number = next((n for n, o in enumerate(kernel.operands) if o.name == tail), None)
            is_constant = number in kernel.prepackable
            if (
                number is None
                or is_constant != (value == CONSTANT)
                or not (is_constant or can_pack(kernel, number))
            ):
                raise Infeasible(
                    f"{knob} cannot be {value}: only an input that is read again is packed, "
                    "and a constant when compiling"
                )
            menu = replace(menu, packable=tuple(sorted({*menu.packable, number})))
            menu = replace(menu, packs_for_l2=menu.packs_for_l2 or value == LEVEL_NAMES[L2])
        elif knob == "prefetch" and value:
            menu = replace(menu, is_distant=True)
        elif knob == "parallel" and value not in (NONE, *_thread_names(menu)):
            raise Infeasible(
                f"parallel cannot be {value}: threads can share only a long parallel dimension"
            )
    return replace(menu, sizes=tuple(sizes))


def _thread_names(menu: Menu) -> list[str]:
    return [*(f"d{dim}" for dim in menu.sizes[0]), *(f"d{a},d{b}" for a, _, b, _ in menu.grids)]


def _tile(kernel: Kernel, target: CpuTarget, name: str) -> Tile:
    sizes, vector = [1] * len(kernel.extents), list[int]()
    for part in name.split(",") if name != "scalar" else ():
        dim, _, size = part.partition(":")
        sizes[_dim(kernel, dim)] = int(size.rstrip("v"))
        vector += [_dim(kernel, dim)] * size.endswith("v")
    tile = Tile(
        tuple(sizes), vector[0] if vector else None, lanes_of(kernel, target) if vector else 1
    )
    if reason := _objection(kernel, tile, len(vector)) or (
        tile.name != name and f"it is spelled {tile.name}"
    ):
        raise Infeasible(f"the register tile cannot be {name}: {reason}")
    return tile


def _objection(kernel: Kernel, tile: Tile, vectors: int) -> str:
    sizes, vector = tile.sizes, tile.vector
    if any(size > extent for size, extent in zip(sizes, kernel.extents, strict=True)):
        return "it is larger than the op"
    if prod(sizes) > _MOST_POINTS * tile.lanes:
        return f"it has over {_MOST_POINTS} vectors"
    if vectors > 1 or (vector is not None and vector not in legal_vector_dims(kernel)):
        return "one dimension can be a vector, if it is parallel or its reduction may be reordered"
    if vector is not None and vector in kernel.dynamic and sizes[vector] % tile.lanes:
        return f"a dynamic dimension takes whole vectors of {tile.lanes}"
    unrolled = [dim for dim in kernel.held if sizes[dim] > 1 and dim != vector]
    if unrolled and vector in kernel.held:
        return "a reduction is either unrolled or a vector"
    inner = [dim for dim in kernel.held if unrolled and dim > unrolled[0]]
    if any(sizes[dim] < kernel.extents[dim] or dim in kernel.dynamic for dim in inner):
        return "unrolling a reduction loop around another would reorder the reduction"
    return ""
