import pytest

from infersweep.projection.backtest import figures_of
from infersweep.projection.reading import read_anchors
from infersweep.projection.search import SweepSearch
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

    search = SweepSearch([anchor.at for anchor in grid], **options)
    search.run(measure)
    return search, rounds


def test_the_best_within_a_limit_is_nearly_always_found_with_a_third_of_the_points(grid):
    shares = []
    for limit in (7, 8, 10, 12, 14, 17, 20, 25, 30, 40):
        search, rounds = searched(grid, max_tpot_ms=limit)
        assert len({query.layout for query in rounds[0]}) == 1 and rounds[0][0].layout.gpus <= 4
        assert len(search.measured) <= len(grid) / 3
        for _, winner in search.winners():
            rivals = [a for a in grid if a.at.isl == winner.at.isl and a.tpot_ms <= limit]
            assert winner in rivals
            shares.append(figures_of(winner)[2] / max(figures_of(rival)[2] for rival in rivals))
    assert len(shares) == 20 and sum(share >= 0.97 for share in shares) >= 17, shares


def test_without_a_limit_each_frontiers_ends_are_among_three_finalists(grid):
    _, (anchors, finalists) = searched(grid)
    assert [(query.layout.gpus, query.conc) for query in anchors] == [(4, 2), (4, 16), (4, 64)]
    spots = [(query.isl, query.layout.gpus, query.conc) for query in finalists]
    assert 4 < len(spots) <= 6 and {(1024, 8, 2), (1024, 1, 64)} <= set(spots)


def test_a_short_ladder_still_leaves_something_to_project(grid):
    search, rounds = searched(grid[:5])
    assert list(map(len, rounds)) == [3, 1] and len(search.foreseen) == 1


def test_a_curve_is_checked_even_where_its_anchors_are_the_whole_frontier(grid):
    saturated = [each._replace(tpot_ms=20 * each.at.conc**1.5) for each in grid[:6]]
    search, rounds = searched(saturated)
    assert list(map(len, rounds)) == [3, 1] and len(search.foreseen) == 1


def test_earlier_anchors_are_not_measured_again(grid):
    _, rounds = searched(grid, known=grid[:6])
    assert len(rounds) == 1


def test_a_failed_anchor_is_tried_on_another_layout_and_then_all_is_measured(grid):
    search, rounds = searched(grid, works=lambda anchor: anchor.at.layout.gpus != 4)
    assert {query.layout.gpus for query in rounds[1]} == {2} and len(search.measured) < len(grid) / 2
    search, _ = searched(grid, works=lambda anchor: False)
    assert len(search.measured) == len(grid)
