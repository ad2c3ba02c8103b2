"""Steps in a history, their causes, and the runs that failed."""

import json
import random

import pytest

from infersweep.formats.row_files import read_rows
from infersweep.results.loading import load
from infersweep.results.trends import THROUGHPUT, trends
from tests.support import infersweep, shared, write_files
from tests.support.rows import eval_row, row, save
from tests.support.sweeps import run_toy, toy_config, toy_repository

POWER = {"power_metric_schema_version": 2, "power_valid": 1}


def dated(day, entry=None, ours=None, **fields):
    notes = {"changelog": [{"description": entry, "link": ""}]} if entry else {}
    return row(ours={"finished_at": f"2026-{1 + day // 28:02}-{1 + day % 28:02}", **notes, **(ours or {})}, **fields)


def listed(tmp_path, rows):
    infersweep("history", "add", tmp_path / "h.db", save(tmp_path / "rows.json", rows))
    return " ".join(infersweep("history", "list", tmp_path / "h.db").stdout.split())


def test_a_history_of_nothing_but_changes_has_its_steps(tmp_path):
    speeds = [1, 1.15, 1.15 * 1.13, 1.15 * 1.13 * 0.83]
    said = listed(tmp_path, [dated(day, f"Entry {day}", speed=speed) for day, speed in enumerate(speeds)])
    assert all(step in said for step in ("+15.0%: Entry 1", "+13.0%: Entry 2", "-17.0%: Entry 3"))


def test_the_steps_in_published_runs_are_found():
    found = trends(load(shared("measured/serving.csv.gz")).summaries)
    own = (
        each
        for each in found
        if (*each.key[:3], each.key.layout, each.key.conc) == ("dsr1", "1k1k", "mi300x", "tp8", 64)
    )
    moves = [run.moves[THROUGHPUT] for trend in own for run in trend.samples]
    assert [round(move.change, 2) for move in moves if move.is_step] == [-0.2, 0.26]


def false_step_share(noise, histories):
    chance, false = random.Random(0), 0
    for _ in range(histories):
        has_entries = chance.random() < 0.5
        rows = []
        for day in range(chance.randint(3, 30)):
            speed, ttft, joules = (chance.lognormvariate(0, noise * looseness) for looseness in (1, 3, 1))
            more = {"median_ttft": ttft, "joules_per_output_token": joules, **POWER}
            rows.append(dated(day, "An entry" if has_entries else None, speed=speed, **more))
        (trend,) = trends(read_rows(rows).summaries)
        false += any(move.is_step for run in trend.samples for move in run.moves.values())
    return false / histories


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0.003, 0.01, 0.03])
def test_unchanged_histories_seldom_show_a_step(noise):
    assert false_step_share(noise, 300) < 0.05


@pytest.mark.slow
def test_latency_energy_and_accuracy_have_steps_too(tmp_path):
    rows = [dated(day, median_ttft=0.1, joules_per_output_token=1, **POWER) for day in range(4)]
    rows.append(dated(4, "Chunk prefills", median_ttft=0.4, joules_per_output_token=1.3, **POWER))
    for day, score in enumerate((0.95, 0.955, 0.76), start=1):
        notes = [{"description": f"Entry {day}", "link": ""}]
        rows.append(eval_row(score, infersweep={"finished_at": f"2026-01-0{day}", "changelog": notes}))
    said = listed(tmp_path, rows)
    assert "TTFT +300.0%, energy +30.0%: Chunk prefills" in said
    assert "-20.4%, to 76.0%: Entry 3" in said and "Entry 2" not in said
    assert listed(tmp_path, rows) == said


def test_a_step_after_a_failed_run_names_the_entries_of_both(tmp_path):
    failed = {"valid": False, "reasons": [{"code": "requests_failed", "detail": ""}]}
    rows = [*map(dated, range(4)), dated(4, "Bump image", failed, speed=0.8), dated(5, "Raise timeout", speed=0.8)]
    assert "after 1 failed run: Bump image; Raise timeout" in listed(tmp_path, rows)


@pytest.mark.slow
def test_a_run_whose_engine_never_started_stays_in_the_history(tmp_path, paced_binary):
    root = toy_repository(tmp_path, paced_binary, {"toy": toy_config((1,))})
    run_toy(root, "--no-evals", out="good")
    write_files(root, {"benchmarks/new.yaml": "flags: {--no-such-flag: 1}"})
    run_toy(root, "--no-evals", out="bad", expect=1)
    entries = [{"config-keys": ["toy"], "description": ["Try a flag"], "pr-link": ""}]
    write_files(root, {"bad/changelog_metadata.json": json.dumps({"entries": entries})})
    assert "added 2 rows" in infersweep("history", "add", "h.db", "good", "bad", cwd=root).stderr
    assert "failed with engine_exited (Try a flag)" in " ".join(
        infersweep("history", "list", "h.db", cwd=root).stdout.split()
    )
    assert "1 invalid point" in infersweep("show", "h.db", cwd=root).stdout
    assert "1 missing or invalid" in infersweep("report", "h.db", cwd=root).stderr
