"""Choosing from the `tensors` graph: nodes, then kernels, then the loops that kernels share."""
