"""How large an input may be, and the stack that the deepest one needs."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

MAX_CHARACTERS = 1 << 30  # not counting the digits of long hexadecimal strings
MAX_CONSTANT_BYTES = 1 << 36  # that those strings stand for
MAX_OPS = 1_000_000
MAX_NESTING = 500
_FRAMES = 30 * MAX_NESTING
_ALLOCATIONS = 100_000  # between collections

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # or a child could inherit it from a thread that it lacks
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )
_earlier: list[tuple[int, tuple[int, int, int]]] = []


def alias_budget(characters: int) -> int:
    """How far aliases may expand a text of this length. A few lines can double it many times."""
    return (1 << 25) + 50 * characters


@contextmanager
def deep_stack() -> Iterator[None]:
    """Let code recurse over the deepest module that we read. Also a decorator: `@deep_stack()`.

    It also spaces out garbage collections, which took a quarter of the time on a large module.
    Both settings belong to the whole interpreter, so the last user to leave restores them.
    """
    with _lock:
        frames, (young, *older) = sys.getrecursionlimit(), gc.get_threshold()
        _earlier.append((frames, gc.get_threshold()))
        sys.setrecursionlimit(max(_FRAMES, frames))
        gc.set_threshold(young and max(_ALLOCATIONS, young), *older)
    try:
        yield
    finally:
        with _lock:
            frames, thresholds = _earlier.pop()
            sys.setrecursionlimit(frames)
            gc.set_threshold(*thresholds)
