"""`v1/tuning` holds the records of a real session, in format version 1. Every later version must open them."""

import json
import shutil
from pathlib import Path

import pytest

from infersweep.core.errors import InfersweepError
from infersweep.report.document import as_text
from infersweep.tune.report import full_report, publish
from infersweep.tune.session import TuningFolder
from tests.support import ROOT


@pytest.fixture
def folder(tmp_path):
    return TuningFolder(shutil.copytree(Path(__file__).parent / "v1/tuning", tmp_path / "session"))


def test_a_version_1_session_gives_the_report_that_the_manual_shows(folder, monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    decision = publish(folder)
    assert (decision["recommendation_status"], round(decision["cumulative_gain"], 1)) == ("confirmed_candidate", 118.3)
    assert (folder.winner_folder / "benchmarks/llama1b-tuned.yaml").exists()
    shown = (ROOT / "docs/validation.md").read_text().partition("```text\n")[2].partition("```")[0].splitlines()
    assert len(shown) > 20
    assert set(shown) - {"  ..."} <= set(as_text(full_report(decision)).splitlines())


def test_a_session_from_a_newer_version_is_refused(folder):
    folder.session_file.write_text(json.dumps(json.loads(folder.session_file.read_text()) | {"format_version": 99}))
    with pytest.raises(InfersweepError, match="upgrade infersweep"):
        publish(folder)
