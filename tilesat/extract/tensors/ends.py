"""A reduction that does the jobs before and after it, while its sums are in registers.

    fill c with a bias;  c += a b;  d = relu(c)

becomes one job. Its sum starts from the bias, and what it stores at the last point is `d`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.access import ONE, ZERO, axes_in, axis, plain_axis
from tilesat.egraph.tensors.sizes import Size
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.nests.instructions import instruction
from tilesat.extract.tensors.jobs import FINISH, START, Job, Use, replay
from tilesat.extract.tensors.joining import conflict

_FARTHEST = 24  # jobs apart
_MOST_STEPS, _MOST_TEMPORARIES = 16, 2  # more would push the tile's sums out of the registers

Wanted = Callable[[Job, Job, bool], bool]
"""`wanted(reduction, other, is_cheaper)` chooses among the fusions that are legal."""


def with_ends(given: Sequence[Job], wanted: Wanted) -> list[Job]:
    jobs = dict(enumerate(given))
    users = Counter(buffer for job in given for buffer in {use.buffer for use in job.uses})
    for position, job in enumerate(given):
        if position not in jobs or not _is_sum(job):
            continue
        (write,), place = job.writes, position
        start = finish = None
        before = _neighbour(jobs, position, -1)
        if before is not None and _can_pass(jobs, before, position):
            start = _as_start(jobs[before], job)
            if start and wanted(job, jobs[before], _is_cheaper(start, write)):
                job = replace(job, ends=(jobs.pop(before),))
            else:
                start = None
        after = _neighbour(jobs, position, 1)
        merged = _fused(job, start, None)
        if after is not None and _can_pass(jobs | {position: merged}, position, after):
            is_last_use = write.buffer.is_temporary and users[write.buffer] == 2 + (
                before is not None
            )
            finish = _as_finish(jobs[after], merged, is_last_use)
            if finish and wanted(job, jobs[after], _is_cheaper(finish, write)):
                job, place = replace(job, ends=(*job.ends, jobs[after])), after
            else:
                finish = None
        del jobs[position]
        jobs[place] = _fused(job, start, finish)
    return [jobs[position] for position in sorted(jobs)]


def _is_sum(job: Job) -> bool:
    if len(job.writes) != 1 or not job.is_plain or job.node is None or job.node.kind == "Generic":
        return False
    reduced = job.reduced(job.writes[0])
    return bool(reduced) and not any(job.extents[loop].terms for loop in reduced)


def _neighbour(jobs: dict[int, Job], position: int, direction: int) -> int | None:
    """The nearest job in one direction that uses what the one at `position` writes."""
    buffer = jobs[position].writes[0].buffer
    others = range(position + direction, position + direction * _FARTHEST, direction)
    return next(
        (n for n in others if n in jobs and any(u.buffer is buffer for u in jobs[n].uses)), None
    )


def _can_pass(jobs: dict[int, Job], first: int, last: int) -> bool:
    """Whether the job at `first` may wait until `last`."""
    return not any(conflict(jobs[first], jobs[n]) for n in range(first + 1, last) if n in jobs)


def _in_loops_of(other: Job, pick: Callable[[Job], Use], job: Job) -> Job | None:
    """`other` in the loops of `job`, if the use that `pick` gives covers just what that writes."""
    if len(other.writes) != 1 or not other.is_parallel or not other.is_plain or other.ends:
        return None
    while (finer := other.split(pick(other).indices)) is not None:
        other = finer
    (write,), positions = job.writes, [ZERO] * len(other.extents)
    for mine, theirs in zip(pick(other).indices, write.indices, strict=True):
        loops = [plain_axis(index - index.constant) for index in (mine, theirs)]
        if loops[0] is not None and loops[1] is not None:
            positions[loops[0]] = axis(loops[1])
    sizes = [ONE if (n := plain_axis(at)) is None else job.extents[n] for at in positions]
    moved = other.over(job.extents, positions)
    return moved if tuple(sizes) == other.extents and pick(moved) == write else None


def _as_start(other: Job, job: Job) -> Job | None:
    (write,) = job.writes
    if other.writes[0].buffer is not write.buffer:
        return None
    moved = _in_loops_of(other, lambda each: each.writes[0], job)
    if moved is None or any(use.buffer is write.buffer and use != write for use in moved.reads):
        return None
    return moved


def _as_finish(other: Job, job: Job, is_last_use: bool) -> Job | None:
    (write,) = job.writes
    if len({use for use in other.reads if use.buffer is write.buffer}) != 1:
        return None
    moved = _in_loops_of(other, lambda j: next(u for u in j.reads if u.buffer is write.buffer), job)
    if moved is None or moved.writes == job.writes:
        return moved
    is_fresh = all(use.buffer is not moved.writes[0].buffer for use in (*job.uses, *moved.reads))
    return moved if is_last_use and is_fresh else None


def _is_cheaper(end: Job, write: Use) -> bool:
    """It saves a pass, unless its arithmetic spills the sums, or its rows run across theirs."""
    ops = [instruction(scalars.op_name(step.op)) for step in end.steps if step.arguments]
    if len(ops) > _MOST_STEPS or any(
        op.registers > _MOST_TEMPORARIES or op.lane_by_lane for op in ops
    ):
        return False
    row = row_loop(write, end)
    return all(row_loop(use, end) == row or row not in axes_in(use.indices) for use in end.uses)


def row_loop(use: Use, job: Job) -> int | None:
    """The longest loop that walks along the use's rows with the shortest steps."""
    last = next((index for index in reversed(use.indices) if axes_in([index])), Size())
    steps = {loop: abs(c) for a, c in last.terms.items() for loop in axes_in([Size.atom(a)])}
    return min(steps, key=lambda n: (steps[n], -(job.extents[n].static or 2**62)), default=None)


