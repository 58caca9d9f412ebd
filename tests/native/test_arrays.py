"""Arrays of other libraries and of 16-bit floats, and kernels that are pickled."""

import ctypes
import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from ml_dtypes import bfloat16

from tests.native.support import build
from tests.support.command import ENVIRONMENT, cli
from tilesat import Error, InputError
from tilesat.native import dlpack
from tilesat.native.calling import Kernel
from tilesat.native.machine import Machine

SCALE = """func.func @f(%a: tensor<?xT>, %s: T, %m: memref<?xT>) -> (tensor<?xT>, T) {
  %r = linalg.map ins(%a : tensor<?xT>) outs(%a : tensor<?xT>) (%x: T, %o: T) {
    %y = arith.mulf %x, %s : T
    linalg.yield %y : T
  }
  linalg.fill ins(%s : T) outs(%m : memref<?xT>)
  return %r, %s : tensor<?xT>, T
}"""
TYPES = {"bf16": bfloat16, "f16": np.float16, "f32": np.float32}


class Foreign:
    """An array of another library: it has DLPack, and nothing of NumPy's."""

    def __init__(self, array):
        self._array = array.view(dlpack.BFloatArray)

    def __dlpack__(self, **keywords):
        return self._array.__dlpack__(**keywords)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign])
@pytest.mark.parametrize("type", TYPES)
def test_arrays_go_in_without_a_copy(type, wrap):
    kernel, dtype = build(SCALE.replace("T", type)), TYPES[type]
    a, m = np.linspace(-3, 3, 19).astype(dtype), np.zeros(5, dtype)
    for factor in 1.7, dtype(0.3):  # the second call is like the first, and skips the checks
        scaled, same = kernel(wrap(a), factor, wrap(m))
        assert (scaled.dtype, same.dtype) == (dtype, dtype)
        assert scaled.tobytes() == (a * dtype(factor)).tobytes()
        assert m.tobytes() == np.full(5, factor, dtype).tobytes() and same == dtype(factor)
    with pytest.raises(InputError, match="does not fit"):
        kernel(a, 1e300, m)


@pytest.mark.parametrize("version", [None, (1, 0)])
def test_a_bfloat_result_has_the_type_code_that_dlpack_gives_it(version):
    a = np.ones(3, bfloat16)
    result = build(SCALE.replace("T", "bf16"))(a, 2, a.copy())[0]
    capsule = result.__dlpack__(max_version=version)
    name, start = (b"dltensor_versioned", 32) if version else (b"dltensor", 0)
    tensor = ctypes.string_at(dlpack._pointer_of(capsule, name) + start, 24)
    assert int.from_bytes(tensor[:8], "little") == result.ctypes.data
    assert list(tensor[20:]) == [4, 16, 1, 0]  # kDLBfloat, its bits and its lanes
    assert np.from_dlpack(result.astype(np.float32)).tolist() == [2, 2, 2]


def test_an_array_that_cannot_be_shared_is_named():
    kernel = build(SCALE.replace("T", "f32"))
    with pytest.raises(InputError, match="argument 0 of @f: cannot use the memory of this Foreign"):
        kernel(Foreign(np.ones(3, ">f4")), 1, np.ones(3, np.float32))


@pytest.mark.parametrize("flags", [[], ["--fast-math"]])
def test_run_checks_a_bfloat_program(tmp_path, flags):
    (tmp_path / "a.mlir").write_text(SCALE.replace("T", "bf16"))
    np.save(tmp_path / "a.npy", np.array([1, 2, 3], bfloat16))
    done = cli("run", tmp_path / "a.mlir", "--check", "--arg", tmp_path / "a.npy", *flags, "--json")
    assert done.status == 0, done.err
    assert '"bfloat16"' in done.out and '"passed": true' in done.out


COUNTER = f"""memref.global "private" @counts : memref<600xi32> = dense<{list(range(600))}>
func.func @f(%i: index) -> i32 {{
  %counts = memref.get_global @counts : memref<600xi32>
  %old = memref.load %counts[%i] : memref<600xi32>
  %new = arith.addi %old, %old : i32
  memref.store %new, %counts[%i] : memref<600xi32>
  return %old : i32
}}"""


def test_a_pickled_kernel_runs_elsewhere_with_fresh_globals():
    kernel = build(COUNTER)
    assert [kernel(5), kernel(5)] == [5, 10]
    script = (
        "import pickle, sys; kernel = pickle.load(sys.stdin.buffer); "
        "print(kernel(5), kernel(5), 'xdsl' in sys.modules)"
    )
    command = [sys.executable, "-c", script]
    out = subprocess.check_output(command, input=pickle.dumps(kernel), env=ENVIRONMENT)
    assert out.split() == [b"5", b"10", b"False"]


def test_code_for_another_processor_is_built_again_and_another_version_is_refused():
    compiled = build(COUNTER).compiled
    other = Machine("riscv64", "other"), compiled.image.code._replace(code=b"")
    image = replace(compiled.image, machine=other[0], code=other[1])
    assert Kernel(replace(compiled, image=image))(7) == 7
    with pytest.raises(Error, match="compile it again"):
        Kernel(replace(compiled, version="0.0"))
