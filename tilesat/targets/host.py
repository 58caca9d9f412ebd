"""Describing this machine: its vector unit from LLVM, and its caches from the system."""

import platform
import subprocess
import sys
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from tilesat.targets.cpu import BUILT_IN, KIB, MIB, CpuTarget

Geometry = Mapping[int, Mapping[str, int]]
"""For each cache level, from 1, the fields of its `Cache` that the system tells."""

_ZEN = {"vector_ports": 4, "shuffle_ports": 2, "issue_width": 6}
_WIDE_INTEL = {"shuffle_ports": 2, "issue_width": 6}
_WIDE_ARM = {"fma_ports": 4, "vector_ports": 4, "load_ports": 3, "store_ports": 2, "issue_width": 8}

# How a core differs from the built-in target for its vector unit, by the start of LLVM's name.
_CORES: Mapping[str, Mapping[str, Any]] = {
    "znver1": {**_ZEN, "fma_ports": 1, "vector_ports": 2, "load_ports": 1},  # 256 bits in halves
    "znver4": {**_ZEN, "fma_ports": 1, "vector_ports": 2, "load_ports": 1},  # 512 bits in halves
    "znver": _ZEN,
    "alderlake": {**_WIDE_INTEL, "load_ports": 3, "store_ports": 2},
    "raptorlake": {**_WIDE_INTEL, "load_ports": 3, "store_ports": 2},
    "sapphirerapids": {"issue_width": 6, "vector_ports": 2},
    "emeraldrapids": {"issue_width": 6, "vector_ports": 2},
    "graniterapids": {"issue_width": 6, "vector_ports": 2},
    "apple": {**_WIDE_ARM, "line_bytes": 128, "page_bytes": 16 * KIB, "memory_bandwidth": 16.0},
    "neoverse-v": _WIDE_ARM,
}


@cache
def host_target() -> CpuTarget:
    from llvmlite import binding

    try:
        features = [name for name, on in binding.get_host_cpu_features().items() if on]
    except RuntimeError:  # LLVM cannot tell on every system
        features = []
    geometry = _macos_caches() if sys.platform == "darwin" else linux_caches()
    return describe_host(platform.machine(), binding.get_host_cpu_name(), features, geometry)


def describe_host(
    machine: str, core: str, features: Collection[str], geometry: Geometry
) -> CpuTarget:
    """The nearest built-in target, corrected by whatever is known of the host."""
    if "avx512f" in features:
        base = BUILT_IN["avx512"]
    elif "avx2" in features:
        base = replace(BUILT_IN["avx2"], fma="fma" in features)
    else:
        base = BUILT_IN["neon" if machine.lower() in ("arm64", "aarch64") else "sse"]
    changes = next((known for start, known in _CORES.items() if core.startswith(start)), {})
    caches = tuple(
        replace(usual, **geometry.get(level, {}))
        for level, usual in enumerate(base.caches, 1)
        if level in geometry or 1 not in geometry
    )
    return replace(base, name=f"cpu ({core})", caches=caches, **changes)


def linux_caches(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> Geometry:
    """The data caches that sysfs lists; none on another system."""
    found = {}
    for index in sorted(folder.glob("index*")):
        try:
            kind, level, size, ways = (
                (index / name).read_text("ascii").strip()
                for name in ("type", "level", "size", "ways_of_associativity")
            )
            unit = {"K": KIB, "M": MIB}.get(size[-1:], 1)
            known = {"size": int(size.rstrip("KM")) * unit, "ways": int(ways)}
            if kind != "Instruction" and known["size"]:
                found[int(level)] = {key: value for key, value in known.items() if value}
        except (OSError, ValueError):  # containers and some Arm boards leave files out
            continue
    return found


def _macos_caches() -> Geometry:
    found = {}
    for level, name in enumerate(("l1dcachesize", "l2cachesize", "l3cachesize"), 1):
        for key in (f"hw.perflevel0.{name}", f"hw.{name}"):  # the fast cores, if there are kinds
            try:
                size = int(subprocess.run(["sysctl", "-n", key], capture_output=True).stdout)
            except (OSError, ValueError):
                continue
            if size:
                found[level] = {"size": size}
                break
    return found
