"""A sweep as IR: DSD operations, inside a `csl_stencil.apply` if it has an exchange.

The op's own operands describe one field and four directions. Ours may move several fields, pass
columns on and have a remainder, so its moves are spelled out in the attribute `tilesat.hops`, and
what they receive is in the scratch buffer, which the op has as its accumulator.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

from xdsl.dialects import arith, csl, csl_stencil, memref, scf
from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    DictionaryAttr,
    IndexType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    f32,
    i1,
    i16,
    i64,
)
from xdsl.dialects.experimental import dmp
from xdsl.ir import Attribute, Block, Region, SSAValue

from tilesat.csl.ops import MEM1D, arithmetic, dsd_operation, member_call, moved
from tilesat.egraph.stencils.ops import ARITHMETIC, gives_mask
from tilesat.egraph.stencils.program import Program
from tilesat.extract.stencils.routes import SIDES
from tilesat.extract.stencils.sweep import Move, Step, Sweep, View
from tilesat.extract.stencils.terms import Term
from tilesat.ir.builder import Builder

HOPS, POINTS, CHUNK = "tilesat.hops", "tilesat.points", "tilesat.chunk"
"""A hop is a list of moves. Their `source` and `target` are each an Address, with the index of the
op's operand for its array."""


class Address(NamedTuple):
    array: SSAValue
    word: int
    is_whole: bool
    """Whether a chunk's start is to be added to `word`."""


