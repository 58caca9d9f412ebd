from itertools import combinations

from hypothesis import given
from hypothesis import strategies as st

from tilesat.extract.stencils.liveness import Cell, allocate

small = st.integers(0, 6)


@given(st.lists(st.tuples(st.integers(1, 9), small, small), max_size=8))
def test_cells_that_live_at_the_same_time_never_share_a_word(shapes):
    cells = [Cell(words, first, first + span) for words, first, span in shapes]
    total = allocate(cells)
    assert all(0 <= cell.address <= total - cell.words for cell in cells)
    for one, other in combinations(cells, 2):
        if one.first <= other.last and other.first <= one.last:
            low, high = sorted((one, other), key=lambda cell: cell.address)
            assert low.address + low.words <= high.address


def test_a_cell_takes_the_place_of_one_that_is_dead():
    assert allocate([Cell(4, 0, 1), Cell(4, 1, 2), Cell(3, 2, 3)]) == 8
