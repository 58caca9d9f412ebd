"""The schedule searches of a module. Equal kernels share one."""

from dataclasses import replace
from functools import cache
from typing import cast

from xdsl.ir import Block

from tilesat.analysis.structured import Structured, structured
from tilesat.egraph.nests.kernel import Kernel
from tilesat.extract.nests.search import Schedules, describe
from tilesat.extract.tensors.forms import Form, generic_of
from tilesat.options import Options

TOO_SMALL = "it is too small to gain from a schedule"


class Searches:
    def __init__(self, options: Options) -> None:
        self._options = options
        self.all: dict[Kernel, Schedules] = {}
        self.of_form = cache(self._of_form)

    def of_kernel(self, kernel: Kernel) -> Schedules:
        if kernel not in self.all:
            self.all[kernel] = Schedules(kernel, self._options)
        return self.all[kernel]

    def _of_form(
        self,
        form: Form,
        fast_math: bool,
        threads: int,
        constant_bytes: int,
        is_small: bool,
        guesses: tuple[int, ...] = (),
        capped: frozenset[int] = frozenset(),
        is_awake: bool = False,
    ) -> Schedules:
        """`guesses` has the likely extent of each loop, if dynamic. The `capped` have no more."""
        options = replace(self._options, fast_math=fast_math, threads=threads)
        values = Block(arg_types=form.parameter_types()).args
        op = cast(Structured, structured(generic_of(form, values)))
        kernel = describe(op, options, form.constants, constant_bytes, is_generated=True)
        operands = tuple(
            replace(o, is_echo=n in form.echoes) for n, o in enumerate(kernel.operands)
        )
        if guesses:
            extents = (
                guesses[d] if d in kernel.dynamic else n for d, n in enumerate(kernel.extents)
            )
            kernel = replace(kernel, extents=tuple(extents), capped=capped & kernel.dynamic)
        refusal = kernel.refusal or (TOO_SMALL if is_small else "")
        return self.of_kernel(
            replace(kernel, operands=operands, refusal=refusal, is_awake=is_awake)
        )
