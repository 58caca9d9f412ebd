"""A stencil program as a grid of PEs sees it: one z column of every field on each PE.

All that the target cannot do is refused here, at the op.
"""

from dataclasses import dataclass
from typing import cast

from xdsl.dialects import arith, func, stencil
from xdsl.dialects.builtin import ModuleOp, f16, f32
from xdsl.ir import Block, BlockArgument, Operation, SSAValue

from tilesat.analysis.aliases import is_buffer, roots
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.boxes import Access, Box, bounds_of
from tilesat.egraph.stencils.expressions import (
    GIVEN,
    READ,
    Column,
    Expression,
    Expressions,
    Freedom,
)
from tilesat.egraph.stencils.fields import VIEWS, is_written_by
from tilesat.egraph.stencils.normalize import called_functions, inline_calls, is_stencil
from tilesat.egraph.stencils.ops import (
    ARITHMETIC,
    CSL_TYPES,
    constant_of,
    dtype_of,
    gives_mask,
    key_of,
)
from tilesat.egraph.stencils.stages import Assignment, Read, Stage, Stages
from tilesat.errors import InputError
from tilesat.ir.location import error_at

CONTROL = frozenset({"scf.for", "scf.if", "scf.while", "scf.yield", "scf.condition"})


@dataclass(frozen=True)
class Kernel:
    """A stage as expressions."""

    stage: Stage
    results: tuple[int, ...]
    """The expression of each assignment."""
    enclosing: tuple[Operation, ...]
    """The loops and branches around the stage, outermost first. Its level is their number."""

    @property
    def depth(self) -> int:
        return self.stage.box.shape[2]

    def place(self, level: int) -> Operation:
        """The op before which something runs that leaves all but `level` of the enclosing ops."""
        return (*self.enclosing, self.stage.anchor)[level]


