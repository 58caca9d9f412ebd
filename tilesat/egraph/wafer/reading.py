"""From a function to a `Program`: its control flow, with each carried tensor in an array.

All that a wafer cannot do is refused here, at the op.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import cast

from xdsl.dialects import arith, func, scf
from xdsl.dialects.builtin import MemRefType, ModuleOp, NoneAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import Rewriter

from tilesat.analysis.aliases import Aliases, roots
from tilesat.analysis.effects import has_static_shape, is_memref, is_tensor
from tilesat.egraph.stencils import timers
from tilesat.egraph.stencils.normalize import called_functions, inline_calls
from tilesat.egraph.stencils.program import enclosing, only_entry
from tilesat.egraph.wafer.alignment import align
from tilesat.egraph.wafer.arrays import Splat, View, shape_of
from tilesat.egraph.wafer.bodies import is_scalar
from tilesat.egraph.wafer.kernels import Access, Array, Kernel, Program
from tilesat.egraph.wafer.operations import Translator
from tilesat.ir.build import make
from tilesat.ir.location import error_at
from tilesat.ir.shapes import element_type


def entry_of(module: ModuleOp) -> func.FuncOp:
    """The one function that has a body and that no other calls."""
    called = called_functions(module)
    entries = [
        op
        for op in module.walk()
        if isinstance(op, func.FuncOp) and op.body.blocks and op not in called
    ]
    return only_entry(entries)


def keep_only_entry(module: ModuleOp) -> None:
    """Inline every call, since a PE's arrays are placed for one function."""
    entry = entry_of(module)
    called = called_functions(module)
    inline_calls(entry, (entry,))
    for function in filter(None, called):
        Rewriter.erase_op(function)
    for argument in entry.args:
        if not has_static_shape(argument.type) and len(types := _static_casts(argument)) == 1:
            Rewriter.replace_value_with_new_type(argument, types.pop())
    entry.update_function_type()


def _static_casts(value: SSAValue) -> set[Attribute]:
    """The static types that the value is cast to, which say what shape it has."""
    casts = [use.operation.results[0] for use in value.uses if use.operation.name == "memref.cast"]
    return {
        type_
        for each in casts
        for type_ in ({each.type} if has_static_shape(each.type) else _static_casts(each))
    }


def read_program(source: func.FuncOp, fast_math: bool) -> Program:
    """`source` has no calls left, but to the timer functions."""
    for op in source.walk():
        timers.is_timing(op)  # a misused timer is an error there, and not at its pointer
    types = [_stored_type(argument, source) for argument in source.args]
    function = func.FuncOp(source.sym_name.data, (types, []))
    function.location = source.location
    ModuleOp([function])  # in which the timer functions are looked up
    signature = source.function_type
    program = Program(function, signature.inputs.data, signature.outputs.data, fast_math)
    _split_multiply_adds(program, source)
    _Reader(program).read(source)
    _merge_swapped(program)
    aliases = Aliases(noalias=True)
    for kernel in program.kernels:
        if output := kernel.output:
            output.array.is_written = True
            kernel.is_in_place = any(
                aliases.may_alias(each.buffer, output.buffer) for each in kernel.inputs
            )
    if not any(kernel.output for kernel in program.kernels):
        raise error_at(
            source, "computes no array, so a wafer has nothing to do; use the target cpu"
        )
    _number_names(program.kernels)
    _number_names(list(dict.fromkeys(program.arrays.values())))
    align(program)
    return program


def _split_multiply_adds(program: Program, source: func.FuncOp) -> None:
    """Where rounding is free. `@fmacs` takes only a scalar factor, and those are fused again."""
    for op in [op for op in source.walk() if op.name == "math.fma"]:
        if program.allows(op, "contract"):
            left, right, addend = op.operands
            product = make("arith.mulf", [left, right], op.result_types, op.properties)
            total = make("arith.addf", [product.results[0], addend], op.result_types, op.properties)
            Rewriter.replace_op(op, [product, total])


