"""Arrays of other libraries, without a copy.

NumPy speaks DLPack for every type but bfloat16, which it only knows through `ml_dtypes`. Such an
array crosses as uint16, with the type code in its capsule changed on the way.
"""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tilesat.errors import InputError

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's type codes
# Where the type code lies in what a capsule points to, by the capsule's name.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def bfloat16() -> np.dtype[Any]:
    import ml_dtypes

    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def is_bfloat(dtype: np.dtype[Any]) -> bool:
    return dtype.kind == "V" and dtype.name == "bfloat16"


def as_array(foreign: Any) -> NDArray[Any]:
    """A NumPy array on the memory of any DLPack array."""
    exporter = _Exporter(foreign)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise InputError(
            f"cannot use the memory of this {type(foreign).__name__}: {error}"
        ) from None
    return array.view(bfloat16()) if exporter.is_bfloat else array


class _Exporter:
    def __init__(self, foreign: Any) -> None:
        self._foreign, self.is_bfloat = foreign, False

    def __dlpack__(self, **keywords: Any) -> Any:
        capsule = self._foreign.__dlpack__(**keywords)
        self.is_bfloat = _recode(capsule, _BFLOAT, _UNSIGNED)
        return capsule


class BFloatArray(np.ndarray[Any, Any]):
    """An array of bfloat16 that other libraries can take through DLPack."""

    def __dlpack__(self, /, **keywords: Any) -> Any:
        if not is_bfloat(self.dtype):  # what NumPy derives from this array keeps its class
            return super().__dlpack__(**keywords)
        capsule = np.asarray(self).view(np.uint16).__dlpack__(**keywords)
        _recode(capsule, _UNSIGNED, _BFLOAT)
        return capsule


def _recode(capsule: Any, old: int, new: int) -> bool:
    """Changes a capsule's type code if it is `old`, and tells whether it was."""
    name = _name_of(capsule)
    code = ctypes.c_uint8.from_address(_pointer_of(capsule, name) + _CODE_OFFSETS[name])
    if is_old := code.value == old:
        code.value = new
    return is_old
