"""Structured ops for tests: random ones, and the means to schedule and run any."""

import json
import random
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import FunctionType, MemRefType

from tilesat.analysis.structured import structured
from tilesat.errors import Infeasible
from tilesat.extract.nests.search import Schedules, describe
from tilesat.ir.reading import read
from tilesat.ir.verifying import verify
from tilesat.lowering.nests.constants import pack, packed_shape
from tilesat.lowering.nests.nest import lower_nest
from tilesat.native.kernel import compile_kernel
from tilesat.options import Options

DTYPES = {"f32": np.float32, "f64": np.float64, "i32": np.int32, "i16": np.int16, "i1": np.bool_}


def first_op(module):
    return next(view for op in module.walk() if (view := structured(op)))


def schedules_of(text, constants=(), constant_bytes=0, **options):
    options = Options(**{"target": "avx2", **options})
    return Schedules(
        describe(first_op(read(text)), options, frozenset(constants), constant_bytes), options
    )


def scheduled(text, schedule):
    """Each prepacked operand becomes one more argument of the function, as `with_packed` adds."""
    module = read(text)
    if schedule.nest is not None:
        op, packed = first_op(module), {}
        block = op.op.parent
        for number in schedule.prepacked:
            shape = packed_shape(schedule.kernel, schedule.nest, number)
            kind = MemRefType(op.body.args[number].type, shape)
            packed[number] = block.insert_arg(kind, len(block.args))
            block.parent_op().properties["function_type"] = FunctionType.from_lists(
                block.arg_types, []
            )
        lower_nest(op, schedule.kernel, schedule.nest, packed)
    verify(module)
    return module


def with_packed(arrays, schedule):
    arrays = list(arrays)
    return arrays + [pack(arrays[n], schedule.kernel, schedule.nest, n) for n in schedule.prepacked]


def results(module, arrays, threads=1):
    """The arrays after a native run on copies of them."""
    copies = [array.copy() if isinstance(array, np.ndarray) else array for array in arrays]
    compile_kernel(module, None, Options(threads=threads))(*copies)
    return copies


def same_bits(left, right):
    return all(
        np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in zip(left, right, strict=True)
    )


def tiny_target(folder, base):
    """Caches so small that a test's few elements need tiles at both levels."""
    path = folder / f"tiny-{base}.json"
    caches = [{"size": 256}, {"size": 1024}, {"size": 65536}]
    path.write_text(json.dumps({"format": 1, "base": base, "caches": caches}))
    return str(path)


def random_schedule(schedules, rng):
    """One that is not the op left alone, from a random config less any pins that conflict."""
    pins = {name: rng.choice(choices) for name, choices in schedules.knobs.items()}
    if pins:
        pins["registers"] = rng.choice(schedules.knobs["registers"][:-1])
    try:
        return schedules.best(pins)
    except Infeasible:
        return schedules.best({k: v for k, v in pins.items() if not k.startswith("pack.")})


@dataclass
class Program:
    text: str
    arrays: list
    fast_math: bool


@dataclass
class _Operand:
    exprs: list
    shape: list
    element: str
    spacing: int = 1  # of its rows' elements


def random_program(rng: random.Random) -> Program:
    """One linalg.generic in @f. Under fast_math its data is small integers, so sums are exact."""
    element = rng.choice(["f32", "f32", "f64", "i32", "i16"])
    fast_math = rng.random() < 0.5
    rank = rng.choice([1, 2, 2, 3, 3, 3, 4])
    largest = {1: 150, 2: 90, 3: 70, 4: 20}[rank]
    extents = [
        rng.choice([1, 3, 16, *(rng.randint(2, largest) for _ in range(5))]) for _ in range(rank)
    ]
    dims = list(range(rank))

    def permutation(chosen, kind=element):
        chosen = rng.sample(chosen, len(chosen)) if rng.random() < 0.4 else sorted(chosen)
        spacing = 2 if chosen and rng.random() < 0.1 else 1
        return _Operand([f"d{d}" for d in chosen], [extents[d] for d in chosen], kind, spacing)

    def subset():
        return rng.sample(dims, rng.choice([max(rank - 1, 0), rng.randint(0, rank)]))

    kept = [subset()]
    if rng.random() < 0.3:
        kept.append(rng.choice([kept[0], subset(), dims]))
    outputs = [permutation(chosen) for chosen in kept]
    inputs = [permutation(subset()) for _ in range(rng.randint(1, 2))]
    covered = {expr for operand in inputs + outputs for expr in operand.exprs}
    if missing := [d for d in dims if f"d{d}" not in covered]:
        inputs.append(permutation(sorted({*missing, *subset()})))
    if rng.random() < 0.5:
        axes = [_odd_axis(rng, extents) for _ in range(rng.randint(1, 2))]
        inputs.append(_Operand([expr for expr, _ in axes], [size for _, size in axes], element))
    if rng.random() < 0.1:
        inputs.append(permutation(dims, "i1"))

    dynamic = {f"d{d}" for d in dims if rng.random() < 0.5} if rng.random() < 0.3 else set()
    operands = inputs + outputs
    body = _body(rng, element, inputs, len(outputs), rank, fast_math)
    text = _function(operands, len(inputs), kept, rank, dynamic, element, body)
    data = np.random.default_rng(rng.getrandbits(32))
    arrays = [_array(data, operand, whole=fast_math) for operand in operands]
    return Program(text, [*arrays, DTYPES[element](2)], fast_math)


