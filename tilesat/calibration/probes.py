"""Small programs that each measure one property of the core."""

import math
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from tilesat.ir.reading import parse
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options

_CHAIN = 8  # pairs of instructions in one iteration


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
