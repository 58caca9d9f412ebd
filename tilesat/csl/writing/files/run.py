#!/usr/bin/env cs_python
"""Runs the compiled program, and checks its results against NumPy. Written by tilesat.

    cs_python run.py --name out [--cmaddr IP:PORT] [--arg VALUE ...] [--save result.npz]

program.json, beside this file, describes the program's parameters and holds its source for the
check. This file needs only NumPy and the Cerebras SDK.
"""

from __future__ import annotations

import argparse
import importlib
import itertools
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
TOLERANCE = {"float32": 1e-4, "float16": 5e-2}
"""Of a value's own size, plus that of a typical one. It allows for fast_math and the hardware."""

_FUNCTIONS: dict[str, Any] = {
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "fma": lambda x, y, z: np.multiply(x, y, dtype=np.float64) + z,
    "ult": lambda x, y: ~(x >= y),
    "ule": lambda x, y: ~(x > y),
    "ugt": lambda x, y: ~(x <= y),
    "uge": lambda x, y: ~(x < y),
}
"""The ops that NumPy has no name for."""


def launch(runner: Any, sdk: Any, program: Any, arguments: list[Any]) -> list[Any]:
    """Copy the arguments in, run the program, and give its results. Fields are updated in place."""
    constants = [(entry, _constant(entry)) for entry in program.get("constants", ())]
    given = [(entry, arguments[i]) for i, entry in enumerate(program["parameters"])]
    sent = [(entry, value) for entry, value in given + constants if entry["symbol"]]
    results = [(e, np.zeros(e["shape"], e["dtype"])) for e in program.get("results", ())]
    updated = [(e, value) for e, value in sent if e["written"] and e["kind"] != "tensor"]
    symbols = {entry["symbol"]: runner.get_id(entry["symbol"]) for entry, _ in sent + results}

    def how(entry: Any) -> Any:
        """A 16-bit element takes the lower half of a word on the host."""
        types = sdk.MemcpyDataType
        size = types.MEMCPY_16BIT if entry["word"] == "float16" else types.MEMCPY_32BIT
        order = sdk.MemcpyOrder.ROW_MAJOR
        return {"streaming": False, "order": order, "data_type": size, "nonblock": False}

    runner.load()
    runner.run()
    try:
        for entry, value in sent:
            data = np.ascontiguousarray(_to_device(entry, value), entry["word"]).ravel()
            words = data.view(f"u{data.itemsize}").astype(np.uint32, copy=False)
            runner.memcpy_h2d(symbols[entry["symbol"]], words, *entry["pes"], **how(entry))
        runner.launch("compute", nonblock=False)
        fetched = []
        for entry, value in updated + results:
            _, _, width, height, count = entry["pes"]
            words = np.zeros(height * width * count, np.uint32)
            runner.memcpy_d2h(words, symbols[entry["symbol"]], *entry["pes"], **how(entry))
            data = words.astype(f"u{np.dtype(entry['word']).itemsize}").view(entry["word"])
            fetched.append((entry, value, data.reshape(height, width, count)))
    finally:
        runner.stop()
    for entry, value, data in fetched:
        if entry["kind"] != "timer":
            _from_device(entry, value, data)
        elif data.any():
            value[0] = _cycles(data) / program["clock_hz"]
    return [value[()] if entry["kind"] == "scalar" else value for entry, value in results]


def _constant(entry: Any) -> Any:
    return np.frombuffer(bytes.fromhex(entry["bytes"]), entry["dtype"]).reshape(entry["shape"])


def _to_device(entry: Any, value: Any) -> Any:
    """The elements of each PE, row by row."""
    _, _, width, height, count = entry["pes"]
    if "axes" in entry:
        index, is_held, _ = _blocks(entry)
        blocks = np.where(is_held, value[index], 0).reshape(height, width, -1)
        return np.pad(blocks, [(0, 0), (0, 0), (entry["offset"], 0)])
    if entry["kind"] == "field":  # its x is the PE's column, and its y the row
        return value[_slices(*entry["part"])].transpose(1, 0, 2)
    if entry["kind"] == "scalar" and count == 2:  # the low word of an int64 comes first
        return np.tile(np.array([value], "<i8").view("<i4"), height * width)
    return np.full(height * width * count, value if entry["kind"] == "scalar" else 0, entry["word"])


def _from_device(entry: Any, value: Any, data: Any) -> None:
    if "axes" in entry:
        index, _, is_own = _blocks(entry)
        points = tuple(np.broadcast_to(each, is_own.shape)[is_own] for each in index)
        elements = data[..., entry["offset"] :].reshape(is_own.shape)[is_own]
        value[points] = elements if points else elements[0]
    elif entry["kind"] == "field":
        value[_slices(*entry["part"])] = data.transpose(1, 0, 2)
    else:
        value[()] = data.ravel().view("<i8" if data.size == 2 else data.dtype)[0]


