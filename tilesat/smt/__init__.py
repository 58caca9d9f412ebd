"""What MLIR's ops mean, as z3 formulas. Proofs and the side conditions of rules both use it."""
