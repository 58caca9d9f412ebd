"""From a plan of the `wafer` graph to an `scf.forall` over the grid, with a PE's program in it."""
