"""Small programs that each measure one property of the core."""

import math
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from time import perf_counter
from typing import Any

import numpy as np

from tilesat.ir.reading import parse
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options
from tilesat.targets import CpuTarget

_CHAIN = 8  # pairs of instructions in one iteration
_SUMS = 12  # enough independent ones to fill any core's FMA ports
_READ_BYTES = 2**23  # in one call at the least, which then outlasts its overhead
_FAR_BYTES = 2**28  # or twice the last cache, if that is more


def compiled(text: str, threads: int = 1) -> Callable[..., Any]:
    return compile_kernel(parse(text), None, Options(threads=threads))


def quickest(call: Callable[[], object], seconds: float, fewest_runs: int = 3) -> float:
    """The least time of a call. Other programs only ever make one slower."""
    best, runs, end = math.inf, 0, perf_counter() + seconds
    while runs < fewest_runs or perf_counter() < end:
        start = perf_counter()
        call()
        best, runs = min(best, perf_counter() - start), runs + 1
    return best


def hertz() -> float:
    """The core's clock, from a chain of additions and exclusive ors, which take a cycle each."""
    chain = "\n".join(
        f"%s{n} = arith.addi %x{n}, %a : i64\n%x{n + 1} = arith.xori %s{n}, %b : i64"
        for n in range(_CHAIN)
    )
    kernel = compiled(f"""func.func @f(%n: index, %a: i64, %b: i64) -> i64 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c0 to %n step %c1 iter_args(%x0 = %a) -> i64 {{
        {chain}
        scf.yield %x{_CHAIN} : i64
      }}
      return %r : i64
    }}""")
    iterations = 100_000
    return 2 * _CHAIN * iterations / quickest(partial(kernel, iterations, 3, 5), 0.1)


def probed(target: CpuTarget, clock: float) -> CpuTarget:
    """The target with this machine's FMA ports, bandwidths and price of a fork."""
    read = _reader(target)

    def bandwidth(size: float) -> float:
        data = np.ones(int(size) // 4096 * 1024 + 2048, np.float32)
        skip = -data.ctypes.data % 4096 // 4  # so that no load crosses a line
        passes = -(-_READ_BYTES // data.nbytes)
        seconds = quickest(partial(read, data[skip:][: len(data) - 1024], passes), 0.15)
        return round(passes * (data.nbytes - 4096) / (clock * seconds), 2)

    # Well beyond the cache before, and well within this one, which other cores may share.
    caches = [
        replace(cache, bandwidth=bandwidth(min(4 * before.size, cache.size / 2)))
        for before, cache in zip(target.caches, target.caches[1:], strict=False)
    ]
    far = bandwidth(max(_FAR_BYTES, 2 * target.caches[-1].size))
    ports = min(_fma_ports(target, clock), target.vector_ports)
    return replace(
        target,
        caches=(target.caches[0], *caches),
        memory_bandwidth=far,
        fma_ports=ports,
        costs=replace(target.costs, fork=_fork(clock) or target.costs.fork),
    )


def _reader(target: CpuTarget) -> Callable[..., Any]:
    """It sums an array whose size is a multiple of 4 KiB, a given number of times."""
    lanes = target.vector_bytes  # of f32, so four registers
    vector = f"vector<{lanes}xf32>"
    return compiled(f"""func.func @f(%a: memref<?xf32>, %passes: index) -> f32 {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %step = arith.constant {lanes} : index
      %zero = arith.constant dense<0.0> : {vector}
      %n = memref.dim %a, %c0 : memref<?xf32>
      %r = scf.for %pass = %c0 to %passes step %c1 iter_args(%before = %zero) -> {vector} {{
        %after = scf.for %i = %c0 to %n step %step iter_args(%sum = %before) -> {vector} {{
          %v = vector.load %a[%i] : memref<?xf32>, {vector}
          %next = arith.addf %sum, %v : {vector}
          scf.yield %next : {vector}
        }}
        scf.yield %after : {vector}
      }}
      %total = vector.reduction <add>, %r : {vector} into f32
      return %total : f32
    }}""")


def _fma_ports(target: CpuTarget, clock: float) -> int:
    """Some Xeons have one AVX-512 unit, and others with the same features have two."""
    if not target.fma:
        return target.fma_ports
    lanes, sums = target.vector_bytes // 4, range(_SUMS)
    vector = f"vector<{lanes}xf32>"

    def each(pattern: str, separator: str = "\n") -> str:
        return separator.join(pattern.replace("N", str(n)) for n in sums)

    places = "\n".join(f"%p{n} = arith.constant {n * lanes} : index" for n in sums)
    kernel = compiled(f"""func.func @f(%n: index, %a: memref<?xf32>, %x: f32) {{
      {places}
      %c1 = arith.constant 1 : index
      %v = vector.broadcast %x : f32 to {vector}
      {each(f"%firstN = vector.load %a[%pN] : memref<?xf32>, {vector}")}
      {each("%lastN", ",")} = scf.for %i = %p0 to %n step %c1
          iter_args({each("%sumN = %firstN", ",")}) -> ({each(vector, ",")}) {{
        {each(f"%nextN = math.fma %sumN, %v, %v : {vector}")}
        scf.yield {each("%nextN", ",")} : {each(vector, ",")}
      }}
      {each(f"vector.store %lastN, %a[%pN] : memref<?xf32>, {vector}")}
      return
    }}""")
    iterations, data = 100_000, np.ones(_SUMS * target.vector_bytes, np.float32)
    cycles = clock * quickest(partial(kernel, iterations, data, 0.5), 0.1)
    return max(1, math.ceil(_SUMS * iterations / cycles - 0.2))  # wide vectors may slow the clock


def _fork(clock: float) -> float | None:
    """Cycles to wake a second thread that has gone to sleep, and to wait for it."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if (cores or 1) < 2:
        return None
    text = """func.func @f(%a: memref<64xf32>, %x: f32) {
      scf.forall (%i) = (0) to (64) step (32) { memref.store %x, %a[%i] : memref<64xf32> }
      return
    }"""
    call, times = partial(compiled(text, threads=2), np.ones(64, np.float32), 1.0), []
    for _ in range(41):
        quickest(lambda: None, 0.002)
        times.append(quickest(call, 0, 1))
    return float(round(clock * float(np.median(times)), -2))
