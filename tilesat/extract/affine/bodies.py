"""Quick prices for the innermost code: one point of scalar code, and a box on vectors."""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.constraints import dims_of
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.affine.steps import Pieces
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.terms import Step
from tilesat.extract.affine.estimates import Estimate
from tilesat.extract.affine.traffic import element_bytes, has_dense_rows
from tilesat.extract.nests.instructions import instruction
from tilesat.targets import CpuTarget

_ACCUMULATORS = 8  # that a register tile has, if the box is wide enough


class _Op(NamedTuple):
    """The slots that one step takes on each kind of port."""

    dims: frozenset[int]
    multiplier: float = 0.0
    simple: float = 0.0
    load: float = 0.0
    store: float = 0.0
    cell: Cell | None = None


def _step_along(cell: Cell, dim: int) -> int | None:
    """How many elements apart neighbours along `dim` are, or None if not in one row."""
    *outer, last = [index.terms.get(dim, 0) for index in cell.indices] or [0]
    return None if any(outer) or (last and not has_dense_rows(cell.array)) else last


class Bodies:
    def __init__(self, target: CpuTarget, fast_math: bool) -> None:
        self._target, self._costs, self._fast_math = target, target.costs, fast_math
        self._ops = cache(self._list_ops)
        self.chain = cache(self._chain)

    def _list_ops(self, pieces: Pieces, reciprocals: bool, factors: bool) -> list[_Op]:
        steps, written = boxes.merged(pieces, reciprocals)
        changes, ops = boxes.varying(steps), []
        stored = boxes.factors(steps, list(written), pieces[0].free) if factors else []
        for number, (step, dims) in enumerate(zip(steps, changes, strict=True)):
            if step.op == "read":
                ops.append(_Op(dims, load=1, cell=step.data))
            elif step.arguments and number not in stored and not self._is_fused(steps, step):
                known = instruction(scalars.op_name(step.op))
                ops.append(_Op(dims, known.multiplier, known.simple))
        for cell in written:
            dims = frozenset(dim for index in cell.indices for dim in dims_of(index))
            ops.append(_Op(dims, store=1, cell=cell))
        return ops

    def _is_fused(self, steps: Sequence[Step], step: Step) -> bool:
        is_sum = step.op in ("arith.addf", "arith.subf") and self._fast_math and self._target.fma
        return is_sum and any(steps[n].op == "arith.mulf" for n in step.arguments)

    def _cycles(self, multiplier: float, simple: float, loads: float, stores: float) -> float:
        target = self._target
        return max(
            multiplier / target.fma_ports,
            (min(multiplier, simple + 4) + simple) / target.vector_ports,
            loads / target.load_ports,
            stores / target.store_ports,
            (min(multiplier, simple + 4) + simple + loads + stores) / target.issue_width,
        )

    def point(self, pieces: Pieces, reciprocals: bool) -> float:
        """The cycles of one iteration, if it waits for no other."""
        ops = self._ops(pieces, reciprocals, False)
        return self._cycles(*(sum(op[n] for op in ops) for n in (1, 2, 3, 4)))  # type: ignore[misc]

    def _chain(self, pieces: Pieces, reciprocals: bool) -> float:
        """The cycles from reading what the last iteration wrote to writing what the next reads."""
        steps, written = boxes.merged(pieces, reciprocals)
        arrays, ready = {cell.array for cell in written}, list[float]()
        for step in steps:
            if step.op == "read" and step.data.array in arrays:
                ready.append(0.0 if step.data in written else self._costs.store_to_load)
            elif step.arguments:
                latency = instruction(scalars.op_name(step.op)).latency * self._target.fma_latency
                ready.append(max(ready[n] for n in step.arguments) + latency)
            else:
                ready.append(-math.inf)
        return max(0.0, *(ready[number] for number in written.values()))

    def box(self, pieces: Pieces, size: Estimate, reciprocals: bool, factors: bool) -> float:
        """The cycles of all runs of a box, on the best vectors that `nests` is likely to find."""
        ops, extents = self._ops(pieces, reciprocals, factors), size.extents
        writes = [op for op in ops if op.store]
        summed = {dim for op in writes for dim in extents if dim not in op.dims}
        may_reorder = self._fast_math or not scalars.is_float(pieces[0].statement.steps[-1].element)
        widest = max(element_bytes(op.cell.array) for op in ops if op.cell)
        chain = self.chain(pieces, reciprocals) if summed else 0.0
        points, costs = math.prod(extents.values()), self._costs

        def on_vectors(along: int | None) -> float:
            lanes = 1 if along is None else max(1, self._target.vector_bytes // widest)
            counts = {d: math.ceil(n / lanes) if d == along else n for d, n in extents.items()}
            slots, copying = [0.0] * 4, 0.0
            for op in ops:
                others = math.prod(n for d, n in counts.items() if d not in op.dims)
                is_held = op.cell is not None and any(op.cell == each.cell for each in writes)
                share = 1 / (
                    others if is_held or not op.dims else min(others, costs.register_reuse)
                )
                if op.cell is not None and along is not None:
                    if op.load and others >= 4 * costs.register_reuse and len(op.dims) > 1:
                        copying += costs.copy_slots / others  # it may be packed
                    elif _step_along(op.cell, along) not in (0, 1, -1):
                        rows = (
                            d
                            for d in op.dims
                            if _step_along(op.cell, d) == 1 and extents[d] >= lanes
                        )
                        slots[1] += share * (2 if op.load and any(True for _ in rows) else lanes)
                        share *= 1 if op.load and slots[1] <= 2 else lanes
                slots = [total + share * own for total, own in zip(slots, op[1:5], strict=True)]
            free = math.prod(n for d, n in counts.items() if d not in summed or may_reorder)
            step = max(self._cycles(*slots), chain / min(_ACCUMULATORS, free)) + copying
            rows = points / extents[along] if along is not None else points / max(extents.values())
            ends = costs.loop_entry * (1 + (along in summed)) / min(rows, costs.register_reuse)
            return step * math.prod(counts.values()) + rows * ends

        choices = [None, *(dim for dim in extents if dim not in summed or may_reorder)]
        start = costs.kernel_start + costs.loop_entry * len(extents) + 2 * len(ops)
        start += costs.allocation * (factors + (len(extents) > 2))
        return size.runs * (min(map(on_vectors, choices)) + start)
