"""Linalg programs for the wafer, each written twice: as MLIR, and as NumPy in the same order."""

import random
from dataclasses import dataclass
from itertools import count, product
from typing import Any

import numpy as np

SCALAR_OPS = {
    "arith.addf": np.add,
    "arith.subf": np.subtract,
    "arith.mulf": np.multiply,
    "arith.maximumf": np.maximum,
    "arith.minimumf": np.minimum,
}
DTYPES = {"f32": np.float32, "f16": np.float16}


@dataclass
class Value:
    name: str
    shape: tuple[int, ...]
    compute: Any  # from the values of the names in scope


class Writer:
    """Each method appends an op and gives its result."""

    def __init__(self, element="f32"):
        self.element, self.dtype = element, DTYPES[element]
        self.arguments, self.lines, self._numbers = [], [], count()

    def type(self, shape):
        return f"tensor<{''.join(f'{n}x' for n in shape)}{self.element}>"

    def argument(self, *shape):
        name = f"%a{len(self.arguments)}"
        self.arguments.append(Value(name, shape, lambda known: known[name]))
        return self.arguments[-1]

    def op(self, text, shape, compute):
        name = f"%v{next(self._numbers)}"
        self.lines.append(f"{name} = {text}")
        return Value(name, tuple(shape), compute)

    def filled(self, shape, number):
        scalar = self.op(f"arith.constant {number:.1f} : {self.element}", (), None)
        empty, type_ = (
            self.op(f"tensor.empty() : {self.type(shape)}", shape, None),
            self.type(shape),
        )
        text = f"linalg.fill ins({scalar.name} : {self.element}) outs({empty.name} : {type_})"
        text += f" -> {type_}"
        return self.op(text, shape, lambda known: np.full(shape, number, self.dtype))

    def einsum(self, spec, inputs, init, term="arith.mulf", total="arith.addf"):
        """`init = total(init, term(*inputs))`, for a spec such as "ik,kj->ij" or "i+t,t->i"."""
        *reads, write = [split_axes(each) for each in spec.replace("->", ",").split(",")]
        operands, sizes = [*inputs, init], {}
        for axes, operand in zip([*reads, write], operands, strict=True):
            sizes |= {a: n for a, n in zip(axes, operand.shape, strict=True) if len(a) == 1}
        loops = [*write, *(a for a in sizes if a not in write)]
        maps = [f"affine_map<({', '.join(loops)}) -> ({', '.join(a)})>" for a in [*reads, write]]
        kinds = ['"parallel"' if loop in write else '"reduction"' for loop in loops]
        e, names = self.element, [f"%x{n}" for n in range(len(inputs))]
        body = [f"%t = {term} %x0, %x1 : {e}"] if len(inputs) == 2 else []
        last = "%t" if body else "%x0"
        body += [f"%r = {total} %o, {last} : {e}"] if total else []
        text = f"""linalg.generic {{indexing_maps = [{", ".join(maps)}],
                                   iterator_types = [{", ".join(kinds)}]}}
            ins({", ".join(v.name for v in inputs)} :
                {", ".join(self.type(v.shape) for v in inputs)})
            outs({init.name} : {self.type(init.shape)}) {{
          ^bb0({", ".join(f"{name}: {e}" for name in [*names, "%o"])}):
            {"; ".join(body).replace("; ", chr(10))}
            linalg.yield {"%r" if total else last} : {e}
          }} -> {self.type(init.shape)}"""

        def compute(known):
            *arrays, out = [np.array(v.compute(known)) for v in operands]
            grid = dict(zip(write, np.indices(out.shape, sparse=True), strict=True))
            for point in product(*(range(sizes[a]) for a in loops[len(write) :])):
                at = grid | dict(zip(loops[len(write) :], point, strict=True))
                read = [
                    array[tuple(sum(at[loop] for loop in a.split("+")) for a in axes)]
                    for array, axes in zip(arrays, reads, strict=True)
                ]
                value = SCALAR_OPS[term](*read) if len(read) == 2 else read[0]
                out[...] = SCALAR_OPS[total](out, value) if total else value
            return out

        return self.op(text, init.shape, compute)

    def slice(self, value, offsets, shape, strides):
        lists = " ".join(str(list(each)) for each in (offsets, shape, strides))
        index = tuple(
            slice(o, o + n * s, s) for o, n, s in zip(offsets, shape, strides, strict=True)
        )
        types = f"{self.type(value.shape)} to {self.type(shape)}"
        text = f"tensor.extract_slice {value.name}{lists} : {types}"
        return self.op(text, shape, lambda known: value.compute(known)[index])

    def insert(self, part, whole, offsets):
        lists = " ".join(str(list(each)) for each in (offsets, part.shape, [1] * len(offsets)))

        def compute(known):
            out = np.array(whole.compute(known))
            out[tuple(slice(o, o + n) for o, n in zip(offsets, part.shape, strict=True))] = (
                part.compute(known)
            )
            return out

        types = f"{self.type(part.shape)} into {self.type(whole.shape)}"
        text = f"tensor.insert_slice {part.name} into {whole.name}{lists} : {types}"
        return self.op(text, whole.shape, compute)

    def loop(self, trips, start, body):
        low, high, step = (self.op(f"arith.constant {n} : index", (), None) for n in (0, trips, 1))
        name, outer, type_ = f"%c{next(self._numbers)}", self.lines, self.type(start.shape)
        self.lines = []
        end = body(Value(name, start.shape, lambda known: known[name]))
        inside, self.lines = "\n".join(self.lines), outer

        def compute(known):
            value = start.compute(known)
            for _ in range(trips):
                value = end.compute(known | {name: value})
            return value

        text = f"""scf.for {name}_i = {low.name} to {high.name} step {step.name}
            iter_args({name} = {start.name}) -> ({type_}) {{
          {inside}
          scf.yield {end.name} : {type_}
        }}"""
        return self.op(text, start.shape, compute)

    def program(self, *results):
        types = ", ".join(self.type(v.shape) for v in results)
        arguments = ", ".join(f"{v.name}: {self.type(v.shape)}" for v in self.arguments)
        body = "\n".join([*self.lines, f"return {', '.join(v.name for v in results)} : {types}"])
        return Program(f"func.func @f({arguments}) -> ({types}) {{\n{body}\n}}", self, results)


