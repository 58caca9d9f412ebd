"""Compiled kernels, kept on disk between processes. Nothing here imports xDSL or egglog.

An entry is a file: a SHA-256 of the rest, the count and the lengths of its parts, and the parts.
The first part is a pickle. The others are its large arrays, aligned so that they need no copy.
"""

import hashlib
import os
import pickle
import re
import struct
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from tilesat.api.values import whole_number
from tilesat.options import Options
from tilesat.rules import entries
from tilesat.targets import cpu_target
from tilesat.targets.wse import MACHINES
from tilesat.text import read_bytes

_MEGABYTES = 2048
_OURS = re.compile(r"[0-9a-f]{64}\.\w*entry")  # entries, and drafts that a killed process left
_DIGEST_BYTES = 32
_ALIGNMENT = 64


def key_of(program: str, options: Options, *more: object) -> str | None:
    """A digest of all that decides the compiled code. None if the cache is off or cannot tell."""
    has_users_code = options.cost or options.dialects or callable(options.extractor)
    if has_users_code or options.limits.seconds or options.target in MACHINES or not _folder():
        return None

    from tilesat.native.machine import host

    logs = [hashlib.sha256(read_bytes(Path(path))).digest() for path in options.records]
    contents = program, logs, entries.sources(options.rules)
    return derived(_installation(), contents, options, cpu_target(options), host(), more)


def derived(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


@cache
def _installation() -> str:
    """Our own source, so that an edit counts as a new version, and the libraries that we use."""
    state = hashlib.sha256(sys.version.encode())
    for folder, _, names in sorted(os.walk(Path(__file__).parents[1])):
        for name in sorted(names):
            if name.endswith((".py", ".egg", ".ll", ".mlir")):
                with open(os.path.join(folder, name), "rb") as file:
                    state.update(name.encode() + file.read())
    for library in "egglog", "xdsl", "llvmlite":  # reading their versions would take much longer
        if (spec := find_spec(library)) and spec.origin:
            state.update(f"{spec.origin} {os.stat(spec.origin).st_mtime_ns}".encode())
    return state.hexdigest()


def _folder() -> Path | None:
    setting = os.environ.get("TILESAT_CACHE", "").strip()
    if setting.lower() in ("off", "0", "no", "false"):
        return None
    if setting.lower() not in ("", "on", "1", "yes", "true"):
        return Path(setting).expanduser()

    from platformdirs import user_cache_path

    return user_cache_path("tilesat")


def _is_private(status: os.stat_result) -> bool:
    """An entry holds machine code, so nobody else may be able to write one."""
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def load(key: str) -> Any:
    """What was stored under `key`, or None if it is missing or damaged."""
    from tilesat.ir.storage import aligned_empty

    if (folder := _folder()) is None:
        return None
    try:
        with open(path := folder / f"{key}.entry", "rb") as file:
            status = os.fstat(file.fileno())
            if not (_is_private(status) and _is_private(folder.stat())):
                return None
            data = aligned_empty([status.st_size], "u1").data
            file.readinto(data)
    except OSError:
        return None
    state = hashlib.sha256(key.encode())
    state.update(data[_DIGEST_BYTES:])
    if state.digest() != data[:_DIGEST_BYTES]:
        return None
    with suppress(OSError):
        os.utime(path)  # the entries that were used longest ago go first
    (count,) = struct.unpack_from("q", data, _DIGEST_BYTES)
    parts, end = [], _DIGEST_BYTES + 8 * (1 + count)
    for length in struct.unpack_from(f"{count}q", data, _DIGEST_BYTES + 8):
        start = end + -end % _ALIGNMENT
        parts.append(data[start : (end := start + length)])
    return pickle.loads(parts[0], buffers=parts[1:])


def store(key: str, value: object) -> None:
    """A cache that cannot be written, as on a full disk, only makes the next start slower."""
    if (folder := _folder()) is None:
        return
    limit = whole_number("TILESAT_CACHE_MB", os.environ.get("TILESAT_CACHE_MB") or _MEGABYTES, 0)
    pieces, state = list(_pieces(value)), hashlib.sha256(key.encode())
    room = (limit << 20) - sum(map(len, pieces)) - _DIGEST_BYTES
    if room < 0:
        return
    for piece in pieces:
        state.update(piece)
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if not _is_private(folder.stat()):
            warnings.warn(f"{folder} is not used as a cache: others can write to it", stacklevel=1)
            return
        _shrink(folder, room)
        descriptor, draft = tempfile.mkstemp("entry", f"{key}.", folder)
        try:
            with open(descriptor, "wb") as file:
                file.writelines([state.digest(), *pieces])
            os.replace(draft, folder / f"{key}.entry")
        finally:
            Path(draft).unlink(missing_ok=True)


def _pieces(value: object) -> Iterator[bytes | memoryview]:
    """An entry after its digest."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, 5, buffer_callback=arrays.append)
    parts = [memoryview(pickled), *(array.raw() for array in arrays)]
    yield (lengths := struct.pack(f"{1 + len(parts)}q", len(parts), *map(len, parts)))
    end = _DIGEST_BYTES + len(lengths)
    for part in parts:
        yield (padding := bytes(-end % _ALIGNMENT))
        yield part
        end += len(padding) + len(part)


def _shrink(folder: Path, room: int) -> None:
    """Remove the oldest entries until the rest take at most `room` bytes."""
    found = []
    for path in (path for path in folder.iterdir() if _OURS.fullmatch(path.name)):
        with suppress(FileNotFoundError):  # another process is at it too
            found.append(((status := path.stat()).st_mtime_ns, status.st_size, path))
    for _, size, path in sorted(found, reverse=True):
        if (room := room - size) < 0:
            path.unlink(missing_ok=True)
