"""Sets of cells that can be asked, in near-constant time, what an access may touch."""

from collections.abc import Hashable, Iterator

from tilesat.analysis.aliases import Buffer, Kind
from tilesat.egraph.program.cells import Access, Cell, Cells

_MAX_PROOFS = 24  # past this many, cells that differ in more than a constant are taken to overlap


class Footprint:
    """For each cell, and each buffer that is touched anywhere, one access that touches it."""

    def __init__(self, cells: Cells) -> None:
        self._cells, self._aliases = cells, cells.aliases
        self._buffers: dict[Buffer, dict[Hashable, dict[Cell | None, Access]]] = {}
        self._shared: dict[Kind, dict[Buffer, None]] = {kind: {} for kind in Kind}

    def add(self, access: Access) -> None:
        cell = access.cell
        self._shared[access.buffer.kind][access.buffer] = None
        families = self._buffers.setdefault(access.buffer, {})
        families.setdefault(cell and cell.family, {}).setdefault(cell, access)

    def discard(self, cell: Cell) -> None:
        families = self._buffers.get(cell.buffer, {})
        if families.get(cell.family, {}).pop(cell, None) and not families[cell.family]:
            del families[cell.family]
            if not families:
                del self._buffers[cell.buffer], self._shared[cell.buffer.kind][cell.buffer]

    def find(self, cell: Cell) -> Access | None:
        return self._buffers.get(cell.buffer, {}).get(cell.family, {}).get(cell)

    def __iter__(self) -> Iterator[Access]:
        for families in self._buffers.values():
            for cells in families.values():
                yield from cells.values()

    def others(self, access: Access) -> Iterator[Access]:
        """Those that may overlap `access`, but for an access to its very cell."""
        buffer, cell, proofs = access.buffer, access.cell, _MAX_PROOFS
        for family, cells in self._buffers.get(buffer, {}).items():
            if cell is None or family is None:
                yield from cells.values()
            elif family != cell.family:
                for other, found in cells.items():
                    proofs -= 1
                    if proofs < 0 or other is None or self._cells.may_touch(cell, other):
                        yield found
        out_of_reach = self._aliases.is_out_of_reach
        for kind, buffers in self._shared.items():
            if buffers and buffer.kind.may_overlap(kind):
                for shared in buffers:
                    if shared is buffer or out_of_reach(shared, access.op):
                        continue
                    if self._aliases.may_overlap(buffer, shared):
                        for cells in self._buffers[shared].values():
                            yield from (a for a in cells.values() if not out_of_reach(buffer, a.op))

    def touching(self, access: Access) -> Access | None:
        """One that may overlap `access`."""
        return (access.cell and self.find(access.cell)) or next(self.others(access), None)
