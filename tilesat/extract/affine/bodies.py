"""Quick prices for the innermost code: one point of scalar code, and a box on vectors."""

import math
from collections.abc import Container, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from tilesat.egraph.affine import boxes
from tilesat.egraph.affine.constraints import Form, dims_of
from tilesat.egraph.affine.reading import Cell
from tilesat.egraph.affine.steps import Pieces
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.terms import Step
from tilesat.extract.affine.estimates import Estimate
from tilesat.extract.affine.traffic import element_bytes, has_dense_rows
from tilesat.extract.nests.instructions import instruction
from tilesat.targets import CpuTarget

_ACCUMULATORS = 8  # that a register tile has, if the box is wide enough and nothing is transposed


class _Op(NamedTuple):
    """The slots that one step takes on each kind of port."""

    dims: frozenset[int]
    multiplier: float = 0.0
    simple: float = 0.0
    load: float = 0.0
    store: float = 0.0
    cell: Cell | None = None
    row: int | None = None  # the dim that walks along the cell's rows, element by element
    is_held: bool = False  # it stays in a register along the dims that it lacks


class _Box(NamedTuple):
    ops: list[_Op]
    summed: frozenset[int]
    independent: frozenset[int]  # the dims that may run along the lanes
    bytes: int  # of its widest element
    chain: float
    factors: list[frozenset[int]]  # the dims of each that is stored first
    is_scan: bool


def _row_dim(cell: Cell) -> int | None:
    *outer, last = cell.indices or [Form()]
    dims = (dim for dim in dims_of(last) if not any(dim in index.terms for index in outer))
    return next((d for d in dims if abs(last.terms[d]) == 1 and has_dense_rows(cell.array)), None)


