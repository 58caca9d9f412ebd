"""The constants of the CPU cost model that no data sheet gives.

Each one says where it came from:

    fitted    by `tilesat calibrate`. The value here is where a fit starts, and suits a Zen 3.
    probed    timed directly by `tilesat calibrate`
    counted   from the instructions that the generated code has
    assumed   a round guess, or a convention, that no measurement stands behind
"""

from dataclasses import dataclass, field
from typing import Any


def _constant(value: float, origin: str, most: float | None = None) -> Any:
    """`most` is the largest value that makes sense, as 1 is for a share."""
    return field(default=value, metadata={"origin": origin, "most": most})


@dataclass(frozen=True)
class Costs:
    """Times are in cycles. A slot is one instruction's turn on a port."""

    # The extent of a loop or an axis whose size only shows at run time.
    unknown_extent: int = _constant(1024, "assumed", most=2**20)

    # Loops and calls.
    iteration: float = _constant(1.0, "counted")  # to count and branch
    loop_entry: float = _constant(6.0, "fitted")
    loop_exit: float = _constant(4.0, "fitted")  # of a reduction, which may be mispredicted
    carried_value: float = _constant(0.25, "assumed")  # an iteration, to keep one in a register
    dynamic_bound: float = _constant(0.125, "assumed")  # for a bound or shape that is not static
    kernel_start: float = _constant(20.0, "assumed")  # for each kernel in a trip of a shared loop
    tile_start: float = _constant(10.0, "assumed")  # for each tile of a forced tiling
    allocation: float = _constant(100.0, "assumed")  # of a buffer on the heap
    fork: float = _constant(40_000.0, "probed")  # to start threads and wait for them
    handover: float = _constant(4000.0, "assumed")  # the same, if they have just run a kernel
    shared_memory: float = _constant(0.5, "assumed", 1)  # of memory time, that threads do not cut

    # Register tiles.
    loop_instructions: float = _constant(2.0, "counted")  # in each iteration
    port_norm: float = _constant(4.0, "fitted", 32)  # this norm of the ports' times is their max
    reorder_window: float = _constant(160.0, "fitted")  # instructions over which tiles overlap
    line_crossing: float = _constant(0.8, "fitted")  # extra slots for a misaligned line-wide vector
    masked_store: float = _constant(12.0, "fitted")  # extra slots, on a target without `masks`
    window_registers: float = _constant(0.5, "fitted")  # that LLVM keeps for each load of a window
    copy_slots: float = _constant(1.5, "fitted")  # of a store port, for each vector that is packed
    register_reuse: float = _constant(4.0, "assumed")  # uses of each value that a contraction loads
    code_size: float = _constant(1.0, "assumed")  # for each instruction, so unrolling must pay
    extra_loop: float = _constant(0.002, "assumed", 1)  # of the arithmetic, so plain nests win ties

    # An op that is left to LLVM.
    store_to_load: float = _constant(5.0, "fitted")  # for a partial result that goes through memory
    alias_checks: float = _constant(12.0, "counted")  # before each loop that it vectorizes
    left_to_llvm: float = _constant(1.1, "assumed")  # a factor: it may choose narrow vectors

    # What a cache holds.
    usable_cache: float = _constant(0.6, "fitted", 1)  # the share at which half the reuses miss
    miss_sharpness: float = _constant(4.0, "fitted", 32)  # the exponent of the step around it
    shared_weights: float = _constant(0.25, "assumed", 1)  # of what each tile reads, evicts others
    misalignment: float = _constant(0.28, "fitted", 1)  # extra lines that a row touches
    l1_conflicts: float = _constant(0.3, "fitted", 1)  # the weight of rows that share sets in L1
    l2_conflicts: float = _constant(0.38, "fitted", 1)  # the same in L2, for arrays on huge pages
    huge_array: float = _constant(4 * 2.0**20, "counted")  # bytes from which NumPy asks for those

    # Streaming, which overlaps arithmetic.
    overlap_norm: float = _constant(3.3, "fitted", 16)  # this norm of the two times is their max
    exposed_near: float = _constant(0.03, "fitted", 1)  # the share from L2 that nothing hides
    exposed_far: float = _constant(0.12, "fitted", 1)  # the same from further out
    write_back: float = _constant(0.6, "fitted")  # extra traffic of an output
    stored_row: float = _constant(2.5, "fitted")  # lines' time, to store to a tile's next row
    pack_source: float = _constant(0.35, "fitted")  # the share of misses that packing adds
    pack_buffer: float = _constant(1.3, "fitted")  # traffic to write its buffer and read it once

    # The head of a row: the lines that are needed before a hardware prefetcher has caught on.
    head_lines: float = _constant(10.0, "fitted")
    head_latency: float = _constant(0.018, "fitted", 1)  # the share of a miss's latency that shows
    stored_head: float = _constant(0.5, "fitted")  # a head's weight in a write-only output
    updated_head: float = _constant(7.5, "fitted")  # in an output that is read too
    shared_head: float = _constant(3.5, "fitted")  # of a line that neighbouring tiles share
    other_rows: float = _constant(0.35, "fitted", 1)  # how far other operands distract a prefetcher
    revisited_far: float = _constant(0.45, "fitted", 1)  # of revisits, those that miss a level more
    page_walk: float = _constant(10.0, "fitted")

    # Software prefetching.
    prefetch_saving: float = _constant(0.8, "fitted", 1)  # of the time for a line
    prefetch_step: float = _constant(0.001, "fitted")  # the share that it adds to a tile's steps
    prefetch_output: float = _constant(0.05, "fitted")  # and to loading and storing its results
    prefetch_row: float = _constant(1.0, "fitted")  # for each row of an output that is only written
    prefetch_lost: float = _constant(0.4, "fitted", 1)  # of a row's wait, if it leaves L1 again
