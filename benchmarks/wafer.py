"""Products and stencils on a grid of PEs, beside Cerebras's examples and published timings.

    python -m benchmarks.wafer [--target wse3] [--examples FOLDER] [--only PART ...]

FOLDER is a checkout of Cerebras/sdk-examples. Nothing here runs on hardware: cycles are modelled by
our simulator, for Cerebras's programs as for ours.
"""

import argparse
import json
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
from rich.console import Console
from rich.table import Table

import tilesat
from benchmarks.stencils import PUBLISHED
from tests.support.published_timings import MATRIX_VECTOR, SINGLE_OPS, matrix_vector, single_op
from tests.support.stencil_programs import time_loop
from tests.support.wafer_programs import product_of
from tilesat.csl import simulator
from tilesat.targets.wse import MACHINES

HEAT = "0.125 * (u[0, 0, 0] + u[-1, 0, 0] + u[1, 0, 0] + u[0, -1, 0] + u[0, 1, 0] + u[0, 0, 1])"
STAR = " + ".join(
    f"0.{d} * (u[{d}, 0, 0] + u[-{d}, 0, 0] + u[0, {d}, 0] + u[0, -{d}, 0])" for d in (1, 2)
)


def matvec(rows, columns):
    return product_of("ik,k->i", {"i": rows, "k": columns}).text


def matmul(rows, inner, columns):
    return product_of("ik,kj->ij", {"i": rows, "k": inner, "j": columns}).text


def simulated(candidate):
    kernel = candidate.compile()
    kernel(*(np.ones(p.shape, p.dtype)[()] for p in kernel.parameters))
    return kernel.cycles


def ranking(options):
    yield "program", "candidates", "first choice", "best", "ratio", "median error of the model"
    programs = {
        "matvec 250×384 on 4×4": (matvec(250, 384), (4, 4)),
        "matvec 96×80 on 8×8": (matvec(96, 80), (8, 8)),
        "matmul 48×56×40 on 4×4": (matmul(48, 56, 40), (4, 4)),
        "stencil 22×18×24 on 4×4": (time_loop(HEAT, (22, 18, 24), steps=3), (4, 4)),
        "stencil 2×2×60 in columns": (time_loop(STAR, (2, 2, 60), halo=2), None),
    }
    for name, (text, grid) in programs.items():
        top = tilesat.explore(text, target=options.target, grid=grid, fast_math=True).top(50)
        cycles = np.array(list(map(simulated, top)))
        error = np.median(abs(np.array([candidate.cost for candidate in top]) / cycles - 1))
        yield (
            name,
            len(top),
            cycles[0],
            cycles.min(),
            f"{cycles[0] / cycles.min():.3f}",
            f"{error:.1%}",
        )


def run_example(folder, target, params, entry, *arguments):
    """All the cycles of one launch on arrays of zeros, and those of DSD operations on memory."""
    files = {path.name: path.read_text("utf-8") for path in folder.glob("*.csl")}
    runtime = simulator.load(files, target, params)
    runtime.load()
    runtime.run()
    runtime.launch(entry, *arguments)
    return int(runtime.statistics().cycles.max()), int(runtime.statistics().compute_cycles.max())


def beside_examples(options):
    """Also with our arrays pinned to start and end where the example has them."""
    yield (
        "product",
        "PEs",
        "Cerebras's example",
        "its arithmetic alone",
        "ours",
        "ours, placed as the example",
    )
    if not options.examples:
        return

    def ours(text, side, pins):
        settings = {"target": options.target, "grid": (side, side), "fast_math": True}
        space = tilesat.explore(text, **settings)
        return simulated(space.best()), simulated(
            space.best({"grid.x": side, "grid.y": side, **pins})
        )

    folder = options.examples / "benchmarks"
    for rows, columns, side in (32, 16, 4), (256, 384, 4), (512, 512, 8):
        params = {"kernel_rows": side, "kernel_cols": side}
        params |= {"matrix_rows": rows, "matrix_cols": columns}
        theirs = run_example(folder / "gemv-collectives_2d", options.target, params, "main")
        pins = {"a0.layout": "d1,d0:d0", "a1.layout": "first,first", "v3.layout": "first,first"}
        yield (
            f"{rows}×{columns} by a vector",
            f"{side}×{side}",
            *theirs,
            *ours(matvec(rows, columns), side, pins),
        )
    for block, side in (14, 4), (40, 4), (8, 8):
        params, size = {"P": side, "Mt": block, "Kt": block, "Nt": block}, block * side
        theirs = run_example(folder / "gemm-collectives_2d", options.target, params, "main")
        pins = {f"{name}.layout": "d1,d0:d0" for name in ("a0", "a1", "v3")}
        yield (
            f"{size}×{size}×{size}",
            f"{side}×{side}",
            *theirs,
            *ours(matmul(size, size, size), side, pins),
        )


def beside_published(options):
    yield "what", "modelled", "published", "off by"

    def row(name, modelled, published):
        return name, modelled, published, f"{modelled / published - 1:+.0%}"

    for (target, op), published in SINGLE_OPS.items():
        yield row(f"@{op} on 1,024 elements, {target}", single_op(target, op), published)
    for (form, size), published in MATRIX_VECTOR.items():
        yield row(f"{size}×{size} by a vector, {form}", matrix_vector(form, size), published)
    for depth, published in PUBLISHED.items() if options.examples else ():
        params = {"width": 10, "height": 10, "zDim": depth, "sourceLength": 1, "dx": 20}
        params |= {"srcX": 0, "srcY": 0, "srcZ": 0}
        folder = options.examples / "benchmarks" / "25-pt-stencil"
        # By our estimate the example takes more than 48 KB from z = 700 on.
        with patch.dict(MACHINES, wse2=replace(MACHINES["wse2"], memory_bytes=2**16)):
            few, more = (
                run_example(folder, "wse2", params, "f_activate_comp", n)[0] for n in (2, 4)
            )
        yield row(
            f"Cerebras's 25-point kernel, a step at z = {depth}", (more - few) // 2, published
        )


def whole_wafer(_):
    yield "product on wse2", "PEs", "seconds to choose and write", "modelled cycles"
    programs = {
        "60000×79520 by a vector": matvec(60000, 79520),
        "29820×29820×30000": matmul(29820, 29820, 30000),
    }
    for name, text in programs.items():
        start = time.perf_counter()
        best = tilesat.explore(text, target="wse2", fast_math=True).best()
        files = best.csl
        seconds = time.perf_counter() - start
        checked = simulator.check(files, "wse2")
        yield name, f"{checked.width}×{checked.height}", f"{seconds:.1f}", f"{best.cost:,.0f}"


PARTS = {
    "ranking": ranking,
    "examples": beside_examples,
    "published": beside_published,
    "whole-wafer": whole_wafer,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", choices=("wse2", "wse3"), default="wse3")
    parser.add_argument("--examples", type=Path, help="a checkout of Cerebras/sdk-examples")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    if options.examples and not (options.examples / "benchmarks").is_dir():
        parser.error("--examples takes a checkout of Cerebras/sdk-examples")
    for part in options.only:
        head, *rows = ([*map(str, row)] for row in PARTS[part](options))
        table = Table(*head)
        for row in rows:
            table.add_row(*row)
        if options.json:
            print(json.dumps({"part": part, "head": head, "rows": rows}))
        elif rows:
            Console().print(table)


if __name__ == "__main__":
    main()
