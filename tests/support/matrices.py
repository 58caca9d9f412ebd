"""Functions on matrices, from formulas such as `(a @ b).T + c`."""

import ast
from itertools import count

_OPS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}


def tensor(shape, element):
    return f"tensor<{shape[0]}x{shape[1]}x{element}>"


def function(name, formula, element="i32", /, **shapes):
    """Each keyword is an argument and its shape, in which a size may be "?"."""
    zero = "0" if element[0] == "i" else "0.0"
    lines = [f"%zero = arith.constant {zero} : {element}"]
    lines += [f"%c{n} = arith.constant {n} : index" for n in (0, 1)]
    numbers = count()

    def emit(text):
        lines.append(f"{(result := f'%v{next(numbers)}')} = {text}")
        return result

    def value(node):
        """Its name and its shape."""
        if isinstance(node, ast.Name):
            return f"%{node.id}", shapes[node.id]
        operands = [node.value] if isinstance(node, ast.Attribute) else [node.left, node.right]
        operands = list(map(value, operands))
        is_product = isinstance(getattr(node, "op", None), ast.MatMult)
        axes = [(operands[0], 0), (operands[-1 if is_product else 0], 1)]
        axes = axes[::-1] if isinstance(node, ast.Attribute) else axes
        shape = tuple(own[axis] for (_, own), axis in axes)
        sizes = [
            emit(f"tensor.dim {operand}, %c{axis} : {tensor(own, element)}")
            for (operand, own), axis in axes
            if own[axis] == "?"
        ]
        type = tensor(shape, element)
        out = emit(f"tensor.empty({', '.join(sizes)}) : {type}")
        if is_product:
            out = emit(f"linalg.fill ins(%zero : {element}) outs({out} : {type}) -> {type}")
        types = ", ".join(tensor(own, element) for _, own in operands)
        on = f"ins({', '.join(operand for operand, _ in operands)} : {types}) outs({out} : {type})"
        if isinstance(node, ast.Attribute):
            return emit(f"linalg.transpose {on} permutation = [1, 0]"), shape
        return emit(
            f"linalg.{'matmul' if is_product else _OPS[type_of(node)]} {on} -> {type}"
        ), shape

    result, shape = value(ast.parse(formula, mode="eval").body)
    signature = ", ".join(f"%{own}: {tensor(sizes, element)}" for own, sizes in shapes.items())
    type = tensor(shape, element)
    head = f"func.func @{name}({signature}) -> {type} {{"
    return "\n".join([head, *lines, f"return {result} : {type}", "}\n"])


def type_of(node):
    return type(node.op)


def pair(equation, element="i32", name="mine", size="?"):
    """From `left -> right`, on matrices with one-letter names."""
    shapes = dict.fromkeys(sorted(filter(str.islower, equation)), (size, size))
    sides = zip(("before", "after"), equation.split(" -> "), strict=True)
    return "".join(function(f"{name}.{side}", text, element, **shapes) for side, text in sides)