class Bodies:
    def __init__(self, target: CpuTarget, fast_math: bool) -> None:
        self._target, self._costs, self._fast_math = target, target.costs, fast_math
        self._ops = cache(self._list_ops)
        self.recurrence = cache(self._recurrence)
        self.point = cache(self._point)
        self._boxes = cache(self._describe)

    def _list_ops(self, pieces: Pieces, reciprocals: bool, factors: bool) -> list[_Op]:
        steps, written = boxes.merged(pieces, reciprocals)
        changes, ops = boxes.varying(steps), []
        stored = boxes.factors(steps, list(written), pieces[0].free) if factors else []
        for number, (step, dims) in enumerate(zip(steps, changes, strict=True)):
            if step.op == "read":
                ops.append(_Op(dims, load=1, cell=step.data, row=_row_dim(step.data)))
            elif step.arguments and number not in stored and not self._is_fused(steps, step):
                known = instruction(scalars.op_name(step.op))
                ops.append(_Op(dims, known.multiplier, known.simple))
        for cell in written:
            dims = frozenset(dim for index in cell.indices for dim in dims_of(index))
            ops.append(_Op(dims, store=1, cell=cell, row=_row_dim(cell)))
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

    def _point(self, pieces: Pieces, reciprocals: bool) -> float:
        """The cycles of one iteration, if it waits for no other."""
        ops = self._ops(pieces, reciprocals, False)
        return self._cycles(*(sum(op[n] for op in ops) for n in (1, 2, 3, 4)))  # type: ignore[misc]

    def _recurrence(self, loop: Pieces, body: Pieces, reciprocals: bool) -> float:
        """The cycles between two iterations of an innermost loop that is not parallel."""
        if len({piece.free for piece in loop}) > 1 or len(loop[0].free) != 1:
            return self._chain(body, reciprocals)
        sums = {piece.cells[0] for piece in loop if boxes.summed_dims(piece)}
        if held := {*sums, *boxes.carried(loop, *loop[0].free)}:  # LLVM keeps them in registers
            return self._chain(loop, reciprocals, held)
        return self._chain(body, reciprocals) / 2  # what it needs is two or more iterations old

    def _chain(self, pieces: Pieces, reciprocals: bool, held: Container[Cell] = ()) -> float:
        """The cycles from reading what an earlier iteration wrote to writing what a later reads.

        That goes through memory, unless it is known which cells registers hold.
        """
        steps, written = boxes.merged(pieces, reciprocals)
        arrays, ready = {cell.array for cell in written}, list[float]()
        for step in steps:
            if step.op == "read" and (step.data in held if held else step.data.array in arrays):
                ready.append(0.0 if held or step.data in written else self._costs.store_to_load)
            elif step.arguments:
                latency = instruction(scalars.op_name(step.op)).latency * self._target.fma_latency
                ready.append(max(ready[n] for n in step.arguments) + latency)
            else:
                ready.append(-math.inf)
        return max(0.0, *(ready[number] for number in written.values()))

    def _describe(self, pieces: Pieces, reciprocals: bool, factors: bool, scan: int | None) -> _Box:
        ops, free = self._ops(pieces, reciprocals, factors), pieces[0].free
        carried = {} if scan is None else boxes.carried(pieces, scan)
        writes, ops = [op for op in ops if op.store], [op for op in ops if op.cell not in carried]
        summed = frozenset(d for op in writes for d in free if d not in op.dims or d == scan)
        element = pieces[0].statement.steps[-1].element
        may_reorder = scan is None and (self._fast_math or not scalars.is_float(element))
        widest = max(element_bytes(op.cell.array) for op in ops if op.cell)
        steps, written = boxes.merged(pieces, reciprocals)
        stored = boxes.factors(steps, list(written), free) if factors else []
        return _Box(
            [op._replace(is_held=not op.dims or op.cell in written) for op in ops],
            summed,
            frozenset(free) - (frozenset() if may_reorder else summed),
            widest,
            self._chain(pieces, reciprocals, {*written, *carried}) if summed else 0.0,
            [boxes.varying(steps)[number] for number in stored],
            scan is not None,
        )

    def box(
        self, size: Estimate, pieces: Pieces, reciprocals: bool, factors: bool, scan: int | None
    ) -> float:
        """The cycles of all runs of a box, on the best vectors that `nests` is likely to find."""
        box = self._boxes(pieces, reciprocals, factors, scan)
        extents, costs = size.extents, self._costs
        start = costs.kernel_start + costs.loop_entry * len(extents) + 2 * len(box.ops)
        start += costs.allocation * (factors + box.is_scan + (len(extents) > 2))
        for dims in box.factors:
            held = box.bytes * math.prod(extents[dim] for dim in dims)
            start += (2 + costs.write_back) * held / self._target.bandwidth(2 * held)
        work = min(self._on_vectors(box, extents, dim) for dim in box.independent or [None])
        return size.runs * (work + start)

    def _on_vectors(self, box: _Box, extents: Mapping[int, float], along: int | None) -> float:
        costs, lanes = self._costs, max(1, self._target.vector_bytes // box.bytes)
        counts = {d: math.ceil(n / lanes) if d == along else n for d, n in extents.items()}
        multiplier = simple = loads = stores = copying = 0.0
        accumulators = _ACCUMULATORS
        for op in box.ops:
            others = math.prod([n for d, n in counts.items() if d not in op.dims])
            share = 1 / (others if op.is_held else min(others, costs.register_reuse))
            if along in op.dims and op.cell is not None:
                row = 0 if op.row is None else extents[op.row]
                if op.load and others >= 4 * costs.register_reuse and len(op.dims) > 1:
                    copying += costs.copy_slots / others  # it may be packed
                elif along != op.row and (op.load or box.is_scan) and row >= lanes:
                    simple += share * math.log2(lanes)  # it is transposed in registers
                    accumulators = 1 if box.is_scan else accumulators
                elif along != op.row:  # lane by lane, and each is in another row
                    simple, share = simple + share * lanes, share * lanes
                    copying += share * costs.stored_row
                elif box.is_scan and box.summed <= op.dims:  # its tiles walk down the columns
                    copying += share * costs.stored_row / 2
            multiplier, simple = multiplier + share * op.multiplier, simple + share * op.simple
            loads, stores = loads + share * op.load, stores + share * op.store
        free = math.prod([counts[dim] for dim in box.independent])
        step = max(
            self._cycles(multiplier, simple, loads, stores), box.chain / min(accumulators, free)
        )
        rounds = math.prod(counts.values())
        if box.summed:  # each result is loaded and stored once, and its lanes may have to be added
            results = rounds / math.prod([counts[dim] for dim in box.summed])
            return (step + copying) * rounds + results * (
                costs.loop_exit + lanes * (along in box.summed)
            )
        return (step + copying) * rounds + rounds / counts.get(along, 1) * 2 * costs.loop_entry  # type: ignore[arg-type]
