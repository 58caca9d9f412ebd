"""What each cost constant adds to some price. `python -m tests.targets.effects` records it anew.

A constant's effect is the change in a probe's price when the constant is cut to two thirds.
"""

import json
import tempfile
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from pathlib import Path

import tilesat
from tests.support.command import ROOT, matmul
from tests.support.structured_ops import COPY, SUM, einsum
from tilesat.calibration import measurements
from tilesat.calibration.problems import Problem
from tilesat.calibration.repricing import Repricer
from tilesat.extract.nests.search import Schedules
from tilesat.options import Options
from tilesat.targets.costs import Costs
from tilesat.targets.cpu import UNFITTED

RECORDED = Path(__file__).with_name("effects.json")
TOLERANCE, LARGE = 2, 8  # factors
TARGET = replace(UNFITTED["avx512"], masks=False)
LOOP = """func.func @f(%n: index, %x: f32) -> f32 {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%a = %x) -> f32 {
    %b = math.sqrt %a : f32
    scf.yield %b : f32
  }
  return %r : f32
}"""
FORALL = """func.func @f(%n: index, %a: memref<?xindex>) {
  scf.forall (%i) in (%n) { memref.store %i, %a[%i] : memref<?xindex> }
  return
}"""
TRIANGLE = """func.func @f(%a: memref<200x200xf64>, %c: memref<200x200xf64>) {
  affine.for %i = 0 to 200 { affine.for %j = 0 to affine_map<(i) -> (i + 1)>(%i) {
    affine.for %k = 0 to 200 {
      %x = affine.load %a[%i, %k] : memref<200x200xf64>
      %y = affine.load %a[%j, %k] : memref<200x200xf64>
      %z = affine.load %c[%i, %j] : memref<200x200xf64>
      %p = arith.mulf %x, %y : f64
      %s = arith.addf %z, %p : f64
      affine.store %s, %c[%i, %j] : memref<200x200xf64>
  }}}
  return
}"""
DENSE = (ROOT / "tests/released/programs/dense_layer.mlir").read_text()
DEEP = DENSE.replace("256x32x", "256x1440x").replace("32x512x", "1440x512x")


@cache
def repricer(line, *configs):
    problem = Problem(line)
    data = measurements.read(ROOT / "benchmarks/measurements/avx512.jsonl").batches
    measured = [config for batch in data if batch.problem.line == line for config in batch.configs]
    listed = [{"registers": name} for name in configs] or measured[:20]
    return Repricer(problem.kernel(TARGET), TARGET, listed)


def schedules(line, configs, costs):
    return float(repricer(line, *configs).cycles(replace(TARGET, costs=costs)).sum())


@contextmanager
def target_file(costs):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "target.json")
        path.write_text(json.dumps(replace(TARGET, costs=costs).to_json()))
        yield str(path)


def program(text, options, costs):
    with target_file(costs) as path:
        return tilesat.optimize(text, target=path, noalias=True, **options).cost


def after_another_kernel(costs):
    kernel = Problem("i,j;j->i,j i=300 j=250 f32").kernel(TARGET)
    with target_file(costs) as path:
        search = Schedules(replace(kernel, threads=2, is_awake=True), Options(target=path))
        return search.best({"parallel": "d0"}).cost


PROBES = {
    "product": partial(schedules, "m,k;k,n->m,n m=700 n=900 k=500 f32", ()),
    "shallow product": partial(schedules, "m,k;k,n->m,n m=1200 n=1500 k=32 f32", ()),
    "one row": partial(schedules, "k;k,n->n n=4096 k=1024 f32", ()),
    "transpose": partial(schedules, "j,i->i,j i=2048 j=2048 f32", ()),
    "odd transpose": partial(schedules, "j,i->i,j i=2200 j=3400 f32", ()),
    "depthwise": partial(schedules, "y+r,x+s,c;r,s,c->y,x,c y=56 x=56 c=128 r=3 s=3 f32", ()),
    "short sums": partial(schedules, "i,j->i i=600 j=40 f32", ("scalar",)),
    "sums left alone": partial(schedules, "i,j->i i=600 j=200 f32", ("untouched",)),
    "copy left alone": partial(schedules, "i,j;j->i,j i=300 j=250 f32", ("untouched",)),
    "nearly huge": partial(schedules, "j,i->i,j i=8192 j=96 f32", ("d0:16,d1:16v",)),
    "forall": partial(program, FORALL, {}),
    "triangle": partial(program, TRIANGLE, {"fast_math": True}),
    "loop": partial(program, LOOP, {}),
    "forced tiles": partial(program, matmul(), {"tile": (4, 4)}),
    "threads": partial(program, einsum("i->i", COPY, i=2**24).text, {"threads": 2}),
    "dynamic sums": partial(program, einsum("i,j->i", SUM, dynamic="ij", i=9, j=9).text, {}),
    "fused": partial(program, DENSE, {"pins": {"matmul.fuse": "relu@d0:8"}}),
    "large weights": partial(program, DEEP, {"pins": {"matmul.fuse": "relu@d0:8"}}),
    "threads that are awake": after_another_kernel,
}


@cache
def price(probe, name=None, value=None):
    return PROBES[probe](Costs(**{name: value} if name else {}))


def effect(probe, name, factor=1):
    usual = getattr(Costs(), name)
    value, less = (type(usual)(usual * share) for share in (factor, factor * 2 / 3))
    return (price(probe) if factor == 1 else price(probe, name, value)) - price(probe, name, less)


def agrees(found, recorded):
    return 1 / TOLERANCE < found / recorded < TOLERANCE


def telling_probe(field):
    """One on which the constant has an effect, and another one if it is much larger or smaller."""
    largest = min(LARGE, (field.metadata["most"] or float("inf")) / field.default)
    for probe in PROBES:
        usual = effect(probe, field.name)
        factors = (1 / LARGE, *[largest] * (largest == LARGE))
        if abs(usual) > 1e-9 * price(probe) and not any(
            agrees(effect(probe, field.name, factor), usual) for factor in factors
        ):
            return probe, float(f"{usual:.3g}")
    return print(f"no probe tells of {field.name}; add one")


if __name__ == "__main__":
    lines = [f'  "{field.name}": {json.dumps(telling_probe(field))}' for field in fields(Costs)]
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
