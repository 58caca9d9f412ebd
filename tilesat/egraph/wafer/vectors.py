"""A kernel's body as DSD operations over a tile: some of its loops, all at once."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple, cast

from xdsl.ir import Attribute, Operation, SSAValue

from tilesat.egraph.stencils.ops import ARITHMETIC, COPY, MULTIPLY_ADD, builtin_for, key_of
from tilesat.egraph.wafer.kernels import Kernel, Program, loop_of

MAP = "map"


class Adjusted(NamedTuple):
    """The negation or the reciprocal of a scalar."""

    op: str
    value: SSAValue


class Step(NamedTuple):
    op: str
    """A key of `ARITHMETIC` that has a builtin, or MAP for `ops` on each point in turn."""
    result: SSAValue
    operands: tuple[SSAValue | Adjusted, ...]
    ops: tuple[Operation, ...] = ()

    @property
    def builtin(self) -> str:
        return builtin_for(self.op, self.result.type)


@dataclass
class Vectorized:
    scalars: list[Operation] = field(default_factory=list)
    """The body's ops that have one value on the whole tile."""
    varying: set[SSAValue] = field(default_factory=set)
    steps: list[Step] = field(default_factory=list)
    total: Step | None = None
    """If the tile's loops are reductions, the operation that combines its terms with the output."""
    places: dict[SSAValue, int | None] = field(default_factory=dict)
    """Which temporary each step writes to. None is the output."""
    temporaries: list[Attribute] = field(default_factory=list)
    """The element type of each."""


def vectorize(program: Program, kernel: Kernel, tile: Collection[int]) -> Vectorized | None:
    """None if DSD operations cannot cover these loops, which are all parallel or all reductions."""
    *ops, _ = kernel.body.ops
    forms = [form for access in kernel.accesses for form in access.position]
    if any(form.terms.get(loop, 0) < 0 for form in forms for loop in tile):
        return None
    total, result, found = kernel.body.args[-1], kernel.result, Vectorized()
    accesses = zip(kernel.body.args, kernel.accesses, strict=True)
    found.varying = {value for value, access in accesses if any(map(access.uses, tile))}
    if total not in found.varying:
        if kernel.combiner is None or not _has_builtin(program, kernel.combiner[0], found.varying):
            return None
        combiner, result = kernel.combiner
        found.total = Step(combiner.name, combiner.results[0], (total, result))
        ops.remove(combiner)
    vectors = []
    for op in ops:
        if op.name == "linalg.index" and loop_of(op) in tile:
            return None
        if found.varying.isdisjoint(op.operands):
            found.scalars.append(op)
        else:
            found.varying.update(op.results)
            vectors.append(op)

    if all(_has_builtin(program, op, found.varying) for op in vectors):
        found.steps = _fused(program, vectors, found.varying)
    else:
        made = {op.results[0] for op in vectors}
        operands = dict.fromkeys(v for op in vectors for v in op.operands if v not in made)
        if any(str(operand.type) in ("index", "i64") for operand in operands):
            return None  # how many bits these need is worked out within one function
        found.steps = [Step(MAP, result, tuple(operands), tuple(vectors))]
    if not vectors and (found.total is None or result not in found.varying):
        found.steps = [Step(COPY, result, (result,))]
    _place(found, kernel)
    return found


def _has_builtin(program: Program, op: Operation, varying: set[SSAValue]) -> bool:
    if op.name == "arith.divf":
        return op.operands[1] not in varying and program.allows(op, "arcp")
    if op.name == "math.fma":
        left, right, addend = (operand in varying for operand in op.operands)
        return addend and left != right
    if op.name == "arith.maximumf":  # what @fmaxs makes of a NaN is not documented
        return program.allows(op, "nnan")
    return ARITHMETIC[key_of(op)].builtin is not None


def _fused(program: Program, ops: list[Operation], varying: set[SSAValue]) -> list[Step]:
    """A step for each op, but one multiply-add for a sum and its product by a scalar."""
    steps: dict[SSAValue, Step] = {}
    for op in ops:
        result, operands = op.results[0], tuple(op.operands)
        step = Step(op.name, result, operands)
        if op.name == "arith.divf":
            step = Step("arith.mulf", result, (operands[0], Adjusted(op.name, operands[1])))
        elif op.name == "math.fma":
            factors = sorted(operands[:2], key=lambda factor: factor not in varying)
            step = Step(MULTIPLY_ADD, result, (operands[2], *factors))
        elif op.name in ("arith.addf", "arith.subf") and program.allows(op, "contract"):
            orders = [operands, operands[::-1]] if op.name == "arith.addf" else [operands]
            for addend, product in orders:
                owner = product.owner
                if not (addend in varying and product in steps and product.has_one_use()):
                    continue
                if not isinstance(owner, Operation) or owner.name != "arith.mulf":
                    continue
                vector, scalar = sorted(owner.operands, key=lambda factor: factor not in varying)
                if scalar not in varying and program.allows(owner, "contract"):
                    factor = scalar if op.name == "arith.addf" else Adjusted("arith.negf", scalar)
                    step = Step(MULTIPLY_ADD, result, (addend, vector, factor))
                    del steps[product]
                    break
        steps[result] = step
    return list(steps.values())


def _place(found: Vectorized, kernel: Kernel) -> None:
    """The output is one more temporary, if nothing reads what it holds."""
    output = cast(SSAValue, kernel.body.args[-1])
    is_spare = output.first_use is None and not kernel.is_in_place
    free: list[int | None] = [None] if is_spare and found.total is None else []
    last_use = {value: step for step in found.steps for value in step.operands}
    for step in found.steps:
        dying = [v for v in dict.fromkeys(step.operands) if last_use[v] is step]
        free += [found.places[v] for v in dying if isinstance(v, SSAValue) and v in found.places]
        fitting = [
            place
            for place in free
            if (output.type if place is None else found.temporaries[place]) == step.result.type
        ]
        if step is found.steps[-1] and found.total is None:
            found.places[step.result] = None
        elif fitting:
            free.remove(fitting[0])
            found.places[step.result] = fitting[0]
        else:
            found.places[step.result] = len(found.temporaries)
            found.temporaries.append(step.result.type)
