"""Users' MLIR rules as rules of the `program` graph.

A pair such as `tensor<?x?xf32>` matmul -> call stands for one egglog rule for each set of sizes. So
its left side becomes a query that notes what it matched. For each new set of types, Python checks
the sizes and the side conditions, and adds the rule that builds the right side for them.
"""
