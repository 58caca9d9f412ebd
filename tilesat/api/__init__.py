"""The public interface. Heavy libraries load on first use, so that `import tilesat` is quick."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

from tilesat.api.source import Source
from tilesat.api.space import Candidate, Space, best_of
from tilesat.api.values import check_options
from tilesat.options import Config, CostModel

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp
    from xdsl.ir import Dialect

__all__ = ["Candidate", "Space", "explore", "optimize"]


def explore(
    source: str | PathLike[str] | ModuleOp,
    *,
    target: str | PathLike[str] = "cpu",
    fast_math: bool = False,
    noalias: bool = False,
    pins: Config | None = None,
    tile: str | Sequence[int | str] | None = None,
    threads: int = 1,
    grid: str | Sequence[int] | None = None,
    expect: str | int | Sequence[int | Sequence[int]] | None = None,
    records: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    dialects: Sequence[Dialect] = (),
    allow_unregistered: bool = False,
    rules: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    cost: CostModel | None = None,
    extractor: str | Callable[..., Any] = "greedy",
    limits: Mapping[str, float | None] | None = None,
) -> Space:
    """Saturate once, and return the space of programs that are equal to `source`.

    The options are those of `optimize`. `pins` hold for every program of the space.
    """
    options = check_options(
        target=target,
        fast_math=fast_math,
        noalias=noalias,
        tile=tile,
        threads=threads,
        grid=grid,
        expect=expect,
        records=records,
        dialects=dialects,
        allow_unregistered=allow_unregistered,
        rules=rules,
        cost=cost,
        extractor=extractor,
        limits=limits,
    )
    return Space(Source.of(source, options), options, pins)


def optimize(
    source: str | PathLike[str] | ModuleOp,
    *,
    target: str | PathLike[str] = "cpu",
    fast_math: bool = False,
    noalias: bool = False,
    pins: Config | None = None,
    tile: str | Sequence[int | str] | None = None,
    threads: int = 1,
    grid: str | Sequence[int] | None = None,
    expect: str | int | Sequence[int | Sequence[int]] | None = None,
    records: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    dialects: Sequence[Dialect] = (),
    allow_unregistered: bool = False,
    rules: str | PathLike[str] | Sequence[str | PathLike[str]] = (),
    cost: CostModel | None = None,
    extractor: str | Callable[..., Any] = "greedy",
    limits: Mapping[str, float | None] | None = None,
) -> Candidate:
    """Return the cheapest program that is equal to `source`.

    Args:
        source: MLIR text, the `Path` of a file, or an xDSL module, which is not modified.
        target: "cpu" for this machine, another built-in name such as "wse3", or a target file.
        fast_math: Allow floats to be contracted and reassociated.
        noalias: Promise that no two memref arguments overlap.
        pins: Values for some or all knobs, such as an earlier candidate's `config`.
        tile: Force one level of tiling on every structured op: `(4, 0, 3)`, "4, 0, 3" or "4x0x3".
            Zero leaves a loop alone, and "%n" takes the size from that index argument.
        threads: How many threads the compiled code may use.
        grid: On a wafer, the most PEs to use, as columns and rows: `(8, 8)` or "8x8".
        expect: Sizes that a `?` is likely to have, as `[1, 128]`. The code is right for any, and
            fast for these. If they differ, give each call as a tuple: `[(1, 16), (8, 128)]`.
        records: Tuning logs of any programs. Each kernel takes its best known schedule.
        dialects: xDSL dialects of your own. Their pure ops are values that rules can rewrite.
        allow_unregistered: Keep ops of unknown dialects, given in generic form.
        rules: Applied in order: "-name" turns a rule or a family off, "name" turns it on, and
            a .mlir or .egg file, or such text, adds its rules: pairs of functions, PDL patterns
            or egglog. "all" names every rule.
        cost: `cost(name, details, cycles) -> cycles` reprices each node.
        extractor: "greedy", "ilp" or a function of your own.
        limits: When to stop saturating an e-graph: any of "iterations", "nodes" and "seconds".

    Raises:
        InputError: The program or an option is wrong.
        Infeasible: No correct program meets `pins`, `tile` or the target's limits.
    """
    options = check_options(
        target=target,
        fast_math=fast_math,
        noalias=noalias,
        tile=tile,
        threads=threads,
        grid=grid,
        expect=expect,
        records=records,
        dialects=dialects,
        allow_unregistered=allow_unregistered,
        rules=rules,
        cost=cost,
        extractor=extractor,
        limits=limits,
    )
    return best_of(source, options, pins)
