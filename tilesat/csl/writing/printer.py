"""The PE program after the async split, as CSL text.

xDSL's printer knows neither a wrapper nor an exchange, nor an array that is passed by pointer.
Every name that is made here ends in a number of its own, so none can be a keyword, a name of the
libraries, or the same as another.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any, cast

import numpy as np
from xdsl.dialects import arith, csl, csl_stencil, csl_wrapper, memref, scf
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from tilesat.csl.declarations import ENTRY, MEMCPY, identifier
from tilesat.csl.ops import ACTIVATES, BUILTINS, MEM1D
from tilesat.csl.wafer.transfers import LINK
from tilesat.csl.writing.columns import EXCHANGE
from tilesat.csl.writing.outlining import POSITION
from tilesat.csl.writing.sweeps import CHUNK, HOPS, POINTS
from tilesat.egraph.stencils.ops import ARITHMETIC, CSL_TYPES, constant_of, key_of
from tilesat.ir.location import error_at

_IMPORTED = {MEMCPY: "sys_mod", EXCHANGE: "exchange", BUILTINS: "@"}
"""The names that the head of pe.csl gives them."""
_CALLBACKS = ("on_hop", "on_chunk", "on_done")
_START, _LENGTH = "exchange.chunk_start", "exchange.chunk_length"
_INLINE = {f"arith.{name}" for name in ("addi", "muli", "cmpi", "index_cast", "extsi", "trunci")}
_REPEAT_OPERANDS = ("arith.minsi", "arith.maxsi", "arith.select")
_WIDE, _FUSED = "wide.csl", "fused.csl"
_ON_PAIRS = {
    "arith.addi": "wide.add({0}, {1})",
    "arith.subi": "wide.subtract({0}, {1})",
    "arith.muli": "wide.multiply({0}, {1})",
    "arith.divsi": "wide.divide({0}, {1})",
    "arith.remsi": "wide.remainder({0}, {1})",
    "arith.andi": "wide.join({0}.low & {1}.low, {0}.high & {1}.high)",
    "arith.ori": "wide.join({0}.low | {1}.low, {0}.high | {1}.high)",
    "arith.xori": "wide.join({0}.low ^ {1}.low, {0}.high ^ {1}.high)",
    "arith.minsi": "if (wide.less({0}, {1})) {0} else {1}",
    "arith.maxsi": "if (wide.less({0}, {1})) {1} else {0}",
    "arith.select": "if ({0}) {1} else {2}",
    "arith.cmpi eq": "wide.equal({0}, {1})",
    "arith.cmpi ne": "!wide.equal({0}, {1})",
    "arith.cmpi slt": "wide.less({0}, {1})",
    "arith.cmpi sle": "!wide.less({1}, {0})",
    "arith.cmpi sgt": "wide.less({1}, {0})",
    "arith.cmpi sge": "!wide.less({0}, {1})",
    "arith.sitofp": "wide.to_f32({0})",
    "arith.fptosi": "wide.from_f32({0})",
}
"""The CSL for the ops that take or give an `i64`, but for casts between integers."""


def type_of(type_: Attribute) -> str:
    if isinstance(type_, MemRefType | csl.PtrType):
        return f"[*]{type_of(type_.get_element_type())}"
    return type_.data.value if isinstance(type_, csl.DsdType) else CSL_TYPES[str(type_)]


def literal(value: Any) -> str:
    if isinstance(value, np.bool_):
        return str(value).lower()
    if isinstance(value, np.integer):
        return str(value)
    if not np.isfinite(value) or (np.signbit(value) and value == 0):
        bits = 8 * value.itemsize
        return f"@bitcast(f{bits}, @as(u{bits}, {int(value.view(f'u{value.itemsize}')):#x}))"
    # A literal is read as a double first, and rounding twice can spoil a float's shortest digits.
    is_safe = type(value)(float(str(value))) == value
    return np.format_float_positional(value if is_safe else float(value), trim="0")


class Printer:
    def __init__(self, wrapper: csl_wrapper.ModuleOp) -> None:
        self.imports: set[str] = set()
        self._lines: list[str] = []
        self._indent = ""
        self._numbers = count()
        self._names: dict[SSAValue, str] = {}
        self._functions = {ENTRY: ENTRY}
        self._exchanges: list[csl_stencil.ApplyOp] = []
        self._comptime: list[str] = []
        self._exports: list[str] = []

        block = wrapper.program_module.block
        if any(op.name.startswith("math.") for op in block.walk()):
            self._line('const math = @import_module("<math>");')
        if any(i64 in op.result_types for op in block.walk()):
            self.imports.add(_WIDE)
            self._line(f'const wide = @import_module("{_WIDE}");')
        if any(op.name == "math.fma" for op in block.walk()):
            self.imports.add(_FUSED)
            self._line(f'const fused = @import_module("{_FUSED}");')
        functions = [op for op in block.ops if isinstance(op, csl.FuncOp | csl.TaskOp)]
        for op in block.ops:
            if op not in functions:
                self._op(op)
        for function in functions:
            self._function(function)
        for number, exchange in enumerate(self._exchanges):
            self._callbacks(number, exchange)
        if any(
            self._names.get(result) == _IMPORTED[EXCHANGE]
            for op in block.ops
            for result in op.results
        ):
            self._dispatchers()
        with self._definition("comptime"):
            for line in self._comptime:
                self._line(line)

    @property
    def text(self) -> str:
        return "\n".join(self._lines)

    @property
    def exports(self) -> str:
        """What the layout must say of the symbols."""
        return "\n".join(f"  {line}" for line in self._exports)

    def _line(self, text: str) -> None:
        self._lines.append(self._indent + text)

    @contextmanager
    def _braces(self, head: str) -> Iterator[None]:
        if head.startswith("else"):
            self._lines[-1] += f" {head} {{"
        else:
            self._line(f"{head} {{")
        self._indent += "  "
        yield
        self._indent = self._indent[:-2]
        self._line("}")

    @contextmanager
    def _definition(self, head: str) -> Iterator[None]:
        self._line("")
        with self._braces(head):
            yield

    def _fresh(self, hint: str | None) -> str:
        stem = identifier(hint)
        return f"{stem if stem[:1].isalpha() else 'v' + stem}_{next(self._numbers)}"

    def _name(self, value: SSAValue, hint: str | None = None) -> str:
        self._names[value] = self._fresh(value.name_hint or hint)
        return self._names[value]

    def _function_name(self, symbol: str) -> str:
        if symbol not in self._functions:
            self._functions[symbol] = self._fresh(symbol)
        return self._functions[symbol]

    def _list(self, values: Sequence[SSAValue]) -> str:
        return ", ".join(_bare(self._names[value]) for value in values)

    def _define(self, value: SSAValue, text: str, hint: str | None = None) -> None:
        self._line(f"const {self._name(value, hint)}: {type_of(value.type)} = {text};")

    def _function(self, op: csl.FuncOp | csl.TaskOp) -> None:
        name = self._function_name(op.sym_name.data)
        if isinstance(op, csl.TaskOp) and op.id is not None:
            task_id = f"@get_local_task_id({op.id.value.data})"
            self._comptime.append(f"@bind_local_task({name}, {task_id});")
        body, results = op.body.block, op.function_type.outputs
        parameters = ", ".join(f"{self._name(each)}: {type_of(each.type)}" for each in body.args)
        kind, result = (
            "task" if isinstance(op, csl.TaskOp) else "fn",
            "".join(map(type_of, results)),
        )
        with self._definition(f"{kind} {name}({parameters}) {result or 'void'}"):
            if returned := self._block(body):
                self._line(f"return {self._list(returned)};")

    def _block(self, block: Block) -> Sequence[SSAValue]:
        """Returns the operands of the terminator, which is the caller's to print."""
        *ops, end = block.ops
        for op in ops:
            users = [use.operation for result in op.results for use in result.uses]
            if not users or not all(isinstance(user, csl_stencil.ApplyOp) for user in users):
                self._op(op)  # an exchange's callbacks get its operands for themselves
        return end.operands

    def _op(self, op: Operation) -> None:
        names = self._names
        match op:
            case arith.ConstantOp() if op.result.type == i64:
                high, low = divmod(int(constant_of(op)) % 2**64, 2**32)
                names[op.result] = f"wide.join({low:#x}, {high:#x})"
            case _ if op.dialect_name() == "arith" and i64 in (*op.operand_types, *op.result_types):
                self._wide_arithmetic(op)
            case arith.ConstantOp():
                names[op.result] = literal(constant_of(op))
            case _ if key_of(op) in ARITHMETIC:
                self._arithmetic(op)
            case csl.BuiltinDsdOp():
                task: Any = op.attributes.get(ACTIVATES)
                then = task and f".async = true, .activate = @get_local_task_id({task.value.data})"
                options = f", .{{ {then} }}" if task else ""
                self._line(f"@{op.name.removeprefix('csl.')}({self._list(op.operands)}{options});")
            case csl.GetMemDsdOp():
                self._memory_dsd(op)
            case csl.IncrementDsdOffsetOp():
                names[op.result] = (
                    f"@increment_dsd_offset({self._list(op.operands)}, {op.elem_type})"
                )
            case csl.SetDsdLengthOp():
                names[op.result] = f"@set_dsd_length({self._list(op.operands)})"
            case csl.SetDsdBaseAddrOp():
                self._define(op.result, f"@set_dsd_base_addr({self._list(op.operands)})", "dsd")
            case csl.MemberAccessOp():
                names[op.result] = f"{names[op.struct]}.{op.field.data}"
            case csl.AddressOfFnOp():
                names[op.res] = self._function_name(op.fn_name.string_value())
            case csl.SignednessCastOp():
                names[op.result] = f"@as({type_of(op.result.type)}, {names[op.inp]})"
            case csl.MemberCallOp() if names[op.struct] == _IMPORTED[BUILTINS]:
                self._builtin(op)
            case memref.LoadOp():
                self._define(op.res, self._element(op.memref, op.indices))
            case memref.StoreOp():
                self._line(f"{self._element(op.memref, op.indices)} = {names[op.value]};")
            case csl.LoadVarOp():
                self._define(op.res, names[op.var])
            case csl.StoreVarOp():
                self._line(f"{names[op.var]} = {_bare(names[op.new_value])};")
            case csl.CallOp():
                self._line(f"{self._function_name(op.callee.string_value())}();")
            case csl.ActivateOp():
                self._line(f"@activate(@get_local_task_id({op.id.value.data}));")
            case csl.MemberCallOp():
                call = f"{names[op.struct]}.{op.field.data}({self._list(op.args)})"
                if op.result is None:
                    self._line(f"{call};")
                else:
                    names[op.result] = call
            case scf.IfOp():
                self._if(op)
            case scf.ForOp():
                self._for(op)
            case scf.WhileOp():
                self._while(op)
            case csl_stencil.ApplyOp():
                self._start(op)
            case _:
                self._declaration(op)

    def _memory_dsd(self, op: csl.GetMemDsdOp) -> None:
        base, extents = self._names[op.base_addr], [_bare(self._names[size]) for size in op.sizes]
        loops = "ijkl"[: len(extents)]
        steps = [
            op.tensor_access.data.eval([int(n == loop) for n in loops], [])[0]
            if op.tensor_access
            else 1
            for loop in loops
        ]
        if op.result.type == MEM1D:
            extent = extents[0] if extents[0].isdigit() else f"@as(u16, {extents[0]})"
            fields = f".base_address = {base}, .extent = {extent}"
            fields += f", .stride = {steps[0]}" * (steps != [1])
        else:
            terms = [
                f"{step} * {n}".removeprefix("1 * ")
                for n, step in zip(loops, steps, strict=True)
                if step
            ]
            element = f"{base.removeprefix('&')}[{' + '.join(terms) or 0}]"
            fields = f".tensor_access = |{', '.join(loops)}|{{{', '.join(extents)}}} -> {element}"
        name = self._name(op.result, f"{base.rpartition('_')[0]}_dsd")
        self._line(f"const {name} = @get_dsd({type_of(op.result.type)}, .{{ {fields} }});")

    def _builtin(self, op: csl.MemberCallOp) -> None:
        """`@map`, or an operation that combines all of a DSD with one element of an array."""
        arguments = self._list(op.args)
        if op.field.data != "map":
            total = self._element(op.args[0], op.args[1:2])
            arguments = f"&{total}, {total}, {self._list(op.args[2:])}"
        self._line(f"@{op.field.data}({arguments});")

    def _declaration(self, op: Operation) -> None:
        match op:
            case csl_wrapper.ImportOp() if op.module.data in _IMPORTED:
                self._names[op.result] = _IMPORTED[op.module.data]
            case csl_wrapper.ImportOp() if op.module.data.startswith(LINK):
                self.imports.add("link.csl")
                self._names[op.result] = op.module.data.removeprefix(LINK)
            case csl_wrapper.ImportOp():
                self.imports.update({op.module.data} - {POSITION})
                name = self._name(op.result, op.module.data.removesuffix(".csl"))
                self._line(f'const {name} = @import_module("{op.module.data}");')
            case memref.AllocOp():
                array = op.memref.type
                name = self._name(op.memref, "array")
                shape = f"[{array.get_shape()[0]}]{type_of(array.element_type)}"
                placed = f": {shape} align({op.alignment.value.data})" if op.alignment else ""
                self._line(f"var {name}{placed} = @zeros({shape});")
                self._names[op.memref] = f"&{name}"
            case csl.VariableOp():
                self._line(f"var {self._name(op.res)}: {type_of(op.get_element_type())};")
            case csl.AddressOfOp():
                name = self._name(op.res, f"{op.value.name_hint or 'array'}_ptr")
                self._line(f"var {name}: {type_of(op.res.type)} = {self._names[op.value]};")
            case csl.SymbolExportOp() if op.value is None:
                self._comptime.append(f"@export_symbol({ENTRY});")
                self._exports.append(f'@export_name("{ENTRY}", fn() void);')
            case csl.SymbolExportOp() if op.value is not None:
                symbol = op.get_name()
                self._comptime.append(f'@export_symbol({self._names[op.value]}, "{symbol}");')
                self._exports.append(f'@export_name("{symbol}", {type_of(op.type)}, true);')
            case csl_wrapper.YieldOp():
                pass
            case _:
                raise error_at(op, "cannot be printed as CSL")

    def _arithmetic(self, op: Operation) -> None:
        template, result = ARITHMETIC[key_of(op)].csl or "", op.results[0]
        operands = [self._names[operand] for operand in op.operands]
        literals = [i for i, v in enumerate(op.operands) if isinstance(v.owner, arith.ConstantOp)]
        divides_by_zero = "/" in template and operands[-1] in ("0", "0.0")
        for index in literals:
            type_ = type_of(op.operands[index].type)
            if len(literals) == len(operands) or divides_by_zero:
                # cslc would work it out itself, in doubles, and refuse what overflows.
                variable = self._fresh(None)
                self._line(f"var {variable}: {type_} = {operands[index]};")
                operands[index] = variable
            elif template.startswith("if"):  # a literal alone has no type that a PE can hold
                operands[index] = f"@as({type_}, {operands[index]})"
        if "{type}" in template:
            operands = [_bare(operand) for operand in operands]
        type_ = type_of(result.type)
        text = template.format(*operands, type=type_, bits=f"u{type_[1:]}")
        user = result.get_user_of_unique_use()
        if op.name in _INLINE and user and user.name not in _REPEAT_OPERANDS:
            self._names[result] = text if "{type}" in template else f"({text})"
        else:
            self._define(result, text)

    def _wide_arithmetic(self, op: Operation) -> None:
        (result,), operands = op.results, [self._names[operand] for operand in op.operands]
        cast_ = (
            "wide.from_i32(@as(i32, {0}))"
            if result.type == i64
            else "@as({type}, wide.to_i32({0}))"
        )
        self._define(
            result, _ON_PAIRS.get(key_of(op), cast_).format(*operands, type=type_of(result.type))
        )

    def _element(self, array: SSAValue, indices: Sequence[SSAValue]) -> str:
        return f"{self._names[array].removeprefix('&')}[{self._list(indices)}]"

    def _variables(self, values: Sequence[SSAValue]) -> list[str]:
        variables = [self._fresh(value.name_hint) for value in values]
        for variable, value in zip(variables, values, strict=True):
            self._line(f"var {variable}: {type_of(value.type)};")
        return variables

    def _assign(self, variables: Sequence[str], values: Sequence[SSAValue]) -> None:
        for variable, value in zip(variables, values, strict=True):
            self._line(f"{variable} = {_bare(self._names[value])};")

    def _read(self, values: Sequence[SSAValue], variables: Sequence[str]) -> None:
        """Values are copies, so that assigning the variables one by one can swap them."""
        for value, variable in zip(values, variables, strict=True):
            if value.first_use is not None:
                self._define(value, variable)

    def _if(self, op: scf.IfOp) -> None:
        results = self._variables(op.results)
        with self._braces(f"if ({_bare(self._names[op.cond])})"):
            self._assign(results, self._block(op.true_region.block))
        if op.false_region.blocks and (results or len(op.false_region.block.ops) > 1):
            with self._braces("else"):
                self._assign(results, self._block(op.false_region.block))
        self._read(op.results, results)

    def _for(self, op: scf.ForOp) -> None:
        index, *carried = op.body.block.args
        variables = self._variables(carried)
        self._assign(variables, op.iter_args)
        counter, end, step = self._name(index), self._names[op.ub], self._names[op.step]
        self._line(f"var {counter}: {type_of(index.type)} = {self._list([op.lb])};")
        head = f"while ({counter} < {end}) : ({counter} += {step})"
        if index.type == i64:
            head = (
                f"while (wide.less({counter}, {end})) : ({counter} = wide.add({counter}, {step}))"
            )
        with self._braces(head):
            self._read(carried, variables)
            self._assign(variables, self._block(op.body.block))
        self._read(op.results, variables)

    def _while(self, op: scf.WhileOp) -> None:
        before, after = op.before_region.block, op.after_region.block
        carried, passed = self._variables(before.args), self._variables(after.args)
        self._assign(carried, op.operands)
        with self._braces("while (true)"):
            self._read(before.args, carried)
            goes_on, *values = self._block(before)
            self._assign(passed, values)
            with self._braces(f"if (!{self._names[goes_on]})"):
                self._line("break;")
            self._read(after.args, passed)
            self._assign(carried, self._block(after))
        self._read(op.results, passed)

    def _start(self, op: csl_stencil.ApplyOp) -> None:
        attributes: Any = op.attributes
        sizes = [attributes[name].value.data for name in (POINTS, CHUNK)]
        numbers = (len(self._exchanges), *sizes, len(attributes[HOPS]))
        self._line(f"exchange.start({', '.join(map(str, numbers))});")
        self._exchanges.append(op)

    def _callbacks(self, number: int, op: csl_stencil.ApplyOp) -> None:
        with self._definition(f"fn exchange{number}_on_hop() void"):
            self._hops(op)
        with self._definition(f"fn exchange{number}_on_chunk() void"):
            _, start, *arguments = op.receive_chunk.block.args
            self._names[start] = _START
            self._enter(arguments, [op.accumulator, *op.args_rchunk])
            self._block(op.receive_chunk.block)
        with self._definition(f"fn exchange{number}_on_done() void"):
            self._enter(op.done_exchange.block.args, [op.field, op.accumulator, *op.args_dexchng])
            self._block(op.done_exchange.block)

    def _enter(self, arguments: Sequence[SSAValue], operands: Sequence[SSAValue]) -> None:
        for argument, operand in zip(arguments, operands, strict=True):
            if argument.first_use is not None:
                self._names[argument] = self._again(operand)

    def _again(self, operand: SSAValue) -> str:
        """An operand of an exchange, in a callback. The split has left it one op from globals."""
        owner = cast(OpResult, operand).op
        if not isinstance(owner.parent_op(), csl_wrapper.ModuleOp):
            self._op(owner)
        return self._names[operand]

    def _hops(self, op: csl_stencil.ApplyOp) -> None:
        hops: Any = op.attributes[HOPS]
        arrays: dict[int, str] = {}
        bodies = []
        for hop in hops:
            calls = []
            for move in (each.data for each in hop):
                places = []
                for index, word, is_whole in (move[e].get_values() for e in ("source", "target")):
                    if index not in arrays:
                        arrays[index] = self._again(op.operands[index])
                    places += [arrays[index], _plus(_START, word) if is_whole else str(word)]
                places += [str(move["pitch"].value.data), _plus(_LENGTH, move["margin"].value.data)]
                calls.append(f"exchange.from_{move['side'].data}({', '.join(places)});")
            bodies.append(calls)
        self._switch("exchange.hop", bodies)

    def _dispatchers(self) -> None:
        for callback in _CALLBACKS:
            with self._definition(f"fn {callback}() void"):
                calls = [[f"exchange{n}_{callback}();"] for n in range(len(self._exchanges))]
                self._switch("exchange.running", calls)

    def _switch(self, variable: str, bodies: Sequence[Sequence[str]], first: int = 0) -> None:
        """Run the body with the variable's number, which a binary search finds."""
        if len(bodies) <= 1:
            for line in bodies[0] if bodies else ():
                self._line(line)
            return
        half = len(bodies) // 2
        with self._braces(f"if ({variable} < {first + half})"):
            self._switch(variable, bodies[:half], first)
        with self._braces("else"):
            self._switch(variable, bodies[half:], first + half)


def _plus(name: str, number: int) -> str:
    return f"{name} + {number}" if number else name


def _bare(name: str) -> str:
    """Without the brackets around an inlined sum, for a place that needs none."""
    return name[1:-1] if name.startswith("(") else name
