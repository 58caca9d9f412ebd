import numpy as np
import pytest

from tilesat.tuning.comparing import difference, widened

NAN, INF = float("nan"), float("inf")


def outcome(*values, dtype="f"):
    return {"arg0": np.array(values, dtype)}


def test_exactness_counts_the_last_bit_and_the_sign_of_zero():
    assert difference(outcome(1, NAN, -0.0), outcome(1, -NAN, -0.0), None) is None
    assert "arg0[1] is 0.0, but the input gives -0.0" in difference(
        outcome(1, 0.0), outcome(1, -0.0), None
    )
    assert "1 of 1 values" in difference(outcome(1 + 2**-23), outcome(1), None)


@pytest.mark.parametrize(
    ("got", "want", "same"),
    [
        (outcome(100.001, 1e-6), outcome(100, 0), True),
        (outcome(100, 0.001), outcome(100, 0), False),
        (outcome(1e20, 1e20, -1.79e9), outcome(1e20, 1e20, 2.5e9), False),
        (outcome(100.1, 0), outcome(100, 0), False),
        (outcome(INF, NAN, 1), outcome(INF, NAN, 1), True),
        (outcome(INF, 2), outcome(INF, 1), False),
        (outcome(NAN), outcome(1), False),
        (outcome(-INF), outcome(INF), False),
        (outcome(2**60 + 1, dtype="q"), outcome(2**60, dtype="q"), False),
        (outcome(True, dtype="?"), outcome(False, dtype="?"), False),
        (outcome(), outcome(), True),
        (outcome(1, 1), outcome(1), False),
        ({"result0": np.array(1.5)}, {"result0": np.array(2.5)}, False),
    ],
)
def test_reassociation_may_move_only_floats_and_only_a_little(got, want, same):
    assert (difference(got, want, {}) is None) == same


def test_a_program_that_magnifies_rounding_gets_more_room():
    want = outcome(0.001, 0.001)
    noise = widened(widened({}, outcome(0.0012, 0.001), want), outcome(0.0009, 0.001), want)
    assert difference(outcome(0.0015, 0.001), want, {}) is not None
    assert difference(outcome(0.0015, 0.001), want, noise) is None
    assert difference(outcome(0.01, 0.001), want, noise) is not None
    assert difference(outcome(0.001, 0.0015), want, noise) is not None
