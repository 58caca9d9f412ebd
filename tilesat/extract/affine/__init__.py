"""Prices for the `affine` graph, and the cheapest way to run a loop nest."""
