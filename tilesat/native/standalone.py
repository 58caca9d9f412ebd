"""Code that carries its runtime, and needs only libc, libm and pthreads."""

import re
from collections.abc import Container
from typing import Any

import llvmlite.binding as llvm

from tilesat.native import machine
from tilesat.native.machine import LOCK, Machine

_MADV_HUGEPAGE = 14  # on Linux


def llvm_text(text: str, exports: Container[str], target: Machine) -> str:
    with LOCK:
        optimized = str(_linked(text, exports, target))
    # The text has no other place for the processor, and without it vectors would be split up.
    processor = f'"target-cpu"="{target.cpu}" "target-features"="{target.features}"'
    return re.sub(r"(?m)^(attributes #\d+ = \{ .*) \}$", rf"\1 {processor} }}", optimized)


def object_code(text: str, exports: Container[str], target: Machine) -> bytes:
    with LOCK:
        return bytes(machine.generator(target).emit_object(_linked(text, exports, target)))


def _linked(text: str, exports: Container[str], target: Machine) -> Any:
    """Only `exports` can be seen from outside, so that a program can link several of these."""
    context, parts = llvm.create_context(), machine.runtime_parts(text)
    module = machine.parse(text, target, context)
    for part in parts:
        source = machine.runtime_text(part)
        if part == "memory":  # standalone.ll uses its types and its private functions
            source += machine.runtime_text("standalone")
        module.link_in(machine.parse(source, target, context))
    module.link_in(machine.parse(_start(parts, target), target, context))
    for value in machine.exported(module):
        if value.name.startswith("__"):  # only the code generator calls it, after all optimization
            value.linkage, value.visibility = llvm.Linkage.weak_odr, llvm.Visibility.hidden
        elif value.name not in exports:
            value.linkage = llvm.Linkage.internal
    return machine.optimize(module, target)


def _start(parts: Container[str], target: Machine) -> str:
    """What the first call does to set the runtime up."""
    advice = _MADV_HUGEPAGE if "linux" in target.triple else 0
    threads = """
      call void @tilesat_reset_threads()
      call i32 @pthread_atfork(ptr null, ptr null, ptr @tilesat_reset_threads)"""
    return f"""
    @tilesat_huge_page_advice = external global i32
    declare i32 @pthread_atfork(ptr, ptr, ptr)
    declare void @tilesat_after_fork()
    declare void @tilesat_reset_threads()
    define void @tilesat_set_up() {{
      store i32 {advice}, ptr @tilesat_huge_page_advice
      call i32 @pthread_atfork(ptr null, ptr null, ptr @tilesat_after_fork)
      {threads if "threads" in parts else ""}
      ret void
    }}"""
