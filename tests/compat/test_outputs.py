"""What programs read from `show`, `compare`, `collect` and the page may gain keys, and otherwise stays as it is.

After a deliberate change, `python -m tests.compat.test_outputs` writes `outputs/` again.
"""

import csv
import io
import json
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import ROOT, infersweep, losses
from tests.support.rows import eval_row, invalid, ladder, load_shape, row, save

PINNED = Path(__file__).with_name("outputs")
ROLES = {"is_multinode": True, "disagg": True, "num_prefill_gpu": 4, "num_decode_gpu": 16, "framework": "dynamo-vllm"}
ROLES |= {"prefill_tp": 4, "prefill_num_workers": 1, "decode_tp": 8, "decode_num_workers": 2}
REPLAY = {"scenario_type": "agentic-coding", "isl": None, "osl": None, "offloading": "lmcache"}


def mixed_rows(date, speed):
    ours = {"finished_at": date, "load": load_shape(), "config_key": "toy", "environment": {"driver": "580"}}
    warned = ours | {"warnings": [{"code": "chunks_merged", "detail": "12% of chunks"}]}
    return [
        *ladder((4, 16), speed=speed, ours=ours),
        row(64, speed, warned, avg_power_w=500, joules_per_output_token=0.4, power_metric_schema_version=2),
        row(4, speed, ours | {"load": load_shape(request_rate=5)}),
        row(8, speed, date=date, hw="rtx-4090", kv_dtype="fp8"),
        row(32, speed, date=date, **ROLES),
        row(2, speed, date=date, **REPLAY),
        row(256, ours={"projected": True, "intervals": {"tput_per_gpu": [1000, 3000]}, "anchors": ["a.csv:2"]}),
        invalid(128),
        eval_row(0.95 * speed),
    ]


def write_inputs(folder):
    shutil.copytree(ROOT / "tests/compat/v1/run", folder / "run")
    shutil.copy(ROOT / "tests/compat/v1/history.db", folder)
    save(folder / "before.json", mixed_rows("2026-01-01T00:00:00Z", 1))
    save(folder / "after.json", mixed_rows("2026-02-01T00:00:00Z", 0.8))
    return folder


def printed(folder, *args):
    return infersweep(*args, cwd=folder, env={"COLUMNS": "120"}, expect=None).stdout


def collected(folder):
    infersweep("collect", "run", "--out", "again", cwd=folder)
    return json.loads((folder / "again/agg_bmk.json").read_text())[:1]


def page_data(folder):
    """With each point's figures by name, so that a further metric moves none."""
    infersweep("report", "before.json", "after.json", "run", "-o", "page.html", cwd=folder)
    data = json.loads(re.search(r'type="application/json"[^>]*>(.*?)</script>', (folder / "page.html").read_text())[1])
    for point in data["points"]:
        figures = zip(data["metrics"], point["figures"], strict=True)
        point["figures"] = {name: value for name, value in figures if value is not None}
    return {name: data[name] for name in ("contexts", "points", "scores", "trends", "prices")}


EVERYTHING = ("after.json", "history.db", "--invalid", "--projected", "--price", "2")
OUTPUTS = {
    "show-table": lambda folder: printed(folder, "show", *EVERYTHING).splitlines(),
    "show-limits": lambda folder: printed(folder, "show", "before.json", "run", "--max-tpot-ms", "30").splitlines(),
    "show-json": lambda folder: json.loads(printed(folder, "show", *EVERYTHING, "--format", "json")),
    "show-csv": lambda folder: list(
        csv.DictReader(io.StringIO(printed(folder, "show", *EVERYTHING, "--format", "csv")))
    ),
    "compare": lambda folder: json.loads(printed(folder, "compare", "before.json", "after.json", "--json")),
    "collect": collected,
    "page": page_data,
}


@pytest.mark.parametrize("name", OUTPUTS)
def test_an_output_holds_all_that_it_did(tmp_path, name):
    pinned = json.loads((PINNED / f"{name}.json").read_text())
    assert pinned and losses(OUTPUTS[name](write_inputs(tmp_path)), pinned) == []


def compactly(value, depth=2):
    """JSON with a line for each row."""
    if isinstance(value, list) and depth:
        return "[\n" + ",\n".join(compactly(each, 0) for each in value) + "\n]"
    if isinstance(value, dict) and depth:
        return "{\n" + ",\n".join(f'"{key}": {compactly(each, depth - 1)}' for key, each in value.items()) + "\n}"
    return json.dumps(value)


if __name__ == "__main__":
    for name, output in OUTPUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            (PINNED / f"{name}.json").write_text(compactly(output(write_inputs(Path(scratch)))) + "\n")
