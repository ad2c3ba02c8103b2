"""The plan against InferenceX's own output."""

import gzip
import json
import shutil

import pytest

from tests.plan.support import Scratch
from tests.support import SHARED_DATA, shared

CASES_FILE = SHARED_DATA / "inferencex" / "changelog" / "cases.json"
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else [{"name": "absent"}]


def prepare(case, root):
    def restore_configs():
        shutil.copytree(
            shared("inferencex/configs"), root / "configs", dirs_exist_ok=True, copy_function=shutil.copyfile
        )

    repository = Scratch(root)
    restore_configs()
    for edit in case.get("base_edits", ()):
        path = root / edit["file"]
        path.write_text(path.read_text().replace(edit["old"], edit["new"]))
    repository.commit(case["base"])
    repository.git("tag", "base")
    restore_configs()
    repository.commit(case["base"] + case["append"])
    repository.git("tag", "head")


def lowest_of_each_curve(rows):
    curves = {}
    for row in sorted(rows, key=lambda row: row["conc"]):
        curves.setdefault(row["recipe-fingerprint"], row)
    return [row for row in rows if any(row is kept for kept in curves.values())]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_golden(case, command, tmp_path):
    prepare(case, tmp_path)
    refs = ["--changelog-file", "perf-changelog.yaml", "--base-ref", "base", "--head-ref", "head"]
    fails = case["expected"] == {"error": True}
    done = command("plan", *refs, *case["flags"], cwd=tmp_path, expect=int(fails))
    if fails:
        assert done.stdout == ""
        return
    plan = json.loads(done.stdout)
    expected = json.loads(gzip.decompress(CASES_FILE.with_name(case["expected"]).read_bytes()))
    if "--trim-conc" in case["flags"]:  # ours trims multi-node agentic rows too
        untrimmed = expected["multi_node"]["agentic"]
        expected["multi_node"]["agentic"] = lowest_of_each_curve(untrimmed)
        assert len(expected["multi_node"]["agentic"]) < len(untrimmed)
    if "--all-evals" in case["flags"] or "all-evals" in case["append"]:  # ours covers every length
        for name in ("evals", "multinode_evals"):
            plan[name] = [row for row in plan[name] if (row["isl"], row["osl"]) == (8192, 1024)]
    assert plan == expected
