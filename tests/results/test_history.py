import json
import shutil
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from infersweep.core.errors import InputError
from infersweep.core.load import NO_LIMIT
from infersweep.formats.results_csv import flat_csv, flatten
from infersweep.formats.row_files import read_rows
from infersweep.report.trends import trend_blocks
from infersweep.results import history
from infersweep.results.compare import compare
from infersweep.results.loading import load
from infersweep.results.points import latest
from infersweep.results.trends import trends
from tests.support import INFERSWEEP, infersweep
from tests.support.rows import invalid, ladder, load_shape, row, save

ENTRY = {"config-keys": ["toy-*"], "description": ["Turn on fused attention"], "pr-link": "https://example.com/pull/7"}


def add(path, rows, **options):
    return history.add(path, read_rows(rows).summaries, **options)


def test_adding_again_changes_nothing_and_projections_stay_out(tmp_path):
    rows = [*ladder(), invalid(128), row(256, ours={"projected": True})]
    assert add(tmp_path / "h.db", rows, date="2026-01-01") == history.Added(new=4, known=0, projected=1)
    stored = (tmp_path / "h.db").read_bytes()
    assert add(tmp_path / "h.db", rows[::-1], date="2026-02-02") == history.Added(new=0, known=4, projected=1)
    assert (tmp_path / "h.db").read_bytes() == stored


def test_a_csv_export_comes_back_as_the_rows_that_it_copies_unless_it_was_edited(tmp_path):
    add(tmp_path / "h.db", [*ladder(ours={"fingerprint": "f"}), invalid(128), row(256, tput_per_gpu=1234.5)])
    text = flat_csv([flatten(record) for record in history.read_summaries(tmp_path / "h.db")])
    for content, new in ((text, 0), (text.replace(",1234.5,", ",1235.5,"), 1)):
        (tmp_path / "all.csv").write_text(content)
        assert history.add(tmp_path / "h.db", load(tmp_path / "all.csv").summaries) == history.Added(new, 5 - new, 0)


def test_a_known_row_learns_its_changelog_entry(tmp_path):
    add(tmp_path / "h.db", [row()], date="2026-01-01")
    save(tmp_path / "changelog_metadata.json", {"entries": [ENTRY]})
    history.add(tmp_path / "h.db", load(save(tmp_path / "agg_bmk.json", [row()])).summaries)
    [record] = history.read_summaries(tmp_path / "h.db")
    assert (record.date, record.provenance.changelog[0].description) == ("2026-01-01", "Turn on fused attention")


@pytest.mark.slow
def test_an_undated_row_is_never_the_newest_or_a_baseline_until_it_gets_a_date(tmp_path):
    path, old = tmp_path / "h.db", save(tmp_path / "old.json", [row(speed=0.5)])
    again = save(tmp_path / "again.json", [row(date="2026-01-03")])
    assert "1 row without a date" in infersweep("history", "add", path, old).stderr
    assert "history add --date" in infersweep("compare", path, again, "--fail-on-regression", expect=1).stderr
    add(path, [row(date="2026-01-02"), row(speed=0.4)])
    assert compare(load(path), load(again)).counts == {"unchanged": 1}
    assert [record.date for record in latest(load(path).summaries)] == ["2026-01-02"]
    assert "added 0 rows" in infersweep("history", "add", path, old, "--date", "2026-01-01").stderr
    assert [trend.change for trend in trends(load(path).summaries)] == [pytest.approx(1)]


def test_the_time_at_which_the_first_release_added_a_row_yields_to_true_dates(tmp_path):
    stamped = [row(speed=s, ours={"recorded_at": f"2026-02-0{day}T10:00:00.123456Z"}) for day, s in ((1, 1), (2, 2))]
    add(tmp_path / "h.db", stamped)
    assert [trend.change for trend in trends(load(tmp_path / "h.db").summaries)] == [pytest.approx(1)]
    add(tmp_path / "h.db", [row(speed=3, date="2026-01-01")])
    assert [record.date for record in latest(load(tmp_path / "h.db").summaries)] == ["2026-01-01"]


def test_a_history_of_the_first_release_knows_its_run_and_its_own_export(tmp_path):
    stored = Path(__file__).parents[1] / "compat/v1"
    path = Path(shutil.copy(stored / "history.db", tmp_path))
    infersweep("history", "export", path, "--format", "csv", "-o", tmp_path / "all.csv")
    for source in (stored / "run", stored / "run/agg_bmk.json", tmp_path / "all.csv"):
        assert history.add(path, load(source).summaries).new == 0
    assert all("request_rate" in record.conditions for record in load(path).summaries)


