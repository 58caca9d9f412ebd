"""Users' rules in MLIR: reading pairs of functions and PDL patterns into one form."""
