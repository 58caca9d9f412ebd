"""CSL's builtins. A builtin's handler takes the context and its argument nodes."""
