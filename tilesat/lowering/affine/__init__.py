"""A choice from the `affine` graph, written as loops around kernels."""
