"""The attributes that tilesat puts on ops of its own making. Other tools may ignore them."""

KERNEL = "tilesat.kernel"
"""On a function that holds one kernel, and so is never a program's entry."""

BAD_SIZES = "tilesat.bad_sizes"
"""On a `cf.assert` that fails only if the caller's sizes do not fit."""

START, FINISH = "tilesat.start", "tilesat.finish"
"""On an `arith.select` in a kernel, whose condition holds at the first or last step of a sum."""
