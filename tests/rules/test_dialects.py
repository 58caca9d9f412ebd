"""The pure ops of a user's dialect are values, which rules rewrite and `cost` prices."""

from math import inf

from xdsl import irdl
from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Dialect, ParametrizedAttribute, TypeAttribute
from xdsl.traits import Pure

import tilesat
from tests.support.command import cli
from tests.support.pairs import function


@irdl.irdl_attr_definition
class Secret(ParametrizedAttribute, TypeAttribute):
    name = "toy.secret"


@irdl.irdl_op_definition
class Shift(irdl.IRDLOperation):
    name = "toy.shift"
    x, result, by = irdl.operand_def(), irdl.result_def(), irdl.prop_def(IntegerAttr)
    traits = irdl.traits_def(Pure())


@irdl.irdl_op_definition
class Transpose(irdl.IRDLOperation):
    name = "toy.transpose"
    x, result = irdl.operand_def(), irdl.result_def()
    traits = irdl.traits_def(Pure())

    def verify_(self):
        assert self.x.type.get_shape()[::-1] == self.result.type.get_shape()


@irdl.irdl_op_definition
class Draw(irdl.IRDLOperation):
    name = "toy.draw"
    result = irdl.result_def()


TOY = Dialect("toy", [Shift, Transpose, Draw], [Secret])


def shifts(name, amounts, type="!toy.secret"):
    lines = [
        f'%v{n + 1} = "toy.shift"(%v{n}) <{{by = {by} : i32}}> : ({type}) -> {type}'
        for n, by in enumerate(amounts)
    ]
    body = "\n".join([*lines, f"return %v{len(amounts)} : {type}"])
    return f"func.func @{name}(%v0: {type}) -> {type} {{\n{body}\n}}\n"


JOIN = shifts("join.before", [1, 1]) + shifts("join.after", [2])


def test_a_rule_matches_attributes_and_cost_sees_them():
    def amounts(cost=None):
        best = tilesat.optimize(shifts("f", [1, 1, 3, 1]), dialects=[TOY], rules=[JOIN], cost=cost)
        return [int(line.split("by = ")[1][0]) for line in best.mlir.splitlines() if "by =" in line]

    assert amounts() == [2, 3, 1]
    assert amounts(lambda name, details, _: details["attributes"].get("by", 0) ** 2) == [1, 1, 3, 1]


def test_pure_ops_are_shared_hoisted_and_dropped_but_no_others():
    shift = '"toy.shift"(%x) <{by = 1 : i32}> : (i32) -> i32'
    text = f"""func.func @f(%x: i32) -> i32 {{
      %r = affine.for %i = 0 to 100 iter_args(%s = %x) -> i32 {{
        %a = {shift}
        %b = {shift}
        %dead = {shift.replace("= 1", "= 2")}
        %unused = "toy.draw"() : () -> i32
        %p = arith.muli %s, %a : i32
        %q = arith.xori %p, %b : i32
        affine.yield %q : i32
      }}
      return %r : i32
    }}"""
    outside, inside = tilesat.optimize(text, dialects=[TOY]).mlir.split("affine.for")
    assert (outside.count("toy.shift"), inside.count("toy.shift")) == (1, 0)
    assert "toy.draw" in inside


def test_a_new_op_gets_the_only_sizes_that_its_verifier_allows():
    def side(name, wide, tall, body):
        lines = [
            f'%{y} = "toy.transpose"(%{x}) : ({wide}) -> {tall}'
            if y.isupper()
            else f"%{y} = math.exp %{x} : {tall if x.isupper() else wide}"
            for x, y in zip(body, body[1:], strict=False)  # noqa: RUF007
        ]
        end = f"%r = arith.negf %{body[-1]} : {tall}\nreturn %r : {tall}"
        return f"func.func @{name}(%a: {wide}) -> {tall} {{\n{chr(10).join(lines)}\n{end}\n}}\n"

    any = "tensor<?x?xf32>"
    rule = side("mine.before", any, any, "abC") + side("mine.after", any, any, "aBc")
    seen = []

    def cost(name, details, cycles):
        seen.append((name, details["shapes"], details["result_shapes"]))
        return inf if name == "math.exp" and details["shapes"] == [(2, 3)] else cycles

    text = side("f", "tensor<2x3xf32>", "tensor<3x2xf32>", "abC")
    best = tilesat.optimize(text, dialects=[TOY], rules=[rule], cost=cost)
    assert best.mlir.index("toy.transpose") < best.mlir.index("math.exp")
    assert "?" not in best.mlir
    assert ("toy.transpose", [(2, 3)], [(3, 2)]) in seen


def test_rules_and_an_infinite_price_lower_a_dialect_so_that_it_runs():
    rule = shifts("low.before", [1], "i32") + function("low.after", "shli(a, 1)", arguments="a")

    def cost(name, details, cycles):
        return inf if name.startswith("toy.") else cycles

    best = tilesat.optimize(shifts("f", [1, 1, 1], "i32"), dialects=[TOY], rules=[rule], cost=cost)
    assert best.compile()(5) == 40


def test_the_command_line_loads_a_dialect(tmp_path):
    (tmp_path / "f.mlir").write_text(shifts("f", [1, 1]))
    (tmp_path / "join.mlir").write_text(JOIN)
    own = ["--dialect", f"{__file__}:TOY"]
    done = cli("opt", tmp_path / "f.mlir", "--rules", tmp_path / "join.mlir", *own)
    assert "by = 2" in done.out
    assert cli("prove", tmp_path / "join.mlir", *own).out.startswith("join: unknown: ")
