"""Target files: JSON that changes some fields of a built-in target, or gives them all."""

import json
import math
from dataclasses import Field, fields, replace
from pathlib import Path
from typing import Any

from tilesat.errors import InputError, unknown
from tilesat.stored import FORMAT, check_format
from tilesat.targets.costs import Costs
from tilesat.targets.cpu import BUILT_IN, Cache, CpuTarget
from tilesat.targets.host import host_target
from tilesat.text import read_text

_POWERS_OF_TWO = ("vector_bytes", "line_bytes", "page_bytes")
_LARGEST = {"vector_bytes": 256, "registers": 256, "line_bytes": 4096}
_LARGEST_NUMBER = 2**50
_MOST_CACHES = 4


def read_target(path: Path) -> CpuTarget:
    text = read_text(path)
    try:
        return target_from(json.loads(text, parse_float=_number), path.stem)
    except json.JSONDecodeError as error:
        raise InputError(f"{path}:{error.lineno}: a target file is JSON: {error.msg}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _number(text: str) -> int | float:
    """JSON has one kind of number, so 32768.0 is a size too."""
    return int(value) if (value := float(text)).is_integer() else value


def target_from(data: Any, name: str) -> CpuTarget:
    if not isinstance(data, dict) or "format" not in data:
        raise InputError(f'a target file is a JSON object that has "format": {FORMAT}')
    check_format(data.pop("format"), "the target")
    base_name = str(data.pop("base", "avx2")).lower()
    if base_name != "cpu" and base_name not in BUILT_IN:
        raise unknown("base", base_name, ["cpu", *BUILT_IN])
    base = host_target() if base_name == "cpu" else BUILT_IN[base_name]
    caches = _caches(data.pop("caches"), base) if "caches" in data else base.caches
    costs = _costs(data.pop("costs", {}), base)
    return replace(base, **{"name": name, **_checked(data, CpuTarget)}, caches=caches, costs=costs)


def _costs(data: Any, base: CpuTarget) -> Costs:
    if not isinstance(data, dict):
        raise InputError('"costs" is an object, such as {"fork": 20000}')
    return replace(base.costs, **_checked(data, Costs))


def _caches(data: Any, base: CpuTarget) -> tuple[Cache, ...]:
    is_list = isinstance(data, list) and all(isinstance(level, dict) for level in data)
    if not is_list or not 1 <= len(data) <= _MOST_CACHES:
        raise InputError(
            f'"caches" is a list of 1 to {_MOST_CACHES} objects, such as [{{"size": 32768}}]'
        )
    caches = tuple(
        replace(base.caches[min(level, len(base.caches) - 1)], **_checked(changes, Cache))
        for level, changes in enumerate(data)
    )
    sizes = [cache.size for cache in caches]
    if sizes != sorted(sizes):
        raise InputError(f'"caches" go from the smallest to the largest, but have sizes {sizes}')
    return caches


def _checked(data: dict[str, Any], record: type[CpuTarget | Cache | Costs]) -> dict[str, Any]:
    known = {field.name: field for field in fields(record)}
    for key, value in data.items():
        if key not in known:
            raise unknown("field", key, known)
        if wanted := _mismatch(known[key], value):
            raise InputError(f'"{key}" must be {wanted}, not {json.dumps(value)}')
    return {key: float(value) if known[key].type is float else value for key, value in data.items()}


def _mismatch(field: Field[Any], value: Any) -> str:
    """What the field needs, if `value` is not that."""
    key, kind = field.name, field.type
    if kind is str or kind is bool:
        return "" if type(value) is kind else "a string" if kind is str else "true or false"
    largest = _LARGEST.get(key) or field.metadata.get("most")
    if type(value) not in (int, kind) or not 0 < value <= (largest or _LARGEST_NUMBER):
        bound = f" up to {largest}" if largest else ""
        return f"a positive {'whole ' if kind is int else ''}number{bound}"
    return "a power of two" if key in _POWERS_OF_TWO and math.log2(value) % 1 else ""
