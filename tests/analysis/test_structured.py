"""The view of each structured op, against mlir-opt's generalization of it."""

import pytest
from xdsl.dialects.builtin import TensorType, UnregisteredOp, f32
from xdsl.ir import Block

from tests.ir.support import SAMPLES, first, generic, mlir_opt
from tilesat.analysis.structured import make_generic, rebuild, structured
from tilesat.ir.location import where
from tilesat.ir.ops.linalg_bodies import BINARY, UNARY
from tilesat.ir.ops.linalg_named import NAMED
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse


def function(index, head, ranks, elements):
    types = [
        f"tensor<{'?x' * rank}{element}>" if rank is not None else element
        for rank, element in zip(ranks, elements, strict=True)
    ]
    names = [f"%a{i}" for i in range(len(types))]
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, types, strict=True))
    return f"""func.func @f{index}({arguments}) -> {types[-1]} {{
      %r = {head} ins({", ".join(names[:-1])} : {", ".join(types[:-1])})
          outs({names[-1]} : {types[-1]}) -> {types[-1]}
      return %r : {types[-1]}
    }}"""


def element_types(name, inputs):
    """The lists of element types to try an op with."""
    if name == "select":
        return [["i1", "f32", "f32", "f32"]]
    if name == "fill_rng_2d":
        return [["f64", "f64", "i32", "f32"]]
    if inputs == 4:
        return [["i8", "i8", "i32", "i32", "i32"]]
    if name in UNARY or name == "powf":
        pairs = [("f32", "f32")]
    elif name.endswith("unsigned"):
        pairs = [("i32", "i32")] + [("i8", "i32")] * name.startswith("pooling")
    elif name in (*BINARY, "max", "min"):
        pairs = [("f32", "f32"), ("i32", "i32")]
    else:
        pairs = [("f32", "f32"), ("i8", "i32"), ("f16", "f32")]
        if name in ("matmul", "copy"):
            pairs += [("i1", "i1"), ("f64", "f32"), ("i64", "i8"), ("f32", "i32"), ("i8", "f32")]
            pairs += [("complex<f32>", "complex<f32>")]
        if name == "copy":
            pairs += [("complex<f64>", "complex<f32>"), ("i8", "complex<f32>")]
    return [[source] * inputs + [target] for source, target in pairs]


def every_named_op():
    cases = []
    for name, op in NAMED.items():
        heads, ranks = [name], [2] * (op.inputs + 1)
        if op.subscripts:
            ranks = [len(map.results) for map in op.maps([1] * op.windows, [1] * op.windows)]
            ranks[:-1] = [rank or None for rank in ranks[:-1]]
        if name == "linalg.fill":
            ranks[0] = None
        if "strides" in op.properties:
            strides, dilations = [2, 3, 5][: op.windows], [7, 11, 13][: op.windows]
            type = f"tensor<{op.windows}xi64>"
            window = f"strides = dense<{strides}> : {type}, dilations = dense<{dilations}> : {type}"
            heads.append(f"{name} {{{window}}}")
        if "cast" in op.properties:
            heads.append(f"{name} {{cast = #linalg.type_fn<cast_unsigned>}}")
        for elements in element_types(name.removeprefix("linalg."), op.inputs):
            if name == "linalg.fill":
                elements[0] = elements[1]
            cases += [(head, ranks, elements) for head in heads]
    for kind in (*UNARY, *BINARY, "select"):
        inputs = 1 if kind in UNARY else 2 if kind in BINARY else 3
        head = f"linalg.elementwise kind=#linalg.elementwise_kind<{kind}>"
        cases += [(head, [2] * (inputs + 1), types) for types in element_types(kind, inputs)]
    return "\n".join(function(index, *case) for index, case in enumerate(cases))


def generalize(module):
    """Replace each structured op by the generic op that its view describes."""
    for op in list(module.walk()):
        if view := structured(op):
            body = op.regions[0].clone()
            new = make_generic(view.inputs, view.outputs, view.maps, view.is_reduction, body)
            op.parent.insert_op_before(new, op)
            for old, result in zip(op.results, new.results, strict=True):
                old.replace_all_uses_with(result)
            op.parent.erase_op(op)
    return module


@pytest.mark.llvm
def test_named_ops_have_the_maps_loops_and_bodies_that_mlir_gives_them():
    text = every_named_op()
    module = parse(text)
    assert generic(to_text(module, generic=True)) == generic(text)  # MLIR takes our bodies as given
    assert generic(to_text(module)) == generic(text)
    assert '"linalg.' not in to_text(parse(generic(text)))

    def canonical(program):
        return mlir_opt(program, "-linalg-generalize-named-ops", "-mlir-print-local-scope")

    assert canonical(to_text(generalize(module))) == canonical(text)


@pytest.mark.llvm
def test_the_other_structured_ops_have_mlirs_maps_and_loops():
    def views(module):
        found = filter(None, map(structured, module.walk()))
        return [(view.maps, view.is_reduction, len(view.inputs)) for view in found]

    text = SAMPLES["linalg"]
    # Generalizing also drops ops whose results are unused, so use them.
    module = parse(text)
    for op in list(module.walk()):
        if structured(op) and op.results:
            user = UnregisteredOp.with_name("keep.it").create(operands=op.results)
            op.parent.insert_op_after(user, op)
    theirs = parse(
        mlir_opt(to_text(module), "-linalg-generalize-named-ops"), allow_unregistered=True
    )
    assert len(views(module)) == 12
    assert views(module) == views(theirs)


def test_a_named_op_with_a_body_of_its_own_keeps_it():
    text = to_text(parse(function(0, "linalg.add", [1] * 3, ["f32"] * 3)), generic=True)
    printed = to_text(parse(text.replace("arith.addf", "arith.subf")))
    assert '"linalg.add"' in printed and "arith.subf" in printed


def test_rebuild_keeps_all_but_the_operands():
    op = first(parse(SAMPLES["linalg"], "in.mlir"), "linalg.matmul")
    lhs, rhs, out = Block(arg_types=[op.operands[0].type, *[TensorType(f32, [4, 2])] * 2]).args
    new = rebuild(op, [lhs, rhs], [out])
    new.verify()
    assert (new.name, new.result_types, where(new)) == (op.name, (out.type,), where(op))
    assert (new.properties, new.attributes) == (op.properties, op.attributes)
    assert new.regions[0].block is not op.regions[0].block


def test_ops_without_loops_have_no_view():
    assert structured(first(parse(SAMPLES["linalg"]), "linalg.softmax")) is None
