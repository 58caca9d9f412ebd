"""Large constants are held once, as arrays, from reading to running."""

import hashlib
import pickle
import tracemalloc

import numpy as np
import pytest
from xdsl.dialects.builtin import TensorType, bf16, f32, i1, i8

import tilesat
from tests.ir.support import generic
from tests.support.command import cli
from tilesat.api.source import Source
from tilesat.errors import InputError
from tilesat.ir import hex_literals, reading
from tilesat.ir.constants import from_array, to_array
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse
from tilesat.native.kernel import llvm_text
from tilesat.options import Options

WEIGHTS = np.random.default_rng(0).random(5000, np.float32)
DIGITS = WEIGHTS.tobytes().hex().upper()


def program(digits=DIGITS):
    """Returns an inline constant plus a resource, which both hold `digits`."""
    type = f"tensor<{len(digits) // 8}xf32>"
    return f"""
func.func @f(%x: {type}) -> {type} {{
  %a = arith.constant dense<"0x{digits}"> : {type}
  %b = arith.constant dense_resource<w> : {type}
  %c = arith.addf %a, %x : {type}
  %d = arith.addf %b, %c : {type}
  return %d : {type}
}}
{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{digits}" }} }} #-}}
"""


def constants(module):
    return [op.properties["value"] for op in module.walk() if op.name == "arith.constant"]


@pytest.mark.parametrize("digits", [DIGITS, DIGITS.lower(), DIGITS[:-80] + DIGITS[-80:].lower()])
@pytest.mark.parametrize("encoding", [None, "utf-8-sig", "utf-16"])
def test_a_source_keeps_its_digest_and_its_values(digits, encoding, tmp_path):
    text = given = program(digits) + '// "0x"\n'
    if encoding:
        (given := tmp_path / "model.mlir").write_text(text, encoding, newline="\r\n")
    best = pickle.loads(pickle.dumps(tilesat.optimize(given)))
    assert best.report["source"]["sha256"] == hashlib.sha256(text.encode()).hexdigest()
    assert np.array_equal(best.compile()(np.zeros(5000, np.float32)), WEIGHTS + WEIGHTS)


def test_modules_share_the_aligned_memory_of_their_source():
    source = pickle.loads(pickle.dumps(Source.of(program(), Options())))
    assert len(source.text) < 500
    one, other = (constants(source.parse(Options())) for _ in range(2))
    for a, b in zip(map(to_array, one), map(to_array, other), strict=True):
        assert a.ctypes.data == b.ctypes.data
        assert a.ctypes.data % 64 == 0
        assert not a.flags.writeable
    assert len({*one, *other}) == 2


def test_compiling_copies_no_weights():
    weights = np.arange(1 << 21, dtype=np.float32)
    tilesat.optimize(program()).compile()  # imports
    text, x = program(weights.tobytes().hex()), np.zeros_like(weights)
    tracemalloc.start()
    kernel = tilesat.optimize(text).compile()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 2 * weights.nbytes
    assert np.array_equal(kernel(x), 2 * weights)


def test_a_long_string_that_is_no_constant_stays_text():
    others = f'note = "0x{DIGITS}", eighth = dense<"0x{DIGITS}"> : tensor<20000xf8E5M2>'
    text = program().replace("xf32> {\n", f"xf32> attributes {{{others}}} {{\n")
    module = parse(f'// "0x{DIGITS}"\n{text}')
    assert to_text(module).count(DIGITS) == 4
    assert all(np.array_equal(to_array(value), WEIGHTS) for value in constants(module))


def test_an_error_after_a_constant_has_its_column():
    line = f'arith.constant dense<"0x{DIGITS}"> : tensor<5000xoops>'
    with pytest.raises(InputError, match=f"<input>:1:{line.index('oops') + 1}: "):
        parse(line)


def test_constants_have_a_limit_of_their_own(monkeypatch):
    monkeypatch.setattr(reading, "MAX_CHARACTERS", 1000)
    assert len(constants(parse(program()))) == 2
    monkeypatch.setattr(hex_literals, "MAX_CONSTANT_BYTES", 30_000)
    with pytest.raises(InputError, match="<input>:9: the constants may take at most 30,000 bytes"):
        parse(program())


ARRAYS = [
    (WEIGHTS.reshape(50, 100), f32),
    (WEIGHTS.reshape(50, 100).T, f32),
    (WEIGHTS[:6].reshape(2, 3), f32),
    (np.broadcast_to(np.float32(-0.0), (300, 300)), f32),
    (np.array(1.5, np.float32), f32),
    (WEIGHTS.view(np.uint16), bf16),
    (WEIGHTS.view(np.int8), i8),
    (WEIGHTS > 0.5, i1),
]


def module_of(array, element):
    type = TensorType(element, array.shape)
    module = parse(f"arith.constant dense_resource<w> : {type}")
    next(iter(module.ops)).properties["value"] = from_array(array, type)
    return module


@pytest.mark.parametrize(("array", "element"), ARRAYS)
def test_an_array_prints_as_its_bits(array, element):
    [value] = constants(parse(to_text(module_of(array, element))))
    assert to_array(value).tobytes() == array.tobytes()


@pytest.mark.llvm
def test_mlir_opt_reads_arrays_as_the_same_bits():
    for array, element in ARRAYS:
        [value] = constants(parse(generic(to_text(module_of(array, element)))))
        assert to_array(value).tobytes() == array.tobytes()


def test_an_array_is_wrapped_without_a_copy():
    assert np.shares_memory(to_array(from_array(WEIGHTS, TensorType(f32, [5000]))), WEIGHTS)
    with pytest.raises(ValueError, match="float64"):
        from_array(WEIGHTS.astype(float), TensorType(f32, [5000]))


def test_a_kernel_that_stores_to_a_global_has_its_own_copy():
    text = f"""
    memref.global "private" @g : memref<5000xf32> = dense<"0x{DIGITS}">
    func.func @f(%i: index) -> f32 {{
      %g = memref.get_global @g : memref<5000xf32>
      %old = memref.load %g[%i] : memref<5000xf32>
      %new = arith.addf %old, %old : f32
      memref.store %new, %g[%i] : memref<5000xf32>
      return %old : f32
    }}"""
    best = tilesat.optimize(text)
    one, other = best.compile(), best.compile()
    assert [one(7), one(7), other(7)] == [WEIGHTS[7], 2 * WEIGHTS[7], WEIGHTS[7]]
    assert DIGITS in best.mlir


def test_llvm_text_holds_its_constants():
    text = llvm_text(parse(program()), Options())
    assert "external" not in text
    assert len(text) > WEIGHTS.nbytes


def test_a_page_leaves_the_weights_out(tmp_path):
    (tmp_path / "model.mlir").write_text(program())
    cli("explain", tmp_path / "model.mlir", "-o", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "__elided__" in page
    assert DIGITS[:40] not in page
