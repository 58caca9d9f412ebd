"""Whether two runs computed the same."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tilesat.native.dlpack import is_bfloat
from tilesat.native.parameters import is_float

Outcome = dict[str, NDArray[Any]]
"""What a call left behind: "result0", … and its array arguments "arg0", …."""

_NOISE_MARGIN = 8
_FLOOR = 1 / 8  # of the tolerance, for a result such as 1 - tanh(9) that rounds to nothing


def limits_of(dtype: np.dtype[Any]) -> Any:
    """`numpy.finfo`, for bfloat16 too."""
    return ml_dtypes.finfo(dtype)  # type: ignore[no-untyped-call]


def tolerance(dtype: np.dtype[Any]) -> float:
    """How far reassociation may move a float, as a share of its size."""
    return min(1000 * float(limits_of(dtype).eps), 0.02) if is_float(dtype) else 0.0


def computable(array: NDArray[Any]) -> NDArray[Any]:
    """The same numbers, in a type that all of NumPy knows."""
    return np.asarray(array, np.float32) if is_bfloat(array.dtype) else array


def difference(got: Outcome, want: Outcome, noise: Outcome | None) -> str | None:
    """Where `got` first differs, or None.

    Without `noise`, the bits must be the same, though any NaN is as good as another. With it, an
    element may be off by its tolerance, or by a few times its own entry in `noise`.
    """
    if got.keys() != want.keys():
        return f"it gives {', '.join(got)}, but the input gives {', '.join(want)}"
    for name, expected in want.items():
        actual = got[name]
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            return f"{name} is {describe(actual)}, but the input gives {describe(expected)}"
        allowed = tolerance(expected.dtype)
        actual, expected = computable(actual), computable(expected)
        same = (actual == expected) | ((actual != actual) & (expected != expected))
        if noise is not None and allowed:
            sizes = _finite(np.abs(expected))
            typical = min(1.0, float(np.median(sizes[sizes > 0]))) if sizes.any() else 0.0
            rounding = allowed * np.maximum(sizes, _FLOOR * typical)
            slack = np.maximum(rounding, _NOISE_MARGIN * noise.get(name, np.zeros(())))
            same |= _distance(actual, expected) <= slack
        elif expected.dtype.kind == "f":
            same &= (expected != 0) | (np.signbit(actual) == np.signbit(expected))
        if not np.all(same):
            at = np.unravel_index(np.argmin(same), expected.shape)
            cell = f"{name}[{', '.join(map(str, at))}]" if at else name
            count = f" ({np.sum(~same):,} of {expected.size:,} values differ)" if at else ""
            return f"{cell} is {actual[at]!s}, but the input gives {expected[at]!s}{count}"
    return None


def widened(noise: Outcome, outcome: Outcome, centre: Outcome) -> Outcome:
    """For each float, the larger of its `noise` and how far `outcome` is from `centre`."""
    return {
        name: np.maximum(noise.get(name, 0.0), _finite(_distance(outcome[name], array)))
        for name, array in centre.items()
        if is_float(array.dtype) and outcome[name].shape == array.shape
    }


def describe(array: NDArray[Any]) -> str:
    return f"{array.dtype}[{', '.join(map(str, array.shape))}]"


def _distance(a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.abs(a.astype(np.float64) - b.astype(np.float64)))


def _finite(array: NDArray[Any]) -> NDArray[Any]:
    return np.where(np.isfinite(array), array, 0)
