"""LLVM IR to machine code for the host, loaded beside the runtime that it calls."""

import ctypes
import mmap
import os
import re
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tilesat.errors import Error
from tilesat.native.code import Unit

_LOCK = threading.RLock()  # a target machine serves one thread at a time
_LLVMLITE_LOCK = llvm.ffi.lib._lock._lock
# x86's instructions that round to bf16 flush subnormal numbers to zero, so we do not use them.
_INEXACT_FEATURES = ("avx512bf16", "avxneconvert", "avx10")

# A fork waits for a compile in another thread, or the child would inherit LLVM half way through it.
for _lock in _LLVMLITE_LOCK, _LOCK:
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


@cache
def _machine(level: int = 3) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    with suppress(OSError):  # for the conversions and wide divisions that LLVM leaves to a library
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    features = llvm.get_host_cpu_features()
    features.update({name: False for name in features if name.startswith(_INEXACT_FEATURES)})
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=features.flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


def _parse(text: str) -> Any:
    # A context of its own, since one never frees its constants and types.
    module = llvm.parse_assembly(text, llvm.create_context())
    module.name = module.source_filename = "tilesat"
    module.triple, module.data_layout = _machine().triple, str(_machine().target_data)
    module.verify()
    return module


def _optimize(text: str) -> Any:
    module = _parse(text)
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(_machine(), tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` misses this method, and would leak the passes of every kernel.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def optimized_text(text: str) -> str:
    with _LOCK:
        return str(_optimize(text))


class _Loaded:
    """Machine code in memory. It has a linker of its own, since one never forgets a library."""

    def __init__(
        self, module: Any, level: int, exports: Iterable[str], imports: Mapping[str, int]
    ) -> None:
        builder = llvm.JITLibraryBuilder().add_object_img(_machine(level).emit_object(module))
        for symbol in (exports := list(exports)):
            builder.export_symbol(symbol)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        linker = llvm.create_lljit_compiler(_machine(), use_jit_link=True, suppress_errors=True)
        try:
            library = builder.add_current_process().link(linker, "tilesat")
        except RuntimeError as error:
            missing = ", ".join(sorted(_unresolved_calls(module) - imports.keys()))
            cause = f"it has no {missing}" if missing else error
            raise Error(f"cannot load the compiled code on this system: {cause}") from None
        self.addresses: dict[str, int] = {symbol: library[symbol] for symbol in exports}
        weakref.finalize(self, _unload, library, linker).atexit = False


def _unload(library: Any, linker: Any) -> None:
    library.close()
    linker.close()


def _unresolved_calls(module: Any) -> set[str]:
    """LLVM's own message names the functions that wanted a symbol, and not the symbol."""
    called = re.findall(r"(\w+)@PLT|\bbl\s+(\w+)", _machine().emit_assembly(module))
    return {name for name in map("".join, called) if not hasattr(ctypes.CDLL(None), name)}


def _runtime(name: str) -> dict[str, int]:
    """The addresses of what one part of the runtime defines."""
    module = _parse(files(__package__).joinpath(f"{name}.ll").read_text("utf-8"))
    exports = [
        value.name
        for value in (*module.functions, *module.global_variables)
        if not value.is_declaration and value.linkage == llvm.Linkage.external
    ]
    loaded = _Loaded(module, 1, exports, {})
    _for_ever.append(loaded)
    return loaded.addresses


@cache
def _memory() -> dict[str, int]:
    library = _runtime("memory")
    advice = ctypes.c_int32.from_address(library["tilesat_huge_page_advice"])
    advice.value = getattr(mmap, "MADV_HUGEPAGE", 0)
    os.register_at_fork(after_in_child=ctypes.CFUNCTYPE(None)(library["tilesat_after_fork"]))
    return library


class Usage(NamedTuple):
    live: int  # allocations that have not been freed
    total_bytes: int  # that have been asked for since the process began


def usage() -> Usage:
    """What all kernels have allocated on the heap. It shows leaks, and copies of tensors."""
    with _LOCK:
        return Usage(*(ctypes.c_int64 * 2).from_address(_memory()["tilesat_usage"]))


@cache
def _threads() -> dict[str, int]:
    library = _runtime("threads")
    reset = ctypes.CFUNCTYPE(None)(library["tilesat_reset_threads"])
    reset()
    os.register_at_fork(after_in_child=reset)
    return library


@cache
def _bfloat() -> dict[str, int]:
    return _runtime("bfloat")


# The parts of the runtime, each by the text that shows that a unit needs it. Once loaded, a part
# stays: results outlive their kernels, and the pool's threads never end.
_RUNTIME = {"@tilesat_": _memory, "@tilesat_parallel(": _threads, "bfloat": _bfloat}
_for_ever: list[_Loaded] = []


class Library:
    """Compiled code, which is unloaded with this object."""

    def __init__(self, unit: Unit, exports: Sequence[str]) -> None:
        text = unit.text()
        self._imports = unit.imports  # the code reads these arrays for as long as it lives
        imports = {name: array.ctypes.data for name, array in unit.imports.items()}
        with _LOCK:
            for sign, load in _RUNTIME.items():
                imports |= load() if sign in text else {}
            self._code = _Loaded(_optimize(text), 3, exports, imports)
        self.release: Callable[[int], None]  # drops a result's reference; it outlives this object
        self.release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_memory()["tilesat_release"])
        weakref.finalize(self, ctypes.PYFUNCTYPE(None)(_memory()["tilesat_trim"]))

    def address(self, name: str) -> int:
        return self._code.addresses[name]
