"""Saving a copy, by having the jobs before it write to its destination in the first place.

That is how a reduction takes over its init's buffer, and how a memref is updated in place.
"""

from collections import defaultdict
from collections.abc import Sequence

from tilesat.egraph.tensors.access import (
    Access,
    are_disjoint,
    axes,
    flattened,
    reshape,
    substituted,
)
from tilesat.extract.tensors.jobs import Buffer, Job, Use
from tilesat.ir.shapes import row_major


def without_copies(given: Sequence[Job]) -> list[Job]:
    jobs = dict(enumerate(given))
    users: defaultdict[Buffer, set[int]] = defaultdict(set)
    for position, job in jobs.items():
        for use in job.uses:
            users[use.buffer].add(position)
    for position in reversed(range(len(given))):
        job = jobs[position]
        if len(job.steps) != 1 or job.steps[0].op != "read":
            continue
        (read,), (write,) = job.reads, job.writes
        if read == write:
            del jobs[position]
        elif read.buffer.is_temporary and (place := _place(job, read, write)):
            own, theirs = (
                [p for p in sorted(users[use.buffer]) if p in jobs] for use in (read, write)
            )
            moved = {
                p: _moved(jobs[p], read.buffer, write.buffer, place) for p in own if p != position
            }
            is_table = any(read.buffer in jobs[p].tables for p in own)
            if moved and not is_table and _is_safe(position, jobs, moved, theirs, place):
                del jobs[position]
                jobs.update(moved)
                users[write.buffer].update(moved)
    return list(jobs.values())


def _place(copy: Job, read: Use, write: Use) -> Access | None:
    """Where each element of the source ends up, if the copy keeps them all and in order."""
    source, destination = read.buffer, write.buffer
    if source.shape == copy.extents and read.indices == axes(copy.extents):
        return copy.access(write)
    strides = destination.layout[0]
    is_dense = strides == row_major(destination.sizes) and copy.access(write).is_identity
    order = flattened(read.indices, source.shape)
    if not is_dense or order is None or order != flattened(axes(copy.extents), copy.extents):
        return None
    place = reshape(destination.shape, source.shape)
    return place if place and Use(destination, place.indices).offset() is not None else None


def _moved(job: Job, old: Buffer, new: Buffer, place: Access) -> Job:
    def move(use: Use) -> Use:
        return (
            Use(new, substituted(place.indices, use.indices, job.extents))
            if use.buffer is old
            else use
        )

    return job.with_uses(move)


def _is_safe(
    copy: int, jobs: dict[int, Job], moved: dict[int, Job], others: Sequence[int], place: Access
) -> bool:
    """Whether nothing needs that part of the destination for as long as the source is in use."""
    first, last, destination = min(moved), max(moved), jobs[copy].writes[0].buffer
    source = jobs[copy].reads[0].buffer
    if any(use.buffer is source for p in moved if p > copy for use in jobs[p].writes):
        return False  # a later value has taken over the source, and would spoil the copy
    for position in (p for p in others if first <= p <= max(last, copy) and p != copy):
        job = jobs[position]
        if destination in job.tables and position < copy:
            return False
        for use in job.writes if position > copy else job.uses:
            if use.buffer is destination and not are_disjoint(job.access(use), place):
                # The first job may read each element just before it writes it.
                is_in_step = position == first and job.is_parallel and use in moved[first].writes
                if not is_in_step or use in job.writes:
                    return False
    return True
