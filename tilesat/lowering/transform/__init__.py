"""A plan as a script of the transform dialect, which `mlir-opt` applies to the input."""
