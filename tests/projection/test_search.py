import pytest

from infersweep.projection.reading import read_anchors
from infersweep.projection.scoring import figures_of
from infersweep.projection.search import Search
from tests.support.projections import ladder, write_csv


@pytest.fixture
def grid(tmp_path):
    rows = [row for tp in (1, 2, 4, 8) for isl in (1024, 4096) for row in ladder((2, 4, 8, 16, 32, 64), tp=tp, isl=isl)]
    return read_anchors([write_csv(tmp_path / "grid.csv", rows)]).anchors


def searched(grid, works=lambda anchor: True, **options):
    rounds = []

    def measure(indexes):
        rounds.append([grid[index].at for index in indexes])
        return [grid[index] if works(grid[index]) else None for index in indexes]

    search = Search([anchor.at for anchor in grid], **options)
    search.run(measure)
    return search, rounds


@pytest.mark.parametrize("limit", [8, 12, 20, 40])
def test_the_best_within_a_limit_is_found_with_a_third_of_the_points(grid, limit):
    search, rounds = searched(grid, max_tpot_ms=limit)
    assert len({query.layout for query in rounds[0]}) == 1 and rounds[0][0].layout.gpus <= 4
    assert len(search.measured) <= len(grid) / 3
    winners = {anchor.at.isl: figures_of(anchor)[2] for _, anchor in search.winners()}
    for isl in (1024, 4096):
        assert winners[isl] >= 0.97 * max(figures_of(a)[2] for a in grid if a.at.isl == isl and a.tpot_ms <= limit)


def test_without_a_limit_each_frontiers_ends_are_among_three_finalists(grid):
    _, (anchors, finalists) = searched(grid)
    assert [(query.layout.gpus, query.conc) for query in anchors] == [(4, 2), (4, 16), (4, 64)]
    spots = [(query.isl, query.layout.gpus, query.conc) for query in finalists]
    assert len(spots) == 6 and {(1024, 8, 2), (1024, 1, 64)} <= set(spots)


def test_earlier_anchors_are_not_measured_again(grid):
    _, rounds = searched(grid, known=grid[:6])
    assert len(rounds) == 1


def test_a_failed_anchor_is_tried_on_another_layout_and_then_all_is_measured(grid):
    search, rounds = searched(grid, works=lambda anchor: anchor.at.layout.gpus != 4)
    assert {query.layout.gpus for query in rounds[1]} == {2} and len(search.measured) < len(grid) / 2
    search, _ = searched(grid, works=lambda anchor: False)
    assert len(search.measured) == len(grid)
