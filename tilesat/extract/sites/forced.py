"""The loops of a forced tiling, read out of the `sites` graph."""

from tilesat.egraph.engine.graph import Graph

TABLES = ("Keep", "For", "Rest", "OnSlices")


def tiled_dims(graph: Graph) -> dict[int, list[int]]:
    """For each site, the dimensions that the rules gave a loop, outermost first."""
    loops = {whole: (dim, inner) for _, dim, inner, whole in graph["For"]}
    found: dict[int, list[int]] = {}
    for site, current in graph["Keep"]:
        found[site] = []
        while current in loops:
            dim, current = loops[current]
            found[site].append(dim)
    return found
