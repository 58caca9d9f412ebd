"""Calling a compiled function on arrays. Nothing here needs xDSL, so a cached one starts fast."""

from collections.abc import Sequence
from ctypes import CFUNCTYPE, PYFUNCTYPE, c_int32, c_int64, c_void_p, py_object
from dataclasses import dataclass
from itertools import accumulate, chain, starmap
from typing import Any

import numpy as np

from tilesat.errors import Error, InputError
from tilesat.native import dlpack, jit, results
from tilesat.native.parameters import RUN, Parameter, encode, word_positions
from tilesat.native.shortcut import MATCH, fingerprint
from tilesat.version import VERSION

_OVERLAP_EFFORT: Any = 100_000  # steps that NumPy may spend on whether two strided arrays overlap


@dataclass(frozen=True)
class Compiled:
    """A kernel as plain data, which is what a pickle and the cache hold."""

    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Parameter, ...]
    apart: Sequence[tuple[int, int]]  # the pairs of arguments that must not overlap
    failures: Sequence[Error]  # what each status from 1 stands for
    image: jit.Image
    version: str = VERSION


class Kernel:
    """A compiled function. Memrefs are updated in place; it returns None, a value or a tuple."""

    def __init__(self, compiled: Compiled) -> None:
        if compiled.version != VERSION:
            raise Error(
                f"@{compiled.name} was compiled by tilesat {compiled.version}, and this is "
                f"{VERSION}; compile it again"
            )
        self.compiled, self.name, self._apart = compiled, compiled.name, compiled.apart
        self.parameters, self.results = compiled.parameters, compiled.results
        self._library = jit.Library(compiled.image)
        # A CFUNCTYPE releases the GIL for the length of a call, and a PYFUNCTYPE holds it.
        self._run = CFUNCTYPE(c_int32, c_void_p)(self._library.address(RUN))
        self._match = PYFUNCTYPE(c_int32, py_object, c_void_p, c_void_p)(
            self._library.address(MATCH)
        )

        *starts, end = word_positions(self.parameters)
        kinds = [parameter.kind for parameter in self.parameters]
        self._scalars = [(n, starts[n]) for n, kind in enumerate(kinds) if kind == "scalar"]
        ends = list(accumulate(map(results.word_count, self.results), initial=end))
        self._decoders = [
            results.Decoder(result, start, self._library.release)
            for result, start in zip(self.results, ends, strict=False)
        ]
        self._words = c_int64 * ends[-1]
        self._last: tuple[Any, bytes] | None = None  # the fingerprint and words of checked arrays

    def __reduce__(self) -> tuple[Any, ...]:
        """The copy starts with the globals' first values."""
        return Kernel, (self.compiled,)

    def __repr__(self) -> str:
        return f"<tilesat kernel @{self.name}>"

    def __call__(self, *arguments: Any) -> Any:
        if len(arguments) != len(self.parameters):
            wanted = f"{len(self.parameters)} argument{'s' * (len(self.parameters) != 1)}"
            raise InputError(f"@{self.name} takes {wanted}, not {len(arguments)}")
        last = self._last
        words = self._words.from_buffer_copy(last[1]) if last else None
        if last is None or words is None or self._match(arguments, last[0], words):
            arguments = tuple(starmap(self._as_array, enumerate(arguments)))
            words = self._check(arguments)
        else:
            for position, word in self._scalars:
                words[word] = self._encode(position, arguments[position])[0]
        if status := self._run(words):
            failure = self.compiled.failures[status - 1]
            shapes = ", ".join(str(a.shape) for a in arguments if isinstance(a, np.ndarray))
            is_blamed = shapes and isinstance(failure, InputError)
            raise type(failure)(
                f"{failure}; the arrays have shapes {shapes}" if is_blamed else failure
            )
        if len(self._decoders) == 1:
            return self._decoders[0](words, arguments)
        return tuple(decode(words, arguments) for decode in self._decoders) or None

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

    def _as_array(self, position: int, argument: Any) -> Any:
        if isinstance(argument, np.ndarray) or not hasattr(argument, "__dlpack__"):
            return argument
        try:
            return dlpack.as_array(argument)
        except InputError as error:
            raise InputError(f"argument {position} of @{self.name}: {error}") from None

    def _encode(self, position: int, argument: Any) -> list[int]:
        try:
            return encode(self.parameters[position], argument)
        except InputError as error:
            raise InputError(f"argument {position} of @{self.name}: {error}") from None
