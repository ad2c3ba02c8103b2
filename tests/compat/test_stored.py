"""What a release stored opens, whole, in every later one. Never regenerate a `v<N>` folder: add the next.

`v1/run` is a real sweep on an H100, without its logs and page.
"""

import json
import shutil
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

import infersweep as package
from infersweep.core.job import Plan
from infersweep.core.result import Result
from infersweep.core.stored import FORMAT_VERSION, load, save
from infersweep.formats.result_file import read_result, write_result
from infersweep.results.history import read_results
from infersweep.results.store import RunFolder
from infersweep.tune.search.trials import Trial
from infersweep.tune.session import Ending, TuningSession
from tests.support import infersweep, losses


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(f"v{request.param}"), tmp_path / "stored")


def test_a_run_folder_gives_the_rows_that_it_published(stored):
    infersweep("collect", "run", "--out", "again", cwd=stored)
    again, published = (json.loads((stored / name / "agg_bmk.json").read_text()) for name in ("again", "run"))
    assert len(published) == 4
    assert losses(again, published) == []


@pytest.mark.parametrize("source", ["run", "run/agg_bmk.json", "history.db"])
def test_every_store_gives_the_published_figures(stored, source):
    frame = package.load_results(stored / source).sort_values("conc")
    rows = json.loads((stored / "run/agg_bmk.json").read_text())
    for column in ("conc", "tput_per_gpu", "joules_per_output_token"):
        assert list(frame[column]) == [row[column] for row in rows]


def test_history_still_offers_whole_results_for_reuse(stored):
    in_history, in_run = read_results(stored / "history.db"), RunFolder(stored / "run").results()
    assert len(in_run) == 4
    assert sorted(in_history, key=lambda result: result.planned.point.conc) == in_run


def test_history_gives_back_every_field_of_its_rows_and_knows_their_run(stored):
    assert "added 0 rows" in infersweep("history", "add", "history.db", "run", cwd=stored).stderr
    exported = json.loads(infersweep("history", "export", "history.db", cwd=stored).stdout)
    assert losses(exported, json.loads((stored / "run/agg_bmk.json").read_text())) == []


def test_a_csv_of_the_first_release_counts_once_beside_its_run(stored):
    exported = Path(__file__).with_name("exported-v1.csv")  # `show run --format csv`, by that release
    assert len(package.load_results(exported)) == len(package.load_results(exported, stored / "run")) == 4
    for source in (exported, "run"):
        infersweep("history", "add", "new.db", source, cwd=stored)
    assert len(package.load_results(stored / "new.db")) == 4
    (edited := stored / "edited.csv").write_text(exported.read_text().replace("94.6331505021604", "95"))
    assert len(package.load_results(edited, stored / "run")) == 5


def test_every_stored_file_is_saved_again_with_no_key_lost(stored):
    kinds = {"plan": Plan, "result": Result, "tuning-session": TuningSession, "tuning-ending": Ending, "trial": Trial}
    seen = set()
    for path in stored.rglob("*.json"):
        if isinstance(old := json.loads(path.read_text()), dict):
            seen.add(name := old["format"].removeprefix("infersweep-"))
            if name == "result":
                write_result(path, read_result(path))
            else:
                save(path, name, load(path, name, kinds[name]))
            assert losses(json.loads(path.read_text()), old | {"format_version": FORMAT_VERSION}) == [], path
    assert seen == set(kinds)


def test_a_result_keeps_its_own_method_when_the_readers_is_another(stored):
    later = "from infersweep.core import job; job.METHOD_VERSION += 1; from infersweep.cli.main import main; main()"
    for path in stored.glob("run/results/*.json"):
        result = json.loads(path.read_text())
        if result["planned"]["point"]["conc"] > 4:  # as in a raw result that a site's script left
            del result["raw"]["infersweep"]
        path.write_text(json.dumps(result))
    infersweep("collect", "run", "--out", "again", cwd=stored, command=[sys.executable, "-c", later])
    rows = json.loads((stored / "again/agg_bmk.json").read_text())
    assert [row["infersweep"]["method_version"] for row in rows] == [1] * 4


@pytest.mark.slow
def test_its_configs_and_recipes_still_pass(stored):
    infersweep("check", cwd=stored)


def test_files_of_a_later_version_are_refused(stored):
    later = {"format_version": FORMAT_VERSION + 1}
    plan, rows = stored / "run/plan.json", stored / "run/agg_bmk.json"
    plan.write_text(json.dumps(json.loads(plan.read_text()) | later))
    rows.write_text(json.dumps([row | {"infersweep": later} for row in json.loads(rows.read_text())]))
    with closing(sqlite3.connect(stored / "history.db")) as database:
        database.execute(f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    for source in ("run", "run/agg_bmk.json", "history.db"):
        assert "upgrade infersweep" in infersweep("show", source, cwd=stored, expect=1).stderr
