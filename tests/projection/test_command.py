import json

import pytest

from infersweep.results.loading import load
from tests.support import infersweep
from tests.support.projections import anchor, ladder, parse_csv, query, write_csv

PROJECT = ["project", "--anchors", "anchors.csv", "--queries", "queries.csv"]


@pytest.fixture
def folder(tmp_path):
    write_csv(tmp_path / "anchors.csv", ladder())
    write_csv(tmp_path / "queries.csv", [query(32)])
    return tmp_path


def test_one_marked_row_for_each_query_in_order(folder):
    leak = {"median_tpot_ms": 999, "mean_tpot_ms": 999}
    write_csv(folder / "queries.csv", [query(conc, label=f"={conc}", **leak) for conc in (32, 8, 32)])
    infersweep(*PROJECT, "--out", "new/out.csv", cwd=folder)
    rows = parse_csv((folder / "new/out.csv").read_text())
    assert [(row["conc"], row["label"]) for row in rows] == [("32", "'=32"), ("8", "'=8"), ("32", "'=32")]
    assert rows[1]["mean_tpot_ms"] == pytest.approx(anchor(8)["mean_tpot_ms"], rel=0.03)
    assert "median_tpot_ms" not in rows[0]
    assert [record.verdict for record in load(folder / "new/out.csv").summaries] == ["projected"] * 3


def test_a_spreadsheets_csv_gives_the_same_answer(folder, ask):
    clean = ask(folder / "anchors.csv", query(32))
    header, _, body = (folder / "anchors.csv").read_text().partition("\n")
    saved = f"My results\n\n{header.upper()}\n{body}".replace(",", ";").replace(".", ",").replace("\n", "\r\n")
    (folder / "anchors.csv").write_bytes(saved.encode("utf-16"))
    assert ask(folder / "anchors.csv", query(32))["mean_tpot_ms"] == clean["mean_tpot_ms"]


def test_all_bad_queries_are_named_and_nothing_is_written(folder):
    write_csv(folder / "queries.csv", [query(tp=0), query(), query(conc="many"), query(isl="")])
    said = infersweep(*PROJECT, "--out", "out.csv", cwd=folder, expect=1).stderr
    assert all(part in said for part in ('csv:2: tp is "0"', 'csv:4: conc is "many"', "csv:5: isl is missing"))
    assert not (folder / "out.csv").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [(["project"], "give --anchors and --queries"), ([*PROJECT, "--out", "anchors.csv"], "one of the inputs")],
)
def test_bad_usage(folder, args, message):
    assert message in infersweep(*args, cwd=folder, expect=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_out_replaces_only_an_earlier_projection(folder, name):
    write_csv(folder / "mine.csv", ladder((4, 8, 16, 32)))
    for _ in range(2):
        infersweep(*PROJECT, "--out", name, cwd=folder)
    assert (
        "is not an earlier backtest"
        in infersweep("project", "--backtest", "mine.csv", "--out", name, cwd=folder, expect=2).stderr
    )
    infersweep("history", "add", "h.db", "mine.csv", "--date", "2026-01-01", cwd=folder)
    with_a_measurement = (folder / name).read_text().replace("true", "false")
    for content in ((folder / "h.db").read_bytes(), (folder / "mine.csv").read_bytes(), with_a_measurement.encode()):
        (folder / name).write_bytes(content)
        infersweep("project", "--anchors", ".", "--queries", "queries.csv", "--out", name, cwd=folder, expect=2)
        assert (folder / name).read_bytes() == content


@pytest.mark.parametrize(
    ("rows", "why"), [(ladder(slowdown=0.001), "check the unit"), (ladder(hardware="h100"), "GPU")]
)
def test_it_fails_and_writes_nothing_where_no_anchor_can_be_used(folder, rows, why):
    write_csv(folder / "anchors.csv", rows)
    assert why in infersweep(*PROJECT, "--out", "out.csv", cwd=folder, expect=1).stderr
    assert not (folder / "out.csv").exists()


def test_other_spellings_are_read_and_unused_columns_named(folder, ask):
    clean = ask(ladder(), query(isl=8192))
    titles = {"mean_tpot_ms": "Mean TPOT (ms)", "mean_ttft_ms": "TTFT avg (ms)", "conc": "Concurrency"}
    rows = [{titles.get(name, name): value for name, value in row.items()} for row in ladder(Batch=7)]
    typed = ask(rows, query(isl="8,192", label="long"))
    assert (typed["mean_tpot_ms"], typed["mean_ttft_ms"]) == (clean["mean_tpot_ms"], clean["mean_ttft_ms"])
    assert '"Batch"' in ask.warnings and '"label"' in ask.warnings


@pytest.mark.slow
def test_backtest_scores_a_users_own_results(folder):
    spots = [{"tp": 2}, {"tp": 4}, {"tp": 4, "isl": 8192}]
    write_csv(folder / "mine.csv", [row for spot in spots for row in ladder((4, 8, 16, 32, 64), **spot)])
    shown = infersweep("project", "--backtest", "mine.csv", "--out", "scores.json", cwd=folder).stdout
    scores = {row["task"]: row for row in json.loads((folder / "scores.json").read_text()) if row["metric"] == "TPOT"}
    for task, points in {"interior concurrency": 6, "half or double TP": 10, "8k1k from 1k1k": 5}.items():
        assert task in shown and scores[task]["points"] == points and 0 < scores[task]["median_error_pct"] < 15
    write_csv(folder / "mine.csv", [anchor()])
    assert "a backtest needs" in infersweep("project", "--backtest", "mine.csv", cwd=folder, expect=1).stderr
