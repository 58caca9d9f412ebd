"""Programs of the `stencil` dialect, from IR to the facts of the `stencils` graph.

`normalize`, `fields` and `stages` find what is computed where, for any target. `expressions` and
`program` restate that for a grid of PEs, and `facts` hands it to the rules.
"""
