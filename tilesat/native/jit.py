"""Machine code for the host, as data that can be stored, and loaded beside its runtime."""

import ctypes
import mmap
import os
import re
import weakref
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numpy.typing import NDArray

from tilesat.errors import Error
from tilesat.ir.storage import aligned_copy
from tilesat.native import machine
from tilesat.native.code import Unit
from tilesat.native.machine import LOCK, Machine, generator, host


class Object(NamedTuple):
    """An object file, and the symbols that others may use."""

    code: bytes
    exports: Sequence[str]


@dataclass(frozen=True)
class Global:
    """The first contents of a large global, which the code finds by its address."""

    data: NDArray[Any]
    alignment: int
    is_written: bool

    def __reduce__(self) -> tuple[Any, ...]:
        data = np.asarray(self.data).reshape(-1).view(np.uint8)
        return _aligned_global, (data, self.alignment, self.is_written)


def _aligned_global(data: NDArray[Any], alignment: int, is_written: bool) -> Global:
    is_aligned = data.ctypes.data % alignment == 0
    return Global(data if is_aligned else aligned_copy(data, alignment), alignment, is_written)


@dataclass(frozen=True)
class Image:
    """All that it takes to load some code. It can be pickled."""

    machine: Machine
    code: Object
    runtime: Mapping[str, Object]  # the parts that the code calls
    globals: Mapping[str, Global]
    source: bytes  # compressed LLVM IR, from which another processor gets code of its own


def build(unit: Unit, exports: Sequence[str]) -> Image:
    globals_ = {}
    for name, data in unit.imports.items():
        kind, alignment = re.findall(r"external (\w+) .*align (\d+)", unit.declarations[name])[-1]
        globals_[name] = Global(data, int(alignment), kind == "global")
    return _build(unit.text(), exports, globals_)


def _build(text: str, exports: Sequence[str], globals_: Mapping[str, Global]) -> Image:
    with LOCK:
        code = Object(generator(host()).emit_object(_optimized(text)), exports)
        runtime = {part: _compiled_part(part) for part in machine.runtime_parts(text)}
    return Image(host(), code, runtime, globals_, zlib.compress(text.encode(), 1))


def _optimized(text: str) -> Any:
    return machine.optimize(machine.parse(text, host()), host())


@cache
def _compiled_part(part: str) -> Object:
    module = machine.parse(machine.runtime_text(part), host())
    exports = [value.name for value in machine.exported(module)]
    return Object(generator(host(), 1).emit_object(module), exports)


class _Loaded:
    """Machine code in memory. It has a linker of its own, since one never forgets a library."""

    def __init__(self, code: Object, imports: Mapping[str, int]) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(code.code)
        for symbol in code.exports:
            builder.export_symbol(symbol)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        _load_libgcc()
        linker = llvm.create_lljit_compiler(
            generator(host()), use_jit_link=True, suppress_errors=True
        )
        library = builder.add_current_process().link(linker, "tilesat")
        self.addresses: dict[str, int] = {symbol: library[symbol] for symbol in code.exports}
        weakref.finalize(self, _unload, library, linker).atexit = False


@cache
def _load_libgcc() -> None:
    """It has the conversions and wide divisions that LLVM leaves to a library."""
    with suppress(OSError):
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)


def _unload(library: Any, linker: Any) -> None:
    library.close()
    linker.close()


def _unresolved_calls(image: Image) -> set[str]:
    """LLVM's own message names the functions that wanted a symbol, and not the symbol."""
    module = _optimized(zlib.decompress(image.source).decode())
    called = re.findall(r"(\w+)@PLT|\bbl\s+(\w+)", generator(host()).emit_assembly(module))
    return {name for name in map("".join, called) if not hasattr(ctypes.CDLL(None), name)}


# Once loaded, a part of the runtime stays: results outlive their kernels, and the threads of the
# pool never end.
_runtime: dict[str, _Loaded] = {}


def _part(part: str, code: Object) -> dict[str, int]:
    """The addresses of what one part of the runtime defines."""
    if part not in _runtime:
        _runtime[part] = _Loaded(code, {})
        _start(part, _runtime[part].addresses)
    return _runtime[part].addresses


def _start(part: str, addresses: Mapping[str, int]) -> None:
    procedure = ctypes.CFUNCTYPE(None)
    if part == "memory":
        advice = ctypes.c_int32.from_address(addresses["tilesat_huge_page_advice"])
        advice.value = getattr(mmap, "MADV_HUGEPAGE", 0)
        os.register_at_fork(after_in_child=procedure(addresses["tilesat_after_fork"]))
    elif part == "threads":
        reset = procedure(addresses["tilesat_reset_threads"])
        reset()
        os.register_at_fork(after_in_child=reset)


class Usage(NamedTuple):
    live: int  # allocations that have not been freed
    total_bytes: int  # that have been asked for since the process began


def usage() -> Usage:
    """What all kernels have allocated on the heap. It shows leaks, and copies of tensors."""
    with LOCK:
        address = _part("memory", _compiled_part("memory"))["tilesat_usage"]
        return Usage(*(ctypes.c_int64 * 2).from_address(address))


class Library:
    """Loaded code with globals of its own. It is unloaded with this object."""

    def __init__(self, image: Image) -> None:
        if image.machine != host():
            text = zlib.decompress(image.source).decode()
            image = _build(text, image.code.exports, image.globals)
        self._globals = {  # the code uses these arrays for as long as it lives
            name: aligned_copy(each.data, each.alignment) if each.is_written else each.data
            for name, each in image.globals.items()
        }
        imports = {name: array.ctypes.data for name, array in self._globals.items()}
        with LOCK:
            for part, code in image.runtime.items():
                imports |= _part(part, code)
            try:
                self._code = _Loaded(image.code, imports)
            except RuntimeError as error:
                missing = ", ".join(sorted(_unresolved_calls(image) - imports.keys()))
                cause = f"it has no {missing}" if missing else error
                raise Error(f"cannot load the compiled code on this system: {cause}") from None
        self.release: Callable[[int], None]  # drops a result's reference; it outlives this object
        self.release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(imports["tilesat_release"])
        weakref.finalize(self, ctypes.PYFUNCTYPE(None)(imports["tilesat_trim"]))

    def address(self, name: str) -> int:
        return self._code.addresses[name]
