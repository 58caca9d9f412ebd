"""Whatever is read comes out whole, also where only xDSL knows the op, or is refused."""

import re

import pytest
from xdsl.dialects.builtin import UnitAttr

import tilesat
from tests.ir.support import SAMPLES, first, generic, refusal
from tilesat.errors import InputError
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse


@pytest.mark.llvm
def test_optimizing_keeps_what_xdsl_drops():
    def foreign_ops(text):
        lines = re.findall(r'"(?:llvm|tosa)\..*', generic(text))
        return [re.sub(r"%[\w#]+", "%", line) for line in lines]

    text = SAMPLES["other_dialects"]
    assert foreign_ops(tilesat.optimize(text).mlir) == foreign_ops(text)


@pytest.mark.llvm
def test_the_locations_of_arguments_are_kept_though_their_aliases_come_later():
    text = 'llvm.func @f(%x: i8 loc(#x)) { llvm.return loc(#r) } loc(#f)\n#x = loc("x":1:2)\n'
    text += '#r = loc("r")\n#f = loc("f")'
    printed = generic(to_text(parse(text)), "-mlir-print-debuginfo", "-mlir-print-local-scope")
    assert re.findall(r'loc\(("[xrf]".*?)\)', printed) == ['"x":1:2', '"r"', '"f"']


@pytest.mark.llvm
@pytest.mark.parametrize("text", SAMPLES.values(), ids=SAMPLES)
def test_every_custom_form_keeps_an_attribute_that_it_does_not_know(text):
    marked = parse(generic(text), allow_unregistered=True)
    for op in marked.walk():
        op.attributes["mine.mark"] = UnitAttr()
    assert generic(to_text(marked)) == generic(to_text(marked, generic=True))


def test_an_op_of_xdsl_is_printed_generic_where_its_custom_form_would_lose_something():
    text = """csl.func @f() {
      "csl.activate"() <{id = 8 : ui6, kind = #csl<task_kind local>}> {mine.mark} : () -> ()
      csl.return
    }"""
    printed = to_text(parse(text))
    assert "csl.func @f" in printed
    assert "mine.mark" in first(parse(printed), "csl.activate").attributes


@pytest.mark.parametrize(
    "attribute",
    ["#complex.number<:f64 1.0000000000001, -0.0> : complex<f64>", '!llvm.struct<"", (i8)>'],
)
def test_an_attribute_of_another_dialect_keeps_every_word(attribute):
    printed = to_text(parse(f"func.func private @f() attributes {{mine.mark = {attribute}}}"))
    assert attribute in printed


def test_the_long_constant_of_a_foreign_op_is_kept():
    data = "0123456789ABCDEF" * 128
    text = f'%c = llvm.mlir.constant(dense<"0x{data}"> : vector<1024xi8>) : vector<1024xi8>'
    assert data in to_text(parse(text))


def test_an_op_whose_text_no_longer_fits_is_refused():
    module = parse(SAMPLES["other_dialects"])
    first(module, "llvm.func").attributes["mine.mark"] = UnitAttr()
    with pytest.raises(InputError, match=r":4: llvm\.func: was changed.*print-op-generic"):
        to_text(module)


def test_a_custom_form_that_xdsl_cannot_read_is_refused_with_the_way_out():
    text = "llvm.func @f(%p: !llvm.ptr) { llvm.load volatile %p : !llvm.ptr -> i8\n llvm.return }"
    assert re.search(r"llvm\.load: .*-mlir-print-op-generic", refusal(text))
