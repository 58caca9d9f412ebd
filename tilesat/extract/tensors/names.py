"""What knobs and reports call each op's kernel."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilesat.analysis.effects import Effect, effect, is_pure
from tilesat.egraph.tensors.loops import LoopOp
from tilesat.egraph.tensors.regions import Survey, function_of
from tilesat.egraph.tensors.stages import Stage
from tilesat.ir.location import where

_HELPER = re.compile(r"(_box\d+)?(_(init|part)\d*)?$")


def place_of(op: Operation) -> str:
    return " ".join(filter(None, (where(op), op.name)))


def owner_of(name: str) -> str:
    """The op that a kernel such as `matmul_init`, `matmul_part2` or `nest_box1` works for."""
    return _HELPER.sub("", name)


def stage_names(module: ModuleOp, survey: Survey) -> dict[Stage, str]:
    """`matmul` where that is enough; else `layer.matmul`, `matmul_2` or `layer.matmul_2`."""
    blocks = dict.fromkeys(cast(Block, region.ops[0].parent) for region in survey.regions)
    named = {op for block in blocks for op in _worth_a_name(block, survey)}
    ops = [op for op in module.walk() if op in named] if named else []
    stems = {
        s: (_plain(function_of(op).sym_name.data), _stem(op))
        for op in ops
        for s in survey.stages[op]
    }
    functions: defaultdict[str, set[str]] = defaultdict(set)
    for function, stem in stems.values():
        functions[stem].add(function)
    totals, seen = Counter(stems.values()), Counter[tuple[str, str]]()
    names = {}
    for stage, (function, stem) in stems.items():
        seen[function, stem] += 1
        prefix = f"{function}." if len(functions[stem]) > 1 else ""
        suffix = f"_{seen[function, stem]}" if totals[function, stem] > 1 else ""
        names[stage] = prefix + stem + suffix
    return names


def _worth_a_name(block: Block, survey: Survey) -> Iterator[Operation]:
    """The ops of each unbroken row of structured ops, unless all of that row are tiny."""
    row: list[Operation] = []
    results: set[SSAValue] = set()
    for op in block.ops:
        if op in survey.stages:
            row.append(op)
            results.update(op.results)
        elif (
            op.regions
            or not (is_pure(op) or effect(op) is Effect.ALLOCATE)
            or results & {*op.operands}
        ):
            yield from row if any(map(survey.is_large, row)) else ()
            row, results = [], set()


def _stem(op: Operation) -> str:
    """The op's name, or for a generic that of its result. It never ends like an ordinal."""
    if isinstance(op, LoopOp):
        return "loops"
    stem = op.name.removeprefix("linalg.")
    if stem == "generic" and op.results:
        stem = op.results[0].name_hint or stem
    return re.sub(r"_(\d+)$", r"\1", _plain(stem))


def _plain(name: str) -> str:
    return re.sub(r"\W+", "_", name, flags=re.ASCII)
