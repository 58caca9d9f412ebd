"""A region as terms: what each of its ops gives, and which of those values are needed after it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, cast

from xdsl.ir import Operation, OpResult, SSAValue
from xdsl.ir.affine import AffineDimExpr

from tilesat.analysis.linear import Linear
from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import (
    Access,
    Quotient,
    are_disjoint,
    atoms,
    axes,
    evaluated,
    reshape,
    substituted,
    within,
)
from tilesat.egraph.tensors.bodies import BodyTranslator, Spread
from tilesat.egraph.tensors.checks import Check, stage_checks
from tilesat.egraph.tensors.einsum import Loops
from tilesat.egraph.tensors.layouts import Layout
from tilesat.egraph.tensors.loops import LoopOp
from tilesat.egraph.tensors.regions import Region, Survey, window_of
from tilesat.egraph.tensors.sizes import Shape, Size
from tilesat.egraph.tensors.stages import (
    Array,
    Operand,
    Scratch,
    Stage,
    element_type,
    is_shaped,
    is_tensor,
)
from tilesat.egraph.tensors.terms import Terms


@dataclass(frozen=True)
class Root:
    """A value that outlives the region: a result, or with `window` what a memref holds there."""

    term: int
    value: SSAValue
    window: Access | None = None


@dataclass(frozen=True)
class Origin:
    """What one output of a stage became."""

    op: Operation
    stage: Stage
    term: int
    loops: Loops  # the stage's loop along each axis of the term


@dataclass
class Translation:
    terms: Terms = field(default_factory=Terms)
    roots: list[Root] = field(default_factory=list)
    origins: list[Origin] = field(default_factory=list)
    checks: list[Check] = field(default_factory=list)


def translate(region: Region, survey: Survey, fast_math: bool) -> Translation:
    return _Translator(region, survey, fast_math).result


class _Translator:
    def __init__(self, region: Region, survey: Survey, fast_math: bool) -> None:
        self._survey, self._sizes, self._fast_math = survey, survey.sizes, fast_math
        self._ops, self.result = set(region.ops), Translation()
        self._terms = self.result.terms
        self._values: dict[Array, int] = {}  # for a memref, what it holds at the start
        self._written: dict[Array, dict[Access, int]] = {}
        # Sizes that a check makes equal get one name, if no term has the other name yet.
        self._renamed: dict[Any, Size] = {}
        self._in_use: set[Any] = set()
        for op in region.ops:
            self._translate(op)
        for op in region.ops:
            self.result.roots += [Root(self._values[r], r) for r in op.results if self._escapes(r)]
        for array, parts in self._written.items():
            if isinstance(array, SSAValue) and not self._is_private(array):
                self.result.roots += [Root(t, array, self._access(w)) for w, t in parts.items()]

    def _escapes(self, result: OpResult) -> bool:
        survey = self._survey
        for use in result.uses:
            user = cast(
                Operation,
                cast(Any, result.op.parent).find_ancestor_op_in_block(use.operation)
                or use.operation,
            )
            remakes = survey.floats(result.op) and survey.is_large(use.operation)
            if user not in self._ops and not remakes:
                return True
        return False

    def _is_private(self, array: SSAValue) -> bool:
        """Whether nothing after the region, nor its own next run, reads what it wrote there."""
        maker, block = array.owner, next(iter(self._ops)).parent
        if not isinstance(maker, Operation) or maker.name not in ("memref.alloc", "memref.alloca"):
            return False
        if block is None or maker.parent is not block:
            return False
        users = [block.find_ancestor_op_in_block(use.operation) for use in array.uses]
        return all(user in self._ops or (user and user.name == "memref.dealloc") for user in users)

    # Sizes

    def _size(self, size: Size) -> Size:
        if not size.terms:
            return size
        renamed = size.substitute(self._atom)
        self._in_use.update(atoms([renamed]))
        return renamed

    def _atom(self, atom: Any) -> Size:
        if isinstance(atom, Quotient):
            return Linear.atom(Quotient(atom.dividend.substitute(self._atom), atom.divisor))
        return self._renamed.get(atom) or Linear.atom(atom)

    def _shape(self, shape: Iterable[Size]) -> Shape:
        return tuple(map(self._size, shape))

    def _access(self, access: Access, source: Shape | None = None) -> Access:
        shape, source = self._shape(access.shape), source or self._shape(access.source)
        if not any(size.terms for size in (*access.shape, *access.source)) and not self._renamed:
            return replace(access, source=source)
        return Access(source, shape, substituted(self._shape(access.indices), axes(shape), shape))

    def _require(self, checks: Iterable[Check]) -> None:
        for check in (check for check in checks if not check.is_known):
            self.result.checks.append(check)
            sides = [side.substitute(self._atom) for side in (check.left, check.right)]
            for size, other in (sides, sides[::-1]) if check.is_equality else ():
                atom = next(iter(size.terms), None)
                is_free = atom not in self._in_use and atom not in other.terms
                if atom is not None and size == Linear.atom(atom) and is_free and other.static != 0:
                    self._renamed[atom] = self._size(other)
                    break

    # Values

    def _value(self, value: Array) -> int:
        if value not in self._values:
            op = None if isinstance(value, Scratch) else value.owner
            if isinstance(op, Operation) and self._is_made_again(op):
                self._translate(op)
            else:
                self._values[value] = self._leaf(value)
        return self._values[value]

    def _is_made_again(self, op: Operation) -> bool:
        """Whether an op from before the region counts as part of it, since it costs nothing."""
        survey = self._survey
        if survey.is_view(op) and op not in survey.members:
            return True
        return survey.floats(op) and (op in survey.stages or op in survey.layouts)

    def _leaf(self, value: Array) -> int:
        terms, element = self._terms, str(element_type(value))
        if isinstance(value, Scratch):
            return terms.empty(self._shape(value.shape), element)
        shape, maker = self._shape(self._sizes.shape(value)), value.owner
        name = maker.name if isinstance(maker, Operation) else ""
        if name == "tensor.empty":
            return terms.empty(shape, element)
        if name == "arith.constant" and not is_shaped(value):
            return terms.number(
                scalars.number_string(cast(Operation, maker).properties["value"]), element
            )
        array = self._survey.array_of(value)
        if array is not None and (
            array.size == 1 or not any(array.strides) or _is_small_splat(array)
        ):
            return terms.splat(
                terms.number(scalars.element_string(array.flat[0], element), element), shape
            )
        return terms.leaf(value, shape, element, array)

    def _seen(self, value: Array, access: Access) -> int:
        """A view of a tensor, or of what a memref holds by now."""
        for window, term in self._written.get(value, {}).items():
            if not are_disjoint(window, access):
                inner = cast(Access, within(access, window))
                return self._terms.view(term, self._access(inner, self._terms.shape(term)))
        term = self._value(value)
        return self._terms.view(term, self._access(access, self._terms.shape(term)))

    def _store(self, array: Array, window: Access, term: int) -> None:
        parts = self._written.setdefault(array, {})
        for earlier, old in parts.items():
            if not are_disjoint(earlier, window):
                inner = self._access(cast(Access, within(window, earlier)), self._terms.shape(old))
                parts[earlier] = self._terms.insert(old, self._fitted(term, inner.shape), inner)
                return
        parts[window] = term

    def _fitted(self, term: int, shape: Shape) -> int:
        """`term` under other names for its sizes."""
        return self._terms.view(term, Access(self._terms.shape(term), shape, axes(shape)))

    # Ops

    def _translate(self, op: Operation) -> None:
        if layout := self._survey.layouts.get(op):
            self._require(layout.checks(op, self._sizes))
            self._values[op.results[0]] = self._laid_out(layout, str(element_type(op.results[0])))
            return
        for stage in self._survey.stages[op]:
            if not isinstance(op, LoopOp):
                self._require(stage_checks(op, stage))
            self._stage(op, stage)

    def _laid_out(self, layout: Layout, element: str) -> int:
        terms, shape = self._terms, self._shape(layout.shape)
        if layout.whole is None:
            term = terms.empty(shape, element)
        elif is_shaped(layout.whole):
            term = self._value(layout.whole)
        else:
            term = terms.splat(self._value(layout.whole), shape)
        for part, place in layout.parts:
            window = self._access(place, terms.shape(term))
            term = terms.insert(term, self._fitted(self._value(part), window.shape), window)
        return (
            terms.view(term, self._access(layout.view, terms.shape(term))) if layout.view else term
        )

    def _stage(self, op: Operation, stage: Stage) -> None:
        extents, terms = self._shape(stage.extents), self._terms
        outputs = [_loops_of(output) for output in stage.outputs]

        def operand(number: int) -> Spread:
            return self._operand(stage.operands[number], extents)

        body = BodyTranslator(terms, stage, extents, operand, self._value, self._fast_math)
        for output, loops, term in zip(stage.outputs, outputs, body.results(outputs), strict=True):
            self.result.origins.append(Origin(op, stage, term, loops))
            if isinstance(op, LoopOp) or op.name == "linalg.softmax":
                term = terms.as_written(
                    term, "Raisable" if isinstance(op, LoopOp) else "Decomposable"
                )
            if len(loops) < len(output.map.results):  # it keeps axes of one element
                exprs = output.map.results
                shape = tuple(
                    extents[e.position] if isinstance(e, AffineDimExpr) else Linear(1)
                    for e in exprs
                )
                term = terms.view(term, cast(Access, reshape(terms.shape(term), shape)))
            if output.result is not None:
                self._values[output.result] = term
                continue
            self._store(output.array, window_of(output, self._sizes), term)
            if isinstance(output.array, Scratch) and output.array.result is not None:
                self._values[output.array.result] = term

    def _operand(self, operand: Operand, extents: Shape) -> Spread:
        if not is_shaped(operand.array):
            return Spread(self._value(operand.array), ())
        window = window_of(operand, self._sizes)
        term = (
            self._value(operand.array)
            if is_tensor(operand.array)
            else self._seen(operand.array, window)
        )
        loops, exprs = _loops_of(operand), operand.map.results
        if len(set(loops)) == len(exprs):
            return Spread(self._fitted(term, tuple(extents[loop] for loop in loops)), loops)
        indices = tuple(cast(Size, evaluated(expr, extents)) for expr in exprs)
        access, used = Access(self._terms.shape(term), extents, indices).narrowed()
        return Spread(self._terms.view(term, access), tuple(used))


def _loops_of(operand: Operand) -> Loops:
    return tuple(expr.position for expr in operand.map.results if isinstance(expr, AffineDimExpr))


def _is_small_splat(array: Any) -> bool:
    return bool(
        array.nbytes <= 1 << 14 and array.tobytes() == array.flat[:1].tobytes() * array.size
    )