def _blocks(entry: Any) -> tuple[Any, Any, Any]:
    """For each element of each PE: its index in the array, if it has one, and if it is no halo."""
    _, _, width, height, _ = entry["pes"]
    shape = (height, width, *(axis[-1] for axis in entry["axes"]))
    y, x, *counters = np.indices(shape, sparse=True)
    index, is_held, is_own = {}, np.ones(shape, bool), np.ones(shape, bool)
    for number, (axis, per_x, per_y, low, block, _) in enumerate(entry["axes"]):
        within = counters[number] - low
        at = x * per_x + y * per_y + within
        index[axis] = at.clip(0, entry["shape"][axis] - 1)
        is_held &= index[axis] == at
        is_own &= (within >= 0) & (within < block)
    return tuple(index[axis] for axis in sorted(index)), is_held, is_own & is_held


def _cycles(words: Any) -> int:
    """The longest time that any PE measured."""
    weights = 1 << np.array([0, 16, 32], np.int64)
    return int(((words[..., 3:] @ weights - words[..., :3] @ weights) % 2**48).max())


def _slices(low: Any, high: Any) -> tuple[slice, ...]:
    return tuple(map(slice, low, high))


def evaluate(block: Any, arguments: list[Any], values: dict[int, Any], box: Any = None) -> Any:
    """Run a block of the source in NumPy. A temp is an array and the index of its first point."""
    values.update({number: arguments[i] for i, number in enumerate(block["arguments"])})
    *ops, end = block["ops"]
    for op in ops:
        results = _evaluate_op(op, [values[number] for number in op["in"]], values, box)
        values.update({number: results[i] for i, number in enumerate(op["out"])})
    return [values[number] for number in end["in"]]