class Program:
    """Takes the module over."""

    def __init__(self, module: ModuleOp, fast_math: bool) -> None:
        self.function = _entry(module)
        inline_calls(self.function, (self.function,))
        self._fast_math = fast_math
        self._stages = Stages(self.function)
        self.kept, self.needed = self._stages.kept, self._stages.needed
        self.expressions = Expressions()
        self.scalars: dict[SSAValue, int] = {}
        """The expression of each scalar outside the applies."""
        self.bounds: dict[SSAValue, Box] = {}
        """The bounds of each argument and allocation that is a field."""
        self.used: set[SSAValue] = set()
        """Those of them that need memory on a PE."""
        self._read_function()
        self._temp_levels: dict[SSAValue, int] = {}
        self.kernels = [self._kernel(*pair) for pair in enumerate(self._stages.stages)]
        if not self.kernels:
            raise error_at(self.function, "stores no stencil, so a PE has nothing to do")
        self.touched: dict[Box, Box] = {}
        """By the bounds of a field, the points that are read or written in such fields."""
        self.written: set[SSAValue] = set()
        self.grid = self._find_grid()
        """All points that are read or written. There is a PE for each x and y."""

    def _read_function(self) -> None:
        for argument in self.function.args:
            self._read_argument(argument)
        for op in self.function.body.walk():
            if isinstance(op.parent_op(), stencil.ApplyOp) or timers.is_timing(op):
                continue
            for value in (*op.operands, *op.results):
                self._note_field(value, op)
            selects_field = isinstance(op, arith.SelectOp) and is_buffer(op.result)
            if op.name in CONTROL or selects_field:
                self._read_control(op)
            elif isinstance(op, func.ReturnOp):
                if op.operands:
                    raise error_at(op, "a PE program returns nothing; store the result to a field")
            elif is_stencil(op):
                _check_stencil(op)
            else:
                self._read_arithmetic(op, self.scalars, len(enclosing(op)))

    def _read_argument(self, argument: BlockArgument) -> None:
        if str(argument.type) in CSL_TYPES:
            self.scalars[argument] = self._given(argument, 0)
        elif bounds_of(argument.type):
            self._note_field(argument, self.function)
        elif not is_buffer(argument) and not timers.is_timer_pointer(argument):
            raise error_at(
                self.function,
                f"argument {argument.index} is {argument.type}; a PE takes fields, scalars of "
                f"{', '.join(CSL_TYPES)}, and pointers that get only the result of timer_end",
            )

    def _note_field(self, value: SSAValue, op: Operation) -> None:
        bounds = bounds_of(value.type)
        if bounds is None:
            return
        if len(bounds.low) != 3 or cast(stencil.FieldType, value.type).element_type != f32:
            raise error_at(op, f"has a {value.type}; this target takes 3-D fields of f32")
        for root in roots(value):
            if self.bounds.setdefault(root, bounds) != bounds:
                raise error_at(
                    op, f"gives the bounds {bounds} to a field of {self.bounds[root]}; use one"
                )

    def _read_control(self, op: Operation) -> None:
        if "unsignedCmp" in op.properties | op.attributes:
            raise error_at(op, "compares unsigned; a PE's loops are signed")
        arguments = [arg for region in op.regions for b in region.blocks for arg in b.args]
        for value in (*op.operands, *op.results, *arguments):
            if bounds_of(value.type):
                self.used.update(roots(value))
                continue
            if str(value.type) not in CSL_TYPES:
                raise error_at(op, f"carries a {value.type}; carry bounded fields and scalars")
            if value not in self.scalars:
                level = len(enclosing(op)) + (value in arguments)
                self.scalars[value] = self._given(value, level)
            self._check_scalar(op, self.scalars[value])

    def _given(self, value: SSAValue, level: int) -> int:
        return self.expressions.add(Expression(GIVEN, value.type, leaf=value, level=level))

    def _read_arithmetic(self, op: Operation, known: dict[SSAValue, int], level: int) -> None:
        table, key = self.expressions, key_of(op)
        is_constant = isinstance(op, arith.ConstantOp)
        if not (is_constant or key in ARITHMETIC) or not op.results:
            variant = key.removeprefix(op.name)
            raise error_at(op, f"a PE has no such op{variant}; docs/cerebras.md lists its ops")
        result = op.results[0]
        if dtype_of(result.type) is None:
            raise error_at(op, f"a PE has no {result.type}; use f32")
        if isinstance(op, arith.ConstantOp):
            known[result] = table.constant(constant_of(op), result.type)
            return
        operands = [known[operand] for operand in op.operands]
        freedom = self._freedom(op)
        if op.name == "math.fpowi" and (exponent := table.value(operands[1])) is not None:
            known[result] = table.power(operands[0], int(exponent), freedom)
        else:
            level = level if ARITHMETIC[key].traps else 0
            known[result] = table.apply(key, result.type, *operands, freedom=freedom, level=level)
        entry = table[known[result]]
        if entry.operands and (ARITHMETIC[entry.op].csl is None or entry.type == f16):
            raise error_at(op, "a PE cannot compute it; make its last operand a constant")
        if entry.is_column and result.type != f32 and not gives_mask(key):
            raise error_at(op, f"makes a {result.type} at every point; a PE's columns are f32")
        for number in (known[result], *entry.operands) if entry.operands else ():
            self._check_scalar(op, number)

    def _check_scalar(self, op: Operation, number: int) -> None:
        type_ = self.expressions[number].type
        if str(type_) not in CSL_TYPES:
            raise error_at(op, f"a PE cannot compute with {type_}; use f32 or i32")

    def _freedom(self, op: Operation) -> Freedom:
        flags = op.properties.get("fastmath")
        names = {flag.value for flag in getattr(flags, "data", ())}
        wanted = {"reassoc", "contract", *(["arcp"] if op.name == "arith.divf" else [])}
        if self._fast_math or wanted <= names:
            return Freedom.REASSOCIATE
        return Freedom.CONTRACT if "contract" in names else Freedom.NONE

    def _kernel(self, index: int, stage: Stage) -> Kernel:
        around = enclosing(stage.anchor)
        results = tuple(self._expression(index, each, around) for each in stage.assignments)
        for assignment, result in zip(stage.assignments, results, strict=True):
            self._temp_levels[assignment.buffer] = self.expressions[result].level
        return Kernel(stage, results, around)

    def _expression(self, stage: int, assignment: Assignment, around: tuple[Operation, ...]) -> int:
        reads = {read.op: self._read(stage, read, around) for read in assignment.reads}
        if assignment.apply is None:
            return reads[assignment.op]
        body = assignment.apply.region.block
        passed = zip(body.args, assignment.apply.args, strict=True)
        known: dict[SSAValue, int] = {a: self.scalars[v] for a, v in passed if v in self.scalars}
        *ops, end = body.ops
        for op in ops:
            if op in reads:
                known[op.results[0]] = reads[op]
            else:
                self._read_arithmetic(op, known, len(around))
        return known[end.operands[0]]

    def _read(self, stage: int, read: Read, around: tuple[Operation, ...]) -> int:
        if read.access.axes != Access.centre(3).axes:
            raise error_at(read.op, "this target reads 3-D temps only")
        buffer = read.buffer
        if buffer in self.kept:
            level = self._temp_levels[buffer]
        else:
            buffer = resolved(buffer)
            level = defined_at(buffer)
            while level < len(around) and is_written_by(
                buffer, [around[level]], self._stages.aliases
            ):
                level += 1
        column = Column(buffer, read.access.offset, stage)
        is_remote = any(column.offset[:2])
        return self.expressions.add(
            Expression(READ, f32, leaf=column, level=level, is_column=True, is_remote=is_remote)
        )

    def _find_grid(self) -> Box:
        grid = self.kernels[0].stage.box
        for stage in self._stages.stages:
            for assignment in stage.assignments:
                reached = [(read.buffer, read.access.reach(stage.box)) for read in assignment.reads]
                for buffer, box in [(assignment.buffer, stage.box), *reached]:
                    grid = grid.hull(box)
                    if bounds := bounds_of(buffer.type):
                        self.touched[bounds] = box.hull(self.touched.get(bounds))
                        self.used.update(roots(buffer))
                self.written.update(roots(assignment.buffer))
        for bounds in {self.bounds[root] for root in self.used}.difference(self.touched):
            self.touched[bounds] = Box(grid.low, grid.low)  # such fields are only passed around
        return grid


