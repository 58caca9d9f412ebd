"""A line on the terminal that shows how far a long compile has come.

    with progress.step("Choosing schedules", total=len(kernels)) as advance:
        for kernel in kernels:
            ...
            advance()

Steps may nest, and `@progress.step("Reading")` makes a whole function one. Nothing is imported or
drawn until the outermost step has taken a second, nor ever unless standard error is a terminal.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.2


@dataclass
class _Step:
    title: str
    total: int | None
    done: int = 0

    def advance(self) -> None:
        self.done += 1

    def __str__(self) -> str:
        return self.title if self.total is None else f"{self.title} {self.done}/{self.total}"


_steps: list[_Step] = []  # those under way, outermost first
_silences: list[None] = []  # one entry for each `hidden` block under way
if hasattr(os, "register_at_fork"):  # the terminal's line stays the parent's
    os.register_at_fork(after_in_child=lambda: _silences.append(None))


@contextmanager
def step(title: str, total: int | None = None) -> Iterator[Callable[[], None]]:
    """Show `title` while the block runs. Call what this yields after each of `total` items."""
    current = _Step(title, total)
    is_main = threading.current_thread() is threading.main_thread()
    if _silences or not is_main or not _is_terminal():
        yield current.advance
        return
    finished, painter = threading.Event(), None
    _steps.append(current)
    try:
        if len(_steps) == 1:
            painter = threading.Thread(target=_paint, args=[finished], daemon=True)
            painter.start()
        yield current.advance
    finally:
        _steps.pop()
        finished.set()
        if painter is not None:
            painter.join()


@contextmanager
def hidden() -> Iterator[None]:
    """Show no step that starts in this block, because the caller draws on the terminal itself."""
    _silences.append(None)
    try:
        yield
    finally:
        _silences.pop()


def _is_terminal() -> bool:
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # there is no standard error, or it is closed
        return False


def _paint(finished: threading.Event) -> None:
    """Redraw the line until `finished` is set, and then erase it."""
    start = time.monotonic()
    if finished.wait(_QUIET_SECONDS):
        return

    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console = Console(stderr=True)
    live = Live(
        console=console,
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    with live:
        console.show_cursor()  # or a killed process would leave the terminal without one
        while not finished.is_set():
            line = f"tilesat: {' > '.join(map(str, _steps[:]))} ({time.monotonic() - start:.0f} s)"
            live.update(Text(line, no_wrap=True, overflow="ellipsis"), refresh=True)
            finished.wait(_REDRAW_SECONDS)
