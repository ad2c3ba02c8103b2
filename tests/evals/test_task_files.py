"""Task files are checked without lm-eval."""

import pytest

from infersweep.evals.task_files import task_faults
from tests.support import write_files

BASE = "doc_to_text: !function helpers.text  # not !function gone.text\ndoc_to_target: a\nmetadata: {version: 1.0}\n"


@pytest.mark.parametrize(
    ("text", "faults"),
    [
        ("include: _base.yaml\ntask: mine\n", []),
        ("include: [mine.yaml, _base.yaml]\ntask: mine\n", []),
        ("include: _base.yaml\n", [(1, 'lacks "task"')]),
        ("task: mine\ninclude: _bass.yaml\n", [(2, "does not exist")]),
        ("include: _base.yaml\ntask: mine\noutput_type: multiple_choice\n", [(3, "write generate_until")]),
        ("include: _base.yaml\ntask: mine\nprocess_docs: !function helpers.docs\n", [(3, 'no function "docs"')]),
        ("include: _base.yaml\ntask: mine\ntask: again\n", [(3, "duplicate key")]),
        ("", [(None, "is not a task")]),
    ],
)
def test_faults_name_their_line(tmp_path, text, faults):
    write_files(tmp_path, {"mine.yaml": text, "_base.yaml": BASE, "helpers.py": "def text(doc): ..."})
    for found, (line, said) in zip(task_faults(tmp_path / "mine.yaml"), faults, strict=True):
        assert (found.line, said in found.message) == (line, True)
