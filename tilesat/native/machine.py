"""LLVM's optimizer and code generator, for this machine or for a target's."""

import os
import threading
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import llvmlite.binding as llvm

from tilesat.native import dots
from tilesat.targets import CpuTarget
from tilesat.targets.host import host_target

LOCK = threading.RLock()  # a target machine serves one thread at a time
# x86's instructions that round to bf16 flush subnormal numbers to zero, so we do not use them.
_INEXACT_FEATURES = ("avx512bf16", "avxneconvert", "avx10")

# A fork waits for a compile in another thread, or the child would inherit LLVM half way through it.
for _lock in llvm.ffi.lib._lock._lock, LOCK:
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Machine(NamedTuple):
    """A processor and a system, in LLVM's words."""

    triple: str
    cpu: str
    features: str = ""
    hidden: str = ""  # more features, which only our own assembly may use


@cache
def host() -> Machine:
    features = llvm.get_host_cpu_features()
    hidden = [name for name, on in features.items() if on and name.startswith(_INEXACT_FEATURES)]
    features.update(dict.fromkeys(hidden, False))
    if features.get("sse4a"):  # AMD's cores scatter more slowly than they store lane by lane
        features["prefer-no-scatter"] = True
    name, listed = llvm.get_host_cpu_name(), ",".join(f"+{feature}" for feature in hidden)
    return Machine(llvm.get_process_triple(), name, features.flatten(), listed)


def machine_for(target: CpuTarget) -> Machine:
    """The host for its own target, and else the oldest processor with the target's vector unit."""
    own = host_target()
    if (target.name, target.vector_bytes) == (own.name, own.vector_bytes):
        return host()
    if target.vector_bytes <= 16 and target.registers > 16:
        return Machine(_triple("aarch64"), "generic", "+neon" + ",+dotprod" * target.dot_i8)
    if target.vector_bytes <= 16:
        return Machine(_triple("x86_64"), "x86-64-v2", "+fma" if target.fma else "")
    if target.vector_bytes == 32 and target.registers <= 16:
        changes = ["-fma"] * (not target.fma) + ["+avxvnni"] * target.dot_u8i8
        return Machine(_triple("x86_64"), "x86-64-v3", ",".join(changes))
    more = "+avx512vnni" * target.dot_u8i8, "+avx512bf16" * target.dot_bf16
    return Machine(_triple("x86_64"), "x86-64-v4", *more)


def _triple(architecture: str) -> str:
    """The host's system on the host's architecture, and Linux on another."""
    own = host().triple
    is_own = own.replace("arm64", "aarch64").startswith(architecture)
    return own if is_own else f"{architecture}-unknown-linux-gnu"


@cache
def generator(machine: Machine, level: int = 3) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=level, reloc="pic", codemodel="small"
    )


def parse(text: str, machine: Machine, context: Any = None) -> Any:
    # By default in a context of its own, since one never frees its constants and types.
    listed = f"{machine.features},{machine.hidden}".split(",")
    text = dots.defined(text, frozenset(name[1:] for name in listed if name.startswith("+")))
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.name = module.source_filename = "tilesat"
    module.triple, module.data_layout = machine.triple, str(generator(machine).target_data)
    module.verify()
    return module


def optimize(module: Any, machine: Machine) -> Any:
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_vectorization = tuning.slp_vectorization = True
    builder = llvm.create_pass_builder(generator(machine), tuning)
    passes = builder.getModulePassManager()
    passes.run(module, builder)
    # llvmlite's own `close` misses this method, and would leak the passes of every kernel.
    llvm.newpassmanagers.NewPassManager._dispose(passes)
    passes.detach()
    return module


def exported(module: Any) -> list[Any]:
    """The functions and globals that a module defines for others."""
    return [
        value
        for value in (*module.functions, *module.global_variables)
        if not value.is_declaration and value.linkage == llvm.Linkage.external
    ]


def runtime_parts(text: str) -> list[str]:
    """The parts of the runtime that some LLVM IR needs."""
    signs = {"threads": "@tilesat_parallel(", "bfloat": "bfloat"}
    return ["memory", *(part for part, sign in signs.items() if sign in text)]


def runtime_text(part: str) -> str:
    return files(__package__).joinpath(f"{part}.ll").read_text("utf-8")
