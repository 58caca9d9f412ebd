"""Which ops are left alone, and which loops count as one."""

import pytest

from tests.support.structured_ops import (
    COPY,
    SUM,
    einsum,
    first_op,
    matmul,
    results,
    same_bits,
    scheduled,
    schedules_of,
)
from tilesat.extract.nests.search import describe
from tilesat.ir.reading import read
from tilesat.options import Options


def kernel_of(text):
    return describe(first_op(read(text)), Options(target="avx2"))


SQUARE = einsum("j,i->i,j", COPY, i=16, j=16).text
ROW_SUM = einsum("i,j->i", SUM, i=16, j=16).text
LOAD = "%c = arith.constant 0 : index\n%r = memref.load %m1[%c] : memref<64xT>"

REFUSED = {
    "its body has memref.load": einsum("i->i", LOAD, i=64).text,
    "may write one element of out0": einsum("i,j->i+j", SUM, i=16, j=16).text,
    "in0 and out0 are one memref": SQUARE.replace("outs(%m1", "outs(%m0"),
    "not a memref of numbers": SQUARE.replace("f32", "f80")
    .replace("yield %r", "yield %a0")
    .replace("%r = ", "// "),
    "more than 10 loops": einsum(
        f"{','.join('abcdefghijk')}->{','.join('kjihgfedcba')}",
        COPY,
        **dict.fromkeys("abcdefghijk", 2),
    ).text,
    "no loop to schedule": einsum("->", COPY).text,
    "it has no iterations": SQUARE.replace("16", "0"),
}


@pytest.mark.parametrize("reason", REFUSED)
def test_an_op_is_left_alone_with_the_reason(reason):
    schedules = schedules_of(REFUSED[reason])
    (blocked,) = schedules.blocked
    assert reason in blocked
    assert [schedule.is_untouched for schedule in schedules.top(5)] == [True]
    assert schedules.best({}).cost == schedules.untouched_cost > 0


def test_an_elementwise_op_may_work_in_place():
    assert not kernel_of(einsum("i->i", COPY, i=64).text.replace("outs(%m1", "outs(%m0")).refusal


def test_an_ordered_reduction_says_what_would_free_it():
    assert "fast_math" in schedules_of(ROW_SUM).blocked[0]
    assert schedules_of(ROW_SUM, fast_math=True).blocked == ()


def test_equal_ops_have_one_kernel():
    text = matmul(8, 9, 10).text
    assert len({kernel_of(text), kernel_of(text.replace("%p", "%product"))}) == 1
    assert kernel_of(text) != kernel_of(matmul(8, 9, 11).text)


@pytest.mark.parametrize(
    ("program", "extents"),
    [
        (einsum("i,j,k->i,j,k", COPY, i=50, j=2, k=3), (1, 1, 300)),
        (einsum("i,j,k->i", SUM, i=50, j=7, k=3), (50, 1, 21)),
        (einsum("c,h,w;f,c->f,h,w", f=5, h=7, w=7, c=6), (5, 1, 49, 6)),
        (einsum("j,i->i,j", COPY, i=50, j=3), (50, 3)),
        (einsum("i,j->i,j", COPY, dynamic="j", i=50, j=3), (50, 1024)),
    ],
)
def test_short_loops_merge_where_every_operand_allows(program, extents):
    assert kernel_of(program.text).extents == extents
    module = scheduled(program.text, schedules_of(program.text).best({}))
    assert same_bits(results(module, program.arrays), results(read(program.text), program.arrays))
