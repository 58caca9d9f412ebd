"""Integer ops on NumPy arrays, whose elements are signed numbers of some width, held in int64."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Lanes = NDArray[np.int64]
_ORDER = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_SIGNED: dict[str, Callable[..., Lanes]] = {
    "addi": np.add,
    "subi": np.subtract,
    "muli": np.multiply,
    "andi": np.bitwise_and,
    "ori": np.bitwise_or,
    "xori": np.bitwise_xor,
    "minsi": np.minimum,
    "maxsi": np.maximum,
    "remsi": np.fmod,
    "divsi": lambda a, b: (a - np.fmod(a, b)) // b,
    "absi": np.abs,
    "select": np.where,
    "cmpi eq": np.equal,
    "cmpi ne": np.not_equal,
    **{f"cmpi s{name}": compare for name, compare in _ORDER.items()},
    **dict.fromkeys(("extsi", "trunci", "index_cast"), np.positive),
}
_UNSIGNED: dict[str, Callable[..., Lanes]] = {
    "shli": np.left_shift,
    "shrui": np.right_shift,
    "minui": np.minimum,
    "maxui": np.maximum,
    "divui": np.floor_divide,
    "remui": np.remainder,
    "ctpop": np.bitwise_count,
    **{f"cmpi u{name}": compare for name, compare in _ORDER.items()},
    **dict.fromkeys(("extui", "index_castui"), np.positive),
}


def wrapped(numbers: Lanes, width: int) -> Lanes:
    return numbers << 64 - width >> 64 - width


def apply(name: str, operands: Sequence[Lanes], width: int, result_width: int) -> Lanes | None:
    """`name` is without its dialect. None for another op, or for a division by zero.

    A shift that goes too far shifts all bits out, as in z3.
    """
    if name.startswith(("div", "rem")) and not operands[1].all():
        return None
    with np.errstate(all="ignore"):
        if name in _SIGNED:
            result = _SIGNED[name](*operands)
        elif name in _UNSIGNED:
            mask = np.uint64(2**width - 1)
            result = _UNSIGNED[name](*(each.view(np.uint64) & mask for each in operands))
        elif name == "shrsi":
            result = operands[0] >> np.where(operands[1] < 0, 63, operands[1])
        else:
            return None
    return wrapped(result.astype(np.int64, copy=False), result_width)
