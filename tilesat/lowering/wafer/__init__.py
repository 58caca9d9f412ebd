"""From a plan of the `wafer` graph to an `scf.forall` over the grid, whose body is a PE's program."""