def _evaluate_op(op: Any, operands: list[Any], values: dict[int, Any], box: Any) -> Any:
    name, blocks = op["op"], op["blocks"]
    if name == "arith.divsi":  # NumPy's own would go through a float
        return [(operands[0] - np.fmod(*operands)) // operands[1]]
    if "numpy" in op:
        function = _FUNCTIONS.get(op["numpy"]) or getattr(np, op["numpy"])
        return [np.asarray(function(*operands)).astype(op["dtype"])]
    if name == "arith.constant":
        return np.frombuffer(bytes.fromhex(op["bytes"]), op["dtype"])
    if name == "memref.alloc":
        return [values.get(-1 - op["out"][0], np.zeros(op["shape"], op["dtype"]))]
    if name == "memref.load":
        return [operands[0][tuple(operands[1:])]]
    if name == "linalg.index":
        return [box[op["loop"]]]
    if name == "stencil.alloc":
        return [np.zeros(op["shape"], np.float32)]
    if name == "stencil.load":
        return [(operands[0].copy(), op["low"])]
    if name == "stencil.access":
        array, low = operands[0]
        return [array[_slices(*(box + op["offset"] - low))]]
    if name == "stencil.apply":
        low, high = box = np.array(op["box"])
        return [(np.broadcast_to(evaluate(blocks[0], operands, values, box)[0], high - low), low)]
    if name == "stencil.store":
        (array, low), field = operands
        box = np.array(op["box"])
        field[_slices(*(box - op["low"]))] = array[_slices(*(box - low))]
    elif name == "tilesat.kernel":
        _evaluate_kernel(op, operands, values)
    elif name == "select":
        return [operands[1] if operands[0] else operands[2]]
    elif name == "scf.if":
        chosen = blocks[:1] if operands[0] else blocks[1:]
        return evaluate(chosen[0], [], values) if chosen else []
    elif name == "scf.for":
        carried = operands[3:]
        for index in range(*map(int, operands[:3])):
            carried = evaluate(blocks[0], [np.array(index, operands[0].dtype), *carried], values)
        return carried
    elif name == "scf.while":
        while True:
            goes_on, *carried = evaluate(blocks[0], operands, values)
            if not goes_on:
                return carried
            operands = evaluate(blocks[1], carried, values)
    return operands  # a cast


def _evaluate_kernel(op: Any, buffers: list[Any], values: dict[int, Any]) -> None:
    """Point by point along the loops whose points meet in the output, and else all at once."""
    if op["start"] is not None:
        buffers[-1][...] = values[op["start"]]
    loops, together = [np.arange(*bounds) for bounds in op["loops"]], op["together"]
    grids = np.ix_(*(loops[n] for n in together))
    choices = [
        [grids[together.index(n)]] if n in together else loop for n, loop in enumerate(loops)
    ]
    for point in itertools.product(*choices):
        indices = [
            tuple(
                form[0] + sum(c * point[n] for n, c in enumerate(form[1:]) if c) for form in forms
            )
            for forms in op["positions"]
        ]
        elements = [buffer[indices[n]] for n, buffer in enumerate(buffers)]
        counted = [point[n] - bounds[0] for n, bounds in enumerate(op["loops"])]
        (buffers[-1][indices[-1]],) = evaluate(op["blocks"][0], elements, values, counted)


def expected(program: Any, arguments: list[Any]) -> list[Any]:
    """The results by NumPy, which updates the arguments in place. Constants go in below zero."""
    constants = {-1 - entry["value"]: _constant(entry) for entry in program.get("constants", ())}
    with np.errstate(all="ignore"):
        return list(evaluate(program["source"], arguments, constants))


def make_arguments(parameters: Any, given: list[str]) -> list[Any]:
    """The arguments in order. Past those given, arrays are random and integers count up from 1."""
    if len(given) > len(parameters):
        sys.exit(f"the program takes {len(parameters)} arguments, not {len(given)}")
    random = np.random.default_rng(0)
    arguments: list[Any] = []
    integers = 0
    for index, parameter in enumerate(parameters):
        text = given[index] if index < len(given) else "-"
        dtype, shape = np.dtype(parameter["dtype"]), tuple(n or 1 for n in parameter["shape"])
        if text != "-":
            value = _read_argument(index, text, dtype, shape)
        elif parameter["kind"] in ("field", "tensor"):
            value = random.standard_normal(shape).astype(dtype)
        elif parameter["kind"] == "timer":
            value = np.zeros(shape, dtype)
        else:
            integers += dtype.kind == "i"
            value = np.array(0.5 if dtype.kind == "f" else integers, dtype)
            print(f"argument {index} is {value}")
        arguments.append(value)
    return arguments


def _read_argument(index: int, text: str, dtype: Any, shape: tuple[int, ...]) -> Any:
    try:
        value = np.load(text) if shape else np.array(json.loads(text))
        if value.shape != shape:
            raise ValueError(f"its shape is {value.shape}, not {shape}")
        if dtype.kind == "i" and not shape and value != value.astype(dtype):
            raise ValueError("it does not fit")
        return value.astype(dtype, casting="same_kind")
    except (OSError, ValueError, TypeError, OverflowError) as error:
        sys.exit(
            f"argument {index}, {text}, is no {dtype} {'array' if shape else 'number'}: {error}"
        )


def agrees(got: Any, wanted: Any, before: Any) -> bool:
    written = np.abs(wanted[np.isfinite(wanted) & (wanted != before) & (wanted != 0)])
    typical = np.quantile(written.astype(float), 0.25) if written.size else 0
    tolerance = TOLERANCE.get(str(wanted.dtype), 0)
    return bool(np.allclose(got, wanted, rtol=tolerance, atol=tolerance * typical, equal_nan=True))


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the program and check its result.")
    parser.add_argument("--name", default="out", help="the folder that cslc wrote")
    parser.add_argument("--cmaddr", help="IP:PORT of a CS system; without it, the SDK simulates")
    parser.add_argument(
        "--arg",
        action="append",
        default=[],
        help="the next argument: a .npy file, a number, or - to make one up",
    )
    parser.add_argument(
        "--save", help="write the arguments as they end up, then the results, to this .npz"
    )
    parser.add_argument("--no-check", action="store_true", help="for runs too long for NumPy")
    options = parser.parse_args()

    program = json.loads(Path(__file__).with_name("program.json").read_text("utf-8"))
    if program["format"] != FORMAT:
        sys.exit("program.json is from another version of tilesat; write all files again")
    arguments = make_arguments(program["parameters"], options.arg)
    wanted = None if options.no_check else [argument.copy() for argument in arguments]
    sdk = importlib.import_module("cerebras.sdk.runtime.sdkruntimepybind")
    results = launch(sdk.SdkRuntime(options.name, cmaddr=options.cmaddr), sdk, program, arguments)
    if options.save:
        np.savez(options.save, *arguments, *results)

    kinds = [parameter["kind"] for parameter in program["parameters"]]
    for index in (index for index, kind in enumerate(kinds) if kind == "timer"):
        print(f"argument {index}: {arguments[index][0]:.3g} s at {program['clock_hz']:.3g} Hz")
    if wanted is None:
        return 0
    before = [argument.copy() for argument in wanted]
    right = [np.asarray(result) for result in expected(program, wanted)]
    fields = [index for index, kind in enumerate(kinds) if kind == "field"]
    wrong = {
        "arguments": [i for i in fields if not agrees(arguments[i], wanted[i], before[i])],
        "results": [i for i, result in enumerate(results) if not agrees(result, right[i], 0)],
    }
    listed = " and ".join(f"{name} {indices}" for name, indices in wrong.items() if indices)
    print(f"FAILED: {listed} differ from NumPy's result" if listed else "SUCCESS!")
    return 1 if listed else 0


if __name__ == "__main__":
    sys.exit(main())
