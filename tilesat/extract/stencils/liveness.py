"""Sharing memory between buffers that are never in use at the same time."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(eq=False)
class Cell:
    """Some words, in use from time `first` to time `last`, both included."""

    words: int
    first: int
    last: int
    address: int = 0


def allocate(cells: Sequence[Cell]) -> int:
    """Give each cell the lowest address that is free while it lives. Returns the words needed."""
    placed: list[Cell] = []
    for cell in sorted(cells, key=lambda cell: (-cell.words, cell.first)):
        cell.address = 0
        for other in sorted(placed, key=lambda other: other.address):
            if other.last < cell.first or cell.last < other.first:
                continue
            if cell.address + cell.words <= other.address:
                break
            cell.address = max(cell.address, other.address + other.words)
        placed.append(cell)
    return max((cell.address + cell.words for cell in cells), default=0)
