"""Time whole networks beside PyTorch, ONNX Runtime and OpenVINO, and check each result.

    pip install -e '.[torch]' transformers onnx onnxscript onnxruntime openvino
    python -m benchmarks.networks FOLDER [NAME ...] [--threads 1] [--rounds 5]

A model that FOLDER lacks is exported into it first, and pretrained ones are downloaded. All of them
take 5 GB. tilesat runs with `fast_math`, from its cost model alone, and with its cache off.
"""

import argparse
import os
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

import tilesat
from benchmarks.kernels import check, take_turns

NAMES = "mlp_1 mlp_64 resnet18 resnet50 mobilenet_v2 minilm distilgpt2 smollm2".split()  # noqa: SIM905


def in_torch(stem, threads):
    import torch

    torch.set_num_threads(threads)
    module = torch.export.load(stem.with_suffix(".pt2")).module()
    return torch.no_grad()(lambda x: module.forward(torch.from_numpy(x)).numpy())


def in_onnxruntime(stem, threads):
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(stem.with_suffix(".onnx"), settings)
    (name,) = (each.name for each in session.get_inputs())
    return lambda x: session.run(None, {name: x})[0]


def in_openvino(stem, threads):
    sys.modules["openvino_telemetry"] = None  # or importing it would send a report
    import openvino

    settings = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    model = openvino.compile_model(stem.with_suffix(".onnx"), "CPU", settings)
    return lambda x: model(x, share_inputs=True, share_outputs=True)[0]


PEERS = {"PyTorch": in_torch, "ONNX Runtime": in_onnxruntime, "OpenVINO": in_openvino}


def export(name, folder):
    from benchmarks import networks_models

    networks_models.export(name, folder)


def measure(stem, threads, rounds):
    """Each contender's seconds; and tilesat's seconds and megabytes from text to a callable."""
    start = time.process_time()
    kernel = tilesat.optimize(stem.with_suffix(".mlir"), fast_math=True, threads=threads).compile()
    usage = time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    saved = np.load(stem.with_suffix(".npz"))
    x, calls = saved["x"], {}
    functions = {"tilesat": kernel} | {who: load(stem, threads) for who, load in PEERS.items()}
    for who, function in functions.items():
        check([function(x)], [saved["y"]], f"{stem.name}: {who}")
        calls[who] = lambda function=function: function(x)
    return take_turns(calls, rounds, time.perf_counter), *usage


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    given, ratios = parser.parse_args(), []
    os.environ["TILESAT_CACHE"] = "off"
    given.folder.mkdir(parents=True, exist_ok=True)
    print(f"| Network | tilesat | {' | '.join(PEERS)} | × best peer | Compile, s | Peak, MB |")
    print("|---" * 8 + "|")
    for name in given.names or NAMES:
        if not (given.folder / f"{name}.npz").exists():
            apart(export, name, given.folder)
        times, seconds, megabytes = apart(measure, given.folder / name, given.threads, given.rounds)
        ratios.append(min(times[peer] for peer in PEERS) / times["tilesat"])
        cells = " | ".join(f"{float(f'{1e3 * each:.3g}'):g}" for each in times.values())
        print(
            f"| {name} | {cells} | {ratios[-1]:.2f} | {seconds:.1f} | {megabytes:.0f} |", flush=True
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}× the best peer.")


if __name__ == "__main__":
    main()