def _fused(job: Job, start: Job | None, finish: Job | None) -> Job:
    if start is None and finish is None:
        return job
    (write,), steps = job.writes, Table[Step]()
    element, reduced = write.buffer.element, job.reduced(write)
    for step in (step for step in job.steps if step.op == "read"):  # its operands stay the first
        steps.number(step)
    old = steps.number(Step("old", (), element, 0))

    def is_at(last: bool) -> int:
        here = steps.number(Step("index", (), "index", sum(map(axis, reduced), ZERO)))
        end = sum(job.extents[loop].constant - 1 for loop in reduced) * last
        there = steps.number(Step("number", (), "index", str(end)))
        return steps.number(Step("arith.cmpi eq", (here, there), "i1"))

    def result(other: Job, is_sum: Callable[[Step], bool], value: int) -> int:
        return replay(other.steps, steps, lambda s: value if is_sum(s) else None)[other.yields[0]]

    def reads_sum(step: Step) -> bool:
        return step.op == "read" and step.data == write

    first = old
    if start is not None:
        first = steps.number(
            Step(START, (is_at(False), result(start, reads_sum, old), old), element)
        )
    total = result(job, lambda step: step.op == "old", first)
    writes, yields = [write], [total]
    if finish is not None:
        (target,), final = finish.writes, result(finish, reads_sum, total)
        # If nothing needs the sum's own buffer, the partial sums wait in the final one.
        needs_own = start is None or any(map(reads_sum, start.steps))
        if target != write and (needs_own or target.buffer.element != element):
            otherwise = steps.number(Step("old", (), target.buffer.element, 1))
        else:
            writes, yields, otherwise = [], [], total
        writes.append(target)
        yields.append(
            steps.number(Step(FINISH, (is_at(True), final, otherwise), target.buffer.element))
        )
    inlined = [c for each in (start, job, finish) if each for c in each.inlined]
    return replace(
        job,
        steps=tuple(steps.items),
        writes=tuple(writes),
        yields=tuple(yields),
        inlined=tuple(inlined),
    )