def _odd_axis(rng, extents):
    """An index that is not just a loop's, with a size that holds it."""
    a, b = rng.randrange(len(extents)), rng.randrange(len(extents))
    last_a, last_b = extents[a] - 1, extents[b] - 1
    stride, dilation = rng.randint(1, 3), rng.randint(1, 2)
    return rng.choice(
        [
            (f"d{a} + d{b}", last_a + last_b + 1),
            (f"d{a} * {stride} + d{b} * {dilation}", last_a * stride + last_b * dilation + 1),
            (f"d{a} * 2 + 1", 2 * last_a + 2),
            (f"{last_a} - d{a}", last_a + 1),
            (f"{2 * last_a} - d{a} * 2", 2 * last_a + 1),
            (f"d{a} mod 3", 3),
            (f"d{a} floordiv 4", last_a // 4 + 1),
            ("1", 2),
        ]
    )


def _body(rng, element, inputs, outputs, rank, fast_math):
    is_float = element.startswith("f")
    add, multiply, subtract = (
        f"arith.{op}{'f' if is_float else 'i'}" for op in ("add", "mul", "sub")
    )
    largest = "arith.maximumf" if is_float else "arith.maxsi"
    lines = [f"%three = arith.constant {'3.0' if is_float else '3'} : {element}"]

    def emit(text):
        lines.append(f"%v{len(lines)} = {text}")
        return f"%v{len(lines) - 1}"

    terms = [f"%a{n}" for n, operand in enumerate(inputs) if operand.element == element]
    terms += [name for name in ("%three", "%scalar") if rng.random() < 0.2]
    if rng.random() < 0.2:
        index = emit(f"linalg.index {rng.randrange(rank)} : index")
        cast = emit(f"arith.index_cast {index} : index to {'i32' if is_float else element}")
        terms.insert(0, emit(f"arith.sitofp {cast} : i32 to {element}") if is_float else cast)
    value = terms[0]
    for position, term in enumerate(terms[1:], 2):
        op = multiply if position == len(terms) else rng.choice([add, subtract])
        value = emit(f"{op} {value}, {term} : {element}")
    if inputs[-1].element == "i1":
        value = emit(f"arith.select %a{len(inputs) - 1}, {value}, %three : {element}")
    if not is_float and rng.random() < 0.1:
        value = emit(f"arith.divsi {value}, %scalar : {element}")
    yields = []
    for number in range(len(inputs), len(inputs) + outputs):
        op = rng.choice([add, add, add, subtract, largest, None])
        operands = rng.sample([f"%a{number}", value], 2)
        yields.append(emit(f"{op} {', '.join(operands)} : {element}") if op else value)
        if not fast_math and rng.random() < 0.3:  # the next output sees this one's partial results
            value = yields[-1]
    return [*lines, f"linalg.yield {', '.join(yields)} : {', '.join([element] * outputs)}"]


def _function(operands, inputs, kept, rank, dynamic, element, body):
    arguments, views, names, types = [], [], [], []
    for number, operand in enumerate(operands):
        sizes = [
            "?" if e in dynamic else str(n)
            for e, n in zip(operand.exprs, operand.shape, strict=True)
        ]
        name, kind = f"%m{number}", f"memref<{'x'.join([*sizes, operand.element])}>"
        if operand.spacing > 1 and "?" not in sizes:
            shape = [*operand.shape[:-1], 2 * operand.shape[-1]]
            strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape) - 1)] + [2]
            whole = f"memref<{'x'.join([*map(str, shape), operand.element])}>"
            arguments.append(f"{name}: {whole}")
            kind = f"{kind[:-1]}, strided<{strides}, offset: 1>>"
            outer = len(shape) - 1
            where = f"{[0] * outer + [1]} {operand.shape} {[1] * outer + [2]}"
            views.append(f"%s{number} = memref.subview {name}{where} : {whole} to {kind}")
            name, operand.shape = f"%s{number}", shape
        else:
            arguments.append(f"{name}: {kind}")
        names.append(name)
        types.append(kind)
    loops = ", ".join(f"d{d}" for d in range(rank))
    maps = ", ".join(f"affine_map<({loops}) -> ({', '.join(o.exprs)})>" for o in operands)
    kinds = ["parallel" if all(d in dims for dims in kept) else "reduction" for d in range(rank)]
    block = ", ".join(f"%a{n}: {operand.element}" for n, operand in enumerate(operands))
    return "\n".join(
        [
            f"func.func @f({', '.join(arguments)}, %scalar: {element}) {{",
            *views,
            f"linalg.generic {{indexing_maps = [{maps}], iterator_types = {json.dumps(kinds)}}}",
            f"ins({', '.join(names[:inputs])} : {', '.join(types[:inputs])})",
            f"outs({', '.join(names[inputs:])} : {', '.join(types[inputs:])}) {{",
            f"^bb0({block}):",
            *body,
            "}\nfunc.return\n}",
        ]
    )


