"""Quick prices for nodes, from their arithmetic and their traffic, with no schedule search."""

from functools import cache

from tilesat.egraph.tensors import scalars
from tilesat.egraph.tensors.einsum import parse
from tilesat.egraph.tensors.sizes import Shape, Size, volume
from tilesat.extract.nests.instructions import instruction
from tilesat.extract.tensors.classes import Classes, Node
from tilesat.targets import CpuTarget

PRODUCTS = ("Contract", "Dot")


def loops_of(classes: Classes, number: int, node: Node) -> dict[int, Size]:
    """The extent of each loop of a `Reduce`, a `Contract` or a `Generic`."""
    shapes: list[Shape] = [classes[child].shape for child in node.children]
    if node.kind == "Generic":
        pairs = zip(classes.terms.bodies[node.data[0]].loops, shapes, strict=True)
        return {loop: size for pair in pairs for loop, size in zip(*pair, strict=True)}
    return parse(node.data[-1]).extents(classes[number].shape, *shapes[1:])


class Roofline:
    def __init__(self, classes: Classes, target: CpuTarget, fast_math: bool) -> None:
        self._classes, self._target, self._fast_math = classes, target, fast_math
        self._costs = target.costs
        self.size = [volume(each.shape, target.costs.unknown_extent) for each in classes.all]
        self.searched: dict[tuple[str, object], float] = {}  # what `nests` has said of some nodes
        self.doubt = 1.0  # how much more a reduction that it has not priced is taken to cost
        self.per_point = cache(self._per_point)
        # Cycles to read an element from the cache that holds the whole, or all the weights.
        self._per_element, weights = list[float](), classes.terms.weights
        for each, size in zip(classes.all, self.size, strict=True):
            width = scalars.bytes_of(each.element)
            held = max(2 * size * width, weights * ("Folded" in each.marks))
            self._per_element.append(width / target.bandwidth(held))

    def read(self, number: int, points: float) -> float:
        """Cycles to read so many elements of a stored class, each from its cache once."""
        return min(points, self.size[number]) * self._per_element[number]

    def write(self, number: int) -> float:
        return self._costs.kernel_start + (1 + self._costs.write_back) * self.read(
            number, self.size[number]
        )

    def _per_point(self, op: str, element: str) -> float:
        name, target = scalars.op_name(op), self._target
        known, lanes = instruction(name), target.vector_bytes / scalars.bytes_of(element)
        cycles = known.multiplier / target.fma_ports + known.simple / target.vector_ports
        is_library_call = known.registers > 2 and not self._fast_math
        return (
            cycles
            if known.lane_by_lane or is_library_call
            else cycles / min(lanes, target.vector_bytes / 4)
        )

    def points(self, number: int, node: Node) -> int:
        return volume(loops_of(self._classes, number, node).values(), self._costs.unknown_extent)

    def evaluations(self, number: int, node: Node, child: int) -> float:
        """How often a reduction works out an element of an operand that is not stored."""
        reuse = self._costs.register_reuse if node.kind in PRODUCTS else 1
        return max(self.size[child], self.points(number, node) / reuse)

    def key(self, number: int, node: Node) -> tuple[str, object]:
        """The same for reductions that are the same kernel, whatever they start from."""
        classes = self._classes
        operands = [
            (classes[c].shape, "Folded" in classes[c].marks, classes[c].nodes[0].kind == "Stored")
            for c in node.children[1:]
        ]
        return node.kind, (node.data, classes[number].shape, classes[number].element, *operands)

    def ideal(self, number: int, node: Node) -> float:
        """The arithmetic of a reduction at the machine's peak."""
        element = self._classes[number].element
        ops = [scalars.ring(element)[1] if node.kind == "Contract" else node.data[0]]
        if node.kind == "Generic":
            body = self._classes.terms.bodies[node.data[0]]
            ops = [step.op for step in body.steps if step.arguments and not body.has_gate]
            if body.loops[0][-1:] != body.loops[-1][-1:]:  # it sums along rows, one by one
                return self.points(number, node) * len(ops)
        return self.points(number, node) * sum(self.per_point(op, element) for op in ops)

    def reduction(self, number: int, node: Node) -> float:
        known = self.searched.get(self.key(number, node))
        return self.doubt * self.ideal(number, node) if known is None else known
