"""Testing a claim with compiled code, if it is too large for z3 or has ops that z3 lacks."""

from itertools import count
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr
from xdsl.ir import Block, Operation, Region

from tilesat.analysis.effects import is_memref
from tilesat.errors import Error
from tilesat.ir.build import make
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options
from tilesat.proofs.arrays import Range, safe_range, sample
from tilesat.proofs.claims import Claim, Shapes
from tilesat.proofs.verdicts import Verdict, refutation
from tilesat.worker import Failure, Worker

_TESTS, _SECONDS = 12, 60.0
_SIDES = ("rule.before", "rule.after")


def test_natively(claim: Claim, obstacle: str) -> Verdict:
    """`obstacle` is why there is no proof."""
    passed, why = 0, "`before` is not defined on any input that was tried"
    widest = safe_range(claim)
    with Worker(Sides) as worker:  # a false rule may crash
        try:
            worker.call("load", to_text(_module(claim)))
            for number in range(_TESTS):
                shapes = claim.shapes(count(3 + 5 * (number % 4), number // 4))
                within = min(widest, Range(1 + number * len(Range) // _TESTS))  # the plainest first
                arguments = worker.call("arguments", shapes, within, number)
                before = worker.call("run", 0, arguments, timeout=_SECONDS)
                if isinstance(before, str):
                    continue
                try:
                    after = worker.call("run", 1, arguments, timeout=_SECONDS)
                except Failure as failure:
                    after = str(failure)
                if difference := _difference(before, after, claim.is_approximate):
                    return refutation(
                        dict(zip(claim.names, map(_shown, arguments), strict=True)), *difference
                    )
                passed += 1
        except Error as error:
            why = f"it cannot be run: {str(error).splitlines()[0]}"
    if not passed:
        return Verdict("unknown", f"{obstacle}, and {why}")
    rounding = ", up to rounding" if claim.is_approximate else ""
    return Verdict("tested", f"it holds on {passed} inputs{rounding}; {obstacle}")


class Sides:
    """The two functions, compiled with no licence to change a bit."""

    def load(self, text: str) -> None:
        module = parse(text, "<rule>", allow_unregistered=True)
        self._kernels = [compile_kernel(module, side, Options()) for side in _SIDES]
        self._buffers = [
            is_memref(t) for t in cast(Any, module.body.block.first_op).regions[0].block.arg_types
        ]

    def arguments(self, shapes: Shapes, within: Range, seed: int) -> list[Any]:
        found: list[Any] = []
        for parameter, sizes in zip(self._kernels[0].parameters, shapes, strict=True):
            array = sample(np.dtype(parameter.dtype), sizes or (), within, [seed, len(found)])
            found.append(array.item() if sizes is None else array)
        return found

    def run(self, side: int, arguments: list[Any]) -> list[Any] | str:
        """The results and then the memrefs, or why there are none."""
        try:
            results = self._kernels[side](*arguments)
        except Error as error:
            return str(error)
        listed = results if isinstance(results, tuple) else () if results is None else (results,)
        updated = (a for a, is_buffer in zip(arguments, self._buffers, strict=True) if is_buffer)
        return [np.array(value) for value in (*listed, *updated)]


def _module(claim: Claim) -> ModuleOp:
    sides = [
        _function(name, block)
        for name, block in zip(_SIDES, (claim.before, claim.after), strict=True)
    ]
    return ModuleOp([*sides, *(callee.clone() for callee in claim.callees.values())])


def _function(name: str, block: Block) -> Operation:
    body = Block(arg_types=block.arg_types)
    values: dict[Any, Any] = dict(zip(block.args, body.args, strict=True))
    body.add_ops([op.clone(values) for op in block.ops])
    type = FunctionType.from_lists(block.arg_types, cast(Operation, block.last_op).operand_types)
    properties = {"sym_name": StringAttr(name), "function_type": type}
    return make("func.func", [], [], properties, [Region(body)])


def _difference(
    before: list[Any], after: list[Any] | str, is_approximate: bool
) -> tuple[str, str] | None:
    """What each side gives at the first place where they differ."""
    if isinstance(after, str):
        return ", ".join(map(_shown, before)), f"no result, since {after}"
    for a, b in zip(before, after, strict=True):
        epsilon = float(np.finfo(a.dtype).eps) if a.dtype.kind == "f" else 2**-7  # bfloat16's
        if a.shape != b.shape:
            return f"the sizes {a.shape}", f"the sizes {b.shape}"
        if a.dtype.kind == "V":  # bfloat16
            a, b = a.astype(np.float32), b.astype(np.float32)
        same = (a == b) | ((a != a) & (b != b))
        if a.dtype.kind == "f" and is_approximate:
            largest = np.abs(a[np.isfinite(a)]).max(initial=0)
            with np.errstate(invalid="ignore"):
                same |= np.abs(a - b) <= _tolerance(epsilon) * largest
        elif a.dtype.kind == "f":
            same &= (a != 0) | (np.signbit(a) == np.signbit(b))
        if not np.all(same):
            at = np.unravel_index(np.argmin(same), a.shape)
            place = f" at [{', '.join(map(str, at))}]" if at else ""
            return f"{a[at]!s}{place}", f"{b[at]!s}{place}"
    return None


def _tolerance(epsilon: float) -> float:
    """How far rounding may move a result, as a share of the largest one."""
    return epsilon * (1000 if epsilon < 1e-4 else 32)


def _shown(value: Any) -> str:
    text = np.array2string(np.asarray(value), separator=", ", threshold=36, edgeitems=2)
    return " ".join(text.split())
