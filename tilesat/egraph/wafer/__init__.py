"""Linalg programs on a grid of PEs, from IR to the facts of the `wafer` graph.

`reading` turns a function into arrays and the kernels that write them, `alignment` finds which
loops can be cut into the same blocks as which axes, and `facts` hands both to the rules.
"""
