"""What we print is what we read, as mlir-opt sees it."""

import re
from functools import partial

import pytest
from xdsl.dialects.builtin import ComplexType, f32, i32

from tests.ir.support import SAMPLES, generic, mlir_opt
from tilesat.ir.ops.catalog import DEFINITIONS
from tilesat.ir.ops.linalg_named import NAMED
from tilesat.ir.ops.types import Kind
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse, read

OPERANDS = {"%f": f32, "%i": i32, "%c": ComplexType(f32)}
PLAIN_FORM = re.compile(r"( \{\w+\},)* \{\w+\}(\(\?.*\?\))*\{attrs\}( : \{\w+:type\})?")


def uniform_ops():
    """A function with each op whose operands have one scalar type, and that needs no property."""
    lines = []
    for name, op in DEFINITIONS.items():
        is_scalar = name.startswith(("arith.", "math.", "index.", "complex."))
        if not is_scalar or not PLAIN_FORM.fullmatch(op.template) or "predicate" in op.properties:
            continue
        rule = next(iter(op.operands.values()), None)
        if name.startswith("index."):
            lines.append(f"{name} %n, %n")
        elif isinstance(rule, Kind):
            value = next(value for value, type in OPERANDS.items() if rule.accepts(type))
            lines.append(f"{name} {', '.join([value] * len(op.operands))} : {OPERANDS[value]}")
    arguments = "%f: f32, %i: i32, %c: complex<f32>, %n: index"
    return f"func.func @uniform({arguments}) {{\n" + "\n".join(lines) + "\nreturn\n}"


PROGRAMS = {**SAMPLES, "uniform": uniform_ops()}
programs = pytest.mark.parametrize("text", PROGRAMS.values(), ids=PROGRAMS)


def test_every_op_has_a_sample():
    modules = [parse(text, allow_unregistered=True) for text in PROGRAMS.values()]
    seen = {op.name for module in modules for op in module.walk()}
    upstream = {name for name in DEFINITIONS if not name.startswith("tm_tensor.")}
    assert upstream - set(NAMED) - seen == set()  # test_structured has the named ones


@pytest.mark.llvm
@programs
def test_mlir_opt_sees_the_same_program(text):
    expected = generic(text)
    for source in (text, mlir_opt(text), expected):
        module = parse(source, allow_unregistered=True)
        assert generic(to_text(module)) == expected
    assert generic(to_text(module, generic=True)) == expected


@programs
def test_our_text_reads_back_the_same(text):
    module = parse(text, allow_unregistered=True)
    printed = to_text(module)
    assert to_text(parse(printed, allow_unregistered=True)) == printed
    assert to_text(parse(to_text(module, generic=True), allow_unregistered=True)) == printed
    assert to_text(read(module, allow_unregistered=True)) == printed
    unlabelled = partial(re.sub, r"\^\w+", "^")  # a clone has no names for its blocks
    assert unlabelled(to_text(module.clone())) == unlabelled(printed)
    module.verify()


@pytest.mark.llvm
def test_locations_survive():
    def locations(text):
        printed = generic(text, "-mlir-print-debuginfo", "-mlir-print-local-scope")
        return printed.rstrip().rpartition("\n")[0]  # less the module, which has none of its own

    text = SAMPLES["locations"]
    assert locations(to_text(parse(text))) == locations(text)
    assert locations(to_text(parse(generic(text, "-mlir-print-debuginfo")))) == locations(text)


def test_no_location_is_invented():
    assert "loc(" not in to_text(parse(SAMPLES["control"]))


def test_names_that_end_in_numbers_stay_distinct():
    names = ["x", "x_1", "x_1_1", "x_1_2", "_1", "0", "x_"]
    arguments = ", ".join(f"%{name}: i1" for name in names)
    printed = to_text(parse(f"func.func @f({arguments}) {{ return }}"))
    assert len(set(re.findall(r"%\w+", printed))) == len(names)


def test_xdsl_dialects_keep_their_custom_form():
    text = 'func.func @f(%x: i32) { printf.print_format "{}", %x : i32\n return }'
    assert 'printf.print_format "{}", %x : i32' in to_text(parse(text))


def test_aliases_inside_an_unknown_attribute_are_written_out():
    text = '#m = affine_map<(i) -> (i)>\n"a.op"() {x = #a.b<[#m], "#m", #m.n>} : () -> ()'
    printed = to_text(parse(text, allow_unregistered=True))
    assert '#a.b<[affine_map<(d0) -> (d0)>], "#m", #m.n>' in printed


def test_a_terminator_with_attributes_is_not_left_out():
    text = "func.func @f(%c: i1) { scf.if %c { scf.yield {marked} }\n return }"
    assert "scf.yield {marked}" in to_text(parse(text))


def test_a_generic_op_of_a_dialect_that_xdsl_knows_passes_through_untouched():
    line = '"llvm.getelementptr"(%p) <{noWrapFlags = 3 : i32, new}> : (!llvm.ptr) -> !llvm.ptr'
    text = f"func.func @f(%p: !llvm.ptr) {{ {line}\n return }}"
    assert line in to_text(parse(text, allow_unregistered=True))
