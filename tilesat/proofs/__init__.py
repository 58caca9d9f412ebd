"""Whether a rule is true, by z3 or by testing, and whether rules make two functions equal."""
