"""The `affine` graph: the legal ways to run a loop nest that has dependences or odd bounds."""
