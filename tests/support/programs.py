"""Writing small tensor programs for tests."""

import numpy as np

from tests.support.tensors import generic


class Program:
    """Writes @f one op at a time. A value is a name with its shape."""

    def __init__(self, element="f32"):
        self.element, self.parameters, self.lines = element, [], []

    def type(self, shape):
        return f"tensor<{''.join(f'{size}x' for size in shape)}{self.element}>"

    def typed(self, *values):
        return f"{', '.join(n for n, _ in values)} : {', '.join(self.type(s) for _, s in values)}"

    def op(self, text, *shape):
        self.lines.append(f"%v{len(self.lines)} = {text.replace('{}', self.type(shape))}")
        return f"%v{len(self.lines) - 1}", shape

    def input(self, *shape):
        self.parameters.append(f"%a{len(self.parameters)}: {self.type(shape)}")
        return f"%a{len(self.parameters) - 1}", shape

    def constant(self, *shape):
        values = np.random.default_rng(len(self.lines)).integers(-3, 4, shape).astype(np.float32)
        return self.op(f'arith.constant dense<"0x{values.tobytes().hex()}"> : {{}}', *shape)

    def matmul(self, x, y):
        shape = x[1][0], y[1][1]
        zero = self.op(
            f"arith.constant dense<{0.0 if self.element == 'f32' else 0}> : {{}}", *shape
        )
        return self.op(
            f"linalg.matmul ins({self.typed(x, y)}) outs({zero[0]} : {{}}) -> {{}}", *shape
        )

    def add(self, x, y):
        return self.binary("add", x, y)

    def binary(self, op, x, y):
        return self.op(f"linalg.{op} ins({self.typed(x, y)}) outs({x[0]} : {{}}) -> {{}}", *x[1])

    def unary(self, op, x):
        operands = [[(x[0], self.type(x[1]), "i, j")]] * 2
        text = generic("%r", *operands, f"%y = {op} %x0 : f32\nlinalg.yield %y : f32")
        return self.op(text.removeprefix("%r = "), *x[1])

    def transpose(self, x):
        out = self.op("tensor.empty() : {}", *x[1][::-1])
        text = f"linalg.transpose ins({self.typed(x)}) outs({out[0]} : {{}}) permutation = [1, 0]"
        return self.op(text, *out[1])

    def row(self, x, number):
        text = f"tensor.extract_slice {x[0]}[{number}, 0] [1, {x[1][1]}] [1, 1] : {self.type(x[1])}"
        return self.op(text + " to {}", 1, x[1][1])

    def text(self, *results):
        types, lines = ", ".join(self.type(shape) for _, shape in results), "\n".join(self.lines)
        head = f"func.func @f({', '.join(self.parameters)}) -> ({types})"
        return f"{head} {{\n{lines}\nreturn {self.typed(*results)}\n}}"
