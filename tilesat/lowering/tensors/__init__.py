"""A choice from the `tensors` graph, written as loops and calls on memrefs."""
