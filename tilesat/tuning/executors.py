"""Where trials run: here, on any `concurrent.futures.Executor`, or on a Dask cluster."""

import logging
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future
from contextlib import contextmanager
from typing import Any

from tilesat.errors import Error, InputError


class Here(Executor):
    """Runs each job at once, in the caller's thread."""

    _max_workers = 1

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        future.set_result(fn(*args, **kwargs))
        return future


def as_executor(given: Any) -> Executor:
    if given is None:
        return Here()
    executor: Executor = given.get_executor(pure=False) if hasattr(given, "get_executor") else given
    if not hasattr(executor, "submit"):
        raise InputError(f"executor must be an Executor or a Dask client, not {given!r}")
    return executor


def capacity(executor: Executor) -> int:
    """How many trials to keep running. More would be chosen on less knowledge, for no gain."""
    if client := getattr(executor, "_client", None):  # Dask's, whose workers come and go
        if client.status != "running":
            raise ConnectionError("the Dask scheduler is gone")
        return int(sum(client.nthreads().values()))
    return int(getattr(executor, "_max_workers", None) or os.cpu_count() or 1)


def killed_its_workers(error: BaseException) -> bool:
    """Dask runs a lost job again elsewhere, and raises this if each worker that tries it dies."""
    return type(error).__name__ == "KilledWorker"


@contextmanager
def dask_client(address: str) -> Iterator[Any]:
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: pip install distributed") from None
    connect: Any = Client
    logging.getLogger("distributed").setLevel(
        logging.CRITICAL + 1
    )  # we name its failures ourselves
    try:
        client = connect(address, set_as_default=False)
    except ValueError as error:
        raise InputError(f"{address}: not the address of a Dask scheduler: {error}") from None
    except OSError as error:
        raise Error(f"{address}: cannot reach the Dask scheduler: {error}") from None
    logging.disable(logging.CRITICAL)  # Dask logs tracebacks for failures that we name ourselves
    try:
        with client:
            yield client
    finally:
        logging.disable(logging.NOTSET)
