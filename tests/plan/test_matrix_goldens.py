"""The matrix against InferenceX's own output."""

import gzip
import json

import pytest

from tests.support import SHARED_DATA, shared, write_files

CASES_FILE = SHARED_DATA / "inferencex" / "matrix" / "cases.json"
CASES = json.loads(CASES_FILE.read_text()) if CASES_FILE.exists() else [{"name": "absent"}]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_golden(case, command, tmp_path):
    folder = shared("inferencex")
    cwd = write_files(tmp_path, case["files"]) if "files" in case else folder
    done = command("matrix", *case["argv"], cwd=cwd, expect=None)
    if case["expected"] == {"error": True}:
        assert done.exit_code in (1, 2)
        assert done.stdout == ""
        return
    rows = json.loads(done.stdout)
    if "--all-evals" in case["argv"]:  # ours covers every length
        rows = [row for row in rows if (row.get("isl", 8192), row.get("osl", 1024)) == (8192, 1024)]
    expected = json.loads(gzip.decompress((folder / "matrix" / case["expected"]).read_bytes()))
    assert rows == expected
    assert json.dumps(rows, sort_keys=True) == json.dumps(expected, sort_keys=True), "1, 1.0 and true differ"
