"""Results tables as people type them."""

import json

import pytest

from infersweep.core.errors import InputError
from infersweep.results.loading import load
from tests.support import infersweep
from tests.support.rows import row, save

CLEAN = {"model": "m", "hardware": "h200", "tp": "8", "dp_attention": "true", "isl": "8192", "osl": "1024"}
CLEAN |= {"conc": "64", "tput_per_gpu": "1500", "median_tpot_ms": "12.5", "date": "2026-03-04"}


def table(tmp_path, without=(), **cells):
    cells = {name: text for name, text in CLEAN.items() if name not in without} | cells
    (tmp_path / "t.csv").write_text(",".join(cells) + "\n" + ",".join(cells.values()) + "\n")
    return tmp_path / "t.csv"


def read(path):
    [record] = load(path).summaries
    return record.key, record.metrics, record.date


@pytest.mark.parametrize(
    ("without", "cells"),
    [
        (["median_tpot_ms"], {"Median TPOT (ms)": "12.5"}),
        (["median_tpot_ms"], {"TPOT p50 [s]": "0.0125"}),
        (["median_tpot_ms"], {"Median interactivity (tok/s/user)": "80"}),
        (["dp_attention"], {"dp-attn": "on"}),
        (["conc", "hardware", "tp"], {"Concurrency": "64", "GPU": "NVIDIA H200", "TP size": "8"}),
        (["tput_per_gpu"], {"Throughput per GPU (tok/s)": "1500"}),
        (["isl", "osl"], {"workload": "8k1k"}),
        (["isl", "osl"], {"workload": "8192_1024"}),
        ([], {"isl": '"8,192"', "osl": '"1,024"'}),
        ([], {"date": "46085"}),
    ],
    ids=str,
)
def test_another_spelling_gives_the_same_row(tmp_path, without, cells):
    clean = read(table(tmp_path))
    assert read(table(tmp_path, without, **cells)) == clean
    assert not load(tmp_path / "t.csv").unused_columns


def test_a_fenced_table_saved_by_excel_is_read_and_its_unused_columns_are_named(tmp_path):
    path = table(tmp_path, **{"Owner": "Zoé Müller", "Queue time (ms)": "3"})
    path.write_bytes(f"```csv\n{path.read_text()}```\n".encode("cp1252"))
    done = infersweep("show", path, "--format", "json")
    assert [line["owner"] for line in json.loads(done.stdout)] == ["Zoé Müller"]
    assert "2 columns not used, and kept as text: Owner, Queue time (ms)" in done.stderr


@pytest.mark.parametrize("verdict", ["Invalid", "projected", "VALID", "unchecked"])
def test_a_verdict_column_counts_by_itself(tmp_path, verdict):
    assert load(table(tmp_path, verdict=verdict)).summaries[0].verdict == verdict.lower()


def test_an_unknown_verdict_is_refused(tmp_path):
    with pytest.raises(InputError, match='verdict is "crashed"'):
        load(table(tmp_path, verdict="crashed"))


def test_a_json_rows_date_is_read_in_any_spelling_or_refused(tmp_path):
    assert load(save(tmp_path / "r.json", [row(date="14 Mar 2026")])).summaries[0].date == "2026-03-14"
    with pytest.raises(InputError, match="could start with the day or the month"):
        load(save(tmp_path / "r.json", [row(date="04/03/2026")]))
