"""The loops of a forced tiling, read out of the `tensors` graph."""

from tilesat.egraph.engine.graph import Graph

TABLES = ("Whole", "For", "Rest", "OnSlices")


def tiled_dims(graph: Graph) -> dict[int, list[int]]:
    """For each op, the dimensions that the rules gave a loop, outermost first."""
    loops = {whole: (dim, inner) for _, dim, inner, whole in graph["For"]}
    found: dict[int, list[int]] = {}
    for request, current in graph["Whole"]:
        found[request] = []
        while current in loops:
            dim, current = loops[current]
            found[request].append(dim)
    return found
