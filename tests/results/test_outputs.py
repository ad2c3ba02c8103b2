"""No command that reads results replaces a file other than its own earlier output, and damage costs only itself."""

import json
import shutil
from pathlib import Path

import pytest

from infersweep.formats.row_files import read_rows
from infersweep.results import history
from infersweep.results.loading import load
from tests.support import infersweep
from tests.support.rows import eval_row, ladder, row, save

pytestmark = pytest.mark.slow

STORED_RUN = Path(__file__).parents[1] / "compat/v1/run"


def refused(out, *command):
    content = out.read_bytes()
    message = infersweep(*command, expect=2).stderr
    assert out.read_bytes() == content
    return message


def test_a_page_replaces_only_a_page_of_ours(tmp_path):
    rows = save(tmp_path / "rows.json", ladder())
    history.add(tmp_path / "h.db", load(rows).summaries)
    (tmp_path / "index.html").write_text("<!doctype html><title>Mine</title>")
    for name in ("h.db", "index.html"):
        assert "is not a report" in refused(tmp_path / name, "report", rows, "-o", tmp_path / name)
    for title in ("Monday", "Tuesday"):
        infersweep("report", rows, "-o", tmp_path / "r.html", "--title", title)
    assert "Tuesday" in (tmp_path / "r.html").read_text()


def test_an_export_replaces_only_an_export_whose_rows_the_history_has(tmp_path):
    for name, rows in (("a.db", ladder()), ("b.db", ladder(speed=2))):
        history.add(tmp_path / name, read_rows(rows).summaries, date="2026-01-01")
    out, export = tmp_path / "all", ("history", "export", tmp_path / "a.db", "-o")
    for form in ("csv", "jsonl", "json", "json"):
        infersweep(*export, out, "--format", form)
    refused(out, "history", "export", tmp_path / "b.db", "-o", out)
    refused(rows := save(tmp_path / "agg_bmk.json", ladder()), *export, rows)


def test_collect_never_leaves_fewer_measurements_or_a_stale_sibling(tmp_path):
    def collect(name, rows):
        save(tmp_path / name / "bmk_toy/agg_toy.json", rows)
        return "collect", tmp_path / name, "--out", tmp_path / "out"

    out = save(tmp_path / "out/agg_bmk.json", ladder(speed=2))
    assert "is not an earlier collection" in refused(out, *collect("all", ladder()))
    out.unlink()
    infersweep(*collect("part", ladder((4, 16))))
    infersweep(*collect("all", ladder()))
    assert "has 2 measurements that these artifacts lack" in refused(out, *collect("one", [row(4)]))
    scores = save(tmp_path / "out/agg_eval_all.json", [eval_row()])
    assert "agg_eval_all.json has 1 measurement" in refused(scores, *collect("all", ladder()))


@pytest.mark.parametrize(
    ("name", "points"), [("plan.json", 4), ("agg_eval_all.json", 4), ("results/b54a3c77064e314c-r0.json", 3)]
)
def test_a_damaged_file_of_a_run_costs_only_itself(tmp_path, name, points):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    (run / name).write_text('{"format": "infers')
    done = infersweep("show", run, "--format", "json")
    assert len(json.loads(done.stdout)) == points
    assert name in done.stderr


def test_a_gate_does_not_pass_over_rows_that_it_could_not_read(tmp_path):
    for side in "ab":
        for conc in (4, 16):
            save(tmp_path / side / f"agg_conc{conc}.json", [row(conc)])
    (tmp_path / "b/agg_conc16.json").write_text('[{"hw')
    done = infersweep("compare", tmp_path / "a", tmp_path / "b", "--fail-on-regression", expect=1)
    assert "1 point compared" in done.stdout
    assert "could not be read" in done.stderr
