"""The facts of the `wafer` graph."""

from collections import defaultdict
from collections.abc import Iterator

from tilesat.analysis.linear import Linear
from tilesat.egraph.engine.graph import Graph, Row
from tilesat.egraph.engine.run import saturate
from tilesat.egraph.stencils.ops import MULTIPLY_ADD
from tilesat.egraph.wafer.kernels import Access, Array, Kernel, Program
from tilesat.egraph.wafer.vectors import vectorize
from tilesat.options import Options

SIDES = ("x", "y")
_MOST_DSD_LOOPS = 4
_STRIPS = (128, 1024)


def wafer_graph(program: Program, most: tuple[int, int], options: Options) -> Graph:
    """Saturate. `most` is the largest grid."""
    facts: dict[str, list[Row]] = defaultdict(list)
    for number, kernel in enumerate(program.kernels):
        for relation, *row in _kernel_facts(program, kernel):
            facts[str(relation)].append((number, *row))
    for shape, array in {shape_id(array): array for array in program.arrays.values()}.items():
        facts["Axis"] += [(shape, axis) for axis in long_axes(array)]
        facts["Minor"] += [(shape, axis) for axis in long_axes(array) or [0]]
    facts["Most"] = list(zip(SIDES, most, strict=True))
    facts["Count"] = [(count,) for count in range(1, max(most))]
    return saturate("wafer", facts, options)


def long_axes(array: Array) -> list[int]:
    return [axis for axis, size in enumerate(array.shape) if size > 1]


def shape_id(array: Array) -> int:
    return sum(1 << axis for axis in long_axes(array))


def block_loops(kernel: Kernel, inner: int) -> tuple[int, ...]:
    """The loops of a `Block`: `inner`, after the last few others of its kind."""
    reduces = inner in kernel.reductions
    others = [
        loop
        for loop, points in enumerate(kernel.loops)
        if loop != inner and len(points) > 1 and (loop in kernel.reductions) == reduces
    ]
    return (*others[1 - _MOST_DSD_LOOPS :], inner)


def _kernel_facts(program: Program, kernel: Kernel) -> Iterator[tuple[str | int, ...]]:
    yield ("Runs",)
    if kernel.output is None:
        return
    yield ("Writes",)
    operands, is_free = range(len(kernel.inputs)), program.may_reorder(kernel)
    reductions = [loop for loop in kernel.reductions if len(kernel.loops[loop]) > 1]
    # Points that write the same element, as in output[i + j], must stay in order and apart.
    is_injective = all(_is_injective(form, kernel) for form in kernel.output.position)
    for loop, points in enumerate(kernel.loops):
        holders = [n for n, axes in enumerate(kernel.aligned) if loop in axes]
        arrays = [(kernel.accesses[n].array, kernel.aligned[n][loop]) for n in holders]
        if all(array.shape[axis] > 1 for array, axis in arrays) and kernel.frames[loop] > 1:
            if loop in kernel.aligned[-1]:
                yield "Parallel", loop
            elif loop in kernel.reductions and is_free and not kernel.is_in_place:
                yield "Reduction", loop
        if all(kernel.halo(n, loop) == (0, 0) for n in holders):
            yield "Haloless", loop
        yield from (("Lacks", n, loop) for n in operands if n not in holders)
        if len(points) == 1 or not is_injective:
            continue
        if loop in reductions and (is_free or loop == reductions[0]):
            yield from (("Streams", n, loop) for n in operands if streams(kernel, n, loop))
        if loop in reductions and not is_free and loop != reductions[-1]:
            continue
        if row := vectorize(program, kernel, [loop]):
            yield "Vector", loop
            yield from (("Strip", loop, n) for n in _STRIPS if row.temporaries and n < len(points))
        if any(each.uses(loop) and len(long_axes(each.array)) > 1 for each in kernel.accesses):
            yield "Strided", loop
        tile = block_loops(kernel, loop)
        if len(tile) > 1 and vectorize(program, kernel, tile):
            yield "Inner", loop
        for outer in reductions if is_free else reductions[-1:]:
            if product_operands(program, kernel, outer, loop):
                yield "Product", outer, loop


def _is_injective(form: Linear[int], kernel: Kernel) -> bool:
    reach = 0
    for loop, coefficient in sorted(form.terms.items(), key=lambda term: abs(term[1])):
        if abs(coefficient) <= reach:
            return False
        reach += abs(coefficient) * (len(kernel.loops[loop]) - 1)
    return True


def streams(kernel: Kernel, operand: int, loop: int) -> bool:
    """Whether an input can be sent by blocks of a loop."""
    is_aligned = loop in kernel.aligned[operand] and kernel.loops[loop].start == 0
    return is_aligned and kernel.halo(operand, loop) == (0, 0)


def product_operands(
    program: Program, kernel: Kernel, outer: int, inner: int
) -> tuple[int, int] | None:
    """Which inputs are the matrix and the scalar of `output[j] += scalar[k] * matrix[k, j]`.

    The rows of the matrix must follow each other in memory, and be as long as the output's.
    """
    found = None if inner in kernel.reductions else vectorize(program, kernel, [inner])
    if found is None or found.scalars or [step.op for step in found.steps] != [MULTIPLY_ADD]:
        return None
    arguments = list[object](kernel.body.args)
    addend, *factors = found.steps[0].operands
    if addend is not arguments[-1] or not all(factor in arguments[:-1] for factor in factors):
        return None
    matrix, scalar = map(arguments.index, factors)
    rows = kernel.inputs[matrix]
    before = [axis for axis in long_axes(rows.array) if axis != kernel.aligned[matrix].get(inner)]
    is_dense = (
        _is_whole_row(kernel, matrix, inner)
        and _is_whole_row(kernel, len(kernel.inputs), inner)
        and before
        and _only_axis(rows, outer) == before[-1]
        and rows.position[before[-1]].terms[outer] == 1
    )
    return (matrix, scalar) if is_dense and kernel.inputs[scalar].uses(outer) else None


def _only_axis(access: Access, loop: int) -> int | None:
    axes = [axis for axis, form in enumerate(access.position) if loop in form.terms]
    return axes[0] if len(axes) == 1 else None


def _is_whole_row(kernel: Kernel, operand: int, loop: int) -> bool:
    access = kernel.accesses[operand]
    axis = _only_axis(access, loop)
    if axis is None or kernel.aligned[operand].get(loop) != axis:
        return False
    is_plain = access.position[axis] == Linear.atom(loop) and access.array.halos[axis] == (0, 0)
    return is_plain and kernel.loops[loop] == range(access.array.shape[axis])