def _array(data, operand, whole):
    if operand.element == "i1":
        return np.asarray(data.random(operand.shape) < 0.5)
    if whole or operand.element.startswith("i"):
        return np.asarray(data.integers(-2, 3, operand.shape), DTYPES[operand.element])
    return np.asarray(data.standard_normal(operand.shape), DTYPES[operand.element])


MULTIPLY_ADD = "%p = arith.mulf %a0, %a1 : T\n%r = arith.addf %a2, %p : T"
SUM = "%r = arith.addf %a1, %a0 : T"
COPY = "%r = arith.negf %a0 : T"


def einsum(spec, body=MULTIPLY_ADD, element="f32", dynamic="", **extents):
    """A generic for `spec`, such as "m,k;k,n->m,n", whose loops are in the order of `extents`.

    `body` computes %r from %a0, %a1, …, with T for the element type. Returns a `Program`.
    """
    operands = [[e for e in part.split(",") if e] for part in spec.replace("->", ";").split(";")]
    last = {name: extent - 1 for name, extent in extents.items()}
    shapes = [[eval(expr, {}, last) + 1 for expr in exprs] for exprs in operands]
    types = []
    for exprs, shape in zip(operands, shapes, strict=True):
        sizes = [
            "?" if set(e) & set(dynamic) else str(n) for e, n in zip(exprs, shape, strict=True)
        ]
        types.append(f"memref<{'x'.join([*sizes, element])}>")
    maps = [f"affine_map<({', '.join(extents)}) -> ({', '.join(exprs)})>" for exprs in operands]
    kinds = ["parallel" if name in ",".join(operands[-1]) else "reduction" for name in extents]
    names = [f"%m{number}" for number in range(len(types))]
    text = f"""
    func.func @f({", ".join(f"{name}: {kind}" for name, kind in zip(names, types, strict=True))}) {{
      linalg.generic {{indexing_maps = [{", ".join(maps)}], iterator_types = {json.dumps(kinds)}}}
          ins({", ".join(names[:-1])} : {", ".join(types[:-1])}) outs({names[-1]} : {types[-1]}) {{
      ^bb0({", ".join(f"%a{number}: {element}" for number in range(len(types)))}):
        {body.replace("T", element)}
        linalg.yield %r : {element}
      }}
      func.return
    }}"""
    return Program(text, _Data(shapes, element), fast_math=False)


def matmul(m, n, k, **options):
    return einsum("m,k;k,n->m,n", m=m, n=n, k=k, **options)


@dataclass
class _Data:
    """Random arrays, made only when a test runs the program."""

    shapes: list
    element: str

    def __iter__(self):
        data = np.random.default_rng(0)
        return (_array(data, _Operand([], shape, self.element), False) for shape in self.shapes)
