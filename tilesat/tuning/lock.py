"""Taking turns: trials at a machine, so that none disturbs another's timing, and tuners at a log.

The locks are the kernel's, on files: they hold between threads and between processes, and end
with a process that is killed.
"""

import fcntl
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tilesat.errors import Error, InputError


@contextmanager
def machine(*, alone: bool) -> Iterator[None]:
    """Use the machine: `alone` to time something, or else beside others that only compile."""
    with ExitStack() as held:
        # Whoever waits for the machine holds the gate, so that later comers cannot starve it.
        with _locked("gate", fcntl.LOCK_EX):
            held.enter_context(_locked("machine", fcntl.LOCK_EX if alone else fcntl.LOCK_SH))
        yield


@contextmanager
def log(path: Path, waiting: Callable[[], None]) -> Iterator[None]:
    """Be the one tuner that adds to a log. While the lock is held, it is a file beside the log."""
    real = path.resolve()
    marker = real.with_name(f".{real.name[:200]}.lock")
    while True:
        try:
            file = os.open(marker, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
        except OSError as error:
            raise InputError(f"{path}: cannot write it: {error.strerror}") from None
        try:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                waiting()
                fcntl.flock(file, fcntl.LOCK_EX)
            if os.fstat(file).st_nlink:  # or its last holder has removed it, and we start again
                try:
                    yield
                    return
                finally:
                    with suppress(OSError):
                        marker.unlink()
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)
            os.close(file)


@contextmanager
def _locked(name: str, mode: int) -> Iterator[None]:
    try:
        path = Path(tempfile.gettempdir(), f"tilesat-{os.getuid()}-{name}.lock")
        file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise Error(f"cannot use the temporary folder: {error.strerror}; set TMPDIR") from None
    try:
        fcntl.flock(file, mode)
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a child was forked meanwhile
        os.close(file)
