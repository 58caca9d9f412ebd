"""Compiling a module: one function to a callable, or all to LLVM IR or to an object file."""

from xdsl.dialects.builtin import ModuleOp

from tilesat.errors import InputError
from tilesat.ir.limits import deep_stack
from tilesat.native import jit, standalone
from tilesat.native.c_header import header
from tilesat.native.c_interface import CInterface
from tilesat.native.calling import Compiled, Kernel
from tilesat.native.entries import entry_function, module_of, public
from tilesat.native.machine import machine_for
from tilesat.native.parameters import RUN
from tilesat.native.shortcut import MATCH, define_match
from tilesat.native.signatures import describe, pairs_apart
from tilesat.native.translation import define_run, translate
from tilesat.native.types import attribute
from tilesat.options import Options
from tilesat.targets import cpu_target


@deep_stack()
def compile_kernel(module: ModuleOp, entry: str | None, options: Options) -> Kernel:
    """Machine code for one function and what it calls. `module` is not modified."""
    function = entry_function(module, entry)
    home, name = module_of(function), attribute(function, "sym_name").data
    parameters, results = describe(home, function)
    apart = pairs_apart(function, parameters, options)
    unit = translate(home, [name], options, define_run, is_standalone=False)
    define_match(unit, parameters, apart)
    image = jit.build(unit, [RUN, MATCH])
    return Kernel(Compiled(name, parameters, results, apart, unit.failures, image))


@deep_stack()
def llvm_text(module: ModuleOp, options: Options) -> str:
    """Optimized LLVM IR for the target, with the C interface of each public function."""
    text, interface = _with_c_interface(module, options)
    return standalone.llvm_text(text, interface.symbols, machine_for(cpu_target(options)))


@deep_stack()
def object_file(module: ModuleOp, options: Options) -> tuple[bytes, str]:
    """`llvm_text` as an object file, and its C header."""
    text, interface = _with_c_interface(module, options)
    machine = machine_for(cpu_target(options))
    declarations = header(interface.symbols, options, machine)
    return standalone.object_code(text, interface.symbols, machine), declarations


def _with_c_interface(module: ModuleOp, options: Options) -> tuple[str, CInterface]:
    functions = public(module).values()
    home, *others = {module_of(function) for function in functions} or {module}
    if others:
        raise InputError("the functions are in several modules, and the output is one; split them")
    names = [attribute(function, "sym_name").data for function in functions]
    interface = CInterface()
    unit = translate(home, names, options, interface.define, is_standalone=True)
    interface.finish(unit)
    return unit.text(), interface
