"""Compiling one function of a module, and calling it on NumPy arrays."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int32, c_int64, c_void_p, py_object
from itertools import accumulate, chain, combinations, pairwise, starmap
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation

from tilesat.errors import InputError
from tilesat.ir.limits import deep_stack
from tilesat.native import jit, results
from tilesat.native.emitter import unsupported
from tilesat.native.entries import entry_function, module_of, public
from tilesat.native.lifetimes import may_write
from tilesat.native.ops.functions import signature
from tilesat.native.parameters import Parameter, describe, encode, word_positions
from tilesat.native.shortcut import MATCH, define_match, fingerprint
from tilesat.native.translation import RUN, is_unaliased, symbols, translate
from tilesat.native.types import Unsupported, attribute, is_buffer
from tilesat.options import Options

_OVERLAP_EFFORT: Any = 100_000  # steps that NumPy may spend on whether two strided arrays overlap


@deep_stack()
def compile_kernel(module: ModuleOp, entry: str | None, options: Options) -> "Kernel":
    """Machine code for one function and what it calls. `module` is not modified."""
    function = entry_function(module, entry)
    return Kernel(module_of(function), function, options)


@deep_stack()
def llvm_text(module: ModuleOp, options: Options) -> str:
    """The optimized LLVM IR of the public functions."""
    functions = public(module).values()
    home, *others = {module_of(function) for function in functions} or {module}
    if others:
        raise InputError("the functions are in several modules, and LLVM IR is of one; split them")
    names = [attribute(function, "sym_name").data for function in functions]
    return jit.optimized_text(translate(home, names, options, run=False).text())


class Kernel:
    """A compiled function. Memrefs are updated in place; it returns None, a value or a tuple."""

    def __init__(self, module: ModuleOp, function: Operation, options: Options) -> None:
        self.name: str = attribute(function, "sym_name").data
        self.parameters, self.results = _describe(module, function)
        self._apart = _pairs_apart(function, self.parameters, options)

        unit = translate(module, [self.name], options, run=True)
        define_match(unit, self.parameters, self._apart)
        self._failures = unit.failures
        self._library = jit.Library(unit, [RUN, MATCH])
        # A CFUNCTYPE releases the GIL for the length of a call, and a PYFUNCTYPE holds it.
        self._run = CFUNCTYPE(c_int32, c_void_p)(self._library.address(RUN))
        self._match = PYFUNCTYPE(c_int32, py_object, c_void_p, c_void_p)(
            self._library.address(MATCH)
        )

        *starts, end = word_positions(self.parameters)
        kinds = [parameter.kind for parameter in self.parameters]
        self._scalars = [(n, starts[n]) for n, kind in enumerate(kinds) if kind == "scalar"]
        ends = list(accumulate(map(results.word_count, self.results), initial=end))
        self._result_words = [slice(*pair) for pair in pairwise(ends)]
        self._words = c_int64 * ends[-1]
        self._last: tuple[Any, bytes] | None = None  # the fingerprint and words of checked arrays

    def __repr__(self) -> str:
        return f"<tilesat kernel @{self.name}>"

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self.parameters):
            wanted = f"{len(self.parameters)} argument{'s' * (len(self.parameters) != 1)}"
            raise InputError(f"@{self.name} takes {wanted}, not {len(arguments)}")
        last = self._last
        words = self._words.from_buffer_copy(last[1]) if last else None
        if last is None or words is None or self._match(arguments, last[0], words):
            words = self._check(arguments)
        else:
            for position, word in self._scalars:
                words[word] = self._encode(position, arguments[position])[0]
        if status := self._run(words):
            failure = self._failures[status - 1]
            shapes = ", ".join(str(a.shape) for a in arguments if isinstance(a, np.ndarray))
            is_blamed = shapes and isinstance(failure, InputError)
            raise type(failure)(
                f"{failure}; the arrays have shapes {shapes}" if is_blamed else failure
            )
        if not self.results:
            return None
        values = [
            results.decode(result, words[where], arguments, self._library.release)
            for result, where in zip(self.results, self._result_words, strict=True)
        ]
        return values[0] if len(values) == 1 else tuple(values)

    def _check(self, arguments: Sequence[Any]) -> Any:
        """The words for a call with these arguments, if nothing is wrong with them."""
        words = self._words(*chain.from_iterable(starmap(self._encode, enumerate(arguments))))
        for one, other in self._apart:
            # Interleaved views, such as two columns of one matrix, do not overlap.
            if np.may_share_memory(arguments[one], arguments[other], _OVERLAP_EFFORT):
                raise InputError(
                    f"arguments {one} and {other} of @{self.name} overlap, which a tensor or "
                    "noalias rules out; pass a copy of one"
                )
        pairs = zip(self.parameters, arguments, strict=True)
        self._last = fingerprint([array for p, array in pairs if p.kind != "scalar"]), bytes(words)
        return words

    def _encode(self, position: int, argument: Any) -> list[int]:
        try:
            return encode(self.parameters[position], argument)
        except InputError as error:
            raise InputError(f"argument {position} of @{self.name}: {error}") from None


def _describe(
    module: ModuleOp, function: Operation
) -> tuple[tuple[Parameter, ...], tuple[Parameter, ...]]:
    functions = symbols(module, "func.func")
    try:
        parameters = tuple(
            describe(argument.type, is_buffer(argument.type) and may_write(argument, functions))
            for argument in function.regions[0].blocks[0].args
        )
        return parameters, tuple(map(describe, signature(function)[1]))
    except Unsupported as cause:
        raise unsupported(function, cause) from None


def _pairs_apart(
    function: Operation, parameters: Sequence[Parameter], options: Options
) -> list[tuple[int, int]]:
    """The pairs of arguments that the code assumes do not overlap."""
    arrays = [n for n, parameter in enumerate(parameters) if parameter.kind != "scalar"]
    return [
        pair
        for pair in combinations(arrays, 2)
        if any(parameters[n].written for n in pair)
        and any(is_unaliased(function, n, options) for n in pair)
    ]
