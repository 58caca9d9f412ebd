import os
import pty
import subprocess
import sys

import pytest

from tests.support.command import ENVIRONMENT, ROOT

# The cost callback holds the compile until a line arrives on standard input.
SLOW_COMPILE = f"""
import functools, pathlib, tilesat
wait = functools.cache(input)
tilesat.optimize(pathlib.Path({str(ROOT / "examples/matmul.mlir")!r}),
                 cost=lambda name, details, cycles: wait() or cycles)
"""
STEPS = """
import sys, time
from tilesat import progress
progress._QUIET_SECONDS = {quiet}
with progress.step("Outer"), progress.step("Kernels", total=3) as advance:
    advance()
    advance()
    {wait}
print("rich" in sys.modules)
"""


def on_a_terminal(script, awaited=b""):
    """What the script draws, and what it prints. It is sent a line once it has drawn `awaited`."""
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", script],
        env=ENVIRONMENT | {"TERM": "xterm", "COLUMNS": "100"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=theirs,
    ) as process:
        os.close(theirs)
        drawn = b""
        with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
            while more := terminal.read(4096):
                if awaited not in drawn and awaited in drawn + more:
                    os.write(process.stdin.fileno(), b"\n")
                drawn += more
                assert len(drawn) < 20_000
            raise OSError  # the end of a terminal is an error on Linux only
        return drawn, process.stdout.read()


def test_a_long_compile_is_shown_and_then_erased():
    drawn, _ = on_a_terminal(SLOW_COMPILE, b"tilesat: Optimizing")
    assert b"tilesat: Optimizing" in drawn
    assert drawn.endswith(b"\x1b[2K")


def test_nested_steps_are_shown_with_their_counts():
    line = b"Outer > Kernels 2/3"
    assert line in on_a_terminal(STEPS.format(quiet=0, wait="input()"), line)[0]


def test_a_quick_step_draws_and_imports_nothing():
    assert on_a_terminal(STEPS.format(quiet=600, wait="pass")) == (b"", b"False\n")


def test_nothing_is_drawn_into_a_pipe():
    script = STEPS.format(quiet=0, wait="time.sleep(0.3)")
    done = subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, capture_output=True)
    assert (done.stdout, done.stderr) == (b"False\n", b"")
