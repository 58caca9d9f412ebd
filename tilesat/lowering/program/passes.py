"""The `program` graph from end to end: grow it, extract from it, and rewrite the module."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import cast

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from tilesat import progress
from tilesat.analysis import effects
from tilesat.egraph.engine.graph import Graph
from tilesat.egraph.program.saturation import Program, grow
from tilesat.egraph.program.translation import Unit
from tilesat.errors import Error, InputError
from tilesat.extract.estimate import Prices
from tilesat.extract.program.candidates import Candidates
from tilesat.extract.program.classes import Classes, Member
from tilesat.extract.program.exported import Exported
from tilesat.extract.program.extractors import Extraction
from tilesat.extract.program.selection import Selection, select
from tilesat.extract.search import Decision
from tilesat.ir.verifying import verify
from tilesat.lowering.program import decisions as report
from tilesat.lowering.program.copies import protect_tensors
from tilesat.lowering.program.libraries import Libraries
from tilesat.lowering.program.placement import Placement
from tilesat.lowering.program.restructuring import Offer, Offers, take
from tilesat.lowering.program.unit import Draft, draft
from tilesat.options import Options
from tilesat.rules import entries
from tilesat.rules.patterns import Rule
from tilesat.rules.reading import active_rules

_PASSES = 5  # of one function in a row, with no loop restructured in between
_ALL_PASSES = 16
_ATTEMPTS = 6  # at one unit, each without the nodes that the last could not place


@dataclass(frozen=True)
class Simplified:
    module: ModuleOp
    graphs: tuple[Graph, ...]
    decisions: tuple[Decision, ...]


@progress.step("Simplifying")
def simplify(
    module: ModuleOp, options: Options, watch: Callable[[Program], None] = lambda _: None
) -> Simplified:
    """Optimize every function of `module`, in place. `watch` is shown each e-graph."""
    rules, extraction = active_rules(options), Extraction(options)
    libraries = Libraries(module, rules)
    as_kernels = any(rule.is_on_tensors for rule in rules)
    prices = Prices(options, libraries.functions, as_kernels)
    passes, owners = _Passes(prices, extraction, watch), list(_owners(module))
    called = [owner for owner in owners if owner in libraries.reached]
    passes.run(called, [rule for rule in rules if not rule.callees])
    passes.run([owner for owner in owners if owner not in libraries.reached], rules)
    for owner in passes.rewritten:
        protect_tensors(owner)
        libraries.link(owner)
    if entries.sources(options.rules):  # or a later stage might fail on what a user's rule made
        verified(module)
    blocked = [decision for found in passes.blocked.values() for decision in found]
    decisions = (*passes.decisions, *blocked, *extraction.decisions())
    return Simplified(module, tuple(passes.graphs), decisions)


def verified(module: ModuleOp) -> ModuleOp:
    """A module that we made is no input, so if it is not valid that is no `InputError`."""
    try:
        verify(module)
    except InputError as error:
        raise Error(f"the output is not valid: {error}") from None
    return module


class _Passes:
    def __init__(
        self, prices: Prices, extraction: Extraction, watch: Callable[[Program], None]
    ) -> None:
        self._prices, self._extraction, self._watch = prices, extraction, watch
        self.graphs: list[Graph] = []
        self.decisions: list[Decision] = []
        self.blocked: dict[Operation, list[Decision]] = {}
        self.rewritten: dict[Operation, None] = {}
        self._in_a_row: Counter[Operation] = Counter()

    def run(self, owners: list[Operation], rules: Sequence[Rule]) -> None:
        """A function goes round again if its analyses would now see more: after a loop or a branch
        has gone, an address has become invariant, or an expression has taken another shape."""
        for _ in range(_ALL_PASSES):
            blocks = [block for op in owners for region in op.regions for block in region.blocks]
            if not blocks:
                break
            program = grow(blocks, self._prices.options, rules)
            self._watch(program)
            owners = self._once(_Pass(program, self._prices, self._extraction), owners)

    def _once(self, current: "_Pass", owners: list[Operation]) -> list[Operation]:
        """The owners that should go round again."""
        pending = set(owners)
        outcomes = dict.fromkeys(owners, _Outcome.KEPT)
        offered, offers = Offers(current.program.graph), defaultdict[Operation, list[Offer]](list)
        self.blocked.update((owner, []) for owner in owners)
        for unit, owner in [(u, _owner_of(u, pending)) for u in current.program.units]:
            self.blocked[owner] += report.blocked(unit)
            offers[owner] += offered.of(unit)
            outcomes[owner] = max(outcomes[owner], current.improve(unit))
        self.graphs.append(current.graph())
        self.decisions += current.decisions
        again = []
        for owner, outcome in outcomes.items():
            self._in_a_row[owner] += 1
            # An offer names ops of the input, so it is taken once the graph has nothing to change.
            if outcome is _Outcome.KEPT and (taken := take(offers[owner], self._prices)):
                self.decisions += taken
                outcome, self._in_a_row[owner] = _Outcome.REVEALS_MORE, 0
            if outcome is not _Outcome.KEPT:
                self.rewritten[owner] = None
                is_promising = outcome is _Outcome.REVEALS_MORE or bool(offers[owner])
                again += [owner] * (is_promising and self._in_a_row[owner] < _PASSES)
        return again


def _owners(module: Operation) -> Iterator[Operation]:
    """The ops whose regions hold code: functions, or a module that is itself a list of steps."""
    ops = [op for region in module.regions for block in region.blocks for op in block.ops]
    if not any(
        op.name == "builtin.module" or "sym_name" in (*op.properties, *op.attributes) for op in ops
    ):
        yield module
        return
    for op in ops:
        if op.name == "builtin.module":
            yield from _owners(op)
        elif op.regions and not op.name.startswith("linalg."):
            yield op


def _owner_of(unit: Unit, owners: set[Operation]) -> Operation:
    op = cast(Operation, cast(Block, unit.outline.root.block).parent_op())
    while op not in owners:
        op = cast(Operation, op.parent_op())
    return op


class _Outcome(IntEnum):
    KEPT = auto()
    REWRITTEN = auto()
    REVEALS_MORE = auto()  # rewritten so that another pass may find more


class _Pass:
    """One e-graph, and the rewriting of each unit from it."""

    def __init__(self, program: Program, prices: Prices, extraction: Extraction) -> None:
        self.program, self._prices, self._extraction = program, prices, extraction
        self._classes = Classes(program.graph)
        self._replaced: dict[SSAValue, SSAValue] = {}
        self._exported = Exported(program.tables)
        self.decisions: list[Decision] = []

    def graph(self) -> Graph:
        exported = self._exported
        return replace(self.program.graph, roots=tuple(exported.roots), describe=exported.describe)

    def improve(self, unit: Unit) -> _Outcome:
        """Rewrite the unit if that is cheaper."""
        block = cast(Block, unit.outline.root.block)
        candidates = Candidates(self._classes, unit, self.program.tables, self._prices)
        try:
            found = self._draft(unit, candidates)
        except RecursionError:  # rules made a chain thousands of nodes long
            found = None
        if found is None:
            self.decisions.append(report.abandoned(block))
            return _Outcome.KEPT
        selection, new = found
        if self._prices.options.trace:
            self._exported.add(unit, selection)
        before, after = (list(self._prices.terms(list(b.ops))) for b in (block, new.block))
        if not is_better(before, after):
            new.discard()
            return _Outcome.KEPT
        self.decisions += report.changes(unit, selection, new, self.program.graph)
        new.replace(block)
        self._replaced.update(new.exported)
        more = candidates.fate or _reveals_more(unit, selection, new)
        return _Outcome.REVEALS_MORE if more else _Outcome.REWRITTEN

    def _draft(self, unit: Unit, candidates: Candidates) -> tuple[Selection, Draft] | None:
        banned: set[Member] = set()
        for _ in range(_ATTEMPTS):
            selection = select(self._classes, unit, candidates, banned, self._extraction)
            if selection is None:
                break
            new = draft(
                Placement(unit, selection, self._classes, self.program.tables, self._replaced)
            )
            if not new.conflicts:
                return selection, new
            new.discard()
            culprits = {
                member for c in new.conflicts for member in _made_by_rule(selection, c.path)[:1]
            }
            if not culprits:
                break
            banned |= culprits
        return None


def is_better(before: list[float], after: list[float]) -> bool:
    """By the cycles of each op. Code that gains nothing is left exactly as it was written."""
    return (_gain(before, after), len(before)) > (0, len(after))


def _gain(before: list[float], after: list[float]) -> float:
    return math.fsum([*before, *(-term for term in after)])


def _made_by_rule(selection: Selection, classes: Sequence[int]) -> list[Member]:
    nodes = (selection.nodes[at] for at in classes)
    return [(node.op, node.detail.row) for node in nodes if not node.detail.is_input]


def _reveals_more(unit: Unit, selection: Selection, new: Draft) -> bool:
    if any(selection.nodes[at].op == "Sunk" for at in selection.live) and any(
        op.name in ("scf.for", "affine.for") and effects.only_computes(op)
        for op in cast(Block, unit.outline.root.block).walk()
    ):
        return True  # with its cell in a carried value, a loop may have a closed form
    hoisted = {at for at, _ in new.hoisted}
    for id, at in selection.of_input.items():
        kind, node = unit.nodes.defined[id][0], selection.nodes[at]
        if at not in selection.live or id in unit.constants or kind == "Flush":
            continue
        if node.op == "Const" and kind != "Given":
            return True
        if node.op == "Becomes":  # a shift for a product, or the like, leads nowhere further
            is_cheaper_op = kind in ("Bin", "Div") and selection.nodes[node.children[0]].op == "Bin"
            if id in unit.regrouped or not is_cheaper_op:
                return True
        if kind == "Load" and id in unit.addressing and (at in hoisted or node.op != "Load"):
            return True
    return False
