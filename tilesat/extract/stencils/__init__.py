"""The cost of work on a PE, and the cheapest way to compute each stage of a stencil program."""
