"""Reading and writing users' text files."""

import json
import os
import tempfile
from pathlib import Path

from tilesat.errors import InputError


def decode(data: bytes, name: str) -> str:
    """The text of `data`, whether UTF-8 or UTF-16, with or without a BOM, with LF line ends."""
    try:
        return normalize(data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = data[: error.start].count(b"\n") + 1
        raise InputError(f"{name}:{line}: not UTF-8 or UTF-16 text; save it as UTF-8") from None


def normalize(text: str) -> str:
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def read_text(path: Path) -> str:
    return decode(read_bytes(path), str(path))


def require_writable(path: Path) -> None:
    """Replacing a file needs only its folder's permission, so its own is checked here."""
    if path.is_file() and not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise InputError(f"{path}: cannot write it: it is read-only")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, data: bytes) -> None:
    """Replace the file in one step, so that a failure leaves the earlier one whole."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(data)
            return
        real = path.resolve()
        require_writable(path)
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".tilesat-") as folder:
            draft = Path(folder, "draft")
            draft.write_bytes(data)
            if real.exists():
                draft.chmod(real.stat().st_mode)
            os.replace(draft, real)
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}") from None
