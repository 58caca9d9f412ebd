"""The version of what users store, and the one step that brings an earlier one up to it.

Logs, reports, configs and target files share a format number. Nothing outside this file knows an
earlier format.
"""

import re
from collections.abc import Mapping
from typing import Any

from tilesat.errors import InputError

FORMAT = 2
_SIZE_IN_FORMAT_1 = 24  # that every dynamic axis was timed with


class Advice(dict[Any, Any]):
    """Pins that an earlier release chose. Those that cannot hold today are passed over."""


def check_format(version: object, what: str) -> None:
    if type(version) is not int or not 1 <= version <= FORMAT:
        raise InputError(
            f"{what} has format {version!r}, and this tilesat reads formats 1 to {FORMAT}; "
            "upgrade tilesat"
        )


def config(knobs: Mapping[Any, Any], version: int = FORMAT) -> Mapping[Any, Any]:
    """A config in today's format. A bare one has no number, but only format 1 has `.form` knobs.

    `fill,matmul,biased+relu@d1:128` fuses `biased` inline, and the other three into a loop over
    tiles of `relu`. An op that no form names is not fused, and `keep` does not raise.
    """
    forms = {name: value for name, value in knobs.items() if str(name).endswith(".form")}
    if not forms:
        return knobs if version == FORMAT else Advice(knobs)
    new = {name: value for name, value in knobs.items() if name not in forms}
    ops = [name.removesuffix(".registers") for name in new if str(name).endswith(".registers")]
    fused = dict.fromkeys((f"{op}.fuse" for op in ops), "none")
    for knob, form in forms.items():
        first = knob.removesuffix(".form")
        fused.setdefault(f"{first}.fuse", "none")
        for group in str(form).strip().split("/"):
            if group.partition(":")[0] == "keep":
                new[f"{group.partition(':')[2] or first}.raise"] = False
            elif group not in ("separate", "raised"):
                kernels, at, tiles = group.partition("@")
                loop = f"{re.split('[,+]', kernels)[-1]}@{tiles}" if at else "none"
                for *inlined, last in (kernel.split("+") for kernel in kernels.split(",")):
                    fused |= {f"{op}.fuse": "inline" for op in inlined} | {f"{last}.fuse": loop}
    return Advice(fused | new)


def log_header(header: dict[str, Any], what: str) -> dict[str, Any]:
    """The first line of a tuning log, in today's format."""
    check_format(header.get("format"), what)
    if header["format"] == 1 and isinstance(measure := header.get("measure"), dict):
        header = {**header, "measure": {**measure, "sizes": [_SIZE_IN_FORMAT_1]}}
    return {**header, "format": FORMAT}
