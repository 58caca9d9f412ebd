"""Two jobs over the same points as one, so that what both touch passes through memory once."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tilesat.egraph.tensors.access import ZERO, axes, axes_in, plain_axis
from tilesat.egraph.tensors.terms import Step, Table
from tilesat.extract.tensors.jobs import Buffer, Job, replay

_FARTHEST = 3  # jobs apart. Between two reductions there is the job that starts the second off.


def with_joins(
    jobs: Sequence[Job], wanted: Callable[[Job, Job, Buffer, Callable[[], Job]], bool]
) -> list[Job]:
    """`wanted(first, second, shared, joined)` chooses among the joins that are legal."""
    done: list[Job] = []
    for second in jobs:
        for back in range(1, min(_FARTHEST, len(done)) + 1):
            first = done[-back]
            if not any(conflict(first, between) for between in done[len(done) - back + 1 :]):
                options = _joins(first, second)
                if both := next(
                    (j for shared, j in options if wanted(first, second, shared, j)), None
                ):
                    del done[-back]
                    second = both()
                    break
        done.append(second)
    return done


def conflict(one: Job, other: Job) -> bool:
    """Whether either writes a buffer that the other uses, so that they must keep their order."""
    return any(
        w.buffer is u.buffer
        for a, b in ((one, other), (other, one))
        for w in a.writes
        for u in b.uses
    )


def _joins(first: Job, second: Job) -> Iterator[tuple[Buffer, Callable[[], Job]]]:
    """For each buffer that both walk at every point, the job that does the work of both."""
    loops = axes_in(axes(first.extents))
    if len(loops) != len(axes_in(axes(second.extents))) or None in (first.node, second.node):
        return
    for mine in first.uses if first.is_plain and second.is_plain else ():
        for theirs in (use for use in second.reads if use.buffer is mine.buffer):
            pairs = {
                plain_axis(a): plain_axis(b)
                for a, b in zip(mine.indices, theirs.indices, strict=True)
            }
            places = {a: b for a, b in pairs.items() if a is not None and b is not None}
            if sorted(places) != loops or len({*places.values()}) < len(loops):
                continue
            if any(first.extents[a] != second.extents[b] for a, b in places.items()):
                continue
            orders = ([places[loop] for loop in first.reduced(write)] for write in first.writes)
            at = axes(second.extents)
            moved = first.over(
                second.extents,
                [at[places[n]] if n in places else ZERO for n in range(len(first.extents))],
            )
            if all(order == sorted(order) for order in orders) and _meet_in_step(moved, second):
                yield mine.buffer, lambda moved=moved: _joined(moved, second, first)  # type: ignore[misc]
                return


def _meet_in_step(first: Job, second: Job) -> bool:
    """Whether the second reads what the first writes only at the same point, and nothing else."""
    if any(write.buffer is use.buffer for write in second.writes for use in first.uses):
        return False
    pairs = (
        (write, use) for write in first.writes for use in second.reads if use.buffer is write.buffer
    )
    return all(write == use and not first.reduced(write) for write, use in pairs)


def _joined(first: Job, second: Job, original: Job) -> Job:
    steps = Table[Step]()
    numbers = replay(first.steps, steps, lambda _: None)
    yields = [numbers[n] for n in first.yields]

    def leaf(step: Step) -> int | None:
        if step.op == "old":
            return steps.number(step._replace(data=step.data + len(first.writes)))
        return (
            yields[first.writes.index(step.data)]
            if step.op == "read" and step.data in first.writes
            else None
        )

    numbers = replay(second.steps, steps, leaf)
    return replace(
        second,
        steps=tuple(steps.items),
        writes=first.writes + second.writes,
        yields=(*yields, *(numbers[n] for n in second.yields)),
        inlined=first.inlined + second.inlined,
        joined=(*first.joined, original, *second.joined),
    )
