"""Modelled cycles and bytes of stencils on the WSE, beside xDSL's pipeline and published figures.

    python -m benchmarks.stencils [--target wse3] [--artifact FOLDER] [--only PART ...]

FOLDER is a checkout of xdslproject/wse-stencil, whose five benchmarks are then measured too.
xDSL's pipeline needs mlir-opt 22. Nothing here runs on hardware: cycles are the simulator's.
"""

import argparse
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
from rich.console import Console
from rich.table import Table
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerAttr
from xdsl.rewriter import InsertPoint, Rewriter

import tilesat
from benchmarks.stencils_xdsl import xdsl_figures
from tests.support.stencil_reference import assert_close, assert_same_bits, evaluate
from tilesat.csl import simulator
from tilesat.ir.printing import to_text
from tilesat.ir.reading import parse

FOLDER = Path(__file__).parent / "stencils"
ARTIFACT = {
    "Jacobian": ("loop-kernel-large.mlir", 900, 1),
    "Diffusion": ("diffusion-large.mlir",),
    "Acoustic": ("acoustic-large.mlir",),
    "Seismic": ("25-point-stencil-large.mlir", 450, 4),
    "UVBKE": ("uvbke-large.mlir",),
}
"""Each file, and for a template the z and the halo that the artifact's driver gives it."""
PUBLISHED = {100: 7341, 200: 13713, 300: 20159, 400: 26540, 500: 32591, 700: 45172, 1000: 64195}
"""Cycles a step, by z, of the 25-point kernel on a WSE-2: arXiv 2204.03775, table III."""
STORE = re.compile(r"<\[0, 0, 0\], \[(\d+), (\d+), (\d+)\]>")
FIELD = re.compile(r"\[(-\d+),(\d+)\]x\[(-\d+),(\d+)\]x\[(-\d+),(\d+)\]")


def artifact_program(folder, file, depth=0, halo=0):
    text = (folder / file).read_text("utf-8").replace("#iter_count", "100000")
    for axis, size in zip("xyz", (750, 994, depth), strict=True):
        text = text.replace(f"#{axis}_dim_pad", str(size - halo))
        text = text.replace(f"#{axis}_dim", str(size - 2 * halo))
    return text


def resized(text, width, height, depth=None, steps=None):
    """The program on another box, with the same halos, and with that many steps in each loop."""
    old = [int(size) for size in STORE.search(text).groups()]
    new = [width, height, depth or old[2]]

    def field(match):
        ends = [int(end) for end in match.groups()]
        return "x".join(f"[{ends[2 * i]},{ends[2 * i + 1] - old[i] + new[i]}]" for i in range(3))

    module = parse(FIELD.sub(field, STORE.sub(f"<[0, 0, 0], {new}>", text)))
    for loop in [op for op in module.walk() if isinstance(op, scf.ForOp) and steps]:
        bounds = [arith.ConstantOp(IntegerAttr(n, loop.lb.type)) for n in (0, steps)]
        Rewriter.insert_op(bounds, InsertPoint.before(loop))
        loop.operands[0], loop.operands[1] = (bound.result for bound in bounds)
    return to_text(module)


def simulate(text, target, fast_math, **options):
    """Run and check the program. Returns the candidate and its kernel."""
    candidate = tilesat.optimize(text, target=target, fast_math=fast_math, **options)
    kernel, rng = candidate.compile(), np.random.default_rng(0)
    arguments = [rng.standard_normal(p.shape).astype(p.dtype) for p in kernel.parameters]
    wanted = evaluate(text, arguments, np.float64 if fast_math else np.float32)
    kernel(*arguments)
    fields = [index for index, argument in enumerate(arguments) if argument.ndim == 3]
    check = assert_close if fast_math else assert_same_bits
    check([arguments[index] for index in fields], [wanted[index] for index in fields])
    return candidate, kernel


def one_step(text, target, depth=None, **options):
    """A candidate, and the compute cycles and all cycles that a second step adds to the first."""
    figures = []
    for steps in 1, 2:
        candidate, kernel = simulate(resized(text, 2, 2, depth, steps), target, True, **options)
        figures.append(np.array([kernel.statistics.compute_cycles.max(), kernel.cycles]))
    return candidate, *(figures[1] - figures[0] * ("scf.for" in text))


def buffer_bytes(candidate):
    """All arrays of f32 that the PE program declares."""
    return 4 * sum(map(int, re.findall(r"@zeros\(\[(\d+)\]f32\)", candidate.csl["pe.csl"])))


def beside_xdsl(programs, target):
    yield "stencil", "z", "compute cycles a step", "xDSL", "buffer bytes", "xDSL"
    for name, text in programs.items():
        candidate, cycles, _ = one_step(text, target)
        theirs = xdsl_figures(resized(text, 4, 4), (4, 4), target) or ("fails", "fails")
        depth = STORE.search(text)[3]
        yield name, depth, cycles, theirs[0], buffer_bytes(candidate), theirs[1]


def beside_published(programs, _):
    yield "25-point on wse2, z", "cycles a step by hops", "by multicast", "published, measured"
    for depth, published in PUBLISHED.items():
        cycles = (
            one_step(programs["wave25"], "wse2", depth, pins={"exchange": way})[2]
            for way in ("hops", "multicast")
        )
        yield depth, *cycles, published


def at_full_size(programs, target):
    yield "stencil", "shrunk, against NumPy", "PEs", "compile seconds", "bytes a PE"
    for name in filter(programs.__contains__, ARTIFACT):
        text = programs[name]
        for fast_math in False, True:
            simulate(resized(text, 4, 3, 12, 3), target, fast_math)
        start = time.process_time()
        files = tilesat.optimize(text, target=target, fast_math=True).csl
        seconds = time.process_time() - start
        checked = simulator.check(files, target)
        yield name, "agrees", f"{checked.width}×{checked.height}", f"{seconds:.2f}", checked.bytes


def simulator_speed(programs, target):
    yield "16×16×64, ten steps", "seconds to compile and simulate"
    for name in "heat7", "wave25":
        start = time.process_time()
        simulate(resized(programs[name], 16, 16, 64, 10), target, True)
        yield name, f"{time.process_time() - start:.1f}"


PARTS = {
    "xdsl": beside_xdsl,
    "published": beside_published,
    "full-size": at_full_size,
    "speed": simulator_speed,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", choices=("wse2", "wse3"), default="wse3")
    parser.add_argument("--artifact", type=Path, help="a checkout of xdslproject/wse-stencil")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    programs = {path.stem: path.read_text("utf-8") for path in sorted(FOLDER.glob("*.mlir"))}
    try:
        for name, entry in ARTIFACT.items() if options.artifact else ():
            programs[name] = artifact_program(options.artifact, *entry)
    except OSError as error:
        sys.exit(f"{error.filename}: {error.strerror}; --artifact takes a checkout of wse-stencil")
    for part in options.only:
        head, *rows = ([*map(str, row)] for row in PARTS[part](programs, options.target))
        table = Table(*head)
        for row in rows:
            table.add_row(*row)
        if options.json:
            print(json.dumps({"part": part, "head": head, "rows": rows}))
        elif rows:
            Console().print(table)


if __name__ == "__main__":
    main()
