"""The cycle model against published timings."""

import numpy as np
import pytest

from tests.support.csl_programs import launch, main, row, started
from tests.support.published_timings import MATRIX_VECTOR, SINGLE_OPS, matrix_vector, single_op


@pytest.mark.parametrize("case", SINGLE_OPS)
def test_a_single_op(case):
    assert single_op(*case) == pytest.approx(SINGLE_OPS[case], rel=0.02)


@pytest.mark.parametrize("case", MATRIX_VECTOR)
def test_a_matrix_vector_product(case):
    assert matrix_vector(*case) == pytest.approx(MATRIX_VECTOR[case], rel=0.15)


@pytest.mark.parametrize(("distance", "cycles"), [(101, 115), (104, 215), (108, 215)])
def test_a_bank_conflict_doubles_a_multiply_add(distance, cycles):
    body = f"@fmacs(part(0, 100), part(0, 100), part({distance}, 100), 2.0);"
    runtime = started(row(main(body), size=300))
    launch(runtime, np.zeros(300, np.float32))
    assert runtime.statistics().compute_cycles[0, 0] == cycles