def test_a_damaged_row_or_result_costs_a_history_nothing_else(tmp_path):
    path = Path(shutil.copy(Path(__file__).parents[1] / "compat/v1/history.db", tmp_path))
    rows, results = len(history.read_summaries(path)), len(history.read_results(path))
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE rows SET row = substr(row, 1, 50) WHERE id = 1")
        database.execute("UPDATE results SET result = x'00' WHERE rowid = 1")
    done = infersweep("history", "add", tmp_path / "copy.db", path)
    assert f"left out {path} row 1" in done.stderr
    copied = history.read_summaries(tmp_path / "copy.db"), history.read_results(tmp_path / "copy.db")
    assert tuple(map(len, copied)) == (rows - 1, results - 1)


def test_a_run_in_the_history_is_not_its_own_baseline(tmp_path):
    add(tmp_path / "h.db", [row()], date="2026-01-01")
    add(tmp_path / "h.db", [row(speed=0.8)], date="2026-01-02")
    assert compare(load(tmp_path / "h.db"), read_rows([row(speed=0.8)])).regressed


@pytest.mark.parametrize(
    ("statement", "message"),
    [("PRAGMA user_version = 99", "upgrade infersweep"), ("PRAGMA application_id = 0", "another program's")],
)
def test_a_file_that_is_not_ours_to_change_is_refused(tmp_path, statement, message):
    add(tmp_path / "h.db", ladder())
    with closing(sqlite3.connect(tmp_path / "h.db")) as database:
        database.execute(statement)
    with pytest.raises(InputError, match=message):
        add(tmp_path / "h.db", [row(99)])


def test_swapped_arguments_and_damage_are_named(tmp_path):
    with pytest.raises(InputError, match="name the history first"):
        add(save(tmp_path / "agg_bmk.json", ladder()), ladder())
    add(tmp_path / "h.db", ladder(range(1, 50)))
    (tmp_path / "h.db").write_bytes((tmp_path / "h.db").read_bytes()[:9000])
    with pytest.raises(InputError, match="malformed"):
        load(tmp_path / "h.db")


@pytest.mark.slow
def test_list_names_the_entry_behind_a_step_and_export_comes_back(tmp_path):
    save(tmp_path / "3/changelog_metadata.json", {"entries": [ENTRY, ENTRY | {"config-keys": ["other"]}]})
    for day, speed in enumerate([1, 1.005, 1.25], start=1):
        rows = load(save(tmp_path / f"{day}/agg_bmk.json", [row(speed=speed)])).summaries
        history.add(tmp_path / "h.db", rows, date=f"2026-01-0{day}")
    text = " ".join(infersweep("history", "list", tmp_path / "h.db").stdout.split())
    assert text.endswith("- 2026-01-03 tp4 conc 4 +24.4%: Turn on fused attention (https://example.com/pull/7)")
    assert "2026-01-02" not in text
    infersweep("history", "export", tmp_path / "h.db", "-o", tmp_path / "all.json")
    assert "added 0 rows, 3 already" in infersweep("history", "add", tmp_path / "h.db", tmp_path / "all.json").stderr
    infersweep("history", "add", tmp_path / "copy.db", tmp_path / "all.json")
    lines = json.loads(infersweep("history", "list", tmp_path / "copy.db", "--format", "json").stdout)
    assert [(line["date"], line["step"]) for line in lines][1:] == [("2026-01-02", False), ("2026-01-03", True)]


@pytest.mark.slow
def test_writers_that_race_to_make_the_file_lose_and_double_nothing(tmp_path):
    files = [save(tmp_path / f"{n}.json", ladder(range(1 + 100 * n, 301 + 100 * n))) for n in range(4)]
    writers = [subprocess.Popen([*INFERSWEEP, "history", "add", tmp_path / "h.db", file]) for file in files]
    assert [writer.wait() for writer in writers] == [0] * 4
    assert sorted(record.key.conc for record in history.read_summaries(tmp_path / "h.db")) == list(range(1, 601))


@pytest.mark.slow
def test_a_writer_killed_mid_write_leaves_the_history_as_it_was(tmp_path):
    path, more = tmp_path / "h.db", ladder(range(100, 5100))
    add(path, ladder())
    size = path.stat().st_size
    # The kernel kills the writer at the moment that its pages take the file past this size.
    dying = "import resource, signal, sys; from infersweep.cli.main import main;"
    dying += "signal.signal(signal.SIGXFSZ, signal.SIG_DFL); resource.setrlimit(resource.RLIMIT_CORE, (0, 0));"
    dying += "resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)); main(sys.argv[1:])"
    done = subprocess.run([INFERSWEEP[0], "-c", dying, "history", "add", path, save(tmp_path / "more.json", more)])
    assert done.returncode < 0
    assert path.stat().st_size > size
    assert len(load(path).summaries) == 3
    assert add(path, more).new == 5000


def test_trends_of_an_open_loop_are_headed_and_ordered_by_their_rate():
    rows = [row(ours={"load": load_shape(request_rate=rate), "finished_at": "2026-01-01"}) for rate in (10, 2)]
    _, table = trend_blocks(trends(read_rows(each | {"conc": NO_LIMIT} for each in rows).summaries))
    assert [line[1] for line in (table.header, *table.rows)] == ["request rate", "2", "10"]
