"""Results go to standard output or a file, and everything else to standard error."""

import json
import os
import sys
from pathlib import Path

from tilesat.errors import Error
from tilesat.text import write_bytes


def emit(text: str, path: Path | None = None) -> None:
    """Write a result, as UTF-8 whatever the locale. A file is replaced in one step."""
    data = text.encode("utf-8", "backslashreplace")  # a file's name need not be UTF-8
    if path is not None and str(path) != "-":
        write_bytes(path, data)
        return
    try:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        raise
    except OSError as error:
        discard_output()
        raise Error(f"cannot write to standard output: {error.strerror}") from None


def discard_output() -> None:
    """Give up on standard output, or Python would try to flush it again as it exits."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def emit_json(data: object, path: Path | None = None) -> None:
    emit(json.dumps(data, indent=2) + "\n", path)


def note(message: str) -> None:
    print(f"tilesat: {message}", file=sys.stderr)
