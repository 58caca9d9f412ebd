"""Describing this machine: its vector unit from LLVM, and its caches from the system."""

import os
import platform
import subprocess
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from functools import cache
from math import inf
from pathlib import Path
from typing import Any

from tilesat.targets.cpu import BUILT_IN, KIB, MIB, UNFITTED, CpuTarget

Geometry = Mapping[int, Mapping[str, int]]
"""For each cache level, from 1, the fields of its `Cache` that the system tells."""

_ZEN = {"vector_ports": 4, "shuffle_ports": 2, "issue_width": 6}
_HALVED_ZEN = {
    **_ZEN,
    "fma_ports": 1,
    "vector_ports": 2,
    "load_ports": 1,
}  # a vector takes two turns
_WIDE_ARM = {"fma_ports": 4, "vector_ports": 4, "load_ports": 3, "store_ports": 2, "issue_width": 8}

# How an x86 core differs from the built-in target for its vector unit. The first entry whose
# features it has applies. A virtual machine's model name often says nothing, or the wrong thing.
_X86_CORES: Mapping[tuple[str, ...], Mapping[str, Any]] = {
    ("sse4a", "avx512f", "movdiri"): _ZEN,  # Zen 5
    ("sse4a", "avx512vp2intersect"): _ZEN,  # the same, where a hypervisor hides movdiri
    ("sse4a", "avx512f"): _HALVED_ZEN,  # Zen 4
    ("sse4a", "clwb"): _ZEN,  # Zen 2 and 3
    ("sse4a", "sha"): _HALVED_ZEN,  # Zen 1
    ("serialize", "avx512f"): {"issue_width": 6, "vector_ports": 2},  # Sapphire Rapids and later
    ("serialize",): {"shuffle_ports": 2, "issue_width": 6, "load_ports": 3, "store_ports": 2},
}
# The features of an Arm core do not tell how wide it is, so these go by the start of LLVM's name.
_ARM_CORES: Mapping[str, Mapping[str, Any]] = {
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
    geometry: Geometry = {}
    if sys.platform == "darwin":
        geometry = _macos_caches()
    elif sys.platform == "linux":
        geometry = linux_caches(os.sched_getaffinity(0))
    return describe_host(platform.machine(), binding.get_host_cpu_name(), features, geometry)


def describe_host(
    machine: str, core: str, features: Collection[str], geometry: Geometry
) -> CpuTarget:
    """The nearest built-in target, corrected by whatever is known of the host."""
    if "avx512f" in features:
        # The fit is to an Intel core, and the starting values are nearer to AMD's.
        base = (UNFITTED if "sse4a" in features else BUILT_IN)["avx512"]
    elif "avx2" in features:
        base = replace(BUILT_IN["avx2"], fma="fma" in features)
    else:
        base = BUILT_IN["neon" if machine.lower() in ("arm64", "aarch64") else "sse"]
    matches = [known for needs, known in _X86_CORES.items() if {*needs} <= {*features}]
    matches += [known for start, known in _ARM_CORES.items() if core.startswith(start)]
    changes = matches[0] if matches else {}
    caches = tuple(
        replace(usual, **geometry.get(level, {}))
        for level, usual in enumerate(base.caches, 1)
        if level in geometry or 1 not in geometry
    )
    dots: dict[str, Any] = {
        "dot_i8": "dotprod" in features,
        "dot_u8i8": "avx512vnni" in features or "avxvnni" in features,
        # Intel's cores have the instruction too, but it is no faster there than multiply-adds.
        "dot_bf16": "avx512bf16" in features and "sse4a" in features,
    }
    return replace(base, name=f"cpu ({core})", caches=caches, **dots, **changes)


def linux_caches(cores: Iterable[int], folder: Path = Path("/sys/devices/system/cpu")) -> Geometry:
    """The data caches that sysfs lists for these cores. Where they differ, the smallest."""
    found: dict[int, list[dict[str, int]]] = {}
    for core in sorted(cores):
        for index in sorted(folder.glob(f"cpu{core}/cache/index*")):
            level, size = _number(index / "level"), _number(index / "size")
            if level and _word(index / "type") != "Instruction":
                known = {"size": size, "ways": _number(index / "ways_of_associativity")}
                found.setdefault(level, []).append({k: v for k, v in known.items() if v})
    return {level: min(each, key=lambda c: c.get("size", inf)) for level, each in found.items()}


def _word(path: Path) -> str:
    try:
        return path.read_text("ascii").strip()
    except (OSError, ValueError):  # containers and some Arm boards leave files out
        return ""


def _number(path: Path) -> int:
    """The number in a file, such as 48K, or 0 if it has none."""
    word = _word(path)
    digits = word.rstrip("KM")
    return int(digits) * {"K": KIB, "M": MIB}.get(word[-1], 1) if digits.isdigit() else 0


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
