"""Loading rules, running egglog, and freezing the result. Only this package imports egglog."""