def _stored_type(argument: SSAValue, function: func.FuncOp) -> Attribute:
    type_ = argument.type
    if isinstance(type_, MemRefType) and not isinstance(type_.layout, NoneAttr):
        raise error_at(function, f"takes a {type_}; on a wafer, leave out the layout")
    if is_tensor(type_) or is_memref(type_):
        return MemRefType(element_type(type_), shape_of(argument, function))
    if not (is_scalar(type_) or timers.is_timer_pointer(argument)):
        raise error_at(function, f"takes a {type_}, which a PE does not have")
    return type_


def _number_names(named: Sequence[Kernel | Array]) -> None:
    """`matmul` where that is enough, and else `matmul_1`, `matmul_2`."""
    totals, seen = Counter(each.name for each in named), Counter[str]()
    for each in (each for each in named if totals[each.name] > 1):
        stem = each.name
        while each.name in totals:
            seen[stem] += 1
            each.name = f"{stem}_{seen[stem]}"


class _Reader(Translator):
    def read(self, source: func.FuncOp) -> None:
        for old, new in zip(source.args, self.block.args, strict=True):
            new.name_hint = old.name_hint
            if is_memref(new.type):
                view = self.register(new, old.name_hint or f"arg{old.index}")
                view.access.array.is_given = True
                self.own(old, view)
            else:
                self.values[old] = new
        end = self._ops(source.body.block)
        self.block.add_op(func.ReturnOp(*(self._returned(value, end) for value in end.operands)))

    def _ops(self, block: Block) -> Operation:
        """Read all but the terminator, and give that."""
        *ops, end = block.ops
        for op in ops:
            if "unsignedCmp" in op.properties:
                raise error_at(op, "compares unsigned; a PE's loops are signed")
            if isinstance(op, scf.ForOp):
                self._for(op)
            elif isinstance(op, scf.WhileOp):
                self._while(op)
            elif isinstance(op, scf.IfOp):
                self._if(op)
            elif isinstance(op, arith.SelectOp) and is_memref(op.result.type):
                self._copy_control(op, op.operands, [])
            elif timers.is_timing(op):
                self.block.add_op(op.clone(self.values))
            else:
                self.translate(op)
        return end

    def _returned(self, value: SSAValue, end: Operation) -> SSAValue:
        if value not in self.tensors:
            return self.values[value]
        view = self.tensors[value]
        if isinstance(view, Splat) or not view.is_whole or view.access.array.is_swapped:
            view = self.allocate(value, end)
            self.assign("result", end, view, self.tensors[value])
        view.access.array.is_returned = True
        return view.access.buffer

    def _passed(self, values: Sequence[SSAValue], op: Operation) -> list[SSAValue]:
        """What control flow passes on: scalars and memrefs. A tensor stays in its array."""
        passed = []
        for value in (value for value in values if not is_tensor(value.type)):
            if value in self.values:
                passed.append(self.values[value])
                continue
            view = cast(View, self.tensors[value])
            if not view.is_whole:
                raise error_at(op, "passes on a part of a buffer; pass the whole of it")
            view.access.array.is_swapped = True
            passed.append(view.access.buffer)
        return passed

    def _bind(self, olds: Sequence[SSAValue], news: Sequence[SSAValue]) -> None:
        for old, new in zip([v for v in olds if not is_tensor(v.type)], news, strict=True):
            new.name_hint = old.name_hint
            if is_memref(old.type):
                self.tensors[old] = self.register(new, old.name_hint or "buffer")
                self.program.arrays[new].roots.clear()
                self.program.arrays[new].is_swapped = True
            else:
                self.values[old] = new

    def _types(self, values: Sequence[SSAValue], op: Operation) -> list[Attribute]:
        types: list[Attribute] = []
        for value in (value for value in values if not is_tensor(value.type)):
            if is_memref(value.type):
                types.append(MemRefType(element_type(value.type), shape_of(value, op)))
            elif is_scalar(value.type):
                types.append(value.type)
            else:
                raise error_at(op, f"carries a {value.type}, which a PE does not have")
        return types

    def _region(self, old: Block, finish: Callable[[Operation], None]) -> Region:
        """A copy of the block. `finish` stores the tensors that its terminator passes on."""
        outer = self.block
        self.block = Block(arg_types=self._types(old.args, cast(Operation, old.parent_op())))
        self._bind(old.args, self.block.args)
        end = self._ops(old)
        finish(end)
        self.block.add_op(type(end).create(operands=self._passed(end.operands, end)))
        new, self.block = self.block, outer
        return Region(new)

    def _copy_control(
        self, op: Operation, operands: Sequence[SSAValue], regions: Sequence[Region]
    ) -> None:
        copy = type(op).create(
            operands=self._passed(operands, op),
            result_types=self._types(op.results, op),
            regions=regions,
        )
        copy.location = op.location
        self.block.add_op(copy)
        self._bind(op.results, copy.results)

    def _carried(self, inits: Sequence[SSAValue], op: Operation) -> dict[int, View]:
        return {n: self.writable(v, op) for n, v in enumerate(inits) if is_tensor(v.type)}

    def _own_all(self, values: Sequence[SSAValue], views: dict[int, View]) -> None:
        for position, view in views.items():
            self.own(values[position], view)

    def _store_all(self, values: Sequence[SSAValue], views: dict[int, View], op: Operation) -> None:
        """Copies that act at once, as a swap needs."""
        sources = {n: self.tensors[values[n]] for n in views if self.tensors[values[n]] != views[n]}
        overwritten = {views[position].access.array for position in sources}
        for position, source in sources.items():
            if isinstance(source, View) and source.access.array in overwritten:
                sources[position] = saved = self.allocate(values[position], op)
                self.assign("save", op, saved, source)
        for position, source in sources.items():
            self.assign("yield", op, views[position], source)

    def _for(self, op: scf.ForOp) -> None:
        views, body = self._carried(op.iter_args, op), op.body.block
        self._own_all(body.args[1:], views)
        region = self._region(body, lambda end: self._store_all(end.operands, views, end))
        self._copy_control(op, op.operands, [region])
        self._own_all(op.results, views)

    def _while(self, op: scf.WhileOp) -> None:
        before, after = op.before_region.block, op.after_region.block
        carried, passed = self._carried(op.operands, op), dict[int, View]()

        def forward(end: Operation) -> None:
            for position, value in enumerate(end.operands[1:]):
                if is_tensor(value.type):
                    view = self.tensors[value]
                    is_local = value in self.owners and before.is_ancestor(value.owner)
                    is_free = isinstance(view, View) and is_local and view not in passed.values()
                    passed[position] = cast(View, view) if is_free else self.allocate(value, end)
                    self.assign("forward", end, passed[position], view)

        self._own_all(before.args, carried)
        first = self._region(before, forward)
        self._own_all(after.args, passed)
        second = self._region(after, lambda end: self._store_all(end.operands, carried, end))
        self._copy_control(op, op.operands, [first, second])
        self._own_all(op.results, passed)

    def _if(self, op: scf.IfOp) -> None:
        views = {n: self.allocate(v, op) for n, v in enumerate(op.results) if is_tensor(v.type)}
        regions = [
            self._region(region.block, lambda end: self._store_all(end.operands, views, end))
            if region.blocks
            else Region()
            for region in op.regions
        ]
        self._copy_control(op, op.operands, regions)
        self._own_all(op.results, views)


def _merge_swapped(program: Program) -> None:
    """Make one array of all the buffers that a memref may be, so that they have one layout."""
    for buffer in [buffer for buffer, array in program.arrays.items() if not array.roots]:
        for root in sorted(roots(buffer), key=list(program.arrays).index):
            if isinstance(root.owner, Operation) and enclosing(root.owner):
                raise error_at(
                    root.owner, "a PE has no heap; allocate it before any loop or branch"
                )
            kept, merged = program.arrays[root], program.arrays[buffer]
            if merged.roots:
                kept, merged = merged, kept
            if kept is not merged:
                kept.roots += merged.roots
                kept.is_given |= merged.is_given
                kept.is_swapped = True
                program.arrays |= {b: kept for b, a in program.arrays.items() if a is merged}

    def current(access: Access) -> Access:
        return access._replace(array=program.arrays[access.buffer])

    for kernel in program.kernels:
        kernel.inputs = tuple(map(current, kernel.inputs))
        kernel.output = kernel.output and current(kernel.output)
