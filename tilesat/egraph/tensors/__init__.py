"""The `tensors` graph, whose classes are tensor values. docs/tensors.md describes it."""
