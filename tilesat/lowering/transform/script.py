"""Writing the ops of the transform dialect. A handle is the name of a value in the script."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

ANY = "!transform.any_op"
MARK = "tilesat.op"
"""The attribute by which the script finds an op of the input."""


class Script:
    def __init__(self) -> None:
        self._lines: list[str] = []
        self._numbers, self._depth = count(), 2

    def text(self) -> str:
        head = f"transform.named_sequence @__transform_main(%root: {ANY}) {{"
        return "\n".join([f"  {head}", *self._lines, "    transform.yield", "  }", ""])

    def comment(self, text: str) -> None:
        self._do("// " + re.sub(r"[\x00-\x1f]", " ", text))  # a file's name may hold a line end

    def find(self, mark: str) -> str:
        attributes = f'attributes {{{MARK} = "{mark}"}}'
        return self._let(mark, f"structured.match {attributes} in %root")[0]

    def tile(self, op: str, dim: int, size: int, is_parallel: bool = False) -> tuple[str, str]:
        """The op on one tile, and the loop around it."""
        kind = "forall" if is_parallel else "for"
        sizes = f"tile_sizes {[*[0] * dim, size]}"
        tiled, loop = self._let(op, f"structured.tile_using_{kind} {op} {sizes}", 2)
        return tiled, loop

    def fuse(self, producer: str, loop: str) -> tuple[str, str]:
        """The producer on one tile, and the loop that now holds it."""
        text = f"structured.fuse_into_containing_op {producer} into {loop}"
        fused, new_loop = self._let(producer, text, 2, operands=2)
        return fused, new_loop

    def vectorize(self, op: str, sizes: Sequence[int] = ()) -> None:
        """With `sizes`, masks cover a partial tile. Without them, the op must have fixed sizes."""
        given = f" vector_sizes {list(sizes)}" if sizes else ""
        with self._if_possible(op) as inner:
            self._do(f"transform.structured.vectorize {inner}{given} : {ANY}")

    def vectorize_window(self, op: str, loop: str) -> None:
        """MLIR's vectorizer takes no index like `d0 + d1`, until the loops of one step are gone."""
        self._let(op, f"structured.generalize {op}")
        self._patterns(loop, "linalg.fold_unit_extent_dims_via_slices")
        self.vectorize(self._let(op, f"structured.match interface {{LinalgOp}} in {loop}")[0])

    def clean_up(self) -> None:
        """Leave only vector ops that the usual lowerings take, and keep accumulators in them."""
        functions = self._let("functions", 'structured.match ops {["func.func"]} in %root')[0]
        self._patterns(
            functions, "vector.lower_masked_transfers", "vector.transfer_permutation_patterns"
        )
        self._patterns(
            functions, 'vector.lower_multi_reduction lowering_strategy = "innerparallel"'
        )

        self._patterns(functions, "vector.cast_away_vector_leading_one_dim", "canonicalization")
        self._do(f"transform.apply_cse to {functions} : {ANY}")
        loops = self._let("loops", f'structured.match ops {{["scf.for"]}} in {functions}')[0]
        self._do(f"transform.apply_licm to {loops} : {ANY}")
        self._do(f"transform.loop.hoist_loop_invariant_subsets {loops} : {ANY}")
        self._patterns(functions, "vector.transfer_to_scf full_unroll = true")

    def _patterns(self, target: str, *patterns: str) -> None:
        with self._block(f"transform.apply_patterns to {target}", f" : {ANY}"):
            for pattern in patterns:
                self._do(f"transform.apply_patterns.{pattern}")

    @contextmanager
    def _if_possible(self, op: str) -> Iterator[str]:
        with self._block(f"transform.sequence {op} : {ANY} failures(suppress)"):
            self._do(f"^bb0({(inner := self._fresh(op))}: {ANY}):")
            yield inner

    @contextmanager
    def _block(self, head: str, tail: str = "") -> Iterator[None]:
        self._do(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._do(f"}}{tail}")

    def _let(self, stem: str, text: str, results: int = 1, operands: int = 1) -> list[str]:
        names = [self._fresh(stem), *(self._fresh("loop") for _ in range(results - 1))]
        given = ANY if results == 1 else f"({', '.join([ANY] * results)})"
        types = f"({', '.join([ANY] * operands)}) -> {given}"
        self._do(f"{', '.join(names)} = transform.{text} : {types}")
        return names

    def _fresh(self, stem: str) -> str:
        plain = re.sub(r"^%|\.\d+$", "", stem)
        return f"%{'op' * plain[:1].isdigit()}{plain}.{next(self._numbers)}"

    def _do(self, line: str) -> None:
        self._lines.append("  " * self._depth + line)