def _entry(module: ModuleOp) -> func.FuncOp:
    """The one function that runs stencils and that no other calls."""
    called = called_functions(module)
    functions = [op for op in module.walk() if isinstance(op, func.FuncOp) and op not in called]
    entries = [f for f in functions if any(map(is_buffer, f.args if f.body.blocks else ()))]
    return only_entry(entries)


def only_entry(entries: list[func.FuncOp]) -> func.FuncOp:
    if not entries:
        raise InputError("this target takes a func.func, or a csl_wrapper.module")
    if len(entries) > 1:
        first = entries[0].sym_name.data
        raise error_at(entries[1], f"is a second program beside {first!r}; give each its own file")
    if len(entries[0].body.blocks) > 1:
        raise error_at(entries[0], "has several blocks; write its control flow with scf")
    return entries[0]


def _check_stencil(op: Operation) -> None:
    if isinstance(op, stencil.AllocOp) and enclosing(op):
        raise error_at(op, "a PE has no heap; allocate the field before any loop or branch")
    if isinstance(op, stencil.ApplyOp):
        if op.get_rank() != 3 or op.res[0].type.element_type != f32:
            raise error_at(op, f"makes a {op.res[0].type}; this target takes 3-D temps of f32")
        for inner in op.region.block.ops:
            if inner.regions:
                raise error_at(inner, "a PE computes whole columns; choose with arith.select")


def enclosing(op: Operation) -> tuple[Operation, ...]:
    """The ops between `op` and its function, outermost first."""
    parent = op.parent_op()
    return () if parent is None or isinstance(parent, func.FuncOp) else (*enclosing(parent), parent)


def defined_at(value: SSAValue) -> int:
    """The number of loops and branches around the definition of a value."""
    owner = value.owner
    return len(enclosing(cast(Operation, owner.first_op) if isinstance(owner, Block) else owner))


def resolved(field: SSAValue) -> SSAValue:
    """The field under its casts, or the one buffer that it always is."""
    first, *others = roots(field)
    if not others:
        return first
    return resolved(field.owner.operands[0]) if isinstance(field.owner, VIEWS) else field
