"""An object in a process of its own, so that a crash or a hang of compiled code ends only that.

It is a fresh interpreter and no `multiprocessing` child. So the user's script needs no `__main__`
guard, and it can be started from Dask's workers, which may not have such children.
"""

import os
import queue
import signal
import subprocess
import sys
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any, Self

from tilesat.errors import Error
from tilesat.ir.limits import deep_stack


class Failure(Error):
    """Why a trial has no measurement."""

    def __init__(self, status: str, message: str) -> None:
        super().__init__(status, message)
        self.status, self.message = status, message

    def __str__(self) -> str:
        return self.message


class Worker:
    """Holds one instance of `served` in another process, and calls its methods."""

    def __init__(self, served: type, stdout: int | None = subprocess.DEVNULL) -> None:
        self._pipe, theirs = Pipe()
        with theirs:
            start = (
                f"from {served.__module__} import {served.__name__} as served; "
                f"from tilesat.worker import serve; serve({theirs.fileno()}, served())"
            )
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", start],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends this process
            )

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """What the method returns or raises, or a `Failure` that has ended the process."""
        try:
            self._pipe.send((method, arguments))
            if not self._pipe.poll(timeout):
                raise Failure("timeout", f"gave up after {timeout:g} s")
            error, result = self._pipe.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            self.close()
            raise Failure("crash", f"the program {ending(status)}") from None
        except BaseException:
            self.close()
            raise
        if error is not None:
            raise error
        return result

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Proxy:
    """Looks like the object that a worker holds."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._worker.call, method)


def ending(status: int) -> str:
    """How a process ended, from its exit status."""
    if status < 0:
        return f"crashed: {signal.strsignal(-status) or f'signal {-status}'}"
    return f"exited with status {status}"


_idle: dict[type, list[Worker]] = defaultdict(list)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)  # they stay the parent's


@contextmanager
def borrowed(served: type) -> Iterator[Worker]:
    """A worker that is kept for the next caller, with whatever it has computed."""
    try:
        worker = _idle[served].pop()
    except IndexError:
        worker = Worker(served)
    if worker.process.poll() is not None:
        worker.close()
        worker = Worker(served)
    try:
        yield worker
    finally:
        if worker.process.poll() is None:
            _idle[served].append(worker)


def close_idle(served: type) -> None:
    with suppress(IndexError):
        while True:
            _idle[served].pop().close()


def serve(descriptor: int, served: object) -> None:
    """The worker's side."""
    pipe = Connection(descriptor)
    requests: queue.SimpleQueue[tuple[str, tuple[Any, ...]]] = queue.SimpleQueue()

    def listen() -> None:
        """Leave with the parent, even if it was killed and the kernel here never returns."""
        try:
            while True:
                requests.put(pipe.recv())
        finally:
            os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    while True:
        method, arguments = requests.get()
        try:
            with deep_stack():
                reply = None, getattr(served, method)(*arguments)
            pipe.send(reply)
        except Error as error:
            pipe.send((error, None))
        except Exception as error:
            pipe.send((Error(f"{type(error).__name__}: {error}"), None))