class SweepWriter:
    def __init__(self, sweep: Sweep, program: Program, library: SSAValue, scratch: SSAValue):
        self._sweep, self._grid = sweep, program.grid
        self._library, self._scratch = library, scratch
        self._addresses: Mapping[View, Address] = {}
        self._scalars: Mapping[Term, SSAValue] = {}

    def write(
        self, code: Builder, addresses: Mapping[View, Address], scalars: Mapping[Term, SSAValue]
    ) -> None:
        self._addresses, self._scalars = addresses, scalars
        if self._sweep.hops:
            code.add(self._exchange())
        else:
            self._steps(code, self._sweep.at_end, None, lambda value: value)

    def _exchange(self) -> csl_stencil.ApplyOp:
        sweep, scratch = self._sweep, self._scratch
        moves = [move for hop in sweep.hops for move in hop]
        field = self._addresses[moves[0].source].array
        chunks = -(-sweep.depth // sweep.chunk)
        words = cast(MemRefType, scratch.type).get_shape()[0]
        unused = MemRefType(f32, [len(moves), words // chunks])
        on_chunk = _Region(Block(arg_types=[unused, IndexType(), scratch.type]), {scratch: 2})
        on_done = _Region(Block(arg_types=[field.type, scratch.type]), {field: 0, scratch: 1})
        self._steps(on_chunk.code, sweep.on_arrival, on_chunk.block.args[1], on_chunk.capture)
        self._steps(on_done.code, sweep.at_end, None, on_done.capture)
        for move in moves:
            on_done.capture(self._addresses[move.source].array)
        for region in on_chunk, on_done:
            region.block.add_op(csl_stencil.YieldOp())
        operands = [field, scratch, *on_chunk.captured, *on_done.captured]
        towards = {side: step for step, side in SIDES.items()}
        swaps = [csl_stencil.ExchangeDeclarationAttr(towards[move.side]) for move in moves]
        hops = [ArrayAttr(self._move(move, operands) for move in hop) for hop in sweep.hops]
        return csl_stencil.ApplyOp.build(
            operands=[field, scratch, on_chunk.captured, on_done.captured, [scratch]],
            result_types=[[]],
            regions=[Region(on_chunk.block), Region(on_done.block)],
            properties={
                "swaps": ArrayAttr(swaps),
                "topo": dmp.RankTopoAttr(self._grid.shape[:2]),
                "num_chunks": IntegerAttr(chunks, i64),
            },
            attributes={
                HOPS: ArrayAttr(hops),
                POINTS: IntegerAttr(sweep.depth, i64),
                CHUNK: IntegerAttr(sweep.chunk, i64),
            },
        )

    def _move(self, move: Move, operands: list[SSAValue]) -> Attribute:
        def place(view: View) -> Attribute:
            array, word, is_whole = self._addresses[view]
            return DenseArrayBase.from_list(i64, [operands.index(array), word, int(is_whole)])

        return DictionaryAttr(
            {
                "side": StringAttr(move.side),
                "source": place(move.source),
                "target": place(move.target),
                "margin": IntegerAttr(move.margin, i64),
                "pitch": IntegerAttr(move.pitch, i64),
            }
        )

    def _steps(
        self,
        code: Builder,
        steps: Sequence[Step],
        chunk_start: SSAValue | None,
        capture: Callable[[SSAValue], SSAValue],
    ) -> None:
        """Only the PEs in the box compute. Those around it hold its boundary, and only send."""
        if not steps:
            return
        box, grid = self._sweep.box, self._grid
        tests: list[SSAValue] = []
        if box.shape[:2] != grid.shape[:2]:
            edges = [c[axis] - grid.low[axis] for axis in (0, 1) for c in (box.low, box.high)]
            arguments = [code.scalar_constant(i16, edge) for edge in edges]
            tests += member_call(code, capture(self._library), "is_within", arguments, i1).results
        with code.when(tests):
            columns = _Columns(code, self._sweep, chunk_start)
            for step in steps:
                operands = [
                    self._operand(code, each, capture) for each in (step.result, *step.operands)
                ]
                columns.step(step.op, operands)

    def _operand(
        self, code: Builder, operand: View | Term, capture: Callable[[SSAValue], SSAValue]
    ) -> Address | SSAValue:
        if isinstance(operand, View):
            address = self._addresses[operand]
            return address._replace(array=capture(address.array))
        scalar = self._scalars[operand]
        if isinstance(scalar.owner, arith.ConstantOp):
            return code.constant(scalar.owner.value, scalar.type)
        return capture(scalar)


class _Region:
    """A region that is isolated from above: what it uses from outside becomes an argument."""

    def __init__(self, block: Block, known: Mapping[SSAValue, int]) -> None:
        self.block, self.code = block, Builder(block=block)
        self.captured: list[SSAValue] = []
        self._inside: dict[SSAValue, SSAValue] = {v: block.args[i] for v, i in known.items()}

    def capture(self, value: SSAValue) -> SSAValue:
        if value not in self._inside:
            self._inside[value] = self.block.insert_arg(value.type, len(self.block.args))
            self.captured.append(value)
        return self._inside[value]


class _Columns:
    """Ops on all points of the box's column, or on those of one chunk."""

    def __init__(self, code: Builder, sweep: Sweep, chunk_start: SSAValue | None) -> None:
        self._code = code
        self._start = chunk_start and arithmetic(code, "arith.index_cast", i16, chunk_start)
        self._length = code.scalar_constant(
            i16, sweep.depth if self._start is None else sweep.chunk
        )
        if self._start is not None and sweep.depth % sweep.chunk:
            left = arithmetic(
                code, "arith.subi", i16, code.scalar_constant(i16, sweep.depth), self._start
            )
            self._length = arithmetic(code, "arith.minsi", i16, left, self._length)
            left.name_hint, self._length.name_hint = "left", "length"
        self._dsds: dict[SSAValue, SSAValue] = {}

    def step(self, op: str, operands: Sequence[Address | SSAValue]) -> None:
        """The first operand is where the result goes."""
        builtin = ARITHMETIC[op].builtin
        if builtin is None:
            self._loop(op, cast(Address, operands[0]), operands[1:])
        else:
            values = [self._dsd(each) if isinstance(each, Address) else each for each in operands]
            dsd_operation(self._code, builtin, *values)

    def _word(
        self, code: Builder, address: Address, point: SSAValue | None = None
    ) -> SSAValue | None:
        """Where a point of the column or chunk is in its array. None is word 0."""
        terms = [self._start if address.is_whole else None, point]
        terms.append(code.scalar_constant(i16, address.word) if address.word else None)
        total = None
        for term in terms:
            total = (
                arithmetic(code, "arith.addi", i16, total, term)
                if total and term
                else total or term
            )
        return total

    def _dsd(self, address: Address) -> SSAValue:
        code = self._code
        if address.array not in self._dsds:
            made = csl.GetMemDsdOp.build(
                operands=[address.array, [self._length]], result_types=[MEM1D]
            )
            self._dsds[address.array] = code.add(made).results[0]
        dsd = self._dsds[address.array]
        if (word := self._word(code, address)) is None:
            return dsd
        return moved(code, dsd, word, f32)

    def _loop(self, op: str, result: Address, operands: Sequence[Address | SSAValue]) -> None:
        code, body = self._code, Block(arg_types=[i16])
        body.args[0].name_hint = "z"

        def index(address: Address) -> list[SSAValue]:
            word = cast(SSAValue, self._word(code, address, body.args[0]))
            return [arithmetic(code, "arith.index_cast", IndexType(), word)]

        def read(position: int, operand: Address | SSAValue) -> SSAValue:
            if not isinstance(operand, Address):
                return operand
            (value,) = code.add(memref.LoadOp.get(operand.array, index(operand))).results
            if position in ARITHMETIC[op].masks:
                return arithmetic(code, "arith.cmpf une", i1, value, code.scalar_constant(f32, 0.0))
            return value

        with code.inside(body):
            values = [read(position, operand) for position, operand in enumerate(operands)]
            value = arithmetic(code, op, i1 if gives_mask(op) else f32, *values)
            if gives_mask(op):
                one, zero = (code.scalar_constant(f32, number) for number in (1.0, 0.0))
                value = arithmetic(code, "arith.select", f32, value, one, zero)
            code.add(memref.StoreOp.get(value, result.array, index(result)))
            code.add(scf.YieldOp())
        first, step = (code.scalar_constant(i16, number) for number in (0, 1))
        code.add(scf.ForOp(first, self._length, step, [], body))
