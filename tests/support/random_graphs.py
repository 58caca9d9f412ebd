"""Random graphs of linalg and tensor ops, each with what NumPy makes of it.

    python -m tests.support.random_graphs 0 20000

Every number is a small integer, so that no order of a sum can change its result.
"""

import random
import sys
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tests.native.support import as_tuple
from tests.support.tensors import generic, rules_behind, traced
from tilesat.egraph.tensors import regions
from tilesat.extract.tensors import plans
from tilesat.extract.tensors.selection import Selector

_LARGEST = 2.0**50
# With it a `?` is taken to be short, so that few kernels get a schedule, which is slow to compile.
QUICK = str(Path(__file__).with_name("short_extents.json"))


@dataclass
class Tensor:
    name: str
    array: np.ndarray
    dynamic: tuple[bool, ...]


class RandomGraph:
    """`text` has @f, which gives `results` for `arguments`."""

    def __init__(self, rng):
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(32))
        self.element, self.dtype = rng.choice([("i64", np.int64), ("f64", np.float64)])
        self.suffix = self.element[0]
        self.sizes = rng.choices([1, 2, 3, 4, 4, 6, 6, 8, 9], k=3) + [0] * (rng.random() < 0.1)
        self.dynamic_share = rng.choice([0, 0, 0.3, 1])
        self.lines, self.inputs, self.made, self.count = [], [], [], 0
        makers = [self.elementwise, self.contraction] * 3 + [self.slice, self.transpose] * 2
        makers += [self.reduction, self.broadcast, self.reshape, self.pad, self.concat, self.insert]
        for _ in range(rng.randint(2, 9)):
            made = rng.choice(makers)(self.pick())
            if made and np.abs(made.array).max(initial=0) < _LARGEST**0.4:
                self.made.append(made)
        last = self.made[-1:] or [self.pick()]
        returned = [t for t in self.made[:-1] if rng.random() < 0.15] + last
        self.arguments = [each.array for each in self.inputs]
        self.results = [each.array for each in returned]
        signature = ", ".join(f"{each.name}: {self.type(each)}" for each in self.inputs)
        names, types = (", ".join(map(f, returned)) for f in (lambda t: t.name, self.type))
        body = "\n".join([*self.lines, f"return {names} : {types}"])
        self.text = f"func.func @f({signature}) -> ({types}) {{\n{body}\n}}"

    def type(self, t):
        sizes = ("?" if d else n for n, d in zip(t.array.shape, t.dynamic, strict=True))
        return f"tensor<{''.join(f'{size}x' for size in sizes)}{self.element}>"

    def define(self, text):
        self.count += 1
        self.lines.append(f"%v{self.count} = {text}")
        return f"%v{self.count}"

    def op(self, text, array, dynamic):
        """`text` may say {} for the type of its result."""
        made = Tensor("", np.asarray(array), tuple(dynamic))
        made.name = self.define(text.replace("{}", self.type(made)))
        return made

    def scalar(self, number):
        return self.define(f"arith.constant {self.dtype(number)} : {self.element}")

    def size(self, t, axis):
        at = self.define(f"arith.constant {axis} : index")
        return self.define(f"tensor.dim {t.name}, {at} : {self.type(t)}")

    def fresh(self, shape, dynamic):
        array = self.numbers.integers(-3, 4, shape).astype(self.dtype)
        if not any(dynamic) and array.size and self.rng.random() < 0.35:
            return self.op(f"arith.constant dense<{array.tolist()}> : {{}}", array, dynamic)
        self.inputs.append(Tensor(f"%a{len(self.inputs)}", array, tuple(dynamic)))
        return self.inputs[-1]

    def new_axes(self, count):
        return [
            (self.rng.choice(self.sizes), self.rng.random() < self.dynamic_share)
            for _ in range(count)
        ]

    def pick(self):
        if self.made and self.rng.random() < 0.9:
            return self.rng.choice(self.made[-2:] if self.rng.random() < 0.7 else self.made)
        return self.with_axes(self.new_axes(self.rng.choice([1, 2, 2, 2, 3])))

    def with_axes(self, axes):
        shape, dynamic = tuple(n for n, _ in axes), tuple(d for _, d in axes)
        same = [
            t for t in self.made + self.inputs if (t.array.shape, t.dynamic) == (shape, dynamic)
        ]
        return (
            self.rng.choice(same)
            if same and self.rng.random() < 0.7
            else self.fresh(shape, dynamic)
        )

    def empty(self, places, filled=False):
        """A tensor whose nth axis is the axis `places[n][1]` of the tensor `places[n][0]`."""
        sizes = ", ".join(self.size(t, axis) for t, axis in places if t.dynamic[axis])
        zeros = np.zeros([t.array.shape[axis] for t, axis in places], self.dtype)
        made = self.op(f"tensor.empty({sizes}) : {{}}", zeros, [t.dynamic[n] for t, n in places])
        if not filled:
            return made
        fill = (
            f"linalg.fill ins({self.scalar(0)} : {self.element}) outs({made.name} : {{}}) -> {{}}"
        )
        return self.op(fill, zeros, made.dynamic)

    def generic(self, ins, out, loops, body, array):
        """An operand is a tensor and the letters of its loops."""
        operands = [(t.name, self.type(t), ", ".join(letters)) for t, letters in (*ins, out)]
        kinds = "".join("p" if letter in out[1] else "r" for letter in "ijkl"[:loops])
        lines = [f"{line} : {self.element}" for line in body]
        text = generic("%r", operands[:-1], operands[-1:], "\n".join(lines), kinds)
        return self.op(text.removeprefix("%r = "), array, out[0].dynamic)

    def elementwise(self, x):
        rank, name = x.array.ndim, self.rng.choice(["add", "add", "sub", "mul"])
        letters = "ijkl"[:rank]
        kept = [n for n in range(rank) if self.rng.random() < 0.8]
        y = self.with_axes([axes_of(x)[n] for n in kept])
        spread = np.expand_dims(y.array, [n for n in range(rank) if n not in kept])
        array = {"add": np.add, "sub": np.subtract, "mul": np.multiply}[name](x.array, spread)
        ins = [(x, letters), (y, [letters[n] for n in kept])]
        body = [f"%y = arith.{name}{self.suffix} %x0, %x1", "linalg.yield %y"]
        return self.generic(ins, (self.empty(places_of(x)), letters), rank, body, array)

    def contraction(self, x):
        if not 0 < (rank := x.array.ndim) < 4:
            return None
        mine, summed = "ijk"[:rank], self.rng.randrange(rank)
        extra = self.new_axes(self.rng.choice([0, 1, 1, 1]))
        pairs = [(mine[summed], axes_of(x)[summed]), *zip("ijkl"[rank:], extra, strict=False)]
        self.rng.shuffle(pairs)
        y, theirs = self.with_axes([a for _, a in pairs]), "".join(letter for letter, _ in pairs)
        place = dict(zip(mine + theirs, places_of(x) + places_of(y), strict=True))
        kept = sorted({*mine, *theirs} - {mine[summed]})
        init = self.empty([place[letter] for letter in kept], filled=True)
        init = self.with_axes(axes_of(init)) if self.rng.random() < 0.3 else init
        array = init.array + np.einsum(f"{mine},{theirs}->{''.join(kept)}", x.array, y.array)
        body = [f"%p = arith.mul{self.suffix} %x0, %x1", f"%s = arith.add{self.suffix} %x2, %p"]
        ins = [(x, mine), (y, theirs)][:: self.rng.choice([1, -1])]
        return self.generic(ins, (init, kept), rank + len(extra), [*body, "linalg.yield %s"], array)

    def reduction(self, x):
        if not (rank := x.array.ndim):
            return None
        axis, letters = self.rng.randrange(rank), "ijkl"[:rank]
        init = self.empty([p for p in places_of(x) if p[1] != axis], filled=True)
        name, array = f"add{self.suffix}", x.array.sum(axis)
        if self.rng.random() < 0.3:
            name, array = {"i": "maxsi", "f": "maximumf"}[self.suffix], x.array.max(axis, initial=0)
        body = [f"%s = arith.{name} %x1, %x0", "linalg.yield %s"]
        return self.generic(
            [(x, letters)], (init, letters.replace(letters[axis], "")), rank, body, array
        )

    def transpose(self, x):
        if x.array.ndim < 2:
            return None
        order = self.rng.sample(range(x.array.ndim), x.array.ndim)
        out = self.empty([(x, axis) for axis in order])
        text = f"linalg.transpose ins({x.name} : {self.type(x)}) outs({out.name} : {{}})"
        return self.op(f"{text} permutation = {order}", x.array.transpose(order), out.dynamic)

    def broadcast(self, x):
        if x.array.ndim > 2:
            return None
        at, places = self.rng.randint(0, x.array.ndim), places_of(x)
        places.insert(at, (self.with_axes(self.new_axes(1)), 0))
        out = self.empty(places)
        text = f"linalg.broadcast ins({x.name} : {self.type(x)}) outs({out.name} : {{}})"
        array = np.broadcast_to(np.expand_dims(x.array, at), out.array.shape)
        return self.op(f"{text} dimensions = [{at}]", array, out.dynamic)

    def window(self, x):
        """Slices of `x`, and the same as MLIR. A dynamic axis is taken whole."""
        slices, lists = [], ([], [], [])
        for axis, (size, is_dynamic) in enumerate(axes_of(x)):
            first, count, step = 0, size, 1
            if size and not is_dynamic and self.rng.random() < 0.6:
                first, step = self.rng.randrange(size), self.rng.choice([1, 1, 1, 2])
                count = self.rng.randint(1, -((first - size) // step))
            slices.append(slice(first, first + count * step, step))
            given = first, self.size(x, axis) if is_dynamic else count, step
            for items, item in zip(lists, given, strict=True):
                items.append(str(item))
        return tuple(slices), " ".join(f"[{', '.join(items)}]" for items in lists)

    def slice(self, x):
        if not x.array.ndim or not x.array.size:
            return None
        slices, text = self.window(x)
        text = f"tensor.extract_slice {x.name}{text} : {self.type(x)} to {{}}"
        return self.op(text, x.array[slices], x.dynamic)

    def insert(self, x):
        if not x.array.ndim or not x.array.size:
            return None
        (slices, text), array = self.window(x), x.array.copy()
        part = self.with_axes(list(zip(array[slices].shape, x.dynamic, strict=True)))
        array[slices] = part.array
        text = f"tensor.insert_slice {part.name} into {x.name}{text} : {self.type(part)} into {{}}"
        return self.op(text, array, x.dynamic)

    def reshape(self, x):
        shape, rank, rng = list(x.array.shape), x.array.ndim, self.rng
        if rank > 1 and rng.random() < 0.5:
            at = rng.randrange(rank - 1)
            groups = [[n, n + 1] if n == at else [n] for n in range(rank) if n != at + 1]
            shape[at : at + 2] = [shape[at] * shape[at + 1]]
            text = f"tensor.collapse_shape {x.name} {groups} : {self.type(x)} into {{}}"
            return self.op(
                text, x.array.reshape(shape), [any(x.dynamic[n] for n in g) for g in groups]
            )
        if not 0 < rank < 3 or any(x.dynamic) or not x.array.size:
            return None
        at = rng.randrange(rank)
        factor = rng.choice([n for n in range(1, shape[at] + 1) if shape[at] % n == 0])
        shape[at : at + 1] = [factor, shape[at] // factor]
        groups = [[n, n + 1] if n == at else [n] for n in range(rank + 1) if n != at + 1]
        text = (
            f"tensor.expand_shape {x.name} {groups} output_shape {shape} : {self.type(x)} into {{}}"
        )
        return self.op(text, x.array.reshape(shape), [False] * len(shape))

    def pad(self, x):
        if not (rank := x.array.ndim):
            return None
        low, high = (self.rng.choices([0, 0, 1, 2], k=rank) for _ in range(2))
        filler, block = self.rng.choice([0, 2]), ", ".join(f"%i{n}: index" for n in range(rank))
        body = f"{{\n^bb0({block}):\ntensor.yield {self.scalar(filler)} : {self.element}\n}}"
        text = f"tensor.pad {x.name} low{low} high{high} {body} : {self.type(x)} to {{}}"
        array = np.pad(x.array, list(zip(low, high, strict=True)), constant_values=filler)
        return self.op(text, array, x.dynamic)

    def concat(self, x):
        if not x.array.ndim:
            return None
        axis, y = self.rng.randrange(x.array.ndim), self.with_axes(axes_of(x))
        text = f"tensor.concat dim({axis}) {x.name}, {y.name} : ({self.type(x)}, {self.type(y)})"
        return self.op(text + " -> {}", np.concatenate([x.array, y.array], axis), x.dynamic)


def axes_of(t):
    return list(zip(t.array.shape, t.dynamic, strict=True))


def places_of(t):
    return [(t, axis) for axis in range(t.array.ndim)]


def random_member(text, rng, **options):
    """A program that the graph holds, chosen by prices that are random. Tiny ops enter too."""
    usual = Selector._options

    def repriced(*arguments):
        return ((rng.uniform(-1e9, 1e9), *option[1:]) for option in usual(*arguments))

    with ExitStack() as stack:
        stack.enter_context(patch.object(regions, "FEWEST_POINTS", 0))
        stack.enter_context(patch.object(Selector, "_options", repriced))
        stack.enter_context(patch.object(plans, "_MOST_ROUNDS", 1))
        candidate = traced(text, fast_math=True, **options)
        return candidate, candidate.compile()


def check(seed):
    """The rules behind a random member, which gives NumPy's results."""
    rng = random.Random(seed)
    graph = RandomGraph(rng)
    candidate, kernel = random_member(graph.text, rng, target=QUICK if seed % 25 else "avx2")
    for got, want in zip(as_tuple(kernel(*graph.arguments)), graph.results, strict=True):
        assert np.array_equal(got, want), f"seed {seed}:\n{graph.text}"
    return rules_behind(candidate)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        try:
            check(number)
        except Exception as error:
            print(f"seed {number}: {type(error).__name__}: {error}"[:200], flush=True)
