"""LLVM IR to machine code for the host, loaded beside the runtime that it calls."""

import ctypes
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from itertools import count
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tilesat.errors import Error
from tilesat.native.code import Unit

_LOCK = threading.RLock()  # a target machine serves one thread at a time
_library_numbers = count()


@cache
def _machine(level: int = 3) -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=level,
        reloc="pic",
        codemodel="small",
    )


@cache
def _linker() -> Any:
    with suppress(OSError):  # for the conversions and wide divisions that LLVM leaves to a library
        ctypes.CDLL("libgcc_s.so.1", ctypes.RTLD_GLOBAL)
    return llvm.create_lljit_compiler(_machine(), use_jit_link=True, suppress_errors=True)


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


def _link(
    image: bytes,
    name: str,
    exports: Iterable[str],
    needs: Iterable[str] = (),
    imports: Iterable[tuple[str, int]] = (),
) -> Any:
    builder = llvm.JITLibraryBuilder().add_object_img(image).add_current_process()
    for export in exports:
        builder.export_symbol(export)
    for symbol, address in imports:
        builder.import_symbol(symbol, address)
    for library in needs:
        builder.add_jit_library(library)
    try:
        return builder.link(_linker(), name)
    except RuntimeError as error:
        raise Error(f"cannot load the compiled code on this system: {error}") from None


def _runtime(name: str, *exports: str) -> Any:
    text = files(__package__).joinpath(f"{name}.ll").read_text("utf-8")
    return _link(_machine(1).emit_object(_parse(text)), name, exports)


@cache
def _memory() -> Any:
    library = _runtime(
        "memory",
        "tilesat_release",
        "tilesat_trim",
        "tilesat_after_fork",
        "tilesat_usage",
        "tilesat_huge_page_advice",
    )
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
def _threads() -> Any:
    library = _runtime("threads", "tilesat_reset_threads")
    reset = ctypes.CFUNCTYPE(None)(library["tilesat_reset_threads"])
    reset()
    os.register_at_fork(after_in_child=reset)
    return library


@cache
def _bfloat() -> Any:
    return _runtime("bfloat", "__truncsfbf2")


# The parts of the runtime, each by the text that shows that a unit needs it. Once loaded, a part
# stays: results outlive their kernels, and the pool's threads never end.
_RUNTIME = {"@tilesat_": _memory, "@tilesat_parallel(": _threads, "bfloat": _bfloat}


class Library:
    """Compiled code, which is unloaded with this object."""

    def __init__(self, unit: Unit, exports: Sequence[str]) -> None:
        text = unit.text()
        self._imports = unit.imports  # the code reads these arrays for as long as it lives
        addresses = [(name, array.ctypes.data) for name, array in unit.imports.items()]
        with _LOCK:
            runtime = [load() for sign, load in _RUNTIME.items() if sign in text]
            image = _machine().emit_object(_optimize(text))
            name = f"kernel{next(_library_numbers)}"
            self._code = _link(
                image, name, exports, [library.name for library in runtime], addresses
            )
        self.release: Callable[[int], None]  # drops a result's reference; it outlives this object
        self.release = ctypes.PYFUNCTYPE(None, ctypes.c_void_p)(_memory()["tilesat_release"])
        weakref.finalize(self, ctypes.PYFUNCTYPE(None)(_memory()["tilesat_trim"]))

    def address(self, name: str) -> int:
        return int(self._code[name])
