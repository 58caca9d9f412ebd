"""Optimizing a program in each of its forms, and running it before and after."""

import json
import re
from dataclasses import replace
from functools import lru_cache
from itertools import chain
from math import prod

import numpy as np

import tilesat
from tests.native.support import as_tuple, build, same_bits
from tests.support import mlir_run
from tilesat.api.source import Source
from tilesat.api.values import check_options
from tilesat.ir.reading import read


@lru_cache(4)
def _unoptimized(text):
    return build(text, "f")


def small_caches(folder):
    """A target on which arrays of a few hundred elements are worth fusing."""
    path = folder / "small-caches.json"
    caches = [{"size": 1024}, {"size": 2048}, {"size": 8192}]
    path.write_text(json.dumps({"format": 1, "base": "avx2", "caches": caches}))
    return str(path)


def variants(space):
    """The cheapest candidate, and one for each other choice of each `fuse` and `raise` knob."""
    best = space.best()
    pins = [
        (knob, choice)
        for knob, choices in space.knobs.items()
        for choice in choices
        if knob.endswith((".fuse", ".raise")) and choice != best.config[knob]
    ]
    return {"best": best} | {
        f"{knob}={choice}": space.best({knob: choice}) for knob, choice in pins
    }


def fusions(text, **options):
    """Every way to fuse that is on offer, in one string."""
    knobs = tilesat.explore(text, **options).knobs
    offered = (choices for name, choices in knobs.items() if name.endswith(".fuse"))
    return " ".join(choice for choices in offered for choice in choices if choice != "none")


def traced(text, pins=None, **options):
    """As `tilesat.optimize`, with the rule of each node recorded, as for `explain`."""
    checked = replace(check_options(**options), trace=True)
    return tilesat.Space(Source.of(text, checked), checked, pins).best()


def rules_behind(candidate):
    return {rule for each in candidate.report["decisions"] for rule in each.get("rules", ())}


def arguments_for(text, seed=0, dynamic=(37,), indices=()):
    """Random arguments of @f. Axis n of a dynamic shape has the length dynamic[n]."""
    rng, indices, arguments = np.random.default_rng(seed), list(indices), []
    for parameter in _unoptimized(text).parameters:
        shape = [size if size is not None else dynamic[n] for n, size in enumerate(parameter.shape)]
        if parameter.kind == "scalar" and parameter.dtype == np.int64:
            arguments.append(indices.pop(0))
        elif np.dtype(parameter.dtype).kind == "f":
            arguments.append(rng.standard_normal(shape).astype(parameter.dtype)[()])
        else:
            arguments.append(rng.integers(-9, 10, shape).astype(parameter.dtype)[()])
    return arguments


def outcome(kernel, arguments):
    """The results of a call on copies of the arguments, then those copies."""
    copies = {id(a): a.copy() for a in arguments if isinstance(a, np.ndarray)}
    own = [copies.get(id(argument), argument) for argument in arguments]
    return [*as_tuple(kernel(*own)), *copies.values()]


def assert_same(text, candidates, *calls):
    """Each candidate verifies and, as native code, computes the same bits as the input."""
    before = _unoptimized(text)
    for label, candidate in candidates.items():
        read(candidate.mlir)
        after = candidate.compile("f")
        for arguments in calls:
            pairs = zip(outcome(before, arguments), outcome(after, arguments), strict=True)
            assert all(same_bits(*pair) for pair in pairs), f"{label} of\n{text}"


def assert_same_on_llvm(text, candidate, *calls):
    before, after = (mlir_run.Kernel(t, "f", checks=True, opt=0) for t in (text, candidate.mlir))
    for arguments in calls:
        want, got = (chain(*kernel.run(arguments)) for kernel in (before, after))
        assert all(same_bits(*pair) for pair in zip(want, got, strict=True))


def generic(result, ins, outs, body, kinds="pp"):
    """One linalg.generic. An operand is (name, type, indices); the body names them %x0, %x1, …"""
    dims = ", ".join("ijkl"[: len(kinds)])
    maps = ", ".join(f"affine_map<({dims}) -> ({indices})>" for *_, indices in ins + outs)
    iterators = json.dumps([{"p": "parallel", "r": "reduction"}[kind] for kind in kinds])
    elements = [re.search(r"([fi]\d+)(>|,|$)", kind)[1] for _, kind, _ in ins + outs]
    block = ", ".join(f"%x{n}: {element}" for n, element in enumerate(elements))

    def group(word, operands):
        names, types = (", ".join(operand[n] for operand in operands) for n in (0, 1))
        return f"{word}({names} : {types})" if operands else ""

    types = ", ".join(kind for _, kind, _ in outs)
    return (
        f"{f'{result} = ' if result else ''}linalg.generic "
        f"{{indexing_maps = [{maps}], iterator_types = {iterators}}} "
        f"{group('ins', ins)} {group('outs', outs)} {{\n^bb0({block}):\n{body}\n}}"
        f"{f' -> ({types})' if result else ''}\n"
    )


def largest_allocation(candidate):
    """In bytes, for elements of four bytes or of one."""
    found = re.findall(r"memref\.alloc\(\).*?: memref<([\dx]+)x(\w+)>", candidate.mlir)
    return max(prod(map(int, n.split("x"))) * (1 if e == "i8" else 4) for n, e in found)
