"""What a shared tile loop costs beyond the schedules of its bodies.

A body's schedule is priced with its tile already in a near cache. The first body to touch a tile
has to fetch it from wherever the whole arrays live, and that is charged here, once for each array.
"""

from collections.abc import Sequence

from tilesat.egraph.sites.cuts import Cut
from tilesat.egraph.sites.inlining import Body
from tilesat.egraph.sites.stages import Array, assumed
from tilesat.egraph.sites.survey import Survey
from tilesat.targets.cpu import CpuTarget


def loop_cycles(
    survey: Survey, cut: Cut, bodies: Sequence[Body], target: CpuTarget, speedup: float
) -> float:
    stages = range(bodies[0].stages.start, bodies[-1].stages.stop)
    trips = assumed(bodies[0].stage.extents[cut.dims[bodies[0].stages[-1]]]) / cut.size
    sizes: dict[Array, int] = {}
    sliced: dict[Array, bool] = {}
    written: dict[Array, bool] = {}  # whether the array needs only one tile at a time
    for body in bodies:
        dim = cut.dims[body.stages[-1]]
        for number, operand in enumerate(body.stage.operands):
            array = survey.storage(operand)
            if number >= len(body.stage.inputs):
                is_new = array not in sizes or array in written
                is_private = survey.is_private(operand.result or operand.array, stages)
                written[array] = is_new and is_private
            sizes[array] = max(sizes.get(array, 0), operand.bytes)
            sliced[array] = dim in operand.dims
    whole = [array for array in sizes if not written.get(array)]
    far = _bandwidth(target, sum(sizes[array] for array in whole))
    near = _bandwidth(target, sum(size / trips if sliced[a] else size for a, size in sizes.items()))
    streamed = sum(sizes[array] for array in whole if sliced[array])
    cycles = (
        streamed * max(0.0, 1 / far - 1 / near) + trips * len(bodies) * target.costs.kernel_start
    )
    return cycles / speedup + (target.costs.fork if speedup > 1 else 0.0)


def _bandwidth(target: CpuTarget, footprint: float) -> float:
    """Bytes a cycle from the nearest level that holds `footprint`."""
    fitting = (cache.bandwidth for cache in target.caches if footprint <= 0.75 * cache.size)
    return next(fitting, target.memory_bandwidth)