def split_axes(axes):
    """ "ij+t" is i, and j + t."""
    found = []
    for letter in axes:
        if letter == "+" or (found and found[-1].endswith("+")):
            found[-1] += letter
        else:
            found.append(letter)
    return found


@dataclass
class Program:
    text: str
    writer: Writer
    results: tuple[Value, ...]

    def arguments(self, whole=False):
        """With `whole`, small integers, on which any order of the sums gives the same bits."""
        rng, dtype = np.random.default_rng(0), self.writer.dtype
        draw = (lambda shape: rng.integers(-1, 2, shape)) if whole else rng.standard_normal
        return [np.array(draw(v.shape), dtype) for v in self.writer.arguments]

    def expected(self, arguments):
        known = {v.name: array for v, array in zip(self.writer.arguments, arguments, strict=True)}
        with np.errstate(all="ignore"):
            return [v.compute(known) for v in self.results]


def product_of(spec, sizes, element="f32"):
    """One contraction from zero, such as "ik,kj->ij" with a size for each letter."""
    writer = Writer(element)
    *reads, write = [[sizes[a] for a in each] for each in spec.replace("->", ",").split(",")]
    inputs = [writer.argument(*shape) for shape in reads]
    return writer.program(writer.einsum(spec, inputs, writer.filled(write, 0)))


def random_program(seed):
    """A chain of ops on odd shapes. Values are used again, so that layouts have to change."""
    rng = random.Random(seed)
    writer = Writer(rng.choice(["f32", "f32", "f16"]))
    sizes = [rng.choice([1, 2, 3, 5, 8, 13, 18]) for _ in range(3)]
    values = [writer.argument(*rng.choices(sizes, k=rng.choice([1, 2, 2, 3])))]

    def having(*shape):
        found = [value for value in values if value.shape == shape]
        return rng.choice(found) if found and rng.random() < 0.7 else writer.argument(*shape)

    def start(*shape):
        return having(*shape) if rng.random() < 0.3 else writer.filled(shape, rng.choice([0, 1]))

    def contraction(x, keeps_shape):
        own = "ijk"[: len(x.shape)]
        size = dict(zip(own, x.shape, strict=True)) | {"n": rng.choice(sizes)}
        summed = rng.choice(own or "n")
        if keeps_shape:
            size["n"], other, out = (
                size[summed],
                rng.sample(summed + "n", 2),
                own.replace(summed, "n"),
            )
        else:
            other = [summed] + [a for a in size if a != summed and rng.random() < 0.4]
            out = [a for a in dict.fromkeys([*own, *other]) if a != summed][:3]
            rng.shuffle(other), rng.shuffle(out)
        spec = f"{own},{''.join(other)}->{''.join(out)}"
        return writer.einsum(spec, [x, having(*map(size.get, other))], start(*map(size.get, out)))

    def elementwise(x):
        own = "ijk"[: len(x.shape)]
        other = rng.sample(own, rng.randint(0, len(own)))
        second = having(*(x.shape[own.index(a)] for a in other))
        spec, op = f"{own},{''.join(other)}->{own}", rng.choice(list(SCALAR_OPS))
        return writer.einsum(
            spec, [x, second], start(*x.shape), op, rng.choice([None, "arith.addf"])
        )

    def reduction(x):
        own = "ijk"[: len(x.shape)]
        out = rng.sample(own, rng.randint(0, len(own)))
        total = rng.choice(["arith.addf", "arith.maximumf", "arith.minimumf"])
        init = start(*(x.shape[own.index(a)] for a in out))
        return writer.einsum(f"{own}->{''.join(out)}", [x], init, total=total)

    def convolution(x):
        own = "ijk"[: len(x.shape)]
        axis = rng.randrange(len(own))
        taps = rng.randint(1, min(x.shape[axis], 6))
        shape = [n - (taps - 1) * (a == axis) for a, n in enumerate(x.shape)]
        spec = f"{own.replace(own[axis], own[axis] + '+t')},t->{own}"
        return writer.einsum(spec, [x, having(taps)], start(*shape))

    def part(x):
        strides = [rng.choice([1, 1, 2]) for _ in x.shape]
        offsets = [rng.randrange(n) for n in x.shape]
        shape = [
            rng.randint(1, -(-(n - o) // s))
            for n, o, s in zip(x.shape, offsets, strides, strict=True)
        ]
        changed = elementwise(writer.slice(x, offsets, shape, strides))
        at = [rng.randint(0, n - m) for n, m in zip(x.shape, shape, strict=True)]
        return writer.insert(changed, x, at) if rng.random() < 0.7 else changed

    def loop(x):
        body = rng.choice([elementwise, lambda carried: contraction(carried, True)])
        return writer.loop(2, x, body)

    for _ in range(rng.randint(1, 3)):
        kinds = [elementwise, reduction, *[lambda x: contraction(x, False)] * 2]
        kinds += [convolution, part, loop] if values[-1].shape else []
        values.append(rng.choice(kinds)(values[-1]))
    return writer.program(values[-1], *rng.sample(values[:-1], rng.random() < 0.3))
