"""A program of many calls to a few kernels, on views of one arena."""

import re
import resource

import numpy as np

from tests.native.support import build
from tilesat.ir.reading import read
from tilesat.native import jit
from tilesat.native.kernel import llvm_text
from tilesat.options import Options

ROW = "memref<65536xf32>"


def layers(count, arena=1 << 20, attributes="attributes {no_inline}"):
    """Adds 1 to its argument `count + 2` times, through views that are spread over the arena."""
    step, bytes = (arena - (1 << 18)) // count // 64 * 64, f"memref<{arena}xi8>"
    offsets = [n * step if step >= 1 << 18 else (n % 2) << 18 for n in range(count + 1)]
    views = "\n".join(
        f"%at{n} = arith.constant {offset} : index\n"
        f"%v{n} = memref.view %arena[%at{n}][] : {bytes} to {ROW}\n"
        f"call @layer({f'%v{n - 1}' if n else '%x'}, %v{n}) : ({ROW}, {ROW}) -> ()"
        for n, offset in enumerate(offsets)
    )
    return f"""
    func.func private @layer(%a: {ROW} {{llvm.noalias}}, %b: {ROW} {{llvm.noalias}}) {attributes} {{
      %one = arith.constant 1.0 : f32
      linalg.map ins(%a : {ROW}) outs(%b : {ROW}) (%v: f32, %old: f32) {{
        %sum = arith.addf %v, %one : f32
        linalg.yield %sum : f32
      }}
      return
    }}
    func.func @f(%x: {ROW}) {{
      %arena = memref.alloc() : {bytes}
      {views}
      call @layer(%v{count}, %x) : ({ROW}, {ROW}) -> ()
      return
    }}"""


def test_a_kernel_is_compiled_once_and_its_calls_count_no_references():
    text = llvm_text(read(layers(30)), Options())
    assert len(re.findall(r"call .*@func.layer", text)) == 32
    assert len(re.findall(r"ptr noalias", re.search("define.*@func.layer.*", text)[0])) == 2
    assert "tilesat_retain" not in text
    assert "@func.layer" not in llvm_text(read(layers(2, attributes="")), Options())


def test_calls_on_an_arena_compute_and_free_it():
    x, before = np.arange(65536, dtype=np.float32), jit.usage().live
    build(layers(30))(x)
    assert np.array_equal(x, np.arange(65536) + 32)
    assert jit.usage().live == before


def test_a_huge_arena_keeps_its_pages_between_calls():
    kernel, x = build(layers(20, arena=600 << 20)), np.zeros(65536, np.float32)
    kernel(x)
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(20):
        kernel(x)
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 100
    assert x[0] == 21 * 22
