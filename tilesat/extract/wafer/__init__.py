"""Choosing from the `wafer` graph.

A `Choice` names a grid, a layout for each array, and a nest and a tile for each kernel. `planning`
spells it out as `steps`, which `cost` prices and `memory` places. `assignment` finds the layouts,
nests and tiles for one grid, and `search` goes from grid to grid.
"""
