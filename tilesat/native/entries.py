"""Which function of a module a name means, or no name."""

from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tilesat.errors import InputError, unknown
from tilesat.ir.marks import KERNEL
from tilesat.native.translation import symbols
from tilesat.native.types import attribute


def defined(module: ModuleOp) -> dict[str, Operation]:
    """The functions with a body. One in a nested module is `inner::f`, or `f` if that is free."""
    found = {name: op for name, op in symbols(module, "func.func").items() if op.regions[0].blocks}
    for inner in (op for op in module.ops if isinstance(op, ModuleOp)):
        for name, function in defined(inner).items():
            found.setdefault(f"{_name(inner)}::{name}" if _name(inner) else name, function)
    return found


def public(module: ModuleOp) -> dict[str, Operation]:
    """The public functions, or all if none is. Nested ones count only if there is no other."""
    every = {name: op for name, op in defined(module).items() if KERNEL not in op.attributes}
    every = {name: op for name, op in every.items() if module_of(op) is module} or every
    return {name: op for name, op in every.items() if _is_public(op)} or every


def entry_function(module: ModuleOp, entry: str | None) -> Operation:
    """The function called `entry`. By default, the only public one, or else @main."""
    functions, offered = defined(module), public(module)
    if not functions:
        raise InputError("the module has no function with a body to compile")
    if entry is None and len(offered) == 1:
        return next(iter(offered.values()))
    wanted = "main" if entry is None else entry
    name = wanted if wanted in functions else wanted.removeprefix("@").replace("::@", "::")
    if name in functions:
        return functions[name]
    nested = [full for full, function in functions.items() if _name(function) == name]
    if len(nested) == 1:
        return functions[nested[0]]
    if entry is None or nested:
        raise InputError(f"name the function to compile; there are: {', '.join(nested or offered)}")
    raise unknown("function", name, functions)


def module_of(function: Operation) -> ModuleOp:
    return cast(ModuleOp, function.parent_op())


def _name(op: Operation) -> str:
    name = attribute(op, "sym_name")
    return "" if name is None else str(name.data)


def _is_public(function: Operation) -> bool:
    visibility = attribute(function, "sym_visibility")
    return visibility is None or visibility.data == "public"
