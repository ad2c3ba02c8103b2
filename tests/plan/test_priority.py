import json

import pytest

from tests.support import infersweep, shared

POLICY = """\
version: 1
base-score: 1.0005
adjustments:
  event: {push: 10}
  multi-node: 100
  agentic: 200
  eval-only: 400
  precision: {fp4: 0.1}
  spec-decoding: {mtp: 0.2}
  framework-prefix: {vllm: 2, vllm-disagg: 4}
  model-prefix: {glm5: 20, glm5-air: 40}
labels:
  skip-queue: {name: skip_queue}
  checklist-complete: {names: [done], adjustment: 0.01}
  patchwork: {names: [patched], score: 0, waived-by: [waived]}
"""
ROW = {"runner": "h100", "framework": "trt"}
RICH = {"prefill": {}, "scenario-type": "agentic-coding", "eval-only": True, "precision": "fp4", "spec-decoding": "mtp"}


@pytest.fixture
def priority(command, tmp_path):
    (tmp_path / "policy.yaml").write_text(POLICY)

    def run(value, *flags, expect=0):
        done = command(
            "matrix",
            "priority",
            "--policy",
            "policy.yaml",
            *flags,
            cwd=tmp_path,
            stdin=json.dumps(value),
            expect=expect,
        )
        return done.stderr if expect else json.loads(done.stdout)

    return run


def test_inferencex_policy_gives_its_score_and_token():
    row = {"runner": "toy", "framework": "vllm-disagg", "precision": "fp4"}
    done = infersweep("matrix", "priority", cwd=shared("inferencex"), stdin=json.dumps({"evals": [row]}))
    assert json.loads(done.stdout) == {
        "evals": [row | {"priority": "2.250", "queue-token": "ca6f4752578417702cc943ee26a56c6f"}]
    }


@pytest.mark.parametrize(
    ("fields", "flags", "score"),
    [
        ({}, [], "1.001"),
        (RICH, ["--event-name", "push"], "711.301"),
        ({"framework": "vllm-disagg", "model-prefix": "glm5-air"}, [], "43.001"),
        ({"framework": "vllmx", "model-prefix": "glm5.1"}, [], "1.001"),
        (RICH, ["--labels-json", '["patched", "done"]'], "0.000"),
        ({}, ["--labels-json", '["patched", "waived", "done"]'], "1.011"),
        (RICH, ["--criteria-json", '["agentic", "mtp", "checklist-complete"]'], "201.211"),
        (RICH, ["--criteria-json", "[]", "--event-name", "push"], "11.001"),
        ({"model-prefix": "glm5-air", "framework": "vllm"}, ["--criteria-json", '["glm5"]'], "41.001"),
        ({}, ["--criteria-json", '["patchwork"]'], "0.000"),
    ],
)
def test_scores(priority, fields, flags, score):
    assert priority(ROW | fields, *flags)["priority"] == score


def test_equal_rows_get_their_own_tokens_and_the_skip_mark(priority):
    flags = ["--labels-json", '["skip_queue"]', "--pr-number", "7"]
    rows = priority({"a": [ROW, ROW, {"runner": "h100"}]}, *flags)["a"]
    assert rows[0]["queue-token"] != rows[1]["queue-token"]
    assert [row.get("skip-queue-pr") for row in rows] == [7, 7, None]


def test_bad_criteria(priority):
    assert 'did you mean "agentic"' in priority(ROW, "--criteria-json", '["agentc"]', expect=1)
    assert "JSON list of strings" in priority(ROW, "--labels-json", '{"a": 1}', expect=1)
