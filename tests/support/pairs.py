"""Rules and functions from formulas, such as `addi(andi(a, b), 1)`."""

import ast
from itertools import count

_MATH = {"absf", "absi", "ctpop", "exp", "log", "sqrt", "fma", "sin", "cos", "powf", "isnan"}
_TESTS = {"cmpi", "cmpf", "isnan"}
_FLAGS = {"nsw": "overflow", "nuw": "overflow"}
_WORDS = {"inf": "0x7F800000", "nan": "0x7FC00000"}


def function(name, formula, type="i32", arguments="a b", given=None):
    """`cmpi.slt(a, b)` has a predicate, and `addi.nsw(a, b)` a flag. `given` is asserted."""
    lines, numbers = [], count()

    def value(node):
        if isinstance(node, ast.Name) and node.id not in _WORDS:
            return f"%{node.id}", type
        result, own = f"%v{next(numbers)}", type
        if not isinstance(node, ast.Call):
            text = _WORDS.get(ast.unparse(node), ast.unparse(node))
            own = "i1" if text in ("True", "False") else type
            literal = f"dense<{text}>" if "<" in type else text
            op = f"arith.constant {text.lower() if own != type else f'{literal} : {type}'}"
        else:
            stem, *words = ast.unparse(node.func).split(".")
            operands = [value(argument) for argument in node.args]
            op = f"{'math' if stem in _MATH else 'arith'}.{stem} "
            op += f"{words.pop(0)}, " if stem.startswith("cmp") else ""
            op += ", ".join(operand for operand, _ in operands)
            op += f" {_FLAGS.get(words[0], 'fastmath')}<{', '.join(words)}>" if words else ""
            op += f" : {operands[-1][1]}"
            own = "i1" if stem in _TESTS else operands[-1][1]
        lines.append(f"  {result} = {op}")
        return result, own

    if given:
        lines.append(f'  cf.assert {value(ast.parse(given, mode="eval").body)[0]}, "given"')
    result, own = value(ast.parse(formula, mode="eval").body)
    signature = ", ".join(f"%{argument}: {type}" for argument in arguments.split())
    head = f"func.func @{name}({signature}) -> {own} {{"
    return "\n".join([head, *lines, f"  return {result} : {own}", "}\n"])


def pair(equation, type="i32", name="mine", arguments="a b"):
    """From `left -> right`, or `left -> right if condition`."""
    sides, _, given = equation.partition(" if ")
    before, after = sides.split(" -> ")
    return function(f"{name}.before", before, type, arguments, given) + function(
        f"{name}.after", after, type, arguments
    )
