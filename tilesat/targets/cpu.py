"""All that the cost model knows about a CPU."""

import json
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from tilesat.stored import FORMAT
from tilesat.targets.costs import Costs

KIB, MIB = 2**10, 2**20


@dataclass(frozen=True)
class Cache:
    size: int  # bytes
    ways: int
    bandwidth: float  # bytes a cycle that one core streams from it
    latency: float  # cycles


@dataclass(frozen=True)
class CpuTarget:
    name: str
    vector_bytes: int
    registers: int
    caches: tuple[Cache, ...]  # nearest first
    fma: bool = True
    masks: bool = False  # masked loads and stores cost as much as plain ones
    # Instructions that add the products of two or four narrow numbers to a 32-bit sum.
    dot_i16: bool = False
    dot_i8: bool = False
    dot_u8i8: bool = False
    dot_bf16: bool = False
    fma_ports: int = 2
    fma_latency: int = 4
    vector_ports: int = 3  # for any vector arithmetic, the FMA ports among them
    shuffle_ports: int = 1
    load_ports: int = 2
    store_ports: int = 1
    issue_width: int = 4
    line_bytes: int = 64
    page_bytes: int = 4 * KIB
    mapped_pages: int = 2048  # that the largest TLB holds
    streams: int = 20  # rows that the prefetchers follow at once
    memory_bandwidth: float = 7.5  # bytes a cycle, for one core
    memory_latency: float = 450.0
    costs: Costs = field(default_factory=Costs)

    @property
    def near_cache(self) -> Cache:
        """The second cache, which is the last that a core has to itself."""
        return self.caches[min(1, len(self.caches) - 1)]

    def bandwidth(self, footprint: float) -> float:
        """Bytes a cycle from the nearest level that holds `footprint` bytes."""
        room = self.costs.usable_cache
        fitting = (cache.bandwidth for cache in self.caches if footprint <= room * cache.size)
        return next(fitting, self.memory_bandwidth)

    def to_json(self) -> dict[str, Any]:
        """The contents of a target file that describes this target.

        It has only the costs that differ from their starting values.
        """
        data = {"format": FORMAT, **asdict(self), "caches": [asdict(c) for c in self.caches]}
        usual = asdict(Costs())
        costs = {name: value for name, value in data.pop("costs").items() if value != usual[name]}
        return {**data, "costs": costs} if costs else data


def _caches(vector_bytes: int, l1: int, l2: int, l3: int) -> tuple[Cache, ...]:
    return (
        Cache(l1, 8, 2.0 * vector_bytes, 5.0),
        Cache(l2, 8, min(float(vector_bytes), 40.0), 14.0),
        Cache(l3, 16, 14.0, 50.0),
    )


UNFITTED = {
    target.name: target
    for target in (
        CpuTarget(
            "sse", 16, 16, _caches(16, 32 * KIB, 256 * KIB, 8 * MIB), fma=False, dot_i16=True
        ),
        CpuTarget("avx2", 32, 16, _caches(32, 32 * KIB, 512 * KIB, 32 * MIB), dot_i16=True),
        CpuTarget("avx512", 64, 32, _caches(64, 32 * KIB, MIB, 32 * MIB), masks=True, dot_i16=True),
        CpuTarget("neon", 16, 32, _caches(16, 64 * KIB, MIB, 32 * MIB), shuffle_ports=2),
    )
}
FITTED = Path(__file__).with_name("fitted.json")
"""For a built-in target, the fields that `benchmarks/constants.py` has fitted to measurements."""


def _fitted(target: CpuTarget, changes: dict[str, Any]) -> CpuTarget:
    levels = zip(target.caches, changes.pop("caches"), strict=True)
    caches = tuple(replace(cache, **own) for cache, own in levels)
    return replace(target, caches=caches, costs=Costs(**changes.pop("costs")), **changes)


BUILT_IN = UNFITTED | {
    name: _fitted(UNFITTED[name], changes)
    for name, changes in json.loads(FITTED.read_bytes()).items()
}
